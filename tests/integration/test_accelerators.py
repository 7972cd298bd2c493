"""The accelerator code paths that can be tested without an accelerator."""

import os
import subprocess
import sys

import jax
import pytest

from stenet_jax.training import factory, sharding
from stenet_jax.training.config import loader
from tests import helpers


def run_smoke_training(*flags, environment=None):
    command = [sys.executable, "-m", "stenet_jax", "train", "--config", "smoke", *flags]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    return helpers.CommandResult(process.returncode, process.stdout, process.stderr)


def test_float32_matmuls_use_highest_precision_on_accelerators():
    mesh = jax.sharding.AbstractMesh((1,), (sharding.AXIS,), axis_types=(jax.sharding.AxisType.Auto,))
    config = loader.load_config("d3net", {"model.encoder": "vgg-micro", "model.size": "8"})
    trainer = factory.make_trainer(config, 1, mesh)
    export_step = jax.export.export(trainer.step, platforms=["cuda"])
    program = export_step(trainer.abstract_state, trainer.make_abstract_batch(1)).mlir_module()

    matmul_lines = [line for line in program.splitlines() if ".convolution" in line or ".dot_general" in line]
    assert len(matmul_lines) > 50
    assert all("HIGHEST" in line for line in matmul_lines)


@pytest.mark.parametrize(
    ("platforms", "fragments"),
    [("", ("xla_broken", "too old", "JAX_PLATFORMS=cpu")), ("cpu", ("--workdir",))],
    ids=["default", "cpu"],
)
def test_failing_plugin_stops_training_unless_cpu_is_selected(tmp_path, platforms, fragments):
    (tmp_path / "broken.py").write_text("def initialize():\n    raise RuntimeError('the driver is too old')")
    metadata_directory = tmp_path / "broken-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: broken\nVersion: 1")
    (metadata_directory / "entry_points.txt").write_text("[jax_plugins]\nxla_broken = broken")

    environment = os.environ | {"PYTHONPATH": str(tmp_path), "JAX_PLATFORMS": platforms}
    assert run_smoke_training(environment=environment).has_error(*fragments)


def test_compilation_target_without_cuda_extra_names_the_extra():
    assert run_smoke_training("--dry-run", "--target", "h100").has_error("[cuda] extra")


def test_accelerator_benchmark_imports_without_tensorflow_and_opencv():
    code = """
import sys
sys.modules.update(cv2=None, tensorflow=None)
from benchmarks import accelerator, torch_reference
"""
    subprocess.run([sys.executable, "-c", code], cwd=helpers.ROOT, check=True)
