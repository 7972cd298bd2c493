"""Checks a dataset, and computes the statistics of section III-C of the D3Net paper."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from stenet_jax.data import datasets, splits
from stenet_jax.errors import InputError
from stenet_jax.evaluation.mask_statistics import ObjectStatistics, find_size_outliers, measure_objects
from stenet_jax.io import discovery, images, masks, pairing, preprocess
from stenet_jax.utils import plotting
from stenet_jax.utils.files import Path
from stenet_jax.utils.parallel import map_in_threads

DUPLICATE_CORRELATION = 0.99  # Two images are duplicates if the correlation of their signatures is higher.
CORRELATION_BLOCK_SIZE = 256  # Images are compared in blocks, to bound memory.
SIGNATURE_SHAPE = (32, 32)


class ExampleReport(NamedTuple):
    name: str
    shape: tuple[int, ...]
    sizes_differ: bool
    depth_polarity: str | None
    objects: ObjectStatistics | None  # None for an empty mask
    signature: np.ndarray


@dataclasses.dataclass(frozen=True)
class DatasetAudit:
    """The result of checking one dataset.

    Attributes:
      examples: a report for each readable example.
      problems: an error message for each unpaired or unreadable file.
      image_names: the stems of all RGB images.
      companion_directories: ignored directories with other data for the same images, such as edge maps.
      ignored_paths: all other paths that appear to be input and were not read.
    """

    title: str
    examples: list[ExampleReport]
    problems: list[str]
    image_names: set[str]
    companion_directories: list[Path]
    ignored_paths: list[Path]

    def collect_statistic(self, field: str) -> np.ndarray:
        """Returns one field of `ObjectStatistics` for each example with a non-empty mask."""
        return np.array([getattr(example.objects, field) for example in self.examples if example.objects])

    def build_summary(self) -> dict[str, Any]:
        shapes = np.array([example.shape for example in self.examples]).reshape(-1, 2)
        return {
            "count": len(self.examples),
            "split": splits.describe_split(self.image_names, self.title),
            "problems": self.problems,
            "not_read": [str(path) for path in self.companion_directories + self.ignored_paths],
            "heights": _summarise_values(shapes[:, 0]),
            "widths": _summarise_values(shapes[:, 1]),
            "sizes_differ": [example.name for example in self.examples if example.sizes_differ],
            "empty_masks": [example.name for example in self.examples if not example.objects],
            "outlier_masks": self._describe_outliers(),
            "near": dict(collections.Counter(example.depth_polarity or "no depth" for example in self.examples)),
            **{
                f"object_{field}": _summarise_values(self.collect_statistic(field))
                for field in ObjectStatistics._fields
            },
        }

    def _describe_outliers(self) -> list[str]:
        names = [example.name for example in self.examples if example.objects]
        sizes = self.collect_statistic("size")
        return [
            f"{names[index]} covers {100 * sizes[index]:.3g} % (median {100 * np.median(sizes):.3g} %)"
            for index in find_size_outliers(sizes)
        ]


def audit_dataset(
    directory: Path,
    default_orientation: str | None = None,
    excluded_paths: Sequence[Path] = (),
    foreground: str = "",
) -> DatasetAudit:
    """Reads every example in `directory`. `excluded_paths` are not reported as ignored."""
    files = datasets.list_dataset_files(directory)
    matches = pairing.match_files(files)

    def examine_or_describe_error(name: str) -> ExampleReport | str:
        try:
            return _examine_example(name, matches.groups[name], default_orientation, foreground)
        except InputError as error:
            return str(error)

    pending_outcomes = map_in_threads(examine_or_describe_error, matches.groups)
    outcomes = list(tqdm(pending_outcomes, total=len(matches.groups), leave=False, disable=None))
    read_errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
    unread_paths = discovery.find_ignored_paths(directory, files.values(), excluded_paths)
    companions = [path for path in unread_paths if datasets.is_companion_directory(path, directory, files["image"])]
    return DatasetAudit(
        title=datasets.get_title(directory),
        examples=[outcome for outcome in outcomes if isinstance(outcome, ExampleReport)],
        problems=matches.problems + matches.orphan_errors + read_errors,
        image_names=files["image"].get_stems(),
        companion_directories=companions,
        ignored_paths=[path for path in unread_paths if path not in companions],
    )


def find_duplicate_images(first: DatasetAudit, second: DatasetAudit) -> Iterator[tuple[str, str]]:
    """Yields both names of each image that is in both datasets, even if resized, recompressed or mirrored."""
    if not first.examples or not second.examples:
        return
    signatures = np.stack([example.signature for example in second.examples])
    mirrored_signatures = signatures[:, :, ::-1]
    candidates = np.concatenate([signatures, mirrored_signatures]).reshape(2 * len(signatures), -1)
    for start in range(0, len(first.examples), CORRELATION_BLOCK_SIZE):
        block = first.examples[start : start + CORRELATION_BLOCK_SIZE]
        correlations = np.stack([example.signature.ravel() for example in block]) @ candidates.T
        for example, row in zip(block, correlations, strict=True):
            if row.max() > DUPLICATE_CORRELATION:
                yield example.name, second.examples[row.argmax() % len(second.examples)].name


def plot_statistics(audits: Sequence[DatasetAudit]) -> Figure:
    """Plots the distributions of the paper's Fig. 4, and that of the object count."""
    figure, axes = plotting.create_subplots(1, 4, width=3.3)
    titles = ("object size", "objects in an image", "centre to image centre", "margin to image centre")
    legend_lines = {}
    for axis, field, title in zip(axes[0], ObjectStatistics._fields, titles, strict=True):
        bin_edges = np.arange(0.5, 6) if field == "number" else np.linspace(0, 1, 21)
        bin_centres = (bin_edges[1:] + bin_edges[:-1]) / 2
        for index, audit in enumerate(audits):
            values = audit.collect_statistic(field).clip(bin_edges[0], bin_edges[-1])
            fractions = np.histogram(values, bin_edges)[0] / max(len(values), 1)
            (line,) = axis.plot(bin_centres, fractions, marker=".", **plotting.get_line_style(index))
            legend_lines[audit.title] = line
        axis.set(xlabel=title, ylim=(0, None))
    axes[0, 0].set_ylabel("fraction of the images")
    axes[0, 1].set_xticks(range(1, 6), ["1", "2", "3", "4", "5+"])
    plotting.add_legend(figure, legend_lines)
    return figure


