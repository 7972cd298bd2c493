"""Image effects that are computed from an image and its saliency map.

An image is an array, a PIL image or a path. Results are uint8 arrays in the colour profile of that image. Pixels that
are transparent in the image are never part of the subject, and are rendered as white.
"""

import itertools
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor

from stenet_jax.errors import InputError
from stenet_jax.inference import matting
from stenet_jax.io import images
from stenet_jax.io.colour import convert_profile
from stenet_jax.io.decoding import DecodedImage, Source
from stenet_jax.io.depth import estimate_subject_polarity, normalise_depth
from stenet_jax.io.images import to_uint8
from stenet_jax.io.preprocess import RawRGBDPair, resize_image
from stenet_jax.utils.files import Path
from stenet_jax.utils.pixels import to_unit

__all__ = ["background", "blur", "cover", "cutout", "mask", "overlay", "select"]

MAX_BLUR_PIXELS = 500_000  # Larger images are blurred at a reduced size.
BLUR_LEVEL_COUNT = 4  # The first level is the unblurred image.
# The width of a component's soft edge, and the tolerance of a point that selects it, relative to the longer side.
EDGE_RADIUS_FRACTION = 0.01
OVERLAY_COLOUR = (255, 0, 96)
OVERLAY_OPACITY = 0.55


def select(saliency: ArrayLike, keep: str | tuple[int, int] | None = None, threshold: float = 0.5) -> np.ndarray:
    """Returns the saliency map of a selected subject, which every effect accepts.

    Args:
      saliency: floats in [0, 1], of shape [height, width].
      keep: the connected component to keep: "largest", or the one at (x, y), in pixels from the top left of the
        EXIF-oriented image. None keeps all components.
      threshold: the saliency above which a pixel belongs to the subject. The map is rescaled so that this value
        becomes 0.5, before a component is selected.

    Returns:
      A float32 map in [0, 1], of shape [height, width].

    Raises:
      InputError: if `saliency` is not such a map, `threshold` is not between 0 and 1, `keep` is invalid, or there is
        no component at the point.
    """
    if not 0 < threshold < 1:
        raise InputError(f"threshold must be between 0 and 1, got {threshold}")
    saliency = images.validate_saliency(saliency)
    if threshold != 0.5:
        excess = saliency - np.float32(threshold)
        slope = np.where(excess > 0, np.float32(0.5 / (1 - threshold)), np.float32(0.5 / threshold))
        saliency = 0.5 + excess * slope
    if keep is None:
        return saliency

    foreground = saliency > 0.5
    radius = max(round(EDGE_RADIUS_FRACTION * max(saliency.shape)), 1)
    _, components, statistics, _ = cv2.connectedComponentsWithStats(foreground.view(np.uint8))
    if not (isinstance(keep, str) and keep == "largest"):
        selected = components == _find_component(components, keep, radius)
    elif foreground.any():
        selected = components == 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
    else:
        selected = foreground
    dilated = cv2.dilate(selected.view(np.uint8), _make_square_kernel(2 * radius + 1)).view(bool)
    soft_edge = dilated & ~foreground
    return np.where(selected | soft_edge, saliency, np.float32(0))


def mask(saliency: ArrayLike) -> np.ndarray:
    """Returns the binary mask of the subject.

    Args:
      saliency: floats in [0, 1], of shape [height, width].

    Returns:
      A uint8 array of shape [height, width]: 255 where `saliency` is above 0.5, and 0 elsewhere.

    Raises:
      InputError: if `saliency` has values outside [0, 1].
    """
    return matting.binarise_map(images.validate_saliency(saliency, np.shape(saliency)))


