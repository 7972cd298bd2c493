"""The cache of traced programs."""

import time

import jax
import numpy as np
import pytest

from stenet_jax.runtime import compilation_cache
from tests.trace_cache import redirect_trace_cache, set_process_start_time

X = np.arange(3, dtype=np.float32)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    return redirect_trace_cache(monkeypatch, tmp_path)


def scale_with_cache(factor, identity, x=X):
    """Returns `x * factor`, or on a cache hit `x` times the factor of the cached trace."""
    return jax.jit(compilation_cache.wrap_with_trace_cache(lambda x: x * factor, identity))(x).tolist()


def test_trace_is_reused_only_for_same_identity_shapes_and_settings():
    assert scale_with_cache(2, "first") == [0, 2, 4]
    assert scale_with_cache(3, "first") == [0, 2, 4]
    assert scale_with_cache(3, "second") == [0, 3, 6]
    assert scale_with_cache(4, "first", X[:2]) == [0, 4]
    with jax.default_matmul_precision("highest"):
        assert scale_with_cache(5, "first") == [0, 5, 10]


def test_cache_hit_lowers_to_same_program_as_cache_miss(cache_directory):
    def lower_program():
        return jax.jit(compilation_cache.wrap_with_trace_cache(lambda x, unused: 2 * x, "first")).lower(X, X).as_text()

    expected = lower_program()
    assert len(list(cache_directory.iterdir())) == 1
    assert lower_program() == expected


def test_source_change_invalidates_traces(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation_cache, "PACKAGE_DIRECTORY", tmp_path)
    for factor in (2, 3):
        (tmp_path / "layer.py").write_text(f"FACTOR = {factor}")
        assert scale_with_cache(factor, "first")[1] == factor


def test_corrupt_or_unwritable_cache_falls_back_to_tracing(cache_directory):
    scale_with_cache(2, "first")
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert scale_with_cache(3, "first")[1] == 3

    entry.unlink()
    cache_directory.rmdir()
    cache_directory.touch()
    assert scale_with_cache(4, "first")[1] == 4


def test_source_edited_after_process_start_disables_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation_cache, "PACKAGE_DIRECTORY", tmp_path)
    set_process_start_time(monkeypatch, time.time() - 5)
    (tmp_path / "layer.py").write_text("FACTOR = 3")
    assert scale_with_cache(2, "first")[1] == 2

    set_process_start_time(monkeypatch, time.time() + 5)
    assert scale_with_cache(3, "first")[1] == 3
