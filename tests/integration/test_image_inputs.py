"""`stenet predict` on RGB images in each format and orientation, and on invalid files."""

import struct
import zlib

import jax
import numpy as np
import pytest
from PIL import Image

from stenet_jax.io import images, preprocess
from tests.integration.harness import PredictionHarness
from tests.sample_inputs import assert_images_close, write_oriented_image


@pytest.fixture
def prediction_harness(predict, tmp_path):
    return PredictionHarness(predict, tmp_path)


def write_png_header(path, size):
    """Writes a PNG file that declares `size` x `size` pixels but contains none."""

    def make_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    chunks = [
        make_chunk(b"IHDR", struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)),
        make_chunk(b"IDAT", zlib.compress(b"0")),
        make_chunk(b"IEND", b""),
    ]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return path


@pytest.mark.parametrize(
    ("file_name", "mode", "save_options", "tolerance"),
    [
        ("a.BMP", "RGB", {}, 0),
        ("a.tiff", "RGB", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.JPG", "RGB", {"quality": 98}, 1),
        ("a.PNG", "RGBA", {}, 0),
        ("a.tif", "CMYK", {}, 0),
        ("a.jpeg", "CMYK", {"quality": 98}, 2),
        ("a.png", "L", {}, 0),
        ("a.png", "LA", {}, 0),
        ("a.png", "P", {}, 0),
        ("a.bmp", "P", {}, 0),
        ("a.gif", "P", {}, 0),
        ("a.tga", "RGB", {}, 0),
        ("a.jp2", "RGB", {}, 0),
        ("a.jfif", "RGB", {"quality": 98}, 1),
        ("a.avif", "RGB", {"quality": 98}, 1),
    ],
)
def test_image_format_decodes_like_pillow(prediction_harness, tmp_path, file_name, mode, save_options, tolerance):
    path = tmp_path / file_name
    Image.fromarray(prediction_harness.rgb).convert(mode).save(path, **save_options)
    expected_rgb = np.array(Image.open(path).convert("RGB"))
    assert np.abs(images.read_rgb_image(path).pixels - expected_rgb.astype(int)).max() <= tolerance
    png_path = prediction_harness.write_file("decoded.png", expected_rgb[..., ::-1])
    assert_images_close(prediction_harness.predict_map(path), prediction_harness.predict_map(png_path), tolerance)


@pytest.mark.parametrize("file_name", ["16-bit.png", "16-bit.tiff"])
def test_16_bit_image_matches_baseline(prediction_harness, file_name):
    path = prediction_harness.write_file(file_name, prediction_harness.rgb[..., ::-1] * np.uint16(257))
    prediction_harness.assert_matches_baseline(rgb=path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_baseline(prediction_harness, tmp_path, orientation):
    rgb = prediction_harness.rgb
    depth = prediction_harness.depth
    rgb_path = write_oriented_image(tmp_path / "rotated.png", rgb, orientation)
    for file_name in ("tagged.png", "tagged.tiff"):
        tagged_depth_path = write_oriented_image(tmp_path / file_name, depth, orientation)
        prediction_harness.assert_matches_baseline(rgb_path, tagged_depth_path)

    # These orientations keep the aspect ratio, so the shape of untagged depth does not determine its orientation.
    is_ambiguous = orientation in (2, 3, 4)
    untagged_depth_path = write_oriented_image(tmp_path / "stored.png", depth, orientation, is_tagged=False)
    if is_ambiguous:
        assert prediction_harness.run_predict(rgb_path, untagged_depth_path).has_error("--untagged", rgb_path.name)
    prediction_harness.assert_matches_baseline(rgb_path, flags=["--untagged", "upright"] if is_ambiguous else [])

    flags = ["--untagged", "stored"] if is_ambiguous else []
    for file_name, tolerance in [("rotated.png", 0), ("rotated.tiff", 0), ("rotated.jpg", 3)]:
        rgb_path = write_oriented_image(tmp_path / file_name, rgb, orientation)
        prediction_harness.assert_matches_baseline(rgb_path, untagged_depth_path, flags, max_mean_error=tolerance)


def test_rotated_square_image_requires_untagged_option(prediction_harness, tmp_path):
    rgb_path = write_oriented_image(tmp_path / "square.png", prediction_harness.rgb[:200, :200], orientation=6)
    depth_path = prediction_harness.write_file("square_depth.png", prediction_harness.depth[:200, :200])
    assert prediction_harness.run_predict(rgb_path, depth_path).has_error("--untagged")


def test_embedded_depth_is_rotated_with_heic_image(real_data, predict, tmp_path):
    original_path = real_data / "cameras/iphone-portrait.heic"
    rotated_path = tmp_path / "rotated.heic"
    rotated_path.write_bytes(original_path.read_bytes().replace(b"irot\0", b"irot\3"))
    original = preprocess.RawRGBDPair.from_sources(original_path, None)
    rotated = preprocess.RawRGBDPair.from_sources(rotated_path, None)
    np.testing.assert_array_equal(rotated.image.pixels, np.rot90(original.image.pixels, 3))
    np.testing.assert_array_equal(rotated.depth, np.rot90(original.depth, 3))

    result = predict(rotated_path, "-o", tmp_path / "map.png")
    assert result.status == 0
    assert "the depth inside it, in which near is bright" in result.err


@pytest.mark.parametrize("size", [10_001, 60_000])
def test_oversized_image_is_rejected_from_header(prediction_harness, tmp_path, size):
    path = write_png_header(tmp_path / "huge.png", size)
    assert prediction_harness.run_predict(rgb=path).has_error("huge.png", "100 megapixels")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "bmp", "npy"])
@pytest.mark.parametrize("kept_fraction", [0, 0.6])
def test_truncated_or_empty_file_is_rejected(prediction_harness, suffix, kept_fraction):
    path = prediction_harness.write_file(f"partial.{suffix}", prediction_harness.rgb)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    assert prediction_harness.run_predict(rgb=path).has_error(path.name, "truncated")


def test_output_path_that_is_input_is_rejected(prediction_harness, predict, tmp_path):
    rgb_path = prediction_harness.rgb_path
    depth_path = prediction_harness.depth_path
    original_depth = depth_path.read_bytes()
    (tmp_path / "link.png").symlink_to(depth_path)
    for output in (rgb_path, tmp_path / "link.png", tmp_path):
        assert predict(rgb_path, depth_path, "-o", output).has_error("one of the inputs")
    assert predict(tmp_path, "-o", tmp_path).has_error("one of the inputs")
    assert depth_path.read_bytes() == original_depth


def test_written_map_is_not_contrast_stretched(prediction_harness, model, monkeypatch):
    def lower_logit_bias(path, parameter):
        return parameter - 30 if "logit" in str(path) and "bias" in str(path) else parameter

    monkeypatch.setattr(model, "params", jax.tree.map_with_path(lower_logit_bias, model.params))
    assert prediction_harness.predict_map().max() < 10
