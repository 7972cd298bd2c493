"""Finds a benchmark's split among a user's downloads, whatever their directory names, without unpacking them."""

import contextlib
import dataclasses
import functools
import logging
import posixpath
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from stenet_jax.data import splits
from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.io import discovery, pairing
from stenet_jax.utils.files import Path

DOWNLOADS_URL = "https://github.com/DengPingFan/D3NetBenchmark"
UNSUPPORTED_ARCHIVE_SUFFIXES = (".rar", ".7z", ".tar", ".gz", ".tgz", ".xz", ".bz2")

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The directories of images, depth maps and masks in a download.

    Attributes:
      source: the directory of the downloads, or a ZIP archive in it.
      directories: the path of each role's directory, relative to `source`.
      image_stems: the stems of all images. One directory may mix several benchmarks, as RGBD_for_train does.
    """

    source: Path
    is_archive: bool
    directories: dict[str, str]
    image_stems: set[str]

    def __str__(self) -> str:
        return str(self.source / self.directories["image"])

    @property
    def label(self) -> str:
        """The part of the path that may name the benchmark and the split."""
        return f"{self.source.stem if self.is_archive else ''}/{self.directories['image']}"

    def list_names(self, benchmark: str) -> set[str]:
        return set(filter(re.compile(splits.BENCHMARKS[benchmark].image_name).fullmatch, self.image_stems))


class Downloads:
    """A directory of benchmarks, each as a ZIP archive or unpacked."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def find_split(self, benchmark: str, part: str) -> Layout | None:
        """Returns the layout with the standard image names, or else a test split with a matching directory name.

        A training split must have the standard names, since other published splits contain test images.
        """
        title = splits.BENCHMARKS[benchmark].title
        candidates = []
        for layout in self._layouts:
            if not (names := layout.list_names(benchmark)):
                continue
            if splits.identify_split(names, layout.label) == splits.get_standard_split(benchmark, part):
                return layout
            if splits.find_benchmark_name(layout.label) == benchmark and _parse_part(layout.label, benchmark) == part:
                candidates.append(layout)

        if len(candidates) > 1:
            raise InputError(f"several directories match {title} {part}: {format_truncated_list(candidates)}")
        if candidates and part == "train":
            description = splits.describe_split(candidates[0].list_names(benchmark), title)
            raise InputError(
                f"{candidates[0]} is {description}, so it may contain test images. "
                "To train on it regardless, set data.train to its path"
            )
        return candidates[0] if candidates else None

    def list_unsupported_archives(self) -> list[str]:
        return [path.name for path in self._files if path.suffix.lower() in UNSUPPORTED_ARCHIVE_SUFFIXES]

    @functools.cached_property
    def _files(self) -> list[Path]:
        return sorted((path for path in self.directory.iterdir() if not path.name.startswith(".")), key=str)

    @functools.cached_property
    def _layouts(self) -> list[Layout]:
        layouts = _list_layouts(self.directory, root=self.directory)
        for path in self._files:
            if path.suffix.lower() == ".zip" and not path.is_dir():
                status = path.stat()
                layouts += _list_archive_layouts(path, status.length, status.mtime)
        return layouts


@contextlib.contextmanager
def open_split(layout: Layout, benchmark: str, scratch_directory: Path) -> Iterator[DirectoryDataset]:
    """Yields the examples of `benchmark` in `layout`. An archive is temporarily unpacked in `scratch_directory`."""
    info = splits.BENCHMARKS[benchmark]
    names = layout.list_names(benchmark)
    if not splits.identify_split(names, info.title):
        log.warning("%s is %s", layout, splits.describe_split(names, info.title))
    with contextlib.ExitStack() as stack:
        root = layout.source
        if layout.is_archive:
            scratch_directory.mkdir(parents=True, exist_ok=True)
            root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"{root.name}.", dir=scratch_directory)))
            with _open_archive(layout.source) as archive:
                directories = set(layout.directories.values())
                archive.extractall(root, [x for x in archive.namelist() if posixpath.dirname(x) in directories])
        files = {
            role: pairing.list_images(root / directory).filter_stems(info.image_name)
            for role, directory in layout.directories.items()
        }
        yield DirectoryDataset(info.title, pairing.match_files(files).require_complete())


@functools.cache
def _list_archive_layouts(path: Path, *_version: object) -> list[Layout]:
    """Lists an archive once for all benchmarks. `_version` is its size and modification time."""
    with _open_archive(path) as archive:
        return _list_layouts(path, root=zipfile.Path(archive))


def _list_layouts(source: Path, root: Any) -> list[Layout]:
    """Returns the layouts that have depth below `root`, which is `source` or the `zipfile.Path` of its content."""
    return [
        Layout(
            source=source,
            is_archive=isinstance(root, zipfile.Path),
            directories={role: str(path).removeprefix(str(root)).strip("/") for role, path in directories.items()},
            image_stems=pairing.list_images(directories["image"]).get_stems(),
        )
        for directories in discovery.find_layouts(root)
        if "depth" in directories
    ]


@contextlib.contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is incomplete or damaged ({error}): download it again") from error
    except RuntimeError as error:  # The archive is encrypted, or has a compression method that zipfile lacks.
        raise InputError(f"{path} cannot be unpacked ({error}): unpack it with another program") from error


def _parse_part(label: str, benchmark: str) -> str | None:
    """Returns the last "train" or "test" in `label`. A benchmark without a training split defaults to "test"."""
    if parts := re.findall("train|test", label.lower()):
        return parts[-1]
    return None if splits.get_standard_split(benchmark, "train") else "test"
