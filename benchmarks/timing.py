"""Timing utilities that give fair comparisons on a machine whose speed varies."""

import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stenet_jax.runtime.timing import measure_seconds
from stenet_jax.utils import text
from stenet_jax.utils.parallel import get_cpu_count

Workload = Callable[[], object]
Table = list[list[object]]

STENET_COMMAND = (sys.executable, "-m", "stenet_jax")
# A child process inherits its parent's peak memory, so a minimal Python process starts the measured command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class CommandCost(NamedTuple):
    seconds: float
    peak_mib: float


def sample_inputs(size: int, batch_size: int) -> list[np.ndarray]:
    """Returns a random batch of RGB images, depth maps and masks, as float32 in [0, 1]."""
    rng = np.random.default_rng(0)
    shape = (batch_size, size, size)
    rgb = rng.random((*shape, 3), np.float32)
    depth = rng.random(shape, np.float32)
    mask = (rng.random(shape) < 0.3).astype(np.float32)
    return [rgb, depth, mask]


def measure_stenet_command(*arguments: object) -> CommandCost:
    """Runs `stenet` with `arguments`, and returns its wall-clock time and peak resident memory."""
    start_time = time.perf_counter()
    stdout = subprocess.check_output([sys.executable, "-c", LAUNCHER_SCRIPT, *STENET_COMMAND, *map(str, arguments)])
    seconds = time.perf_counter() - start_time
    peak_kib = int(stdout.split()[-1])
    return CommandCost(seconds, peak_kib / 1024)


def time_interleaved(workloads: Mapping[str, Workload], rounds: int, warm_up: bool = False) -> dict[str, float]:
    """Returns each workload's median time in seconds. Workloads alternate, so a drift in speed affects all equally.

    With `warm_up`, an untimed call precedes each timed one, to refill the caches and memory that the others used.
    """
    samples: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(rounds):
        for name, workload in workloads.items():
            if warm_up:
                workload()
            samples[name].append(measure_seconds(workload))
    return {name: statistics.median(values) for name, values in samples.items()}


def print_table(title: str, rows: Sequence[Sequence[object]]) -> None:
    cells = [[f"{value:.4g}" if isinstance(value, float) else str(value) for value in row] for row in rows]
    print(f"\n{title} ({get_cpu_count()} cores of {_get_processor_name()})\n{text.format_columns(cells)}", flush=True)


def print_columns(title: str, columns: Mapping[str, Mapping[str, float]]) -> None:
    """Prints a table from `columns`, which maps each column's heading to its values by row name."""
    row_names = next(iter(columns.values()))
    rows: Table = [[name, *(column[name] for column in columns.values())] for name in row_names]
    print_table(title, [["", *columns], *rows])


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())
