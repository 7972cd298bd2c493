"""Figures of STENet's intermediate values for RGB-D pairs: superpixels, features and SALRM's top-k pixels."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from stenet_jax import models
from stenet_jax.errors import InputError, get_choice
from stenet_jax.inference.predictor import NO_SUPERPIXELS_MESSAGE, Model
from stenet_jax.inference.superpixel_labels import upsample_labels
from stenet_jax.io import images, preprocess
from stenet_jax.io.preprocess import Example
from stenet_jax.models import sown
from stenet_jax.utils import plotting
from stenet_jax.utils.pixels import to_unit

PANEL_SIZE = 480  # the longer side, in pixels
MODALITY_TITLES = ("RGB", "depth")
FEATURE_TITLES = {"rgb": "RGB features", "depth": "depth features", "global": "global module", "local": "local module"}


def _select_all(outputs: models.Outputs, intermediates: dict[str, Any]) -> tuple[models.Outputs, dict[str, Any]]:
    return outputs, intermediates


class Inspection:
    """One forward pass of a STENet on `example`.

    Attributes:
      image, depth, saliency: the inputs and the prediction, resized to `PANEL_SIZE`.
      mask: the ground truth at that size, or None.
    """

    def __init__(self, model: Model, example: Example) -> None:
        if not isinstance(model.network, models.STENet):
            raise InputError(f"only STENet models can be inspected, got {type(model.network).__name__}")

        outputs, intermediates = model.capture_intermediates(example, _select_all)
        self.generator_name = model.network.generator
        self._levels = {name: values for name, values in sorted(intermediates.items()) if name.startswith("level")}
        self._superpixels = sown.superpixels(intermediates)
        self._top_k_selections = sown.picks(intermediates)

        image_shape = example.rgb.shape[:2]
        self._panel_shape = tuple(max(size * PANEL_SIZE // max(image_shape), 1) for size in image_shape)
        self.image = preprocess.resize_image(example.rgb, self._panel_shape)
        depth = np.zeros(self._panel_shape, np.uint16) if example.depth is None else example.depth
        grey_depth = images.to_uint8(to_unit(preprocess.resize_image(depth, self._panel_shape)))
        self.depth = np.dstack([grey_depth] * 3)
        self.mask = None if example.mask is None else preprocess.resize_image(example.mask, self._panel_shape)
        self.saliency = preprocess.resize_map(np.asarray(outputs.saliency[0]), self._panel_shape)

    def plot_figures(self) -> dict[str, Figure]:
        """Returns {file stem: figure} for the figures that apply to the model's modules."""
        figures = {"features": self.plot_features()}
        if self._superpixels:
            figures["superpixels"] = self.plot_superpixels()
            figures["outlines"] = self.plot_boundaries()
        if self._top_k_selections:
            figures["picks"] = self.plot_top_k_pixels()
        return figures

    def plot_superpixels(self) -> Figure:
        """Plots each superpixel in its mean colour, at each level."""
        rows = [
            [image, *(self.draw_superpixels(level, modality) for level in self._levels)]
            for modality, image in enumerate((self.image, self.depth))
        ]
        return plotting.plot_image_grid(rows, ["input", *self._levels], MODALITY_TITLES)

    def plot_boundaries(self) -> Figure:
        """Plots the superpixel boundaries of each level, and those of SLIC with the finest level's superpixel count."""
        from skimage import segmentation

        superpixel_count = self._superpixels["level1"][0].tokens.shape[1]
        rows = []
        for modality, image in enumerate((self.image, self.depth)):
            label_maps = [segmentation.slic(image, superpixel_count)]
            label_maps += [self._compute_labels(level, modality) for level in self._levels]
            rows.append([plotting.draw_boundaries(image, labels) for labels in label_maps])
        return plotting.plot_image_grid(rows, ["SLIC", *self._levels], MODALITY_TITLES, width=3.5)

    def plot_features(self) -> Figure:
        """Plots heat maps of the features before and after each module, at each level."""
        first_column = [self.image, self.depth, self.saliency, self.mask] + [None] * len(self._levels)
        rows = [[panel, *self.draw_heat_maps(level)] for panel, level in zip(first_column, self._levels, strict=False)]
        return plotting.plot_image_grid(rows, ["input and result", *FEATURE_TITLES.values()], list(self._levels))

    def plot_top_k_pixels(self) -> Figure:
        """Plots SALRM's top-k pixels in the colour of their superpixel, and darkens all other pixels."""
        panels = [self.image]
        for level, selection in self._top_k_selections.items():
            # [k, superpixels], in ascending order of association, so that the highest is written last.
            pixel_indices, is_valid = (array[0].T[::-1] for array in selection)
            labels = np.full(self._get_features(level, "rgb").shape[:2], -1, np.int32)
            labels.flat[pixel_indices[is_valid]] = np.nonzero(is_valid)[1]
            labels = cv2.resize(labels, self._panel_shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            panels.append(self._overlay_labels(labels))
        return plotting.plot_image_grid([panels], ["image", *self._levels])

    def draw_superpixels(self, level: str, modality: int) -> np.ndarray:
        """Returns the RGB image (`modality` 0) or the depth map (1), with each superpixel in its mean colour."""
        return _fill_mean_colours((self.image, self.depth)[modality], self._compute_labels(level, modality))

    def draw_heat_maps(self, level: str) -> list[np.ndarray]:
        """Returns a heat map for each key of `FEATURE_TITLES`."""
        get_choice("level", level, self._levels)
        return [self._draw_heat_map(self._get_features(level, name)) for name in FEATURE_TITLES]

    @property
    def has_superpixels(self) -> bool:
        return bool(self._superpixels)

    def overlay_superpixels(self, level: str) -> np.ndarray:
        """Returns the RGB image blended with a random colour for each of its superpixels at `level`."""
        return self._overlay_labels(self._compute_labels(level, modality=0))

    def _overlay_labels(self, labels: np.ndarray) -> np.ndarray:
        """Returns the RGB image blended with a random colour for each label, and darkened where the label is -1."""
        palette = np.random.default_rng(0).integers(60, 256, (labels.max() + 1, 3))
        blended = 0.6 * palette[labels] + 0.4 * self.image
        return np.where(labels[..., None] >= 0, blended, 0.2 * self.image).astype(np.uint8)

    def _compute_labels(self, level: str, modality: int) -> np.ndarray:
        return upsample_labels(get_choice("level", level, self._superpixels)[modality], self._panel_shape)

    def _get_features(self, level: str, name: str) -> np.ndarray:
        """Returns the feature map that `level` sowed as `name`: [height, width, channels]."""
        batch = self._levels[level][name][0]
        return batch[0]

    def _draw_heat_map(self, features: np.ndarray) -> np.ndarray:
        """Returns an RGB image of the distance between each pixel's features and the mean features."""
        features = features.astype(np.float32)
        distances = np.linalg.norm(features - features.mean(axis=(0, 1)), axis=-1)
        normalised = (distances - distances.min()) / max(np.ptp(distances), 1e-6)
        resized = preprocess.resize_image(normalised, self._panel_shape)
        return matplotlib.colormaps["inferno"](resized, bytes=True)[..., :3]


def plot_modules(inspections: Mapping[str, Inspection], level: str) -> Figure:
    """Plots a row of heat maps for each named image, as in the paper's Fig. 4."""
    has_masks = any(inspection.mask is not None for inspection in inspections.values())
    rows = [
        [x.image, x.depth, *([x.mask] if has_masks else []), *x.draw_heat_maps(level), x.saliency]
        for x in inspections.values()
    ]
    titles = [*MODALITY_TITLES, *(["ground truth"] if has_masks else []), *FEATURE_TITLES.values(), "saliency"]
    return plotting.plot_image_grid(rows, titles, list(inspections))


def plot_generators(inspections: Mapping[str, Sequence[Inspection]], level: str) -> Figure:
    """Plots the superpixels of several models for each named image, as in the paper's Fig. 7."""
    first_inspections = next(iter(inspections.values()))
    if not all(inspection.has_superpixels for inspection in first_inspections):
        raise InputError(f"--compare: {NO_SUPERPIXELS_MESSAGE}")
    rows = [
        [image, *(inspection.draw_superpixels(level, modality) for inspection in row)]
        for row in inspections.values()
        for modality, image in enumerate((row[0].image, row[0].depth))
    ]
    labels = [f"{name}\n{modality}" for name in inspections for modality in MODALITY_TITLES]
    return plotting.plot_image_grid(rows, ["input", *(x.generator_name for x in first_inspections)], labels)


def _fill_mean_colours(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns `image` with each pixel replaced by the mean colour of all pixels with its label."""
    flat_labels = labels.ravel()
    colour_sums = np.stack([np.bincount(flat_labels, image[..., channel].ravel()) for channel in range(3)], axis=1)
    pixel_counts = np.maximum(np.bincount(flat_labels), 1)
    return (colour_sums / pixel_counts[:, None]).astype(np.uint8)[labels]
