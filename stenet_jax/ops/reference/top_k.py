"""Top-k as a mask, for the generator, which needs the selected elements but not their order."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from stenet_jax.ops.registry import register_op

MAX_PAIRWISE_LENGTH = 64  # Up to this axis length, pairwise comparison is faster than sorting.


@functools.partial(jax.jit, static_argnums=(1, 2))
def compute_top_k_mask(scores: Array, k: int, axis: int = -1) -> Array:
    """Returns a mask of the `k` largest finite float32 `scores` along `axis`. Ties go to the lowest index."""
    scores = lax.stop_gradient(scores)
    axis %= scores.ndim
    is_finite = scores > -jnp.inf
    if k >= scores.shape[axis]:
        return is_finite
    if scores.shape[axis] <= MAX_PAIRWISE_LENGTH:
        return is_finite & _compute_pairwise_top_k_mask(scores, k, axis)
    row_mask = compute_row_top_k_mask(jnp.moveaxis(scores, axis, -1), k)
    return is_finite & jnp.moveaxis(row_mask, -1, axis)


@register_op("top_k_of_rows")
def compute_row_top_k_mask(scores: Array, k: int) -> Array:
    """Returns a mask of the `k` largest `scores` along the last axis."""
    kth_score, kth_index = (x[..., -1:] for x in lax.top_k(scores, k))
    return jnp.where(jnp.arange(scores.shape[-1]) <= kth_index, scores >= kth_score, scores > kth_score)


def _compute_pairwise_top_k_mask(scores: Array, k: int, axis: int) -> Array:
    """Returns the top-`k` mask by counting the higher-ranked scores. The unrolled loop is one elementwise kernel."""
    indices = lax.broadcasted_iota(jnp.int32, scores.shape, axis)
    candidates = jnp.split(scores, scores.shape[axis], axis)
    ranks = jnp.zeros_like(indices)
    for candidate_index, candidate in enumerate(candidates):
        ranks += jnp.where(candidate_index < indices, candidate >= scores, candidate > scores)
    # Without the barrier, XLA's GPU compiler takes minutes to try fusing each term into the following softmax.
    return lax.optimization_barrier(ranks < k)
