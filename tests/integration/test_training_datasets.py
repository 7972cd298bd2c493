"""Opening and splitting the datasets that a training config names."""

import shutil

import pytest

from stenet_jax import InputError
from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.data.synthetic.shapes import Scenes
from stenet_jax.training import data_sources
from stenet_jax.training.config import loader
from stenet_jax.utils.files import Path
from tests import helpers


def open_training_data(config_name, directory):
    return data_sources.open_training_data(loader.load_config(config_name, {"data.train": str(directory)}).data)


def test_training_and_validation_splits_are_disjoint():
    (training,), (validation,) = data_sources.split_validation([Scenes(50)], 0.2)
    assert len(validation.names) == 10
    assert sorted(training.names + validation.names) == Scenes(50).names


def test_depth_synthesis_must_be_enabled(tmp_path):
    shutil.rmtree(helpers.write_dataset(tmp_path, "abcd") / "depth")
    with pytest.raises(InputError, match="make_up_depth"):
        open_training_data("smoke", tmp_path)
    (dataset,) = open_training_data("stenet-tiny", tmp_path)
    assert dataset[0].depth is None  # Depth that is synthesised from the mask must not reach validation.


@pytest.mark.parametrize("suffix", [".png", ".mat"])
def test_unrecognised_depth_directory_is_rejected(run_cli, trained_workdir, tmp_path, suffix):
    helpers.write_dataset(tmp_path, "ab", subdirectories=("RGB", "range", "GT"))
    for path in (tmp_path / "range").iterdir():
        path.rename(path.with_suffix(suffix))
    assert run_cli("eval", "--model", trained_workdir, "--data", tmp_path).has_error("range", "rename it to depth")
    with pytest.raises(InputError, match="range is not used"):
        open_training_data("stenet-tiny", tmp_path)
    assert DirectoryDataset.from_path(Path(tmp_path / "RGB")).near is None  # The error message suggests this path.
