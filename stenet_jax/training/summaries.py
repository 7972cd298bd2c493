"""Logs the superpixel metrics and example images of a training step."""

import logging

import cv2
import numpy as np

from stenet_jax.io import images
from stenet_jax.metrics import superpixels
from stenet_jax.training.metric_writer import MetricWriter
from stenet_jax.training.trainer import Batch, Maps
from stenet_jax.utils import plotting

MAX_PLOTTED_EXAMPLES = 4

ExampleMaps = dict[str, np.ndarray]

log = logging.getLogger(__name__)


class SummaryLogger:
    """Writes the summaries of logged steps, and warns once about each level whose superpixels collapse."""

    def __init__(self, writer: MetricWriter) -> None:
        self._writer = writer
        self._reported_levels: set[str] = set()

    def log_step(self, step: int, row: dict[str, float], batch: Batch, maps: Maps, with_images: bool) -> None:
        """Writes `row` together with the superpixel metrics of this process's `batch`."""
        example_maps = _get_local_example_maps(maps)
        example_metrics = map(superpixels.compute_superpixel_metrics, example_maps, batch["mask"])
        metrics = superpixels.average_metrics(example_metrics)
        self._writer.write(step, row | {f"superpixels/{name}": value for name, value in metrics.items()})
        self._warn_about_collapse(step, metrics)
        if with_images:
            for tag, figure in _plot_examples(example_maps, batch).items():
                self._writer.write_image(step, tag, figure)

    def _warn_about_collapse(self, step: int, metrics: dict[str, float]) -> None:
        new_levels = sorted(set(superpixels.find_collapsed_levels(metrics)) - self._reported_levels)
        if new_levels:
            log.warning("at step %d, under a third of the superpixels are in use: %s", step, ", ".join(new_levels))
            self._reported_levels.update(new_levels)


def _get_local_example_maps(maps: Maps) -> list[ExampleMaps]:
    """Returns the maps of each example in this process's batch."""
    local_maps = {}
    for name, array in maps.items():
        shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start or 0)
        local_maps[name] = np.concatenate([shard.data for shard in shards])
    return [dict(zip(local_maps, arrays, strict=True)) for arrays in zip(*local_maps.values(), strict=True)]


def _plot_examples(example_maps: list[ExampleMaps], batch: Batch) -> dict[str, np.ndarray]:
    """Returns {TensorBoard tag: figure}. Each figure has one row for each example."""
    prediction_rows = []
    boundary_rows = []
    for index, maps in enumerate(example_maps[:MAX_PLOTTED_EXAMPLES]):
        rgb = batch["rgb"][index]
        depth = _convert_grey_to_rgb((batch["depth"][index] >> 8).astype(np.uint8))
        mask = _convert_grey_to_rgb(batch["mask"][index])
        saliency = _convert_grey_to_rgb(images.to_uint8(maps["saliency"]))
        prediction_rows.append(np.hstack([rgb, depth, mask, saliency]))
        if panels := _draw_superpixels(rgb, maps, "rgb") + _draw_superpixels(depth, maps, "depth"):
            boundary_rows.append(np.hstack(panels))

    figures = {"photo, depth, mask, prediction": np.vstack(prediction_rows)}
    if boundary_rows:
        figures["superpixels of each level"] = np.vstack(boundary_rows)
    return figures


def _draw_superpixels(image: np.ndarray, maps: ExampleMaps, stream: str) -> list[np.ndarray]:
    """Returns `image` with the superpixel boundaries of `stream`, once for each level."""
    height, width = image.shape[:2]
    return [
        plotting.draw_boundaries(image, cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))
        for name, labels in maps.items()
        if name.endswith(f"/{stream}")
    ]


def _convert_grey_to_rgb(image: np.ndarray) -> np.ndarray:
    return np.dstack([image] * 3)
