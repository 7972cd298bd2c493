"""Reads one image from a .npy or .npz file. Pickled arrays are rejected."""

import re
import zipfile
from collections.abc import Callable
from typing import IO

import numpy as np

from stenet_jax.errors import InputError, format_truncated_list

DEPTH_KEY_PATTERN = re.compile(r"(depth|disp(arity)?)s?(_?map)?", re.IGNORECASE)


def read_npy(file: IO[bytes], name: str, check_dimensions: Callable[..., None]) -> np.ndarray:
    """Returns the array in `file`. Calls `check_dimensions(height, width)` before it reads any value."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape = drop_leading_axes(read_header(file)[0])
    check_dimensions(*shape[:2])
    if len(shape) > 3 or (len(shape) == 3 and shape[2] > 4):
        raise InputError(f"{name} has the shape {shape}: save one image, as H x W or H x W x 3")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def read_npz(file: IO[bytes], name: str, check_dimensions: Callable[..., None]) -> np.ndarray:
    """Returns the only array of the archive, or else the one that is named as depth."""
    with zipfile.ZipFile(file) as archive:
        keys = [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]
        depth_keys = [key for key in keys if DEPTH_KEY_PATTERN.fullmatch(key)]
        candidates = depth_keys or keys
        if len(candidates) != 1:
            raise InputError(
                f"{name} contains the arrays [{format_truncated_list(keys)}]: save one array, or name one 'depth'"
            )
        with archive.open(f"{candidates[0]}.npy") as member:
            return read_npy(member, name, check_dimensions)


def drop_leading_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drops batch and channel axes of length 1, as in (1, 1, H, W). The shape (1, W, 3) is one row of pixels."""
    while len(shape) > 2 and shape[0] == 1 and (len(shape) > 3 or shape[2] > 4):
        shape = shape[1:]
    return shape
