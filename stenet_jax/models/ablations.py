"""The alternatives to SAGEM, SALRM and the generator in the paper's Tables III and V, and additional controls.

`mechanisms.py` describes their inputs and outputs.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.models.fields import CellSize, HeadCount, IterationCount, PatchSize, ValidatedModule, check_head_count
from stenet_jax.models.fusion import ViewMixedAttention
from stenet_jax.models.grid import Grid
from stenet_jax.models.layers import FFN, Conv, Dense, LayerNorm, Project, flatten_spatial
from stenet_jax.models.superpixels import Superpixels, associate, cell_means, compute_superpixel_means, similarity
from stenet_jax.ops.reference.attention import attend, merge_heads, split_heads
from stenet_jax.ops.reference.dense import einsum, gelu


def _apply_cross_attention(rgb: Array, depth: Array, attention: Callable[[Array, Array, Array], Array]) -> Array:
    """Applies `attention` to each modality's queries and the other's keys and values, then a feed-forward block."""
    q_rgb, k_rgb, v_rgb = Project(name="rgb")(flatten_spatial(rgb))
    q_depth, k_depth, v_depth = Project(name="depth")(flatten_spatial(depth))
    shortcut = rgb + depth
    attended = attention(q_rgb, k_depth, v_depth) + attention(q_depth, k_rgb, v_rgb)
    return FFN(name="ffn")(shortcut + attended.reshape(rgb.shape))


class GlobalFeedForward(nn.Module):
    """SAGEM without its attention. This block has most of SAGEM's parameters, so "none" is not a fair baseline."""

    @nn.compact
    def __call__(self, rgb: Array, depth: Array) -> Array:
        return FFN(name="ffn")(rgb + depth)


class LocalFeedForward(nn.Module):
    """SALRM without its attention."""

    @nn.compact
    def __call__(self, rgb: Array, depth: Array) -> Array:
        return FFN(name="rgb_ffn")(rgb) + FFN(name="depth_ffn")(depth)


class DenseCrossAttention(ValidatedModule):
    """Attention from every pixel of each modality to every pixel of the other, at the N x N cost that SAGEM avoids."""

    heads: HeadCount = 2

    @nn.compact
    def __call__(self, rgb: Array, depth: Array) -> Array:
        check_head_count(self, rgb.shape[-1])
        return _apply_cross_attention(rgb, depth, functools.partial(attend, heads=self.heads))


class CAF(ValidatedModule):
    """CMX's Channel Attention Fusion: each modality's queries times the other's d x d context, for head width d."""

    heads: HeadCount = 2

    @nn.compact
    def __call__(self, rgb: Array, depth: Array) -> Array:
        check_head_count(self, rgb.shape[-1])

        def apply_context(q: Array, k: Array, v: Array) -> Array:
            q, k, v = (split_heads(x, self.heads) for x in (q, k, v))  # [b, heads, N, d]
            scores = einsum("bhni,bhnj->bhij", k, v) * k.shape[2] ** -0.5
            context = jax.nn.softmax(scores, axis=-2)
            return merge_heads(einsum("bhni,bhij->bhnj", q, context, dtype=q.dtype))

        return _apply_cross_attention(rgb, depth, apply_context)


class VAM(ValidatedModule):
    """CAVER's view-mixed attention across the modalities, in both directions."""

    heads: HeadCount = 2
    patch: PatchSize = 12

    @nn.compact
    def __call__(self, rgb: Array, depth: Array) -> Array:
        check_head_count(self, rgb.shape[-1])
        normalised_rgb = LayerNorm(name="rgb_norm")(rgb)
        normalised_depth = LayerNorm(name="depth_norm")(depth)
        rgb_update = ViewMixedAttention(self.heads, self.patch, name="rgb")(normalised_rgb, normalised_depth)
        depth_update = ViewMixedAttention(self.heads, self.patch, name="depth")(normalised_depth, normalised_rgb)
        return FFN(name="ffn")(rgb + depth + rgb_update + depth_update)


class ChannelGate(nn.Module):
    """Channel attention: a sigmoid gate from squeeze and excitation of the globally pooled features."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channel_count = x.shape[-1]
        pooled = x.mean((1, 2), keepdims=True)
        squeezed = gelu(Dense(max(channel_count // 4, 1), name="squeeze")(pooled))
        return x * jax.nn.sigmoid(Dense(channel_count, name="excite")(squeezed))


class SpatialGate(nn.Module):
    """Spatial attention: a sigmoid gate from a 7x7 convolution of the channels' mean and maximum."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        pooled = jnp.stack([x.mean(-1), x.max(-1)], -1)
        return x * jax.nn.sigmoid(Conv(1, size=7, name="conv")(pooled))


class Gated(nn.Module):
    """Eq. 9 with `gate` instead of SALRM's attention."""

    gate: type[nn.Module]

    @nn.compact
    def __call__(self, rgb: Array, depth: Array) -> Array:
        rgb = rgb + self.gate(name="rgb")(rgb)
        depth = depth + self.gate(name="depth")(depth)
        return FFN(name="rgb_ffn")(rgb) + FFN(name="depth_ffn")(depth)


def cluster_pixels(x: Array, cell_size: int, iteration_count: int, use_distance: bool) -> Superpixels:
    """Clusters `x` [b, h, w, c] by soft k-means in a window of 3x3 cells.

    The score is the negative squared distance if `use_distance`, and otherwise the scaled dot product.
    """
    grid = Grid(x.shape[1], x.shape[2], cell_size, window=3)
    pixels = grid.split(x)
    centres = cell_means(grid, pixels)
    for _ in range(iteration_count):
        dot_products = similarity(grid, pixels, centres)
        if use_distance:
            # -|p - s|² without the term -|p|², which the softmax cancels.
            squared_norms = jnp.square(centres.astype(jnp.float32)).sum(-1)
            scores = 2 * dot_products - squared_norms[:, grid.neighbours, None]
        else:
            scores = dot_products * x.shape[-1] ** -0.5
        log_a = associate(grid, scores)
        centres = compute_superpixel_means(grid, jnp.exp(log_a), pixels).astype(x.dtype)
    return Superpixels(centres, log_a, grid)


class SquareGrid(ValidatedModule):
    """The control without superpixels: each pixel is assigned to its cell, and a token is the mean of its cell."""

    cell: CellSize

    def __call__(self, x: Array) -> Superpixels:
        grid = Grid(x.shape[1], x.shape[2], self.cell)
        log_a = associate(grid, jnp.zeros((len(x), *grid.ranking_bias.shape[1:])))
        return Superpixels(cell_means(grid, grid.split(x)), log_a, grid)


class KMeansGenerator(ValidatedModule):
    """SPIN's generator, which has no parameters."""

    cell: CellSize
    iterations: IterationCount = 2

    def __call__(self, x: Array) -> Superpixels:
        return cluster_pixels(x, self.cell, self.iterations, use_distance=True)


class SelfAttentionGenerator(ValidatedModule):
    """STViT's generator: clustering by dot products, then self-attention among the tokens."""

    cell: CellSize
    iterations: IterationCount = 2

    @nn.compact
    def __call__(self, x: Array) -> Superpixels:
        clusters = cluster_pixels(x, self.cell, self.iterations, use_distance=False)
        q, k, v = Project(name="tokens")(clusters.tokens)
        tokens = clusters.tokens + attend(q, k, v, heads=1)
        return Superpixels(tokens, clusters.log_association, clusters.grid)
