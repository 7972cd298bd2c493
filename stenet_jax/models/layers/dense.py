"""The linear layer."""

import flax.linen as nn
from jax import Array

from stenet_jax.models.layers.initialisers import Initialiser, make_scaled_normal, zeros
from stenet_jax.ops.reference.dense import linear


class Dense(nn.Module):
    """A linear layer, which on a feature map is a 1x1 convolution.

    Attributes:
      features: the number of output channels.
      use_bias: whether to add a bias.
      kernel_init: the initialiser of the kernel. The default is normal, with a variance of 1 / fan-in.
    """

    features: int
    use_bias: bool = True
    kernel_init: Initialiser = make_scaled_normal(1)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Applies the layer along the last axis.

        Args:
          x: features, `[..., c]`.

        Returns:
          Features, `[..., features]`.
        """
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features))
        bias = self.param("bias", zeros, (self.features,)) if self.use_bias else None
        y = linear(x.reshape(-1, x.shape[-1]), kernel, bias)
        return y.reshape(*x.shape[:-1], self.features)
