"""Scores a directory of saliency maps against a directory of masks, on all cores and without JAX."""

import collections
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from stenet_jax import metrics
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.io import discovery, images, pairing
from stenet_jax.io.masks import read_soft_mask
from stenet_jax.metrics import MetricAccumulator
from stenet_jax.utils.files import Path
from stenet_jax.utils.parallel import map_in_threads

WARNING_MESSAGES = {
    "empty": "masks are empty, so their F-measure is 0 for any map",
    "stretched": "maps have another aspect ratio than their masks, and are resized to match",
    "swapped": "masks have more grey pixels than their maps: check that the map directory is the first argument",
}
PARTIAL_HINT = "pass --partial to score the remaining images"

log = logging.getLogger(__name__)


class ImageMetrics(NamedTuple):
    accumulator: MetricAccumulator
    warning_keys: list[str]  # keys of `WARNING_MESSAGES`


@dataclasses.dataclass(frozen=True)
class DatasetMetrics:
    """One method's metrics on one dataset.

    Attributes:
      names: the names of the scored images.
      image_scores: the metrics of each scored image, [images, `metrics.KEYS`].
      total: the metrics accumulated over the scored images.
      mask_count: the number of masks, which exceeds `len(names)` only in a partial result.
      curves: the F and E curves of each scored image, [images, 2, 256], if they were requested.
    """

    names: list[str]
    image_scores: np.ndarray
    total: MetricAccumulator
    mask_count: int
    curves: np.ndarray | None = None

    @property
    def is_partial(self) -> bool:
        return len(self.names) < self.mask_count

    def compute_weighted_scores(self, image_indices: Sequence[int], weights: np.ndarray) -> np.ndarray:
        """Returns [rows of `weights`, `metrics.KEYS`] for weighted images. Max F and max E are of the mean curve."""
        assert self.curves is not None
        scores = weights @ self.image_scores[image_indices]
        curve_maxima = np.tensordot(weights, self.curves[image_indices], axes=1).max(axis=-1)
        scores[:, [metrics.KEYS.index("max_f"), metrics.KEYS.index("max_e")]] = curve_maxima
        return scores

    def compute_subset_scores(self, image_indices: Sequence[int]) -> np.ndarray:
        """Returns the metrics of the images at `image_indices`, in the order of `metrics.KEYS`."""
        uniform_weights = np.full((1, len(image_indices)), 1 / len(image_indices))
        return self.compute_weighted_scores(image_indices, uniform_weights)[0]


class MetricCollector:
    """Builds a `DatasetMetrics` from the accumulators of up to `mask_count` images."""

    def __init__(self, mask_count: int, keep_curves: bool = True) -> None:
        self._names: list[str] = []
        self._total = MetricAccumulator()
        self._image_scores = np.empty((mask_count, len(metrics.KEYS)))
        self._curves = np.empty((mask_count, 2, 256)) if keep_curves else None

    def add_image(self, name: str, accumulator: MetricAccumulator) -> None:
        index = len(self._names)
        scores = accumulator.scores()
        self._image_scores[index] = [scores[key] for key in metrics.KEYS]
        if self._curves is not None:
            self._curves[index] = accumulator.get_curve("f"), accumulator.get_curve("e")
        self._names.append(name)
        self._total += accumulator

    def build_result(self) -> DatasetMetrics:
        count = len(self._names)
        return DatasetMetrics(
            names=self._names,
            image_scores=self._image_scores[:count],
            total=self._total,
            mask_count=len(self._image_scores),
            curves=None if self._curves is None else self._curves[:count],
        )


class DirectoryScorer:
    """Scores the maps in a directory, and skips those without a mask. The constructor pairs them with `mask_files`.

    Every mask needs a readable map, unless `partial` is set.

    Attributes:
      file_pairs: {image name: {"mask": path, "map": path}}.
    """

    def __init__(self, map_directory: Path, mask_files: pairing.Listing, partial: bool, keep_curves: bool) -> None:
        self._map_directory = map_directory
        self._partial = partial
        self.file_pairs, mask_count = _pair_maps_with_masks(map_directory, mask_files, partial)
        self._collector = MetricCollector(mask_count, keep_curves)
        self._names_by_warning: dict[str, list[str]] = collections.defaultdict(list)

    def add_outcome(self, name: str, outcome: ImageMetrics | InputError) -> None:
        """Adds the result of `score_map` for the image `name`, or the error that reading or scoring it raised."""
        if isinstance(outcome, ImageMetrics):
            for key in outcome.warning_keys:
                self._names_by_warning[key].append(name)
            self._collector.add_image(name, outcome.accumulator)
        elif self._partial:
            log.warning("skipped: %s", outcome)
        else:
            raise InputError(f"{outcome}; or {PARTIAL_HINT}")

    def build_result(self) -> DatasetMetrics:
        """Returns the metrics, and logs the warnings."""
        result = self._collector.build_result()
        if not result.names:
            raise InputError(f"{self._map_directory} contains no map that can be scored")
        _log_warnings(self._map_directory, self._names_by_warning, image_count=len(result.names))
        return result


