import io

import cv2
import numpy as np
import pytest
from PIL import Image

from stenet_jax import InputError
from stenet_jax.data.synthetic import shapes
from stenet_jax.io import masks
from tests.sample_inputs import make_ball_scene

ROWS, COLUMNS = np.mgrid[:120, :160]
FIRST = np.hypot(ROWS - 60, COLUMNS - 45) < 30
SECOND = np.hypot(ROWS - 50, COLUMNS - 120) < 20
LABELS = np.uint8(FIRST + 2 * SECOND)
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
MAROON = (128, 0, 0)
GREEN = (0, 128, 0)


def read_foreground(source, foreground=""):
    return masks.read_mask(source, foreground).pixels > 0


def compress_as_jpeg(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
    return np.asarray(Image.open(buffer))


ENCODINGS = {
    "lossless": lambda pixels: pixels,
    "antialiased": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1),
    "jpeg": compress_as_jpeg,
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("value", [255, 200, 100, WHITE, (255, 0, 0), MAROON, GREEN, (30, 144, 255)], ids=str)
def test_one_value_on_black_is_read(value, encoding):
    pixels = np.multiply.outer(FIRST, value).astype(np.uint8)
    error_fraction = np.mean(read_foreground(ENCODINGS[encoding](pixels)) != FIRST)
    assert error_fraction <= (0 if encoding == "lossless" else 0.005)


@pytest.mark.parametrize(
    ("value", "dtype"), [(1, "?"), (1, "u1"), (7, "u1"), (1001, "u2"), (2**25 + 1, "i4"), (1, "f4"), (255, "f8")]
)
def test_one_id_is_read_in_any_dtype(value, dtype):
    np.testing.assert_array_equal(read_foreground((value * FIRST).astype(dtype)), FIRST)
    assert not read_foreground(np.zeros((4, 1), dtype)).any()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "palette",
    [
        [WHITE, (255, 0, 0), WHITE],
        [MAROON, GREEN, MAROON],
        [BLACK, MAROON, GREEN],
        [BLACK, (255, 0, 0), (0, 0, 255)],
        [BLACK, WHITE, (255, 255, 0)],
        [0, 255, 85],
        [0, 100, 200],
        [0, 1, 2],
        [100, 255, 100],
    ],
    ids=str,
)
def test_several_labels_or_other_background_are_rejected(palette, encoding):
    with pytest.raises(InputError, match=r"several labels .*--foreground"):
        masks.read_mask(ENCODINGS[encoding](np.uint8(palette)[LABELS]))


def test_any_two_instance_ids_are_named_and_can_be_selected():
    rng = np.random.default_rng(0)
    id_pairs = [(254, 255), (1001, 2001), (2**25, 2**25 + 1)]
    id_pairs += [sorted(rng.choice(np.arange(1, limit), 2, replace=False)) for limit in (256, 65536) for _ in range(20)]
    for first_id, second_id in id_pairs:
        pixels = np.array([0, first_id, second_id], np.min_scalar_type(second_id))[LABELS]
        with pytest.raises(InputError, match=rf"\(0, {first_id}, {second_id}\)"):
            masks.read_mask(pixels)
        np.testing.assert_array_equal(read_foreground(pixels, str(first_id)), FIRST)
        for foreground in ("nonzero", f"{first_id}-{second_id}", f"{second_id}, {first_id}"):
            np.testing.assert_array_equal(read_foreground(pixels, foreground), FIRST | SECOND)


