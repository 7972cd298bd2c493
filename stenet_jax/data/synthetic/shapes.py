"""Generated RGB-D scenes, for the smoke config and the tests."""

import dataclasses

import cv2
import numpy as np

from stenet_jax.io import preprocess
from stenet_jax.io.preprocess import Example


@dataclasses.dataclass(frozen=True)
class Scenes:
    """A dataset of `count` scenes, which `seed` determines."""

    count: int = 256
    seed: int = 0
    title: str = "scenes"
    near: str = "dark"

    @property
    def names(self) -> list[str]:
        return [f"scene-{index:04d}" for index in range(self.count)]

    @property
    def checksum(self) -> str:
        return f"seed {self.seed}"

    def __getitem__(self, index: int) -> Example:
        rgb, depth, mask = draw_scene(np.random.default_rng([self.seed, index]))
        return preprocess.read_example(rgb, depth, mask, near=self.near)


def draw_scene(
    rng: np.random.Generator, shape: tuple[int, int] = (96, 128)
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns an RGB image, its depth in millimetres and its mask.

    The salient shape is in front of a sloping wall. A distractor is flat on the wall, so only depth distinguishes them.
    """
    rgb = 0.2 + 0.6 * sample_smooth_noise(rng, shape, 3, channels=3)
    depth = np.linspace(4000, 2800, shape[0])[:, None] + 300 * sample_smooth_noise(rng, shape, 4)
    is_distractor = _sample_polygon_mask(rng, shape, radius=0.12)
    is_salient = _sample_polygon_mask(rng, shape, radius=0.22)
    for region in (is_distractor, is_salient):
        rgb[region] = rng.permutation([0.1, rng.random(), 0.9])
    depth[is_salient] = rng.uniform(1200, 2000) + 200 * sample_smooth_noise(rng, shape, 4)[is_salient]
    rgb += rng.normal(0, 0.02, rgb.shape)
    mask = is_salient.astype(np.uint8) * 255
    return (255 * rgb.clip(0, 1)).astype(np.uint8), depth.astype(np.uint16), mask


def sample_smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], cell_count: int | np.integer, channels: int = 1
) -> np.ndarray:
    """Returns noise in about [0, 1], interpolated from a random grid of `cell_count` x `cell_count` values."""
    grid = rng.random((cell_count, cell_count, channels), np.float32)
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def _sample_polygon_mask(rng: np.random.Generator, shape: tuple[int, int], radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, rng.integers(4, 12), endpoint=False) + rng.random()
    radii = radius * min(shape) * rng.uniform(0.8, 1.5, len(angles))
    centre = rng.uniform(0.25, 0.75, 2) * shape[::-1]
    corners = centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    return cv2.fillPoly(np.zeros(shape, np.uint8), [corners.astype(np.int32)], 1) > 0
