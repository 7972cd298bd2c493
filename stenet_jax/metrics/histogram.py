"""Histograms of an 8-bit map by quadrant and class, which are sufficient statistics for MAE, F, E and S."""

import cv2
import numpy as np

EPS = float(np.spacing(1))
Box = tuple[slice, slice]


class Histogram:
    """A prediction's levels, counted against a mask of 0 and 255.

    Attributes:
      box: the foreground's bounding box.
      quadrants: the S-measure's four regions, which meet at the foreground's centroid.
      quadrant_counts: the pixel count of each [quadrant, class, level]; class 1 is the foreground.
      counts: the pixel count of each [class, level].
      pixel_count, foreground_count: the number of all pixels, and of foreground pixels.
      low, high: the levels that min-max normalisation maps to 0 and 1.
      values: the normalised saliency of each level.
    """

    def __init__(self, prediction: np.ndarray, mask: np.ndarray) -> None:
        self.prediction = prediction
        self.mask = mask
        self.box = find_bounding_box(mask)
        y, x = (centre + 1 for centre in _compute_centroid(mask, self.box))
        self.quadrants = [np.s_[:y, :x], np.s_[:y, x:], np.s_[y:, :x], np.s_[y:, x:]]
        self.quadrant_counts = np.stack([_count_classes(prediction[box], mask[box]) for box in self.quadrants])
        self.counts = self.quadrant_counts.sum(0)
        self.pixel_count = mask.size
        self.foreground_count = self.counts[1].sum()

        present_levels = np.flatnonzero(self.counts.sum(0))
        self.low, self.high = (int(present_levels[0]), int(present_levels[-1])) if len(present_levels) > 1 else (0, 255)
        # The order of operations is the reference's, since the curves truncate these values and the last bit matters.
        levels = np.arange(256) / 255
        self.values = ((levels - levels[self.low]) / (levels[self.high] - levels[self.low])).clip(0, 1)

    def compute_mean(self) -> float:
        return self.counts.sum(0) @ self.values / self.pixel_count

    def compute_mae(self) -> float:
        return (self.counts[0] @ self.values + self.counts[1] @ (1 - self.values)) / self.pixel_count


def find_bounding_box(image: np.ndarray) -> Box:
    x, y, width, height = cv2.boundingRect(image)
    return slice(y, y + height), slice(x, x + width)


def _compute_centroid(mask: np.ndarray, box: Box) -> list[int]:
    """Returns the rounded row and column of the centroid of `mask`, whose bounding box is `box`."""
    if not mask[box].size:
        return [0, 0]
    profiles = [cv2.reduce(mask[box], axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() for axis in (1, 0)]
    return [
        round(int(profile @ np.arange(extent.start, extent.stop)) / int(profile.sum()))
        for profile, extent in zip(profiles, box, strict=True)
    ]


def _count_classes(prediction: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns the pixel count of each [class, level]."""
    counts = np.zeros((2, 256))
    if mask.size:
        strip_height = max(1, 2**24 // mask.shape[1])  # OpenCV returns float32, which is exact up to 2^24.
        for top in range(0, len(mask), strip_height):
            strips = [mask[top : top + strip_height], prediction[top : top + strip_height]]
            counts += cv2.calcHist(strips, [0, 1], None, [2, 256], [0, 256, 0, 256])
    return counts
