"""Networks of a few parameters, which compile in a fraction of a second."""

import flax.linen as nn
import jax

from stenet_jax import models
from stenet_jax.models import layers


class ConvNetwork(models.Network):
    """One convolution of the depth map or of the red channel."""

    size: int = 16
    sees_depth: bool = True
    scale: float = 1.0

    @nn.compact
    def __call__(self, rgb, depth):
        channel = depth if self.sees_depth else rgb[..., 0]
        logits = self.scale * layers.Conv(1)(channel[..., None] - 0.5)[..., 0]
        return models.Outputs(nn.sigmoid(logits), {"toy": logits})


def make_outputs(logits):
    return models.Outputs(jax.nn.sigmoid(logits), {"main": logits})


def build_dense_network(make_layer, wrap_logits=make_outputs):
    """Returns a network that applies `make_layer()` between two dense layers, and `wrap_logits` to the result."""

    class DenseNetwork(models.Network):
        @nn.compact
        def __call__(self, rgb, depth):
            output_layer = layers.Dense(1)
            hidden = make_layer()(layers.Dense(4)(rgb))
            return wrap_logits(output_layer(hidden)[..., 0])

    return DenseNetwork(size=8)
