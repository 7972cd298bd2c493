"""Synthetic tables and floors with several objects, all of which are salient.

RGB datasets mostly show one upright subject. A depth camera often points down at many objects that touch their support.
Stored runs resume on identical examples only if the order of the random draws stays the same.
"""

import dataclasses
import itertools
from collections.abc import Callable

import cv2
import numpy as np

from stenet_jax.data.synthetic import depth_synthesis
from stenet_jax.data.synthetic.shapes import sample_smooth_noise

ImageAndMask = tuple[np.ndarray, np.ndarray]  # Both are square.


@dataclasses.dataclass
class _Canvas:
    """A pinhole camera one unit from the table's centre, and its render buffers. x is right, y is away and z is up."""

    rotation: np.ndarray
    focal_length: float
    rgb: np.ndarray
    disparity: np.ndarray
    mask: np.ndarray

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Returns the column, row and disparity of each of the N x 3 `points`."""
        camera_points = points @ self.rotation.T + (0, 0, 1)
        disparity = 1 / np.maximum(camera_points[:, 2:], 0.1)
        image_points = len(self.mask) * (0.5 + self.focal_length * camera_points[:, :2] * disparity)
        return np.hstack([image_points, disparity])

    def draw_face(
        self, corners: np.ndarray, texture: np.ndarray, brightness: float = 1, is_salient: bool = True
    ) -> None:
        """Draws a flat, convex face. Disparity is linear across it."""
        points = self.project_points(corners)
        outline = np.rint(points[:, :2]).astype(np.int32)
        left, top = outline.min(0).clip(0)
        right, bottom = (outline.max(0) + 1).clip(0, len(self.mask))
        if left >= right or top >= bottom:
            return
        coverage = cv2.fillConvexPoly(np.zeros((bottom - top, right - left), np.uint8), outline - (left, top), 1)
        design_matrix = np.column_stack([points[:, :2], np.ones(len(points))])
        slope_x, slope_y, intercept = np.linalg.lstsq(design_matrix, points[:, 2])[0]
        y, x = np.ogrid[top:bottom, left:right]
        disparity = (slope_x * x + slope_y * y + intercept).clip(points[:, 2].min(), points[:, 2].max())
        region = np.s_[top:bottom, left:right]
        rgb = cv2.convertScaleAbs(texture[region], alpha=brightness)
        self.draw_pixels(region, coverage > 0, disparity, rgb, is_salient)

    def draw_pixels(
        self,
        region: tuple[slice, slice],
        is_covered: np.ndarray,
        disparity: np.ndarray,
        rgb: np.ndarray,
        is_salient: bool,
    ) -> None:
        """Writes the covered pixels of `region` that pass the depth test."""
        is_visible = is_covered & (disparity > self.disparity[region] - 0.005)
        np.copyto(self.disparity[region], disparity, where=is_visible)
        np.copyto(self.mask[region], 255 if is_salient else 0, where=is_visible)
        np.copyto(self.rgb[region], rgb, where=is_visible[..., None])


def draw_tabletop(
    rng: np.random.Generator, sample_image: Callable[[], ImageAndMask]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns an image, its normalised depth and its mask. `sample_image` supplies textures and some objects."""
    wall_texture = depth_synthesis.synthesise_empty_image(rng, *sample_image())
    table_texture = depth_synthesis.synthesise_empty_image(rng, *sample_image())
    canvas = _sample_canvas(rng, wall_texture)
    wall_disparity = canvas.disparity.copy()
    _draw_table(rng, canvas, table_texture)
    _draw_objects(rng, canvas, sample_image)

    rgb = cv2.GaussianBlur(_apply_shadows(rng, canvas), (3, 3), 0.6)
    rgb = depth_synthesis.add_noise(rng, rgb, stddev=rng.uniform(0, 3))
    # A sensor's limited range, or a crop of the point cloud, often leaves no depth behind the table.
    is_missing = (canvas.disparity == wall_disparity) if rng.random() < 0.4 else None
    noise_scale = rng.uniform(0, 0.25)
    depth = depth_synthesis.simulate_sensor(rng, canvas.disparity / 2, noise_scale, is_missing)
    return rgb, depth, canvas.mask


def _sample_canvas(rng: np.random.Generator, wall_texture: np.ndarray) -> _Canvas:
    """Returns a canvas with a random camera, which shows only the wall."""
    shape = wall_texture.shape[:2]
    pitch = np.radians(rng.uniform(15, 70))
    focal_length = rng.uniform(0.9, 1.8)
    wall_disparity = rng.uniform(0.25, 0.55) + rng.uniform(0, 0.1) * sample_smooth_noise(rng, shape, 4)
    roll = rng.normal(0, 0.05)
    pitch_rotation = np.array([[1, 0, 0], [0, -np.sin(pitch), -np.cos(pitch)], [0, np.cos(pitch), -np.sin(pitch)]])
    return _Canvas(
        rotation=_make_z_rotation(roll) @ pitch_rotation,
        focal_length=focal_length,
        rgb=wall_texture,
        disparity=wall_disparity,
        mask=np.zeros(shape, np.uint8),
    )


def _draw_table(rng: np.random.Generator, canvas: _Canvas, texture: np.ndarray) -> None:
    left, right = rng.uniform(0.35, 1.2, 2) / canvas.focal_length
    far = rng.uniform(0.3, 1.1) / canvas.focal_length
    corners = np.array([[-left, -0.6, 0], [right, -0.6, 0], [right, far, 0], [-left, far, 0]])
    canvas.draw_face(corners @ _make_z_rotation(rng.normal(0, 0.1)), texture, is_salient=False)


