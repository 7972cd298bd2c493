"""Metrics of a binarised map: precision, recall, F (Achanta et al., 2009) and E (Fan et al., 2018)."""

import numpy as np

from stenet_jax.metrics.histogram import EPS, Histogram

BETA_SQUARED = 0.3


def compute_curves(histogram: Histogram) -> np.ndarray:
    """Returns precision, recall, F and E at the thresholds 0 to 255, with the shape (4, 256)."""
    bins = (histogram.values * 255).astype(np.uint8)

    def count_positives(level_counts: np.ndarray) -> np.ndarray:
        return np.bincount(bins, weights=level_counts, minlength=256)[::-1].cumsum()[::-1]

    background_counts, foreground_counts = histogram.counts
    return _compute_measures(count_positives(foreground_counts), count_positives(background_counts), histogram)


def compute_adaptive_metrics(histogram: Histogram) -> tuple[float, float]:
    """Returns F and E at a threshold of twice the mean saliency."""
    values = histogram.values
    mean = histogram.compute_mean()
    if 0 < mean < 0.6 and np.abs(values[histogram.counts.any(0)] - 2 * mean).min() < 1e-12:
        # A level equals the threshold, so rounding decides its class: sum in the reference's order.
        mean = values[histogram.prediction].mean()
    false_positives, true_positives = histogram.counts @ (values >= min(2 * mean, 1))
    _, _, f_measure, e_measure = _compute_measures(true_positives, false_positives, histogram)
    return f_measure, e_measure


def _compute_measures(true_positives: np.ndarray, false_positives: np.ndarray, histogram: Histogram) -> np.ndarray:
    """Returns precision, recall, F and E from pixel counts."""
    pixel_count = histogram.pixel_count
    foreground_count = histogram.foreground_count
    positives = true_positives + false_positives
    precision = true_positives / np.maximum(positives, 1)
    recall = true_positives / max(foreground_count, 1)
    denominator = np.where(true_positives > 0, BETA_SQUARED * precision + recall, 1)
    f_measure = (1 + BETA_SQUARED) * precision * recall / denominator

    if foreground_count == 0:
        alignment_sum = pixel_count - positives
    elif foreground_count == pixel_count:
        alignment_sum = positives
    else:  # The alignment is constant within each cell of the confusion matrix.
        map_mean = positives / pixel_count
        mask_mean = foreground_count / pixel_count
        false_negatives = foreground_count - true_positives
        true_negatives = pixel_count - foreground_count - false_positives
        alignment_sum = (
            true_positives * _compute_alignment(1 - map_mean, 1 - mask_mean)
            + false_positives * _compute_alignment(1 - map_mean, -mask_mean)
            + false_negatives * _compute_alignment(-map_mean, 1 - mask_mean)
            + true_negatives * _compute_alignment(-map_mean, -mask_mean)
        )
    e_measure = alignment_sum / max(pixel_count - 1, 1)
    return np.array([precision, recall, f_measure, e_measure])


def _compute_alignment(map_bias: np.ndarray, mask_bias: float) -> np.ndarray:
    """Returns the enhanced alignment of a pixel, from its differences to the means of the map and the mask."""
    return (2 * map_bias * mask_bias / (map_bias**2 + mask_bias**2 + EPS) + 1) ** 2 / 4
