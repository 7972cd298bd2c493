"""Decodes a path, a PIL image or an array into EXIF-oriented pixels at full precision."""

import contextlib
import functools
import logging
import os
import re
import tempfile
from typing import NamedTuple

import numpy as np
import OpenImageIO
from numpy.typing import ArrayLike
from PIL import ExifTags, Image

from stenet_jax.errors import InputError
from stenet_jax.io import colour, embedded_depth, exr, formats, jpeg, numpy_files
from stenet_jax.utils.files import Path, PathLike, open_local_copy

MAX_PIXELS = 100_000_000
DEPTH_ROLE = "the depth"
# libjpeg reports missing or corrupt scan data only as warnings.
DATA_LOSS_WARNING = re.compile("premature end|bad huffman|instead of RST", re.IGNORECASE)
# OpenImageIO does not open a file whose header declares gigabytes of pixels, and reports that only as text.
DECODER_SIZE_ERROR = re.compile(r"header claims a \d+ MB image|exceeds the \d+ MB limit")
INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # Every other EXIF orientation is its own inverse.

log = logging.getLogger(__name__)


class DecodedImage(NamedTuple):
    """Pixels, H x W or H x W x 3 in RGB order, with their EXIF orientation applied.

    Attributes:
      orientation: the EXIF orientation, or None if the file has no such tag.
      alpha: the alpha channel, or None if the image is opaque.
      profile: the ICC profile of the RGB values; empty for sRGB.
      is_linear: whether the values are linear light, as in EXR.
      depth: the embedded depth map, as in a phone's portrait.
      near: the polarity of a depth map, "bright" or "dark", if its file states it.
      is_relative: whether a depth map has levels without a unit, as embedded ones do.
    """

    pixels: np.ndarray
    name: str
    orientation: int | None = None
    alpha: np.ndarray | None = None
    profile: bytes = b""
    is_linear: bool = False
    depth: "DecodedImage | None" = None
    near: str = "auto"
    is_relative: bool = False


Source = PathLike | Image.Image | ArrayLike | DecodedImage


def decode_image(source: Source, role: str) -> DecodedImage:
    """Decodes `source`. `role`, such as "the mask", is the name of a source that is not a file."""
    if isinstance(source, DecodedImage):
        return source
    if isinstance(source, str | os.PathLike):
        stored = _decode_file(Path(source), is_depth=role == DEPTH_ROLE)
    elif isinstance(source, Image.Image):
        stored = _decode_with_pillow(source, role)
    else:
        stored = DecodedImage(np.asarray(source), role)

    pixels = stored.pixels.reshape(numpy_files.drop_leading_axes(stored.pixels.shape))
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"{stored.name} is {pixels.dtype} {stored.pixels.shape}: pass a numeric array, H x W or H x W x 3"
        )
    height, width, channel_count = pixels.shape
    check_dimensions(stored.name, height, width)

    orientation = stored.orientation if stored.orientation in range(1, 9) else None
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    pixels = apply_orientation(pixels, orientation)
    is_rgb_profile = stored.profile[16:20] == b"RGB "  # A greyscale or CMYK profile does not describe RGB values.
    return stored._replace(
        pixels=np.ascontiguousarray(pixels[..., :3] if channel_count > 2 else pixels[..., 0]),
        orientation=orientation,
        alpha=np.ascontiguousarray(pixels[..., -1]) if channel_count in (2, 4) else None,
        profile=stored.profile if is_rgb_profile else b"",
    )


def check_size(path: Path) -> None:
    """Raises if the header at `path` declares more than `MAX_PIXELS`. Skips files that Pillow cannot open."""
    try:
        with path.open("rb") as file:
            width, height = Image.open(file).size
    except Image.DecompressionBombError as error:
        raise _make_size_error(str(path)) from error
    except (OSError, ValueError):
        return
    check_dimensions(str(path), height, width)


