"""Times functions on a machine whose speed varies. A function must wait for its own result."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

MIN_SAMPLE_SECONDS = 0.02  # A faster function is repeated within each sample.


class Interval(NamedTuple):
    median: float
    low: float
    high: float


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Returns the mean duration of `repeat_count` consecutive calls."""
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        function()
    return (time.perf_counter() - start_time) / repeat_count


def sample_seconds[K](functions: Mapping[K, Callable[[], object]], round_count: int) -> dict[K, np.ndarray]:
    """Returns each function's duration in each round, after one untimed call.

    Each round calls all functions in a new random order, so that neither a drift in speed nor the cache contents that
    one function leaves favour another.
    """
    keys = list(functions)
    repeat_counts = {key: math.ceil(MIN_SAMPLE_SECONDS / max(measure_seconds(functions[key]), 1e-6)) for key in keys}
    samples = {key: np.empty(round_count) for key in keys}
    rng = np.random.default_rng(0)
    for round_index in range(round_count):
        for key in map(keys.__getitem__, rng.permutation(len(keys))):
            samples[key][round_index] = measure_seconds(functions[key], repeat_counts[key])
    return samples


def estimate_median(samples: np.ndarray) -> Interval:
    """Returns the median, and its 95 % interval by the sign test. For fewer than 6 samples, that is their range."""
    count = len(samples)
    tail_probabilities = np.cumsum([math.comb(count, index) / 2**count for index in range(count)])
    excluded_count = max(int(np.searchsorted(tail_probabilities, 0.025, side="right")) - 1, 0)
    sorted_samples = np.sort(samples).tolist()
    return Interval(float(np.median(samples)), sorted_samples[excluded_count], sorted_samples[-1 - excluded_count])
