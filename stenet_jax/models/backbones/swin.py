"""The Swin Transformer (Liu et al., ICCV 2021), as a feature pyramid."""

import math
from collections.abc import Callable

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from stenet_jax.models.backbones.backbone import Backbone, Options, Tensors
from stenet_jax.models.backbones.torch_layout import RenameRules, resize_table, translate_weights
from stenet_jax.models.grid import Grid
from stenet_jax.models.layers import Conv, Dense, LayerNorm
from stenet_jax.models.layers.initialisers import make_normal_initialiser
from stenet_jax.models.repetition import apply_block
from stenet_jax.ops.reference.attention import attend
from stenet_jax.ops.reference.dense import gelu

RENAME_RULES: RenameRules = [
    (r"^(swin\.)?(encoder\.)?", ""),
    (r"^(patch_embed\.proj|embeddings\.patch_embeddings\.projection)", "embed"),
    (r"^(patch_embed|embeddings)\.norm", "embed_norm"),
    (r"^layers\.(\d+)\.blocks\.(\d+)", r"stage\1_block\2"),
    (r"\.attn\.proj|\.attention\.output\.dense", ".attention.out"),
    (r"\.attn\.|\.attention\.self\.", ".attention."),
    (r"relative_position_bias_table", "bias_table"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"mlp\.fc1|intermediate\.dense", "fc1"),
    (r"mlp\.fc2|output\.dense", "fc2"),
]


def compute_relative_offsets(window_size: int, table_window_size: int) -> np.ndarray:
    """Returns each pixel pair's row in a bias table for windows of `table_window_size`, as [window², window²]."""
    coordinates = np.divmod(np.arange(window_size**2), window_size)
    y, x = (coordinate[:, None] - coordinate + table_window_size - 1 for coordinate in coordinates)
    return y * (2 * table_window_size - 1) + x


def compute_window_regions(grid: Grid, shift: int) -> np.ndarray:
    """Returns region labels [windows, window²], which separate the pixels that the cyclic shift wraps around."""
    is_wrapped_y = np.arange(grid.height) >= grid.height - shift
    is_wrapped_x = np.arange(grid.width) >= grid.width - shift
    regions = np.where(is_wrapped_y, 2, 0)[:, None] + np.where(is_wrapped_x, 1, 0)
    return grid.split(regions[None, :, :, None])[0, :, :, 0]


class WindowAttention(nn.Module):
    """Self-attention within the windows of a feature map [b, h, w, c], with a relative position bias."""

    heads: int
    window: int
    shifted: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, height, width, channel_count = x.shape
        # A feature map that is no larger than the window is a single window, and is not shifted.
        window_size = min(self.window, height, width)
        shift = window_size // 2 if self.shifted and min(height, width) > self.window else 0
        x = jnp.pad(x, ((0, 0), (0, -height % window_size), (0, -width % window_size), (0, 0)))
        grid = Grid(x.shape[1], x.shape[2], window_size)
        if shift:
            x = jnp.roll(x, (-shift, -shift), (1, 2))
        windows = grid.split(x)

        q, k, v = jnp.split(Dense(3 * channel_count, name="qkv")(windows), 3, axis=-1)
        table = self.param("bias_table", make_normal_initialiser(0.02), ((2 * self.window - 1) ** 2, self.heads))
        bias = table.T[:, compute_relative_offsets(window_size, self.window)]
        penalty = None
        if shift:
            regions = jnp.asarray(compute_window_regions(grid, shift), jnp.int8)[:, None]
            penalty = jnp.where(regions[..., None] == regions[..., None, :], 0.0, -100.0)
        windows = Dense(channel_count, name="out")(attend(q, k, v, self.heads, bias, penalty))

        x = grid.merge(windows)
        if shift:
            x = jnp.roll(x, (shift, shift), (1, 2))
        return x[:, :height, :width]


class Block(nn.Module):
    """A pre-norm transformer block with window attention."""

    heads: int
    window: int
    shifted: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = LayerNorm(name="norm1")(x)
        x += WindowAttention(self.heads, self.window, self.shifted, name="attention")(y)
        y = LayerNorm(name="norm2")(x)
        hidden = gelu(Dense(4 * x.shape[-1], name="fc1")(y))
        return x + Dense(x.shape[-1], name="fc2")(hidden)


class PatchMerging(nn.Module):
    """Merges each 2x2 pixels into one, with twice the channel count."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch_size, height, width, channel_count = x.shape
        x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
        # The released weights expect the offsets in the order (0, 0), (1, 0), (0, 1), (1, 1).
        merged = x.reshape(-1, 2, x.shape[2], channel_count).swapaxes(1, 2)
        merged = merged.reshape(batch_size, x.shape[1] // 2, -1, 4 * channel_count)
        return Dense(2 * channel_count, use_bias=False, name="reduction")(LayerNorm(name="norm")(merged))


class Swin(nn.Module):
    """Returns each stage's features, at 1/4, 1/8, ... of the input's size."""

    width: int
    depths: tuple[int, ...]
    heads: int  # In the first stage. Each further stage doubles it.
    window: int = 7
    remat: bool = False
    dtype: str | None = None  # The compute precision after the patch embedding. By default, the dtype of the image.

    @nn.compact
    def __call__(self, image: Array) -> list[Array]:
        chex.assert_shape(image, (None, None, None, 3))
        x = jnp.pad(image, ((0, 0), (0, -image.shape[1] % 4), (0, -image.shape[2] % 4), (0, 0)))
        x = Conv(self.width, size=4, stride=4, padding=0, name="embed")(x)
        # In a smooth patch, the normalisation would amplify the rounding error of half-precision pixels.
        x = LayerNorm(name="embed_norm")(x).astype(self.dtype or image.dtype)
        features = []
        for stage, depth in enumerate(self.depths):
            if stage > 0:
                x = PatchMerging(name=f"merge{stage}")(x)
            num_heads = self.heads * 2**stage
            for index in range(depth):
                block = Block(num_heads, self.window, shifted=index % 2 == 1, name=f"stage{stage}_block{index}")
                x = apply_block(block, x, self.remat)
            features.append(x)
        return features


def make_backbone(
    width: int, depths: tuple[int, ...], heads: int, weights: str | Callable[[Options], str] = ""
) -> Backbone:
    return Backbone(
        module=lambda options: Swin(width, depths, heads, options.window, options.remat, options.dtype),
        levels=len(depths),
        stride=4,
        weights=weights,
        convert=convert_weights,
        takes_float32=True,
    )


def convert_weights(tensors: Tensors, variables: Tensors) -> Tensors:
    """Converts `tensors` from timm's, Microsoft's or Hugging Face's layout, and resizes bias tables to `variables`."""
    # timm assigns patch merging to the following stage, and the other layouts assign it to the preceding stage.
    stage_offset = 1 if any("layers.0.downsample" in name for name in tensors) else 0
    merging_rule = (r"^layers\.(\d)\.downsample", lambda match: f"merge{int(match[1]) + stage_offset}")
    tensors = translate_weights(tensors, [*RENAME_RULES, merging_rule])

    table_names = [name for name in variables if name.endswith("bias_table") and name in tensors]
    for name in table_names:
        table = tensors[name]
        stored_size = math.isqrt(len(table))
        expected_size = math.isqrt(variables[name].shape[0])
        is_valid_table = stored_size % 2 == 1 and stored_size**2 == len(table)
        if is_valid_table and stored_size != expected_size:
            resized = resize_table(table.reshape(stored_size, stored_size, -1), expected_size)
            tensors[name] = resized.reshape(expected_size**2, -1)
    return tensors
