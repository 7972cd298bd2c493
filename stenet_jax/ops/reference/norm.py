"""Layer normalisation."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from stenet_jax.ops.registry import register_op


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _normalise_channels(x: Array, epsilon: float) -> Array:
    """Returns `x` with mean 0 and variance 1 over the last axis."""
    y, _ = _compute_normalisation(x, epsilon)
    return y


def _compute_normalisation(x: Array, epsilon: float) -> tuple[Array, Array]:
    """Returns the normalised `x`, and the inverse of its standard deviation."""
    centred = x - x.mean(-1, keepdims=True)
    inverse_stddev = lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return centred * inverse_stddev, inverse_stddev


@_normalise_channels.defjvp
def _compute_normalisation_jvp(epsilon: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Computes the derivative in closed form, so that the backward pass stores one array instead of several."""
    (x,) = primals
    (dx,) = tangents
    y, inverse_stddev = _compute_normalisation(x, epsilon)
    dy = inverse_stddev * (dx - dx.mean(-1, keepdims=True) - y * (y * dx).mean(-1, keepdims=True))
    return y, dy


@register_op("layer_norm")
def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    """Normalises `x` [..., c] over its last axis in float32, and applies `scale` [c] and `bias` [c]."""
    return (_normalise_channels(x.astype(jnp.float32), epsilon) * scale + bias).astype(x.dtype)
