"""Preparing the benchmarks with TensorFlow Datasets, from manually downloaded files."""

import shutil

import numpy as np
import pytest

from stenet_jax import InputError
from stenet_jax.data import builders
from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.utils.files import Path
from tests.mock_downloads import EXAMPLE_NAMES, write_downloads


@pytest.fixture
def download_directory(tmp_path, monkeypatch):
    directory = write_downloads(tmp_path / "downloads", monkeypatch)
    shutil.unpack_archive(directory / "DUT-RGBD.zip", directory)
    (directory / "DUT-RGBD.zip").unlink()
    return directory


def test_every_builder_finds_its_splits(download_directory, tmp_path):
    tfds_directory = str(tmp_path / "tfds")
    for (benchmark, split), names in EXAMPLE_NAMES.items():
        dataset = builders.TfdsDataset(benchmark, split, str(download_directory), tfds_directory)
        assert dataset.names == names
        assert dataset.near == "dark"

    expected = DirectoryDataset.from_path(Path(download_directory / "DUT-RGBD/train_data"))
    shutil.move(download_directory, tmp_path / "moved")  # A prepared dataset opens without its download.
    actual = builders.TfdsDataset("dut_rgbd", "train", "", tfds_directory)
    shutil.move(tmp_path / "moved", download_directory)
    for index in range(2):
        for field in ("rgb", "depth", "mask"):
            np.testing.assert_array_equal(getattr(actual[index], field), getattr(expected[index], field))


def test_missing_download_error_names_source(tmp_path):
    for manual_directory in ("", str(tmp_path)):
        with pytest.raises(InputError, match="D3NetBenchmark"):
            builders.TfdsDataset("nlpr", "train", manual_directory, str(tmp_path / "tfds"))


def test_dataset_names_are_those_of_stored_directories():
    expected_names = ["nju2_k", "nlpr", "dut_rgbd", "sip", "stere", "lfsd", "ssd", "des"]
    assert [builder.name for builder in builders.BUILDERS.values()] == [f"stenet_{name}" for name in expected_names]


@pytest.mark.parametrize(("first_part", "second_part"), [("test", "train"), ("train", "test")])
def test_each_split_can_be_downloaded_without_the_other(download_directory, tmp_path, first_part, second_part):
    directories = str(download_directory), str(tmp_path / "tfds")
    late_archive = download_directory / f"RGBD_for_{second_part}.zip"
    shutil.move(late_archive, tmp_path / "late.zip")
    assert builders.TfdsDataset("nju2k", first_part, *directories).names == EXAMPLE_NAMES["nju2k", first_part]
    with pytest.raises(InputError, match=f"missing NJU2K {second_part}"):
        builders.TfdsDataset("nju2k", second_part, *directories)

    shutil.move(tmp_path / "late.zip", late_archive)
    builders.TfdsDataset("nju2k", second_part, *directories)
    shutil.rmtree(download_directory)
    for part in (first_part, second_part):
        dataset = builders.TfdsDataset("nju2k", part, *directories)
        assert dataset.names == EXAMPLE_NAMES["nju2k", part]
        assert dataset[0].mask.any()


def test_commands_name_every_missing_split_before_preparing_any(run_cli, download_directory, tmp_path):
    (download_directory / "RGBD_for_train.zip").unlink()
    (download_directory / "RGBD_for_test.zip").unlink()
    flags = [f"--config.data.manual_dir={download_directory}", f"--config.data.tfds_dir={tmp_path / 'tfds'}"]
    flags += ["--config", "stenet-swin-b", "--config.batch=4", "--config.data.train=dut-rgbd,NJUD,nlpr"]
    assert run_cli("train", *flags, "--workdir", tmp_path / "run").has_error("missing NJU2K train, NLPR train:")
    assert run_cli("prepare", *flags, "--data", "sip").has_error("missing NJU2K train, NLPR train, SIP test:")
    assert not (tmp_path / "tfds").exists()
