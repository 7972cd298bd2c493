"""Reads ground-truth masks. The set of distinct values decides what is foreground, unless `foreground` states it."""

import contextlib
import os
import re
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from stenet_jax import metrics
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.io import decoding, formats, images
from stenet_jax.io.decoding import DecodedImage, Source
from stenet_jax.utils.files import Path

NOISE_TOLERANCE = 40  # In 8-bit levels: how far compression or resampling moves the value of a flat region.
MIN_LABEL_AREA_FRACTION = 0.001  # In a soft mask, smaller flat regions are artefacts and not labels.
OPTION_HINT = "--foreground (in configs: data.foreground)"


class ForegroundValues(NamedTuple):
    """The parsed `foreground` option: inclusive ranges of numbers, and colours packed as 0xRRGGBB."""

    ranges: list[tuple[int, int]]
    colours: list[int]


def parse_foreground(foreground: str) -> ForegroundValues:
    """Parses a comma-separated list such as "1,3-5,#800000". "nonzero" is handled by `read_soft_mask`."""
    values = ForegroundValues([], [])
    if foreground in ("", "nonzero"):
        return values
    for term in foreground.replace(" ", "").split(","):
        bounds = re.fullmatch(r"(\d+)(?:-(\d+))?", term)
        if bounds and int(bounds[1]) <= int(bounds[2] or bounds[1]):
            values.ranges.append((int(bounds[1]), int(bounds[2] or bounds[1])))
        elif re.fullmatch(r"#[0-9a-fA-F]{6}", term):
            values.colours.append(int(term[1:], 16))
        else:
            raise InputError(f"foreground must be nonzero, or values such as 1,3-5 or '#800000', got {foreground!r}")
    return values


def read_mask(source: Source, foreground: str = "") -> DecodedImage:
    """Returns a mask as H x W uint8 values of 0 and 255."""
    image = read_soft_mask(source, foreground)
    return image._replace(pixels=metrics.binarise_mask(image.pixels))


def read_soft_mask(source: Source, foreground: str = "") -> DecodedImage:
    """Returns a mask as H x W uint8 values, with any soft edges. Values above 128 are foreground.

    Raises:
      InputError: `foreground` is empty, and the mask is neither one value on black nor a cut-out.
    """
    image = decoding.decode_image(source, "the mask")
    pixels = _merge_equal_channels(image.pixels)
    alpha = images.get_cutout_alpha(image)
    is_visible = None if alpha is None else alpha > alpha.max() / 2
    if foreground:
        is_selected = _select_values(pixels, source, image, foreground)
        if is_visible is not None:
            is_selected = is_selected & is_visible
        mask = is_selected.astype(np.uint8) * 255
    elif is_visible is not None and _has_several_labels(pixels, is_visible):
        mask = None
    else:
        pixels = pixels if alpha is None else alpha
        mask = _read_one_label(pixels, image.name)
    if mask is None:
        raise InputError(
            f"{image.name} contains several labels ({_format_values(pixels, source, image)}), and any might be the "
            f"object: specify the object's values with {OPTION_HINT}, or save the mask as 0 and 255"
        )
    return image._replace(pixels=mask, alpha=None)


def _read_one_label(pixels: np.ndarray, name: str) -> np.ndarray | None:
    """Returns the uint8 coverage of the only label on a black background, or None if `pixels` has other content."""
    codes = _pack_colours(pixels)
    values, _ = _count_values(codes)
    if not np.isfinite(values).all() or values[0] < 0:
        return None
    if len(values) == 1 or (len(values) == 2 and values[0] == 0):
        return (codes != 0).astype(np.uint8) * 255

    flat_values, flat_areas = _count_values(codes, _find_flat_pixels(codes))
    is_soft = len(values) > 2 * len(flat_values) + 4  # Most values occur only in edges or as noise.
    if not is_soft and (values[0] != 0 or np.count_nonzero(flat_values) > 1):
        return None
    if values[-1] > (1 if pixels.dtype.kind == "f" else 2**16 - 1) and pixels.ndim == 2:
        return None

    levels = images.scale_to_uint8(pixels, name)
    if is_soft:
        flat_values = flat_values[flat_areas >= MIN_LABEL_AREA_FRACTION * codes.size]
    if pixels.ndim == 3:
        flat_colours = _unpack_colours(flat_values)
    else:
        flat_colours = flat_values[:, None] * (levels.max() / values[-1])
    labels = flat_colours[flat_colours.max(1) > (NOISE_TOLERANCE if is_soft else 0)]
    return _compute_coverage(levels, labels, NOISE_TOLERANCE if is_soft else 2)


