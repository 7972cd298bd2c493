"""Ray-cast depth maps of boxes and spheres, with a camera's faults and an inexact mask."""

from typing import NamedTuple

import cv2
import numpy as np

INTRINSICS = (525.0, 525.0, 319.5, 239.5)
SHAPE = (480, 640)


class Scene(NamedTuple):
    distances: np.ndarray  # exact, in metres
    labels: np.ndarray  # 0 for the background, and i + 1 for shape i

    def get_points(self, label):
        return make_rays()[self.labels == label] * self.distances[self.labels == label, None]

    def sense_depth(self, seed=0):
        """Returns millimetres with noise, blended depths at each occlusion, and holes."""
        rng = np.random.default_rng(seed)
        depth = self.distances.copy()
        nearest, farthest = cv2.erode(depth, None), cv2.dilate(depth, None)
        is_blended = (farthest > 1.1 * depth) & (rng.random(SHAPE) < 0.5)
        depth[is_blended] = rng.uniform(nearest, farthest)[is_blended]
        depth += rng.normal(0, 0.0005, SHAPE)
        depth[rng.random(SHAPE) < 0.01] = 0
        return np.rint(1000 * depth).astype(np.uint16)

    def make_saliency(self, overshoot=2):
        kernel = np.ones((2 * overshoot + 1,) * 2, np.uint8)
        return cv2.GaussianBlur(cv2.dilate(np.float32(self.labels > 0), kernel), (0, 0), 1).clip(0, 1)


def make_rays():
    fx, fy, cx, cy = INTRINSICS
    y, x = np.indices(SHAPE)
    return np.dstack([(x - cx) / fx, (y - cy) / fy, np.ones(SHAPE)])


def cast_sphere(centre, radius):
    rays = make_rays()
    projection = rays @ centre
    squared_norm = np.square(rays).sum(-1)
    discriminant = projection**2 - squared_norm * (np.square(centre).sum() - radius**2)
    return np.where(discriminant > 0, (projection - np.sqrt(discriminant.clip(0))) / squared_norm, np.inf)


def cast_box(centre, size):
    bounds = np.stack([np.add(centre, sign * np.divide(size, 2)) / make_rays() for sign in (-1, 1)])
    entry = bounds.min(0).max(-1)
    return np.where(entry < bounds.max(0).min(-1), entry, np.inf)


def compose_scene(*shapes, floor_height=0.3, wall_distance=3.0):
    """Puts the distance maps `shapes` in front of a wall, and above a floor that is `floor_height` below the camera."""
    slopes = make_rays()[..., 1]
    background = np.minimum(np.where(slopes > 0, floor_height / slopes, np.inf), wall_distance)
    layers = np.stack([background, *shapes])
    return Scene(layers.min(0), layers.argmin(0))
