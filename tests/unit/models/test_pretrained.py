"""Loading of pretrained weights, without a download."""

import flax.linen as nn
import numpy as np
import pytest
import safetensors.numpy
import torch

from stenet_jax import InputError, models
from stenet_jax.models import layers
from stenet_jax.models.backbones import Backbone, Placed, pretrained
from stenet_jax.training.optimiser import Optimiser


def test_pickled_weights_are_rejected(tmp_path):
    path = tmp_path / "weights.pth"
    torch.save({"a": torch.zeros(1)}, path)
    with pytest.raises(InputError, match="pickles are never loaded"):
        pretrained.load_pretrained(models.PRESETS["stenet-swin-b"], {}, str(path))


def test_failed_download_names_the_weights(monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    with pytest.raises(InputError, match=r"window12_384.* could not be downloaded"):
        pretrained.load_pretrained(models.PRESETS["stenet-swin-b"], {})


def test_only_pretrained_submodule_is_loaded_and_uses_encoder_rate(tmp_path):
    path = str(tmp_path / "weights.safetensors")
    safetensors.numpy.save_file({"weight": np.full((2, 3), 7, np.float32)}, path)

    class Trunk(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = layers.Dense(2, False, name="stem")(x)
            return [layers.Dense(1, name="head")(x)]

    backbone = Backbone(
        module=lambda _: Trunk(),
        levels=1,
        stride=1,
        weights=path,
        convert=lambda tensors, _: {"kernel": tensors["weight"].T},
        pretrained="stem",
    )

    class CustomNetwork(models.Network):
        @nn.compact
        def __call__(self, rgb, depth):
            logits = Placed(backbone).attach(self, "trunk")(rgb)[0][..., 0]
            return models.Outputs(logits, {"main": logits})

        def backbones(self):
            return {"trunk": Placed(backbone)}

    network = CustomNetwork()
    params = pretrained.load_pretrained(network, models.initialise(network))["params"]
    np.testing.assert_array_equal(params["trunk"]["stem"]["kernel"], np.full((3, 2), 7))

    prefixes = pretrained.get_pretrained_prefixes(network)
    optimiser = Optimiser(0.01, encoder_rate=0.1).make_transformation(100, prefixes)
    updates, _ = optimiser.update(params, optimiser.init(params), params)
    assert abs(updates["trunk"]["stem"]["kernel"][0, 0]) == pytest.approx(0.001, rel=1e-3)
    assert abs(updates["trunk"]["head"]["kernel"][0, 0]) == pytest.approx(0.01, rel=1e-3)