def _compute_coverage(levels: np.ndarray, labels: np.ndarray, tolerance: int) -> np.ndarray | None:
    """Returns how much of each pixel is the label, or None unless all pixels are mixtures of black and one label.

    Args:
      levels: uint8, H x W or H x W x 3.
      labels: N x 1 or N x 3, the values of the flat regions that are not background.
      tolerance: the noise in `levels`. Chroma subsampling moves colours by up to 2.5 times as much.
    """
    brightness = levels if levels.ndim == 2 else cv2.max(cv2.max(levels[..., 0], levels[..., 1]), levels[..., 2])
    minimum, maximum = cv2.minMaxLoc(brightness)[:2]
    if minimum > NOISE_TOLERANCE:
        return None
    if not len(labels):  # The objects are too thin or too soft to have a flat interior.
        return brightness if maximum > 128 and not images.is_in_colour(levels) else None

    label = labels[labels.sum(1).argmax()].astype(np.float32)
    if np.abs(labels - label).max() > NOISE_TOLERANCE or label.max() <= NOISE_TOLERANCE:
        return None
    # A thin region of another label has no flat interior, but it is brighter than the label, or has another hue.
    is_outlier = brightness > label.max() + tolerance
    if levels.ndim == 3:
        mixture = brightness[..., None] * (label / label.max())
        is_outlier |= np.abs(levels - mixture).max(2) > 2.5 * tolerance
    if np.count_nonzero(is_outlier) >= MIN_LABEL_AREA_FRACTION * brightness.size:
        return None
    if label.max() >= 255 - NOISE_TOLERANCE:
        return brightness
    return cv2.convertScaleAbs(brightness, alpha=255 / float(label.max()))


def _has_several_labels(pixels: np.ndarray, is_visible: np.ndarray) -> bool:
    """Returns whether the visible pixels are a few flat colours, unlike an RGB cut-out or a single-colour mask."""
    codes = _pack_colours(pixels)
    values, areas = _count_values(codes, is_visible)
    is_label = np.isin(values, codes[_find_flat_pixels(codes) & is_visible])
    return bool(1 < np.count_nonzero(is_label) <= 64 and areas[is_label].sum() > 0.9 * areas.sum())


def _select_values(pixels: np.ndarray, source: Source, image: DecodedImage, foreground: str) -> np.ndarray:
    """Returns where `pixels` has one of the values in `foreground`."""
    selection = parse_foreground(foreground)
    codes = _pack_colours(pixels)
    numbers = codes if pixels.ndim == 2 else _read_palette_indices(source, image)
    if foreground == "nonzero":
        return (codes if numbers is None else numbers) != 0
    if numbers is None and not selection.colours:
        raise InputError(
            f"{image.name} has colours ({_format_values(pixels, source, image)}) and no palette: "
            f"specify {OPTION_HINT} as colours, not as {foreground!r}"
        )
    colour_codes = codes if pixels.ndim == 3 else codes.astype(np.float64) * 0x010101
    is_selected = np.isin(colour_codes, selection.colours)
    if numbers is not None:
        for first, last in selection.ranges:
            is_selected |= (numbers >= first) & (numbers <= last)
    return is_selected


def _read_palette_indices(source: Source, image: DecodedImage) -> np.ndarray | None:
    """Returns the EXIF-oriented palette indices of `source`, or None if it has no palette."""
    with contextlib.suppress(*formats.DECODER_ERRORS), contextlib.ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            source = Image.open(stack.enter_context(Path(source).open("rb")))
        if isinstance(source, Image.Image) and source.mode == "P":
            return decoding.apply_orientation(np.asarray(source), image.orientation)
    return None


def _format_values(pixels: np.ndarray, source: Source, image: DecodedImage) -> str:
    """Lists the values of a mask as `foreground` takes them. Of many values, it lists those of flat regions."""
    codes = _pack_colours(pixels)
    values, _ = _count_values(codes)
    flat_values, flat_areas = _count_values(codes, _find_flat_pixels(codes))
    if len(values) > 12 and len(flat_values) > 1:
        values = flat_values[np.argsort(-flat_areas, kind="stable")]
    if pixels.ndim == 2:
        return format_truncated_list([f"{value:.10g}" for value in values], 12)
    names = [f"#{int(value):06x}" for value in values]
    if (indices := _read_palette_indices(source, image)) is not None:
        names = [f"{indices[codes == value][0]} = {name}" for value, name in zip(values, names, strict=True)]
    return format_truncated_list(names, 12)


def _merge_equal_channels(pixels: np.ndarray) -> np.ndarray:
    is_grey = pixels.ndim == 3 and all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))
    return np.ascontiguousarray(pixels[..., 0]) if is_grey else pixels


def _pack_colours(pixels: np.ndarray) -> np.ndarray:
    """Returns one number for each pixel, in a dtype that OpenCV supports: the grey value, or 0xRRGGBB."""
    if pixels.ndim == 3:
        return images.scale_to_uint8(pixels, "the mask").astype(np.float32) @ np.array([2**16, 2**8, 1], np.float32)
    return pixels if pixels.dtype == np.uint8 else pixels.astype(np.float64)


def _unpack_colours(codes: np.ndarray) -> np.ndarray:
    return codes.astype(np.int32)[:, None] >> np.array([16, 8, 0]) & 255


def _find_flat_pixels(codes: np.ndarray) -> np.ndarray:
    """Returns where all pixels of the 3 x 3 neighbourhood are equal."""
    return cv2.morphologyEx(codes, cv2.MORPH_GRADIENT, None) == 0


def _count_values(codes: np.ndarray, is_counted: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted distinct values and their pixel counts."""
    if codes.dtype != np.uint8:
        return np.unique(codes if is_counted is None else codes[is_counted], return_counts=True)
    region = None if is_counted is None else is_counted.view(np.uint8)
    counts = cv2.calcHist([codes], [0], region, [256], [0, 256]).ravel()
    return np.flatnonzero(counts), counts[counts > 0]
