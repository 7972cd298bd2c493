"""Convolutions, pooling and resizing of [b, h, w, c] feature maps."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stenet_jax.ops.reference.dense import einsum
from stenet_jax.ops.registry import register_op


@register_op("conv")
def conv(x: Array, kernel: Array, stride: int = 1, padding: int | None = None) -> Array:
    """Convolves `x` with `kernel` [k, k, in, out]. The zero `padding` is k // 2 by default."""
    if padding is None:
        padding = kernel.shape[0] // 2
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


@register_op("depthwise_conv")
def depthwise_conv(x: Array, kernel: Array) -> Array:
    """Convolves each channel of `x` with `kernel` [k, k, c], zero-padded to preserve the size."""
    return conv(x, kernel[:, :, None])


@register_op("max_pool")
def max_pool(x: Array, size: int = 2) -> Array:
    """Returns max pooling with a stride of 2: over 2x2 pixels for VGG, or over 3x3 with padding for ResNet."""
    return nn.max_pool(x, (size, size), strides=(2, 2), padding=[(size - 2, size - 2)] * 2)


@register_op("upsample")
def upsample(x: Array) -> Array:
    """Upsamples `x` bilinearly by 2 with shifted slices, because `jax.image.resize` multiplies dense matrices."""
    y = _upsample_axis(x.astype(jnp.float32), axis=1)
    return _upsample_axis(y, axis=2).astype(x.dtype)


def _upsample_axis(x: Array, axis: int) -> Array:
    def slice_axis(start: int | None, stop: int | None) -> Array:
        return lax.slice_in_dim(x, start, stop, axis=axis)

    # The border pixels are replicated.
    previous_pixels = [slice_axis(0, 1), slice_axis(0, -1)]
    next_pixels = [slice_axis(1, None), slice_axis(-1, None)]
    even = 0.75 * x + 0.25 * jnp.concatenate(previous_pixels, axis)
    odd = 0.75 * x + 0.25 * jnp.concatenate(next_pixels, axis)
    return jnp.stack([even, odd], axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


def resize_aligned(x: Array, height: int, width: int) -> Array:
    """Resizes `x` bilinearly with aligned corner pixels, which `jax.image.resize` does not support."""

    def resize_axis(x: Array, spec: str, input_size: int, output_size: int) -> Array:
        positions = np.linspace(0, input_size - 1, output_size)
        weights = np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(input_size)))
        return einsum(spec, x, jnp.asarray(weights, x.dtype), dtype=x.dtype)

    x = resize_axis(x, "bhwc,oh->bowc", x.shape[1], height)
    return resize_axis(x, "bhwc,ow->bhoc", x.shape[2], width)
