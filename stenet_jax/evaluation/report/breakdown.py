"""Scores by object size, by object count and by a user's attributes, as the D3Net paper describes SIP."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from stenet_jax import metrics
from stenet_jax.evaluation.report.attributes import Attributes
from stenet_jax.evaluation.report.sections import Section, rank_best_two
from stenet_jax.utils.tables import Cell, Document, RowHeader, Table, format_metric

SIZE_PERCENT_BOUNDS = (0, 5, 15, 40, 100)
OBJECT_COUNT_LABELS = ("0", "1", "2", "3 or more")


class Group(NamedTuple):
    """The images of a dataset that have one value of an attribute, and each method's metrics and image count."""

    attribute: str
    value: str
    image_count: int
    scores_by_method: dict[str, dict[str, float]]


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """The scores of the measured methods on groups of images. The tables show the metric `metric_key`."""

    sections: Sequence[Section]
    attributes: Attributes
    metric_key: str = "s"

    def build_document(self) -> Document:
        tables = [self._build_table(section) for section in self.sections]
        note = "Object size is the mask's fraction of the image."
        return Document(tables=[], notes=[note], supplementary_tables=tables, has_ranks=True)

    def build_csv_rows(self) -> list[list[object]]:
        rows: list[list[object]] = [["dataset", "attribute", "value", "method", "count", *metrics.KEYS]]
        for dataset_name, groups in self._groups_by_dataset.items():
            for group in groups:
                for method, scores in group.scores_by_method.items():
                    rows.append([dataset_name, group.attribute, group.value, method, *scores.values()])
        return rows

    @functools.cached_property
    def _groups_by_dataset(self) -> dict[str, list[Group]]:
        return {
            section.name: list(_iterate_groups(section, self.attributes.get(section.name, {})))
            for section in self.sections
        }

    def _build_table(self, section: Section) -> Table:
        key = self.metric_key
        methods = list(section.metrics_by_method)
        rows = {}
        for group in self._groups_by_dataset[section.name]:
            scores = group.scores_by_method
            ranks = rank_best_two(key, {x: scores[x][key] for x in scores if scores[x]["count"] == group.image_count})
            header = RowHeader(f"{group.attribute}: {group.value}", (str(group.image_count),), group.attribute)
            rows[header] = [
                Cell(format_metric(scores[method][key]), ranks.get(method, 0)) if method in scores else Cell("-")
                for method in methods
            ]
        return Table(
            title=section.title,
            caption=f"{metrics.TITLES[key]} by group.",
            label_header="group",
            detail_header=("images",),
            header=methods,
            rows=rows,
        )


def _iterate_groups(section: Section, attributes: Mapping[str, Mapping[str, str]]) -> Iterator[Group]:
    indices_by_method = {
        method: {name: index for index, name in enumerate(result.names)}
        for method, result in section.metrics_by_method.items()
    }
    for attribute, value, names in _iterate_group_members(section, attributes):
        scores_by_method = {}
        for method, result in section.metrics_by_method.items():
            if indices := [indices_by_method[method][name] for name in names if name in indices_by_method[method]]:
                scores = result.compute_subset_scores(indices).tolist()
                scores_by_method[method] = {"count": len(indices)} | dict(zip(metrics.KEYS, scores, strict=True))
        if scores_by_method:
            yield Group(attribute, value, len(names), scores_by_method)


def _iterate_group_members(
    section: Section, attributes: Mapping[str, Mapping[str, str]]
) -> Iterator[tuple[str, str, list[str]]]:
    """Yields the attribute, the value and the image names of each group."""
    details = section.details_by_image
    for low, high in itertools.pairwise(SIZE_PERCENT_BOUNDS):
        yield "object size", f"{low} to {high} %", [x for x in details if low < 100 * details[x].object_size <= high]
    max_count = len(OBJECT_COUNT_LABELS) - 1
    for count, label in enumerate(OBJECT_COUNT_LABELS):
        yield "object count", label, [x for x in details if min(details[x].object_count, max_count) == count]
    for attribute, value_by_name in attributes.items():
        # Numbers are in numerical order, and precede text.
        for value in sorted(set(value_by_name.values()), key=lambda x: (len(x) if x.isdecimal() else 1e9, x)):
            yield attribute, value, [name for name in value_by_name if value_by_name[name] == value]
