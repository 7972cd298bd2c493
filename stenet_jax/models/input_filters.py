"""Filters without parameters, which STENet can apply to its inputs."""

import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.models.grid import Grid

DENOISING_STRIDE = 4


def stack_depth_gradients(depth: Array) -> Array:
    """Returns normalised depth [b, h, w] and its two spatial gradients, as [b, h, w, 3].

    Call it before casting to half precision, which would round small gradients to 0.
    """
    gradients = [jnp.arcsinh(depth.shape[axis] * jnp.asarray(jnp.gradient(depth, axis=axis))) / 2 for axis in (1, 2)]
    return jnp.stack([4 * depth - 2, *gradients], -1)


def denoise_rgb(rgb: Array) -> Array:
    """Attenuates the high frequencies of each image [b, h, w, 3] in which they have more variance than the low ones.

    The ratio is about 0.06 in a clean photo, which is returned unchanged, and over 20 in a very dark, noisy one.
    """
    batch_size, height, width, channel_count = rgb.shape
    small_shape = batch_size, *Grid(height, width, DENOISING_STRIDE).shape, channel_count
    low_pass = jax.image.resize(jax.image.resize(rgb, small_shape, "bilinear"), rgb.shape, "bilinear")
    high_pass = rgb - low_pass
    low_variance, high_variance = (x.var((1, 2), keepdims=True).mean(-1, keepdims=True) for x in (low_pass, high_pass))
    attenuation = jnp.maximum(1 - low_variance / (high_variance + 1e-12), 0)
    return rgb - attenuation * high_pass
