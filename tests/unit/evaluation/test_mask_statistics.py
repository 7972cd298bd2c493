import numpy as np
import pytest

from stenet_jax.evaluation import mask_statistics


def test_object_statistics_match_manual_calculation():
    mask = np.zeros((61, 81), np.uint8)  # Half the diagonal is 50 pixels.
    mask[30, 40:51] = 255
    mask[30, 60:71] = 255
    assert mask_statistics.measure_objects(mask) == pytest.approx((22 / mask.size, 2, 15 / 50, 30 / 50))


def test_only_sizes_far_from_their_set_are_outliers():
    rng = np.random.default_rng(0)
    sizes = rng.uniform(0.12, 0.28, 60)
    assert mask_statistics.find_size_outliers(sizes) == []
    assert mask_statistics.find_size_outliers(np.append(sizes, [0.7, 0.002, 1])) == [62, 61, 60]
    assert mask_statistics.find_size_outliers(np.append(np.full(9, 0.2), [0.25, 0.7])) == [10]
    assert mask_statistics.find_size_outliers(np.append(rng.uniform(0.05, 0.65, 60), 0.7)) == []
