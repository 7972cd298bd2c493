"""The statistics of a mask's objects, from section III-C of the D3Net paper, and their outliers."""

from typing import NamedTuple

import cv2
import numpy as np

MIN_OBJECT_AREA_FRACTION = 0.001  # A connected component below this fraction of the image is not an object.
MIN_OUTLIER_SAMPLE_COUNT = 5
OUTLIER_Z_SCORE = 3.5  # Iglewicz and Hoaglin's limit for a robust z-score.
MIN_OUTLIER_ODDS_RATIO = 3  # Among almost equal sizes, a small difference would have a large z-score.
STDDEV_PER_MEDIAN_DEVIATION = 1.4826  # of a normal distribution


class ObjectStatistics(NamedTuple):
    """A mask's statistics. Distances are from the image's centre, as fractions of half its diagonal.

    The field names are part of the JSON keys of `stenet data`.
    """

    size: float  # the foreground's fraction of the image
    number: int  # the object count
    centre_distance: float  # the paper's R_o
    margin_distance: float  # the paper's R_m


def measure_objects(mask: np.ndarray) -> ObjectStatistics | None:
    """Returns the statistics of a binary mask, or None if it is empty."""
    points = cv2.findNonZero(mask)
    if points is None:
        return None
    centre = (np.array(mask.shape[::-1]) - 1) / 2
    offsets = (points.reshape(-1, 2) - centre) / max(np.hypot(*centre), 1)
    return ObjectStatistics(
        size=len(offsets) / mask.size,
        number=count_objects(mask),
        centre_distance=float(np.hypot(*offsets.mean(axis=0))),
        margin_distance=float(np.hypot(*offsets.T).max()),
    )


def count_objects(mask: np.ndarray) -> int:
    """Returns the object count of a binary mask, which is at least 1 unless the mask is empty."""
    _, _, component_statistics, _ = cv2.connectedComponentsWithStats(mask)
    areas = component_statistics[1:, cv2.CC_STAT_AREA]  # Component 0 is the background.
    return max(int((areas >= MIN_OBJECT_AREA_FRACTION * mask.size).sum()), min(len(areas), 1))


def find_size_outliers(sizes: np.ndarray) -> list[int]:
    """Returns the indices of the `sizes`, fractions in (0, 1], whose log odds are outliers. The farthest is first."""
    if len(sizes) < MIN_OUTLIER_SAMPLE_COUNT:
        return []
    log_odds = np.log(sizes / np.maximum(1 - sizes, 1e-6))
    deviations = np.abs(log_odds - np.median(log_odds))
    stddev = STDDEV_PER_MEDIAN_DEVIATION * np.median(deviations)
    limit = max(OUTLIER_Z_SCORE * stddev, np.log(MIN_OUTLIER_ODDS_RATIO))
    return [int(index) for index in np.argsort(-deviations) if deviations[index] > limit]