def list_mask_files(directory: Path) -> pairing.Listing:
    """Returns the masks in `directory`, which is a directory of masks or a dataset's directory."""
    files_by_role = discovery.group_files_by_role(directory, ["mask"])
    mask_files = files_by_role.get("mask")
    if not mask_files or ("image" in files_by_role and files_by_role["image"].get_stems() - mask_files.get_stems()):
        mask_files = pairing.list_images(directory)  # All files are masks, even if only some have a mask suffix.
    if not mask_files:
        raise InputError(f"{directory} contains no masks")
    return mask_files


def warn_ignored_files(directory: Path, excluded_paths: Sequence[Path]) -> None:
    """Logs the possible maps or masks in and below `directory` that are not among its images."""
    ignored_paths = discovery.find_ignored_paths(directory, [pairing.list_images(directory)], excluded_paths)
    discovery.warn_ignored_paths(ignored_paths)


def score_directory(
    map_directory: Path, mask_directory: Path, *, partial: bool = False, foreground: str = ""
) -> DatasetMetrics:
    """Scores each map against its mask, as `DirectoryScorer` describes."""
    mask_files = list_mask_files(mask_directory)
    for directory in (mask_files.directory, map_directory):
        warn_ignored_files(directory, excluded_paths=[map_directory, mask_directory])
    scorer = DirectoryScorer(map_directory, mask_files, partial, keep_curves=False)

    def score_files(files: dict[str, Path]) -> ImageMetrics | InputError:
        try:
            prediction = images.read_map(files["map"])
            return score_map(prediction, read_soft_mask(files["mask"], foreground).pixels, files["map"])
        except InputError as error:
            return error

    outcomes = map_in_threads(score_files, scorer.file_pairs.values())
    progress = tqdm(outcomes, total=len(scorer.file_pairs), leave=False, disable=None)
    for name, outcome in zip(scorer.file_pairs, progress, strict=True):
        scorer.add_outcome(name, outcome)
    return scorer.build_result()


def score_map(prediction: np.ndarray, mask: np.ndarray, map_path: Path) -> ImageMetrics:
    try:
        return ImageMetrics(metrics.tally(prediction, mask), _find_warning_keys(prediction, mask))
    except InputError as error:
        raise InputError(f"{map_path}: {error}") from error


def _pair_maps_with_masks(
    map_directory: Path, mask_files: pairing.Listing, partial: bool
) -> tuple[Mapping[str, dict[str, Path]], int]:
    """Returns {image name: {"mask": path, "map": path}}, and the mask count including masks without a map."""
    files = {"mask": mask_files, "map": pairing.list_images(map_directory)}
    matches = pairing.match_files(files)
    mask_count = len(matches.groups) + len(matches.problems)
    if matches.problems and not (partial and matches.groups):
        problems = format_truncated_list(matches.problems, 3, "; ")
        hint = f"; {PARTIAL_HINT}" if matches.groups else ""
        raise InputError(
            f"{map_directory} cannot be scored for {len(matches.problems)} of {mask_count} masks: {problems}{hint}"
        )
    if matches.orphan_errors:
        examples = format_truncated_list(matches.orphan_errors, 2, "; ")
        log.warning(
            "%s: %d maps have no mask and are not scored: %s", map_directory, len(matches.orphan_errors), examples
        )
    return matches.groups, mask_count


def _log_warnings(map_directory: Path, names_by_warning: Mapping[str, list[str]], image_count: int) -> None:
    for key, names in names_by_warning.items():
        if key == "swapped" and len(names) <= image_count / 2:  # A minority of soft masks is normal.
            continue
        examples = format_truncated_list(names, 3)
        log.warning("%s: %d of %d %s (%s)", map_directory, len(names), image_count, WARNING_MESSAGES[key], examples)


def _find_warning_keys(prediction: np.ndarray, mask: np.ndarray) -> list[str]:
    mask_grey_fraction = _compute_grey_fraction(mask)
    conditions = {
        "empty": not cv2.hasNonZero(mask),
        "stretched": not images.has_same_aspect_ratio(prediction.shape, mask.shape),
        "swapped": mask_grey_fraction > 0.02 and mask_grey_fraction > 2 * _compute_grey_fraction(prediction),
    }
    return [key for key, is_met in conditions.items() if is_met]


def _compute_grey_fraction(pixels: np.ndarray) -> float:
    """Returns the fraction of the non-black pixels that are not white."""
    grey_count = cv2.countNonZero(cv2.inRange(pixels, 32, 223))
    non_black_count = cv2.countNonZero(cv2.inRange(pixels, 32, 255))
    return grey_count / max(non_black_count, 1)
