"""Reads a user's CSV file of image attributes: a column `image`, optionally `dataset`, and any others."""

import collections
import csv
import io
import logging
from collections.abc import Iterator

from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.evaluation.image_selection import ImageIndex, match_dataset_name, normalise_spelling
from stenet_jax.utils.files import Path

DELIMITERS = ",;\t"
MAX_VALUE_COUNT = 50  # in a column, since each value becomes a row of a table

Attributes = dict[str, dict[str, dict[str, str]]]  # {dataset name: {attribute: {image name: value}}}

log = logging.getLogger(__name__)


def read_attributes(path: Path, image_index: ImageIndex) -> Attributes:
    """Returns the non-empty values. Rows of other datasets are skipped, and an unknown image is an error."""
    attributes: Attributes = collections.defaultdict(lambda: collections.defaultdict(dict))
    spellings: dict[tuple[str, str], str] = {}
    skipped_datasets = set()
    for line_number, row in _iterate_rows(path):
        try:
            image_text = row.pop("image")
            dataset_text = row.pop("dataset", "")
            dataset_name = match_dataset_name(dataset_text, image_index.dataset_names)
            if dataset_text and not dataset_name:
                skipped_datasets.add(dataset_text)
                continue
            dataset_name, name = image_index.find_image(image_text, dataset_name)
            for attribute, text in row.items():
                if text:
                    value = spellings.setdefault((attribute, normalise_spelling(text)), text)
                    if attributes[dataset_name][attribute].setdefault(name, value) != value:
                        raise InputError(f"an earlier line has another {attribute} for the image {image_text!r}")
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error

    if skipped_datasets:
        log.warning(
            "%s: skipped the rows of other datasets: %s", path, format_truncated_list(sorted(skipped_datasets), 3)
        )
    if not attributes:
        raise InputError(f"{path} has no attribute for an image of {', '.join(image_index.dataset_names)}")
    for attribute, count in collections.Counter(attribute for attribute, _ in spellings).items():
        if count > MAX_VALUE_COUNT:
            raise InputError(
                f"{path}: the column {attribute!r} has {count} values: group them into {MAX_VALUE_COUNT} or remove it"
            )
    return attributes


def _iterate_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the line number and {heading: cell} of each non-empty row below the header."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
        rows, header = _find_header(text)
        named_headings = list(filter(None, header))
        if len(set(named_headings)) < len(named_headings):
            raise ValueError(f"its header {', '.join(named_headings)} repeats a column")
        for line_number, cells in rows:
            cells += [""] * (len(header) - len(cells))
            row = {heading: cell for heading, cell in zip(header, cells, strict=False) if heading}
            if sum(map(bool, cells)) > sum(map(bool, row.values())):
                raise ValueError(f"line {line_number} has a value in a column without a heading")
            if any(cells):
                yield line_number, row
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error


def _find_header(text: str) -> tuple[Iterator[tuple[int, list[str]]], list[str]]:
    """Returns the rows after the first one that has the cell "image" and another, and that row in lower case."""
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader)
        for _, cells in rows:
            header = [cell.lower() for cell in cells]
            if "image" in header and len(header) > 1:
                return rows, header
    raise ValueError("it needs a header with the column image, and a column for each attribute")