def overlay(photo: Source, saliency: ArrayLike) -> np.ndarray:
    """Returns the image, tinted in proportion to its saliency.

    Args:
      photo: the image, of shape [height, width, 3], as an array, a PIL image or a path.
      saliency: floats in [0, 1], of shape [height, width].

    Returns:
      A uint8 RGB image of shape [height, width, 3].

    Raises:
      InputError: if `photo` cannot be read, or `saliency` has the wrong shape or range.
    """
    rgb = _composite_on_white(images.read_rgb_image(photo))
    opacity = to_uint8(OVERLAY_OPACITY * images.validate_saliency(saliency, rgb.shape[:2]))
    return _blend_images(_make_solid_image(OVERLAY_COLOUR, rgb.shape), rgb, opacity)


def cutout(photo: Source, saliency: ArrayLike) -> np.ndarray:
    """Returns the subject on a transparent background.

    Args:
      photo: the image, of shape [height, width, 3], as an array, a PIL image or a path.
      saliency: floats in [0, 1], of shape [height, width].

    Returns:
      A uint8 RGBA image of shape [height, width, 4]. Fully transparent pixels are black, so the original background
      cannot be recovered from it.

    Raises:
      InputError: if `photo` cannot be read, or `saliency` has the wrong shape or range.
    """
    colour, alpha = _extract_subject(images.read_rgb_image(photo), saliency)
    return cv2.merge([cv2.bitwise_and(colour, colour, mask=alpha), alpha])


def background(photo: Source, saliency: ArrayLike, new: Source | tuple[int, int, int] = "white") -> np.ndarray:
    """Returns the subject on a new background.

    Args:
      photo: the image, of shape [height, width, 3], as an array, a PIL image or a path.
      saliency: floats in [0, 1], of shape [height, width].
      new: a colour ("white", "#336699" or an RGB tuple), or an image of any size, which is centre-cropped and resized
        to fill the frame.

    Returns:
      A uint8 RGB image of shape [height, width, 3].

    Raises:
      InputError: if `photo` cannot be read, `new` is neither a readable image nor a colour, or `saliency` has the
        wrong shape or range.
    """
    image = images.read_rgb_image(photo)
    new_image = read_background(new)
    colour, alpha = _extract_subject(image, saliency)
    new_rgb = convert_profile(_composite_on_white(new_image), new_image.profile, image.profile)
    return _blend_images(colour, _crop_to_fill(new_rgb, alpha.shape), alpha)


def blur(
    photo: Source,
    saliency: ArrayLike,
    depth: Source | None = None,
    *,
    strength: float = 0.012,
    near: str = "auto",
    untagged: str | None = None,
) -> np.ndarray:
    """Returns the image with a background blur that increases with the distance behind the subject.

    Args:
      photo: the image, of shape [height, width, 3], as an array, a PIL image or a path.
      saliency: floats in [0, 1], of shape [height, width].
      depth: the depth map. The default is the depth embedded in `photo`. Without usable depth, the blur is uniform.
      strength: the largest standard deviation of the blur, as a fraction of the image's longer side, in (0, 0.1].
      near: the depth polarity: "bright" if nearer pixels have larger values, and "dark" if they have smaller ones.
        "auto" assumes that the subject is nearer than its surroundings, unless the file states the polarity.
      untagged: the orientation of a depth map without an EXIF orientation: "upright" or "stored", as for the model.

    Returns:
      A uint8 RGB image of shape [height, width, 3].

    Raises:
      InputError: if `photo` or `depth` cannot be read, `saliency` has the wrong shape or range, or an option is
        invalid.
    """
    if not 0 < strength <= 0.1:
        raise InputError(f"the blur's strength must be above 0 and at most 0.1, got {strength}")
    image, raw_depth, polarity, _ = RawRGBDPair.from_sources(photo, depth, near, untagged)
    rgb = _composite_on_white(image)
    colour, alpha = _extract_subject(image, saliency)

    working_shape = matting.limit_shape(alpha.shape, MAX_BLUR_PIXELS)
    working_alpha = to_unit(resize_image(alpha, working_shape))
    blur_amount = _compute_blur_amount(raw_depth, working_alpha > 0.5, polarity)
    blurred = _apply_variable_blur(
        resize_image(rgb, working_shape),
        weight=1 - working_alpha,
        blur_amount=blur_amount,
        max_stddev=strength * max(working_shape),
    )
    # Pixels that are almost in focus come from the full-resolution image.
    blur_opacity = resize_image(to_uint8(np.minimum(6 * blur_amount, 1)), rgb.shape)
    blurred_background = _blend_images(resize_image(blurred, rgb.shape), rgb, blur_opacity)
    return _blend_images(colour, blurred_background, alpha)


