"""Converts stored depth, in any unit and polarity, to normalised depth: uint16, 0 for the farthest, without holes."""

from typing import NamedTuple

import cv2
import numpy as np

from stenet_jax.errors import InputError

MAX_DEPTH_VALUE = 65535
# The range and the polarity are estimated from about this many pixels.
SAMPLE_COUNT = 20_000
# The fraction of values at each end that is excluded from the range.
CLIP_QUANTILE = 0.002
# Distances above this multiple of the median are sky. Indoor Kinect frames have ratios of up to 14.
MAX_DEPTH_TO_MEDIAN_RATIO = 16
# A value that exceeds all others by this factor is a sentinel for "no data".
SENTINEL_RATIO = 32
# Across a subject's outline, samples at this offset are compared. The steps are fractions of the range of the depth.
OUTLINE_OFFSET = 6
MIN_OUTLINE_STEP = 0.003  # A smaller mean step shows no occlusion, as for a poster.
MAX_OUTLINE_STEP = 0.1  # Larger steps count as this one, so that a few of them do not decide.


class ScaledDepth(NamedTuple):
    """Depth in [0, 1], in its stored polarity.

    Attributes:
      valid: which pixels have a measurement.
      has_sky: whether some values are sky, if they are distances.
    """

    values: np.ndarray
    valid: np.ndarray
    has_sky: bool = False


def check_polarity(near: str) -> None:
    if near not in ("auto", "bright", "dark"):
        raise InputError(f"near must be 'auto', 'bright' or 'dark', got {near!r}")


def normalise_depth(stored: np.ndarray, near: str = "auto") -> np.ndarray | None:
    """Returns normalised depth, or None if no pixel is valid. `near` is the polarity: "bright", "dark" or "auto"."""
    check_polarity(near)
    scaled = scale_depth(stored)
    if scaled is None:
        return None
    values = scaled.values
    if values.any() and (near == "dark" or (near == "auto" and not is_near_bright(scaled))):
        if scaled.has_sky:  # Only distances have a sky: in disparity, the values far above the rest are the subject.
            scaled = scale_depth(stored, without_sky=True) or scaled
        values = np.subtract(1, scaled.values, out=scaled.values)
    values *= MAX_DEPTH_VALUE
    np.rint(values, out=values)
    return fill_holes(values.astype(np.uint16), scaled.valid)


def estimate_polarity(stored: np.ndarray) -> str | None:
    """Returns the likely polarity of `stored`, "bright" or "dark", or None if it is empty or constant."""
    scaled = scale_depth(stored)
    if scaled is None or not scaled.values.any():
        return None
    return "bright" if is_near_bright(scaled) else "dark"


