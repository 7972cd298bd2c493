"""Whole networks against their PyTorch references, with the same weights."""

import pytest

from benchmarks import agreement
from stenet_jax import models
from tests import helpers


@pytest.mark.parametrize(
    "model_config",
    [
        models.preset("stenet-micro") | {"cells": (2, 3)},
        models.preset("stenet-micro") | {"slopes": True, "guided": True, "denoise": True},
        helpers.D3NET_MICRO,
    ],
    ids=["stenet", "stenet with input filters", "d3net"],
)
def test_outputs_and_gradients_match_pytorch(model_config):
    differences = agreement.compute_differences(models.build(model_config), batch=2)
    assert max(differences.values()) < 1e-4
