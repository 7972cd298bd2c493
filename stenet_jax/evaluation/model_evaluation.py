"""Evaluates a model on a dataset, on all devices and hosts. Each image is scored exactly once."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from stenet_jax import metrics, models
from stenet_jax.data.datasets import Dataset
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.evaluation.directory_scoring import WARNING_MESSAGES, DatasetMetrics, MetricCollector
from stenet_jax.inference.predictor import NEEDS_DEPTH_MESSAGE, Model
from stenet_jax.inference.refinement import Maps, Request
from stenet_jax.io import images, preprocess
from stenet_jax.metrics import MetricAccumulator, superpixels
from stenet_jax.models import d3net
from stenet_jax.runtime import distributed
from stenet_jax.utils.parallel import map_in_threads

STREAM_BY_ROW = {"RgbNet": "rgb", "RgbdNet": "rgbd", "DepthNet": "depth"}

log = logging.getLogger(__name__)


class EvaluationResult(NamedTuple):
    """The metrics of one image or of a dataset.

    Attributes:
      accumulators: the accumulator of each row. The first row is "model". For D3Net, the rows of its Table V and of the
        gate at other thresholds follow, if they were requested.
      superpixel_metrics: empty unless they were requested.
      image_scores: for a dataset, the model's metrics on each image, as [images, `metrics.KEYS`].
    """

    accumulators: dict[str, MetricAccumulator]
    superpixel_metrics: dict[str, float]
    image_scores: np.ndarray | None = None


class _GroundTruth(NamedTuple):
    name: str
    image_shape: tuple[int, ...]
    mask: np.ndarray
    has_depth: np.bool_


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The evaluation of `model` on `dataset`.

    Attributes:
      with_streams: for D3Net, whether to score each stream and the bounds of the gate.
      thresholds: for D3Net, additional thresholds at which to score the gate. They imply `with_streams`.
      save_map: called with the name and the 8-bit saliency map of each image.
    """

    model: Model
    dataset: Dataset
    with_streams: bool = False
    thresholds: Sequence[float] = ()
    with_depth: bool = True
    with_superpixel_metrics: bool = False
    save_map: Callable[[str, np.ndarray], None] | None = None

    def evaluate_dataset(self) -> EvaluationResult:
        """Returns the saliency metrics of all hosts' images, and the superpixel metrics of this host's images."""
        totals = dict.fromkeys(self._row_names, MetricAccumulator())
        superpixel_metrics = []
        image_scores = np.zeros((len(self.dataset.names), len(metrics.KEYS)))
        for index, (_, result) in zip(self._shard_indices, self._iterate_results(), strict=True):
            totals = {row: total + result.accumulators[row] for row, total in totals.items()}
            superpixel_metrics.append(result.superpixel_metrics)
            scores = result.accumulators["model"].scores()
            image_scores[index] = [scores[key] for key in metrics.KEYS]
        distributed.wait_at_barrier("scores")
        return EvaluationResult(
            accumulators={row: _sum_accumulators_over_hosts(total) for row, total in totals.items()},
            superpixel_metrics=superpixels.average_metrics(superpixel_metrics),
            image_scores=_sum_over_hosts(image_scores),
        )

    def evaluate_images(self) -> tuple[DatasetMetrics, dict[str, float]]:
        """Returns the saliency metrics of each image, and the mean superpixel metrics. Supports one host only."""
        superpixel_metrics = []
        collector = MetricCollector(mask_count=len(self.dataset.names))
        for name, result in self._iterate_results():
            superpixel_metrics.append(result.superpixel_metrics)
            collector.add_image(name, result.accumulators["model"])
        return collector.build_result(), superpixels.average_metrics(superpixel_metrics)

    @property
    def _shard_indices(self) -> range:
        return range(jax.process_index(), len(self.dataset.names), jax.process_count())

    @property
    def _has_streams(self) -> bool:
        return self.with_streams or bool(self.thresholds)

    @property
    def _threshold_by_row(self) -> dict[str, float]:
        return {f"threshold {threshold:g}": threshold for threshold in self.thresholds}

    @property
    def _row_names(self) -> list[str]:
        if not self._has_streams:
            return ["model"]
        return ["model", *STREAM_BY_ROW, "lower bound", "upper bound", *self._threshold_by_row]

    @property
    def _output_names(self) -> tuple[str, ...]:
        names = ["saliency"]
        if self._has_streams:
            names += d3net.STREAMS
        if self.with_superpixel_metrics:
            names.append("superpixels")
        return tuple(names)

    def _iterate_results(self) -> Iterator[tuple[str, EvaluationResult]]:
        """Yields the name and the result of each image in this host's shard."""
        model = self.model
        dataset = self.dataset
        if self._has_streams and not isinstance(model.network, models.D3Net):
            raise InputError(f"--streams and --thresholds need a D3Net model, got {type(model.network).__name__}")
        if self._has_streams and model.refine:
            raise InputError("--streams and --thresholds compare single passes: omit --refine")
        with_depth = dataset.near is not None and self.with_depth
        if model.needs_depth and not with_depth:
            raise InputError(f"{dataset.title} would be scored without depth, and {NEEDS_DEPTH_MESSAGE}")
        empty_mask_names: list[str] = []

        def read_example(index: int) -> tuple[_GroundTruth, Request]:
            name = dataset.names[index]
            example = dataset[index]
            assert example.mask is not None
            if with_depth and example.depth is None:  # One blank depth map must not stop a benchmark's evaluation.
                log.warning("%s has no valid depth, and is scored without depth", example.name)
            if not example.mask.any():
                empty_mask_names.append(name)
            model_example = example if with_depth else preprocess.Example(example.name, example.rgb)
            rgb, depth = preprocess.resize_to_model_input(model_example, model.size)
            truth = _GroundTruth(name, example.rgb.shape, example.mask, has_depth=depth.any())
            return truth, model.make_request(model_example, (rgb, depth))

        shard_indices = self._shard_indices
        predictions = model.predict_requests(map_in_threads(read_example, shard_indices), names=self._output_names)
        results = map_in_threads(self._score_prediction, predictions)
        yield from tqdm(results, desc=dataset.title, total=len(shard_indices), leave=False, disable=None)
        if empty_mask_names:
            examples = format_truncated_list(sorted(empty_mask_names), 3)
            log.warning("%s: %d %s (%s)", dataset.title, len(empty_mask_names), WARNING_MESSAGES["empty"], examples)

    def _score_prediction(self, prediction: tuple[_GroundTruth, Maps]) -> tuple[str, EvaluationResult]:
        truth, maps = prediction
        saliency = _quantise_map(maps["saliency"], truth.image_shape)
        accumulators = {"model": metrics.tally(saliency, truth.mask)}
        if self.save_map:
            self.save_map(truth.name, saliency)
        if self._has_streams:
            accumulators |= self._score_streams(truth, maps)
        return truth.name, EvaluationResult(accumulators, superpixels.compute_superpixel_metrics(maps, truth.mask))

    def _score_streams(self, truth: _GroundTruth, maps: Maps) -> dict[str, MetricAccumulator]:
        """Returns the rows of D3Net's streams, of the gate's worst and best choice, and of each threshold."""
        rows = {
            row: metrics.tally(_quantise_map(maps[stream], truth.image_shape), truth.mask)
            for row, stream in STREAM_BY_ROW.items()
        }
        worst, best = sorted([rows["RgbNet"], rows["RgbdNet"]], key=lambda accumulator: accumulator.scores()["s"])
        rows |= {"lower bound": worst, "upper bound": best}
        for row, threshold in self._threshold_by_row.items():
            uses_depth = d3net.trusts_depth(maps["rgbd"], maps["depth"], threshold, truth.has_depth)
            rows[row] = rows["RgbdNet" if uses_depth else "RgbNet"]
        return rows


def _quantise_map(saliency: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    """Returns `saliency` in 8 bits at the image's size, so that it has the same metrics as a saved map."""
    return images.to_uint8(preprocess.resize_map(saliency, image_shape))


def _sum_accumulators_over_hosts(accumulator: MetricAccumulator) -> MetricAccumulator:
    (count,) = _sum_over_hosts(np.array([accumulator.count], np.float64))
    return MetricAccumulator(int(count), _sum_over_hosts(accumulator.scalars), _sum_over_hosts(accumulator.curves))


def _sum_over_hosts(values: np.ndarray) -> np.ndarray:
    """Sums a float64 array. Each value is sent as two 32-bit words, because JAX would round it to float32."""
    if jax.process_count() == 1:
        return values
    return multihost_utils.process_allgather(values.view(np.uint32)).view(np.float64).sum(axis=0)
