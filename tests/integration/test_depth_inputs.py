"""`stenet predict` on depth maps in each format, unit and polarity, and on invalid or missing depth."""

import cv2
import numpy as np
import pytest

from stenet_jax.io import preprocess
from tests import helpers
from tests.integration.harness import PredictionHarness
from tests.sample_inputs import assert_images_close

DEPTH_ENCODINGS = {
    "metres.tiff": lambda depth: np.float32(depth / 1000),
    "float64.tiff": lambda depth: depth / 1000,
    "integers.tiff": lambda depth: depth,
    "metres.pfm": lambda depth: np.float32(depth / 1000),
    "three-channels.pfm": lambda depth: np.dstack([np.float32(depth)] * 3),
    "metres.npy": lambda depth: depth / 1000,
    "big-endian.npy": lambda depth: depth[..., None].astype(">i4"),
    "three-channels.png": lambda depth: np.dstack([depth] * 3),
    "inverse.png": lambda depth: depth.max() + 1 - depth,
    "negative.npy": lambda depth: -np.float32(depth),
}


@pytest.fixture
def prediction_harness(predict, tmp_path):
    return PredictionHarness(predict, tmp_path)


@pytest.mark.parametrize("file_name", DEPTH_ENCODINGS)
def test_depth_encoding_matches_baseline(prediction_harness, file_name):
    path = prediction_harness.write_file(file_name, DEPTH_ENCODINGS[file_name](prediction_harness.depth))
    prediction_harness.assert_matches_baseline(depth=path, max_mean_error=0.05)
    actual = preprocess.read_example(prediction_harness.rgb, path).depth
    expected = preprocess.read_example(prediction_harness.rgb, prediction_harness.depth).depth
    assert_images_close(actual, expected, max_mean_error=1)


def test_8_bit_depth_matches_baseline(prediction_harness):
    depth = cv2.normalize(prediction_harness.depth, None, 1, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    path = prediction_harness.write_file("8-bit.bmp", depth)
    prediction_harness.assert_matches_baseline(depth=path, max_mean_error=1)


def test_near_option_sets_polarity(prediction_harness):
    prediction_harness.assert_matches_baseline(flags=["--near", "dark"])
    inverted_depth_map = prediction_harness.predict_map(flags=["--near", "bright"])
    assert np.abs(inverted_depth_map - prediction_harness.baseline_map).mean() > 2


@pytest.mark.parametrize(
    ("value", "dtype"), [(0, "u2"), (65535, "u2"), (np.nan, "f4"), (np.inf, "f4"), (-np.inf, "f4"), (1e9, "f4")]
)
def test_depth_with_holes_or_outliers_matches_baseline(prediction_harness, value, dtype):
    depth = prediction_harness.depth.astype(dtype)
    depth[np.random.default_rng(0).random(depth.shape) < 0.01] = value
    depth[20:28, 30:38] = value
    path = prediction_harness.write_file("holes.npy", depth)
    prediction_harness.assert_matches_baseline(depth=path, max_mean_error=1)


def test_zero_disparity_sky_is_treated_as_far(prediction_harness):
    disparity = np.float32(prediction_harness.depth.max() + 100.0 - prediction_harness.depth)
    sky_row_count = len(disparity) // 6
    disparity[:sky_row_count] = 0
    filled = np.where(disparity == 0, disparity[sky_row_count].min(), disparity)
    actual = prediction_harness.predict_map(depth=prediction_harness.write_file("sky.npy", disparity))
    expected = prediction_harness.predict_map(depth=prediction_harness.write_file("filled.npy", filled))
    assert_images_close(actual, expected, max_mean_error=1)


def test_depth_may_differ_in_size_but_not_in_aspect_ratio(prediction_harness):
    half_size_path = prediction_harness.write_file("half.png", prediction_harness.depth[::2, ::2])
    prediction_harness.assert_matches_baseline(depth=half_size_path, max_mean_error=3)
    cropped_path = prediction_harness.write_file("cropped.png", prediction_harness.depth[:100])
    assert prediction_harness.run_predict(depth=cropped_path).has_error("cropped.png", "aspect ratio")


@pytest.mark.parametrize("file_name", ["jet.png", "jet.jpg"])
def test_colour_mapped_depth_is_rejected(prediction_harness, file_name):
    depth = cv2.normalize(prediction_harness.depth, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    path = prediction_harness.write_file(file_name, cv2.applyColorMap(depth, cv2.COLORMAP_JET))
    assert prediction_harness.run_predict(depth=path).has_error(file_name, "export")


def test_pickled_array_is_rejected(prediction_harness):
    path = prediction_harness.write_file("objects.npy", np.array([{}, {}]))
    assert prediction_harness.run_predict(depth=path).has_error("objects.npy")


def test_missing_or_blank_depth_gives_rgb_only_map_and_one_warning(prediction_harness, predict, model, monkeypatch):
    rgb_path = prediction_harness.rgb_path
    output_path = prediction_harness.output_path
    missing_depth_result = predict(rgb_path, "-o", output_path)
    expected = helpers.read_image(output_path)
    blank_path = prediction_harness.write_file("blank.png", np.zeros_like(prediction_harness.depth))
    blank_depth_result = prediction_harness.run_predict(depth=blank_path)
    assert_images_close(helpers.read_image(output_path), expected)
    for result in (missing_depth_result, blank_depth_result):
        assert result.status == 0
        assert result.err.count("\n") == 1
        assert "colour alone" in result.err

    monkeypatch.setattr(model, "needs_depth", True)
    assert predict(rgb_path, "-o", output_path).has_error("never trained without")
