"""Interprets stored depth as distances in metres, or explains why it cannot."""

from typing import NamedTuple

import numpy as np

from stenet_jax.io.decoding import DecodedImage
from stenet_jax.io.depth import MAX_DEPTH_VALUE, check_polarity, estimate_subject_polarity, scale_depth

METRES_PER_INTEGER = 0.001
METRES_PER_FLOAT = 1.0
# The default unit is rejected if it puts the subject outside this range, in metres.
PLAUSIBLE_SUBJECT_DISTANCES = (0.05, 25)
# Depth without a unit spans this range, so that the relative tolerances of metric depth apply to it.
RELATIVE_DISTANCE_RANGE = (1, 1.4)
UNIT_ADVICE = "give its metres per unit with --depth-scale"


class Distances(NamedTuple):
    """A float32 map of distances, which is 0 where there is no measurement.

    Attributes:
      problem: empty if the values are metres. Otherwise the reason why they only give the order of the surfaces.
    """

    values: np.ndarray
    problem: str = ""


def read_distances(
    depth_map: DecodedImage, subject_mask: np.ndarray, near: str, depth_scale: float | None
) -> Distances:
    """Converts `depth_map`, whose polarity is `near`. `subject_mask` has the same shape."""
    check_polarity(near)
    stored = depth_map.pixels
    values = stored.astype(np.float32)
    values[~(np.isfinite(values) & (values > 0))] = 0
    if stored.dtype == np.uint16:
        values[stored == MAX_DEPTH_VALUE] = 0  # Several cameras mark a hole in this way.
    if not values.any():
        return Distances(values, "the depth has no valid pixel")

    near = depth_map.near if near == "auto" else near
    if near == "auto":
        near = "dark" if depth_scale else estimate_subject_polarity(stored, subject_mask) or "dark"
    scale = depth_scale or (METRES_PER_FLOAT if stored.dtype.kind == "f" else METRES_PER_INTEGER)
    if depth_map.is_relative:
        problem = "a portrait's embedded depth is relative, and has no unit"
    elif near == "bright":
        problem = "the depth is disparity, in which near is bright: if it is distance, pass --near dark"
    else:
        problem = "" if depth_scale else _find_unit_problem(stored, values, subject_mask, scale)
    if problem:
        return Distances(_compute_relative_distances(stored, near), problem)
    values *= scale
    return Distances(values)


def _find_unit_problem(stored: np.ndarray, values: np.ndarray, subject_mask: np.ndarray, scale: float) -> str:
    maximum = values.max()
    if stored.dtype.kind == "f":
        is_normalised = maximum in (1, 255)
    else:
        is_normalised = maximum <= 255 or (stored.max() == MAX_DEPTH_VALUE and maximum > 0.9 * MAX_DEPTH_VALUE)
    if is_normalised:
        return f"the depth is normalised or has 8 bits, so its unit is unknown: {UNIT_ADVICE}"
    subject_values = values[::4, ::4][subject_mask[::4, ::4]]
    if subject_values.any():
        distance = scale * np.median(subject_values[subject_values > 0])
        if not PLAUSIBLE_SUBJECT_DISTANCES[0] <= distance <= PLAUSIBLE_SUBJECT_DISTANCES[1]:
            unit = "metres" if scale == METRES_PER_FLOAT else "millimetres"
            return f"the depth gives an implausible distance in {unit}: {UNIT_ADVICE}"
    return ""


def _compute_relative_distances(stored: np.ndarray, near: str) -> np.ndarray:
    scaled = scale_depth(stored)
    if scaled is None:
        return np.zeros(stored.shape, np.float32)
    nearest, farthest = RELATIVE_DISTANCE_RANGE
    fraction = 1 - scaled.values if near == "bright" else scaled.values
    return np.where(scaled.valid, nearest + (farthest - nearest) * fraction, np.float32(0))
