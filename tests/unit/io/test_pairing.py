import pytest

from stenet_jax.io import discovery, pairing
from stenet_jax.utils.files import Path


def pair_files(directory, names, is_recording=False):
    """Returns {image name: depth name}, and the problems, for a directory of empty files."""
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).touch()
    matches = pairing.match_files(discovery.group_files_by_role(Path(directory), ["image", "depth"]), is_recording)
    pairs = {
        files["image"].name: files["depth"].name if "depth" in files else None for files in matches.groups.values()
    }
    return pairs, matches.problems + matches.orphan_errors


@pytest.mark.parametrize(
    ("image_pattern", "depth_pattern", "other_patterns"),
    [
        ("left{:06}.png", "depth{:06}.png", []),
        ("left{:06}.png", "depth{:06}.png", ["right{:06}.png"]),
        ("right{}.png", "right_depth{}.png", []),
        ("zed_left_{}.png", "zed_depth_{}.png", []),
        ("frame_{:05}.jpg", "depth_{:05}.png", ["conf_{:05}.png", "frame_{:05}.json"]),
        ("IMG_{:04}.jpg", "depth/depth_{}.png", []),
        ("{}.jpg", "{}.npz", ["calibration.npz"]),
        ("a_Color_1700000000{}04.25.png", "a_Depth_1700000000{}00.25.png", ["a_Infrared_1700000000{}01.25.png"]),
        ("_Color_{}04.25000000000000.png", "_Depth_{}00.25000000000000.png", []),
        ("frame_1700000000.{}1.jpg", "depth_1700000000.{}.png", []),
    ],
)
def test_camera_exports_pair(tmp_path, image_pattern, depth_pattern, other_patterns):
    patterns = [image_pattern, depth_pattern, *other_patterns]
    names = [pattern.format(index) for pattern in patterns for index in (1, 2, 3)]
    expected = {image_pattern.format(index): Path(depth_pattern.format(index)).name for index in (1, 2, 3)}
    assert pair_files(tmp_path, names) == (expected, [])


@pytest.mark.parametrize(
    "names",
    [
        ["cat_1.jpg", "dog_1_depth.png"],
        ["cat_1.jpg", "dog_1.jpg", "depth_1.png"],
        ["left1.png", "depth2.png"],
        ["a_Color_1700000000104.25.png", "b_Depth_1700000000100.25.png", "b_Color_1700000000900.25.png"],
    ],
)
def test_ambiguous_or_unrelated_files_do_not_pair(tmp_path, names):
    pairs, problems = pair_files(tmp_path, names)
    assert not pairs
    assert "has no depth" in problems[0]


def test_each_camera_pairs_with_its_own_depth(tmp_path):
    expected = {"a_Color_1700000000100.0.png": "a_Depth_1700000000110.0.png"}
    expected["b_Color_1700000000111.0.png"] = "b_Depth_1700000000101.0.png"
    assert pair_files(tmp_path, [*expected, *expected.values()]) == (expected, [])


def test_equal_stems_pair_before_timestamps(tmp_path):
    names = ["rgb/1.1.jpg", "rgb/1.10.jpg", "rgb/1.12.jpg", "depth/1.1.png", "depth/1.10.png", "depth/1.13.png"]
    expected = {"1.1.jpg": "1.1.png", "1.10.jpg": "1.10.png", "1.12.jpg": "1.13.png"}
    assert pair_files(tmp_path, names, is_recording=True) == (expected, [])
