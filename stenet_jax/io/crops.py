"""Crops around the subjects of a map, in the same way for training and for `--refine`."""

import cv2
import numpy as np

from stenet_jax.io import preprocess
from stenet_jax.io.depth import MAX_DEPTH_VALUE

Crop = tuple[slice, slice]  # The rows and the columns of the image.

# Lengths and areas are fractions of the image's.
MIN_SUBJECT_AREA = 0.0003
MIN_RELATIVE_SUBJECT_AREA = 0.02  # of the largest subject's
MIN_CROP_LENGTH = 0.15
MAX_CROP_AREA = 0.6  # A larger crop gains nothing.
MAX_ASPECT_RATIO = 1.5
MARGIN = 0.1  # on each side of a subject, as a fraction of its length
MAX_SPLIT_AREA_RATIO = 0.5  # Two crops replace one if their total area is below this fraction of its area.


def select_crops(saliency: np.ndarray, image_shape: tuple[int, ...]) -> list[Crop]:
    """Returns up to two crops that contain all subjects of the square map `saliency`."""
    boxes = _find_subject_boxes(saliency)
    if not len(boxes):
        return []
    crops = [_enclose_boxes(boxes)]
    if len(boxes) > 1:
        split_crops = min(_list_splits(boxes), key=_sum_areas)
        if _sum_areas(split_crops) < MAX_SPLIT_AREA_RATIO * _sum_areas(crops):
            crops = split_crops
    if _sum_areas(crops) > MAX_CROP_AREA:
        return []
    return [_convert_to_slices(crop, image_shape) for crop in crops]


def crop_depth(depth: np.ndarray, image_shape: tuple[int, ...], crop: Crop) -> np.ndarray:
    """Returns a crop of normalised `depth` at the image's resolution, scaled to its own range as a file would be."""
    region = preprocess.resize_image(depth, image_shape)[crop]
    return cv2.normalize(region, np.empty_like(region), 0, MAX_DEPTH_VALUE, cv2.NORM_MINMAX)


def _find_subject_boxes(saliency: np.ndarray) -> np.ndarray:
    """Returns [subjects, 2, 2]: the start and the stop of each connected component, as (y, x) in [0, 1]."""
    _, _, statistics, _ = cv2.connectedComponentsWithStats((saliency > 0.5).view(np.uint8))
    left, top, width, height, area = statistics[1:].T
    is_subject = area >= max(MIN_SUBJECT_AREA * saliency.size, MIN_RELATIVE_SUBJECT_AREA * area.max(initial=0))
    corners = np.stack([top, left, top + height, left + width], axis=1)
    return corners[is_subject].reshape(-1, 2, 2) / len(saliency)


def _enclose_boxes(boxes: np.ndarray) -> np.ndarray:
    """Returns a box around `boxes` with a margin, which is moved inside the image if necessary."""
    start = boxes[:, 0].min(axis=0)
    stop = boxes[:, 1].max(axis=0)
    lengths = (1 + 2 * MARGIN) * (stop - start)
    lengths = lengths.clip(max(MIN_CROP_LENGTH, lengths.max() / MAX_ASPECT_RATIO)).clip(max=1)
    start = ((start + stop - lengths) / 2).clip(0, 1 - lengths)
    return np.stack([start, start + lengths])


def _list_splits(boxes: np.ndarray) -> list[list[np.ndarray]]:
    """Returns the two crops of each way to divide `boxes` by a horizontal or a vertical line."""
    sorted_boxes = [boxes[np.argsort(centres)] for centres in boxes.mean(axis=1).T]
    return [
        [_enclose_boxes(ordered[:count]), _enclose_boxes(ordered[count:])]
        for ordered in sorted_boxes
        for count in range(1, len(boxes))
    ]


def _sum_areas(boxes: list[np.ndarray]) -> float:
    return sum(np.prod(stop - start) for start, stop in boxes)


def _convert_to_slices(box: np.ndarray, image_shape: tuple[int, ...]) -> Crop:
    top, left = np.floor(box[0] * image_shape[:2]).astype(int)
    bottom, right = np.minimum(np.ceil(box[1] * image_shape[:2]), image_shape[:2]).astype(int)
    return np.s_[top:bottom, left:right]
