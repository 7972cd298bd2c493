"""Computes the model card's metrics: with and without depth, with the wrong depth polarity, and on darkened images."""

import argparse
import logging
from collections.abc import Iterator

import numpy as np

import stenet_jax
from stenet_jax import metrics
from stenet_jax.data import datasets
from stenet_jax.evaluation import bootstrap
from stenet_jax.evaluation.directory_scoring import DatasetMetrics, MetricCollector
from stenet_jax.inference.predictor import Model
from stenet_jax.io import discovery, images, pairing
from stenet_jax.io.masks import read_mask
from stenet_jax.utils import text
from stenet_jax.utils.files import Path

COMPARISONS = [("depth", "no depth"), ("right polarity", "wrong polarity"), ("dark, depth", "dark, no depth")]
METRIC_KEYS = ("s", "mae", "max_f")
OPPOSITE_POLARITY = {"bright": "dark", "dark": "bright"}


def open_datasets(data_directory: Path, mask_directory: Path | None) -> list[datasets.DirectoryDataset]:
    if not mask_directory:
        directories = datasets.find_dataset_directories(data_directory)
        return [datasets.DirectoryDataset.from_path(directory) for directory in directories]
    listings = discovery.group_files_by_role(data_directory, ["image", "depth"])
    matches = pairing.match_files(
        {"image": listings["image"], "depth": listings["depth"], "mask": pairing.list_images(mask_directory)}
    )
    return [datasets.DirectoryDataset(data_directory.name, matches.require_complete())]


def darken_rgb(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns `rgb` at 2% of its brightness, with Gaussian noise."""
    return np.rint(rgb / 50 + rng.normal(0, 8, rgb.shape)).clip(0, 255).astype(np.uint8)


def evaluate_images(model: Model, dataset: datasets.DirectoryDataset) -> Iterator[dict[str, metrics.MetricAccumulator]]:
    """Yields the metrics of each image of `dataset`, by condition."""
    rng = np.random.default_rng(0)
    polarity = dataset.near
    if polarity is None:
        raise SystemExit(f"{dataset.title} has no usable depth")
    for files in dataset.files:
        rgb = images.read_rgb_image(files["image"]).pixels
        dark_rgb = darken_rgb(rgb, rng)
        depth = files["depth"]
        maps = {
            "depth": model(rgb, depth),
            "no depth": model(rgb),
            "right polarity": model(rgb, depth, near=polarity),
            "wrong polarity": model(rgb, depth, near=OPPOSITE_POLARITY[polarity]),
            "dark, depth": model(dark_rgb, depth),
            "dark, no depth": model(dark_rgb),
        }
        mask = read_mask(files["mask"]).pixels
        yield {condition: metrics.tally(images.to_uint8(saliency), mask) for condition, saliency in maps.items()}


def pool_metrics(accumulators: list[metrics.MetricAccumulator]) -> DatasetMetrics:
    collector = MetricCollector(len(accumulators))
    for index, accumulator in enumerate(accumulators):
        collector.add_image(f"{index:06d}", accumulator)
    return collector.build_result()


def format_interval(value: float, low: float, high: float) -> str:
    return f"{value:.4f} ({low:.3f} to {high:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset, or a directory of datasets, whose images are pooled")
    parser.add_argument("--masks", type=Path, help="a directory of masks, for a dataset that has none")
    parser.add_argument("--model", help="a saved model (default: the default of stenet_jax.load)")
    parser.add_argument("--size", type=int, help="the input size in pixels (default: the model's)")
    parser.add_argument("--dtype", default="float32", help="the compute dtype (default: %(default)s)")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # Each prediction without depth would log a warning.
    model = stenet_jax.load(options.model, size=options.size, dtype=options.dtype)
    image_results: list[dict[str, metrics.MetricAccumulator]] = []
    for dataset in open_datasets(options.data, options.masks):
        image_results += evaluate_images(model, dataset)
    results = {
        condition: pool_metrics([result[condition] for result in image_results]) for condition in image_results[0]
    }

    rows = [[f"{len(image_results)} images", *(metrics.TITLES[key] for key in METRIC_KEYS)]]
    for condition, result in results.items():
        values = result.total.scores()
        intervals = bootstrap.compute_intervals(result)
        rows.append([condition, *(format_interval(values[key], *intervals[key]) for key in METRIC_KEYS)])
    for first, second in COMPARISONS:
        _, differences = bootstrap.compare_methods(results[first], results[second])
        rows.append([f"{first} minus {second}", *(format_interval(*differences[key][:3]) for key in METRIC_KEYS)])
    print(text.format_columns(rows))


if __name__ == "__main__":
    main()
