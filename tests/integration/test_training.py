"""`stenet train`: logs, resuming, fine-tuning and errors."""

import contextlib
import functools
import itertools
import json
import shutil
import subprocess
import sys

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stenet_jax import models
from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.storage import saved_model
from stenet_jax.storage.checkpoints import Checkpoints
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.training import data_sources, losses, sharding
from stenet_jax.training.config import loader
from stenet_jax.training.trainer import Trainer
from stenet_jax.utils.files import Path
from tests import helpers


@pytest.fixture
def run_training(run_cli):
    return lambda workdir, *flags: run_cli("train", *helpers.make_train_flags(workdir, *flags))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.stesp=3", "did you mean steps"),
        ("--config.steps=many", "steps must be an integer, got 'many'"),
        ("--config.batch=0", "at least 1"),
        ("--config.batch=5", "4 or 8"),
        ("--config.augment.flip=2", "at most 1"),
        ("--config.augment.shift=10", "a fraction of the image size"),
        ("--config.augment.scale=1", "at most 0.9"),
        ("--config.augment.jitter=20", "at most 1"),
        ("--config.scales=(224,336)", "Multiples of `model.size`"),
        ("--config.data.train=", "name the training data"),
        ("--config.dtype=float16", "bfloat16"),
        ("--config.data.train=sip", "test set"),
        ("--config.data.train=nowhere", "neither a directory"),
        ("--config.weights=auto", "no pretrained weights"),
        ("--config.weights=/missing.safetensors", "does not exist"),
        ("--config.optimiser.freeze=(", "not a regular expression"),
        ("--config.optimiser.freeze=backbone", "matches none"),
        ("--config.losses.edge=1", "--import"),
        ("--config.losses.hybrid=0", "at least one"),
        ("--steps=3", "not an option"),
    ],
)
def test_invalid_flag_is_reported_in_one_line(run_training, tmp_path, flag, message):
    assert run_training(tmp_path, flag).has_error(message)


def test_run_logs_each_step_and_learns(trained_workdir):
    rows = helpers.read_metrics_log(trained_workdir)
    assert [row["step"] for row in rows] == list(range(1, 151))
    assert all(row["images_per_second"] > 0 for row in rows)
    assert all(row["input_wait_seconds"] >= 0 for row in rows)
    assert rows[0]["learning_rate"] == pytest.approx(2e-3)
    assert rows[0]["loss/hybrid"] == rows[0]["loss"]
    assert rows[-1]["validation/count"] == 5
    assert rows[-1]["validation/s"] > 0.8

    (events_path,) = (trained_workdir / "tensorboard").iterdir()
    assert b"validation/s" in events_path.read_bytes()
    assert b"PNG" in events_path.read_bytes()


def test_run_stores_config_in_checkpoint_and_work_directory(trained_workdir):
    record = json.loads((trained_workdir / "checkpoints/150/record/metadata").read_text())
    assert record["version"] == 1
    assert record["preprocessing_version"] == 1
    assert record["config"]["batch"] == 4
    assert record["recipe"]["data"][0]["near"] == "dark"

    config = loader.load_config(str(trained_workdir / "config.json"), {})
    assert json.loads(config.to_json()) == record["config"]
    assert config.model.cells == (2,)


def test_new_run_does_not_overwrite_unrelated_config(run_training, tmp_path):
    (tmp_path / "config.json").write_text("[1]")
    assert run_training(tmp_path).has_error("config.json")
    assert (tmp_path / "config.json").read_text() == "[1]"


def test_optimiser_initialises_own_state_and_saved_model_is_moving_average(tmp_path):
    network = models.build(helpers.D3NET_MICRO)
    trainer = Trainer(network, optax.adagrad(0.1, 0.25), sharding.make_mesh(jax.devices()[:1]), average=0.2)
    expected = models.initialise(network)
    state = trainer.init_state(expected)
    assert all((leaf == 0.25).all() for leaf in jax.tree.leaves(state["optimiser"]))

    for step, decay in ((1, 1 / 10), (2, 2 / 11), (3, 0.2)):
        state, _, _ = trainer.step(state, helpers.make_scenes_batch(network.size), step)
        expected = optax.incremental_update(jax.tree.map(np.array, state["variables"]), expected, 1 - decay)
    with contextlib.closing(Checkpoints(Path(tmp_path), 1)) as checkpoints:
        checkpoints.save(3, state, ModelMetadata(helpers.D3NET_MICRO, False).to_json())

    _, actual = saved_model.read_model(tmp_path)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), actual, expected)


