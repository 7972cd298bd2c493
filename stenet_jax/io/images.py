"""Reads a source as an RGB image, a depth map or a saliency map."""

import logging

import cv2
import numpy as np
from numpy.typing import ArrayLike

from stenet_jax.errors import InputError
from stenet_jax.io import colour
from stenet_jax.io.decoding import DEPTH_ROLE, DecodedImage, Source, apply_orientation, decode_image

MIN_CUTOUT_TRANSPARENCY = 0.01  # The fraction of transparent pixels from which alpha marks a subject.

log = logging.getLogger(__name__)


def read_rgb_image(source: Source) -> DecodedImage:
    """Returns H x W x 3 uint8 RGB pixels, with a uint8 alpha channel if any pixel is not opaque."""
    image = decode_image(source, "the image")
    pixels = image.pixels
    if image.is_linear:
        pixels = colour.encode_srgb(pixels)
    if pixels.dtype == np.uint16:
        _check_bit_depth(pixels, image.name)
    pixels = scale_to_uint8(pixels, image.name, bits=16 if pixels.dtype == np.uint16 else 8)
    alpha = None if image.alpha is None else scale_to_uint8(image.alpha, image.name)
    depth = image.depth
    if depth and not has_same_aspect_ratio(depth.pixels.shape, pixels.shape):
        log.warning(
            "%s is not used: it is %s, and the image is %s",
            depth.name,
            _format_size(depth.pixels),
            _format_size(pixels),
        )
        depth = None
    return image._replace(
        pixels=cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels,
        alpha=None if alpha is None or alpha.min() == 255 else alpha,
        is_linear=False,
        depth=depth,
    )


def read_depth(source: Source) -> DecodedImage:
    """Returns the stored H x W values, with 0 for transparent pixels. For a portrait, returns its embedded depth."""
    image = decode_image(source, DEPTH_ROLE)
    image = image.depth or image
    if is_in_colour(image.pixels):
        raise InputError(
            f"{image.name} is in colour, so it is a depth visualisation or an RGB image: export the depth "
            "values themselves, as a 16-bit grey PNG, a float TIFF or .npy"
        )
    pixels = image.pixels[..., 1].copy() if image.pixels.ndim == 3 else image.pixels
    alpha = image.alpha
    if alpha is not None and alpha.min() < alpha.max():
        opaque_value = 1 if alpha.dtype.kind in "bf" else np.iinfo(alpha.dtype).max
        if np.count_nonzero(alpha == opaque_value) < np.count_nonzero(alpha) / 2:
            raise InputError(
                f"{image.name} has data in its alpha channel (values from {alpha.min()} to {alpha.max()}), such as "
                "a second byte: export the depth as one channel, in a 16-bit grey PNG, a float TIFF or .npy"
            )
        pixels = np.where(alpha > 0, pixels, np.zeros_like(pixels))
    return image._replace(pixels=pixels, alpha=None)


def read_map(source: Source) -> np.ndarray:
    """Returns a saliency map as H x W uint8 values."""
    image = decode_image(source, "the map")
    alpha = get_cutout_alpha(image)
    pixels = scale_to_uint8(image.pixels if alpha is None else alpha, image.name)
    if is_in_colour(pixels):
        raise InputError(f"{image.name} is in colour, so it is a heat map or an RGB image: save the map in greyscale")
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels


