"""Temporal smoothing of the maps of consecutive frames, with no look-ahead.

Each map is averaged with the previous result, warped by optical flow. Where the two disagree, the previous result
counts only if the input there is unchanged: the network has then flickered. Otherwise something has moved.
"""

from typing import NamedTuple

import cv2
import numpy as np

from stenet_jax.io import preprocess
from stenet_jax.io.preprocess import Example, RawRGBDPair

EMA_DECAY = 0.85  # The weight of the previous result where the input has only moved.
ANALYSIS_SIZE = 160  # Frames are compared as squares of this size, in 8-bit levels.
MAX_INTENSITY_DIFFERENCE = 40  # The weight falls to 0 at this difference between a pixel and its origin.
# A frame is a scene cut if its correlation with the warped previous frame is lower, and their difference is higher.
SCENE_CUT_CORRELATION = 0.9
SCENE_CUT_DIFFERENCE = 3
# A pixel has changed if its difference exceeds a multiple of the frame's median difference or, where noise hides
# the motion, a fraction of the frame's standard deviation. Each channel (R, G, B, normalised depth) has a minimum.
CHANGE_TO_MEDIAN_RATIO = 6
CHANGE_TO_STDDEV_RATIO = 0.25
MIN_CHANGE = np.array([0.1, 0.1, 0.1, 8], np.float32)
MIN_MAP_DISAGREEMENT = 0.25
MIN_CHANGED_FRACTION = 0.5  # Of a region in which the maps disagree, for the new map to replace the previous result.


class Motion(NamedTuple):
    """A frame's relation to the previous frame, for each pixel of the analysis square.

    Attributes:
      flow: the offset to the pixel's origin in the previous frame, as a fraction of the size.
      weight: the weight of the previous result.
      is_changed: 1 where colour or depth differs from that at the origin, and 0 elsewhere.
    """

    flow: np.ndarray
    weight: np.ndarray
    is_changed: np.ndarray


class TemporalSmoother:
    """Each frame goes through `estimate_motion` before the network, and its map through `smooth_map`, in order."""

    def __init__(self) -> None:
        self._flow_estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow_estimator.setFinestScale(1)
        self._shape: tuple[int, ...] = ()
        self._previous_grey = self._previous_rgbd = self._previous_result = np.zeros(0)
        self._near: str | None = None

    def estimate_motion(self, frame: RawRGBDPair) -> tuple[Example, Motion | None]:
        """The motion is None at a scene cut. Until the next one, depth keeps the polarity that was guessed first."""
        rgb = preprocess.resize_image(frame.image.pixels, (ANALYSIS_SIZE, ANALYSIS_SIZE))
        grey = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (3, 3), 0)
        flow_and_weight = self._estimate_flow(grey) if frame.image.pixels.shape == self._shape else None
        if flow_and_weight is None:
            self._near = None
        if frame.near == "auto":
            self._near = self._near or frame.get_polarity()
            frame = frame._replace(near=self._near or "auto")

        example = frame.to_example()
        depth = (
            np.zeros_like(grey) if example.depth is None else preprocess.resize_image(example.depth, grey.shape) >> 8
        )
        rgbd = cv2.GaussianBlur(np.dstack([rgb, depth]).astype(np.float32), (3, 3), 0)
        motion = None
        if flow_and_weight is not None:
            flow, weight = flow_and_weight
            motion = Motion(flow, weight, _find_changed_pixels(rgbd, _warp_image(self._previous_rgbd, flow)))
        self._shape, self._previous_grey, self._previous_rgbd = frame.image.pixels.shape, grey, rgbd
        return example, motion

    def smooth_map(self, saliency: np.ndarray, motion: Motion | None) -> np.ndarray:
        """Returns `saliency`, which may have any size, averaged with the warped previous result."""
        if motion is not None:
            flow, weight, is_changed = (cv2.resize(field, saliency.shape[::-1]) for field in motion)
            difference = _warp_image(self._previous_result, flow) - saliency
            for is_disagreement in (difference > MIN_MAP_DISAGREEMENT, difference < -MIN_MAP_DISAGREEMENT):
                weight[_find_changed_regions(is_disagreement, is_changed)] = 0
            saliency = saliency + weight * difference
        self._previous_result = saliency.copy()
        return saliency

    def _estimate_flow(self, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the `flow` and `weight` of a `Motion`, or None at a scene cut."""
        flow = self._flow_estimator.calc(grey, self._previous_grey, None) / ANALYSIS_SIZE
        current = grey.astype(np.float32)
        previous = _warp_image(self._previous_grey.astype(np.float32), flow)
        current -= current.mean()  # Cameras adjust their exposure.
        previous -= previous.mean()
        difference = np.abs(current - previous)
        is_uncorrelated = (current * previous).mean() <= SCENE_CUT_CORRELATION * current.std() * previous.std()
        if is_uncorrelated and difference.mean() > SCENE_CUT_DIFFERENCE:
            return None
        was_in_view = _warp_image(np.ones_like(current), flow, cv2.BORDER_CONSTANT) > 0.5
        similarity = (1 - np.square(cv2.blur(difference, (5, 5)) / MAX_INTENSITY_DIFFERENCE)).clip(0)
        return flow, EMA_DECAY * similarity * was_in_view


def _find_changed_pixels(rgbd: np.ndarray, previous_rgbd: np.ndarray) -> np.ndarray:
    difference = rgbd - previous_rgbd
    sample = difference[::4, ::4].reshape(-1, 4)
    offset = np.median(sample, 0)
    noise_threshold = CHANGE_TO_MEDIAN_RATIO * np.median(np.abs(sample - offset), 0)
    contrast_threshold = CHANGE_TO_STDDEV_RATIO * rgbd[::4, ::4].std((0, 1))
    threshold = np.maximum(np.minimum(noise_threshold, contrast_threshold), MIN_CHANGE)
    return (np.abs(difference - offset) > threshold).any(2).astype(np.float32)


def _find_changed_regions(is_disagreement: np.ndarray, is_changed: np.ndarray) -> np.ndarray:
    """Returns the connected components of `is_disagreement` in which the input has changed."""
    region_count, regions = cv2.connectedComponents(is_disagreement.view(np.uint8))
    areas = np.bincount(regions[is_disagreement], minlength=region_count)
    changed_areas = np.bincount(regions[is_disagreement], is_changed[is_disagreement], region_count)
    return (changed_areas > MIN_CHANGED_FRACTION * areas)[regions]


def _warp_image(image: np.ndarray, flow: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    height, width = image.shape[:2]
    x = width * flow[..., 0] + np.arange(width, dtype=np.float32)
    y = height * flow[..., 1] + np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=border)