def test_resuming_with_other_hyperparameters_lists_differences(run_training, trained_workdir, tmp_path):
    workdir = shutil.copytree(trained_workdir, tmp_path / "run")
    flags = "--config.steps=160", "--config.model.width=16", "--config.optimiser.learning_rate=0.5"
    result = run_training(workdir, *flags)
    assert result.has_error("model.width was 8, now 16", "learning_rate was 0.002, now 0.5", "data was")
    assert helpers.read_metrics_log(workdir) == helpers.read_metrics_log(trained_workdir)


def test_fine_tuning_on_directory_writes_profile_and_resumes_after_move(run_training, trained_workdir, tmp_path):
    data_directory = helpers.write_dataset(tmp_path / "my, data", "abc")
    origin = tmp_path / "origin"
    origin.symlink_to(trained_workdir)
    workdir = tmp_path / "tuned"
    flags = (
        f"--config.init_from={origin}",
        f"--config.data.train={data_directory}",
        "--config.steps=3",
        "--config.profile_step=2",
    )
    assert run_training(workdir, *flags).status == 0
    untrained_loss = helpers.read_metrics_log(trained_workdir)[0]["loss"]
    assert helpers.read_metrics_log(workdir)[0]["loss"] < 0.6 * untrained_loss
    # The packages of the `train` extra can open the logs and the profile.
    events = EventAccumulator(str(workdir / "tensorboard")).Reload()
    assert events.Scalars("loss")[0].value == pytest.approx(helpers.read_metrics_log(workdir)[0]["loss"])
    (profile_path,) = workdir.rglob("*.xplane.pb")
    code = "import sys; from xprof.convert import raw_to_tool_data as x; print(x.xspace_to_tool_names(sys.argv[1:]))"
    assert "trace_viewer" in subprocess.check_output([sys.executable, "-c", code, profile_path], text=True)
    assert run_training(tmp_path / "wider", *flags, "--config.model.width=16").has_error("do not fit")

    origin.unlink()
    moved_directory = data_directory.rename(tmp_path / "moved")
    moved_flags = *flags, f"--config.data.train={moved_directory}"
    assert "has already run 3 steps" in run_training(workdir, *moved_flags).err
    shutil.copy(moved_directory / "GT/a.png", moved_directory / "GT/b.png")
    assert run_training(workdir, *moved_flags).has_error("same names but other content")


def test_fine_tune_config_runs_minimum_steps_and_validates_before_and_after(run_cli, trained_workdir, tmp_path):
    overrides = {
        "init_from": trained_workdir,
        "data.train": helpers.write_dataset(tmp_path / "data", "abcdefghij"),
        "optimiser.freeze": "^(?!output1)",
        "scales": "(1, 0.5)",
    }
    flags = [f"--config.{name}={value}" for name, value in overrides.items()]
    result = run_cli("train", "--config=fine-tune", "--workdir", tmp_path, *flags)

    rows = helpers.read_metrics_log(tmp_path)
    first_row, *_, last_row = rows
    assert last_row["step"] == 150
    peak_learning_rate = loader.load_config("fine-tune", {}).optimiser.learning_rate
    assert max(row["learning_rate"] for row in rows) > 0.95 * peak_learning_rate
    assert first_row["before/count"] == last_row["validation/count"] == 2
    assert first_row["before/s"] != last_row["validation/s"]
    for step, score in {0: first_row["before/s"], 150: last_row["validation/s"]}.items():
        assert f"after {step} steps, on 2 validation images: S {score:.4f}" in result.err


