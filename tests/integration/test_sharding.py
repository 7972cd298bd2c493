"""One training step on several simulated devices, and in several processes."""

import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType

from stenet_jax import models
from stenet_jax.training import factory, sharding
from stenet_jax.training.config import loader
from tests import helpers
from tests.gradient_worker import BATCH_SIZE, compute_loss_and_gradient, make_trainer

SMALL_MODEL_OVERRIDES = {f"model.{name}": str(value) for name, value in helpers.EVERY_LAYER.items()}


@pytest.fixture(scope="module")
def single_device_result():
    return compute_loss_and_gradient(make_trainer(jax.devices()[:1]))


def assert_same_loss_and_gradient(actual, expected):
    expected_norm = np.linalg.norm(expected["gradient"])
    assert float(actual["loss"]) == pytest.approx(float(expected["loss"]), rel=1e-5)
    assert float(actual["gradient_norm"]) == pytest.approx(expected_norm, rel=1e-5)
    assert np.linalg.norm(actual["gradient"] - expected["gradient"]) < 1e-5 * expected_norm


def find_collectives(hlo_text):
    return set(re.findall(r" (all-gather|all-reduce|all-to-all|collective-permute)(?:-start)?\(", hlo_text))


@pytest.mark.parametrize("options", [{}, {"fully_sharded": True}, {"accumulate": 2, "remat": True}], ids=str)
def test_four_devices_match_single_device(single_device_result, options):
    assert_same_loss_and_gradient(compute_loss_and_gradient(make_trainer(**options)), single_device_result)


def test_two_processes_with_two_devices_match_single_device(single_device_result, tmp_path):
    command = [sys.executable, "-m", "tests.gradient_worker", helpers.find_free_address()]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    output_paths = [tmp_path / "0.npz", tmp_path / "1.npz"]
    workers = [
        subprocess.Popen([*command, str(process_id), path], env=environment, cwd=helpers.ROOT)
        for process_id, path in enumerate(output_paths)
    ]
    assert [helpers.wait_for_exit(worker) for worker in workers] == [0, 0]
    for path in output_paths:
        with np.load(path) as actual:
            assert_same_loss_and_gradient(actual, single_device_result)


def test_only_fully_sharded_step_has_all_gather():
    config = loader.load_config("smoke", SMALL_MODEL_OVERRIDES)  # Other tests compile this step, so it may be cached.
    replicated_step = factory.make_trainer(config, config.steps, sharding.make_mesh()).lower_step(config.batch)
    assert find_collectives(replicated_step.compile().as_text()) == {"all-reduce"}  # The compiler adds no others.

    sharded_step = make_trainer(fully_sharded=True).lower_step(BATCH_SIZE)
    assert "all-gather" in find_collectives(sharded_step.as_text("hlo"))


def test_fully_sharded_state_uses_quarter_of_memory_per_device():
    def measure_bytes_per_device(fully_sharded):
        trainer = make_trainer(fully_sharded=fully_sharded)
        state = trainer.init_state(models.initialise(trainer.network))
        byte_count = sum(leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(state))
        assert byte_count == sharding.get_bytes_per_device(trainer.abstract_state)
        return byte_count

    assert 0.25 <= measure_bytes_per_device(fully_sharded=True) / measure_bytes_per_device(fully_sharded=False) < 0.3


def test_pod_step_lowers_for_64_tpus_and_gpus():
    """Uses one level of a small Swin. `make test-targets` lowers the step with Swin-B."""
    mesh = AbstractMesh((64,), (sharding.AXIS,), axis_types=(AxisType.Auto,))
    trainer = factory.make_trainer(loader.load_config("stenet-swin-b-pod", SMALL_MODEL_OVERRIDES), 1000, mesh)
    export_step = jax.export.export(trainer.step, platforms=("tpu", "cuda"))
    exported = export_step(trainer.abstract_state, trainer.make_abstract_batch(64))
    assert exported.nr_devices == 64
    assert exported.platforms == ("tpu", "cuda")
