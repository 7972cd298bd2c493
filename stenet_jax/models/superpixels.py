"""Superpixel generation (section III-B), at a cost that is linear in the pixel count.

`grid.py` defines the shapes, and the layouts "by cell" and "by superpixel".
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from stenet_jax.models.fields import CellSize, Compactness, IsTied, IterationCount, ValidatedModule, WindowSize
from stenet_jax.models.grid import Grid
from stenet_jax.models.layers import Project
from stenet_jax.models.layers.initialisers import identity
from stenet_jax.ops.reference.attention import MASKED_SCORE, masked_softmax
from stenet_jax.ops.reference.dense import einsum
from stenet_jax.ops.reference.top_k import compute_top_k_mask

TOP_K = 9  # Each pixel keeps TOP_K superpixels, and each superpixel keeps TOP_K * cell² pixels.
LOGIT_SCALE = 12.0  # The score at a cosine similarity of 1.


@struct.dataclass
class Superpixels:
    """The M superpixels of a feature map, one for each cell of a grid.

    Attributes:
      tokens: the features of the superpixels, `[b, M, c]`.
      log_association: log A of Eq. 1, `[b, M, slots, cell²]`, and -inf where A is 0. Element `[b, m, s, i]` pairs
        pixel i of cell m with superpixel `grid.neighbours[m, s]`.
      grid: the geometry of the cells and their neighbourhoods.
    """

    tokens: Array
    log_association: Array
    grid: Grid = struct.field(pytree_node=False)

    def compute_labels(self) -> Array:
        """Assigns each pixel to the superpixel with which it has the largest association.

        Returns:
          Superpixel indices in [0, M), `[b, h, w]`.
        """
        best_slots = self.log_association.argmax(2)
        labels = jnp.take_along_axis(jnp.asarray(self.grid.neighbours)[None], best_slots, axis=2)
        return self.grid.merge(labels[..., None])[..., 0]


def cell_means(grid: Grid, pixels: Array) -> Array:
    """Returns the initial tokens [b, M, c]: the mean of `pixels` [b, M, cell², c] in each cell, excluding padding."""
    pixel_counts = (grid.pixels >= 0).sum(1, keepdims=True)
    return (pixels.sum(2, jnp.float32) / pixel_counts).astype(pixels.dtype)


def similarity(grid: Grid, pixels: Array, tokens: Array) -> Array:
    """Returns the scores of Eq. 1, [b, M, slots, cell²] by cell: each pixel's dot products with its window's tokens."""
    return einsum("bmsc,bmic->bmsi", tokens[:, grid.neighbours], pixels)


def associate(grid: Grid, scores: Array) -> Array:
    """Returns log A of Eq. 1: a softmax over each pixel's top 9 superpixels. Input and result are by cell."""
    mask = compute_top_k_mask(scores + grid.ranking_bias, TOP_K, axis=2)
    log_a = jax.nn.log_softmax(jnp.where(mask, scores, MASKED_SCORE), axis=2)
    return jnp.where(mask, log_a, -jnp.inf)


def attract(grid: Grid, scores: Array) -> Array:
    """Returns B of Eq. 1: a softmax over each superpixel's top 9·cell² pixels. Input and result are by cell."""
    rows = grid.transpose(scores).reshape(*scores.shape[:2], -1)  # [b, M, slots·cell²]
    ranking_bias = grid.transpose(grid.ranking_bias).reshape(1, *rows.shape[1:])
    mask = compute_top_k_mask(rows + ranking_bias, TOP_K * grid.cell**2)
    return grid.transpose(masked_softmax(rows, mask).reshape(scores.shape))


def spread(grid: Grid, weights: Array, tokens: Array) -> Array:
    """Returns A V_S of Eq. 1, [b, M, cell², c]: each pixel's weighted sum of `tokens` [b, M, c]."""
    return einsum("bmsi,bmsc->bmic", weights.astype(tokens.dtype), tokens[:, grid.neighbours])


def pool(grid: Grid, weights: Array, pixels: Array) -> Array:
    """Returns B V_P of Eq. 1, [b, M, c]: each superpixel's weighted sum of `pixels` [b, M, cell², c]."""
    sums_by_cell = einsum("bmsi,bmic->bmsc", weights.astype(pixels.dtype), pixels)
    return grid.transpose(sums_by_cell).sum(2)


