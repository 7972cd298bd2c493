"""Converts files to model inputs, in the same way for training and for prediction."""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np

from stenet_jax.io import images, masks
from stenet_jax.io.decoding import DecodedImage, Source
from stenet_jax.io.depth import estimate_polarity, normalise_depth


@dataclasses.dataclass(frozen=True)
class Example:
    """An EXIF-oriented image (uint8) with its normalised depth (uint16) and mask (uint8), each at its own size.

    Attributes:
      is_depth_blank: whether `depth` is None because the depth map has no valid pixel, and not because there is none.
    """

    name: str
    rgb: np.ndarray
    depth: np.ndarray | None = None
    mask: np.ndarray | None = None
    is_depth_blank: bool = False


class RawRGBDPair(NamedTuple):
    """An EXIF-oriented image, and its stored depth values in the same orientation. `near` is their polarity."""

    image: DecodedImage
    depth: np.ndarray | None
    near: str
    is_depth_relative: bool = False

    @classmethod
    def from_sources(
        cls, rgb: Source, depth: Source | None, near: str = "auto", untagged: str | None = None
    ) -> "RawRGBDPair":
        """Reads `rgb` and `depth`. If `depth` is None, uses any depth that is embedded in `rgb`."""
        image = images.read_rgb_image(rgb)
        depth_map = image.depth if depth is None else images.read_depth(depth)
        if depth_map is None:
            return cls(image, None, near)
        polarity = depth_map.near if near == "auto" else near
        return cls(image, images.align_orientation(depth_map, image, untagged), polarity, depth_map.is_relative)

    def get_polarity(self) -> str | None:
        """Returns the stated polarity, or else the estimated one. Returns None without usable depth."""
        if self.depth is None:
            return None
        return estimate_polarity(self.depth) if self.near == "auto" else self.near

    def to_example(self) -> Example:
        if self.depth is None:
            return Example(self.image.name, self.image.pixels)
        depth = normalise_depth(self.depth, self.near)
        return Example(self.image.name, self.image.pixels, depth, is_depth_blank=depth is None)


def read_example(
    rgb: Source,
    depth: Source | None = None,
    mask: Source | None = None,
    *,
    near: str = "auto",
    untagged: str | None = None,
    foreground: str = "",
) -> Example:
    """Reads paths, PIL images or arrays. The depth of the result is None if it has no valid pixel."""
    pair = RawRGBDPair.from_sources(rgb, depth, near, untagged)
    aligned_mask = None
    if mask is not None:
        aligned_mask = images.align_orientation(masks.read_mask(mask, foreground), pair.image, untagged)
    return dataclasses.replace(pair.to_example(), mask=aligned_mask)


def resize_to_model_input(example: Example, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the image and depth at `size` x `size`, as integers, which are smaller to transfer than floats."""
    shape = (size, size)
    depth = np.zeros(shape, np.uint16) if example.depth is None else resize_image(example.depth, shape)
    return resize_image(example.rgb, shape), depth


def resize_map(saliency: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes the network's square map to `shape`, and clips it to [0, 1]."""
    resized = np.require(resize_image(saliency, shape), requirements="W")
    return resized.clip(0, 1, out=resized)


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes bilinearly. An axis that shrinks by half or more uses area averaging, so that no pixel is skipped."""
    height, width = shape[:2]
    averaged_shape = [new if old >= 2 * new else old for old, new in zip(image.shape, (height, width), strict=False)]
    if image.shape[:2] != tuple(averaged_shape):
        image = cv2.resize(image, averaged_shape[::-1], interpolation=cv2.INTER_AREA)
    if image.shape[:2] != (height, width):
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return image
