"""Scaled dot-product attention."""

import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.ops.reference.dense import einsum
from stenet_jax.ops.registry import register_op

MASKED_SCORE = -1e30  # Finite, so that a fully masked softmax is not NaN.


@register_op("attention")
def attend(
    q: Array,
    k: Array,
    v: Array,
    heads: int,
    bias: Array | None = None,
    penalty: Array | None = None,
    lengths: Array | None = None,
) -> Array:
    """Computes multi-head attention, softmax(Q Kᵀ / √d + bias + penalty) V, with float32 scores.

    Args:
      q: queries, `[..., queries, c]`.
      k: keys, `[..., keys, c]`.
      v: values, `[..., keys, value_channels]`.
      heads: the number of heads, which must divide `c` and `value_channels`. d is `c / heads`.
      bias: a learned bias on the scores, `[heads, queries, keys]`.
      penalty: a constant additive mask for each Swin window, `[windows, 1, queries, keys]`. The last of the leading
        axes of `q`, `k` and `v` is then the window.
      lengths: the number of valid keys, `[...]`. All later keys are masked.

    Returns:
      The attended values, `[..., queries, value_channels]`, with the dtype of `v`.
    """
    q, k, v = (split_heads(x, heads) for x in (q, k, v))
    scores = einsum("...qd,...kd->...qk", q * q.shape[-1] ** -0.5, k)
    if bias is not None:
        scores = add_bias(scores, bias)
    if penalty is not None:
        scores += penalty
    if lengths is not None:
        is_valid_key = jnp.arange(k.shape[-2]) < lengths[..., None, None, None]
        scores = jnp.where(is_valid_key, scores, MASKED_SCORE)
    weights = softmax(scores).astype(v.dtype)
    return merge_heads(einsum("...qk,...kd->...qd", weights, v, dtype=v.dtype))


@register_op("add_bias")
def add_bias(scores: Array, bias: Array) -> Array:
    return scores + bias


@register_op("softmax")
def softmax(scores: Array) -> Array:
    """Returns the softmax over the last axis."""
    return _softmax(scores)


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    """Has a closed-form derivative, so that the backward pass stores only the result."""
    return jax.nn.softmax(scores)


_softmax.defjvps(lambda tangent, y, _: y * (tangent - (y * tangent).sum(-1, keepdims=True)))


def masked_softmax(scores: Array, mask: Array) -> Array:
    """Returns the softmax over the `scores` where `mask` is true, and 0 elsewhere, even in a fully masked row."""
    return jnp.where(mask, softmax(jnp.where(mask, scores, MASKED_SCORE)), 0)


def split_heads(x: Array, heads: int) -> Array:
    """Returns `x` [..., tokens, c] as [..., heads, tokens, c / heads]."""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def merge_heads(x: Array) -> Array:
    """Returns `x` [..., heads, tokens, d] as [..., tokens, heads · d]."""
    x = x.swapaxes(-2, -3)
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])
