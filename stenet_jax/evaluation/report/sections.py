"""The measured and published results on each dataset, and their ranks."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from stenet_jax.evaluation.directory_scoring import DatasetMetrics
from stenet_jax.evaluation.method_info import MethodInfo
from stenet_jax.evaluation.report.measurement import DatasetScorer, ImageDetails


@dataclasses.dataclass(frozen=True)
class Row:
    """One method's result on a dataset.

    A measured row has `dataset_metrics`. A published row has `source`.
    """

    method: str
    scores: dict[str, float]
    info: MethodInfo = dataclasses.field(default_factory=MethodInfo)
    dataset_metrics: DatasetMetrics | None = None
    intervals: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    source: str = ""
    is_whole_dataset: bool = False  # whether published scores include the training split

    @property
    def label(self) -> str:
        """The name in a table, which shows the backbone of a published method in its own column."""
        return f"{self.method.removesuffix(f' {self.info.backbone}')} (published)" if self.source else self.method

    @property
    def is_partial(self) -> bool:
        return self.dataset_metrics is not None and self.dataset_metrics.is_partial

    @property
    def is_comparable(self) -> bool:
        """Whether the scores are for exactly the images of the section."""
        return not self.is_partial and not self.is_whole_dataset


@dataclasses.dataclass(frozen=True)
class Section:
    """The rows of one dataset. `name` identifies it in files, and `title` in tables and figures."""

    name: str
    title: str
    mask_count: int
    split: str
    rows: list[Row]
    scorer: DatasetScorer
    details_by_image: dict[str, ImageDetails]

    @property
    def metrics_by_method(self) -> dict[str, DatasetMetrics]:
        """The results of the measured rows."""
        return {row.method: row.dataset_metrics for row in self.rows if row.dataset_metrics}


def rank_rows(rows: Sequence[Row], columns: Sequence[str]) -> list[int | None]:
    """Ranks `rows` by their mean rank over `columns`, as D3Net does. Partial rows are not ranked."""
    scores = {index: row.scores for index, row in enumerate(rows) if not row.is_partial}
    common_keys = [key for key in columns if all(key in values for values in scores.values())]
    ranks = rank_by_mean(
        [rank_values({index: get_ranking_key(key, scores[index][key]) for index in scores}) for key in common_keys]
    )
    return [ranks.get(index) for index in range(len(rows))]


def rank_best_two[K](metric_key: str, values: Mapping[K, float]) -> dict[K, int]:
    """Returns 1 for the best of several `values` and 2 for the second best, as they are printed."""
    ranking_keys = {name: get_ranking_key(metric_key, value) for name, value in values.items()}
    best_two = sorted(set(ranking_keys.values()))[:2] if len(values) > 1 else []
    return {name: best_two.index(key) + 1 for name, key in ranking_keys.items() if key in best_two}


def get_ranking_key(metric_key: str, value: float) -> float:
    """Returns `value` rounded as in the tables, with the sign for which lower is better."""
    rounded = round(value, 3)
    return rounded if metric_key == "mae" else -rounded


def rank_values[K](values: dict[K, float]) -> dict[K, int]:
    """Returns the rank of each key, from 1 for the lowest value. Equal values get the same, lower rank."""
    return {key: 1 + sum(other < value for other in values.values()) for key, value in values.items()}


def rank_by_mean[K](rankings: Sequence[dict[K, int]]) -> dict[K, int]:
    """Ranks the keys that are in all `rankings` by their mean rank."""
    common_keys = [key for key in rankings[0] if all(key in ranking for ranking in rankings)]
    return rank_values({key: float(np.mean([ranking[key] for ranking in rankings])) for key in common_keys})
