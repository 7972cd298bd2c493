"""The intrinsics of a pinhole camera."""

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stenet_jax.errors import InputError
from stenet_jax.io.images import has_same_aspect_ratio
from stenet_jax.utils.files import Path, PathLike

IntrinsicsSource = PathLike | ArrayLike


class Intrinsics(NamedTuple):
    """Focal lengths and the principal point in pixels, for an image of `shape` if that is known."""

    fx: float
    fy: float
    cx: float
    cy: float
    shape: tuple[int, ...] | None = None

    def scale_to_depth(self, depth_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> "Intrinsics":
        """Returns the intrinsics of the depth map. Without a `shape`, they are for the size that they centre best."""
        shape = self.shape or min((image_shape, depth_shape), key=self._measure_offset)
        height, width = shape
        is_inside = self.cx < width and self.cy < height
        if not (is_inside and has_same_aspect_ratio(shape, depth_shape)):
            raise InputError(
                f"the intrinsics, with the principal point {self.cx:g},{self.cy:g}, do not fit the "
                f"{image_shape[1]}x{image_shape[0]} image: give those of the upright image"
            )
        scale_y, scale_x = np.divide(depth_shape, shape).tolist()
        return Intrinsics(
            fx=self.fx * scale_x,
            fy=self.fy * scale_y,
            cx=(self.cx + 0.5) * scale_x - 0.5,
            cy=(self.cy + 0.5) * scale_y - 0.5,
            shape=depth_shape,
        )

    def check_is_upright(self, image_shape: tuple[int, ...]) -> None:
        """Raises if the principal point is that of the stored pixels of an image that is displayed rotated."""
        if self._measure_offset(image_shape[::-1]) < self._measure_offset(image_shape):
            raise InputError(
                f"the image is displayed rotated, at {image_shape[1]}x{image_shape[0]}, and the principal point "
                f"{self.cx:g},{self.cy:g} is that of its stored pixels: give the intrinsics of the upright image"
            )

    def _measure_offset(self, shape: Sequence[int]) -> float:
        """Returns how far the principal point is from the centre of an image of `shape`, as a sum of log ratios."""
        return float(np.abs(np.log(2 * np.array([self.cy + 0.5, self.cx + 0.5]) / shape)).sum())

    def unproject_pixels(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Returns float32 points [n, 3] in the camera frame: x right, y down and z forward."""
        return np.stack([(x - self.cx) / self.fx * z, (y - self.cy) / self.fy * z, z], dtype=np.float32).T


def read_intrinsics(source: IntrinsicsSource | Intrinsics) -> Intrinsics:
    """Reads (fx, fy, cx, cy), a 3 x 3 camera matrix, "fx,fy,cx,cy" or the path of Open3D's JSON file."""
    if isinstance(source, Intrinsics):
        return source
    shape = None
    try:
        if isinstance(source, str | os.PathLike) and Path(source).exists():
            stored = json.loads(Path(source).read_bytes())
            stored = stored.get("intrinsic", stored)  # A file of camera parameters also has the extrinsics.
            values = np.reshape(stored["intrinsic_matrix"], (3, 3), order="F").astype(float)
            shape = (int(stored["height"]), int(stored["width"]))
        else:
            values = np.array(source.split(",") if isinstance(source, str) else source, float)
        if values.shape == (3, 3):
            values = values[(0, 1, 0, 1), (0, 1, 2, 2)]
        if values.shape == (4,) and np.isfinite(values).all() and (values > 1).all() and min(shape or [1]) > 0:
            return Intrinsics(*values.tolist(), shape=shape)  # type: ignore[misc]
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise InputError(
        f"invalid intrinsics {' '.join(str(source).split())}: give FX,FY,CX,CY in pixels, or "
        "Open3D's JSON file with width, height and a column-major intrinsic_matrix"
    )