def cover(photo: Source, saliency: ArrayLike, template: Source, *, fill: float = 0.8) -> np.ndarray:
    """Returns a template with the whole subject scaled and centred on it.

    A subject that touches the bottom edge of the image is aligned with the bottom edge of the template.

    Args:
      photo: the image, of shape [height, width, 3], as an array, a PIL image or a path.
      saliency: floats in [0, 1], of shape [height, width].
      template: an image of any size, of shape [template_height, template_width, 3].
      fill: the largest fraction of the template's height and width that the subject spans, in (0, 1].

    Returns:
      A uint8 RGB image of shape [template_height, template_width, 3].

    Raises:
      InputError: if `photo` or `template` cannot be read, `saliency` has the wrong shape or range, or `fill` is out of
        range.
    """
    if not 0 < fill <= 1:
        raise InputError(f"fill must be above 0 and at most 1, got {fill}")
    image = images.read_rgb_image(photo)
    template_image = images.read_rgb_image(template)
    canvas = convert_profile(_composite_on_white(template_image), template_image.profile, image.profile).copy()
    colour, alpha = _extract_subject(image, saliency)
    left, top, width, height = cv2.boundingRect(alpha)
    if not width:
        return canvas

    canvas_height, canvas_width = canvas.shape[:2]
    scale = fill * min(canvas_height / height, canvas_width / width)
    target_shape = matting.scale_shape((height, width), scale)
    target_height, target_width = target_shape
    touches_bottom = top + height == len(alpha)
    target_top = canvas_height - target_height if touches_bottom else (canvas_height - target_height) // 2
    target_left = (canvas_width - target_width) // 2
    source = np.s_[top : top + height, left : left + width]
    target = np.s_[target_top : target_top + target_height, target_left : target_left + target_width]

    # Premultiply before resizing, so that the colours of transparent pixels do not bleed into the edge.
    premultiplied = resize_image(_multiply_by_alpha(colour[source], alpha[source]), target_shape)
    target_alpha = resize_image(alpha[source], target_shape)
    canvas[target] = cv2.add(premultiplied, _multiply_by_alpha(canvas[target], ~target_alpha))
    return canvas


def read_background(new: Source | tuple[int, int, int]) -> DecodedImage:
    """Returns the background `new` as an image. A colour becomes a single pixel."""
    if isinstance(new, str) and not Path(new).exists():
        try:
            new = ImageColor.getrgb(new)[:3]
        except ValueError:
            raise InputError(f"{new} is neither a file nor a colour such as white or '#336699'") from None
    return images.read_rgb_image(np.array([[new]]) if type(new) is tuple else new)


def _find_component(components: np.ndarray, point: Any, radius: int) -> int:
    """Returns the label of the component nearest to `point`, within `radius` pixels on each axis."""
    height, width = components.shape
    if np.shape(point) != (2,) or not (0 <= point[0] < width and 0 <= point[1] < height):
        raise InputError(f"keep is {point!r}: use 'largest', or the x and y of a pixel of this {width}x{height} image")
    x, y = map(int, point)
    top = max(y - radius, 0)
    left = max(x - radius, 0)
    window = components[top : y + radius + 1, left : x + radius + 1]
    candidates = np.argwhere(window) + np.array([top, left])
    if not len(candidates):
        raise InputError(f"no salient object at {x},{y}: choose a point on the subject, or decrease the threshold")
    squared_distances = np.square(candidates - (y, x)).sum(axis=1)
    return int(components[tuple(candidates[squared_distances.argmin()])])


