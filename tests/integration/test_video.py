"""`stenet predict` on videos, and with the effects objects and points."""

import json
from unittest import mock

import av
import cv2
import numpy as np
import pytest
import trimesh

from stenet_jax.inference import effects
from tests import helpers, sample_inputs, video_files

VARIABLE_TICKS = [0, 20, 40, 100, 110, 300]
INTRINSICS_FLAG = "--intrinsics=150,150,79.5,59.5"


@pytest.fixture(scope="module")
def frames():
    return sample_inputs.make_panning_frames(len(VARIABLE_TICKS))


@pytest.fixture
def clip(tmp_path, frames):
    return video_files.write_clip(tmp_path / "clip.mp4", [rgb for rgb, _, _ in frames])


@pytest.fixture
def frame_directory(tmp_path, frames):
    (tmp_path / "frames").mkdir()
    for index, (rgb, depth, _) in enumerate(frames):
        cv2.imwrite(str(tmp_path / f"frames/{5 * index}.png"), rgb[..., ::-1])
        cv2.imwrite(str(tmp_path / f"frames/{5 * index}_depth.png"), depth)
    return tmp_path / "frames"


@pytest.mark.parametrize(("suffix", "rotation", "color_range"), [("mp4", -90, 1), ("mov", 90, 2), ("webm", 180, 1)])
def test_phone_clip_keeps_times_orientation_colours_and_sound(predict, frames, tmp_path, suffix, rotation, color_range):
    upright_frames = [rgb for rgb, _, _ in frames]
    stored_frames = [np.rot90(rgb, -rotation // 90) for rgb in upright_frames]
    tags = {"colorspace": 1, "color_range": color_range, "color_primaries": 1, "color_trc": 1}
    source = video_files.write_clip(tmp_path / "phone.mov", stored_frames, VARIABLE_TICKS, rotation, "aac", **tags)
    output = tmp_path / f"out.{suffix}"
    result = predict(source, "-o", output, "--effect", "overlay")
    assert result.status == 0
    assert result.err.count("no usable depth") == 1
    assert predict(source, "-o", tmp_path / "maps").status == 0

    actual_frames, times = video_files.read_frames(output)
    np.testing.assert_allclose(times, np.divide(VARIABLE_TICKS, 600), atol=0.008 if suffix == "webm" else 1e-9)
    for index, (actual, rgb) in enumerate(zip(actual_frames, upright_frames, strict=True)):
        expected = effects.overlay(rgb, helpers.read_image(tmp_path / f"maps/{index:06d}.png") / 255)
        assert np.abs(actual - expected).mean() < 4
        assert np.abs((actual - expected).mean((0, 1))).max() < 2  # A wrong matrix or range would shift the colours.
    with av.open(output) as container:
        frame = next(container.decode(video=0))
        assert (frame.rotation, frame.colorspace, frame.color_range) == (0, 1, color_range)

    actual_audio, expected_audio = video_files.read_audio(output), video_files.read_audio(source)
    if suffix == "webm":
        assert len(actual_audio) == pytest.approx(len(expected_audio), abs=2000)
        assert np.fft.rfftfreq(20_000, 1 / 48_000)[np.abs(np.fft.rfft(actual_audio, 20_000)).argmax()] == pytest.approx(
            440, abs=3
        )
    else:
        np.testing.assert_array_equal(actual_audio, expected_audio)


def test_every_form_of_depth_gives_maps_of_sequence(predict, frames, frame_directory, tmp_path):
    rgb_frames, depth_frames, _ = zip(*frames, strict=True)
    source = video_files.write_clip(tmp_path / "rgb.mkv", rgb_frames, codec="ffv1", pixel_format="bgr0")
    depth_video = video_files.write_clip(tmp_path / "depth.mkv", depth_frames, codec="ffv1", pixel_format="gray16le")
    assert predict(frame_directory, "-o", tmp_path / "expected", "--sequence").status == 0
    expected = [helpers.read_image(tmp_path / f"expected/{5 * index}.png") for index in range(len(frames))]
    assert np.ptp(expected) > 100

    for depth in (frame_directory, depth_video):
        assert predict(source, depth, "-o", tmp_path / "actual").status == 0
        np.testing.assert_array_equal([helpers.read_image(x) for x in sorted(tmp_path.glob("actual/*.png"))], expected)
    assert predict(frame_directory, "-o", tmp_path / "maps.mp4", "--fps", "25/2").status == 0
    actual, times = video_files.read_frames(tmp_path / "maps.mp4")
    assert np.abs(np.array(actual)[..., 1] - expected).mean() < 2
    np.testing.assert_allclose(times, np.arange(len(frames)) * 0.08)


@pytest.mark.parametrize("suffix", ["webm", "mov"])
def test_cutout_has_alpha_of_image_cutouts(predict, frame_directory, tmp_path, suffix):
    assert predict(frame_directory, "-o", tmp_path / "expected", "--sequence", "--effect", "cutout").status == 0
    assert predict(frame_directory, "-o", tmp_path / f"out.{suffix}", "--effect", "cutout").status == 0
    expected = helpers.read_image(tmp_path / "expected/25.png")[..., [2, 1, 0, 3]]
    assert 10 < expected[..., 3].mean() < 200
    assert np.abs(video_files.read_frames(tmp_path / f"out.{suffix}", "rgba")[0][-1] - expected).mean((0, 1)).max() < 3


@pytest.mark.parametrize("flags", [["--effect=mask"], ["--effect=blur"], ["--background=red"], ["--template"]])
def test_effect_is_written_as_video(predict, clip, tmp_path, flags):
    is_cover = flags == ["--template"]
    if is_cover:
        flags = [*flags, tmp_path / "template.png"]
        cv2.imwrite(str(flags[1]), np.zeros((51, 33, 3), np.uint8))
    assert predict(clip, "-o", tmp_path / "out.mp4", *flags).status == 0
    assert np.shape(video_files.read_frames(tmp_path / "out.mp4")[0]) == (6, *((51, 33) if is_cover else (120, 160)), 3)


def test_hdr_clip_is_converted_to_srgb(predict, tmp_path):
    reference_white = np.full((32, 32, 3), 191, np.uint8)  # 75 % of HLG's signal range.
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 18, "pixel_format": "yuv420p10le"}
    source = video_files.write_clip(tmp_path / "hdr.mov", [reference_white] * 2, **tags)
    assert predict(source, "-o", tmp_path / "out.mp4", "--effect=blur").status == 0
    assert np.min(video_files.read_frames(tmp_path / "out.mp4")[0]) > 245


def test_invalid_input_is_rejected_before_model_is_loaded(run_cli, clip, frame_directory, tmp_path, monkeypatch):
    monkeypatch.delattr("stenet_jax.inference.predictor.load")
    output = tmp_path / "out.mp4"
    (frame_directory / "25_depth.png").unlink()
    (tmp_path / "text.mp4").write_text("not a video")
    long_clip = video_files.write_clip(tmp_path / "long.mkv", [sample_inputs.make_scene(x)[0] for x in range(60)])
    long_clip.write_bytes(long_clip.read_bytes()[: long_clip.stat().st_size // 2])
    for arguments, fragments in [
        ((clip, "-o", output, "--effect=cutout"), ["transparency", ".webm", "ProRes"]),
        ((clip, frame_directory, "-o", output), ["6 frames", "has 5"]),
        ((clip, clip, "-o", output), ["yuv420p", "16-bit"]),
        ((frame_directory, "-o", output), ["25.png has no depth"]),
        ((tmp_path / "text.mp4", "-o", output), ["text.mp4", "not a video"]),
        ((long_clip, "-o", output), ["truncated"]),
        ((clip, "-o", clip, "--overwrite"), ["one of the inputs"]),
        ((clip, "-o", tmp_path / "text.mp4"), ["--overwrite"]),
        ((clip, "-o", tmp_path / "out.png"), ["one frame"]),
        ((clip, "-o", output, "--effect=objects"), [".json"]),
        ((clip, "-o", output, "--fps=5"), ["timestamps"]),
    ]:
        assert run_cli("predict", *arguments).has_error(*fragments)
    assert not output.exists()


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_interrupted_run_leaves_previous_output_and_no_other_file(predict, clip, tmp_path, monkeypatch, error):
    output = tmp_path / "videos/out.mp4"
    assert predict(clip, "-o", output).status == 0
    files = {path: path.read_bytes() for path in output.parent.rglob("*") if path.is_file()}
    outcomes = [np.zeros((120, 160), np.uint8)] * 4 + [error] * 2
    monkeypatch.setattr(effects, "mask", mock.Mock(side_effect=outcomes))
    assert predict(clip, "-o", output, "--effect=mask").status in (1, 130)
    assert {path: path.read_bytes() for path in output.parent.rglob("*") if path.is_file()} == files


def test_objects_and_points_describe_same_subject(predict, model, frames, frame_directory, tmp_path):
    pair = frame_directory / "0.png", frame_directory / "0_depth.png"
    assert predict(*pair, "-o", tmp_path / "objects.json", "--effect=objects", INTRINSICS_FLAG).err == ""
    assert predict(*pair, "-o", tmp_path / "subject.ply", "--effect=points", INTRINSICS_FLAG).err == ""
    objects = json.loads((tmp_path / "objects.json").read_text())["objects"]
    assert list(objects[0]) == ["id", "box", "area", "confidence", "centroid", "extent"]

    vertices = trimesh.load(tmp_path / "subject.ply").metadata["_ply_raw"]["vertex"]["data"]
    x, y, z = (vertices[axis] for axis in "xyz")
    is_first = vertices["object_id"] == 1
    np.testing.assert_allclose([axis[is_first].mean() for axis in (x, y, z)], objects[0]["centroid"], atol=1e-4)
    pixels = np.rint([150 * y / z + 59.5, 150 * x / z + 79.5]).astype(int)
    rgb, depth, _ = frames[0]
    np.testing.assert_allclose(z, depth[*pixels] / 1000, rtol=1e-6)
    np.testing.assert_array_equal(np.transpose([vertices[name] for name in ("red", "green", "blue")]), rgb[*pixels])

    result = predict(*pair, "-o", tmp_path / "objects.json", "--effect=objects", INTRINSICS_FLAG, "--near=bright")
    assert result.err.count("\n") == 1 and "disparity" in result.err
    assert json.loads((tmp_path / "objects.json").read_text())["objects"][0]["centroid"] is None
    assert predict(pair[0], "-o", tmp_path / "other.ply", "--effect=points", INTRINSICS_FLAG).has_error("no depth")
    assert predict(*pair, "-o", tmp_path / "other.ply", "--effect=points").has_error("--intrinsics")


def test_objects_of_sequence_go_to_one_file_or_to_directory(predict, frame_directory, tmp_path):
    assert predict(frame_directory, "-o", tmp_path / "all.json", "--effect=objects").err.count("--intrinsics") == 1
    assert predict(frame_directory, "-o", tmp_path / "each", "--effect=objects", "--sequence").status == 0
    entries = json.loads((tmp_path / "all.json").read_text())["frames"]
    assert [entry["objects"][0]["id"] for entry in entries] == [1] * 6
    for entry in entries:
        assert json.loads((tmp_path / f"each/{entry['frame']}.json").read_text())["objects"] == entry["objects"]
