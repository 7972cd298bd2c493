"""The fusion unit (section III-A), based on the view-mixed attention of CAVER (Pang et al., TIP 2023)."""

import chex
import flax.linen as nn
import jax
from jax import Array

from stenet_jax.models.fields import HeadCount, PatchSize, ValidatedModule, check_head_count
from stenet_jax.models.grid import Grid
from stenet_jax.models.layers import FFN, Dense, LayerNorm, flatten_spatial
from stenet_jax.models.layers.initialisers import zeros
from stenet_jax.ops.reference.attention import attend, merge_heads, softmax, split_heads
from stenet_jax.ops.reference.dense import einsum


def compute_spatial_attention(q: Array, k: Array, v: Array, num_heads: int, patch_size: int) -> Array:
    """Returns attention over feature maps [b, h, w, c], in which each patch of a head is one token."""
    batch_size, height, width, channel_count = q.shape
    grid = Grid(height, width, patch_size)
    patch_area = patch_size**2
    head_width = channel_count // num_heads

    def flatten_patches(x: Array) -> Array:
        x = grid.split(x).reshape(batch_size, -1, patch_area, num_heads, head_width)
        return x.swapaxes(2, 3).reshape(batch_size, -1, patch_area * channel_count)

    y = attend(flatten_patches(q), flatten_patches(k), flatten_patches(v), num_heads)
    y = y.reshape(batch_size, -1, num_heads, patch_area, head_width)
    return grid.merge(y.swapaxes(2, 3).reshape(batch_size, -1, patch_area, channel_count))


def compute_channel_attention(q: Array, k: Array, v: Array, num_heads: int) -> Array:
    """Returns attention over feature maps [b, h, w, c], in which each channel of a head is one token."""
    shape = q.shape
    q, k, v = (split_heads(flatten_spatial(x), num_heads) for x in (q, k, v))  # [b, heads, h·w, c / heads]
    weights = softmax(einsum("bhni,bhnj->bhij", q, k) * q.shape[2] ** -0.5)
    return merge_heads(einsum("bhnj,bhij->bhni", v, weights, dtype=v.dtype)).reshape(shape)


class ViewMixedAttention(ValidatedModule):
    """Computes sigmoid(alpha) * spatial attention + sigmoid(beta) * channel attention, with learned alpha and beta."""

    heads: HeadCount
    patch: PatchSize

    @nn.compact
    def __call__(self, queries: Array, context: Array) -> Array:
        """Returns the attention of `queries` to `context`. All three are [b, h, w, c]."""
        channel_count = queries.shape[-1]
        check_head_count(self, channel_count)

        def project_qkv(view: str) -> tuple[Array, Array, Array]:
            q = Dense(channel_count, name=f"{view}_q")(queries)
            k = Dense(channel_count, use_bias=False, name=f"{view}_k")(context)
            v = Dense(channel_count, name=f"{view}_v")(context)
            return q, k, v

        spatial = compute_spatial_attention(*project_qkv("spatial"), self.heads, self.patch)
        spatial = Dense(channel_count, name="spatial_out")(spatial)
        channel = compute_channel_attention(*project_qkv("channel"), self.heads)
        channel = Dense(channel_count, name="channel_out")(channel)
        gates = jax.nn.sigmoid(self.param("gates", zeros, (2,)))
        return (gates[0] * spatial + gates[1] * channel).astype(queries.dtype)


class Fusion(ValidatedModule):
    """The fusion unit: view-mixed self-attention, then a feed-forward block."""

    heads: HeadCount
    patch: PatchSize

    @nn.compact
    def __call__(self, z: Array, coarser: Array | None) -> Array:
        """Fuses the concatenated global and local features `z` with the decoder output of the next coarser level.

        `z`, `coarser` and the result are [b, h, w, c]. At the coarsest level, `coarser` is None.
        """
        check_head_count(self, z.shape[-1])
        if coarser is not None:
            chex.assert_equal_shape([z, coarser])
            z += coarser
        normalised = LayerNorm(name="norm")(z)
        z += ViewMixedAttention(self.heads, self.patch, name="attention")(normalised, normalised)
        return FFN(name="ffn")(z)
