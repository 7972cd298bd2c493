"""`stenet predict` on directories."""

import os
import shutil

import numpy as np

from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.utils.files import Path
from tests import helpers
from tests.sample_inputs import assert_images_close


def test_rerun_writes_only_missing_stale_or_truncated_outputs(predict, tmp_path):
    data = helpers.write_dataset(tmp_path / "in", "abc", subdirectories=[""] * 3, endings=("", "_depth", "_GT"))
    output = tmp_path / "out"

    def run_and_list_written(*flags):
        for path in output.glob("*"):
            os.utime(path, (0, 0))
        assert predict(data, "-o", output, *flags).status == 0
        return sorted(path.stem for path in output.glob("*.png") if path.stat().st_mtime)

    assert run_and_list_written() == ["a", "b", "c"]
    (output / "c.png").unlink()
    assert run_and_list_written() == ["c"]
    shutil.copy(data / "a_depth.png", data / "b_depth.png")
    assert run_and_list_written() == ["b"]
    for end_offset in (-20, 400, 0):
        (output / "a.png").write_bytes((output / "a.png").read_bytes()[:end_offset])
        assert run_and_list_written() == ["a"]
    assert run_and_list_written("--effect", "mask") == ["a", "b", "c"]

    shutil.copy(data / "a_GT.png", output / "a.png")
    assert predict(data, "-o", output).has_error("a.png", "--overwrite")
    assert run_and_list_written("--effect", "mask", "--overwrite") == ["a"]


def test_directories_pair_by_stem_and_invalid_files_are_skipped(predict, model, tmp_path):
    helpers.write_dataset(tmp_path, ["1", "10", "2", "cut", "twice"], endings=("", "_depth", "_GT"))
    for file_name in ("Thumbs.db", "._1.png", "notes.txt"):
        (tmp_path / "RGB" / file_name).write_text("not an image")
    (tmp_path / "depth/2_depth.png").rename(tmp_path / "depth/3_depth.png")
    (tmp_path / "RGB/cut.png").write_bytes(b"")
    shutil.copy(tmp_path / "RGB/twice.png", tmp_path / "RGB/twice.jpg")

    result = predict(tmp_path / "RGB", tmp_path / "depth", "-o", tmp_path / "out")
    assert result.status == 1
    for message in ("2.png has no depth", "3_depth.png has no image", "cut.png is empty", "share the stem 'twice'"):
        assert message in result.err
    assert sorted(os.listdir(tmp_path / "out")) == [".stenet", "1.png", "10.png"]
    for name in ("1", "10"):
        expected = np.rint(255 * model(tmp_path / f"RGB/{name}.png", tmp_path / f"depth/{name}_depth.png"))
        assert_images_close(helpers.read_image(tmp_path / f"out/{name}.png"), expected, max_mean_error=0.001)


def test_names_ending_in_role_keyword_are_predicted_and_scored(predict, run_cli, tmp_path):
    helpers.write_dataset(tmp_path, ["a", "my_photo", "wine_label"], endings=("", "_depth", ""))
    for _ in range(2):  # The second run must not read the outputs of the first as inputs.
        assert predict(tmp_path, "-o", tmp_path / "masks").status == 0
    assert predict(tmp_path / "RGB", "-o", tmp_path / "alone").status == 0
    for directory_name in ("masks", "alone"):
        assert run_cli("score", tmp_path / directory_name, tmp_path / "GT", "--json").json()["count"] == 3
    assert predict(tmp_path / "RGB/a.png", "-o", tmp_path / "GT").has_error("a.png would be replaced")


def test_output_directory_inside_dataset_is_not_treated_as_depth(predict, tmp_path):
    shutil.rmtree(helpers.write_dataset(tmp_path, "ab") / "depth")
    assert predict(tmp_path, "-o", tmp_path / "results").status == 0
    assert DirectoryDataset.from_path(Path(tmp_path)).names == ["a", "b"]
