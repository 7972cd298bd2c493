"""Finds the salient objects of one frame."""

import dataclasses
import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from stenet_jax.errors import InputError
from stenet_jax.io import images
from stenet_jax.io.decoding import DecodedImage, Source
from stenet_jax.objects import surfaces
from stenet_jax.objects.distances import read_distances
from stenet_jax.objects.intrinsics import Intrinsics

DEFAULT_MIN_AREA = 0.001


@dataclasses.dataclass(frozen=True)
class SalientObject:
    """One salient object. Metres are in the camera frame: x right, y down and z forward.

    Attributes:
      id: from 1. In one image, objects are numbered by decreasing area. In a sequence, an object keeps its id.
      box: (x0, y0, x1, y1) in pixels of the saliency map. x1 and y1 are exclusive.
      area: the number of pixels.
      confidence: the mean saliency of these pixels.
      centroid: the mean of `points`, or None if there are none.
      extent: the size of their bounding box along x, y and z, or None.
      mask: the object's pixels within `box`, as booleans of shape [y1 - y0, x1 - x0].
      points: the visible surface in metres, as float32 [n, 3]. It is empty without metric depth and intrinsics.
      pixels: the (x, y) pixel of each point in the saliency map, as integers [n, 2].
    """

    id: int
    box: tuple[int, ...]
    area: int
    confidence: float
    centroid: tuple[float, ...] | None
    extent: tuple[float, ...] | None
    mask: np.ndarray = dataclasses.field(repr=False, compare=False)
    points: np.ndarray = dataclasses.field(repr=False, compare=False)
    pixels: np.ndarray = dataclasses.field(repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        """Returns the object's entry in `objects.json`.

        Returns:
          A dictionary of `id`, `box`, `area`, `confidence`, `centroid` and `extent`.
        """
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.repr}


class Detection(NamedTuple):
    """The objects of a frame, and the reason why they have no metres, which is empty if they do."""

    objects: list[SalientObject]
    problem: str


@dataclasses.dataclass(frozen=True)
class Detector:
    """The settings of `find_objects`."""

    intrinsics: Intrinsics | None = None
    depth_scale: float | None = None
    min_area: float = DEFAULT_MIN_AREA

    def __post_init__(self) -> None:
        if self.depth_scale is not None and not 0 < self.depth_scale < math.inf:
            raise InputError(f"depth_scale must be the metres per stored unit, such as 0.001, got {self.depth_scale}")
        if not 0 <= self.min_area <= 1:
            raise InputError(f"min_area must be a fraction of the image, from 0 to 1, got {self.min_area}")

    def detect_objects(self, saliency: ArrayLike, depth: Source | None, near: str) -> Detection:
        """Returns the objects by decreasing area. They are split at the resolution of `depth`, which is upright."""
        saliency = images.validate_saliency(saliency)
        mask = saliency > 0.5
        distances = None
        problem = "there is no depth"
        if depth is not None:
            depth_map = images.read_depth(depth)
            stored = images.align_orientation(depth_map, DecodedImage(saliency, "the saliency map"))
            mask = _resize_mask(mask, stored.shape)
            distances, problem = read_distances(depth_map, mask, near, self.depth_scale)

        intrinsics = None
        if self.intrinsics is None:
            problem = problem or "there are no intrinsics: give them with --intrinsics"
        elif not problem:
            intrinsics = self.intrinsics.scale_to_depth(mask.shape, saliency.shape)
        regions = surfaces.iterate_regions(mask, distances, self.min_area * mask.size)
        candidates = [_describe_region(region, saliency, mask.shape, distances, intrinsics) for region in regions]
        # A pixel counts by its margin above the threshold, since specks of barely salient pixels flicker.
        objects = [x for x in candidates if x and x.area * (2 * x.confidence - 1) >= self.min_area * saliency.size]
        objects.sort(key=lambda x: -x.area)
        return Detection([dataclasses.replace(x, id=index + 1) for index, x in enumerate(objects)], problem)


def _describe_region(
    region: surfaces.Region,
    saliency: np.ndarray,
    depth_shape: tuple[int, ...],
    distances: np.ndarray | None,
    intrinsics: Intrinsics | None,
) -> SalientObject | None:
    """Returns None if no pixel of the saliency map is in `region`, which is possible if the depth map is larger."""
    offset = np.array([region.window[0].start, region.window[1].start])
    scale = np.divide(saliency.shape, depth_shape)
    top, left = np.rint(offset * scale).astype(int).tolist()
    bottom, right = np.rint((offset + region.mask.shape) * scale).astype(int).tolist()
    window_saliency = saliency[top:bottom, left:right]
    if not window_saliency.size:
        return None
    mask = _resize_mask(region.mask, window_saliency.shape) & (window_saliency > 0.5)
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return None

    points = np.zeros((0, 3), np.float32)
    pixels = np.zeros((0, 2), int)
    if intrinsics and distances is not None:
        rows, columns = np.nonzero(region.surface) + offset[:, None]
        points = intrinsics.unproject_pixels(columns, rows, distances[region.window][region.surface])
        pixels = np.stack([(columns + 0.5) * scale[1], (rows + 0.5) * scale[0]]).astype(int).T
    return SalientObject(
        id=0,
        box=(left + x, top + y, left + x + width, top + y + height),
        area=cv2.countNonZero(mask.view(np.uint8)),
        confidence=round(cv2.mean(window_saliency, mask.view(np.uint8))[0], 4),
        centroid=_round_metres(points.mean(axis=0, dtype=float)) if len(points) else None,
        extent=_round_metres(np.ptp(points, axis=0)) if len(points) else None,
        mask=mask[y : y + height, x : x + width],
        points=points,
        pixels=pixels,
    )


def _round_metres(values: np.ndarray) -> tuple[float, ...]:
    return tuple(round(value, 5) for value in values.tolist())


def _resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if mask.shape == shape:
        return mask
    return cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
