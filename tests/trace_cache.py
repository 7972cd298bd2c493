"""Isolates the cache of traced programs for one test."""

import time
import types

from stenet_jax.runtime import compilation_cache


def set_process_start_time(monkeypatch, timestamp):
    process = types.SimpleNamespace(create_time=lambda: timestamp)
    monkeypatch.setattr(compilation_cache.psutil, "Process", lambda: process)


def redirect_trace_cache(monkeypatch, root):
    """Returns the new directory of the traces. JAX opens its own cache once in a process, so that one stays."""
    monkeypatch.setattr(compilation_cache, "Path", lambda _, *parts: root.joinpath(*parts))
    set_process_start_time(monkeypatch, time.time() + 100)
    return root / "traced"
