"""The registry of operations whose reference implementation can be replaced while a program is traced.

The train step and the predictor select device-specific implementations. All other code gets the reference
implementations, which alone are guaranteed to support `jvp`, `hessian` and a checked `shard_map`.
"""

import dataclasses
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, cast

import jax

# A user context is part of JAX's cache keys, so a function is traced again under other implementations.
_active_implementations = jax.make_user_context(default_value=())
_references: dict[str, Callable[..., Any]] = {}
_ops_that_take_functions: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Implementation:
    """A `function` that computes the same values as the registered operation `op_name`."""

    op_name: str
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        get_reference(self.op_name)


Implementations = tuple[Implementation, ...]


def register_op[F: Callable[..., Any]](op_name: str, takes_function: bool = False) -> Callable[[F], F]:
    """Returns a decorator that registers the reference implementation of `op_name`.

    The decorated function dispatches to the active implementation of `op_name`, or else to the reference. An
    operation takes its arrays and then its static numbers or, with `takes_function`, a function and its arguments.
    """
    if takes_function:
        _ops_that_take_functions.add(op_name)

    def decorator(reference: F) -> F:
        if _references.setdefault(op_name, reference) is not reference:
            raise ValueError(f"the operation {op_name!r} is already registered")

        @functools.wraps(reference)
        def dispatch_call(*arguments: Any, **options: Any) -> Any:
            return get_active_function(op_name)(*arguments, **options)

        return cast(F, dispatch_call)

    return decorator


def get_reference(op_name: str) -> Callable[..., Any]:
    """Returns the reference implementation of `op_name`, and raises `LookupError` if there is no such operation."""
    if op_name not in _references:
        raise LookupError(f"unknown operation {op_name!r}: the registered ones are {', '.join(sorted(_references))}")
    return _references[op_name]


def get_active_function(op_name: str) -> Callable[..., Any]:
    functions = {active.op_name: active.function for active in _active_implementations.value}
    return functions.get(op_name) or get_reference(op_name)


def make_implementations(**function_by_op_name: Callable[..., Any]) -> Implementations:
    return tuple(Implementation(op_name, function) for op_name, function in function_by_op_name.items())


def use_implementations(*implementations: Implementation) -> AbstractContextManager[None]:
    """Returns a context in which tracing uses `implementations`, and the reference for all other operations."""
    return _active_implementations(implementations)


def add_implementations(*implementations: Implementation) -> AbstractContextManager[None]:
    """Returns a context in which tracing uses `implementations`, and the active ones for all other operations."""
    return use_implementations(*_active_implementations.value, *implementations)


@functools.cache
def attach_reference_derivatives(implementation: Implementation) -> Implementation:
    """Returns `implementation` with the derivatives of the reference, so that it supports every transformation."""
    if implementation.op_name in _ops_that_take_functions:  # It has the derivatives of the function that it calls.
        return implementation
    reference = get_reference(implementation.op_name)

    def compute_value(*arguments: Any) -> Any:
        is_static = [isinstance(value, int | float) for value in arguments]
        array_count = [*is_static, True].index(True)
        static_arguments = arguments[array_count:]

        def compute_jvp(arrays: Any, tangents: Any) -> Any:
            with use_implementations():
                return jax.jvp(lambda *arrays: reference(*arrays, *static_arguments), arrays, tangents)

        function = jax.custom_jvp(lambda *arrays: implementation.function(*arrays, *static_arguments))
        function.defjvp(compute_jvp)
        return function(*arguments[:array_count])

    return Implementation(implementation.op_name, compute_value)