def estimate_subject_polarity(stored: np.ndarray, subject_mask: np.ndarray) -> str | None:
    """Returns the polarity that puts the subject in front at its outline, or else the result of `estimate_polarity`.

    `subject_mask` is boolean, and has the aspect ratio of `stored`.
    """
    sample = np.ascontiguousarray(_subsample_image(stored))
    scaled = scale_depth(sample)
    if scaled is None:
        return None
    is_subject = cv2.resize(subject_mask.view(np.uint8), sample.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
    differences = []
    for values, valid, inside in (
        (scaled.values, scaled.valid, is_subject),
        (scaled.values.T, scaled.valid.T, is_subject.T),
    ):
        before, after = np.s_[:-OUTLINE_OFFSET], np.s_[OUTLINE_OFFSET:]
        crosses_outline = (inside[before] != inside[after]) & valid[before] & valid[after]
        outward_differences = np.where(inside[before], 1, -1) * (values[after] - values[before])
        differences += outward_differences[crosses_outline].tolist()
    mean_difference = np.clip(differences, -MAX_OUTLINE_STEP, MAX_OUTLINE_STEP).sum() / max(len(differences), 1)
    if abs(mean_difference) < MIN_OUTLINE_STEP:
        return estimate_polarity(sample)
    return "dark" if mean_difference > 0 else "bright"


def scale_depth(stored: np.ndarray, without_sky: bool = False) -> ScaledDepth | None:
    """Scales by the range of the valid pixels. Holes (0, NaN, infinity), sentinels and outliers are invalid."""
    with np.errstate(over="ignore"):
        values = stored.astype(np.float32)
    valid = np.isfinite(values) & (values != 0)
    has_wide_range = stored.dtype.itemsize > 1  # Eight bits cannot separate a sentinel or the sky from other values.
    if has_wide_range and valid.any():
        for sentinel in _find_sentinel_values(_sample_valid_values(values, valid)):
            valid &= values != sentinel
    if not valid.any():
        return None
    values, valid = _densify_depth(values, valid)

    # The running median removes isolated outliers, and keeps a small object, whose values are consecutive.
    samples = cv2.medianBlur(_sample_valid_values(values, valid)[None], 5)
    samples = samples[np.abs(samples) / 1000 <= np.quantile(np.abs(samples), 0.9)]
    low, median, high = np.quantile(samples, [CLIP_QUANTILE, 0.5, 1 - CLIP_QUANTILE]).astype(np.float32)
    if low == high:  # Constant depth has no information, and is represented like missing depth.
        return ScaledDepth(np.zeros_like(values), valid)
    values[~valid] = low
    valid &= ~_find_outliers(values, low, high)

    has_sky = bool(has_wide_range and low > 0 and high > MAX_DEPTH_TO_MEDIAN_RATIO * median)
    if has_sky and without_sky:
        scene_samples = samples[samples <= MAX_DEPTH_TO_MEDIAN_RATIO * median]
        farthest = np.quantile(scene_samples, 1 - CLIP_QUANTILE).astype(np.float32)
        if farthest > low:
            high = farthest
    values.clip(low, high, out=values)
    values -= low
    values /= high - low
    return ScaledDepth(values, valid, has_sky)


def is_near_bright(scaled: ScaledDepth) -> bool:
    """Estimates the polarity, assuming that the bottom is nearer than the top, and the centre nearer than the mean."""
    values = _subsample_image(scaled.values)
    valid = _subsample_image(scaled.valid)
    margin_y, margin_x = (max(size // 4, 1) for size in values.shape)
    overall_mean = values[valid].mean() if valid.any() else 0.0

    def compute_mean(region: tuple[slice, ...]) -> float:
        return values[region][valid[region]].mean() if valid[region].any() else overall_mean

    top_mean = compute_mean(np.s_[:margin_y, :])
    bottom_mean = compute_mean(np.s_[-margin_y:, :])
    centre_mean = compute_mean(np.s_[margin_y:-margin_y, margin_x:-margin_x])
    return bool(bottom_mean - top_mean + centre_mean - overall_mean >= 0)


def fill_holes(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Fills each hole with the farthest value on its boundary, since holes are occlusion shadows or sky."""
    if valid.all():
        return values
    label_count, labels = cv2.connectedComponents((~valid).view(np.uint8))
    hole_indices = np.flatnonzero(~valid)
    hole_labels = labels.take(hole_indices)
    values.put(hole_indices, MAX_DEPTH_VALUE)
    farthest_by_label = np.full(label_count, MAX_DEPTH_VALUE, np.uint16)
    np.minimum.at(farthest_by_label, hole_labels, cv2.erode(values, None).take(hole_indices))
    values.put(hole_indices, farthest_by_label[hole_labels])
    return values


def _find_outliers(values: np.ndarray, low: np.float32, high: np.float32) -> np.ndarray:
    """Returns the pixels far outside [`low`, `high`]. Solid regions of plausible magnitude are objects, and valid."""
    is_outlier = (values < 2 * low - high) | (values > 2 * high - low)
    if not is_outlier.any():
        return is_outlier
    is_solid = cv2.morphologyEx(is_outlier.view(np.uint8), cv2.MORPH_OPEN, None).view(bool)
    min_magnitude, max_magnitude = sorted((abs(low), abs(high)))
    magnitudes = np.abs(values[is_solid])
    is_outlier[is_solid] = (magnitudes < min_magnitude / 8) | (magnitudes > max_magnitude * 8)
    return is_outlier


def _find_sentinel_values(samples: np.ndarray) -> list[np.float32]:
    """Returns the extremes of `samples` that are far from all other values, such as -9999 or 65535 for "no data"."""
    sentinels = []
    for extreme in (samples.min(), samples.max()):
        other_samples = samples[samples != extreme]
        if not other_samples.size:
            break
        low = other_samples.min()
        high = other_samples.max()
        has_opposite_sign = extreme < 0 < low or high < 0 < extreme
        is_isolated = has_opposite_sign or abs(extreme) / SENTINEL_RATIO > max(abs(low), abs(high))
        if (is_isolated and low < high) or (extreme == 65535 and high < 2**15):
            sentinels.append(extreme)
            samples = other_samples
    return sentinels


def _densify_depth(values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolates sparse depth, such as LiDAR points, by nearest neighbour. Wide gaps stay invalid."""
    if valid.all() or cv2.countNonZero(cv2.erode(valid.view(np.uint8), None)) > np.count_nonzero(valid) / 4:
        return values, valid
    distance, nearest_labels = cv2.distanceTransformWithLabels(
        (~valid).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    max_distance = 4 * max(np.median(_subsample_image(distance)), 1)
    return values[valid][nearest_labels - 1], distance <= max_distance


def _sample_valid_values(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    samples = _subsample_image(values)[_subsample_image(valid)]
    return samples if len(samples) > 100 else values[valid]


def _subsample_image(image: np.ndarray) -> np.ndarray:
    stride = max(1, round((image.size / SAMPLE_COUNT) ** 0.5))
    if min(image.shape) <= stride:
        return image
    return image[stride // 2 :: stride, stride // 2 :: stride]
