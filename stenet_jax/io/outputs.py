"""The overwrite rule: a file is replaced only if it is unedited and came from the same source, or with --overwrite.

Each output has a provenance record in the hidden subdirectory `.stenet` beside it, with digests of its source and its
content. A record for each file needs no shared index, so hosts can write to one directory on object storage.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import filelock

from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.io.formats import PNG_SIGNATURE
from stenet_jax.utils.files import Content, Path, is_remote, open_content, resolve_path, write_atomically

RECORD_DIRECTORY = ".stenet"
DIGEST_LENGTH = 32
PNG_END_CHUNK = b"IEND\xaeB`\x82"

# {role: path or setting}. A source may replace the outputs of another if it has all of that one's entries.
Source = Mapping[str, object]


class ProvenanceRecord(NamedTuple):
    """Where an output came from. All values are digests, so a record discloses no path.

    Attributes:
      source: for each entry of the source, the digests that identify its value.
      contents: the digest of the output, then that of the output it replaces, in case the write is interrupted.
      fingerprint: the digest of everything that the content depends on, if the command can skip finished outputs.
    """

    source: dict[str, list[str]]
    contents: list[str]
    fingerprint: str


class OutputWriter:
    """Writes the files of one command. They are checked before the work that fills them, and again at each write.

    Args:
      paths: the files to write.
      source: what they are made from, or a function that returns this for each path.
      overwrite: whether to replace files of other sources, and edited ones.
      inputs: files that are never replaced, even with `overwrite`.
    """

    def __init__(
        self,
        paths: Iterable[Path],
        source: Source | Callable[[Path], Source],
        overwrite: bool,
        inputs: Iterable[Path] = (),
    ) -> None:
        self._get_source = source if callable(source) else lambda path: source
        self._overwrite = overwrite
        paths = list(paths)
        for directory in {parent for path in paths for parent in path.parents[:2]}:
            if not is_remote(directory) and os.path.isfile(directory):
                raise InputError(f"{directory} is a file: specify a directory")
        existing_paths = [path for path in paths if path.exists()]
        check_not_inputs(existing_paths, inputs)
        if directories := [path for path in existing_paths if path.is_dir()]:
            raise InputError(f"{directories[0]} is a directory: specify a file name")
        if not overwrite:
            protected_paths = [
                path for path in existing_paths if not self._is_replaceable(path, compute_file_digest(path))
            ]
            if protected_paths:
                raise _make_overwrite_error(protected_paths)

    def write(self, path: Path, content: Content, fingerprint: str = "") -> None:
        """Writes `content` atomically. Raises if an editor or another command has written `path` meanwhile."""
        source = self._compute_source_digests(path)
        contents = [_compute_stream_digest(open_content(content))]
        with _lock_directory(path.parent):
            if not self._overwrite and path.exists():
                contents.append(compute_file_digest(path))
                if not self._is_replaceable(path, contents[-1]):
                    raise _make_overwrite_error([path])
            record = ProvenanceRecord(source, contents, fingerprint)
            write_atomically(_get_record_path(path), json.dumps(record._asdict()))
            write_atomically(path, content)

    def reuse_output(self, path: Path, fingerprint: str) -> bool:
        """Returns whether `path` was written with `fingerprint` and is unchanged, so that it needs no new write."""
        record = read_record(path)
        if record is None or record.fingerprint != fingerprint or not path.exists():
            return False
        if record.contents[0] != compute_file_digest(path):
            return False
        source = self._compute_source_digests(path)
        if source != record.source:  # An input has moved.
            write_atomically(_get_record_path(path), json.dumps(record._replace(source=source)._asdict()))
        return True

    def _compute_source_digests(self, path: Path) -> dict[str, list[str]]:
        return {
            _compute_digest(role): list(_iterate_identities(value, path.parent))
            for role, value in self._get_source(path).items()
        }

    def _is_replaceable(self, path: Path, digest: str) -> bool:
        """`digest` is that of the file's present content."""
        if digest == _compute_digest(b""):
            return True
        record = read_record(path)
        if record is None or not (digest in record.contents or _is_truncated_png(path)):
            return False
        source = {_compute_digest(role): value for role, value in self._get_source(path).items()}
        return all(
            role in source
            and any(identity in identities for identity in _iterate_identities(source[role], path.parent))
            for role, identities in record.source.items()
        )


def read_record(path: Path) -> ProvenanceRecord | None:
    """Returns the provenance record of the output `path`, or None if that is missing or damaged."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return ProvenanceRecord(**json.loads(_get_record_path(path).read_bytes()))
    return None


def check_not_existing(output: Path, overwrite: bool) -> None:
    """Raises if `output`, a model or a dataset, exists and is not an empty directory, unless `overwrite` is set."""
    if not overwrite and output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} already exists: choose a new path, or pass --overwrite")


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raises if an output is one of the inputs, under any name or link."""
    if existing := {_get_file_id(path): path for path in outputs if path.exists()}:
        for file_id in map(_get_file_id, inputs):
            if file_id in existing:
                raise InputError(f"{existing[file_id]} is one of the inputs: choose another output path")


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return _compute_stream_digest(file)


def _compute_stream_digest(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def _is_truncated_png(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PNG_SIGNATURE)) == PNG_SIGNATURE and PNG_END_CHUNK not in file.read()


def _make_overwrite_error(protected_paths: list[Path]) -> InputError:
    return InputError(
        f"{format_truncated_list(protected_paths, 2)} would be replaced, and did not come from these inputs "
        "or has been edited: choose another path, or pass --overwrite"
    )


def _iterate_identities(value: object, output_directory: Path) -> Iterator[str]:
    """Yields digests of which any identifies `value`, cheapest first.

    A path is identified by its location, by its location relative to the output, and by its content if it is a file.
    """
    if not isinstance(value, os.PathLike):
        yield _compute_digest(ascii(value))
        return
    path = Path(value)
    yield _compute_digest(resolve_path(path))
    yield _compute_digest(os.path.relpath(resolve_path(path), resolve_path(output_directory)))
    if path.exists() and not path.is_dir():
        yield compute_file_digest(path)


def _lock_directory(directory: Path) -> contextlib.AbstractContextManager[Any]:
    if is_remote(directory):  # Object storage has no locks.
        return contextlib.nullcontext()
    (directory / RECORD_DIRECTORY).mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(directory / RECORD_DIRECTORY / "lock", poll_interval=0.002)


def _get_record_path(path: Path) -> Path:
    return path.parent / RECORD_DIRECTORY / f"{_compute_digest(path.name)}.json"


def _compute_digest(content: bytes | str) -> str:
    return hashlib.sha256(os.fsencode(content)).hexdigest()[:DIGEST_LENGTH]


def _get_file_id(path: Path) -> object:
    if is_remote(path) or not path.exists():
        return os.fspath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino
