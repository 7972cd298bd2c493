"""The S-measure (Fan et al., 2017), from histograms."""

import numpy as np

from stenet_jax.metrics.histogram import EPS, Box, Histogram


def compute_s_measure(histogram: Histogram) -> float:
    foreground_fraction = histogram.foreground_count / histogram.pixel_count
    if foreground_fraction == 0:
        return 1 - histogram.compute_mean()
    if foreground_fraction == 1:
        return histogram.compute_mean()
    background_counts, foreground_counts = histogram.counts
    values = histogram.values
    foreground_score = _compute_object_score(foreground_counts, values)
    background_score = _compute_object_score(background_counts, 1 - values)
    object_score = foreground_fraction * foreground_score + (1 - foreground_fraction) * background_score
    region_score = sum(
        counts.sum() / histogram.pixel_count * _compute_ssim(counts, histogram, quadrant)
        for counts, quadrant in zip(histogram.quadrant_counts, histogram.quadrants, strict=True)
        if counts.any()  # A centroid on the last row or column leaves empty quadrants, of weight 0.
    )
    return max(0.0, (object_score + region_score) / 2)


def _compute_object_score(counts: np.ndarray, values: np.ndarray) -> float:
    pixel_count = counts.sum()
    mean = counts @ values / pixel_count
    stddev = np.sqrt(counts @ (values - mean) ** 2 / max(pixel_count - 1, 1))
    return 2 * mean / (mean**2 + 1 + stddev + EPS)


def _compute_ssim(counts: np.ndarray, histogram: Histogram, quadrant: Box) -> float:
    """Returns the structural similarity of one quadrant, from its [class, level] counts."""
    values = histogram.values
    level_counts = counts.sum(0)
    pixel_count = level_counts.sum()
    x = level_counts @ values / pixel_count  # The mean of the prediction.
    y = counts[1].sum() / pixel_count  # The mean of the mask.
    if y in (0, 1):  # The covariance is 0, so the score is 1 for a constant map and 0 for any other.
        is_constant = np.count_nonzero(level_counts) == 1
        return float(is_constant and _has_no_variance(values[level_counts.argmax()], histogram, quadrant))
    variance_sum = (level_counts @ (values - x) ** 2 + pixel_count * y * (1 - y)) / (pixel_count - 1)
    covariance = ((1 - y) * counts[1] - y * counts[0]) @ (values - x) / (pixel_count - 1)
    return 4 * x * y * covariance / ((x**2 + y**2) * variance_sum + EPS)


def _has_no_variance(value: float, histogram: Histogram, quadrant: Box) -> bool:
    """Returns whether the reference computes zero variance for a constant quadrant: its mean must round to `value`."""
    return value in (0, 1) or np.full(histogram.mask.shape, value)[quadrant].mean() == value
