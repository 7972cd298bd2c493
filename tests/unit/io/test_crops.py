import numpy as np
import pytest

from stenet_jax.io import crops


def draw_boxes(boxes, size=200):
    saliency = np.zeros((size, size), np.float32)
    for top, left, bottom, right in boxes:
        saliency[top:bottom, left:right] = 1
    return saliency


@pytest.mark.parametrize(
    ("boxes", "expected_count"),
    [
        pytest.param([], 0, id="empty"),
        pytest.param([(5, 5, 7, 7)], 0, id="speck"),
        pytest.param([(10, 10, 190, 190)], 0, id="large subject"),
        pytest.param([(20, 20, 50, 50), (20, 55, 50, 85)], 1, id="adjacent subjects"),
        pytest.param([(20, 20, 50, 50), (150, 160, 180, 190)], 2, id="distant subjects"),
    ],
)
def test_crop_count(boxes, expected_count):
    assert len(crops.select_crops(draw_boxes(boxes), (600, 800, 3))) == expected_count


@pytest.mark.parametrize("seed", range(40))
def test_crops_contain_every_subject(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 185, (rng.integers(1, 4), 2))
    saliency = draw_boxes(np.hstack([corners, corners + rng.integers(12, 30, corners.shape)]))
    remainder = np.kron(saliency, np.ones((2, 3)))
    selected_crops = crops.select_crops(saliency, remainder.shape)
    for crop in selected_crops:
        assert all(0 <= span.start < span.stop <= length for span, length in zip(crop, remainder.shape, strict=True))
        remainder[crop] = 0
    assert not remainder.any() or (not selected_crops and len(corners) > 1)


def test_depth_of_another_size_is_cropped_at_image_coordinates_and_rescaled():
    depth = np.full((30, 40), 20_000, np.uint16)
    depth[10:20, 20:30] = 30_000
    actual = crops.crop_depth(depth, (120, 160, 3), np.s_[20:100, 60:140])
    expected = np.zeros((80, 80), bool)
    expected[20:60, 20:60] = True
    assert np.mean((actual > 2**15) != expected) < 0.002
    assert (actual.min(), actual.max()) == (0, 65535)
