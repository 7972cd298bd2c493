import itertools

import cv2
import numpy as np
import pytest

from stenet_jax import InputError, metrics
from tests.references import sod
from tests.unit.metrics.edge_cases import MAP_KINDS, MASK_KINDS, make_map, make_mask

SHAPES = [(1, 7), (2, 2), (9, 3), (31, 47), (64, 64), (45, 331)]


def assert_matches_reference(actual, expected):
    assert len(expected) == 9
    for key in expected:
        assert np.isfinite(actual[key]), key
        if not np.isnan(expected[key]):
            assert actual[key] == pytest.approx(expected[key], abs=1e-6), key


def read_pairs(map_directory, mask_directory):
    def read_grey(path):
        return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)

    return [(read_grey(map_directory / path.name), read_grey(path)) for path in sorted(mask_directory.iterdir())]


def accumulate_metrics(pairs):
    return sum((metrics.tally(*pair) for pair in pairs), metrics.MetricAccumulator())


@pytest.mark.parametrize("mask_kind", MASK_KINDS)
def test_metrics_match_pysodmetrics(mask_kind):
    rng = np.random.default_rng(MASK_KINDS.index(mask_kind))
    for map_kind, shape in itertools.product(MAP_KINDS, SHAPES):
        mask = make_mask(mask_kind, shape, rng)
        prediction = make_map(map_kind, mask, rng)
        assert_matches_reference(metrics.score(prediction, mask), sod.compute_scores([(prediction, mask)]))


def test_value_equal_to_adaptive_threshold_matches_pysodmetrics():
    rng = np.random.default_rng(0)
    for threshold in range(2, 255, 7):
        # Twice the mean is exactly `threshold`.
        values = [255] * threshold + [threshold] * 45
        values += [0] * (600 - len(values))
        prediction = rng.permutation(values).reshape(20, 30).astype(np.uint8)
        mask = make_mask("blobs", prediction.shape, rng)
        assert_matches_reference(metrics.score(prediction, mask), sod.compute_scores([(prediction, mask)]))


@pytest.mark.parametrize("method", ["method-1", "method-2"])
def test_metrics_of_real_maps_match_pysodmetrics(real_data, method):
    pairs = read_pairs(real_data / "scored/python" / method, real_data / "scored/python/gt")
    resized_pairs = [(cv2.resize(prediction, mask.shape[::-1]), mask) for prediction, mask in pairs]
    assert_matches_reference(accumulate_metrics(pairs).scores(), sod.compute_scores(resized_pairs))


def test_curves_match_pysodmetrics():
    rng = np.random.default_rng(1)
    masks = [make_mask("blobs", (40, 50), rng) for _ in range(3)]
    pairs = [(make_map("blurred", mask, rng), mask) for mask in masks]
    accumulator = accumulate_metrics(pairs)
    reference = sod.compute_raw_results(pairs)
    curves = [reference["pr"]["p"], reference["pr"]["r"], reference["fm"]["curve"], reference["em"]["curve"]]
    for name, expected in zip(metrics.CURVES, curves, strict=True):
        np.testing.assert_allclose(accumulator.get_curve(name), expected[::-1], atol=1e-12)


def test_metrics_of_real_maps_match_matlab(real_data):
    pairs = read_pairs(real_data / "scored/matlab/sinet", real_data / "scored/matlab/gt")
    actual = accumulate_metrics(pairs).scores()
    expected = {
        "count": 3,
        "s": 0.960172027,
        "mae": 0.023308404,
        "weighted_f": 0.955502999,
        "max_f": 0.982296213,
        "mean_f": 0.959961087,
        "adaptive_f": 0.978257278,
        "max_e": 0.984648582,
        "mean_e": 0.972409730,
        "adaptive_e": 0.983084840,
    }
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=2e-5)


def test_s_measure_is_finite_where_reference_is_nan():
    mask = make_mask("corner", (8, 8), rng=None)
    assert np.isnan(sod.compute_scores([(mask, mask)])["s"])
    assert metrics.score(mask, mask)["s"] == pytest.approx(1)


def test_zero_one_and_boolean_masks_equal_8_bit_mask():
    rng = np.random.default_rng(2)
    mask = make_mask("blobs", (30, 30), rng)
    prediction = make_map("blurred", mask, rng)
    expected = metrics.score(prediction, mask)
    assert metrics.score(prediction, mask // 255) == expected
    assert metrics.score(prediction, mask > 0) == expected


def test_score_does_not_modify_inputs():
    rng = np.random.default_rng(3)
    mask = make_mask("blobs", (30, 30), rng)
    prediction = make_map("noise", mask, rng)
    expected = prediction.copy(), mask.copy()
    metrics.score(prediction, mask)
    np.testing.assert_array_equal((prediction, mask), expected)


def test_float_and_transposed_maps_are_rejected():
    mask = np.zeros((30, 40), np.uint8)
    with pytest.raises(InputError, match="uint8"):
        metrics.score(np.zeros((30, 40)), mask)
    with pytest.raises(InputError, match="portrait"):
        metrics.score(mask.T, mask)
    assert metrics.score(np.zeros((16, 16), np.uint8), mask)["mae"] == 0
