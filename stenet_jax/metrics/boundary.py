"""Boundary IoU (Cheng et al., CVPR 2021), which measures the edge accuracy that area metrics ignore."""

import math

import cv2
import numpy as np

from stenet_jax.metrics.histogram import Histogram

BAND_WIDTH_FRACTION = 0.005  # The width of the boundary band, as a fraction of the image diagonal.


def compute_boundary_iou(histogram: Histogram) -> float:
    """Returns the IoU of the inner bands of the mask and of the normalised map at 0.5, or 1 if both are empty."""
    threshold = (histogram.low + histogram.high - 1) // 2
    binary_map = cv2.threshold(histogram.prediction, threshold, 255, cv2.THRESH_BINARY)[1]
    width = max(round(BAND_WIDTH_FRACTION * math.hypot(*binary_map.shape)), 1)
    predicted_band = _compute_inner_band(binary_map, width)
    mask_band = _compute_inner_band(histogram.mask, width)
    union = cv2.countNonZero(predicted_band | mask_band)
    return cv2.countNonZero(predicted_band & mask_band) / union if union else 1.0


def _compute_inner_band(mask: np.ndarray, width: int) -> np.ndarray:
    """Returns the pixels of `mask` within `width` of its boundary, which includes the border of the image."""
    kernel = np.ones((2 * width + 1, 2 * width + 1), np.uint8)
    return mask ^ cv2.erode(mask, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
