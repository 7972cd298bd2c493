"""STENet and D3Net in standard PyTorch.

Attribute names match the Flax parameter paths. A `config` parameter is the Flax module that is reimplemented.
"""

from benchmarks.torch_reference.d3net import D3Net
from benchmarks.torch_reference.layers import to_channels_last
from benchmarks.torch_reference.stenet import STENet
from stenet_jax import models


def build_network(config: models.Network) -> STENet | D3Net:
    if isinstance(config, models.D3Net):
        return to_channels_last(D3Net(config))
    return to_channels_last(STENet(config))
