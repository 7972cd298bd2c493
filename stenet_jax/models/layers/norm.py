"""Normalisation layers without batch statistics, so that results depend on neither batch size nor device count."""

import flax.linen as nn
from jax import Array, lax

from stenet_jax.models.layers.initialisers import ones, zeros
from stenet_jax.ops.reference.norm import layer_norm


class LayerNorm(nn.Module):
    """Layer normalisation over the last axis, with a learned scale and bias.

    Attributes:
      epsilon: the constant that is added to the variance.
    """

    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Normalises `x`, with statistics in float32.

        Args:
          x: features, `[..., c]`.

        Returns:
          Features, `[..., c]`.
        """
        scale = self.param("scale", ones, x.shape[-1:])
        bias = self.param("bias", zeros, x.shape[-1:])
        return layer_norm(x, scale, bias, self.epsilon)


class FrozenBatchNorm(nn.Module):
    """Batch normalisation with fixed statistics, and a learned scale and bias.

    The mean and the variance are in the collection "frozen", which training does not update.
    """

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Normalises `x` by the stored statistics.

        Args:
          x: features, `[..., c]`.

        Returns:
          Features, `[..., c]`.
        """
        shape = x.shape[-1:]
        mean = self.variable("frozen", "mean", zeros, None, shape).value
        variance = self.variable("frozen", "variance", ones, None, shape).value
        scale = self.param("scale", ones, shape) * lax.rsqrt(variance + 1e-5)
        bias = self.param("bias", zeros, shape)
        return (x * scale + (bias - mean * scale)).astype(x.dtype)