def _draw_objects(rng: np.random.Generator, canvas: _Canvas, sample_image: Callable[[], ImageAndMask]) -> None:
    """Draws up to 14 objects on the table, from back to front. Some have a second object on top."""
    object_count = int(min(1 + rng.geometric(0.25), 14))
    if rng.random() < 0.2:
        object_count -= 1
    max_offset = rng.uniform(0.12, 0.35) / canvas.focal_length
    max_size = rng.uniform(0.25, 0.65) / canvas.focal_length / object_count**0.2
    table_xy = rng.uniform(-max_offset, max_offset, (object_count, 2)) - (0, 0.05)
    positions = np.column_stack([table_xy, np.zeros(object_count)])
    for position in positions[np.argsort(-positions[:, 1])]:
        size = max_size * rng.uniform(0.4, 1)
        if rng.random() < 0.35:
            _draw_cutout(rng, canvas, sample_image(), position, 1.2 * size)
            continue
        position[2] = _draw_prism(rng, canvas, _sample_texture(rng, sample_image()), position, size)
        if rng.random() < 0.15:
            _draw_prism(rng, canvas, _sample_texture(rng, sample_image()), position, 0.7 * size)


def _draw_prism(
    rng: np.random.Generator, canvas: _Canvas, texture: np.ndarray, position: np.ndarray, size: float
) -> float:
    """Draws a box, a cylinder or a truncated cone, and returns the z coordinate of its top."""
    if rng.random() < 0.55:
        half_width, half_length = rng.uniform(0.1, 0.5, 2)
        outline = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * (half_width, half_length, 0)
        top_scale = 1.0
    else:
        angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        outline = rng.uniform(0.12, 0.4) * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(16)])
        top_scale = rng.choice(np.array([1, rng.uniform(0.5, 1.5)]))
    outline = size * outline @ _make_z_rotation(rng.uniform(0, np.pi))
    height = size * rng.uniform(0.1, 1)
    light_angle = rng.uniform(0, 2 * np.pi)

    base = position + outline
    top = position + top_scale * outline + (0, 0, height)
    for index, next_index in itertools.pairwise([*range(len(base)), 0]):
        corners = np.array([base[index], base[next_index], top[next_index], top[index]])
        projected_corners = canvas.project_points(corners)[:, :2].astype(np.float32)
        is_front_facing = cv2.contourArea(projected_corners, oriented=True) < 0
        if is_front_facing:
            brightness = 0.75 + 0.25 * np.cos(2 * np.pi * index / len(base) - light_angle)
            canvas.draw_face(corners, texture, brightness)
    canvas.draw_face(top, texture, brightness=rng.uniform(0.7, 1.2))
    return top[0, 2]


def _draw_cutout(
    rng: np.random.Generator, canvas: _Canvas, source: ImageAndMask, position: np.ndarray, size: float
) -> None:
    """Draws the object of `source` as a convex surface, with its lower edge at `position`."""
    source_rgb, source_mask = source
    image_size = len(canvas.mask)
    column, row, base_disparity = canvas.project_points(position[None])[0]
    x, y, width, height = cv2.boundingRect((source_mask > 127).view(np.uint8))
    scale = image_size * canvas.focal_length * base_disparity * size / max(width, height, 1)
    matrix = np.array([[scale, 0, column - scale * (x + width / 2)], [0, scale, row - scale * (y + height)]])
    rgb = cv2.warpAffine(source_rgb, matrix, (image_size, image_size))
    is_object = cv2.warpAffine(source_mask, matrix, (image_size, image_size)) > 127

    edge_distance = cv2.distanceTransform(is_object.view(np.uint8), cv2.DIST_L2, 3).clip(0, image_size)
    relief = np.sqrt(edge_distance / image_size)
    tilt = rng.uniform(-0.2, 0.5) * (row - np.arange(image_size)[:, None]) / image_size / canvas.focal_length
    disparity = base_disparity + tilt + rng.uniform(0.05, 0.3) * relief
    canvas.draw_pixels(np.s_[:, :], is_object, disparity, rgb, is_salient=True)


def _apply_shadows(rng: np.random.Generator, canvas: _Canvas) -> np.ndarray:
    """Returns the float image of `canvas`, with its background darkened by a blurred and shifted copy of the mask."""
    size = len(canvas.mask)
    kernel_size = size // 20 + 1
    offset = rng.integers(-size // 30, size // 30 + 1, 2).tolist()
    shadow = np.roll(cv2.blur(canvas.mask, (kernel_size, kernel_size)), offset, axis=(0, 1))
    lighting = 1 - np.float32(rng.uniform(0, 0.7) / 255) * (shadow & ~canvas.mask)
    return canvas.rgb * lighting[..., None]


def _sample_texture(rng: np.random.Generator, source: ImageAndMask) -> np.ndarray:
    """Returns a random blend of a uniform colour and the image of `source`."""
    image_weight = rng.choice([0.1, rng.random(), 1])
    colour = rng.uniform(10, 255, 3)
    return cv2.transform(source[0], np.column_stack([image_weight * np.eye(3), (1 - image_weight) * colour]))


def _make_z_rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