def test_fine_tuning_uses_model_config_of_saved_model(trained_workdir):
    config = loader.load_config("d3net", {"init_from": str(trained_workdir), "model.window": "3"})
    assert models.build(config.model.to_dict()) == helpers.build_micro_network(**helpers.EVERY_LAYER, window=3)
    assert config.losses.to_dict() == {"hybrid": 1}


def test_corrupt_file_is_reported_before_first_step_and_existing_log_is_kept(run_training, tmp_path):
    data_directory = helpers.write_dataset(tmp_path / "data", map(str, range(20)))
    (data_directory / "GT/7.png").write_bytes(b"")
    (tmp_path / "metrics.jsonl").write_text("another tool's\n")
    assert run_training(tmp_path, f"--config.data.train={data_directory}").has_error("7.png")
    assert not helpers.read_metrics_log(tmp_path)
    assert [path.read_text() for path in tmp_path.glob("metrics-earlier*")] == ["another tool's\n"]


def test_validation_file_is_checked_first_and_may_be_replaced(run_training, tmp_path):
    directory = helpers.write_dataset(tmp_path / "data", "abcd")
    flags = f"--config.data.train={directory}", "--config.data.validation=0.25", "--config.steps=1"
    _, (validation,) = data_sources.split_validation([DirectoryDataset.from_path(Path(directory))], 0.25)
    held_out_mask = directory / "GT" / f"{validation.names[0]}.png"
    mask = helpers.read_image(held_out_mask).astype(np.uint8)
    held_out_mask.write_bytes(held_out_mask.read_bytes()[:50])
    assert run_training(tmp_path / "run", *flags).has_error(held_out_mask)
    assert not helpers.read_metrics_log(tmp_path / "run")

    cv2.imwrite(str(held_out_mask), mask)
    assert run_training(tmp_path / "run", *flags).status == 0
    cv2.imwrite(str(held_out_mask), mask // 255)
    assert "has already run 1 steps" in run_training(tmp_path / "run", *flags).err
    shutil.copy(held_out_mask, next(path for path in (directory / "GT").iterdir() if path != held_out_mask))
    assert run_training(tmp_path / "run", *flags).has_error("same names but other content")


def compute_nan_loss(outputs, batch, _):
    """Returns NaN, with a NaN gradient, if the masks contain only foreground, and otherwise 0."""
    return jnp.where(batch["mask"].min() > 0, jnp.nan, 0.0) * outputs.saliency.mean()


def test_non_finite_loss_stops_run_and_last_checkpoint_is_finite(run_training, tmp_path, monkeypatch):
    steps = itertools.count(1)
    make_global_batch = sharding.make_global_batch

    def fill_masks_at_step_10(batch, mesh):
        if next(steps) == 10:  # The run would save a checkpoint after this step.
            batch = batch | {"mask": np.full_like(batch["mask"], 255)}
        return make_global_batch(batch, mesh)

    monkeypatch.setattr(sharding, "make_global_batch", fill_masks_at_step_10)
    monkeypatch.setitem(losses.LOSSES, "injected", compute_nan_loss)
    minimal_model_flags = (
        "--config.model.encoder=swin-stem",
        "--config.model.global_slot=none",
        "--config.model.local_slot=none",
    )
    result = run_training(tmp_path, "--config.steps=20", "--config.losses.injected=1", *minimal_model_flags)
    assert result.has_error("at step 10", "nan")

    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["5"]
    _, variables = saved_model.read_model(tmp_path)
    optimiser_state = ocp.StandardCheckpointer().restore(tmp_path / "checkpoints/5/optimiser")
    for tree in (variables, optimiser_state):
        leaves = jax.tree.leaves(tree)
        assert leaves
        assert all(np.isfinite(leaf).all() for leaf in leaves)


def test_dry_run_needs_no_data_and_writes_nothing(run_training, tmp_path):
    result = run_training(tmp_path / "run", "--dry-run", "--config.data.train=nowhere")
    shapes = models.get_variable_shapes(helpers.build_micro_network(**helpers.EVERY_LAYER))
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    for expected in (f"parameters: {parameter_count:,}", "devices: 4", "data parallel", "activations and gradients"):
        assert expected in result.out
    assert not (tmp_path / "run").exists()
