"""Operations on paths that are either local or on object storage."""

import contextlib
import hashlib
import io
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import IO, TypeAlias

from etils import epath

# Access gs:// through gcsfs. Otherwise epath imports TensorFlow wherever it is installed.
os.environ.setdefault("EPATH_USE_TF", "0")

Path: TypeAlias = epath.Path  # noqa: UP040  A `type` alias could not be called.
PathLike = str | os.PathLike[str]
Content = bytes | str | IO[bytes]

COPY_BUFFER_BYTES = 2**22


def is_remote(path: Path) -> bool:
    return "://" in os.fspath(path)


def make_safe_filename(text: str) -> str:
    """Returns `text` if it is a safe file name, or else its safe characters followed by a digest."""
    safe_text = re.sub(r"[^\w.=+-]+", "_", text, flags=re.ASCII).strip("._")[:80]
    if text and safe_text == text:
        return text
    digest = hashlib.sha256(os.fsencode(text)).hexdigest()[:6]
    return f"{safe_text}_{digest}"


def resolve_path(path: Path) -> str:
    """Returns the canonical form of a local `path`, or the URL of a remote one."""
    return os.fspath(path) if is_remote(path) else os.path.realpath(path)


@contextlib.contextmanager
def open_local_copy(path: Path) -> Iterator[str]:
    """Yields `path`, or a temporary copy, for libraries that open only local files with printable names."""
    if not is_remote(path) and os.fspath(path).isprintable():
        yield os.fspath(path)
        return
    with tempfile.NamedTemporaryFile(suffix=path.suffix) as temporary_file, path.open("rb") as file:
        shutil.copyfileobj(file, temporary_file)
        temporary_file.flush()
        yield temporary_file.name


@contextlib.contextmanager
def open_anonymous_file(path: Path) -> Iterator[IO[bytes]]:
    """Yields a temporary file on the disk of `path`. It has no name, so even a killed process leaves nothing behind."""
    directory = None if is_remote(path) else next(parent for parent in path.resolve().parents if parent.exists())
    with tempfile.TemporaryFile(dir=directory) as file:
        yield file


def open_content(content: Content) -> IO[bytes]:
    """Returns `content` as a binary file at its start."""
    if isinstance(content, bytes | str):
        return io.BytesIO(content.encode() if isinstance(content, str) else content)
    content.seek(0)
    return content


def write_atomically(path: Path, content: Content) -> None:
    """Writes a file so that a reader gets either the old content or the new, never a partial file."""

    def copy_content(target: Path) -> None:
        with target.open("wb") as file:
            shutil.copyfileobj(open_content(content), file, COPY_BUFFER_BYTES)

    path.parent.mkdir(parents=True, exist_ok=True)
    if is_remote(path):  # Writes to object storage are atomic.
        copy_content(path)
        return
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        copy_content(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)
