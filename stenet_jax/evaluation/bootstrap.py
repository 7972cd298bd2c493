"""95 % confidence intervals of the metrics, over images and over training seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stenet_jax import metrics
from stenet_jax.errors import InputError
from stenet_jax.evaluation.directory_scoring import DatasetMetrics

RESAMPLE_COUNT = 2000
RESAMPLE_BLOCK_SIZE = 100  # Resamples are computed in blocks, to bound memory.
INTERVAL_PERCENTILES = (2.5, 97.5)


class Difference(NamedTuple):
    """The first method's metric minus the second's. `p` is two-sided, and not corrected for multiple comparisons."""

    value: float
    low: float
    high: float
    p: float


class Estimate(NamedTuple):
    """One model's metrics on a dataset, in the order of `metrics.KEYS`. The field names are stored NPZ keys."""

    scores: np.ndarray  # [metrics]
    resamples: np.ndarray  # [resamples, metrics]


def estimate_metrics(result: DatasetMetrics) -> Estimate:
    scores = result.total.scores()
    return Estimate(
        scores=np.array([scores[key] for key in metrics.KEYS]),
        resamples=_resample_metrics(result, range(len(result.names))),
    )


def compare_over_seeds(first: Sequence[Estimate], second: Sequence[Estimate]) -> np.ndarray:
    """Returns the mean of `first` minus that of `second`, and its interval over seeds and images: [3, metrics].

    A bootstrap over a few seeds is far too narrow, so this is Welch's t interval, with the variance of the paired
    bootstrap over images added to the variance over seeds. The bounds are NaN unless both groups have two seeds.
    """
    from scipy import stats  # The import takes 0.5 s, and `stenet report` does not need it.

    groups = (first, second)
    scores = [np.array([run.scores for run in runs]) for runs in groups]
    difference = scores[0].mean(axis=0) - scores[1].mean(axis=0)
    if min(len(first), len(second)) < 2:
        unknown_bound = np.full(len(difference), np.nan)
        return np.stack([difference, unknown_bound, unknown_bound])

    resamples = [np.mean([run.resamples for run in runs], axis=0) for runs in groups]
    image_variance = (resamples[0] - resamples[1]).var(axis=0)
    seed_variances = [group.var(axis=0, ddof=1) / len(group) + 1e-30 for group in scores]
    variance = image_variance + sum(seed_variances)
    degrees_of_freedom = variance**2 / sum(
        seed_variance**2 / (len(runs) - 1) for seed_variance, runs in zip(seed_variances, groups, strict=True)
    )
    margin = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance)
    return np.stack([difference, difference - margin, difference + margin])


def compute_intervals(result: DatasetMetrics) -> dict[str, tuple[float, float]]:
    """Returns the lower and upper bound of each metric's percentile bootstrap interval over the images."""
    lows, highs = np.percentile(estimate_metrics(result).resamples, INTERVAL_PERCENTILES, axis=0)
    return {key: (float(low), float(high)) for key, low, high in zip(metrics.KEYS, lows, highs, strict=True)}


def compare_methods(first: DatasetMetrics, second: DatasetMetrics) -> tuple[int, dict[str, Difference]]:
    """Returns the number of images in both results, and each metric's paired bootstrap difference on those images."""
    common_names = sorted(set(first.names) & set(second.names))
    if not common_names:
        raise InputError("the two methods have no scored image in common")
    first_indices = _find_image_indices(first, common_names)
    second_indices = _find_image_indices(second, common_names)

    first_scores = first.compute_subset_scores(first_indices)
    second_scores = second.compute_subset_scores(second_indices)
    samples = _resample_metrics(first, first_indices) - _resample_metrics(second, second_indices)
    lows, highs = np.percentile(samples, INTERVAL_PERCENTILES, axis=0)
    tail_counts = np.minimum((samples <= 0).sum(axis=0), (samples >= 0).sum(axis=0))
    # With equal methods, one of them still wins on all images with this probability.
    min_p_value = 0.5 ** (len(common_names) - 1)
    p_values = np.clip(2 * (tail_counts + 1) / (RESAMPLE_COUNT + 1), min_p_value, 1)

    rows = zip(metrics.KEYS, first_scores - second_scores, lows, highs, p_values, strict=True)
    return len(common_names), {key: Difference(*map(float, values)) for key, *values in rows}


def _find_image_indices(result: DatasetMetrics, names: Sequence[str]) -> list[int]:
    index_by_name = {name: index for index, name in enumerate(result.names)}
    return [index_by_name[name] for name in names]


def _resample_metrics(result: DatasetMetrics, image_indices: Sequence[int]) -> np.ndarray:
    """Returns the metrics of each resample: [RESAMPLE_COUNT, metrics].

    The seed is fixed, so reports are reproducible, and equal image counts get equal resamples, which pairs them.
    """
    rng = np.random.default_rng(0)
    image_count = len(image_indices)
    probabilities = np.full(image_count, 1 / image_count)
    blocks = []
    for _ in range(RESAMPLE_COUNT // RESAMPLE_BLOCK_SIZE):
        weights = rng.multinomial(image_count, probabilities, RESAMPLE_BLOCK_SIZE) / image_count
        blocks.append(result.compute_weighted_scores(image_indices, weights))
    return np.concatenate(blocks)
