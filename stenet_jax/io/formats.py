"""The suffixes, signatures and decoder errors of the supported file formats."""

import zipfile
import zlib
from typing import IO

from PIL import Image

IMAGE_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm", ".pnm",
    ".gif", ".tga", ".jp2", ".jxl", ".heic", ".heif", ".avif",
)  # fmt: skip
ARRAY_SUFFIXES = (".npy", ".npz", ".pfm", ".exr")
# Camera raw files are TIFF containers, of which a decoder would return the thumbnail.
RAW_SUFFIXES = (".dng", ".nef", ".cr2", ".arw", ".pef", ".srw")
PNG_SIGNATURE = b"\x89PNG"
DECODER_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    Image.DecompressionBombError,
    zipfile.BadZipFile,
    zlib.error,
)


def is_heif(signature: bytes) -> bool:
    """Returns whether `signature`, the first 8 bytes of a file, is that of HEIC or AVIF."""
    return signature[4:8] == b"ftyp"


def open_heif(file: IO[bytes]) -> Image.Image:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return Image.open(file)
