"""GPU implementations that need no cuDNN. They launch fewer kernels than the reference implementations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.ops import registry


def map_streams(function: Callable[..., Any], stream_arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Runs all streams as one batched computation, which launches as many kernels as one stream."""
    stacked_arguments = jax.tree.map(lambda *arrays: _protect_gradient(jnp.stack(arrays)), *stream_arguments)
    attention = _make_stream_attention(registry.get_active_function("attention"))
    with registry.add_implementations(attention):
        stacked_results = jax.vmap(function)(*stacked_arguments)
    leaves, structure = jax.tree.flatten(stacked_results)
    return [jax.tree.unflatten(structure, stream) for stream in zip(*map(jnp.unstack, leaves), strict=True)]


@jax.custom_jvp
def _protect_gradient(x: Array) -> Array:
    """Returns `x`. Without the barrier, XLA reduces its gradient once for each stream, from copied inputs."""
    return x


_protect_gradient.defjvps(lambda tangent, *_: jax.lax.optimization_barrier(tangent))


@functools.cache
def _make_stream_attention(attend: Callable[..., Array]) -> registry.Implementation:
    """Returns `attend` for use under `vmap`. Streams with a learned bias become heads, which cuDNN requires."""

    def attend_in_stream(
        q: Array,
        k: Array,
        v: Array,
        heads: int,
        bias: Array | None = None,
        penalty: Array | None = None,
        lengths: Array | None = None,
    ) -> Array:
        if bias is None or lengths is not None:
            return attend(q, k, v, heads, bias, penalty, lengths)

        @jax.custom_batching.custom_vmap
        def attend_with_bias(q: Array, k: Array, v: Array, bias: Array, penalty: Array | None) -> Array:
            return attend(q, k, v, heads, bias, penalty)

        @attend_with_bias.def_vmap
        def attend_streams_as_heads(stream_count: int, _is_batched: Any, *arguments: Any) -> tuple[Array, bool]:
            *qkv, bias, penalty = arguments
            qkv = [jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1) for x in qkv]
            y = attend(*qkv, stream_count * heads, bias.reshape(-1, *bias.shape[2:]), penalty)
            return jnp.moveaxis(y.reshape(*y.shape[:-1], stream_count, -1), -2, 0), True

        return attend_with_bias(q, k, v, bias, penalty)

    return registry.Implementation("attention", attend_in_stream)


IMPLEMENTATIONS = registry.make_implementations(map_streams=map_streams)
