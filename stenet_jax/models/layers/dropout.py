"""Layers that are active only if the module has a "dropout" key, which it has only in training."""

import flax.linen as nn
from jax import Array


class Dropout(nn.Module):
    """Dropout of individual elements. It is the identity unless the module has a "dropout" key.

    Attributes:
      rate: the probability that an element is set to 0.
    """

    rate: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Applies dropout.

        Args:
          x: an array of any shape.

        Returns:
          An array of the same shape. In training, the remaining elements are divided by `1 - rate`.
        """
        return nn.Dropout(self.rate, deterministic=not self.has_rng("dropout"))(x)


class DropPath(nn.Module):
    """Stochastic depth. It is the identity unless the module has a "dropout" key.

    Attributes:
      rate: the probability that the whole residual branch of an example is set to 0.
    """

    rate: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Applies stochastic depth.

        Args:
          x: the output of a residual branch, `[b, ...]`.

        Returns:
          An array of the same shape. In training, the remaining examples are divided by `1 - rate`.
        """
        non_batch_axes = tuple(range(1, x.ndim))
        return nn.Dropout(self.rate, broadcast_dims=non_batch_axes, deterministic=not self.has_rng("dropout"))(x)
