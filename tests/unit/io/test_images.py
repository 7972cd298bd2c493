"""File formats, bit depths and EXIF orientations of RGB images, depth maps and saliency maps."""

import cv2
import numpy as np
import OpenImageIO
import pytest
import tifffile
from PIL import Image

from stenet_jax import InputError
from stenet_jax.io import images, preprocess
from tests import sample_inputs


@pytest.fixture(scope="module")
def rgb():
    return sample_inputs.load_kinect_pair()[0]


@pytest.fixture(scope="module")
def depth():
    return sample_inputs.load_kinect_pair()[1]


def write_exr(path, channels, channel_names):
    pixels = np.float32(np.dstack(channels))
    spec = OpenImageIO.ImageSpec(pixels.shape[1], pixels.shape[0], len(channel_names), "float")
    spec.channelnames = tuple(channel_names)
    image = OpenImageIO.ImageBuf(spec)
    image.set_pixels(OpenImageIO.ROI.All, pixels)
    assert image.write(str(path))


def write_planar_tiff(path, rgb):
    planes = np.moveaxis(rgb * np.uint16(257), 2, 0)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")


def write_10_bit_ppm(path, rgb):
    height, width, _ = rgb.shape
    header = b"P6\n%d %d\n1023\n" % (width, height)
    path.write_bytes(header + np.rint(rgb / 255 * 1023).astype(">u2").tobytes())


RGB_WRITERS = {
    "planar.tif": write_planar_tiff,
    "big.tif": lambda path, rgb: tifffile.imwrite(path, rgb, bigtiff=True, tile=(64, 64)),
    "half.tif": lambda path, rgb: tifffile.imwrite(path, np.float16(rgb / 255), photometric="rgb"),
    "ten.ppm": write_10_bit_ppm,
    "linear.exr": lambda path, rgb: write_exr(path, [sample_inputs.linearise_srgb(rgb), 9 + rgb[..., 0]], "RGBZ"),
    "png.jpg": lambda path, rgb: Image.fromarray(rgb).save(path, "PNG"),
    "no-suffix": lambda path, rgb: Image.fromarray(rgb).save(path, "PNG"),
    "Größe?=1 \udcff.png": lambda path, rgb: Image.fromarray(rgb).save(path),
}
DEPTH_WRITERS = {
    "big.tif": lambda path, depth: tifffile.imwrite(path, depth, bigtiff=True),
    "half.tif": lambda path, depth: tifffile.imwrite(path, np.float16(depth)),
    "uint32.tif": lambda path, depth: tifffile.imwrite(path, np.uint32(depth)),
    "grey.exr": lambda path, depth: write_exr(path, [depth] * 3, "RGB"),
    "render.exr": lambda path, depth: write_exr(path, [depth % 3, depth % 5, depth % 7, depth], "RGBZ"),
}


@pytest.mark.parametrize("file_name", RGB_WRITERS, ids=ascii)
def test_uncommon_rgb_format_round_trips(rgb, tmp_path, file_name):
    RGB_WRITERS[file_name](tmp_path / file_name, rgb)
    np.testing.assert_array_equal(images.read_rgb_image(tmp_path / file_name).pixels, rgb)


@pytest.mark.parametrize("file_name", DEPTH_WRITERS)
def test_uncommon_depth_format_round_trips(depth, tmp_path, file_name):
    DEPTH_WRITERS[file_name](tmp_path / file_name, depth)
    np.testing.assert_allclose(images.read_depth(tmp_path / file_name).pixels, depth, rtol=1e-3)


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14])
def test_16_bit_image_with_unused_high_bits_is_rejected(rgb, bit_depth):
    with pytest.raises(InputError, match="fewer bits"):
        images.read_rgb_image(np.uint16(rgb) << (bit_depth - 8))


@pytest.mark.parametrize("file_name", ["depth.zip", "depth.mat", "image.dng", "clip.mp4"])
def test_unsupported_format_is_not_reported_as_corrupt(tmp_path, file_name):
    path = tmp_path / file_name
    if path.suffix == ".dng":
        tifffile.imwrite(path, np.zeros((8, 8), np.uint8))
    else:
        path.write_bytes(b"\0\0\0\x18ftypmp42" if path.suffix == ".mp4" else b"PK\3\4 and more")
    with pytest.raises(InputError, match="format that stenet does not read"):
        images.read_depth(path)


def test_multi_page_tiff_gives_first_page_with_warning(rgb, tmp_path, caplog):
    Image.fromarray(rgb).save(tmp_path / "two.tif", save_all=True, append_images=[Image.fromarray(~rgb)])
    np.testing.assert_array_equal(images.read_rgb_image(tmp_path / "two.tif").pixels, rgb)
    assert "two.tif contains several images" in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("suffix", "tolerance"), [("png", 0), ("tiff", 0), ("avif", 7), ("webp", 7), ("jpg", 7)])
def test_exif_orientation_is_applied_to_paths_and_pil_images(rgb, tmp_path, suffix, tolerance, orientation):
    expected = cv2.resize(rgb, (64, 48), interpolation=cv2.INTER_AREA)
    path = sample_inputs.write_oriented_image(tmp_path / f"rotated.{suffix}", expected, orientation)
    for source in (path, Image.open(path)):
        actual = images.read_rgb_image(source)
        assert (actual.orientation or 1) == orientation
        sample_inputs.assert_images_close(actual.pixels, expected, tolerance)


def test_read_map_keeps_16_bit_and_alpha_levels_and_rejects_heat_maps():
    _, ball = sample_inputs.make_ball_scene()
    expected = cv2.GaussianBlur(ball * np.uint8(255), (0, 0), 9)
    heat_map = cv2.applyColorMap(expected, cv2.COLORMAP_JET)
    for source in (np.uint16(expected), expected * np.uint16(257), np.dstack([heat_map, expected])):
        np.testing.assert_array_equal(images.read_map(source), expected)
    with pytest.raises(InputError, match="heat map"):
        images.read_map(heat_map)


def test_real_heic_and_exr_files_are_decoded(real_data):
    portrait = images.read_rgb_image(real_data / "cameras/iphone-portrait.heic")
    assert portrait.pixels.shape == (3024, 4032, 3)
    assert b"appl" in portrait.profile
    depth = images.read_depth(real_data / "cameras/d435-exr/000000123-opaque-depth-img.exr").pixels
    assert depth.shape == (720, 1280)
    assert depth.max() == pytest.approx(1.05, abs=0.01)


def test_embedded_depth_and_polarity_are_used_unless_overridden(real_data):
    portrait = images.read_rgb_image(real_data / "cameras/iphone-portrait.heic")
    assert portrait.depth.near == "bright"
    assert portrait.depth.pixels.min() > 0  # The farthest level is not a hole.
    depth = preprocess.read_example(portrait).depth
    assert depth[50, 500] < depth[400, 400] < depth[500, 760]  # The wall, the dog and the rim of its bed.

    inverted_portrait = portrait._replace(depth=portrait.depth._replace(near="dark"))
    expected = preprocess.read_example(portrait, near="dark").depth
    np.testing.assert_array_equal(preprocess.read_example(inverted_portrait).depth, expected)
    assert preprocess.read_example(portrait, np.arange(1, 13).reshape(3, 4)).depth.shape == (3, 4)
    np.testing.assert_array_equal(images.read_depth(portrait).pixels, portrait.depth.pixels)
