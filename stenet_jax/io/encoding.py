"""Encodes pixels as the bytes of an image file."""

import contextlib

import cv2
import numpy as np

from stenet_jax.errors import InputError
from stenet_jax.io import colour
from stenet_jax.utils.files import Path

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
ALPHA_SUFFIXES = (".png", ".webp", ".tif", ".tiff")
PROFILE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def encode_image(path: Path, pixels: np.ndarray, profile: bytes = b"") -> bytes:
    """Encodes grey, RGB or RGBA `pixels` in the format of `path`. A format without ICC profiles gets sRGB values."""
    metadata = {}
    if pixels.ndim == 3:
        if profile and path.suffix.lower() in PROFILE_SUFFIXES:
            metadata[cv2.IMAGE_METADATA_ICCP] = np.frombuffer(profile, np.uint8)
        else:
            pixels = colour.convert_profile(pixels, profile, b"")
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    with contextlib.suppress(cv2.error):
        is_encoded, encoded = cv2.imencodeWithMetadata(path.suffix, pixels, list(metadata), list(metadata.values()))
        if is_encoded:
            return encoded.tobytes()
    raise InputError(f"{path}: this format cannot encode the image; use .png")
