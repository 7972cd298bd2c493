"""Alpha matting: estimates the opacity and the foreground colour of a subject from its saliency map."""

from typing import NamedTuple

import cv2
import numpy as np

from stenet_jax.io.images import to_uint8
from stenet_jax.io.preprocess import resize_image
from stenet_jax.utils.pixels import to_unit

MAX_WORKING_PIXELS = 200_000  # The colour layers are smooth, so they are estimated at a reduced size.
MAX_EDGE_DISTANCE = 4  # The distance between the true edge and the map's edge, in pixels at the working size.
PRIOR_WEIGHT_PER_VARIANCE = 4.0  # The weight of the map relative to the colours, per unit of the layers' variance.
CHUNK_SIZE = 1 << 20  # The number of edge pixels that are refined at a time, which bounds memory use.


class Subject(NamedTuple):
    """The foreground colour without the background's contribution, and the opacity: uint8, at the image's size."""

    colour: np.ndarray
    alpha: np.ndarray


def extract_subject(rgb: np.ndarray, saliency: np.ndarray) -> Subject:
    """Returns the subject, modelling each pixel near the map's edge as a blend of local foreground and background.

    Where both colours are uniform and differ, the pixel's colour determines alpha. Where they are similar or
    textured, `saliency` does.
    """
    working_shape = limit_shape(saliency.shape, MAX_WORKING_PIXELS)
    working_saliency = resize_image(saliency, working_shape)
    is_salient = working_saliency > 0.5
    if is_salient.all() or not is_salient.any() or min(working_shape) < 3:
        return Subject(rgb, binarise_map(saliency))

    working_rgb = to_unit(resize_image(rgb, working_shape))
    known_foreground = _find_known_pixels(is_salient)
    known_background = _find_known_pixels(~is_salient)
    foreground, foreground_variance = _estimate_colour_layer(working_rgb, known_foreground)
    background, background_variance = _estimate_colour_layer(working_rgb, known_background)
    alpha = _solve_alpha(
        working_rgb,
        foreground,
        background,
        prior=(2 * working_saliency - 0.5).clip(0, 1),
        prior_weight=1e-3 + PRIOR_WEIGHT_PER_VARIANCE * (foreground_variance + background_variance),
    )
    alpha = np.where(known_foreground | known_background, is_salient, (1.2 * alpha - 0.1).clip(0, 1))
    return _refine_edge(rgb, alpha, foreground, background)


def binarise_map(saliency: np.ndarray) -> np.ndarray:
    """Returns a uint8 mask that is 255 where `saliency` is above 0.5, and 0 elsewhere."""
    return (saliency > 0.5).astype(np.uint8) * np.uint8(255)


def scale_shape(shape: tuple[int, ...], scale: float) -> tuple[int, ...]:
    """Returns `shape` times `scale`, with at least one pixel on each axis."""
    return tuple(max(round(size * scale), 1) for size in shape)


def limit_shape(shape: tuple[int, ...], max_pixels: int) -> tuple[int, ...]:
    """Returns `shape`, scaled down to about `max_pixels` if it has more."""
    height, width = shape
    return scale_shape(shape, min(1, (max_pixels / (height * width)) ** 0.5))


def _find_known_pixels(region: np.ndarray) -> np.ndarray:
    """Returns the interior of `region`, and the medial axis of the parts that are too thin to have one."""
    distance = cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3)
    is_local_maximum = distance >= cv2.dilate(distance, None)
    return (distance > MAX_EDGE_DISTANCE) | (region & is_local_maximum)


def _estimate_colour_layer(rgb: np.ndarray, is_known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the variance of the known colours in the neighbourhood of each pixel."""
    kernel_size = 4 * MAX_EDGE_DISTANCE + 1

    def average_locally(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (kernel_size, kernel_size), MAX_EDGE_DISTANCE / 2)

    weight = is_known.astype(np.float32)
    moments = np.dstack([rgb, _dot_channels(rgb, rgb)]) * weight[..., None]
    moments = average_locally(moments) / (average_locally(weight)[..., None] + 1e-20)
    mean = moments[..., :3]
    return mean, (moments[..., 3] - _dot_channels(mean, mean)).clip(0)


def _solve_alpha(
    observed: np.ndarray, foreground: np.ndarray, background: np.ndarray, prior: np.ndarray, prior_weight: np.ndarray
) -> np.ndarray:
    """Solves observed = alpha·foreground + (1 - alpha)·background by least squares, regularised towards `prior`."""
    contrast = foreground - background
    numerator = _dot_channels(observed - background, contrast) + prior_weight * prior
    denominator = _dot_channels(contrast, contrast) + prior_weight
    return (numerator / denominator).clip(0, 1)


def _refine_edge(rgb: np.ndarray, alpha: np.ndarray, foreground: np.ndarray, background: np.ndarray) -> Subject:
    """Upsamples the working-size estimates, and solves again for each semi-transparent pixel of `rgb`."""
    subject = Subject(rgb.copy(), resize_image(to_uint8(alpha), rgb.shape))
    edge_indices = np.flatnonzero((subject.alpha > 0) & (subject.alpha < 255))
    foreground = resize_image(to_uint8(foreground), rgb.shape)
    background = resize_image(to_uint8(background), rgb.shape)
    for start in range(0, len(edge_indices), CHUNK_SIZE):
        indices = edge_indices[start : start + CHUNK_SIZE]
        observed = _gather_pixels(rgb, indices)
        edge_foreground = _gather_pixels(foreground, indices)
        edge_background = _gather_pixels(background, indices)
        prior = to_unit(subject.alpha.take(indices))
        prior_weight = 0.01 / (4 * prior * (1 - prior)) ** 2  # An alpha near 0 or 1 stays almost unchanged.
        edge_alpha = _solve_alpha(observed, edge_foreground, edge_background, prior, prior_weight)[:, None]
        residual = observed - edge_background - edge_alpha * (edge_foreground - edge_background)
        subject.alpha.put(indices, to_uint8(edge_alpha))
        subject.colour.reshape(-1, 3)[indices] = to_uint8((edge_foreground + edge_alpha * residual).clip(0, 1))
    return subject


def _gather_pixels(rgb: np.ndarray, flat_indices: np.ndarray) -> np.ndarray:
    return to_unit(rgb.reshape(-1, 3).take(flat_indices, axis=0))


def _dot_channels(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...c,...c->...", a, b)
