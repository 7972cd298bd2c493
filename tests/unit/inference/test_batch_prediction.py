"""A prediction plan uses or reports every file that looks like an input."""

import dataclasses

import pytest

from stenet_jax.inference import batch_prediction, effects
from stenet_jax.inference.rendering import Renderer
from stenet_jax.utils.files import Path

RENDERER = Renderer("map", effects.read_background("white"))


def create_empty_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def make_plan(directory, names):
    """Returns {image name: depth name}, and the problems, for a directory of empty files."""
    create_empty_files(directory, names)
    plan = batch_prediction.plan_prediction(Path(directory), None, Path(directory / "out"), RENDERER)
    return {job.image.name: job.depth and job.depth.name for job in plan.jobs}, plan.problems


@pytest.mark.parametrize(
    ("image_pattern", "depth_pattern"),
    [
        ("color_{}.png", "depth_{}.png"),
        ("cam_Color_{}.png", "cam_Depth_{}.png"),
        ("rgb000{}.jpg", "depth000{}.png"),
        ("frame{}.jpg", "frame{}.exr"),
        ("{}.jpg", "depth-map-{}.png"),
        ("camColor{}.jpg", "camDepth{}.png"),
        ("{}-opaque-rgb-img.jpg", "{}-opaque-depth-img.exr"),
        ("{}.jpg", "depth/{}.png"),
        ("color/color_{}.jpg", "depth_maps/depth_{}.png"),
    ],
)
def test_camera_file_names_are_paired(tmp_path, image_pattern, depth_pattern, caplog):
    pairs = {image_pattern.format(index): depth_pattern.format(index) for index in (1, 2, 11)}
    expected = {Path(image).name: Path(depth).name for image, depth in pairs.items()}
    assert make_plan(tmp_path, [*pairs, *pairs.values()]) == (expected, [])
    assert not caplog.text


def test_unpaired_depth_file_is_reported(tmp_path):
    pairs, problems = make_plan(tmp_path, ["color_1.png", "depth_1.png", "depth_2.png"])
    assert pairs == {"color_1.png": "depth_1.png"}
    assert "depth_2.png has no image" in problems[0]


def test_role_keyword_inside_name_does_not_change_role(tmp_path):
    names = ["depth_of_field.jpg", "colour_chart.jpg", "face_mask_3.jpg", "image_1.jpg", "photo_1.jpg"]
    assert make_plan(tmp_path, names) == (dict.fromkeys(names), [])


@pytest.mark.parametrize(
    ("used_names", "ignored_names"),
    [
        (["a.jpg", "b.jpg"], ["images/logo.png"]),
        (["images/a.jpg", "images/b.jpg"], ["cover.png", "images/more/c.jpg"]),
        (["a.jpg", "b.avif", "c.jfif", "d.HEIC"], ["day2/morning/e.jpg", "f.dng", "g.mov"]),
    ],
)
def test_ignored_files_are_logged(tmp_path, used_names, ignored_names, caplog):
    pairs, _ = make_plan(tmp_path, [*used_names, *ignored_names, "notes.txt", ".hidden.png", "out/earlier.png"])
    assert list(pairs) == [Path(name).name for name in used_names]
    logged_paths = caplog.text.strip().rpartition(": ")[2].split(", ")
    assert len(logged_paths) == len(ignored_names)
    assert all(path.startswith(f"{tmp_path}/") for path in logged_paths)
    for name in ignored_names:
        assert any((tmp_path / name).is_relative_to(path) for path in logged_paths)


@pytest.mark.parametrize(
    "format_time", ["{:.6f}".format, lambda seconds: f"{1000 * seconds:.0f}"], ids=["seconds", "milliseconds"]
)
def test_sequence_frames_pair_by_nearest_timestamp(tmp_path, format_time):
    def make_stems(*offsets):
        return [format_time(1305031102 + offset) for offset in offsets]

    create_empty_files(tmp_path / "rgb", [f"{stem}.png" for stem in make_stems(0.10, 0.13, 0.16, 0.5)])
    create_empty_files(tmp_path / "depth", [f"{stem}.png" for stem in make_stems(0.02, 0.09, 0.15, 0.3)])
    root = Path(tmp_path)
    plan = batch_prediction.plan_prediction(
        root / "rgb", root / "depth", root / "out", dataclasses.replace(RENDERER, is_sequence=True)
    )
    assert [job.depth.stem for job in plan.jobs] == make_stems(0.09, 0.15, 0.15)
    (problem,) = plan.problems
    assert format_time(1305031102.5) in problem
    assert "0.200 s away" in problem
