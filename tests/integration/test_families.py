"""Every command that takes a model, with every family of encoder."""

import pathlib

import jax
import numpy as np
import pytest

import stenet_jax
from stenet_jax import models
from stenet_jax.models.backbones import BACKBONES, vit_adapter
from stenet_jax.storage import saved_model
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.utils.files import Path
from tests import helpers

# All families share the head, and compiling it would take most of the time, so only Swin has a complete one.
MINIMAL_HEAD = {"size": 32, "global_slot": "none", "local_slot": "none", "width": 4}
MODEL_CONFIGS = {
    "swin": models.preset("stenet-micro") | helpers.EVERY_LAYER,
    "resnet": models.preset("stenet-micro") | MINIMAL_HEAD | {"encoder": "resnet-micro"},
    "vit": models.preset("stenet-tiny") | MINIMAL_HEAD,
    "vgg": helpers.D3NET_MICRO,
}


@pytest.mark.parametrize("family", MODEL_CONFIGS)
def test_every_command_supports_encoder_family(run_cli, tmp_path, monkeypatch, family):
    helpers.write_dataset(tmp_path / "data", "ab", (32, 32))
    monkeypatch.chdir(tmp_path)
    # One block for each feature level is enough, since further blocks have the same structure.
    shallow_vit = vit_adapter.make_dinov2_small(4, sees_depth=True, patch=19, side=18)
    monkeypatch.setitem(BACKBONES, "dinov2-s-rgbd", shallow_vit)
    model_config = MODEL_CONFIGS[family]
    variables = models.initialise(models.build(model_config))
    saved_model.write_model(Path("original"), ModelMetadata(model_config, False), variables)

    assert run_cli("export", "original", "-o", "model").status == 0
    assert run_cli("export", "model", "-o", "model.jax").status == 0
    assert run_cli("export", "model", "-o", "model.onnx").status == 0  # The command compares the graph with JAX.
    assert run_cli("info", "model", "--json").json()["macs"] > 0

    model = stenet_jax.load("model", dtype="float32")
    monkeypatch.setattr("stenet_jax.inference.predictor.load", lambda *_, **__: model)  # The model compiles once.
    assert run_cli("predict", "data", "-o", "maps", "--near", "dark").status == 0
    eval_metrics = run_cli("eval", "--data", "data", "--json").json()
    assert eval_metrics == pytest.approx(run_cli("score", "maps", "data", "--json").json())

    inputs = [np.stack([x, x]) for x in model.prepare("data/RGB/a.png", "data/depth/a.png", near="dark")]
    program = jax.export.deserialize(bytearray(pathlib.Path("model.jax").read_bytes()))
    np.testing.assert_allclose(255 * program.call(*inputs)[1], helpers.read_image("maps/a.png"), atol=0.6)

    assert run_cli("label", "data", "-o", "labelled", "--agreement", 0).status == 0
    inspect_result = run_cli("inspect", "data/RGB/a.png", "-o", "figures")
    if family == "vgg":
        assert inspect_result.has_error("only STENet")
    else:
        assert "features.png" in inspect_result.out
