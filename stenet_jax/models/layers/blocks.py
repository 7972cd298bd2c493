"""The blocks and helper functions that STENet's modules share."""

import flax.linen as nn
import numpy as np
from jax import Array

from stenet_jax.models.layers.conv import Conv
from stenet_jax.models.layers.dense import Dense
from stenet_jax.models.layers.initialisers import Initialiser, make_scaled_normal
from stenet_jax.models.layers.norm import LayerNorm
from stenet_jax.ops.reference.dense import gelu

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STDDEV = (0.229, 0.224, 0.225)


def standardise(image: Array) -> Array:
    """Standardises an image by ImageNet's mean and standard deviation.

    Args:
      image: values in [0, 1], `[..., 3]`, or `[..., 1]` to be broadcast to three channels.

    Returns:
      The standardised image, `[..., 3]`.
    """
    return (image - np.array(IMAGENET_MEAN)) / np.array(IMAGENET_STDDEV)


class Project(nn.Module):
    """Layer normalisation, then separate linear projections to queries, keys or values.

    Attributes:
      roles: one letter for each projection, such as "qkv". The key, "k", has no bias, which a softmax would cancel.
      kernel_init: the initialiser of the kernels. The default is normal, with a variance of 1 / fan-in.
    """

    roles: str = "qkv"
    kernel_init: Initialiser = make_scaled_normal(1)

    @nn.compact
    def __call__(self, x: Array) -> tuple[Array, ...]:
        """Applies the projections.

        Args:
          x: features, `[..., c]`.

        Returns:
          One array `[..., c]` for each letter of `roles`.
        """
        x = LayerNorm(name="norm")(x)
        return tuple(
            Dense(x.shape[-1], use_bias=role != "k", kernel_init=self.kernel_init, name=role)(x) for role in self.roles
        )


class FFN(nn.Module):
    """The residual feed-forward block at the end of each module: `z + 1x1(GELU(3x3(GELU(3x3(LN z)))))`."""

    @nn.compact
    def __call__(self, z: Array) -> Array:
        """Applies the block.

        Args:
          z: features, `[b, h, w, c]`.

        Returns:
          Features, `[b, h, w, c]`.
        """
        channel_count = z.shape[-1]
        y = LayerNorm(name="norm")(z)
        y = gelu(Conv(channel_count, name="conv1")(y))
        y = gelu(Conv(channel_count, name="conv2")(y))
        return z + Dense(channel_count, name="out")(y)


def flatten_spatial(x: Array) -> Array:
    """Flattens a feature map to a sequence of pixels, in row-major order.

    Args:
      x: features, `[b, h, w, c]`.

    Returns:
      Features, `[b, h * w, c]`.
    """
    return x.reshape(x.shape[0], -1, x.shape[-1])
