"""Validation of a network's outputs, layers and backbones."""

import flax.linen as nn
import pytest

from stenet_jax import InputError, models
from stenet_jax.models import layers
from stenet_jax.models.backbones import BACKBONES, Backbone
from tests import helpers
from tests.toy_networks import build_dense_network


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (build_dense_network(layers.LayerNorm, lambda x: [x]), "must return models.Outputs"),
        (build_dense_network(layers.LayerNorm, lambda x: models.Outputs(x, {"main": x[:, ::2]})), r"\[1, 4, 8\]"),
        (build_dense_network(lambda: nn.Dropout(0.5, deterministic=False)), "layers.Dropout"),
        (build_dense_network(lambda: nn.BatchNorm(use_running_average=False)), "FrozenBatchNorm"),
    ],
    ids=["output type", "output shape", "flax dropout", "flax batch norm"],
)
def test_invalid_network_is_rejected_when_traced(network, message):
    with pytest.raises(InputError, match=message):
        models.get_variable_shapes(network)


def test_backbone_with_wrong_strides_is_rejected(reset_registries):
    BACKBONES["wrong"] = Backbone(BACKBONES["vgg-micro"].module, levels=2)
    with pytest.raises(InputError, match=r"sizes \[\(12, 12\), \(6, 6\)\], not \[\(48, 48\)"):
        models.get_variable_shapes(helpers.build_micro_network(encoder="wrong"))
