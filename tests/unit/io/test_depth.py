"""Depth normalisation with holes, outliers and sentinel values."""

import numpy as np
import pytest

from stenet_jax.io.depth import MAX_DEPTH_VALUE, normalise_depth
from tests.sample_inputs import make_ball_scene


def fill_top_rows(depth, row_count, value):
    return np.where(np.arange(len(depth))[:, None] < row_count, value, depth).astype(np.float32)


def keep_random_pixels(depth, rng, fraction, fill_value=0):
    return np.where(rng.random(depth.shape) < fraction, depth, fill_value)


def keep_scan_lines(depth):
    return np.where(np.arange(len(depth))[:, None] % 6 == 0, depth, 0)


CORRUPTIONS = {
    "5 % of the pixels": lambda depth, rng: keep_random_pixels(depth, rng, 0.05),
    "0.5 % of the pixels": lambda depth, rng: np.uint16(keep_random_pixels(1000 * depth, rng, 0.005)),
    "half of the pixels": lambda depth, rng: keep_random_pixels(depth, rng, 0.5, fill_value=np.nan),
    "scan lines below a gap": lambda depth, rng: fill_top_rows(keep_scan_lines(depth), 30, 0),
    "samples among -1": lambda depth, rng: keep_random_pixels(depth, rng, 0.05, fill_value=-1),
    "sky": lambda depth, rng: fill_top_rows(depth, 30, 1000),
    "near sky": lambda depth, rng: fill_top_rows(depth, 30, 65.535),
    "noisy sky": lambda depth, rng: fill_top_rows(depth, 30, rng.uniform(150, 300, depth.shape)),
    "-9999": lambda depth, rng: fill_top_rows(depth, 30, -9999),
    "-1 and 1e10": lambda depth, rng: fill_top_rows(fill_top_rows(depth, 30, -1), 15, 1e10),
    "65535 as a float": lambda depth, rng: fill_top_rows(1000 * depth, 30, 65535),
}


@pytest.mark.parametrize("polarity", ["auto", "dark"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_sparse_samples_sky_and_sentinels_do_not_change_valid_depth(corruption, polarity):
    depth, _ = make_ball_scene()
    corrupted = CORRUPTIONS[corruption](depth, np.random.default_rng(0))
    actual = normalise_depth(corrupted, polarity) / MAX_DEPTH_VALUE
    expected = normalise_depth(depth, polarity) / MAX_DEPTH_VALUE
    assert np.abs(actual - expected)[30:].mean() < 0.06
    assert actual[:20].mean() < 0.15


def test_hole_is_filled_with_farthest_boundary_value():
    depth = np.tile(np.linspace(3000, 2000, 100)[:, None], 100)
    depth[40:60, 40:60] = 1000  # An object.
    depth[40:60, 60:64] = 0  # Its occlusion shadow.
    normalised = normalise_depth(depth, "dark")
    assert (normalised[40:60, 60:64] == normalised[39, 0]).all()


@pytest.mark.parametrize("object_size", [6, 20, 40])
def test_small_object_in_front_of_flat_wall_is_not_outlier(object_size):
    depth = 3000 + np.random.default_rng(0).normal(0, 5, (480, 640))
    object_region = np.s_[200 : 200 + object_size, 300 : 300 + object_size]
    depth[object_region] -= 2000
    assert normalise_depth(depth, "dark")[object_region].min() > 0.95 * MAX_DEPTH_VALUE


def test_sentinel_rows_do_not_compress_depth_range():
    depth = np.tile(np.linspace(3000, 2000, 640), (480, 1))
    with_sentinels = depth.copy()
    with_sentinels[:10] = 1e9
    actual = normalise_depth(with_sentinels, "dark")
    expected = normalise_depth(depth, "dark")
    np.testing.assert_allclose(actual[10:], expected[10:], atol=300)


def test_large_disparity_of_subject_is_not_treated_as_sky():
    depth, ball = make_ball_scene()
    disparity = np.where(ball, 60 * depth, 5 - depth)
    expected = (disparity - 1) / (disparity.max() - 1)
    np.testing.assert_allclose(normalise_depth(disparity) / MAX_DEPTH_VALUE, expected, atol=0.01)
