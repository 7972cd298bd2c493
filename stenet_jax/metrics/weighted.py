"""The weighted F-measure (Margolin et al., 2014), computed only where its terms are not zero."""

import itertools

import cv2
import numpy as np

from stenet_jax.metrics.histogram import EPS, Box, Histogram, find_bounding_box

RADIUS = 3  # The radius of the 7 x 7 Gaussian kernel.
KERNEL_SIZE = 2 * RADIUS + 1
GAUSSIAN = cv2.getGaussianKernel(KERNEL_SIZE, 5)
HALF_LIFE = 5  # A false positive weighs 2 - 0.5^(distance / HALF_LIFE).
MAX_DISTANCE = 20 * HALF_LIFE  # Beyond it the weight is taken as 2, which changes the result by at most 2e-7.


def _build_offset_table() -> np.ndarray:
    """Returns the offsets at each distance as [squared distance, 8, (row, column)], sorted by column, then row."""
    table = np.zeros((2 * RADIUS**2 + 1, 8, 2), int)
    steps = range(-RADIUS - 1, RADIUS + 2)
    for squared_distance in range(len(table)):
        if offsets := [(y, x) for x, y in itertools.product(steps, steps) if x * x + y * y == squared_distance]:
            table[squared_distance] = np.resize(offsets, (8, 2))
    return table


OFFSETS = _build_offset_table()


def compute_weighted_f(histogram: Histogram) -> float:
    """Returns the weighted F-measure. For speed, errors stay in 8-bit levels and large arrays are updated in place."""
    if not histogram.foreground_count:
        return 0.0
    outer_box = _expand_box(histogram.box, MAX_DISTANCE)
    prediction = histogram.prediction[outer_box]
    mask = histogram.mask[outer_box]
    background_error = cv2.subtract(prediction, mask | np.uint8(histogram.low))  # Saturates at 0 on the foreground.

    # Distances are needed only near the foreground, and at false positives.
    inner_box = _expand_box(_make_relative_box(histogram.box, outer_box), RADIUS)
    crop = _merge_boxes(inner_box, find_bounding_box(background_error))
    distance = cv2.distanceTransform(cv2.bitwise_not(mask[crop]), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    foreground_error = np.uint8(histogram.high) - prediction[inner_box]
    error_sum = _sum_foreground_error(foreground_error, mask[inner_box], distance[_make_relative_box(inner_box, crop)])

    distance *= np.float32(np.log(0.5) / HALF_LIFE)
    decay = cv2.exp(distance, distance)
    decay *= background_error[crop]
    level_range = histogram.high - histogram.low
    false_positives = 2 * (histogram.counts[0] @ histogram.values) - cv2.sumElems(decay)[0] / level_range
    true_positives = histogram.foreground_count - error_sum / level_range
    recall = true_positives / histogram.foreground_count
    precision = true_positives / (true_positives + false_positives + EPS)
    return 2 * recall * precision / (recall + precision + EPS)


def _sum_foreground_error(error: np.ndarray, mask: np.ndarray, distance: np.ndarray) -> float:
    """Returns the sum over the foreground of the minimum of `error` and its Gaussian blur."""
    width = mask.shape[1]
    band_indices = np.flatnonzero(cv2.dilate(mask, np.ones((KERNEL_SIZE, KERNEL_SIZE), np.uint8)) > mask)
    rows = band_indices // width
    # Each outer band pixel takes the error of its nearest foreground pixel. Its distance leaves 8 candidates.
    columns = band_indices - rows * width
    squared_distance = np.rint(distance[rows, columns] ** 2).astype(np.intp)
    pad = RADIUS + 1
    padded_mask = cv2.copyMakeBorder(mask, pad, pad, pad, pad, cv2.BORDER_CONSTANT)
    padded_width = padded_mask.shape[1]
    candidates = (OFFSETS @ (padded_width, 1)).take(squared_distance, axis=0)
    candidates += ((rows + pad) * padded_width + columns + pad)[:, None]
    first_match = padded_mask.take(candidates).argmax(1)
    nearest_offsets = (OFFSETS @ (width, 1)).take(8 * squared_distance + first_match)
    error.put(band_indices, error.take(band_indices + nearest_offsets))

    blurred = cv2.sepFilter2D(error, cv2.CV_32F, GAUSSIAN, GAUSSIAN, borderType=cv2.BORDER_CONSTANT)
    np.minimum(blurred, error, out=blurred)
    blurred *= mask > 0
    return cv2.sumElems(blurred)[0]


def _expand_box(box: Box, margin: int) -> Box:
    rows, columns = (slice(max(extent.start - margin, 0), extent.stop + margin) for extent in box)
    return rows, columns


def _make_relative_box(box: Box, outer: Box) -> Box:
    """Returns `box` in the coordinates of `outer`."""
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))
    return rows, columns


def _merge_boxes(box: Box, other: Box) -> Box:
    if other[0].start == other[0].stop:
        return box
    rows, columns = (slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(box, other, strict=True))
    return rows, columns
