"""Splits a mask into objects by depth, and finds the pixels whose depth lies on each object's surface.

A mask's edge is a few pixels off, and a sensor blends the depths at an occlusion. Multiplying the two would therefore
leave points on the background and in mid-air. So the depth of the mask's core is trusted, and its edge must agree.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from stenet_jax.objects import depth_filters
from stenet_jax.objects.depth_filters import dilate_mask, filter_maximum, filter_minimum

EDGE_WIDTH = 0.008  # The mask's edge is less than this fraction of the image's longer side from the object's.
MIN_SURFACE_FRACTION = 0.1  # of the smallest object's area; smaller surfaces are not part of a core
# These are fractions of the distance from the camera.
MAX_SURFACE_STEP = 0.015  # A larger step between neighbouring pixels is an occlusion, unless it is one of a series.
VOXEL_SIZE = 0.02  # Surfaces belong to one object if they are in adjacent voxels, so a gap of twice this separates.
MAX_EDGE_DEVIATION = 0.006  # of an edge pixel from the depth range of the core beside it
MAX_NOISE = 0.003  # A pixel this close to the plane of the surface outside the mask lies on it.


class Region(NamedTuple):
    """One object's pixels, as boolean masks of the rectangle `window` in the depth map."""

    window: tuple[slice, ...]
    mask: np.ndarray
    surface: np.ndarray  # those pixels of `mask` whose depth lies on the object


def iterate_regions(mask: np.ndarray, distances: np.ndarray | None, min_area: float) -> Iterator[Region]:
    """Yields the objects of at least `min_area` pixels in the boolean `mask`. A distance of 0 is a hole."""
    radius = max(round(EDGE_WIDTH * max(mask.shape)), 1)
    max_step = max(MAX_SURFACE_STEP, 8 / max(mask.shape))  # At a low resolution, a slanted surface has larger steps.
    _, components, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label in 1 + np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= min_area):
        left, top, width, height, _ = statistics[label]
        margin = 2 * (radius + 2)
        window = np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
        component = components[window] == label
        if distances is None:
            yield Region(window, component, np.zeros_like(component))
            continue
        splitter = _ComponentSplitter(component, distances[window], radius, max_step)
        cores = splitter.find_cores(min_area)
        for core, object_mask in zip(cores, _assign_to_nearest_core(component, cores), strict=True):
            yield Region(window, object_mask, splitter.find_surface(object_mask, core))


