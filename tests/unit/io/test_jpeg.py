import functools
import io

import numpy as np
import pytest
from PIL import Image

from stenet_jax import InputError
from stenet_jax.data.synthetic import shapes
from stenet_jax.io import embedded_depth, images, preprocess
from stenet_jax.utils.files import Path
from tests import phone_files

RGB = shapes.draw_scene(np.random.default_rng(0), (96, 128))[0]
# The subject fills most of the image at the nearest level, which Google stores as 0. The background has a ramp.
DISPARITY = np.tile(np.linspace(0, 120, 64).astype(np.uint8), (48, 1))
DISPARITY[:40, 8:56] = 255
PORTRAIT_BUILDERS = {
    "apple": phone_files.make_apple_portrait,
    "pixel": phone_files.make_pixel_portrait,
    "pixel with unlisted data": functools.partial(phone_files.make_pixel_portrait, gap=b"debug data"),
    "dynamic depth": phone_files.make_dynamic_depth,
    "gdepth": phone_files.make_gdepth,
}


@pytest.fixture
def write_jpeg(tmp_path):
    def write_content(content):
        (tmp_path / "image.jpg").write_bytes(content)
        return Path(tmp_path / "image.jpg")

    return write_content


def decode_with_pillow(content):
    return np.asarray(Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("gain", [0.3, 1])
def test_ultra_hdr_gives_sdr_image(write_jpeg, gain):
    content = phone_files.make_ultra_hdr(np.uint8(gain * RGB))
    image = images.read_rgb_image(write_jpeg(content))
    np.testing.assert_array_equal(image.pixels, decode_with_pillow(content))
    assert image.depth is None
    assert not embedded_depth.has_embedded_depth(write_jpeg(content))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(None, 0), (3, 2), (6, 3)])
@pytest.mark.parametrize("container", PORTRAIT_BUILDERS)
def test_portrait_gives_oriented_depth_with_declared_polarity(write_jpeg, container, orientation, quarter_turns):
    path = write_jpeg(PORTRAIT_BUILDERS[container](RGB, DISPARITY, orientation))
    assert embedded_depth.has_embedded_depth(path)
    with Image.open(path) as pillow_image:
        for source in (path, pillow_image, pillow_image):
            depth = preprocess.read_example(source).depth / 257
            assert np.abs(depth - np.rot90(DISPARITY, quarter_turns)).mean() < 2


@pytest.mark.parametrize("container", ["apple", "pixel", "dynamic depth"])
def test_portrait_without_appended_images_is_read_without_depth(write_jpeg, container, caplog):
    content = PORTRAIT_BUILDERS[container](RGB, DISPARITY)
    path = write_jpeg(content[: content.index(b"\xff\xd9\xff\xd8") + 2])
    image = images.read_rgb_image(path)
    np.testing.assert_array_equal(image.pixels, decode_with_pillow(phone_files.encode_image(RGB)))
    assert image.depth is None
    assert not embedded_depth.has_embedded_depth(path)
    assert ("embedded depth cannot be read" in caplog.text) == (container != "apple")


def test_depth_of_cropped_portrait_is_skipped_with_warning(write_jpeg, caplog):
    assert preprocess.read_example(write_jpeg(phone_files.make_pixel_portrait(RGB[:, :64], DISPARITY))).depth is None
    assert "it is 64x48, and the image is 64x96" in caplog.text


@pytest.mark.parametrize("is_progressive", [False, True])
@pytest.mark.parametrize("padding", [b"", bytes(2), bytes(64)])
def test_missing_end_marker_changes_no_pixel(write_jpeg, is_progressive, padding):
    for quality in range(40, 100, 3):  # Varies the last bytes of the scan data.
        content = phone_files.encode_image(RGB, quality=quality, progressive=is_progressive)
        actual = images.read_rgb_image(write_jpeg(content[:-2] + padding)).pixels
        np.testing.assert_array_equal(actual, decode_with_pillow(content))


@pytest.mark.parametrize("is_progressive", [False, True])
@pytest.mark.parametrize("fill", [b"", b"\0", b"\xff"])
def test_missing_scan_data_is_rejected(write_jpeg, is_progressive, fill):
    for quality in (50, 75, 95):
        content = phone_files.encode_image(RGB, quality=quality, progressive=is_progressive)
        for kept_size in (30, len(content) // 2, content.rindex(b"\xff\xda"), len(content) - 20):
            with pytest.raises(InputError, match="truncated"):
                images.read_rgb_image(write_jpeg(content[:kept_size] + fill * (len(content) - kept_size)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "near_point", "far_point"),
    [
        ("iphone-portrait-mug.jpg", (288, 422), (100, 540)),
        ("pixel-portrait-rebuilt.jpg", (450, 320), (100, 320)),
        ("ultra-hdr-pixel-6-pro.jpg", None, None),
    ],
)
def test_real_phone_files(real_data, name, near_point, far_point):
    path = real_data / "cameras" / name
    example = preprocess.read_example(path)
    np.testing.assert_array_equal(example.rgb, decode_with_pillow(path.read_bytes()))
    if near_point:
        assert example.depth[near_point] > int(example.depth[far_point]) + 20_000
    else:
        assert example.depth is None
