"""Scores all methods on a dataset in one pass, so that each mask is decoded once."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from stenet_jax import metrics
from stenet_jax.errors import InputError
from stenet_jax.evaluation import directory_scoring, mask_statistics
from stenet_jax.evaluation.directory_scoring import DatasetMetrics, DirectoryScorer, ImageMetrics
from stenet_jax.evaluation.report import thumbnails
from stenet_jax.evaluation.report.ground_truth import GroundTruth
from stenet_jax.io import images
from stenet_jax.utils.files import Path
from stenet_jax.utils.parallel import map_in_threads


class ImageDetails(NamedTuple):
    """What the breakdown and the gallery need of one image."""

    object_size: float  # the mask's fraction of the image
    object_count: int
    thumbnail: bytes


class Measurement(NamedTuple):
    metrics_by_method: dict[str, DatasetMetrics]
    details_by_image: dict[str, ImageDetails]


class DatasetScorer:
    """The maps of several methods for one dataset. The constructor checks that every mask has them."""

    def __init__(self, ground_truth: GroundTruth, map_directories: Mapping[str, Path], partial: bool) -> None:
        self.ground_truth = ground_truth
        self._scorers = {}
        self._map_paths = {}
        for method, directory in map_directories.items():
            directory_scoring.warn_ignored_files(directory, excluded_paths=[directory])
            self._scorers[method] = DirectoryScorer(directory, ground_truth.mask_files, partial, keep_curves=True)
            self._map_paths[method] = {name: files["map"] for name, files in self._scorers[method].file_pairs.items()}

    @property
    def image_names(self) -> list[str]:
        """The images for which some method has a map."""
        return sorted({name for paths in self._map_paths.values() for name in paths})

    def read_map(self, method: str, name: str) -> np.ndarray | None:
        """Returns None for a map that is missing or unreadable, which a partial report allows."""
        try:
            return images.read_map(self._map_paths[method][name])
        except (KeyError, InputError):
            return None

    def measure_dataset(self, with_details: bool, with_thumbnails: bool) -> Measurement:
        names = self.image_names
        details_by_image = {}
        results = map_in_threads(lambda name: self._measure_image(name, with_details, with_thumbnails), names)
        progress = tqdm(results, total=len(names), leave=False, disable=None)
        for name, (outcomes, details) in zip(names, progress, strict=True):
            for method, outcome in outcomes.items():
                self._scorers[method].add_outcome(name, outcome)
            if details:
                details_by_image[name] = details
        return Measurement({method: x.build_result() for method, x in self._scorers.items()}, details_by_image)

    def _measure_image(
        self, name: str, with_details: bool, with_thumbnails: bool
    ) -> tuple[dict[str, ImageMetrics | InputError], ImageDetails | None]:
        map_paths = {method: paths[name] for method, paths in self._map_paths.items() if name in paths}
        try:
            reference = self.ground_truth.read_reference(name, with_inputs=with_thumbnails)
        except InputError as error:
            return dict.fromkeys(map_paths, error), None

        outcomes: dict[str, ImageMetrics | InputError] = {}
        maps: dict[str, np.ndarray | None] = dict.fromkeys(self._scorers)
        for method, path in map_paths.items():
            try:
                prediction = images.read_map(path)
                outcomes[method] = directory_scoring.score_map(prediction, reference.mask, path)
                maps[method] = prediction
            except InputError as error:
                outcomes[method] = error
        if not with_details:
            return outcomes, None
        mask = metrics.binarise_mask(reference.mask)
        return outcomes, ImageDetails(
            object_size=cv2.countNonZero(mask) / mask.size,
            object_count=mask_statistics.count_objects(mask),
            thumbnail=thumbnails.encode_row(reference.inputs.values(), mask, maps.values()) if with_thumbnails else b"",
        )
