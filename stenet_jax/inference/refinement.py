"""The second pass of `--refine`: up to two more views of each image, which run in the first pass's program."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from stenet_jax.io import crops, preprocess
from stenet_jax.io.crops import Crop
from stenet_jax.io.preprocess import Example

Inputs = tuple[np.ndarray, np.ndarray]
Maps = dict[str, np.ndarray]
BatchRunner = Callable[[Iterable[tuple[Any, Inputs]]], Iterator[tuple[Any, Maps]]]
View = Crop | None  # None is the mirrored image.

MAX_VIEW_COUNT = 2
CROP_WEIGHT = 0.7
# These lengths are fractions of the crop's.
FEATHER_LENGTH = 0.06
MAX_GROWTH = 0.06  # A crop can raise the saliency only within this distance of the subject.


class Request(NamedTuple):
    """The network's inputs for one image. `example` has the image at its full size, if it is to be refined."""

    inputs: Inputs
    example: Example | None


@dataclasses.dataclass
class _Refinement[Label]:
    label: Label
    first_maps: Maps
    image_shape: tuple[int, ...]
    views: list[View]
    view_maps: list[np.ndarray] = dataclasses.field(default_factory=list)

    def merge_views(self) -> np.ndarray:
        results = list(zip(self.views, self.view_maps, strict=True))
        whole_maps = [self.first_maps["saliency"], *(x[:, ::-1] for view, x in results if view is None)]
        saliency = preprocess.resize_map(np.mean(whole_maps, axis=0), self.image_shape)
        for view, view_map in results:
            if view is not None:
                blend_crop(saliency, view, view_map[:, ::-1])
        return saliency


def predict_refined[Label](
    run_batches: BatchRunner, items: Iterable[tuple[Label, Request]]
) -> Iterator[tuple[Label, Maps]]:
    """Yields each label with its maps, of which "saliency" is refined and has the size of the image."""

    def iterate_views() -> Iterator[tuple[_Refinement[Label], Inputs]]:
        for (label, (inputs, example)), maps in run_batches((item, item[1].inputs) for item in items):
            views = [*crops.select_crops(maps["saliency"], example.rgb.shape), None][:MAX_VIEW_COUNT]
            refinement = _Refinement(label, maps, example.rgb.shape, views)
            for view in views:
                rgb, depth = inputs if view is None else _make_crop_inputs(example, view, size=len(inputs[0]))
                yield refinement, (rgb[:, ::-1], depth[:, ::-1])

    for refinement, maps in run_batches(iterate_views()):
        refinement.view_maps.append(maps["saliency"])
        if len(refinement.view_maps) == len(refinement.views):
            yield refinement.label, refinement.first_maps | {"saliency": refinement.merge_views()}


def blend_crop(saliency: np.ndarray, crop: Crop, crop_map: np.ndarray) -> None:
    """Blends the square `crop_map` into `saliency`, which has the image's size, in place."""
    region = saliency[crop]
    first_map = preprocess.resize_image(region, crop_map.shape)
    weight = CROP_WEIGHT * _make_feather(crop, saliency.shape, len(crop_map))
    weight *= np.where(crop_map > first_map, _compute_growth_weight(first_map, crop_map), 1)
    region += preprocess.resize_image(weight, region.shape) * (preprocess.resize_image(crop_map, region.shape) - region)


def _make_crop_inputs(example: Example, crop: Crop, size: int) -> Inputs:
    depth = None if example.depth is None else crops.crop_depth(example.depth, example.rgb.shape, crop)
    return preprocess.resize_to_model_input(Example(example.name, example.rgb[crop], depth), size)


def _make_feather(crop: Crop, image_shape: tuple[int, ...], size: int) -> np.ndarray:
    """Returns [size, size] weights that fall to 0 at each edge of `crop` that is not an edge of the image."""
    ramp = (np.linspace(0, 1, size, dtype=np.float32) / FEATHER_LENGTH).clip(max=1)
    row_weights, column_weights = (
        np.maximum(ramp, span.start == 0) * np.maximum(ramp[::-1], span.stop == length)
        for span, length in zip(crop, image_shape[:2], strict=True)
    )
    return np.outer(row_weights, column_weights)


def _compute_growth_weight(first_map: np.ndarray, crop_map: np.ndarray) -> np.ndarray:
    """Returns 1 on the subjects of `first_map`, and 0 far from them and on subjects that only `crop_map` has."""
    is_subject = first_map > 0.5
    distance = cv2.distanceTransform((~is_subject).view(np.uint8), cv2.DIST_L2, 3)
    max_distance = MAX_GROWTH * len(crop_map)
    weight = (2 - 2 * distance.clip(max=max_distance) / max_distance).clip(max=1)
    is_candidate = first_map + CROP_WEIGHT * weight * (crop_map - first_map) > 0.5
    _, components = cv2.connectedComponents(is_candidate.view(np.uint8))
    is_new = is_candidate & ~np.isin(components, components[is_subject])
    return np.where(cv2.dilate(is_new.view(np.uint8), np.ones((5, 5))), 0, weight)
