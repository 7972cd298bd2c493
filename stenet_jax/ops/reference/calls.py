"""Calls of a function that a program contains several times, such as a transformer block or an input stream.

`function` must be hashable, and its arguments are pytrees of arrays.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from stenet_jax.ops.registry import register_op


def call_function(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


_call_jitted = jax.jit(call_function, static_argnums=0)


@register_op("call", takes_function=True)
def call_shared(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `function(*arguments)`. Equal functions on arguments of equal shapes are traced once."""
    return _call_jitted(function, *arguments)


@register_op("map_streams", takes_function=True)
def map_streams(function: Callable[..., Any], stream_arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Returns `function(*arguments)` for each stream. The arguments of all streams have the same shapes."""
    return [call_shared(function, *arguments) for arguments in stream_arguments]
