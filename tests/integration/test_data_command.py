"""`stenet data`."""

import json
import shutil

import cv2
import numpy as np
import pytest

from tests import helpers


def test_data_reports_unpaired_files_empty_masks_and_test_leaks(run_cli, tmp_path):
    train = helpers.write_dataset(tmp_path / "train", "abcde", (96, 128))
    test = helpers.write_dataset(tmp_path / "test", "xyz", (96, 128), seed=1)
    assert run_cli("data", train, "--test", test).status == 0

    cv2.imwrite(str(train / "GT/a.png"), np.zeros((48, 64), np.uint8))
    (train / "depth/b.png").unlink()
    (test / "RGB/y.png").unlink()
    mirrored_duplicate = cv2.resize(cv2.imread(str(train / "RGB/c.png")), (200, 150))[:, ::-1]
    cv2.imwrite(str(test / "RGB/y.jpg"), mirrored_duplicate)

    result = run_cli("data", train, "--test", test, "--json", "--plot", tmp_path / "statistics.png")
    assert result.status == 1
    summary = json.loads(result.out)[str(train)]
    assert summary["empty_masks"] == ["a"]
    assert summary["sizes_differ"] == ["a"]
    assert summary["near"] == {"dark": 4}
    assert summary["problems"] == [f"{train}/RGB/b.png has no depth"]
    assert summary["in_test_sets"] == [f"c is y of {test}"]
    assert min(helpers.measure_panel_colour(tmp_path / "statistics.png", 4)) > 0.002


@pytest.mark.parametrize("ignored_directory", ["B/RGB", "A/RGB/extra", "C"])
def test_leak_check_fails_on_ignored_directory(run_cli, trained_workdir, tmp_path, ignored_directory):
    train = helpers.write_dataset(tmp_path / "train", "ab")
    test = tmp_path / "test"
    helpers.write_dataset(test / "A", "ab", seed=1)
    shutil.copytree(test / "A/GT", test / "A/edges")
    assert run_cli("data", train, "--test", test).status == 0

    shutil.copytree(train / "RGB", test / ignored_directory)
    reported_path = test / ignored_directory.removesuffix("/RGB")
    assert run_cli("data", train, "--test", test).has_error(reported_path, "not checked")
    assert str(reported_path) in run_cli("eval", "--model", trained_workdir, "--data", test).err
