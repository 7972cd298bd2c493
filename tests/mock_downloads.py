"""Small downloads of the eight benchmarks, in the layouts in which they are distributed."""

import shutil

from stenet_jax.data import splits
from tests import helpers

EXAMPLE_NAMES = {
    ("nju2k", "train"): ["000001_left", "000002_left"],
    ("nju2k", "test"): ["000008_left"],
    ("nlpr", "train"): ["1_02-03-04"],
    ("nlpr", "test"): ["10_01-00-59"],
    ("dut_rgbd", "train"): ["0002", "0003"],
    ("dut_rgbd", "test"): ["0001"],
    ("sip", "test"): ["1", "2", "3"],
    ("lfsd", "test"): ["1", "2"],
    ("stere", "test"): ["image_left1"],
    ("ssd", "test"): ["histrory10301"],
    ("des", "test"): ["RGBD_data_1"],
}
TEST_DIRECTORY_NAMES = {
    "nju2k": "NJUD",
    "nlpr": "NLPR",
    "sip": "SIP",
    "lfsd": "LFSD",
    "stere": "STEREO",
    "ssd": "SSD",
    "des": "RGBD135",
}


def write_downloads(directory, monkeypatch):
    """Writes three ZIP archives to `directory`, and reduces the standard splits to `EXAMPLE_NAMES`."""
    reduced_splits = tuple(
        splits.Split(benchmark, part, len(names), splits.compute_fingerprint(names))
        for (benchmark, part), names in EXAMPLE_NAMES.items()
    )
    monkeypatch.setattr(splits, "SPLITS", reduced_splits)

    helpers.write_dataset(
        directory / "RGBD_for_train", EXAMPLE_NAMES["nju2k", "train"] + EXAMPLE_NAMES["nlpr", "train"]
    )
    for part in ("train", "test"):
        subdirectories = [f"{part}_{role}" for role in ("images", "depth", "masks")]
        names = EXAMPLE_NAMES["dut_rgbd", part]
        helpers.write_dataset(directory / f"DUT-RGBD/{part}_data", names, subdirectories=subdirectories)
    for seed, (benchmark, name) in enumerate(TEST_DIRECTORY_NAMES.items()):
        helpers.write_dataset(directory / "RGBD_for_test" / name, EXAMPLE_NAMES[benchmark, "test"], seed=seed)
    for name in ("RGBD_for_train", "DUT-RGBD", "RGBD_for_test"):
        shutil.make_archive(directory / name, "zip", directory, name)
        shutil.rmtree(directory / name)
    return directory
