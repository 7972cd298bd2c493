"""`stenet sweep` with a toy network."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

from stenet_jax import metrics, models
from stenet_jax.utils.files import Path
from tests import helpers
from tests.toy_networks import ConvNetwork

CONFIG_FLAGS = (
    "--config.model.architecture=toy",
    "--config.steps=20",
    "--config.save_every=20",
    "--config.optimiser.learning_rate=0.2",
    "--config.augment.invert_depth=0",
)


@pytest.fixture
def run_sweep(run_cli, tmp_path, monkeypatch):
    monkeypatch.setitem(models.ARCHITECTURES, "toy", ConvNetwork)
    monkeypatch.setattr("jax.clear_caches", lambda: None)  # Other tests reuse their compiled programs.

    def run_command(*flags):
        dataset = helpers.write_dataset(tmp_path / "set", "123456")
        workdir = tmp_path / "runs"
        return run_cli("sweep", "--config", "smoke", "--workdir", workdir, *CONFIG_FLAGS, "--data", dataset, *flags)

    return run_command


def test_sweep_trains_evaluates_compares_and_resumes(run_cli, run_sweep, tmp_path):
    flags = "--vary", "model.sees_depth=false,true", "--seeds", 2
    root = tmp_path / "runs"
    workdirs = [line.split("\t")[2] for line in run_sweep(*flags, "--list").out.splitlines()]
    task_result = run_sweep(*flags, "--task", 3)
    assert (task_result.status, task_result.out) == (0, "")
    assert [Path(workdir).exists() for workdir in workdirs] == [False, False, False, True]

    result = run_sweep(*flags, "--json")
    assert result.err.count("compiling the step") == 3
    summary = result.json()
    without_depth, with_depth = (variant["data"]["set"]["s"] for variant in summary.values())
    seed_scores = [
        run_cli("eval", "--model", workdir, "--data", tmp_path / "set", "--json").json()["s"]
        for workdir in workdirs[1::2]
    ]
    assert with_depth["mean"] == pytest.approx(np.mean(seed_scores))
    assert with_depth["sd"] == pytest.approx(np.std(seed_scores, ddof=1))
    assert with_depth["sd"] > 0
    assert with_depth["difference"] == pytest.approx(with_depth["mean"] - without_depth["mean"])
    assert 0 < with_depth["low"] < with_depth["difference"] < with_depth["high"]
    assert without_depth["difference"] is None
    assert summary["sees_depth=true"]["params"] == 10
    assert summary["sees_depth=true"]["gmac"] == 9 * 256 / 1e9

    rows = list(csv.DictReader(io.StringIO((root / "sweep.csv").read_text())))
    assert len(rows) == 2 * len(metrics.KEYS)
    assert float(rows[len(metrics.KEYS) + 1]["mean"]) == with_depth["mean"]
    for name in ("sweep.md", "sweep.tex"):
        assert r"sees\_depth=true" in (root / name).read_text()
    assert min(helpers.measure_panel_colour(root / "sweep.png", 2)) > 0

    repeated_result = run_sweep(*flags, "--json")
    assert repeated_result.json() == summary  # The timings are equal too, so nothing was measured again.
    assert "compiling" not in repeated_result.err
    assert "mean of the sets" in run_sweep(*flags, "--data", "scenes").out
    assert run_sweep(*flags, "--config.batch=8").has_error("another run", "batch was 4")


@pytest.mark.filterwarnings("ignore:overflow")
def test_changed_dataset_is_evaluated_again_and_diverged_run_is_excluded(run_sweep, tmp_path):
    flags = "--vary", "model.scale=1.0,1e39", "--seeds", 1, "--json", "--data"
    first_result = run_sweep(*flags, helpers.write_dataset(tmp_path / "more", "ab"))
    assert first_result.status == 1
    assert "scale=1e39, seed 0 failed" in first_result.err

    second_result = run_sweep(*flags, helpers.write_dataset(tmp_path / "more", "ab", seed=1))
    (before,) = json.loads(first_result.out).values()
    (after,) = json.loads(second_result.out).values()
    assert before["data"]["set"] == after["data"]["set"]
    assert before["data"]["more"] != after["data"]["more"]
    assert before["data"]["set"]["s"]["sd"] is None


def test_sweep_rejects_stored_runs_of_other_origin_or_length(run_cli, run_sweep, tmp_path):
    flags = "--seeds", 1, "--config.optimiser.schedule=constant"
    assert run_sweep(*flags).status == 0
    origin = tmp_path / "origin"
    assert run_cli("export", tmp_path / "runs/base/seed-0", "-o", origin).status == 0
    assert run_sweep(*flags, f"--config.init_from={origin}").has_error("began with weights=none, now init_from=")
    assert run_sweep(*flags, "--config.steps=10").has_error("already run 20 steps")
    assert run_sweep(*flags, "--config.steps=21").status == 0

    tuning_flags = *flags, "--workdir", tmp_path / "tuned"
    expected = run_sweep(*tuning_flags, f"--config.init_from={origin}", "--json").json()
    moved_origin = shutil.move(origin, tmp_path / "moved")
    assert run_sweep(*tuning_flags, f"--config.init_from={moved_origin}", "--json").json() == expected
    assert run_cli("export", tmp_path / "runs/base/seed-0", "-o", origin).status == 0
    assert run_sweep(*tuning_flags, f"--config.init_from={origin}").has_error("has changed since")


def test_copied_sweep_resumes_and_other_sweep_keeps_tables(run_sweep, tmp_path):
    flags = "--seeds", 1, "--vary", "augment.flip=0.0"
    expected = run_sweep(*flags, "--json").json()
    copy = shutil.copytree(tmp_path / "runs", tmp_path / "copy")
    assert run_sweep(*flags, "--json", "--workdir", copy).json() == expected
    assert run_sweep("--seeds", 1, "--vary", "augment.jitter=0.1").has_error("sweep.md", "--overwrite")
    assert "flip" in (tmp_path / "runs/sweep.md").read_text()


def test_corrupt_test_file_is_reported_before_training(run_sweep, tmp_path):
    (helpers.write_dataset(tmp_path / "other", "ab") / "GT/b.png").write_bytes(b"")
    assert run_sweep("--data", tmp_path / "other").has_error("b.png")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary model.scal=1,2", "did you mean model.scale"),
        ("--vary model.size=16,large", "model.size must be an integer, got 'large'"),
        ("--vary batch", "give a field and different values"),
        ("--vary batch=4,4", "different values"),
        ("--vary batch=4,8 --vary batch=16", "varied twice"),
        ("--vary seed=1,2", "--seeds"),
        ("--vary steps=1,2", "both varied and set"),
        ("--vary optimiser.schedule=constant,cosin", "optimiser.schedule must be one of"),
        ("--vary optimiser.freeze=bias,nothing", "matches none"),
        ("--vary attention=auto,flash", "attention must be one of"),
        ("--vary batch=4,5", "batch"),
        ("--vary data.train=scenes,nowhere", "neither a directory"),
        ("--vary weights=none,missing.safetensors", "missing.safetensors"),
        ("--named table-ix", "table-iii"),
        ("--task 3", "from 0 to 2"),
        ("--data nowhere", "neither a directory"),
    ],
)
def test_invalid_flag_is_rejected_before_training(run_sweep, tmp_path, flags, message):
    assert run_sweep(*flags.split()).has_error(message)
    assert not (tmp_path / "runs").exists()
