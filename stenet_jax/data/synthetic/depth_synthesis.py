"""Synthetic depth for images that have none, and synthetic images without a salient object.

Stored runs resume on identical examples only if the order of the random draws stays the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stenet_jax.data.synthetic.shapes import sample_smooth_noise
from stenet_jax.io import depth as depths


class Structures(NamedTuple):
    """The masks of regions of an image's background.

    Attributes:
      near_masks: regions that stand out from their surroundings.
      backdrop_mask: a region at the top, such as the sky, which is much farther than the rest and so outlines it.
      plateau_mask: a region that contains the salient object and stands out with it, so that they share an outline.
    """

    near_masks: Sequence[np.ndarray] = ()
    backdrop_mask: np.ndarray | None = None
    plateau_mask: np.ndarray | None = None


NO_STRUCTURES = Structures()


def synthesise_depth(
    rng: np.random.Generator,
    rgb: np.ndarray,
    mask: np.ndarray,
    distractor_masks: Sequence[np.ndarray] = (),
    exact: bool = False,
    *,
    contrast: np.ndarray | float = 1,
    structures: Structures = NO_STRUCTURES,
    behind_masks: Sequence[np.ndarray] = (),
    front_masks: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """Returns normalised depth for a square image: a room with the object of `mask`, and other objects.

    The result is derived from `mask`, so it is valid for training but never for evaluation.

    Args:
      distractor_masks: objects that are not in `rgb`, which are moved off the centre.
      exact: whether the edges are exactly those of the masks.
      contrast: the factor on the step in disparity from the background to the object of `mask`, or one for each pixel.
      structures: regions of `rgb` that have their own distance.
      behind_masks: objects of `rgb` that are farther than that of `mask`.
      front_masks: objects of `rgb` that are nearer.
    """

    def distort_mask(object_mask: np.ndarray) -> np.ndarray:
        return object_mask if exact else _distort_mask(rng, object_mask)

    disparity = _sample_background_planes(rng, mask.shape)
    clutter_scale = rng.uniform(0, 0.15)
    disparity = disparity + clutter_scale * _sample_colour_offsets(rng, rgb)
    if not mask.any():  # Often a nearly flat wall, in which normalisation amplifies the sensor noise.
        disparity = 0.3 + (disparity - 0.3) * rng.random() ** 3
    if structures.backdrop_mask is not None:
        disparity = disparity + rng.uniform(0.2, 1.2) * (distort_mask(structures.backdrop_mask) < 128)
    if structures.plateau_mask is not None:
        disparity = disparity + rng.uniform(0.1, 0.8) * (distort_mask(structures.plateau_mask) > 127)
    for distractor_mask in distractor_masks:
        disparity = _add_object(rng, disparity, _move_off_centre(rng, distractor_mask))
    for background_mask in (*structures.near_masks, *behind_masks):
        disparity = _add_object(rng, disparity, distort_mask(background_mask))
    mask = distort_mask(mask)
    with_object = _add_object(rng, disparity, mask, _sample_nearer_disparity(rng, disparity, behind_masks))
    disparity = with_object - (1 - contrast) * (with_object - disparity)
    if rng.random() < 0.35:
        disparity = _add_support_surface(rng, disparity, mask)
    for front_mask in front_masks:
        min_disparity = _sample_nearer_disparity(rng, disparity, [mask])
        disparity = _add_object(rng, disparity, distort_mask(front_mask), min_disparity)
    return simulate_sensor(rng, disparity, noise_scale=0.4 if exact else 1)


def synthesise_empty_image(rng: np.random.Generator, rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns the largest background square of `rgb`, enlarged, or else a blank wall."""
    size = len(mask)
    background_distance = cv2.distanceTransform(np.pad(mask == 0, 1).view(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    _, max_distance, _, (x, y) = cv2.minMaxLoc(background_distance)
    radius = int(max_distance) - 1
    if radius > size // 10 and rng.random() < 0.5:
        crop = rgb[y - radius : y + radius, x - radius : x + radius]
        image = cv2.resize(crop, mask.shape).astype(np.float32)
    else:
        lighting = 1 + rng.uniform(0, 0.5) * (sample_smooth_noise(rng, mask.shape, rng.integers(2, 5)) - 0.5)
        texture = rng.uniform(0, 20) * (sample_smooth_noise(rng, mask.shape, rng.integers(size // 8, size) + 1) - 0.5)
        colour = rng.uniform(0, 270) + rng.normal(0, 15, 3)
        image = lighting[..., None] * colour + texture[..., None]
    return add_noise(rng, image, stddev=rng.uniform(0, 4))


def quantise_depth(rng: np.random.Generator, depth: np.ndarray) -> np.ndarray:
    """Returns normalised `depth` with JPEG artefacts, or with the few levels of a low-precision sensor."""
    if rng.random() < 0.3:
        quality = rng.integers(50, 96)
        _, encoded = cv2.imencode(".jpg", (depth >> 8).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.uint16) * np.uint16(257)
    step = depths.MAX_DEPTH_VALUE / 2 ** rng.uniform(4.5, 9)
    dither = rng.random() * sample_smooth_noise(rng, depth.shape, len(depth) // 3 + 1)
    levels = np.floor(depth / np.float32(step) + dither)
    return (step * levels).clip(0, depths.MAX_DEPTH_VALUE).astype(np.uint16)


def add_noise(rng: np.random.Generator, pixels: np.ndarray, stddev: float, grain_size: float = 1) -> np.ndarray:
    """Returns `pixels` as uint8, with Gaussian noise that is correlated over `grain_size` pixels."""
    height, width, channel_count = pixels.shape
    noise = rng.standard_normal((round(height / grain_size), round(width / grain_size), channel_count), np.float32)
    noise = cv2.resize(noise, (width, height))
    return np.rint(pixels + stddev * noise).clip(0, 255).astype(np.uint8)


def simulate_sensor(
    rng: np.random.Generator, disparity: np.ndarray, noise_scale: float, is_missing: np.ndarray | None = None
) -> np.ndarray:
    """Adds a sensor's blur, noise and holes to `disparity`, and normalises the result as a depth file would be."""
    shape = disparity.shape
    size = len(disparity)
    blur_sigma = size * 0.002 * (0.5 + noise_scale * rng.exponential(1.5))
    disparity = cv2.GaussianBlur(disparity.astype(np.float32), (0, 0), blur_sigma)
    noise_amplitude = noise_scale * rng.exponential(0.015)
    disparity += noise_amplitude * sample_smooth_noise(rng, shape, rng.integers(size // 12 + 1, size // 2 + 2))
    disparity = disparity.clip(0.1)

    near = "bright" if rng.random() < 0.5 else "dark"
    stored = disparity if near == "bright" else 1 / disparity
    if rng.random() < 0.5:
        shadow_offset = rng.choice([-1, 1]) * max(size // 60, 1)
        is_occluded = np.roll(disparity, shadow_offset, axis=1) > disparity + 0.08
        is_dropped = sample_smooth_noise(rng, shape, rng.integers(6, 24)) > rng.uniform(0.9, 1.1)
        stored[is_occluded | is_dropped] = 0
    if is_missing is not None:
        stored[cv2.dilate(is_missing.view(np.uint8), np.ones((5, 5))) > 0] = 0
    depth = depths.normalise_depth(stored, near)
    return np.zeros(shape, np.uint16) if depth is None else depth


def _sample_background_planes(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the disparity of a room. It is linear across each plane, and the nearest plane is the visible one."""
    coordinates = [np.linspace(-0.5, 0.5, size, dtype=np.float32) for size in shape]
    y, x = np.meshgrid(*coordinates, indexing="ij", sparse=True)
    back_wall = 0.3 + rng.normal(0, 0.12) * x + rng.normal(0.03, 0.08) * y
    floor = 0.3 + rng.uniform(0.1, 1) * (y - rng.uniform(-0.6, 0.5)) + rng.normal(0, 0.08) * x
    side_wall = 0.3 + rng.uniform(0.1, 0.8) * (rng.choice([-1, 1]) * x - rng.uniform(0.1, 1.2))
    nearest_plane = np.maximum(np.maximum(back_wall, floor), side_wall)
    return nearest_plane + rng.uniform(0, 0.12) * sample_smooth_noise(rng, shape, 5)


def _sample_colour_offsets(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Returns a random offset for each region of one colour, so that the background has edges where `rgb` does."""
    colours = cv2.medianBlur(cv2.pyrDown(rgb), 5) // 64  # OpenCV's median filter is much slower above size 5.
    offset_table = rng.random((4, 4, 4), np.float32)
    offsets = offset_table[colours[..., 0], colours[..., 1], colours[..., 2]]
    return cv2.resize(cv2.medianBlur(offsets, 3), rgb.shape[:2])


def _sample_nearer_disparity(rng: np.random.Generator, disparity: np.ndarray, masks: Sequence[np.ndarray]) -> float:
    """Returns a disparity that is nearer than the objects of `masks`, or minus infinity without any."""
    object_disparities = [np.quantile(disparity[mask > 127], 0.9) for mask in masks if mask.max() > 127]
    return max(object_disparities) * 2 ** rng.uniform(0.15, 0.9) if object_disparities else -np.inf


def _add_object(
    rng: np.random.Generator, disparity: np.ndarray, mask: np.ndarray, min_disparity: float = -np.inf
) -> np.ndarray:
    """Adds a convex object that is at least as near as its background, so that it may merge with the floor."""
    is_object = mask > 127
    if not is_object.any():
        return disparity
    relief = np.sqrt(cv2.distanceTransform(np.pad(is_object, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1])
    base_disparity = max(np.quantile(disparity[is_object], 0.95) + rng.exponential(0.1), min_disparity)
    surface = base_disparity + rng.uniform(0, 0.1) * relief / relief.max()
    surface = surface + rng.uniform(0, 0.15) * (sample_smooth_noise(rng, mask.shape, rng.integers(2, 9)) - 0.3)
    return np.where(is_object, np.maximum(surface, disparity), disparity)


def _add_support_surface(rng: np.random.Generator, disparity: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Adds a table or pedestal under the object, which is nearer than the object but not salient."""
    is_object = mask > 127
    if not is_object.any():
        return disparity
    size = len(mask)
    left, top, width, height = cv2.boundingRect(is_object.view(np.uint8))
    y, x = np.ogrid[:size, :size]
    front_edge = rng.uniform(0, 0.5)
    distance_below = np.minimum((y - top - height) / size, front_edge)
    half_width = width * rng.uniform(0.55, 1.5) + size * rng.uniform(0, 0.6) * distance_below
    back_edge_row = top + height * rng.uniform(0.6, 1)
    is_support = (np.abs(x - left - width / 2) < half_width) & (y > back_edge_row) & ~is_object
    surface = np.median(disparity[is_object]) + rng.uniform(0.2, 1) * distance_below
    return np.where(is_support, np.maximum(surface, disparity), disparity)


def _move_off_centre(rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
    size = len(mask)
    direction = rng.uniform(0, 2 * np.pi)
    angle = rng.normal(0, 15)
    scale = rng.uniform(0.3, 0.9)
    matrix = cv2.getRotationMatrix2D((size / 2, size / 2), angle, scale)
    matrix[:, 2] += size * rng.uniform(0.3, 0.6) * np.array([np.cos(direction), np.sin(direction)])
    return cv2.warpAffine(mask, matrix, mask.shape)


def _distort_mask(rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
    """Warps and dilates `mask`. Real depth edges are misaligned, so a model must take its edges from the image."""
    size = len(mask)
    offsets = sum(
        size * rng.uniform(0, max_offset) * (sample_smooth_noise(rng, mask.shape, cell_count, channels=2) - 0.5)
        for max_offset, cell_count in ((0.05, 3), (0.025, 24))
    )
    pixel_grid = np.indices(mask.shape)[::-1].transpose(1, 2, 0)
    source_xy = (pixel_grid + offsets).astype(np.float32)
    warped = cv2.remap(mask, source_xy[..., 0], source_xy[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.dilate(warped, np.ones((3, 3)), iterations=int(rng.integers(size // 75 + 1)))
