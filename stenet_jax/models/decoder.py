"""STENet's decoder block (section III-A), and the output layers that convert its features to logits."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.models.grid import Grid
from stenet_jax.models.layers import Conv, Dense, LayerNorm
from stenet_jax.models.layers.initialisers import alternating, make_normal_initialiser, make_scaled_normal, zeros
from stenet_jax.ops.reference.conv import depthwise_conv, upsample
from stenet_jax.ops.reference.dense import gelu


class DecoderBlock(nn.Module):
    """Computes z + 1x1(GELU(1x1(LN(depthwise 5x5 z)))), and upsamples it from [b, h, w, c] to [b, 2h, 2w, c]."""

    @nn.compact
    def __call__(self, z: Array) -> Array:
        channel_count = z.shape[-1]
        kernel = self.param("depthwise_kernel", make_normal_initialiser(1 / 5), (5, 5, channel_count))
        bias = self.param("depthwise_bias", zeros, (channel_count,))
        y = depthwise_conv(z, kernel.astype(z.dtype)) + bias.astype(z.dtype)
        y = LayerNorm(name="norm")(y)
        y = gelu(Dense(4 * channel_count, name="expand")(y))
        y = Dense(channel_count, name="out")(y)
        return upsample(z + y)


class SideOutput(nn.Module):
    """Computes the logits [b, height, width] of a coarse level, for deep supervision."""

    @nn.compact
    def __call__(self, z: Array, height: int, width: int) -> Array:
        logits = Dense(1, kernel_init=make_scaled_normal(0.01), name="logit")(z)[..., 0].astype(jnp.float32)
        return jax.image.resize(logits, (z.shape[0], height, width), "bilinear")


class MainOutput(nn.Module):
    """Computes the final logits [b, height, width] from the finest level's features, which have half that size."""

    @nn.compact
    def __call__(self, z: Array, height: int, width: int) -> Array:
        channel_count = z.shape[-1] // 2
        z = gelu(Conv(channel_count, name="conv1")(z))
        z = upsample(z)[:, :height, :width]
        z = gelu(Conv(channel_count // 2, name="conv2")(z))
        # Most pixels are background, so small initial weights could all become negative and limit saliency to near 0.5.
        return Dense(1, kernel_init=alternating, name="logit")(z)[..., 0].astype(jnp.float32)


class GuidedOutput(nn.Module):
    """Computes the final logits [b, h, w] like `MainOutput`, with edges from the input `images` [b, h, w, c].

    It runs at half the input size, on cells of 2x2 pixels.
    """

    @nn.compact
    def __call__(self, z: Array, images: Array) -> Array:
        grid = Grid(images.shape[1], images.shape[2], cell=2)
        row_count, column_count = grid.shape
        channel_count = z.shape[-1] // 2
        z = Dense(channel_count, name="narrow")(z[:, :row_count, :column_count])
        image_cells = grid.split(images).reshape(*z.shape[:3], -1)
        guide = gelu(Conv(channel_count, name="guide")(image_cells))
        z += gelu(Conv(channel_count, name="conv1")(jnp.concatenate([z, guide], -1)))
        z += gelu(Conv(channel_count, name="conv2")(z))
        logits = Dense(4, kernel_init=make_scaled_normal(0.01), name="logit")(z).astype(jnp.float32)
        return grid.merge(logits.reshape(z.shape[0], -1, 4, 1))[..., 0]
