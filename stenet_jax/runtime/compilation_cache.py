"""Caches traced and compiled programs on disk."""

import contextlib
import hashlib
import os
import pathlib
import time
from collections.abc import Callable
from typing import Any

import filelock
import flax
import jax
import platformdirs
import psutil

from stenet_jax.utils.files import Path, is_remote, write_atomically

PACKAGE_DIRECTORY = pathlib.Path(__file__).parents[1]
MAX_CACHE_BYTES = 2 * 2**30
DIGEST_BYTES = hashlib.sha256().digest_size


def enable_cache() -> None:
    """Enables JAX's persistent cache, in the user's cache directory unless another directory is already set.

    A multi-process run is left unchanged. Its processes would wait for the cache's lock, and autotuning can deadlock
    if only some of them have a cache hit.
    """
    if jax.distributed.is_initialized():
        return
    if jax.config.values["jax_compilation_cache_dir"] is None:
        _set_default_cache_directory()
    directory = _get_cache_directory()
    if directory and not is_remote(Path(directory)):
        with contextlib.suppress(OSError):  # Skip a missing, read-only or locked cache.
            delete_damaged_entries(pathlib.Path(directory))


def delete_damaged_entries(directory: pathlib.Path) -> None:
    """Deletes the entries of JAX's cache in `directory` that do not decompress. Each is verified once.

    JAX neither writes an entry atomically nor replaces one, so a truncated entry would be compiled in every run.
    """
    from jax._src.compilation_cache import decompress_executable  # The codec depends on the Python version.

    marker = directory / ".verified"
    verified_time = marker.stat().st_mtime_ns if marker.exists() else 0
    scan_time = time.time_ns() - 2 * 10**9  # File systems round modification times, by up to 2 s.
    entries = [path for path in directory.glob("*-cache") if path.stat().st_mtime_ns > verified_time]
    if not entries:
        return
    with filelock.FileLock(directory / ".lockfile", timeout=1):  # JAX holds this lock while it writes.
        for path in entries:
            content = path.read_bytes()
            try:
                is_damaged = not decompress_executable(content)
            except Exception:  # Each codec has its own error type.
                is_damaged = True
            if is_damaged:
                path.unlink()
    marker.touch()
    os.utime(marker, ns=(scan_time, scan_time))


def wrap_with_trace_cache(function: Callable[..., Any], identity: str) -> Callable[..., Any]:
    """Returns `function`, for `jit`, with its trace cached on disk. Tracing is slower than loading a program.

    This is safe only if the process has run no code but this package's unmodified source files. `identity` must
    describe everything else that `function` depends on, apart from its arguments.
    """

    def call_cached_trace(*arguments: Any) -> Any:
        source_digest = _compute_source_digest()
        directory = _get_cache_directory()
        if not (source_digest and directory):
            return function(*arguments)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        cache_key = repr((identity, shapes, jax.config.values, jax.default_backend()))
        path = Path(directory, "traced", hashlib.sha256(cache_key.encode()).hexdigest())
        trace = _read_trace(path, source_digest)
        if trace is None:
            trace = bytes(jax.export.export(jax.jit(function))(*shapes).serialize())
            _write_trace(path, source_digest, trace)
        # A new trace is deserialised too. Otherwise the next process would get a different program and recompile.
        return jax.export.deserialize(bytearray(trace)).call(*arguments)

    return call_cached_trace


def _set_default_cache_directory() -> None:
    directory = platformdirs.user_cache_path("stenet-jax") / "compiled"
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    if os.access(directory, os.W_OK):  # A container may have no writable home directory.
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)


def _get_cache_directory() -> str | None:
    """Returns the directory of JAX's persistent cache, or None if the cache is disabled."""
    settings = jax.config.values
    return settings["jax_compilation_cache_dir"] if settings["jax_enable_compilation_cache"] else None


def _read_trace(path: Path, source_digest: bytes) -> bytes | None:
    """Returns the serialised trace, or None if it is missing, damaged or from other source code."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    trace = content[DIGEST_BYTES:]
    return trace if hashlib.sha256(source_digest + trace).digest() == content[:DIGEST_BYTES] else None


def _write_trace(path: Path, source_digest: bytes, trace: bytes) -> None:
    with contextlib.suppress(OSError):  # If the cache is not writable, the next process traces again.
        write_atomically(path, hashlib.sha256(source_digest + trace).digest() + trace)


def _compute_source_digest() -> bytes | None:
    """Returns a digest of the package's source files, or None if one has changed since this process started."""
    digest = hashlib.sha256(f"{jax.__version__} {flax.__version__}".encode())
    process_start_time = psutil.Process().create_time() - 1  # The operating system rounds it, by up to 1 s.
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
        if path.stat().st_ctime > process_start_time:
            return None
    return digest.digest()
