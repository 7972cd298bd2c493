"""Converts pixels to floats. They are transferred to a device as integers, which take fewer bytes."""

from typing import Any

import numpy as np


def to_unit(pixels: Any) -> Any:
    """Converts a NumPy or JAX array of unsigned integers to float32 in [0, 1]."""
    return pixels.astype(np.float32) / np.float32(np.iinfo(pixels.dtype).max)
