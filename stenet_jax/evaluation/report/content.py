"""The tables, notes and CSV rows of a report. `utils.tables` renders them in each format."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from stenet_jax import metrics
from stenet_jax.evaluation import bootstrap
from stenet_jax.evaluation.report.sections import Row, Section, rank_best_two, rank_by_mean, rank_rows
from stenet_jax.utils.tables import Cell, Document, RowHeader, Table, format_metric

WHOLE_DATASET_MARKER = "†"
DETAIL_TITLES = {"backbone": "backbone", "params": "parameters, M", "gmac": "GMAC", "ms": "time, ms"}


@dataclasses.dataclass(frozen=True)
class Report:
    """A comparison of methods on several datasets.

    Attributes:
      columns: the keys of the metrics to show and to rank by.
      compared_methods: two methods to compare with a paired bootstrap, or none.
      may_group: whether methods are ranked within their backbone, if all state one and some share it.
    """

    sections: list[Section]
    columns: Sequence[str]
    compared_methods: Sequence[str] = ()
    may_group: bool = True

    def build_document(self) -> Document:
        return Document(
            tables=[self._build_metric_table(section) for section in self.sections],
            notes=list(self._iterate_notes()),
            supplementary_tables=[*self._iterate_rank_tables(), *self._iterate_comparison_tables()],
            has_ranks=True,
        )

    def build_csv_rows(self) -> list[list[object]]:
        """Returns the header, and a row with all metrics for each method and dataset. The rank ignores backbones."""
        has_intervals = any(row.intervals for row in self._all_rows)
        interval_keys = metrics.KEYS if has_intervals else ()
        bound_names = [f"{key}_{bound}" for key in interval_keys for bound in ("low", "high")]
        csv_rows: list[list[object]] = [
            ["dataset", "method", "source", "count", "masks", "rank", *metrics.KEYS, *bound_names, *DETAIL_TITLES]
        ]
        for section in self.sections:
            for row, rank in zip(section.rows, rank_rows(section.rows, self.columns), strict=True):
                mask_count = section.mask_count if row.dataset_metrics else None
                counts = [row.scores.get("count"), mask_count]
                scores = [row.scores.get(key) for key in metrics.KEYS]
                bounds = [bound for key in interval_keys for bound in row.intervals.get(key, (None, None))]
                details = [getattr(row.info, key) or None for key in DETAIL_TITLES]
                csv_rows.append(
                    [section.name, row.method, _describe_source(row), *counts, rank, *scores, *bounds, *details]
                )
        return csv_rows

    @property
    def _all_rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]

    @functools.cached_property
    def _detail_titles(self) -> dict[str, str]:
        """The entries of `DETAIL_TITLES` that some method states."""
        return {key: x for key, x in DETAIL_TITLES.items() if any(getattr(row.info, key) for row in self._all_rows)}

    @functools.cached_property
    def _is_grouped(self) -> bool:
        backbones = [backbone for _, backbone in {(row.label, row.info.backbone) for row in self._all_rows}]
        return self.may_group and all(backbones) and 1 < len(set(backbones)) < len(backbones)

    def _make_row_header(self, row: Row) -> RowHeader:
        info = row.info
        values = {"params": info.params / 1e6, "gmac": info.gmac, "ms": info.ms}
        texts = {key: f"{value:.1f}" if value >= 1 else f"{value:.2g}" for key, value in values.items() if value}
        texts["backbone"] = info.backbone
        details = tuple(texts.get(key) or "-" for key in self._detail_titles)
        return RowHeader(row.label, details, group=info.backbone if self._is_grouped else "")

    def _group_rows(self, section: Section) -> list[list[Row]]:
        """Returns the rows that are ranked together. As in the paper, each backbone ends with the measured rows."""
        if not self._is_grouped:
            return [section.rows]
        rows = sorted(section.rows, key=lambda row: not row.source)
        backbones = dict.fromkeys(row.info.backbone for row in rows)
        return [[row for row in rows if row.info.backbone == backbone] for backbone in backbones]

    def _compute_ranks(self, section: Section) -> dict[RowHeader, int]:
        return {
            self._make_row_header(row): rank
            for rows in self._group_rows(section)
            for row, rank in zip(rows, rank_rows(rows, self.columns), strict=True)
            if rank
        }

    def _build_metric_table(self, section: Section) -> Table:
        ranks = self._compute_ranks(section)
        table_rows = {}
        for rows in self._group_rows(section):
            columns = [_build_metric_column(rows, key) for key in self.columns]
            for row, *cells in zip(rows, *columns, strict=True):
                header = self._make_row_header(row)
                rank = f"{row.scores['count']} of {section.mask_count} images" if row.is_partial else ranks[header]
                table_rows[header] = [*cells, Cell(str(rank))]
        return Table(
            title=section.title,
            caption=f"{section.mask_count} images, {section.split}.",
            label_header="method",
            detail_header=tuple(self._detail_titles.values()),
            header=[*(metrics.TITLES[key] for key in self.columns), "rank"],
            rows=table_rows,
        )

    def _iterate_rank_tables(self) -> Iterator[Table]:
        """Yields the table of ranks over all datasets, if there are several and some method is ranked on each."""
        rankings = [self._compute_ranks(section) for section in self.sections]
        overall_ranks: dict[RowHeader, int] = {}
        for group in dict.fromkeys(row.group for row in rankings[0]):
            overall_ranks |= rank_by_mean([{x: ranks[x] for x in ranks if x.group == group} for ranks in rankings])
        if len(rankings) > 1 and overall_ranks:
            yield Table(
                title="Ranks",
                caption="of the methods that are on every dataset.",
                label_header="method",
                detail_header=tuple(self._detail_titles.values()),
                header=[*(section.title for section in self.sections), "all"],
                rows={row: [Cell(str(ranks[row])) for ranks in (*rankings, overall_ranks)] for row in overall_ranks},
            )

    def _iterate_comparison_tables(self) -> Iterator[Table]:
        """Yields a table for each dataset on which both of `compared_methods` were measured."""
        if not self.compared_methods:
            return
        first, second = self.compared_methods
        for section in self.sections:
            results = section.metrics_by_method
            if first in results and second in results:
                image_count, differences = bootstrap.compare_methods(results[first], results[second])
                yield Table(
                    title=f"{first} minus {second} on {section.title}",
                    caption=f"paired bootstrap over {image_count} images.",
                    label_header="score",
                    header=["difference", "2.5 %", "97.5 %", "p"],
                    rows={
                        RowHeader(metrics.TITLES[key]): _build_difference_cells(differences[key])
                        for key in self.columns
                    },
                )

    def _iterate_notes(self) -> Iterator[str]:
        rows = self._all_rows
        if self._is_grouped:
            yield "Methods are ranked within their backbone."
        if "gmac" in self._detail_titles:
            yield "GMAC are those of conv and linear layers, which the papers call FLOPs."
        if devices := sorted({row.info.device for row in rows if row.info.device}):
            yield f"Times are for one pair on {', '.join(devices)}."
        if any(row.intervals for row in rows):
            yield "In brackets: 95 % bootstrap intervals over the images."
        if sources := sorted({row.source for row in rows if row.source}):
            yield f"Published rows are copied from {', '.join(sources)}, not measured."
        if any(row.is_whole_dataset for row in rows):
            yield f"{WHOLE_DATASET_MARKER} Scored on the whole dataset, not on its test split."


def _describe_source(row: Row) -> str:
    if not row.source:
        return "measured"
    suffix = ", whole data set" if row.is_whole_dataset else ""
    return f"published: {row.source}{suffix}"


def _build_metric_column(rows: Sequence[Row], key: str) -> list[Cell]:
    """Returns the cells of the metric `key`, with the best two of the comparable rows highlighted."""
    values = {index: row.scores[key] for index, row in enumerate(rows) if row.is_comparable and key in row.scores}
    ranks = rank_best_two(key, values)
    return [Cell(_format_score(row, key), ranks.get(index, 0)) for index, row in enumerate(rows)]


def _format_score(row: Row, key: str) -> str:
    if key not in row.scores:
        return "-"
    cell_text = format_metric(row.scores[key])
    if row.is_whole_dataset:
        cell_text += WHOLE_DATASET_MARKER
    if key in row.intervals:
        low, high = row.intervals[key]
        cell_text += f" ({format_metric(low)}, {format_metric(high)})"
    return cell_text


def _build_difference_cells(difference: bootstrap.Difference) -> list[Cell]:
    cells = [Cell(f"{value:+.4f}") for value in (difference.value, difference.low, difference.high)]
    return [*cells, Cell(f"{difference.p:.3f}")]