def test_many_instances_are_rejected():
    with pytest.raises(InputError, match="and 180 more"):
        masks.read_mask(np.uint8(ROWS // 10 * 16 + COLUMNS // 10))


def test_palette_mask_is_selected_by_index_or_colour(tmp_path):
    image = Image.fromarray(LABELS)
    image.putpalette([*WHITE, *MAROON, *GREEN])
    image.save(tmp_path / "mask.png")
    for source in (image, tmp_path / "mask.png"):
        with pytest.raises(InputError, match="1 = #800000"):
            masks.read_mask(source)
        for foreground, expected in {"2": SECOND, "#800000": FIRST, "nonzero": FIRST | SECOND}.items():
            np.testing.assert_array_equal(read_foreground(source, foreground), expected)
    np.testing.assert_array_equal(read_foreground(image.convert("RGB"), "#008000"), SECOND)
    with pytest.raises(InputError, match="no palette"):
        masks.read_mask(image.convert("RGB"), "1")


@pytest.mark.parametrize("position", [(0, 0), (60, 45), 0])
def test_few_transparent_pixels_do_not_replace_mask(position):
    rgba = np.uint8(255 * np.dstack([FIRST] * 3 + [np.ones_like(FIRST)]))
    rgba[..., 3][position] = 0
    np.testing.assert_array_equal(read_foreground(rgba), FIRST)


def test_cutout_is_read_from_alpha_unless_it_has_labels():
    alpha = np.uint8(255 * (FIRST | SECOND))
    rgb = np.random.default_rng(0).integers(0, 256, (*alpha.shape, 3), np.uint8)
    np.testing.assert_array_equal(read_foreground(np.dstack([rgb, alpha])), FIRST | SECOND)
    labelled = np.dstack([np.uint8([WHITE, MAROON, GREEN])[LABELS], alpha])
    with pytest.raises(InputError, match="several labels"):
        masks.read_mask(labelled)
    np.testing.assert_array_equal(read_foreground(labelled, "nonzero"), FIRST | SECOND)


def test_rgb_image_is_rejected_as_mask():
    with pytest.raises(InputError, match="several labels"):
        masks.read_mask(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))


@pytest.mark.parametrize("foreground", ["person", "5-1", "1,,2", "#fff", "-1"])
def test_malformed_foreground_is_rejected(foreground):
    with pytest.raises(InputError, match="foreground must be"):
        masks.read_mask(LABELS, foreground)


def test_almost_opaque_mask_is_not_read_as_cutout():
    _, _, mask = shapes.draw_scene(np.random.default_rng(0))
    rgba = np.dstack([mask, mask, mask, np.full_like(mask, 255)])
    rgba[0, 0, 3] = 254
    np.testing.assert_array_equal(masks.read_mask(rgba).pixels, mask)


@pytest.mark.parametrize("label", [1, 15, 100])
@pytest.mark.parametrize("colour", [None, MAROON, (192, 128, 128)])
def test_label_with_pascal_voc_border_is_rejected(tmp_path, label, colour):
    ball = np.uint8(make_ball_scene()[1])
    is_border = cv2.dilate(ball, np.ones((5, 5))) > ball
    image = Image.fromarray(np.where(is_border, 255, label * ball).astype(np.uint8))
    if colour:
        image.putpalette([*BLACK, *colour * 254, 224, 224, 192])
    image.save(tmp_path / "labels.png")
    with pytest.raises(InputError, match="several labels"):
        masks.read_mask(tmp_path / "labels.png")


def test_several_small_label_values_are_rejected():
    with pytest.raises(InputError, match="0 and 255"):
        masks.read_mask(np.arange(9, dtype=np.uint8).reshape(3, 3))


def test_soft_and_graded_masks_are_thresholded():
    ball = make_ball_scene()[1] * np.uint8(255)
    soft = cv2.GaussianBlur(ball, (0, 0), 9)
    np.testing.assert_array_equal(read_foreground(soft), soft > 128)
    graded = ball.copy()
    graded[:40, :100] = 85  # A less salient object, as in PASCAL-S.
    np.testing.assert_array_equal(read_foreground(graded, "129-255"), graded > 128)


def test_mask_in_alpha_channel_is_read():
    ball = make_ball_scene()[1] * np.uint8(255)
    zeros = np.zeros_like(ball)
    opaque_black = np.dstack([zeros, ball])
    translucent_red = np.dstack([np.full_like(ball, 255), zeros, zeros, ball // 2])
    for pixels in (opaque_black, translucent_red):
        for source in (pixels, Image.fromarray(pixels)):
            np.testing.assert_array_equal(masks.read_mask(source).pixels, ball)