class _ComponentSplitter:
    """One connected `component` of the mask, with its distances `z`. `radius` is the edge's width in pixels."""

    def __init__(self, component: np.ndarray, z: np.ndarray, radius: int, max_step: float) -> None:
        self._component = component
        self._z = z
        self._radius = radius
        self._max_step = max_step
        is_outside = (z > 0) & ~dilate_mask(component, 1)
        plane_deviation = depth_filters.measure_plane_deviation(z, is_outside, offset=radius + 2)
        self._is_background = plane_deviation < MAX_NOISE
        self._is_steep = depth_filters.find_steep_pixels(z, component & (plane_deviation > 2 * MAX_NOISE))
        self._is_measured = (z > 0) & (self._is_steep | ~depth_filters.find_blended_pixels(z, max_step))

    def find_cores(self, min_area: float) -> list[np.ndarray]:
        """Returns the trusted pixels of each object. There is always one object, whose core may be empty."""
        z = self._z
        inner_distances = cv2.distanceTransform(self._component.view(np.uint8), cv2.DIST_C, 3)
        interior = inner_distances > min(self._radius, inner_distances.max() / 2)  # A thin object has only its middle.
        # Removing the far side of each step disconnects the surfaces.
        is_smooth = self._is_measured & (filter_minimum(z, self._is_measured, 1) > (1 - self._max_step) * z)
        is_trusted = (interior & is_smooth) | self._is_steep
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_trusted.view(np.uint8))

        areas = statistics[:, cv2.CC_STAT_AREA]
        surface_labels = 1 + np.flatnonzero(areas[1:] >= MIN_SURFACE_FRACTION * min_area)
        groups = sorted(self._group_surfaces(labels, surface_labels), key=lambda group: areas[group].sum())
        groups = [group for group in groups if areas[group].sum() >= min_area] or groups[-1:]
        cores = [np.isin(np.arange(len(areas)), group).take(labels) for group in groups]
        return cores or [np.zeros_like(interior)]

    def _group_surfaces(self, labels: np.ndarray, surface_labels: np.ndarray) -> list[np.ndarray]:
        """Groups the `surface_labels` of the map `labels` that are close in space, or have only holes between them."""
        if len(surface_labels) < 2:
            return list(surface_labels[:, None])
        is_on_object = (labels > 0) | (self._component & self._is_measured & ~self._is_background)
        is_hole = self._component & (self._z == 0)
        clusters = depth_filters.label_clusters(
            depth_filters.extend_into_holes(self._z, is_on_object),
            mask=is_on_object | is_hole,
            cell_size=2 * self._radius,
            relative_step=max(VOXEL_SIZE, self._max_step),
        )
        cluster_by_label = np.zeros(labels.max() + 1, int)
        cluster_by_label[labels] = clusters
        surface_clusters = cluster_by_label[surface_labels]
        return [surface_labels[surface_clusters == cluster] for cluster in np.unique(surface_clusters)]

    def find_surface(self, mask: np.ndarray, core: np.ndarray) -> np.ndarray:
        """Returns the pixels of one object's `mask` that continue the depth of its `core`, or that are thin parts."""
        z = self._z
        candidates = mask & self._is_measured
        core_outline = core & dilate_mask(~core, 1)
        is_flat = 2 * np.count_nonzero(core_outline & self._is_background) > np.count_nonzero(core_outline)
        if not is_flat:  # All of a poster lies in the plane of its background.
            candidates &= core | ~self._is_background
        lower_z = (1 - MAX_EDGE_DEVIATION) * z
        upper_z = (1 + MAX_EDGE_DEVIATION) * z
        reach = self._radius + 2
        continues_core = (filter_minimum(z, core, reach) < upper_z) & (filter_maximum(z, core, reach) > lower_z)

        # A thin part has no core. It is the nearest surface in its part of the mask, and in front of what is outside.
        is_outside = self._is_measured & ~dilate_mask(mask, 2)
        is_in_front = filter_minimum(z, is_outside, 2 * self._radius) > upper_z
        is_thin_part = is_in_front & (filter_minimum(z, candidates, 2) > lower_z)
        return _drop_detached_points(candidates & (continues_core | is_thin_part), core, z)


def _assign_to_nearest_core(component: np.ndarray, cores: list[np.ndarray]) -> list[np.ndarray]:
    if len(cores) == 1:
        return [component]
    distances = [cv2.distanceTransform((~core).view(np.uint8), cv2.DIST_L2, 3) for core in cores]
    nearest_indices = np.argmin(distances, axis=0)
    return [component & (nearest_indices == index) for index in range(len(cores))]


def _drop_detached_points(surface: np.ndarray, core: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Keeps the points that no gap in depth separates from the `core` or, without one, from most other points."""
    if not surface.any():
        return surface
    levels = (np.log(z[surface]) / VOXEL_SIZE).astype(np.int32)
    levels -= levels.min()
    is_empty = np.bincount(levels) == 0
    clusters = np.cumsum(is_empty & np.roll(is_empty, 1))[levels]  # Two empty levels are a gap.
    in_core = core[surface]
    kept_clusters = np.flatnonzero(np.bincount(clusters[in_core])) if in_core.any() else np.bincount(clusters).argmax()
    result = np.zeros_like(surface)
    result[surface] = np.isin(clusters, kept_clusters)
    return result
