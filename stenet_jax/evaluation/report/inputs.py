"""Pairs the maps of a report with their datasets. Every missing file is reported before any map is scored."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence

from stenet_jax.data import splits
from stenet_jax.data.datasets import Dataset
from stenet_jax.errors import InputError
from stenet_jax.evaluation import bootstrap
from stenet_jax.evaluation.image_selection import ImageIndex
from stenet_jax.evaluation.map_writer import get_directory_name
from stenet_jax.evaluation.method_info import MethodInfo, read_method_info
from stenet_jax.evaluation.report import map_directories, published
from stenet_jax.evaluation.report.ground_truth import DatasetMasks, GroundTruth, MaskDirectory
from stenet_jax.evaluation.report.measurement import DatasetScorer
from stenet_jax.evaluation.report.sections import Row, Section
from stenet_jax.utils.files import Path

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Selection:
    """The maps in `map_root/<method>/<dataset>/`. Empty `methods` or `datasets` select all."""

    map_root: Path
    methods: Sequence[str] = ()
    datasets: Sequence[str] = ()
    partial: bool = False


class ReportInputs:
    """The datasets for which some method has maps.

    Attributes:
      scorers: the scorer of each dataset, by its name.
      info_by_method: the backbone and the cost of each method that has maps.
    """

    def __init__(
        self,
        selection: Selection,
        maps_by_dataset: Mapping[str, Mapping[str, Path]],
        ground_truths: Mapping[str, GroundTruth],
    ) -> None:
        self.scorers = {
            name: DatasetScorer(ground_truths[name], directories, selection.partial)
            for name, directories in maps_by_dataset.items()
            if directories
        }
        if not self.scorers:
            names = ", ".join(maps_by_dataset)
            raise InputError(f"{selection.map_root} contains no <method>/<dataset>/ directories for {names}")
        methods = dict.fromkeys(method for directories in maps_by_dataset.values() for method in directories)
        self.info_by_method: dict[str, MethodInfo] = {
            method: read_method_info(
                selection.map_root / method, [x[method] for x in maps_by_dataset.values() if method in x]
            )
            for method in methods
        }

    @classmethod
    def from_mask_root(cls, selection: Selection, mask_root: Path, foreground: str = "") -> "ReportInputs":
        """Takes each subdirectory of `mask_root` as a dataset."""
        method_directories = _list_method_directories(selection, mask_root)
        all_directories = map_directories.list_named_subdirectories(mask_root)
        if not all_directories:
            raise InputError(f"{mask_root} has no subdirectory: put each dataset's masks in {mask_root}/<dataset>/")
        maps_by_dataset = map_directories.find_map_directories(
            method_directories, {name: name for name in all_directories}, allows_other_datasets=bool(selection.datasets)
        )
        maps_by_dataset = map_directories.select_by_name("dataset", selection.datasets, maps_by_dataset)
        ground_truths = {
            name: MaskDirectory(all_directories[name], foreground) for name, maps in maps_by_dataset.items() if maps
        }
        return cls(selection, maps_by_dataset, ground_truths)

    @classmethod
    def from_datasets(cls, selection: Selection, datasets: Mapping[str, Dataset]) -> "ReportInputs":
        """Takes the result of `DatasetResolver.open_test_sets`."""
        ground_truths = {get_directory_name(name, x): DatasetMasks(x) for name, x in datasets.items()}
        maps_by_dataset = map_directories.find_map_directories(
            _list_method_directories(selection), _get_titles(ground_truths), allows_other_datasets=True
        )
        maps_by_dataset = map_directories.select_by_name("dataset", selection.datasets, maps_by_dataset)
        inputs = cls(selection, maps_by_dataset, ground_truths)
        if omitted_names := [name for name in maps_by_dataset if name not in inputs.scorers]:
            log.warning("no method in %s has maps for %s", selection.map_root, ", ".join(omitted_names))
        return inputs

    @functools.cached_property
    def image_index(self) -> ImageIndex:
        return ImageIndex({name: x.ground_truth.mask_files.get_stems() for name, x in self.scorers.items()})

    def measure_sections(
        self, paper: str | None, with_intervals: bool, with_details: bool, with_thumbnails: bool
    ) -> list[Section]:
        """Scores each method, and adds the results published in `paper` for each standard test split."""
        titles = _get_titles({name: scorer.ground_truth for name, scorer in self.scorers.items()})
        sections = []
        for name, scorer in self.scorers.items():
            log.info("scoring on %s", titles[name])
            measurement = scorer.measure_dataset(with_details, with_thumbnails)
            rows = [
                Row(
                    method=method,
                    scores=result.total.scores(),
                    info=self.info_by_method[method],
                    dataset_metrics=result,
                    intervals=bootstrap.compute_intervals(result) if with_intervals else {},
                )
                for method, result in measurement.metrics_by_method.items()
            ]
            mask_names = scorer.ground_truth.mask_files.get_stems()
            benchmark = splits.identify_test_split(mask_names, name)
            if paper and benchmark:
                rows += published.get_published_rows(benchmark, paper)
            section = Section(
                name=name,
                title=titles[name],
                mask_count=len(mask_names),
                split=splits.describe_split(mask_names, name),
                rows=rows,
                scorer=scorer,
                details_by_image=measurement.details_by_image,
            )
            sections.append(section)
        return sections


def _list_method_directories(selection: Selection, mask_root: Path | None = None) -> dict[str, Path]:
    directories = map_directories.list_named_subdirectories(selection.map_root, excluded_directory=mask_root)
    return map_directories.select_by_name("method", selection.methods, directories)


def _get_titles(ground_truths: Mapping[str, GroundTruth]) -> dict[str, str]:
    """Returns {dataset name: its benchmark's title}. Other datasets, and those with equal titles, keep their names."""
    titles = {}
    for name, ground_truth in ground_truths.items():
        benchmark = splits.identify_test_split(ground_truth.mask_files.get_stems(), name) or splits.match_alias(name)
        titles[name] = splits.BENCHMARKS[benchmark].title if benchmark else name
    return {name: title if [*titles.values()].count(title) == 1 else name for name, title in titles.items()}
