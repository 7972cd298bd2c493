"""Local tests on a map of distances `z`, in which 0 is a hole. Tolerances are fractions of the distance."""

import cv2
import numpy as np

FAR = np.float32(1e9)
MAX_LEVEL_COUNT = 400  # of a voxel grid, so that an absurd distance does not exhaust the memory
STEEP_STEP_RANGE = (0.004, 0.06)  # between neighbouring pixels of a surface that is seen at a grazing angle
HOLE_SLOPE = 0.002  # for each pixel, which is about 45 degrees at VGA
MAX_STEP_RATIO = 1.6  # between consecutive steps of a steep surface
RIM_STEP_RATIOS = (1.08, 2.5)  # The steps of a sphere grow by these factors towards its outline.


def filter_minimum(z: np.ndarray, mask: np.ndarray, radius: int) -> np.ndarray:
    """Returns the smallest of the distances in `mask` around each pixel, or `FAR` if there is none."""
    return cv2.erode(np.where(mask, z, FAR), _make_kernel(radius))


def filter_maximum(z: np.ndarray, mask: np.ndarray, radius: int) -> np.ndarray:
    """Returns the largest of the distances in `mask` around each pixel, or 0 if there is none."""
    return cv2.dilate(z * mask, _make_kernel(radius))


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), _make_kernel(radius)).view(bool)


def find_blended_pixels(z: np.ndarray, max_step: float) -> np.ndarray:
    """Returns the pixels that have both a much nearer and a much farther neighbour, and so may lie in mid-air."""
    return (filter_minimum(z, z > 0, 1) < (1 - max_step) * z) & (filter_maximum(z, z > 0, 1) > (1 + max_step) * z)


def find_steep_pixels(z: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns the pixels of `mask` on three steep steps of a plane or a curved rim. Blending gives fewer steps."""
    log_z = cv2.log(np.where(mask & (z > 0), z, FAR))
    result = np.zeros_like(mask)
    min_step, max_step = STEEP_STEP_RANGE
    min_rim_ratio, max_rim_ratio = RIM_STEP_RATIOS
    for orient in (np.asarray, np.flipud, np.transpose, np.rot90):
        steps = np.diff(orient(log_z), axis=0)
        is_steep = (steps > min_step) & (steps < max_step)
        rows, columns = np.nonzero(is_steep[:-2] & is_steep[1:-1] & is_steep[2:])
        first, second, third = (steps[rows + offset, columns] for offset in range(3))
        ratios = np.array([second / first, third / second])
        is_plane = (np.abs(np.log(ratios)) < np.log(MAX_STEP_RATIO)).all(axis=0)
        is_rim = (min_rim_ratio < ratios[0]) & (ratios[0] < ratios[1]) & (ratios[1] < max_rim_ratio)
        is_surface = is_plane | is_rim
        orient(result)[rows[is_surface] + np.arange(4)[:, None], columns[is_surface]] = True
    return result


def label_clusters(z: np.ndarray, mask: np.ndarray, cell_size: int, relative_step: float) -> np.ndarray:
    """Labels the pixels of `mask` from 1 by connected voxels of `cell_size` pixels and `relative_step`."""
    from scipy import ndimage  # The import is slow, and most masks have one surface.

    rows, columns = np.nonzero(mask)
    levels = (np.log(z[rows, columns] / z[mask].min()) / relative_step).astype(int)
    voxels = (rows // cell_size, columns // cell_size, np.minimum(levels, MAX_LEVEL_COUNT))
    is_occupied = np.zeros([indices.max() + 1 for indices in voxels], bool)
    is_occupied[voxels] = True
    result = np.zeros(mask.shape, np.int32)
    result[rows, columns] = ndimage.label(is_occupied, np.ones((3, 3, 3)))[0][voxels]
    return result


def extend_into_holes(z: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Continues the surfaces in `mask` from each pixel's nearest one, at a slope that alternates between the columns.

    The two sides of a wide hole in a slanted surface then meet, and those of an occlusion's narrow shadow do not.
    """
    holes = (~mask).view(np.uint8)
    offsets, labels = cv2.distanceTransformWithLabels(holes, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL)
    slopes = np.resize([HOLE_SLOPE, -HOLE_SLOPE], z.shape[1]).astype(np.float32)
    return z[mask][labels - 1] * np.exp(slopes * offsets)


def measure_plane_deviation(z: np.ndarray, is_outside: np.ndarray, offset: int) -> np.ndarray:
    """Returns each pixel's deviation from the nearest line through two pixels of `is_outside`, or 1 without a line.

    The two pixels are `offset` and twice that away, in one of the four directions.
    """
    inverse_z = 1 / np.where(z > 0, z, FAR)  # This is linear along a plane.
    outside_z = np.where(is_outside, inverse_z, np.float32(np.nan))
    result = np.full_like(z, FAR)
    here, near, far = np.s_[: -2 * offset], np.s_[offset:-offset], np.s_[2 * offset :]
    for orient in (np.asarray, np.flipud, np.transpose, np.rot90):
        outside, deviation = orient(outside_z), orient(result)[here]
        np.fmin(deviation, np.abs(2 * outside[near] - outside[far] - orient(inverse_z)[here]), out=deviation)
    return np.minimum(result * z, 1)


def _make_kernel(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
