"""Detects and decodes the depth map that a phone embeds in a JPEG or HEIF portrait.

The decoding functions call `check_dimensions(height, width)` before they decode any pixel.
"""

import contextlib
import io
import logging
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from stenet_jax.io import formats, jpeg
from stenet_jax.utils.files import Path

PORTRAIT_SUFFIXES = (".jpg", ".jpeg", ".heic", ".heif")
# By HEIF's depth representation type: inverse distance, disparity, distance and non-uniform disparity.
HEIF_POLARITIES = {0: "bright", 1: "bright", 2: "dark", 3: "bright"}

log = logging.getLogger(__name__)


class DepthLevels(NamedTuple):
    """A decoded depth map.

    Attributes:
      values: H x W float32, all above 0.
      near: the polarity: "bright", "dark", or "auto" if the file does not state it.
      is_oriented: whether the EXIF orientation of the primary image is already applied.
    """

    values: np.ndarray
    near: str
    is_oriented: bool


def has_embedded_depth(path: Path) -> bool:
    """Returns whether the metadata of the image at `path` describes a depth map. No pixel is decoded."""
    if path.suffix.lower() not in PORTRAIT_SUFFIXES:
        return False
    with contextlib.suppress(*formats.DECODER_ERRORS), path.open("rb") as file:
        signature = file.read(8)
        if signature.startswith(jpeg.SIGNATURE):
            is_candidate = jpeg.may_contain_depth(jpeg.read_segments(file))
            return is_candidate and jpeg.find_embedded_depth(path.read_bytes()) is not None
        return formats.is_heif(signature) and bool(formats.open_heif(file).info.get("depth_images"))
    return False


def decode_jpeg_depth(content: bytes, name: str, check_dimensions: Callable[..., None]) -> DepthLevels | None:
    """Returns the depth map in the JPEG file `content`, or None if it has none or that is unreadable."""
    try:
        embedded = jpeg.find_embedded_depth(content)
        if embedded is None:
            return None
        is_jpeg = embedded.content.startswith(jpeg.SIGNATURE)
        # `Image.open` would warn about Apple's index segment.
        image_class = JpegImagePlugin.JpegImageFile if is_jpeg else PngImagePlugin.PngImageFile
        image = image_class(io.BytesIO(embedded.content))
        check_dimensions(image.height, image.width)
        return DepthLevels(_read_levels(image, embedded.near), embedded.near, is_oriented=False)
    except formats.DECODER_ERRORS as error:  # Image editors often keep the metadata and drop the appended images.
        log.warning("%s: its embedded depth cannot be read (%s)", name, error)
        return None


def decode_pillow_depth(image: Image.Image, name: str, check_dimensions: Callable[..., None]) -> DepthLevels | None:
    """Returns the depth map of a JPEG or HEIF `image` that Pillow has opened, or None if it has none."""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        segments = [payload for _, payload in image.applist]
        if jpeg.may_contain_depth(segments):
            path = Path(os.fsdecode(image.filename))  # Pillow exposes no appended image of Google's container.
            return decode_jpeg_depth(path.read_bytes(), name, check_dimensions) if os.path.isfile(path) else None
    if not image.info.get("depth_images"):
        return None
    heif_depth = image.info["depth_images"][0]
    width, height = heif_depth.size
    check_dimensions(height, width)
    near = HEIF_POLARITIES.get(heif_depth.info["metadata"].get("representation_type", -1), "auto")
    return DepthLevels(_read_levels(heif_depth.to_pillow(), near), near, is_oriented=True)


def _read_levels(image: Image.Image, near: str) -> np.ndarray:
    """Returns the levels of `image` with an offset, since level 0 is one end of the quantised range, and not a hole.

    For distances the offset is the whole range, so that no background counts as sky beside a subject at level 0.
    """
    levels = np.atleast_3d(np.asarray(image))[..., 0].astype(np.float32)
    offset = 1 + levels.max() if near == "dark" else 1
    return levels + offset