def apply_orientation(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Returns a view of the stored `pixels` with the EXIF `orientation` applied."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def _decode_file(path: Path, is_depth: bool) -> DecodedImage:
    name = str(path)
    suffix = path.suffix.lower()
    try:
        with open_local_copy(path) as local_path, open(local_path, "rb") as file:
            signature = file.peek(8)
            if suffix in (".npy", ".npz"):
                read_array = numpy_files.read_npy if suffix == ".npy" else numpy_files.read_npz
                return DecodedImage(read_array(file, name, functools.partial(check_dimensions, name)), name)
            if formats.is_heif(signature):  # OpenImageIO's wheel has no HEIC or AVIF decoder.
                return _decode_with_pillow(formats.open_heif(file), name)
            if suffix in formats.RAW_SUFFIXES:
                raise ValueError("camera raw files are not supported")
            if signature.startswith(jpeg.SIGNATURE):
                return _decode_jpeg(file.read(), local_path, name)
            return _decode_with_openimageio(local_path, name, is_depth)
    except InputError:
        raise
    except formats.DECODER_ERRORS as error:
        raise _translate_decoder_error(error, path) from error


def _translate_decoder_error(error: Exception, path: Path) -> InputError:
    if isinstance(error, OSError) and error.strerror:
        return InputError(f"{path}: {error.strerror}")
    if isinstance(error, Image.DecompressionBombError) or DECODER_SIZE_ERROR.search(str(error)):
        return _make_size_error(str(path))
    if path.suffix.lower() in formats.IMAGE_SUFFIXES + formats.ARRAY_SUFFIXES:
        return InputError(f"{path} is empty, truncated or not an image: copy or export it again")
    return InputError(f"{path} is in a format that stenet does not read: save it as PNG, TIFF or .npy")


def _decode_jpeg(content: bytes, local_path: str, name: str) -> DecodedImage:
    """Passes only the primary image to OpenImageIO, which would apply a gain map, and which reads only from files."""
    primary_content = jpeg.extract_primary_image(content)
    if len(primary_content) == len(content) and content.endswith(jpeg.END_MARKER):
        image = _decode_with_openimageio(local_path, name)
    else:
        with tempfile.NamedTemporaryFile(suffix=".jpg") as temporary_file:
            temporary_file.write(primary_content)
            temporary_file.flush()
            image = _decode_with_openimageio(temporary_file.name, name)
    depth = embedded_depth.decode_jpeg_depth(content, name, functools.partial(check_dimensions, name))
    return _attach_depth(image, depth, image.orientation)


def _decode_with_openimageio(local_path: str, name: str, is_depth: bool = False) -> DecodedImage:
    hints = OpenImageIO.ImageSpec()
    hints["oiio:UnassociatedAlpha"] = 1
    reader = OpenImageIO.ImageInput.open(local_path, hints)
    if not reader:
        raise ValueError(OpenImageIO.geterror())
    with contextlib.closing(reader):
        file_format = reader.format_name()
        is_exr = file_format == "openexr"
        subimage, channels = exr.select_channels(reader, name, is_depth) if is_exr else (0, [])
        spec = reader.spec(subimage, 0)
        check_dimensions(name, spec.height, spec.width)
        start_channel = min(channels, default=0)
        stop_channel = max(channels) + 1 if channels else spec.nchannels
        pixels = reader.read_image(subimage, 0, start_channel, stop_channel, spec.format)
        message = reader.geterror()
        if pixels is None or DATA_LOSS_WARNING.search(message):
            raise ValueError(message)
        if not is_exr and reader.seek_subimage(1, 0):
            log.warning("%s contains several images, and only the first is used", name)
        reader.geterror()  # Otherwise the library prints why there is no second subimage.

    if channels:
        pixels = pixels[..., np.subtract(channels, start_channel)]
    has_alpha = pixels.shape[2] in (2, 4)
    is_associated_tiff = file_format == "tiff" and spec.alpha_channel >= 0 and not spec.get("oiio:UnassociatedAlpha")
    if has_alpha and not is_depth and (is_exr or is_associated_tiff):
        pixels = colour.unpremultiply_alpha(pixels)
    return DecodedImage(
        pixels,
        name,
        orientation=spec.get("Orientation"),
        profile=bytes(spec.get("ICCProfile", b"")),
        is_linear=file_format in ("openexr", "hdr"),
    )


def _decode_with_pillow(image: Image.Image, name: str) -> DecodedImage:
    check_dimensions(name, image.height, image.width)
    exif_orientation = image.getexif().get(ExifTags.Base.Orientation)
    depth = embedded_depth.decode_pillow_depth(image, name, functools.partial(check_dimensions, name))
    is_supported_mode = image.mode in ("L", "I", "F", "RGB") or image.mode.startswith("I;16")
    if not is_supported_mode or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.load()
    pixels = np.asarray(image)

    # Pillow applies the orientation of TIFF and HEIF files, and removes the tag. Other decoders return stored pixels.
    orientation = image.info.get("original_orientation") or exif_orientation
    if orientation != image.getexif().get(ExifTags.Base.Orientation):
        pixels = apply_orientation(pixels, INVERSE_ORIENTATIONS.get(orientation or 1, orientation))

    profile = image.info.get("icc_profile") or b""
    nclx = image.info.get("nclx_profile")
    if nclx and not profile and pixels.ndim == 3:
        rgb = colour.convert_nclx_to_srgb(pixels[..., :3], nclx["color_primaries"], nclx["transfer_characteristics"])
        pixels = np.dstack([rgb, pixels[..., 3:]])
    return _attach_depth(DecodedImage(pixels, name, orientation, profile=profile), depth, exif_orientation)


def _attach_depth(
    image: DecodedImage, depth: embedded_depth.DepthLevels | None, orientation: int | None
) -> DecodedImage:
    if depth is None:
        return image
    pixels = np.ascontiguousarray(depth.values if depth.is_oriented else apply_orientation(depth.values, orientation))
    name = f"the depth inside {image.name}"
    return image._replace(depth=DecodedImage(pixels, name, orientation=1, near=depth.near, is_relative=True))


def check_dimensions(name: str, height: int = 1, width: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise _make_size_error(name)


def _make_size_error(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels: downscale it")
