"""Column alignment, CSV and escaping. No output format interprets a user's text as markup or as a formula."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence

LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "†": r"\dag{}",
    "±": r"$\pm$",
    **{character: "\\" + character for character in "&%$#_{}"},
}
FORMULA_PREFIXES = ("=", "+", "-", "@")


def format_columns(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Returns `rows` as terminal text. The first `left` columns are left-aligned, and the others right-aligned."""
    rows = [[sanitise_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def align_cell(cell: str, index: int) -> str:
        return cell.ljust(widths[index]) if index < left else cell.rjust(widths[index])

    lines = ("  ".join(align_cell(cell, index) for index, cell in enumerate(row)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Returns `rows` as CSV. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_escape_csv_cell(cell) for cell in row] for row in rows)
    return buffer.getvalue()


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", sanitise_text(text))


def escape_html(text: str) -> str:
    return html.escape(sanitise_text(text))


def escape_latex(text: str) -> str:
    """Returns `text` escaped and in braces. Without them, a leading [ or * is an argument of the last line break."""
    return "{" + "".join(LATEX_ESCAPES.get(character, character) for character in sanitise_text(text)) + "}"


def sanitise_text(text: str) -> str:
    """Replaces control characters, and the surrogates for a file name's undecodable bytes, with question marks."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def _escape_csv_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    prefix = "'" if cell.lstrip().startswith(FORMULA_PREFIXES) else ""
    return prefix + sanitise_text(cell)
