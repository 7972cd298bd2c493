"""What version 0.1 wrote still opens, and the programs in its docs still run.

`released/0.1.0.tar.xz` was written by that version's own code: two runs stopped at step 4 of 8, with the losses of all
8 steps; two exports; a prepared dataset; its maps of one pair; and its docs.
"""

import json
import tarfile

import numpy as np
import pytest

import stenet_jax
from stenet_jax.data import builders
from stenet_jax.models.mechanisms import GLOBAL_SLOTS
from stenet_jax.training import recipes
from stenet_jax.training.config import loader
from tests import helpers
from tests.compatibility import history
from tests.documented_examples import run_examples, write_example_files

RELEASE = "f24bfe6"


@pytest.fixture
def release_directory(tmp_path, monkeypatch):
    with tarfile.open(helpers.ROOT / "tests/released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["plain", "tuned", "export", "d3net", "bundled"])
def test_stored_model_gives_same_map(release_directory, name):
    if name == "bundled":
        history.copy_bundled_model(RELEASE, release_directory / name)
    saliency = stenet_jax.load(name, dtype="float32")("triples/RGB/a.png", "triples/depth/a.png")
    expected = np.load("maps.npz")[name]
    assert np.abs(saliency - expected).max() < 1e-3 * np.ptp(expected)


def test_run_keeps_generator_and_losses_under_newer_config(release_directory):
    new, old = loader.load_config("stenet-tiny", {}), loader.load_config("stenet-tiny", {}, release_directory / "plain")
    assert (new.model.tied, dict(new.losses)) == (True, {"hybrid": 1, "edges": 2, "superpixels": 30})
    assert (old.model.tied, old.model.compactness, dict(old.losses)) == (False, 0, {"hybrid": 1})
    assert loader.load_config("d3net", {"model.architecture": "stenet"}).model.tied


@pytest.mark.parametrize(("name", "uses_stored_config"), [("plain", False), ("tuned", False), ("plain", True)])
def test_run_resumes_with_same_losses(run_cli, release_directory, name, uses_stored_config):
    run = json.loads((release_directory / "runs.json").read_text())[name]
    flags = ["--config", name] if uses_stored_config else run["flags"]
    assert "resuming from step 4" in run_cli("train", "--workdir", name, *flags).err
    assert [row["loss"] for row in helpers.read_metrics_log(release_directory / name)] == pytest.approx(
        run["losses"], rel=1e-3
    )


def test_newer_field_keeps_default_unless_overridden(run_cli, release_directory):
    (release_directory / "newer.py").write_text(
        recipes.RECIPES["smoke"].read_text().replace("batch=4", "batch=4, average=0.9")
    )
    assert (
        loader.load_config("newer.py", {}).average,
        loader.load_config("newer.py", {}, release_directory / "plain").average,
    ) == (0.9, 0)
    flags = json.loads((release_directory / "runs.json").read_text())["plain"]["flags"]
    assert run_cli("train", "--workdir", "plain", *flags, "--config.average=0.9").has_error("average was 0.0, now 0.9")


def test_prepared_dataset_gives_same_examples(release_directory):
    prepared = builders.TfdsDataset("nlpr", "train", "", "tfds")
    for field, expected in np.load("prepared.npz").items():
        np.testing.assert_array_equal([getattr(prepared[index], field) for index in range(2)], expected)


def test_documented_python_runs(run_cli, trained_workdir, release_directory, monkeypatch):
    monkeypatch.setitem(GLOBAL_SLOTS, "product", None)  # Removes the example's entry after the test.
    write_example_files(run_cli, trained_workdir, release_directory)
    for page, count in {"README.md": 1, "prediction.md": 3, "models.md": 2}.items():
        assert len(list(run_examples(release_directory / "docs" / page))) == count
