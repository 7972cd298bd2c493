"""The caches of traced and compiled programs, with real processes and a trained model."""

import os
import subprocess
import sys

import numpy as np

import stenet_jax
from stenet_jax.models import stenet
from tests import helpers
from tests.trace_cache import redirect_trace_cache

CACHED_PROGRAM = """
import jax
from stenet_jax.runtime.compilation_cache import enable_cache
enable_cache()
jax.jit(abs)(1)
"""


def test_truncated_compiled_program_is_replaced(tmp_path):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run_program():
        command = [sys.executable, "-c", CACHED_PROGRAM]
        process = subprocess.run(command, env=environment, capture_output=True, check=True)
        assert process.stderr == b""
        (entry,) = tmp_path.glob("*-cache")
        return entry

    entry = run_program()
    modification_time = entry.stat().st_mtime_ns
    assert run_program().stat().st_mtime_ns == modification_time
    for size in (0, 100):
        os.truncate(entry, size)
        assert run_program().stat().st_size > 100


def test_python_api_bypasses_trace_cache_so_patched_code_takes_effect(trained_workdir, tmp_path, monkeypatch):
    cache_directory = redirect_trace_cache(monkeypatch, tmp_path)
    rgb = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    original_map = stenet_jax.load(trained_workdir)(rgb)

    monkeypatch.setattr(stenet, "standardise", lambda image: 0 * image + np.ones(3))
    patched_map = stenet_jax.load(trained_workdir)(rgb)
    assert np.abs(patched_map - original_map).max() > 0.01
    assert not cache_directory.exists()


def test_predict_succeeds_with_unwritable_home_directory(trained_workdir, tmp_path):
    directory = helpers.write_dataset(tmp_path, "a")
    cache_prefixes = "XDG_", "JAX_COMPILATION"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(cache_prefixes)}
    environment["HOME"] = os.devnull
    command = [sys.executable, "-m", "stenet_jax", "predict", "RGB/a.png", "depth/a.png"]
    flags = "-o", "cutout.webp", "--effect", "cutout", "--model", trained_workdir

    process = subprocess.run([*command, *flags], cwd=directory, env=environment, capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    assert (directory / "cutout.webp").exists()
