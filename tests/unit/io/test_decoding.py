"""Arrays, channels, alpha and colour encodings."""

import numpy as np
import OpenImageIO
import pillow_heif
import pytest
import tifffile
from PIL import Image

from stenet_jax import InputError
from stenet_jax.io import decoding, images
from tests.sample_inputs import linearise_srgb

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (12, 16, 3), np.uint8)
DEPTH = RNG.integers(300, 5000, (12, 16)).astype(np.uint16)


def write_exr(path, *parts):
    """Writes an EXR file whose `parts` are each {channel name: values}, and returns `path`."""
    specs = [OpenImageIO.ImageSpec(16, 12, len(channels), "float") for channels in parts]
    for spec, channels in zip(specs, parts, strict=True):
        spec.channelnames = tuple(channels)
    writer = OpenImageIO.ImageOutput.create(str(path))
    assert writer.open(str(path), specs)
    for index, channels in enumerate(parts):
        assert index == 0 or writer.open(str(path), specs[index], "AppendSubimage")
        assert writer.write_image(np.dstack(list(channels.values())).astype(np.float32))
    writer.close()
    return path


def make_layer(prefix, components, values):
    return {prefix + component: values[..., index] for index, component in enumerate(components)}


@pytest.mark.parametrize("shape", [(1, 12, 16), (1, 1, 12, 16), (1, 12, 16, 1)])
def test_leading_axes_of_length_one_are_dropped(tmp_path, shape):
    np.save(tmp_path / "depth.npy", DEPTH.reshape(shape))
    np.savez_compressed(tmp_path / "depth.npz", DEPTH.reshape(shape))
    for source in (DEPTH.reshape(shape), tmp_path / "depth.npy", tmp_path / "depth.npz"):
        np.testing.assert_array_equal(images.read_depth(source).pixels, DEPTH)


def test_npz_with_several_arrays_needs_one_named_depth(tmp_path):
    np.savez(tmp_path / "named.npz", intrinsics=np.eye(3), depth=DEPTH)
    np.testing.assert_array_equal(images.read_depth(tmp_path / "named.npz").pixels, DEPTH)
    np.savez(tmp_path / "unnamed.npz", left=DEPTH, right=DEPTH)
    with pytest.raises(InputError, match=r"\[left, right\]"):
        images.read_depth(tmp_path / "unnamed.npz")


def test_npz_is_checked_before_it_is_read(tmp_path, monkeypatch):
    np.savez(tmp_path / "pickled.npz", np.array([[{}, {}]]))
    with pytest.raises(InputError, match=r"pickled\.npz"):
        images.read_depth(tmp_path / "pickled.npz")
    np.savez(tmp_path / "large.npz", DEPTH[None, None])
    monkeypatch.setattr(decoding, "MAX_PIXELS", DEPTH.size - 1)
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(InputError, match="over the limit"):
        images.read_depth(tmp_path / "large.npz")


@pytest.mark.parametrize("divisor", [5, 16, 40])
def test_dark_16_bit_image_equals_its_8_bit_version(divisor):
    dark = RGB // divisor
    for pixels in (dark, dark[..., 0]):
        actual = images.read_rgb_image(pixels * np.uint16(257)).pixels
        np.testing.assert_array_equal(actual, images.read_rgb_image(pixels).pixels)
    sensor_values = dark * np.uint16(257) + RNG.integers(0, 100, RGB.shape, np.uint16)
    np.testing.assert_array_equal(images.read_rgb_image(sensor_values).pixels, dark)


def test_depth_given_as_rgb_image_is_rejected():
    with pytest.raises(InputError, match="or depth"):
        images.read_rgb_image(DEPTH)


def test_depth_with_data_in_alpha_is_rejected(tmp_path):
    two_bytes = np.dstack([DEPTH & 255, DEPTH >> 8]).astype(np.uint8)
    Image.fromarray(two_bytes).save(tmp_path / "depth.png")
    for source in (two_bytes, two_bytes[..., ::-1], tmp_path / "depth.png", Image.fromarray(two_bytes)):
        with pytest.raises(InputError, match="alpha channel"):
            images.read_depth(source)


def test_transparent_depth_is_read_as_hole():
    is_valid = DEPTH > 1000
    actual = images.read_depth(np.dstack([DEPTH, is_valid * np.uint16(65535)])).pixels
    np.testing.assert_array_equal(actual, np.where(is_valid, DEPTH, 0))