def _examine_example(
    name: str, files: dict[str, Path], default_orientation: str | None, foreground: str
) -> ExampleReport:
    pair = preprocess.RawRGBDPair.from_sources(files["image"], files.get("depth"), untagged=default_orientation)
    rgb = pair.image.pixels
    mask = images.align_orientation(masks.read_mask(files["mask"], foreground), pair.image, default_orientation)
    shapes = {array.shape[:2] for array in (rgb, mask, pair.depth) if array is not None}
    return ExampleReport(
        name=name,
        shape=rgb.shape[:2],
        sizes_differ=len(shapes) > 1,
        depth_polarity=pair.get_polarity(),
        objects=measure_objects(mask),
        signature=_compute_signature(rgb),
    )


def _compute_signature(rgb: np.ndarray) -> np.ndarray:
    """Returns a high-pass filtered greyscale thumbnail with a norm of at most 1."""
    grey = preprocess.resize_image(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), SIGNATURE_SHAPE).astype(np.float32)
    # Low frequencies are removed, because they correlate between different images with little texture.
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 4)
    return detail / max(float(np.linalg.norm(detail)), 1)


def _summarise_values(values: np.ndarray) -> dict[str, float] | None:
    if len(values) == 0:
        return None
    return {"min": values.min().item(), "mean": values.mean().item(), "max": values.max().item()}
