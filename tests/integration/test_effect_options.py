"""The effect and subject selection options of `stenet predict`."""

import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from stenet_jax import effects
from tests import helpers
from tests.sample_inputs import make_scene

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Red and blue are swapped, so that the error from a lost profile is far larger than rounding.
SWAPPED_PROFILE = SRGB_PROFILE.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")


def read_as_srgb(path):
    image = Image.open(path)
    profile = image.info.get("icc_profile", SRGB_PROFILE)
    return np.array(ImageCms.profileToProfile(image, io.BytesIO(profile), io.BytesIO(SRGB_PROFILE)))


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "bmp"])
def test_background_effect_preserves_colours_with_icc_profile(predict, tmp_path, suffix):
    rgb, depth, mask = make_scene(0)
    Image.fromarray(rgb).save(tmp_path / "a.png", icc_profile=SWAPPED_PROFILE)
    np.save(tmp_path / "d.npy", depth)
    output = tmp_path / f"out.{suffix}"
    assert predict(tmp_path / "a.png", tmp_path / "d.npy", "-o", output, "--background", "red").status == 0
    actual = read_as_srgb(output)
    np.testing.assert_allclose(np.median(actual[mask == 0], 0), (255, 0, 0), atol=4)
    np.testing.assert_allclose(np.median(actual[mask > 0], 0), np.median(rgb[mask > 0], 0)[::-1], atol=6)


@pytest.mark.parametrize("effect", ["mask", "overlay", "cutout", "background", "blur", "cover"])
def test_command_effect_equals_python_effect(predict, model, tmp_path, effect):
    helpers.write_dataset(tmp_path, "ab", (96, 128))
    rgb_path = tmp_path / "RGB/a.png"
    depth_path = tmp_path / "depth/a.png"
    background_path = tmp_path / "RGB/b.png"
    saliency = model(rgb_path, depth_path)
    flags, arguments = {
        "mask": (["--effect", "mask"], [saliency]),
        "overlay": (["--effect", "overlay"], [rgb_path, saliency]),
        "cutout": (["--effect", "cutout"], [rgb_path, saliency]),
        "background": (["--background", background_path], [rgb_path, saliency, background_path]),
        "blur": (["--effect", "blur"], [rgb_path, saliency, depth_path]),
        "cover": (["--template", background_path], [rgb_path, saliency, background_path]),
    }[effect]

    assert predict(rgb_path, depth_path, "-o", tmp_path / "out.png", *flags).status == 0
    actual = np.array(Image.open(tmp_path / "out.png"), int)
    expected = getattr(effects, effect)(*arguments)
    assert np.abs(actual - expected).mean() < 0.1


def test_keep_option_equals_select_and_reports_out_of_bounds_point(predict, model, tmp_path):
    data = helpers.write_dataset(tmp_path / "data", "a")
    output = tmp_path / "out"
    saliency = model(data / "RGB/a.png", data / "depth/a.png")
    y, x = np.unravel_index(saliency.argmax(), (48, 64))

    assert predict(data, "-o", output, "--effect", "mask").status == 0
    assert predict(data, "-o", output, "--effect", "mask", "--keep", f"{x},{y}", "--threshold", ".9").status == 0
    expected = effects.mask(effects.select(saliency, (x, y), threshold=0.9))
    np.testing.assert_array_equal(helpers.read_image(output / "a.png"), expected)

    result = predict(data, "-o", output, "--keep", "640,480")
    assert result.status == 1
    assert "a.png: keep is" in result.err
