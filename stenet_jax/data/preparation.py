"""Locates prepared benchmarks, and checks that the others can be prepared. It does not import TensorFlow."""

import json
import os
from collections.abc import Iterable

from stenet_jax.data import downloads, splits
from stenet_jax.errors import InputError
from stenet_jax.utils.files import Path

VERSION = "1.0.0"
COMPLETION_MARKER = "dataset_info.json"  # Copied last, so it marks a copy as complete.
MANUAL_DIRECTORY_FLAGS = "--config.data.manual_dir for training, or --manual-dir for other commands"


def get_data_directory(tfds_dir: str) -> Path:
    """Returns `tfds_dir`, or if it is empty the default of TFDS."""
    return Path(tfds_dir or os.environ.get("TFDS_DATA_DIR") or os.path.expanduser("~/tensorflow_datasets"))


def get_dataset_name(benchmark: str) -> str:
    """Returns the name of a benchmark's TFDS dataset. The prefix avoids the names of TFDS's own datasets."""
    return "stenet_nju2_k" if benchmark == "nju2k" else f"stenet_{benchmark}"  # These are stored directory names.


def select_dataset_name(benchmark: str, part: str, data_directory: Path) -> str:
    """Returns the name of the TFDS dataset that has `part`, or will have it.

    A prepared dataset is never rebuilt, since other jobs may be reading it. A split whose download arrives later
    therefore becomes a separate dataset.
    """
    name = get_dataset_name(benchmark)
    prepared_parts = list_prepared_parts(name, data_directory)
    return f"{name}_{part}" if prepared_parts and part not in prepared_parts else name


def list_prepared_parts(dataset_name: str, data_directory: Path) -> list[str]:
    path = data_directory / dataset_name / VERSION / COMPLETION_MARKER
    return [split["name"] for split in json.loads(path.read_bytes())["splits"]] if path.exists() else []


def check_available(requests: Iterable[tuple[str, str]], manual_dir: str, tfds_dir: str) -> None:
    """Raises one error that names each (benchmark, part) in `requests` that is neither prepared nor downloaded."""
    data_directory = get_data_directory(tfds_dir)
    downloaded = downloads.Downloads(Path(manual_dir)) if manual_dir and Path(manual_dir).is_dir() else None
    missing_titles = []
    problems = []
    for benchmark, part in dict.fromkeys(requests):
        if part in list_prepared_parts(select_dataset_name(benchmark, part, data_directory), data_directory):
            continue
        try:
            if not (downloaded and downloaded.find_split(benchmark, part)):
                missing_titles.append(f"{splits.BENCHMARKS[benchmark].title} {part}")
        except InputError as error:
            problems.append(str(error))
    if missing_titles:
        problems.insert(0, _describe_missing_splits(missing_titles, manual_dir, downloaded))
    if problems:
        raise InputError("; ".join(dict.fromkeys(problems)))


def _describe_missing_splits(titles: list[str], manual_dir: str, downloaded: downloads.Downloads | None) -> str:
    message = f"missing {', '.join(titles)}: download from the links at {downloads.DOWNLOADS_URL}"
    if downloaded is None:
        cause = f" ({manual_dir} is not a directory)" if manual_dir else ""
        return f"{message}, and pass the directory as {MANUAL_DIRECTORY_FLAGS}{cause}"
    if archive_names := downloaded.list_unsupported_archives():
        return f"{message} into {manual_dir}, or unpack {', '.join(archive_names)}, since only ZIP archives are read"
    return f"{message} into {manual_dir}"
