"""`stenet export` to a model directory and to a serialised JAX program."""

import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

import stenet_jax
from stenet_jax import InputError, models
from stenet_jax.storage import saved_model
from tests.sample_inputs import make_model_batch, make_rgbd_pair

RUN_EXPORTED_PROGRAM = """
import sys
sys.modules.update(stenet_jax=None, flax=None)
import jax
import numpy as np

program = jax.export.deserialize(bytearray(open("model.jax", "rb").read()))
assert program.platforms == ("cpu", "cuda", "tpu")
data = np.load("data.npz")
for batch_size in (1, 3):
    actual = program.call(data["rgb"][:batch_size], data["depth"][:batch_size])
    np.testing.assert_allclose(actual, data["expected"][:batch_size], atol=1e-4)
"""


@pytest.fixture
def export_directory(run_cli, trained_workdir, tmp_path):
    assert run_cli("export", trained_workdir, "-o", tmp_path / "model").status == 0
    return tmp_path / "model"


def read_config(directory):
    return json.loads((directory / "config.json").read_text())


def update_config(directory, **changes):
    (directory / "config.json").write_text(json.dumps(read_config(directory) | changes))


def change_model_width(directory):
    update_config(directory, model=read_config(directory)["model"] | {"width": 16})


def corrupt_weights(directory):
    path = directory / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"!")


def test_export_loads_by_path_and_by_hub_name(run_cli, export_directory, trained_workdir, monkeypatch):
    def get_hub_file(repository, file_name):
        assert repository == "someone/stenet"
        return export_directory / file_name

    model = stenet_jax.load(trained_workdir, dtype="float32")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", get_hub_file)
    for source in (export_directory, "someone/stenet"):
        metadata, variables = saved_model.read_model(source)
        assert models.build(metadata.model) == model.network
        jax.tree.map(np.testing.assert_array_equal, variables, model.params)
    assert run_cli("export", trained_workdir, "-o", export_directory).has_error("already exists")


@pytest.mark.parametrize(
    ("modify_export", "message"),
    [
        (lambda directory: update_config(directory, version=2), "newer"),
        (lambda directory: update_config(directory, preprocessing_version=2), "newer"),
        (lambda directory: update_config(directory, format="other"), "not a stenet-jax model"),
        (lambda directory: update_config(directory, model=None), "damaged"),
        (change_model_width, "damaged"),
        (lambda directory: (directory / "config.json").write_text("{"), "damaged"),
        (lambda directory: (directory / "config.json").unlink(), "no checkpoints or config.json"),
        (lambda directory: (directory / "model.safetensors").unlink(), "does not exist"),
        (corrupt_weights, "checksum"),
    ],
)
def test_invalid_export_raises_input_error(export_directory, modify_export, message):
    modify_export(export_directory)
    with pytest.raises(InputError) as raised:
        stenet_jax.load(export_directory)(*make_rgbd_pair(0))
    # The temporary path contains the test's name, so it is excluded from the match.
    assert message in str(raised.value).replace(str(export_directory), "")


@pytest.mark.parametrize("file_name", ["model.tflite", "model.safetensors", "model.PT"])
def test_unsupported_export_suffix_is_rejected(run_cli, trained_workdir, tmp_path, file_name):
    assert run_cli("export", trained_workdir, "-o", tmp_path / file_name).has_error(".jax")
    assert not list(tmp_path.iterdir())


def test_exported_program_runs_standalone_at_any_batch_size(run_cli, trained_workdir, tmp_path):
    assert run_cli("export", trained_workdir, "-o", tmp_path / "model.jax").status == 0
    assert not re.search(rb"\w{3}\.py|site-packages", (tmp_path / "model.jax").read_bytes())  # It has no local paths.

    model = stenet_jax.load(trained_workdir, dtype="float32")
    rgb, depth = make_model_batch(model, batch_size=3)
    np.savez(tmp_path / "data.npz", rgb=rgb, depth=depth, expected=jax.jit(model.apply)(model.params, rgb, depth))
    subprocess.run([sys.executable, "-c", RUN_EXPORTED_PROGRAM], cwd=tmp_path, check=True)
