import numpy as np
import pytest
import scipy.stats

from stenet_jax import metrics
from stenet_jax.evaluation import bootstrap
from stenet_jax.evaluation.directory_scoring import DatasetMetrics


def make_dataset_metrics(names, rows, curves):
    total = metrics.MetricAccumulator(count=len(names))
    return DatasetMetrics(names, rows, total, 200, curves)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_intervals_match_scipy_and_paired_comparison_is_narrower():
    rng = np.random.default_rng(0)
    names = [f"{index:03d}" for index in range(200)]
    rows = rng.random((200, 10))
    curves = rng.random((200, 2, 256))
    first = make_dataset_metrics(names, rows, curves)
    second = make_dataset_metrics(names[10:], rows[10:] - 0.01 + rng.normal(0, 0.01, (190, 10)), curves[10:])

    statistics = {
        "s": lambda indices: rows[indices, 1].mean(),
        "max_f": lambda indices: curves[indices, 0].mean(0).max(),
    }
    intervals = bootstrap.compute_intervals(first)
    for key, statistic in statistics.items():
        expected = scipy.stats.bootstrap((np.arange(200),), statistic, n_resamples=2000, method="percentile", rng=1)
        assert intervals[key] == pytest.approx(tuple(expected.confidence_interval), abs=0.005)

    image_count, differences = bootstrap.compare_methods(first, second)
    assert image_count == 190
    assert 0.007 < differences["s"].low < differences["s"].value < differences["s"].high < 0.013
    assert differences["s"].p < 0.01
    assert differences["max_f"] == (0, 0, 0, 1)


def test_two_images_give_no_significant_difference():
    curves = np.zeros((2, 2, 256))
    first, second = (make_dataset_metrics(["a", "b"], np.full((2, 10), value), curves) for value in (0.9, 0.8))
    assert bootstrap.compare_methods(first, second)[1]["s"].p == 0.5