def compute_superpixel_means(grid: Grid, weights: Array, pixels: Array) -> Array:
    """Returns each superpixel's weighted mean of `pixels`, [b, M, c], for `weights` that do not sum to 1."""
    weighted_sums = pool(grid, weights, pixels)
    total_weights = grid.transpose(weights.sum(3)).sum(2)
    return weighted_sums / (total_weights[..., None] + 1e-6)


def normalise_l2(x: Array) -> Array:
    """Returns `x` scaled to unit length along its last axis, computed in float32."""
    x_float32 = x.astype(jnp.float32)
    inverse_norm = jax.lax.rsqrt(jnp.square(x_float32).sum(-1, keepdims=True) + 1e-6)
    return (x_float32 * inverse_norm).astype(x.dtype)


class _AttentionTerms(NamedTuple):
    """The operands of one iteration of Eq. 1."""

    a_scores: Array  # [b, M, slots, cell²] by cell
    b_scores: Array  # [b, M, slots, cell²] by cell
    v_p: Array  # The values of the pixels, [b, M, cell², c].
    v_s: Array | None = None  # The values of the tokens, [b, M, c]. They are used only to update the pixels.


_Scorer = Callable[[Array, Array], _AttentionTerms]


class Generator(ValidatedModule):
    """Refines a grid of cells into superpixels by local cross-attention (section III-B, Eq. 1).

    `tied` is the default because the last association feeds only a top-k, so no gradient trains it to group pixels.
    With separate projections, queries and keys diverge in training until all pixels are assigned to a few tokens.

    Raises:
      InputError: if a field is invalid.
    """

    cell: CellSize
    window: WindowSize = 5
    iterations: IterationCount = 2
    tied: IsTied = True
    compactness: Compactness = 0.75

    @nn.compact
    def __call__(self, x: Array) -> Superpixels:
        """Computes the superpixels of a feature map.

        Args:
          x: features, `[b, h, w, c]`. `h` and `w` need not be multiples of `cell`.

        Returns:
          M = ceil(h / cell) * ceil(w / cell) superpixels, with tokens `[b, M, c]`.
        """
        chex.assert_rank(x, 4)
        grid = Grid(x.shape[1], x.shape[2], self.cell, self.window)
        compute_terms = self._make_cosine_scorer(grid) if self.tied else self._make_dot_product_scorer(grid)
        distance_penalty = self.compactness * grid.distances

        pixels = grid.split(x)
        tokens = cell_means(grid, pixels)
        for iteration in range(self.iterations):
            terms = compute_terms(pixels, tokens)
            log_a = associate(grid, terms.a_scores - distance_penalty)
            b = attract(grid, terms.b_scores - distance_penalty)
            tokens += pool(grid, b, terms.v_p).astype(x.dtype)
            if iteration < self.iterations - 1:  # The pixels are unused after the last iteration.
                assert terms.v_s is not None
                pixels += spread(grid, jnp.exp(log_a), terms.v_s).astype(x.dtype)
        return Superpixels(tokens, log_a, grid)

    # The projections are initialised to the identity, so that an untrained generator already groups similar pixels.

    @nn.nowrap
    def _make_cosine_scorer(self, grid: Grid) -> _Scorer:
        projection = Project("kv", kernel_init=identity, name="project")

        def compute_terms(pixels: Array, tokens: Array) -> _AttentionTerms:
            k_p, v_p = projection(pixels)
            k_s, v_s = projection(tokens)
            scores = similarity(grid, normalise_l2(k_p), LOGIT_SCALE * normalise_l2(k_s))
            return _AttentionTerms(scores, scores, v_p, v_s)

        return compute_terms

    @nn.nowrap
    def _make_dot_product_scorer(self, grid: Grid) -> _Scorer:
        pixel_projection = Project("qkv", kernel_init=identity, name="pixels")
        token_projection = Project("qkv" if self.iterations > 1 else "qk", kernel_init=identity, name="tokens")

        def compute_terms(pixels: Array, tokens: Array) -> _AttentionTerms:
            q_p, k_p, v_p = pixel_projection(pixels)
            q_s, k_s, *optional_v_s = token_projection(tokens)
            scale = pixels.shape[-1] ** -0.5
            a_scores = similarity(grid, q_p, k_s * scale)
            b_scores = similarity(grid, k_p, q_s * scale)
            return _AttentionTerms(a_scores, b_scores, v_p, *optional_v_s)

        return compute_terms
