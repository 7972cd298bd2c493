"""Conversions between the encodings of colour: transfer functions, primaries, ICC profiles and premultiplied alpha."""

import io

import cv2
import numpy as np
from PIL import Image, ImageCms

# Linear RGB to linear sRGB, by the code of the primaries in ITU-T H.273.
PRIMARIES_TO_SRGB = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],  # BT.2020
    12: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}
# Transfer function codes in ITU-T H.273. All other codes are close to the sRGB curve.
LINEAR = 8
PQ = 16
HLG = 18
# Reference white in ITU-R BT.2408, as a fraction of the linear range.
PQ_WHITE = 203 / 10_000
HLG_WHITE = 0.265


def encode_srgb(light: np.ndarray) -> np.ndarray:
    """Applies the sRGB transfer function to linear values, which are clipped to [0, 1]."""
    light = np.nan_to_num(light.astype(np.float32)).clip(0, 1)
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


def is_close_to_srgb(primaries: int, transfer: int) -> bool:
    return primaries not in PRIMARIES_TO_SRGB and transfer not in (LINEAR, PQ, HLG)


def convert_nclx_to_srgb(rgb: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """Converts uint8 RGB with the H.273 codes of a video or a HEIF file to sRGB. Values above reference white clip."""
    if is_close_to_srgb(primaries, transfer):
        return rgb
    light = cv2.LUT(rgb, _decode_transfer_function(np.linspace(0, 1, 256), transfer).astype(np.float32))
    if primaries in PRIMARIES_TO_SRGB:
        light = cv2.transform(light, np.array(PRIMARIES_TO_SRGB[primaries]))
    srgb_levels = np.rint(255 * encode_srgb(np.linspace(0, 1, 2**16))).astype(np.uint8)
    return srgb_levels[np.rint(light.clip(0, 1) * (2**16 - 1)).astype(np.uint16)]


def convert_profile(pixels: np.ndarray, source_profile: bytes, target_profile: bytes) -> np.ndarray:
    """Returns the same colours under another ICC profile. An empty profile stands for sRGB."""
    if source_profile == target_profile:
        return pixels
    try:
        source, target = [
            io.BytesIO(profile) if profile else ImageCms.createProfile("sRGB")
            for profile in (source_profile, target_profile)
        ]
        return np.array(ImageCms.profileToProfile(Image.fromarray(pixels), source, target))
    except ImageCms.PyCMSError:  # Image viewers also ignore a malformed profile.
        return pixels


def unpremultiply_alpha(pixels: np.ndarray) -> np.ndarray:
    """Divides the colour channels of H x W x C `pixels` by the last channel, and keeps the dtype."""
    is_float = pixels.dtype.kind == "f"
    opaque_value = 1 if is_float else np.iinfo(pixels.dtype).max
    alpha = pixels[..., -1:].astype(np.float32) / opaque_value
    colours = pixels[..., :-1] / np.where(alpha > 0, alpha, 1)
    if not is_float:
        colours = np.rint(colours).clip(0, opaque_value)
    return np.dstack([colours.astype(pixels.dtype), pixels[..., -1]])


def _decode_transfer_function(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Returns linear light with reference white at 1. PQ and HLG are defined in ITU-R BT.2100."""
    if transfer == LINEAR:
        return signal
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        return ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125) / PQ_WHITE
    if transfer == HLG:
        upper_branch = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal > 0.5, upper_branch, signal**2 / 3) / HLG_WHITE
    return np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)
