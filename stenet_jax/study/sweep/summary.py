"""A sweep's results, aggregated over seeds: as JSON, as tables, and as a plot of accuracy against cost."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stenet_jax import metrics
from stenet_jax.data import splits
from stenet_jax.data.datasets import Dataset
from stenet_jax.evaluation import bootstrap
from stenet_jax.evaluation.bootstrap import Estimate
from stenet_jax.evaluation.report import published
from stenet_jax.study.sweep.runs import RunMetrics
from stenet_jax.utils import plotting, text
from stenet_jax.utils.tables import Cell, Document, RowHeader, Table, format_metric

MEAN_OVER_DATASETS = "mean of the sets"
COST_TITLES = {"params": "parameters, M", "gmac": "GMAC", "ms": "time, ms"}
STATISTIC_KEYS = ("mean", "sd", "difference", "low", "high")
TABLE_NOTE = (
    "Scores are the mean and the deviation over seeds. In brackets: 95 % intervals over seeds and images, "
    "which need two seeds and are not corrected for many comparisons."
)
PUBLISHED_NOTE = "Published rows are copied from the STENet paper, not measured."

PublishedScores = Mapping[str, Mapping[str, Mapping[str, float]]]  # {dataset name: {variant: {metric: value}}}


@dataclasses.dataclass(frozen=True)
class Summary:
    """The results of a sweep.

    Attributes:
      runs_by_variant: the finished runs of each variant, possibly none. The first variant is the baseline.
      image_counts: the number of images in each dataset.
      columns: the keys of the metrics that the tables show.
      published_scores: the paper's results for the same variants and datasets.
    """

    runs_by_variant: Mapping[str, Sequence[RunMetrics]]
    image_counts: Mapping[str, int]
    columns: Sequence[str]
    published_scores: PublishedScores = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def results(self) -> dict[str, Any]:
        """The JSON output: {variant: {"seeds", costs, "data": {dataset: {"reach", metric: {statistic: value}}}}}.

        An undefined value is None.
        """
        return {label: self._summarise_variant(label) for label, runs in self.runs_by_variant.items() if runs}

    def build_document(self) -> Document:
        difference_tables = map(self._build_difference_table, self._dataset_names)
        return Document(
            tables=[self._build_metric_table(name) for name in self._dataset_names],
            notes=[TABLE_NOTE, PUBLISHED_NOTE] if self.published_scores else [TABLE_NOTE],
            supplementary_tables=[table for table in difference_tables if table.rows],
        )

    def build_csv_rows(self) -> list[list[object]]:
        """Returns the header, and a row for each variant, dataset and metric."""
        rows: list[list[object]] = [
            ["variant", "seeds", *COST_TITLES, "dataset", "reach", "score", *STATISTIC_KEYS, "published"]
        ]
        for label, variant in self.results.items():
            variant_cells = [label, variant["seeds"], *(variant[key] for key in COST_TITLES)]
            for dataset_name, result in variant["data"].items():
                published_scores = self.published_scores.get(dataset_name, {}).get(label, {})
                for key in metrics.KEYS:
                    values = [*result[key].values(), published_scores.get(key)]
                    rows.append([*variant_cells, dataset_name, result["reach"], key, *values])
        return rows

    def plot_accuracy_against_cost(self) -> Figure:
        """Plots each variant's S-measure, averaged over the datasets, against each cost."""
        dataset_name = self._dataset_names[-1]
        figure, (axes,) = plotting.create_subplots(1, len(COST_TITLES), width=4.2)
        legend_markers = {}
        for index, (label, variant) in enumerate(self.results.items()):
            s_measure = variant["data"][dataset_name]["s"]
            colour = plotting.get_line_style(index)["color"]
            marker = "os^D"[index // 10 % 4]  # The colours repeat after 10 variants.
            for axis, cost in zip(axes, _get_displayed_costs(variant), strict=True):
                legend_markers[label] = axis.errorbar(
                    cost, s_measure["mean"], s_measure["sd"], fmt=marker, color=colour, capsize=3
                )
        for axis, title in zip(axes, COST_TITLES.values(), strict=True):
            axis.set_xlabel(title)
            axis.locator_params("x", nbins=5)
            axis.grid(alpha=0.3)
        axes[0].set_ylabel(text.sanitise_text(f"S ± deviation: {dataset_name}"), **plotting.LITERAL_TEXT)
        plotting.add_legend(figure, legend_markers)
        return figure

    @property
    def _dataset_names(self) -> list[str]:
        """The names of the datasets and, if there are several, of their mean."""
        names = list(self.image_counts)
        return [*names, MEAN_OVER_DATASETS] if len(names) > 1 else names

    @property
    def _baseline_label(self) -> str:
        return next(iter(self.runs_by_variant))

    @property
    def _metric_titles(self) -> list[str]:
        return [metrics.TITLES[key] for key in self.columns]

    def _summarise_variant(self, label: str) -> dict[str, Any]:
        runs = self.runs_by_variant[label]
        baseline_runs = () if label == self._baseline_label else self.runs_by_variant[self._baseline_label]
        data = {}
        for name in self._dataset_names:
            averaged_names = list(self.image_counts) if name == MEAN_OVER_DATASETS else [name]
            data[name] = _compute_statistics(runs, baseline_runs, averaged_names)
        median_milliseconds = float(np.median([run.cost["ms"] for run in runs]))
        return {"seeds": len(runs), **runs[0].cost, "ms": median_milliseconds, "data": data}

    def _build_metric_table(self, dataset_name: str) -> Table:
        rows = {}
        for label, variant in self.results.items():
            result = variant["data"][dataset_name]
            details = (*(f"{cost:.4g}" for cost in _get_displayed_costs(variant)), str(variant["seeds"]))
            reach = "-" if result["reach"] is None else format_metric(result["reach"])
            group = label if self.published_scores else ""
            cells = [Cell(_format_mean_and_stddev(result[key])) for key in self.columns]
            rows[RowHeader(label, details, group)] = [*cells, Cell(reach)]
            if scores := self.published_scores.get(dataset_name, {}).get(label):
                cells = [Cell(format_metric(scores[key]) if key in scores else "-") for key in self.columns]
                rows[RowHeader(f"{label} (published)", ("-",) * len(details), group)] = [*cells, Cell("-")]
        is_mean = dataset_name == MEAN_OVER_DATASETS
        return Table(
            title=dataset_name,
            caption="all datasets have equal weight." if is_mean else f"{self.image_counts[dataset_name]} images.",
            label_header="variant",
            detail_header=(*COST_TITLES.values(), "seeds"),
            header=[*self._metric_titles, "reach"],
            rows=rows,
        )

    def _build_difference_table(self, dataset_name: str) -> Table:
        rows = {}
        for label, variant in self.results.items():
            result = variant["data"][dataset_name]
            if result["s"]["difference"] is not None:
                rows[RowHeader(label)] = [Cell(_format_difference(result[key])) for key in self.columns]
        return Table(
            title=dataset_name,
            caption=f"each variant minus {self._baseline_label}.",
            label_header="variant",
            header=self._metric_titles,
            rows=rows,
        )


def find_published_scores(sweep_name: str | None, datasets: Mapping[str, Dataset]) -> PublishedScores:
    """Returns the paper's rows for the standard test splits in `datasets`, and their mean if it has the same ones."""
    scores = published.get_published_ablation(sweep_name or "")
    benchmarks = {name: splits.identify_test_split(dataset.names, dataset.title) for name, dataset in datasets.items()}
    if sorted(map(str, benchmarks.values())) == sorted(scores.keys() - {published.MEAN_OVER_BENCHMARKS}):
        benchmarks[MEAN_OVER_DATASETS] = published.MEAN_OVER_BENCHMARKS
    return {name: scores[benchmark] for name, benchmark in benchmarks.items() if benchmark in scores}


def _compute_statistics(
    runs: Sequence[RunMetrics], baseline_runs: Sequence[RunMetrics], dataset_names: Sequence[str]
) -> dict[str, Any]:
    """Returns {"reach": value, metric: {statistic: value}} over `runs`, for the mean over `dataset_names`."""
    estimates = [_average_estimates(run, dataset_names) for run in runs]
    scores = np.array([estimate.scores for estimate in estimates])
    statistics = np.full((len(STATISTIC_KEYS), len(metrics.KEYS)), np.nan)
    statistics[0] = scores.mean(axis=0)
    if len(runs) > 1:
        statistics[1] = scores.std(axis=0, ddof=1)
    if baseline_runs:
        baseline_estimates = [_average_estimates(run, dataset_names) for run in baseline_runs]
        statistics[2:] = bootstrap.compare_over_seeds(estimates, baseline_estimates)

    achievable_iou = np.mean([run.achievable_iou[name] for run in runs for name in dataset_names])
    result: dict[str, Any] = {"reach": _convert_nan_to_none(achievable_iou)}
    for key, values in zip(metrics.KEYS, statistics.T, strict=True):
        result[key] = dict(zip(STATISTIC_KEYS, map(_convert_nan_to_none, values), strict=True))
    return result


def _average_estimates(run: RunMetrics, dataset_names: Sequence[str]) -> Estimate:
    estimates = [run.estimates[name] for name in dataset_names]
    return Estimate(
        scores=np.mean([estimate.scores for estimate in estimates], axis=0),
        resamples=np.mean([estimate.resamples for estimate in estimates], axis=0),
    )


def _convert_nan_to_none(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def _get_displayed_costs(variant: Mapping[str, Any]) -> list[float]:
    """Returns the costs in the order and the units of `COST_TITLES`."""
    return [variant["params"] / 1e6, variant["gmac"], variant["ms"]]


def _format_mean_and_stddev(statistics: Mapping[str, Any]) -> str:
    mean = format_metric(statistics["mean"])
    return mean if statistics["sd"] is None else f"{mean} ± {format_metric(statistics['sd'])}"


def _format_difference(statistics: Mapping[str, Any]) -> str:
    difference = format_metric(statistics["difference"], signed=True)
    if statistics["low"] is None or statistics["high"] is None:
        return difference
    low = format_metric(statistics["low"], signed=True)
    high = format_metric(statistics["high"], signed=True)
    return f"{difference} ({low}, {high})"
