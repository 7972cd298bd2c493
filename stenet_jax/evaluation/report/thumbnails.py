"""Draws one row of the gallery: an image's inputs, its mask, and each method's errors."""

from collections.abc import Iterable

import cv2
import numpy as np

from stenet_jax.io import preprocess

PANEL_SIZE = 160  # in pixels; the style sheet of page.html has the same value
PANEL_GAP = 4
BACKGROUND_LEVEL = 255
JPEG_QUALITY = 60


def encode_row(inputs: Iterable[np.ndarray | None], mask: np.ndarray, maps: Iterable[np.ndarray | None]) -> bytes:
    """Returns the panels side by side as one JPEG file. A panel that is None stays blank."""
    shape = fit_shape(mask.shape, PANEL_SIZE - PANEL_GAP)
    small_mask = preprocess.resize_image(mask, shape)
    panels = [None if pixels is None else _convert_to_rgb(preprocess.resize_image(pixels, shape)) for pixels in inputs]
    panels.append(_convert_to_rgb(small_mask))
    panels += [None if pixels is None else colour_errors(pixels, small_mask) for pixels in maps]

    height, width = shape
    row = np.full((height, len(panels), PANEL_SIZE, 3), BACKGROUND_LEVEL, np.uint8)
    for index, panel in enumerate(panels):
        if panel is not None:
            row[:, index, :width] = panel
    bgr_row = cv2.cvtColor(row.reshape(height, -1, 3), cv2.COLOR_RGB2BGR)
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return cv2.imencode(".jpg", bgr_row, options)[1].tobytes()


def colour_errors(prediction: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns RGB at the size of `mask`: true positives white, false positives orange, false negatives blue."""
    low, high, *_ = cv2.minMaxLoc(prediction)
    resized = preprocess.resize_image(prediction, mask.shape)
    if high > low:  # The metrics normalise a map in the same way.
        resized = cv2.convertScaleAbs(resized, alpha=255 / (high - low), beta=-255 * low / (high - low))
    return cv2.merge([resized, cv2.addWeighted(resized, 0.5, mask, 0.5, 0), mask])


def fit_shape(shape: tuple[int, ...], longer_side: int) -> tuple[int, ...]:
    return tuple(max(size * longer_side // max(shape[:2]), 1) for size in shape[:2])


def _convert_to_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
