"""Composes training scenes from several images, in which an object that stands out is not always salient.

Stored runs resume on identical examples only if the order of the random draws stays the same.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from skimage import segmentation

from stenet_jax.data.synthetic.depth_synthesis import Structures
from stenet_jax.data.synthetic.shapes import sample_smooth_noise
from stenet_jax.data.synthetic.tabletop import ImageAndMask

SWAP_PROBABILITY = 0.35
COPY_PROBABILITY = 0.4
COMPANION_PROBABILITY = 0.4
OCCLUDER_PROBABILITY = 0.15
BACKDROP_PROBABILITY = 0.5
PLATEAU_PROBABILITY = 0.5
BLEED_PROBABILITY = 0.4
INPAINTING_SIZE = 48
SEGMENTATION_SIZE = 180


class Scene(NamedTuple):
    """A square image with the mask of its salient objects, and those of other objects that depth must show.

    Attributes:
      behind: the masks of objects that are farther than all salient ones.
      in_front: the masks of objects that are nearer.
      contrast: see `synthesise_depth`. It is below 1 on a salient object that is slightly behind another.
      has_structures: whether regions of the background must stand out in depth. Otherwise that is random.
    """

    rgb: np.ndarray
    mask: np.ndarray
    behind: tuple[np.ndarray, ...] = ()
    in_front: tuple[np.ndarray, ...] = ()
    contrast: np.ndarray | float = 1
    has_structures: bool = False


def paste_distractors(
    rng: np.random.Generator, source: ImageAndMask, sample_image: Callable[[], ImageAndMask], has_depth: bool
) -> Scene:
    """Pastes objects from `sample_image`, and copies of the subject, around the subject of `source`.

    If `has_depth` is false, size and position alone distinguish the distractors from the salient objects.
    """
    rgb, mask = source
    centre, radius = _measure_object(mask)

    def sample_object(scales: tuple[float, float], shifts: tuple[float, float], can_copy: bool = True) -> ImageAndMask:
        is_copy = can_copy and rng.random() < COPY_PROBABILITY
        direction = 1 if rng.random() > centre[0] else -1  # More often the side with more space.
        position = centre + np.array([direction * rng.uniform(*shifts), rng.normal(0, 0.05)])
        return _move_object(
            source if is_copy else sample_image(), position.clip(0.1, 0.9), radius * rng.uniform(*scales)
        )

    if has_depth and rng.random() < SWAP_PROBABILITY:  # Otherwise a pasted edge would identify the distractors.
        distractors = [source]
        subjects = [sample_object(scales=(0.55, 1.3), shifts=(0.1, 0.35), can_copy=False)]
    else:
        scales = (0.4, 1.0) if has_depth else (0.15, 0.4)
        distractors = [sample_object(scales, shifts=(0.2, 0.5)) for _ in range(rng.integers(1, 4))]
        subjects = [source]
    contrast: np.ndarray | float = 1
    if rng.random() < COMPANION_PROBABILITY:
        subjects.insert(0, sample_object(scales=(0.8, 1.1), shifts=(0.2, 0.4)))
        (_, companion_mask), (_, subject_mask) = subjects
        margin = np.ones((len(mask) // 20 + 1,) * 2)  # Covers the companion's distorted outline in depth.
        is_companion = cv2.dilate(companion_mask, margin) > subject_mask
        contrast = np.where(is_companion, rng.uniform(0.8, 1), 1)
    occluders = []
    if rng.random() < OCCLUDER_PROBABILITY:  # A passer-by, most of whom is outside the frame.
        position = np.array([-0.08 if centre[0] > 0.5 else 1.08, rng.uniform(0.5, 0.9)])
        occluders = [_move_object(sample_image(), position, radius=rng.uniform(0.2, 0.3))]

    for object_rgb, object_mask in (*distractors, *subjects, *occluders):
        rgb = _blend_images(rgb, object_rgb, object_mask)
    salient_mask = np.maximum.reduce([object_mask for _, object_mask in subjects])
    for _, object_mask in occluders:
        salient_mask = cv2.subtract(salient_mask, object_mask)
    return Scene(rgb, salient_mask, tuple(x for _, x in distractors), tuple(x for _, x in occluders), contrast)


def zoom_out(rng: np.random.Generator, source: ImageAndMask) -> ImageAndMask:
    """Shrinks `source` to 0.35 to 0.75 of its size, and fills the rest with reflections of its background."""
    size = len(source[1])
    small_size = max(round(size * rng.uniform(0.35, 0.75)), 1)
    rgb, mask = (cv2.resize(x, (small_size, small_size), interpolation=cv2.INTER_AREA) for x in source)
    # A subject that the frame cuts off stays at that edge.
    touches_start = [mask[0].any(), mask[:, 0].any()]
    touches_stop = [mask[-1].any(), mask[:, -1].any()]
    slack = size - small_size
    top, left = np.select([touches_stop, touches_start], [slack, 0], rng.integers(slack + 1, size=2))
    borders = top, slack - top, left, slack - left
    canvas = cv2.copyMakeBorder(_remove_object(rgb, mask), *borders, cv2.BORDER_REFLECT)
    canvas[top : top + small_size, left : left + small_size] = rgb
    return canvas, cv2.copyMakeBorder(mask, *borders, cv2.BORDER_CONSTANT)


def sample_structures(rng: np.random.Generator, rgb: np.ndarray, mask: np.ndarray) -> Structures:
    """Selects regions of one colour or texture, around the object of `mask`."""
    small_rgb = cv2.resize(rgb, (SEGMENTATION_SIZE, SEGMENTATION_SIZE), interpolation=cv2.INTER_AREA)
    labels = segmentation.felzenszwalb(small_rgb, scale=rng.uniform(300, 900), min_size=SEGMENTATION_SIZE**2 // 100)
    areas = np.bincount(labels.ravel())
    object_areas = np.bincount(labels.ravel(), cv2.resize(mask, labels.shape).ravel() / 255)

    def make_region_mask(label: np.integer) -> np.ndarray:
        region = cv2.medianBlur(255 * (labels == label).view(np.uint8), 3)
        return cv2.subtract(cv2.resize(region, mask.shape), mask)

    candidates = np.flatnonzero((areas < labels.size / 4) & (object_areas < areas / 10))
    near_masks = [make_region_mask(label) for label in rng.permutation(candidates)[: rng.integers(1, 5)]]
    backdrop_mask = make_region_mask(rng.choice(labels[0])) if rng.random() < BACKDROP_PROBABILITY else None
    if not mask.any() or rng.random() >= PLATEAU_PROBABILITY:
        return Structures(near_masks, backdrop_mask)

    if rng.random() < BLEED_PROBABILITY:
        extensions = [_sample_bleed_mask(rng, mask)]
    else:
        is_near_object = cv2.dilate(cv2.resize(mask, labels.shape), np.ones((9, 9))) > 0
        neighbours = np.intersect1d(labels[is_near_object], np.flatnonzero(object_areas < areas / 2))
        extensions = [make_region_mask(label) for label in rng.permutation(neighbours)[: rng.integers(1, 3)]]
    plateau_mask = cv2.morphologyEx(np.maximum.reduce([mask, *extensions]), cv2.MORPH_CLOSE, np.ones((5, 5)))
    return Structures(near_masks, backdrop_mask, plateau_mask)


def _sample_bleed_mask(rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
    """Returns an irregular region around the object. Stereo matching spreads its depth over textureless areas."""
    distance = cv2.distanceTransform((mask < 128).view(np.uint8), cv2.DIST_L2, 3) / len(mask)
    max_distance = rng.uniform(0.2, 0.9) * (sample_smooth_noise(rng, mask.shape, rng.integers(3, 7)) - 0.4)
    return 255 * (distance < max_distance).view(np.uint8)


def _remove_object(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns `rgb` with a smooth continuation of the background in place of its object."""
    shape = INPAINTING_SIZE, INPAINTING_SIZE
    hole = cv2.dilate(cv2.resize(mask, shape, interpolation=cv2.INTER_AREA).clip(max=1), np.ones((3, 3)))
    filled = cv2.inpaint(cv2.resize(rgb, shape, interpolation=cv2.INTER_AREA), hole, 2, cv2.INPAINT_TELEA)
    return _blend_images(rgb, cv2.resize(filled, mask.shape), cv2.resize(255 * hole, mask.shape))


def _measure_object(mask: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the centroid (x, y) and the radius of a disc of the same area, as fractions of the image's size."""
    moments = cv2.moments(mask)
    weight = max(moments["m00"], 1)
    centroid = np.array([moments["m10"], moments["m01"]]) / weight
    return centroid / len(mask), np.sqrt(weight / 255 / np.pi) / len(mask)


def _move_object(source: ImageAndMask, position: np.ndarray, radius: float) -> ImageAndMask:
    """Returns `source` mirrored, with its object at `position` and of `radius`. See `_measure_object`."""
    rgb, mask = source
    centre, source_radius = _measure_object(mask)
    scales = min(radius / source_radius, 3) * np.array([-1, 1])
    matrix = np.column_stack([np.diag(scales), len(mask) * (position - scales * centre)])
    return cv2.warpAffine(rgb, matrix, mask.shape, borderMode=cv2.BORDER_REPLICATE), cv2.warpAffine(
        mask, matrix, mask.shape
    )


def _blend_images(background: np.ndarray, foreground: np.ndarray, mask: np.ndarray) -> np.ndarray:
    alpha = mask / np.float32(255)
    return cv2.blendLinear(foreground, background, alpha, 1 - alpha)