def _extract_subject(image: DecodedImage, saliency: ArrayLike) -> matting.Subject:
    """Returns the subject, with its opacity limited by the image's own alpha channel."""
    subject = matting.extract_subject(image.pixels, images.validate_saliency(saliency, image.pixels.shape[:2]))
    if image.alpha is None:
        return subject
    return matting.Subject(subject.colour, cv2.min(subject.alpha, image.alpha))


def _compute_blur_amount(raw_depth: np.ndarray | None, subject_mask: np.ndarray, polarity: str) -> np.ndarray:
    """Returns the relative distance of each pixel behind the subject, in [0, 1], or all ones without usable depth."""
    uniform_amount = np.ones(subject_mask.shape, np.float32)
    if raw_depth is None or not subject_mask.any():
        return uniform_amount
    if polarity == "auto":
        polarity = estimate_subject_polarity(raw_depth, subject_mask) or "auto"
    depth = normalise_depth(raw_depth, polarity)
    if depth is None or not depth.any():
        return uniform_amount

    depth = to_unit(resize_image(depth, subject_mask.shape))
    focal_depth = np.median(depth[subject_mask])
    longer_side = max(subject_mask.shape)
    # The subject's depth extends past its edge, so each pixel takes the farthest depth in its neighbourhood.
    farthest_depth = cv2.erode(depth, _make_square_kernel(longer_side // 40 | 1))
    blur_amount = ((focal_depth - farthest_depth) / max(focal_depth, 0.1)).clip(0, 1)
    return cv2.GaussianBlur(blur_amount, (0, 0), longer_side / 200)


def _apply_variable_blur(rgb: np.ndarray, weight: np.ndarray, blur_amount: np.ndarray, max_stddev: float) -> np.ndarray:
    """Blurs each pixel by `blur_amount` times `max_stddev`. Pixels of `weight` 0, the subject, cause no halo."""
    weight = np.maximum(weight, 1e-4)[..., None] ** 2
    weighted = np.concatenate([to_unit(rgb) * weight, weight], axis=2)
    result = to_unit(rgb)
    for low, high in itertools.pairwise(np.linspace(0, 1, BLUR_LEVEL_COUNT)):
        # The variances of successive Gaussian blurs add up.
        weighted = cv2.GaussianBlur(weighted, (0, 0), max_stddev * (high**2 - low**2) ** 0.5)
        fraction = ((blur_amount - low) / (high - low)).clip(0, 1).astype(np.float32)[..., None]
        result += fraction * (weighted[..., :3] / weighted[..., 3:] - result)
    return to_uint8(result)


def _make_square_kernel(size: int) -> np.ndarray:
    return np.ones((size, size), np.uint8)


def _make_solid_image(colour: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    row = np.full((1, shape[1], 3), colour, np.uint8)
    return np.tile(row, (shape[0], 1, 1))


def _crop_to_fill(rgb: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the largest central crop of `rgb` with the aspect ratio of `shape`, resized to `shape`."""
    scale = min(rgb.shape[0] / shape[0], rgb.shape[1] / shape[1])
    height, width = matting.scale_shape(shape[:2], scale)
    top = (rgb.shape[0] - height) // 2
    left = (rgb.shape[1] - width) // 2
    return resize_image(rgb[top : top + height, left : left + width], shape)


def _composite_on_white(image: DecodedImage) -> np.ndarray:
    if image.alpha is None:
        return image.pixels
    return cv2.add(_multiply_by_alpha(image.pixels, image.alpha), cv2.cvtColor(~image.alpha, cv2.COLOR_GRAY2RGB))


def _multiply_by_alpha(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return cv2.multiply(rgb, cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB), scale=1 / 255)


def _blend_images(foreground_rgb: np.ndarray, background_rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    result = _multiply_by_alpha(foreground_rgb, alpha)
    return cv2.add(result, _multiply_by_alpha(background_rgb, ~alpha), dst=result)