def validate_saliency(saliency: ArrayLike, expected_shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Returns `saliency` as float32, after checking its range, and that it is 2D or has `expected_shape`."""
    saliency = np.asarray(saliency)
    if expected_shape is None and (saliency.ndim != 2 or not saliency.size):
        raise InputError(f"saliency must be an H x W map, got shape {saliency.shape}")
    if expected_shape not in (None, saliency.shape) or not -1e-3 <= saliency.min() <= saliency.max() <= 1 + 1e-3:
        raise InputError(
            f"the saliency is {saliency.dtype} {saliency.shape}: pass the model's map of this image, "
            f"floats in [0, 1] of shape {expected_shape or saliency.shape}"
        )
    return saliency.astype(np.float32, copy=False)


def align_orientation(companion: DecodedImage, image: DecodedImage, untagged: str | None = None) -> np.ndarray:
    """Returns the pixels of `companion`, a depth map or a mask, in the orientation of the EXIF-oriented `image`.

    Args:
      untagged: the orientation of a companion without an EXIF tag, if its shape is ambiguous: "upright" or "stored".
    """
    if untagged not in (None, "upright", "stored"):
        raise InputError(f"untagged must be 'upright' or 'stored', got {untagged!r}")
    candidates = {"upright": companion.pixels}
    if companion.orientation is None and image.orientation not in (None, 1):
        candidates["stored"] = np.ascontiguousarray(apply_orientation(companion.pixels, image.orientation))
    matches = [pixels for pixels in candidates.values() if has_same_aspect_ratio(pixels.shape, image.pixels.shape)]
    if not matches:
        raise InputError(
            f"{companion.name} is {_format_size(companion.pixels)} and {image.name} is {_format_size(image.pixels)}: "
            "crop or register them to one aspect ratio"
        )
    if len(matches) == 1:
        return matches[0]
    if untagged is None:
        raise InputError(
            f"{image.name} has an EXIF orientation tag and {companion.name} has none: specify its orientation "
            "with --untagged upright or --untagged stored (in Python and in configs: untagged)"
        )
    return candidates[untagged]


def has_same_aspect_ratio(shape: tuple[int, ...], other_shape: tuple[int, ...]) -> bool:
    """Returns whether the aspect ratios are equal to within 2 %, plus the rounding of the smallest dimension."""
    height, width = shape[:2]
    other_height, other_width = other_shape[:2]
    tolerance = 0.02 + 0.5 / min(height, width, other_height, other_width)
    return bool(abs(np.log(height * other_width / (width * other_height))) <= tolerance)


def to_uint8(values: np.ndarray) -> np.ndarray:
    """Rounds `values` in [0, 1] to uint8, without min-max normalisation."""
    return cv2.convertScaleAbs(values, alpha=255)


def get_cutout_alpha(image: DecodedImage) -> np.ndarray | None:
    """Returns the alpha channel if it marks a subject. A few transparent pixels do not."""
    alpha = image.alpha
    if alpha is None or np.count_nonzero(alpha < alpha.max() / 2) < MIN_CUTOUT_TRANSPARENCY * alpha.size:
        return None
    return alpha


def is_in_colour(pixels: np.ndarray) -> bool:
    if pixels.ndim == 2:
        return False
    red, green, blue = np.moveaxis(np.nan_to_num(pixels[::4, ::4].astype(float), posinf=0, neginf=0), 2, 0)
    tolerance = 2 if pixels.dtype == np.uint8 else 0  # Lossy formats tint grey slightly.
    return bool(np.maximum(abs(red - green), abs(blue - green)).mean() > tolerance)


def scale_to_uint8(pixels: np.ndarray, name: str, bits: int | None = None) -> np.ndarray:
    """Converts floats in [0, 1], or integers of `bits` bits: by default the fewest, from 8 to 16, that they need."""
    if pixels.dtype == np.uint8:
        return pixels
    minimum = pixels.min()
    maximum = pixels.max()
    white_level = 1
    if pixels.dtype.kind in "iu":
        white_level = 2 ** (bits or min(max(int(maximum).bit_length(), 8), 16)) - 1
    if not 0 <= minimum <= maximum <= white_level:
        raise InputError(
            f"{name} has {pixels.dtype} values from {minimum} to {maximum}: "
            f"scale them to [0, {white_level}], or use uint8"
        )
    if pixels.dtype != np.uint16:
        pixels = pixels.astype(np.float32)
    return cv2.convertScaleAbs(pixels, alpha=255 / white_level)


def _check_bit_depth(pixels: np.ndarray, name: str) -> None:
    """Raises if the uint16 `pixels` are more likely depth, or data of fewer bits, than a dark 16-bit image."""
    maximum = int(pixels.max())
    if maximum >= 2**14 or not np.any(pixels % 257):  # Multiples of 257 are 8-bit values scaled to 16 bits.
        return
    saturates_at_fewer_bits = any(0.98 * 2**bits <= maximum < 2**bits for bits in (10, 12, 14))
    if maximum < 2**8 or saturates_at_fewer_bits or pixels.ndim == 2:
        raise InputError(
            f"{name} has 16 bits but no value above {maximum}, so it contains fewer bits, or depth: "
            "scale an RGB image to [0, 65535], or save it in 8 bits"
        )


def _format_size(pixels: np.ndarray) -> str:
    return f"{pixels.shape[1]}x{pixels.shape[0]}"