@pytest.mark.parametrize("is_multipart", [False, True])
@pytest.mark.parametrize("depth_name", ["ViewLayer.Depth.Z", "Depth.V", "depth", "Z"])
def test_exr_channels_are_selected_by_name(tmp_path, depth_name, is_multipart):
    layers = [
        make_layer("ViewLayer.Albedo.", "RGB", RNG.random(RGB.shape)),
        make_layer("ViewLayer.Denoising Normal.", "XYZ", RNG.random(RGB.shape)),
        make_layer("ViewLayer.Combined.", "RGB", linearise_srgb(RGB)),
        {depth_name: DEPTH},
    ]
    parts = layers if is_multipart else [{name: values for layer in layers for name, values in layer.items()}]
    path = write_exr(tmp_path / "render.exr", *parts)
    np.testing.assert_array_equal(images.read_depth(path).pixels, DEPTH)
    np.testing.assert_array_equal(images.read_rgb_image(path).pixels, RGB)


def test_exr_without_depth_channel_names_its_channels(tmp_path):
    channels = make_layer("", "RGB", RGB) | make_layer("Normal.", "XYZ", RGB)
    with pytest.raises(InputError, match=r"no unique depth .*Normal\.Z"):
        images.read_depth(write_exr(tmp_path / "render.exr", channels))


def test_premultiplied_alpha_is_divided_out(tmp_path):
    alpha = RNG.integers(64, 256, (12, 16, 1), np.uint8)
    write_exr(tmp_path / "a.exr", make_layer("", "RGBA", np.dstack([linearise_srgb(RGB) * alpha, alpha]) / 255))
    premultiplied = np.rint(np.dstack([RGB * (alpha / 255), alpha]) * 257).astype(np.uint16)
    tifffile.imwrite(tmp_path / "associated.tif", premultiplied, photometric="rgb", extrasamples=["assocalpha"])
    tifffile.imwrite(tmp_path / "straight.tif", np.dstack([RGB, alpha]), photometric="rgb", extrasamples=["unassalpha"])
    for name in ("a.exr", "associated.tif", "straight.tif"):
        image = images.read_rgb_image(tmp_path / name)
        np.testing.assert_array_equal(image.pixels, RGB)
        np.testing.assert_array_equal(image.alpha, alpha[..., 0])


@pytest.mark.parametrize(
    ("primaries", "transfer", "colour_space", "white_level"),
    [(1, 13, "srgb_rec709_display", 1), (12, 13, "srgb_p3d65_display", 1), (9, 16, "pq_rec2020_display", 2.03)],
)
def test_heic_nclx_colours_match_opencolorio(tmp_path, primaries, transfer, colour_space, white_level):
    expected = np.full((64, 64, 3), (220, 90, 60), np.uint8)
    linear_rgb = OpenImageIO.ImageBuf(np.float32(white_level * linearise_srgb(expected)))
    stored = OpenImageIO.ImageBufAlgo.colorconvert(linear_rgb, "lin_rec709_display", colour_space)
    assert not stored.has_error, stored.geterror()
    pillow_heif.from_pillow(Image.fromarray(stored.get_pixels(OpenImageIO.UINT8))).save(
        tmp_path / "a.heic", quality=-1, color_primaries=primaries, transfer_characteristics=transfer
    )
    np.testing.assert_allclose(images.read_rgb_image(tmp_path / "a.heic").pixels, expected.astype(int), atol=5)


def test_heic_depth_has_no_row_padding():
    levels = RNG.integers(0, 256, (20, 29), np.uint8)
    padded_rows = np.pad(levels, [(0, 0), (0, 64 - 29)])
    depth_image = pillow_heif.HeifDepthImage.__new__(pillow_heif.HeifDepthImage)
    decoded = pillow_heif.from_bytes("L", (29, 20), padded_rows.tobytes(), stride=64)[0]
    vars(depth_image).update(vars(decoded), info={"metadata": {"representation_type": 1}})
    assert np.asarray(depth_image).shape == (20, 64)
    portrait = Image.new("RGB", (58, 40))
    portrait.info["depth_images"] = [depth_image]
    np.testing.assert_array_equal(images.read_rgb_image(portrait).depth.pixels, levels + 1.0)
