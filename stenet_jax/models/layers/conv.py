"""The convolution layer."""

import flax.linen as nn
from jax import Array

from stenet_jax.models.layers.initialisers import Initialiser, make_scaled_normal, zeros
from stenet_jax.ops.reference.conv import conv


class Conv(nn.Module):
    """A 2D convolution with a square kernel.

    Attributes:
      features: the number of output channels.
      size: the height and width of the kernel.
      stride: the stride along both axes.
      padding: the zero padding at each border, in pixels. None stands for `size // 2`.
      use_bias: whether to add a bias.
      kernel_init: the initialiser of the kernel. The default is normal, with a variance of 1 / fan-in.
    """

    features: int
    size: int = 3
    stride: int = 1
    padding: int | None = None
    use_bias: bool = True
    kernel_init: Initialiser = make_scaled_normal(1)

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Applies the convolution.

        Args:
          x: features, `[b, h, w, c]`.

        Returns:
          Features, `[b, h', w', features]`. With an odd `size` and the default padding, h' is ceil(h / stride).
        """
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, x.shape[-1], self.features))
        y = conv(x, kernel.astype(x.dtype), self.stride, self.padding)
        if self.use_bias:
            y += self.param("bias", zeros, (self.features,))
        return y.astype(x.dtype)
