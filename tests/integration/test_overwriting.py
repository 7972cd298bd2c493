"""Replacing a file that stenet did not write, or wrote from another source, requires --overwrite."""

import shutil

import pytest
from PIL import Image

from tests import helpers

USER_CONTENT = "written by the user"
# Each command, with {} for its source directory, and one of the files that it writes.
OUTPUT_NAMES = {
    "predict {}/RGB/a.png -o out/a.png": "a.png",
    "predict {}/RGB/a.png -o out/a.bmp": "a.bmp",
    "predict {} -o out": "a.png",
    "score {}/maps/m/s {}/GT --per-image out/rows.csv": "rows.csv",
    "score {}/maps/m/s {}/GT --curves out/curves.csv": "curves.csv",
    "report {}/maps {}/truth --examples 1 -o out": "report.tex",
    "data {} --plot out/plot.pdf": "plot.pdf",
}


@pytest.fixture
def run_command(run_cli, model, tmp_path, monkeypatch):
    """Runs a command line in a directory with the source directories `one` and `two`, and an empty `out`."""
    monkeypatch.setattr("stenet_jax.inference.predictor.load", lambda *_, **__: model)
    monkeypatch.chdir(tmp_path)
    for seed, source in enumerate(("one", "two")):
        directory = helpers.write_dataset(tmp_path / source, "a", seed=seed)
        shutil.copytree(directory / "GT", directory / "maps/m/s")
        shutil.copytree(directory / "GT", directory / "truth/s")
        helpers.write_dataset(tmp_path / "sites" / source / "set", "a", seed=seed)
    (tmp_path / "out").mkdir()
    return lambda command, source="one": run_cli(*command.replace("{}", source).split())


@pytest.mark.parametrize("command", OUTPUT_NAMES)
def test_only_output_of_same_source_is_replaced_without_flag(run_command, tmp_path, command):
    path = tmp_path / "out" / OUTPUT_NAMES[command]
    path.write_text(USER_CONTENT)
    assert run_command(command).has_error(path.name, "--overwrite")
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == USER_CONTENT

    assert run_command(f"{command} --overwrite").status == 0
    assert run_command(command, source=str(tmp_path / "one")).status == 0
    expected = path.read_bytes()
    assert expected != USER_CONTENT.encode()
    assert run_command(command, source="two").has_error("--overwrite")
    assert path.read_bytes() == expected


@pytest.mark.parametrize(
    ("command", "file_name"),
    [
        ("inspect one/RGB/a.png -o out", "features.png"),
        ("demo -o out/demo.png", "demo.png"),
        ("study --mechanisms caf --sides 4 -o out", "study.csv"),
        ("label one -o out", "anything"),
        ("export stenet-tiny -o out", "config.json"),
        ("export stenet-tiny -o out/m.jax", "m.jax"),
    ],
)
def test_command_does_not_replace_user_file(run_command, tmp_path, command, file_name):
    (tmp_path / "out" / file_name).write_text(USER_CONTENT)
    assert run_command(command).has_error("--overwrite")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == [USER_CONTENT]


def test_table_changed_by_user_is_kept(run_command, tmp_path):
    command = "score one/maps/m/s one/GT --per-image rows.csv"
    assert run_command(command).status == 0
    with open(tmp_path / "rows.csv", "a") as table:
        table.write(USER_CONTENT)
    assert run_command(command).has_error("--overwrite")
    assert run_command("score one/maps/m/s one/GT --per-image out --overwrite").has_error("out is a directory")


def test_mask_changed_by_user_is_kept_with_any_options(run_command, tmp_path):
    command = "predict one/RGB/a.png -o mask.png --effect mask"
    assert run_command(command).status == 0
    image = Image.open(tmp_path / "mask.png")
    image.paste(128, (0, 0, 5, 5))
    image.save(tmp_path / "mask.png", exif=image.getexif())
    for options in ("", "--keep largest"):
        assert run_command(f"{command} {options}").has_error("mask.png", "edited", "--overwrite")
    assert helpers.read_image(tmp_path / "mask.png")[0, 0] == 128


def test_eval_keeps_maps_of_other_dataset_with_same_title(run_command, tmp_path):
    command = "eval --data sites/{}/set -o out"
    for _ in range(2):
        assert run_command(command).status == 0
    expected = (tmp_path / "out/set/a.png").read_bytes()
    assert run_command(command, source="two").has_error("a.png", "--overwrite")
    assert (tmp_path / "out/set/a.png").read_bytes() == expected


def test_moved_or_modified_image_is_same_source(run_command, tmp_path):
    assert run_command("predict one -o out").status == 0
    (tmp_path / "one").rename(tmp_path / "moved")
    assert run_command("predict moved -o out").status == 0
    previous_output = (tmp_path / "out/a.png").read_bytes()
    shutil.copy(tmp_path / "two/RGB/a.png", tmp_path / "moved/RGB")
    assert run_command("predict moved -o out").status == 0
    assert (tmp_path / "out/a.png").read_bytes() != previous_output


@pytest.mark.parametrize("command", ["predict one/RGB/a.png one/depth/a.png -o one/depth/a.png", "label one -o one"])
def test_overwrite_flag_does_not_replace_input(run_command, command):
    assert run_command(f"{command} --overwrite").has_error("one of the inputs")
