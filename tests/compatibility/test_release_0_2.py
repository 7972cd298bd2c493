"""What version 0.2.0 wrote still opens, and the programs in its docs still run.

`released/0.2.0.tar.xz` was written by that version's own code. It has a run stopped at step 4 of 8 with the losses of
all 8 steps, an export, the maps of one pair, the config files with their resolved values, and the docs.
"""

import json
import tarfile

import numpy as np
import pytest

import stenet_jax
from stenet_jax.training.config import loader, schema
from tests import documented_examples, helpers
from tests.compatibility import history
from tests.references.golden_maps import assert_thumbnails_match

RELEASE = "3a3ffb9"


@pytest.fixture
def release_directory(tmp_path, monkeypatch):
    with tarfile.open(helpers.ROOT / "tests/released/0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["run", "export"])
def test_stored_model_gives_same_map(release_directory, name):
    actual = stenet_jax.load(name, dtype="float32")("triples/RGB/a.png", "triples/depth/a.png")
    expected = np.load("maps.npz")[name]
    assert np.abs(actual - expected).max() < 1e-3 * np.ptp(expected)


def test_bundled_weights_of_release_give_their_golden_maps(tmp_path):
    history.copy_bundled_model(RELEASE, tmp_path / "bundled")
    expected = json.loads(history.read_file(RELEASE, "tests/references/bundled.json"))
    model = stenet_jax.load(tmp_path / "bundled", dtype="float32")
    assert not model.network.denoise
    assert_thumbnails_match(model, expected)


@pytest.mark.parametrize("uses_stored_config", [False, True])
def test_run_resumes_with_same_losses(run_cli, release_directory, uses_stored_config):
    run = json.loads((release_directory / "runs.json").read_text())["run"]
    flags = ["--config", "run"] if uses_stored_config else run["flags"]
    assert "resuming from step 4" in run_cli("train", "--workdir", "run", *flags).err
    losses = [row["loss"] for row in helpers.read_metrics_log(release_directory / "run")]
    assert losses == pytest.approx(run["losses"], rel=1e-3)


def test_config_files_resolve_to_same_values(release_directory):
    stored_configs = json.loads((release_directory / "configs.json").read_text())
    assert len(stored_configs) == 8
    for name, stored_config in stored_configs.items():
        expected = schema.flatten_config(stored_config)
        for source in (name, f"configs/{name.replace('-', '_')}.py"):
            actual = schema.flatten_config(loader.load_config(source, {}))
            assert {field: actual[field] for field in expected} == expected


def test_documented_python_runs(run_cli, trained_workdir, release_directory):
    documented_examples.write_example_files(run_cli, trained_workdir, release_directory)
    for page, example_count in {"README.md": 1, "prediction.md": 5, "models.md": 1}.items():
        assert len(list(documented_examples.run_examples(release_directory / "docs" / page))) == example_count


@pytest.mark.parametrize("name", ["parts", "model"])
def test_documented_extension_runs(run_cli, release_directory, reset_registries, name):
    code, commands = documented_examples.read_extension_examples(release_directory / "docs/extending.md")[name]
    (release_directory / f"{name}.py").write_text(code)
    helpers.write_dataset(release_directory / "my/triples", "ab")
    train_command, *other_commands = commands
    assert len(other_commands) == 4
    for command in ([*train_command, "--config.steps=2"], *other_commands):
        assert run_cli(*command).status == 0, command
