"""Every named config's step and every preset's predictor compile for an H100. `make test-targets` runs this."""

import csv
import io
import os
import re
import subprocess
import sys

import jax
import pytest
from jax.sharding import AbstractMesh, AxisType

from stenet_jax.training import factory, recipes, sharding
from stenet_jax.training.config import loader

# Excludes the variables of conftest.py, which lower the compiler's optimisation level.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("XLA_", "JAX_"))}

PREDICTOR_SCRIPT = """
import sys, jax
from stenet_jax import models
from stenet_jax.inference.forward import predict_maps
from stenet_jax.models.network import cast_kernels
from stenet_jax.ops.selection import select_implementations
from stenet_jax.runtime import aot, hlo_analysis

target = aot.select_target("h100")
(device,) = target.make_devices(1)
sharding = jax.sharding.make_single_device_sharding(device)
implementations = select_implementations(device, "bfloat16", compile_only=True)
network = models.build(models.preset(sys.argv[1]), "bfloat16")
params = jax.eval_shape(lambda x: cast_kernels(x, "bfloat16"), models.get_variable_shapes(network))
shape = (8, network.size, network.size)
inputs = jax.ShapeDtypeStruct((*shape, 3), "uint8"), jax.ShapeDtypeStruct(shape, "uint16")
program = jax.jit(lambda *x: predict_maps(network, implementations, "gpu", ("saliency",), *x), in_shardings=sharding)
compiled = aot.compile_for_target(target, program.lower(params, *inputs))
print(hlo_analysis.analyse_hlo(compiled.as_text()).kernel_count)
"""


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], env=ENVIRONMENT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    print(process.stdout)
    return process.stdout


@pytest.mark.parametrize("name", sorted(recipes.RECIPES, key=lambda name: "swin" not in name))
def test_training_step_compiles_and_fits_in_memory(name):
    is_pod = name.endswith("pod")
    flags = "--dry-run", "--target=h100", f"--devices={8 if is_pod else 1}"
    report = run_python("-m", "stenet_jax", "train", "--config", name, *flags)
    assert "so it fits" in report
    kernel_count = int(re.search(r"kernels: ([\d,]+)", report)[1].replace(",", ""))
    assert kernel_count > 100
    assert ("all-gather" in report) == is_pod
    assert ("reduce-scatter" in report) == is_pod
    assert ("attention: cuDNN" in report) == (loader.load_config(name, {}).dtype != "float32")


@pytest.mark.parametrize("name", ["stenet-swin-b", "stenet-resnet50", "stenet-tiny", "stenet-micro", "d3net"])
def test_predictor_compiles(name):
    assert int(run_python("-c", PREDICTOR_SCRIPT, name)) > 50


def test_fused_attention_needs_under_tenth_of_unfused_memory_on_a100():
    flags = "--target=a100", "--mechanisms", "dense", "dense-unfused", "--sides=96"
    fused, unfused = csv.DictReader(io.StringIO(run_python("-m", "stenet_jax", "study", *flags)))
    assert int(unfused["backward_bytes"]) > 10 * int(fused["backward_bytes"])
    assert "plan" in fused["device"]
    assert "backward_ms" not in fused


def test_swin_b_step_lowers_for_64_tpus_and_gpus():
    mesh = AbstractMesh((64,), (sharding.AXIS,), axis_types=(AxisType.Auto,))
    trainer = factory.make_trainer(loader.load_config("stenet-swin-b-pod", {}), 1000, mesh)
    export_step = jax.export.export(trainer.step, platforms=("tpu", "cuda"))
    exported = export_step(trainer.abstract_state, trainer.make_abstract_batch(64))
    assert exported.nr_devices == 64
    assert exported.platforms == ("tpu", "cuda")
    # The state is three float32 copies of 180 million parameters. Vectors are replicated, so the divisor is below 64.
    assert sharding.get_bytes_per_device(trainer.abstract_state) < 12 * 180e6 / 48
