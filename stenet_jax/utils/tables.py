"""The output formats of result tables: terminal text, Markdown, CSV, LaTeX and HTML."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from stenet_jax.utils import text

LATEX_PREAMBLE = r"""\documentclass{article}
\usepackage{booktabs,graphicx}
\usepackage[margin=2cm]{geometry}
\begin{document}"""

# Indexed by `Cell.rank`.
TERMINAL_RANK_MARKERS = (" ", "*", "+")
MARKDOWN_RANK_DELIMITERS = ("", "**", "*")
LATEX_RANK_COMMANDS = ("", r"\textbf", r"\underline")
# The papers' symbols for the headings of main tables, which keep their columns narrow.
LATEX_HEADINGS = {
    "MAE": "$M$",
    "S": "$S_m$",
    "weighted F": r"$F_\beta^\omega$",
    "max F": r"$F_\beta^{\max}$",
    "mean F": r"$F_\beta^{\mathrm{mean}}$",
    "adaptive F": r"$F_\beta^{\mathrm{adp}}$",
    "max E": r"$E_m^{\max}$",
    "mean E": r"$E_m^{\mathrm{mean}}$",
    "adaptive E": r"$E_m^{\mathrm{adp}}$",
    "boundary IoU": "BIoU",
    "parameters, M": "params, M",
    "time, ms": "ms",
}
HTML_RANK_CLASSES = ("", "best", "second")
MAX_LATEX_COLUMNS = 28  # in one float, over all tables that it sets side by side


class Cell(NamedTuple):
    text: str
    rank: int = 0  # 1 for the best value in the column, 2 for the second best, and 0 for no highlight


class RowHeader(NamedTuple):
    """The cells that start a row. LaTeX prints them once for all tables that it sets side by side.

    Attributes:
      details: properties of `label` that do not depend on the table, such as its parameter count.
      group: LaTeX draws a rule between the rows of different groups, and HTML gives each group a `tbody`.
    """

    label: str
    details: tuple[str, ...] = ()
    group: str = ""


@dataclasses.dataclass(frozen=True)
class Table:
    """A table. `label_header` and `detail_header` are the headings of each `RowHeader`, and `header` of its cells."""

    title: str
    caption: str
    label_header: str
    header: list[str]
    rows: dict[RowHeader, list[Cell]]
    detail_header: tuple[str, ...] = ()

    def list_headings(self) -> list[str]:
        """Returns the headings of all columns after the label."""
        return [*self.detail_header, *self.header]

    def list_cells(self, row: RowHeader) -> list[Cell]:
        """Returns the cells of `row` after its label."""
        return [*map(Cell, row.details), *self.rows[row]]


@dataclasses.dataclass(frozen=True)
class Document:
    """Tables and their notes, independent of the output format.

    Attributes:
      tables: the main tables. They have the same columns, and LaTeX sets them side by side.
      notes: sentences that follow the last table or, in LaTeX, the caption of each main table.
      supplementary_tables: tables that follow the main ones. In LaTeX, each has its own float.
      has_ranks: whether the notes start with the legend of the highlighted cells.
    """

    tables: Sequence[Table]
    notes: Sequence[str]
    supplementary_tables: Sequence[Table] = ()
    has_ranks: bool = False

    @property
    def all_tables(self) -> list[Table]:
        return [*self.tables, *self.supplementary_tables]

    def list_notes(self, rank_legend: str) -> list[str]:
        return [rank_legend, *self.notes] if self.has_ranks else list(self.notes)


class TabularResults(Protocol):
    """Results that every format in `FORMATS` can render."""

    def build_document(self) -> Document:
        """Returns the rounded tables for the terminal, Markdown and LaTeX."""

    def build_csv_rows(self) -> list[list[object]]:
        """Returns the header row, and the data rows at full precision."""


class TableFormat(NamedTuple):
    render: Callable[[TabularResults], str]
    suffix: str | None  # None for a format that is only printed


def render_terminal(results: TabularResults) -> str:
    document = results.build_document()
    notes = "\n".join(document.list_notes("* best, + second."))
    return "\n\n".join([*map(_format_terminal_table, document.all_tables), notes]) + "\n"


def render_markdown(results: TabularResults) -> str:
    document = results.build_document()
    notes = " ".join(document.list_notes("**Best**, *second*."))
    return "\n\n".join([*map(_format_markdown_table, document.all_tables), notes]) + "\n"


def render_csv(results: TabularResults) -> str:
    return text.format_csv(results.build_csv_rows())


def render_latex(results: TabularResults) -> str:
    """Returns a complete document. Its floats need only the packages booktabs and graphicx."""
    document = results.build_document()
    notes = " ".join(document.list_notes("Best in bold, second underlined."))
    floats = [_format_latex_float(tables, notes, LATEX_HEADINGS) for tables in _split_into_floats(document.tables)]
    floats += [
        _format_latex_float([table], "" if document.tables else notes, {}) for table in document.supplementary_tables
    ]
    return "\n\n".join([LATEX_PREAMBLE, *floats, r"\end{document}"]) + "\n"


def render_html(results: TabularResults) -> str:
    """Returns a fragment of a page, whose style sheet must define `HTML_RANK_CLASSES`."""
    document = results.build_document()
    notes = " ".join(document.list_notes("Best in bold, second underlined."))
    return "\n".join([*map(_format_html_table, document.all_tables), f"<p>{text.escape_html(notes)}</p>"])


FORMATS = {
    "terminal": TableFormat(render_terminal, suffix=None),
    "markdown": TableFormat(render_markdown, suffix=".md"),
    "csv": TableFormat(render_csv, suffix=".csv"),
    "latex": TableFormat(render_latex, suffix=".tex"),
}


def get_file_formats(stem: str) -> dict[str, TableFormat]:
    """Returns {file name: format} for the formats that are written to files."""
    return {stem + table_format.suffix: table_format for table_format in FORMATS.values() if table_format.suffix}


def format_metric(value: float, signed: bool = False) -> str:
    """Returns `value` with three decimals and no leading zero, as papers on salient object detection print it."""
    formatted = f"{value:+z.3f}" if signed else f"{value:z.3f}"
    return formatted.replace("0.", ".", 1) if abs(value) < 1 else formatted


def _format_terminal_table(table: Table) -> str:
    # The trailing space aligns a column's heading with its values, which end in a rank marker.
    rows = [[table.label_header, *(f"{name} " for name in table.list_headings())]]
    for row in table.rows:
        rows.append([row.label, *(cell.text + TERMINAL_RANK_MARKERS[cell.rank] for cell in table.list_cells(row))])
    heading = text.sanitise_text(f"{table.title}: {table.caption}")
    return f"{heading}\n{text.format_columns(rows)}"


def _format_markdown_table(table: Table) -> str:
    def format_cell(cell: Cell) -> str:
        delimiter = MARKDOWN_RANK_DELIMITERS[cell.rank]
        return f"{delimiter}{text.escape_markdown(cell.text)}{delimiter}"

    headings = table.list_headings()
    rows = [[table.label_header, *map(text.escape_markdown, headings)], ["---", *["---:"] * len(headings)]]
    for row in table.rows:
        rows.append([text.escape_markdown(row.label), *map(format_cell, table.list_cells(row))])
    heading = f"### {text.escape_markdown(table.title)}\n\n{text.escape_markdown(table.caption)}\n\n"
    return heading + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _format_html_table(table: Table) -> str:
    def format_row(row: RowHeader) -> str:
        cells = "".join(
            f'<td class="{HTML_RANK_CLASSES[cell.rank]}">{text.escape_html(cell.text)}</td>'
            for cell in table.list_cells(row)
        )
        return f"<tr><th>{text.escape_html(row.label)}</th>{cells}</tr>"

    headings = "".join(f"<th>{text.escape_html(name)}</th>" for name in [table.label_header, *table.list_headings()])
    lines = [
        f"<table><caption><b>{text.escape_html(table.title)}</b>: {text.escape_html(table.caption)}</caption>",
        f"<thead><tr>{headings}</tr></thead>",
        *(f"<tbody>{''.join(map(format_row, rows))}</tbody>" for rows in _group_rows([table])),
        "</table>",
    ]
    return "\n".join(lines)


def _group_rows(tables: Sequence[Table]) -> list[list[RowHeader]]:
    """Returns the distinct rows of `tables` by group, both in the order of their first occurrence."""
    rows_by_group: dict[str, list[RowHeader]] = {}
    for row in dict.fromkeys(row for table in tables for row in table.rows):
        rows_by_group.setdefault(row.group, []).append(row)
    return list(rows_by_group.values())


def _split_into_floats(tables: Sequence[Table]) -> list[Sequence[Table]]:
    """Splits `tables` evenly, smaller floats first, so that seven datasets give STENet's Tables I and II."""
    if not tables:
        return []
    float_count = math.ceil(len(tables) / max(MAX_LATEX_COLUMNS // len(tables[0].header), 1))
    bounds = [len(tables) * index // float_count for index in range(float_count + 1)]
    return [tables[start:stop] for start, stop in itertools.pairwise(bounds)]


def _format_latex_float(tables: Sequence[Table], notes: str, symbols: Mapping[str, str]) -> str:
    """Returns a float with `tables` side by side, scaled down to fit the page."""
    row_headings = [tables[0].label_header, *tables[0].detail_header]
    column_count = len(tables[0].header)
    caption = " ".join([*(f"{table.title}: {table.caption}" for table in tables), notes])
    titles = [rf"\multicolumn{{{column_count}}}{{c}}{text.escape_latex(table.title)}" for table in tables]
    column_offsets = [len(row_headings) + index * column_count for index in range(len(tables))]
    headings = [*row_headings, *(name for table in tables for name in table.header)]
    lines = [
        rf"\begin{{table*}}[!htp]\centering\caption{text.escape_latex(caption.strip())}",
        r"\smallskip\setlength{\tabcolsep}{3pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}\toprule",
        _format_latex_row([*[""] * len(row_headings), *titles]),
        "".join(rf"\cmidrule(lr){{{offset + 1}-{offset + column_count}}}" for offset in column_offsets),
        _format_latex_row([symbols.get(name) or text.escape_latex(name) for name in headings]),
    ]
    missing_row = [Cell("-")] * column_count
    for rows in _group_rows(tables):
        lines.append(r"\midrule")
        for row in rows:
            cells = [Cell(row.label), *map(Cell, row.details)]
            cells += [cell for table in tables for cell in table.rows.get(row, missing_row)]
            lines.append(_format_latex_row([LATEX_RANK_COMMANDS[x.rank] + text.escape_latex(x.text) for x in cells]))
    lines += [r"\bottomrule\end{tabular}}", r"\end{table*}"]
    return "\n".join(lines)


def _format_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
