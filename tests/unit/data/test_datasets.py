"""Directory layouts of datasets."""

import numpy as np
import pytest

from stenet_jax import InputError
from stenet_jax.data.datasets import DirectoryDataset, find_dataset_directories
from stenet_jax.utils.files import Path
from tests import helpers


@pytest.mark.parametrize(
    ("name", "example_count", "polarity"),
    [("NJU2K", 10, "bright"), ("SSD", 3, "dark"), ("DES", 2, "dark"), ("NLPR", 2, "bright")],
)
def test_real_dataset_opens_unmodified(real_data, name, example_count, polarity):
    dataset = DirectoryDataset.from_path(Path(real_data / "triples" / name))
    assert len(dataset.names) == example_count
    assert dataset.near == polarity
    depth_contrasts = []
    for index in range(example_count):
        example = dataset[index]
        assert set(np.unique(example.mask)) == {0, 255}
        depth_contrasts.append(example.depth[example.mask > 0].mean() - example.depth[example.mask == 0].mean())
    assert np.mean(depth_contrasts) > 0


def test_flat_layout_pairs_by_suffix_and_requires_every_mask(tmp_path):
    helpers.write_dataset(tmp_path, "ab", subdirectories=[""] * 3, endings=("_rgb", "-Depth", "_mask"))
    assert DirectoryDataset.from_path(Path(tmp_path)).names == ["a", "b"]
    (tmp_path / "b_mask.png").unlink()
    with pytest.raises(InputError, match=r"b_rgb.png has no mask"):
        DirectoryDataset.from_path(Path(tmp_path))


def test_prefixed_subdirectories_are_separate_datasets(tmp_path):
    for split in ("train", "test"):
        subdirectories = [f"{split}_{role}" for role in ("images", "depth", "masks")]
        helpers.write_dataset(tmp_path, [split], subdirectories=subdirectories)
    with pytest.raises(InputError, match="several sets"):
        DirectoryDataset.from_path(Path(tmp_path))
    directories = find_dataset_directories(Path(tmp_path))
    assert [DirectoryDataset.from_path(path).names for path in directories] == [["test"], ["train"]]


def test_duts_layout_opens_without_depth(tmp_path):
    helpers.write_dataset(tmp_path, "a", subdirectories=["DUTS-TE/DUTS-TE-Image", "elsewhere", "DUTS-TE/DUTS-TE-Mask"])
    dataset = DirectoryDataset.from_path(Path(tmp_path / "DUTS-TE"), expects_depth=False)
    assert dataset.names == ["a"]
    assert dataset[0].mask.any()


@pytest.mark.parametrize("directory_name", ["depth_maps", "DepthMap", "depths", "disparity"])
def test_common_depth_directory_names_are_recognised(tmp_path, directory_name):
    helpers.write_dataset(tmp_path, "ab", subdirectories=("RGB", directory_name, "GT"))
    assert DirectoryDataset.from_path(Path(tmp_path)).near == "dark"
