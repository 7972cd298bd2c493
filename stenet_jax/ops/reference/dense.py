"""Matrix multiplications and the GELU activation."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from stenet_jax.ops.registry import register_op


def einsum(spec: str, a: Array, b: Array, dtype: Any = jnp.float32) -> Array:
    """Contracts two arrays, multiplying in the precision of `a` and accumulating in float32.

    Args:
      spec: the subscripts, as for `jnp.einsum`.
      a: the first operand.
      b: the second operand, which is cast to the dtype of `a`.
      dtype: the dtype of the result.

    Returns:
      The contraction, with the shape that `spec` defines.
    """
    b = b.astype(a.dtype)
    if a.dtype == dtype:
        return jnp.einsum(spec, a, b)
    return _contract_to_float32(spec, a, b).astype(dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _contract_to_float32(spec: str, a: Array, b: Array) -> Array:
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)


@_contract_to_float32.defjvp
def _compute_contraction_jvp(spec: str, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Computes the tangent in half precision. Otherwise the backward pass would multiply at float32 speed."""
    a, b = primals
    da, db = tangents
    result = _contract_to_float32(spec, a, b)
    tangent = jnp.einsum(spec, da, b) + jnp.einsum(spec, a, db)
    return result, tangent.astype(jnp.float32)


@register_op("linear")
def linear(rows: Array, kernel: Array, bias: Array | None = None) -> Array:
    """Returns `rows` [n, in] @ `kernel` [in, out] in the dtype of `rows`. `bias` and its gradient use float32."""
    y = rows @ kernel.astype(rows.dtype)
    return y if bias is None else (y.astype(jnp.float32) + bias).astype(rows.dtype)


@register_op("gelu")
def gelu(x: Array) -> Array:
    """Applies the exact GELU, as in PyTorch, not the tanh approximation.

    Args:
      x: an array of any shape.

    Returns:
      An array with the shape and dtype of `x`.
    """
    return _gelu(x)


@jax.custom_jvp
def _gelu(x: Array) -> Array:
    """Has a closed-form derivative, so that the backward pass stores only one array."""
    return (x * _compute_normal_cdf(x)).astype(x.dtype)


def _compute_normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * lax.erf(x.astype(jnp.float32) * 0.5**0.5)


def _compute_gelu_tangent(tangent: Array, _: Array, x: Array) -> Array:
    density = jnp.exp(-0.5 * jnp.square(x.astype(jnp.float32))) * (2 * math.pi) ** -0.5
    return tangent * (_compute_normal_cdf(x) + x * density).astype(x.dtype)


_gelu.defjvps(_compute_gelu_tangent)
