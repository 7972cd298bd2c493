"""Validation on a named dataset, the best checkpoint, and checkpoints as models."""

import shutil

import jax
import numpy as np
import pytest

import stenet_jax
from stenet_jax import models
from stenet_jax.data import splits
from stenet_jax.training.validation import Validator
from tests import helpers
from tests.toy_networks import ConvNetwork


@pytest.fixture
def run_training(run_cli, tmp_path, monkeypatch):
    monkeypatch.setitem(models.ARCHITECTURES, "toy", ConvNetwork)
    helpers.write_dataset(tmp_path / "validation", "abc")
    settings = {"model.architecture": "toy", "validate_every": 2, "keep": 1, "optimiser.learning_rate": 0.1}
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    flags.append(f"--config.data.validate_on={tmp_path / 'validation'}")
    return lambda *extra: run_cli("train", "--config", "smoke", "--workdir", tmp_path / "run", *flags, *extra)


def list_steps(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").iterdir())


def test_checkpoint_has_its_logged_validation_score_and_can_be_exported(run_cli, run_training, tmp_path):
    assert run_training("--config.steps=6", "--config.save_every=2", "--config.keep=3").status == 0
    logged_scores = {row["step"]: row.get("validation/s") for row in helpers.read_metrics_log(tmp_path / "run")}
    assert logged_scores[2] != logged_scores[6]
    assert run_cli("export", tmp_path / "run/checkpoints/2", "-o", tmp_path / "export").status == 0
    for source in ("run/checkpoints/2", "export"):
        result = run_cli(
            "eval", "--model", tmp_path / source, "--data", tmp_path / "validation", "--dtype=float32", "--json"
        )
        assert result.json()["s"] == pytest.approx(logged_scores[2], abs=1e-4)
    assert run_cli("info", tmp_path / "run/checkpoints/3").has_error("checkpoints/3 does not exist")
    assert run_cli("info", tmp_path / "run/best").has_error("keep_best")


@pytest.mark.parametrize(("metric", "best_step"), [("s", 4), ("mae", 6)])
def test_best_checkpoint_survives_later_saves_and_resuming(run_training, tmp_path, monkeypatch, metric, best_step):
    scores = {2: 0.5, 4: 0.9, 6: 0.1, 8: 0.7, 10: 0.9, 12: 0.8}
    monkeypatch.setattr(
        Validator, "compute_metrics", lambda _, state, step, prefix: {f"{prefix}/{metric}": scores[step]}
    )
    workdir = tmp_path / "run"
    for step_count in (8, 12):
        assert run_training(f"--config.steps={step_count}", f"--config.keep_best={metric}").status == 0
        assert list_steps(workdir) == [best_step, step_count]

    best, by_step, latest = (
        stenet_jax.load(workdir / name).params for name in ("best", f"checkpoints/{best_step}", "")
    )
    np.testing.assert_equal(jax.device_get(best), jax.device_get(by_step))
    assert not jax.tree.all(jax.tree.map(np.array_equal, best, latest))


def test_validation_rejects_test_splits_and_training_images(run_training, tmp_path, monkeypatch):
    assert run_training("--config.data.validate_on=NJUD").has_error("NJUD", "test split")
    assert run_training("--config.data.validate_on=", "--config.keep_best=s").has_error("needs validation data")
    shutil.copytree(tmp_path / "validation", tmp_path / "copy")
    assert run_training(f"--config.data.train={tmp_path / 'copy'}").has_error("3 examples", "also in data.train")
    monkeypatch.setattr(splits, "SPLITS", (splits.Split("ssd", "test", 3, splits.compute_fingerprint("abc")),))
    assert run_training().has_error("the standard SSD test split")
    assert not (tmp_path / "run/checkpoints").exists()
