"""Averages the metrics and measures the throughput of training steps."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

from stenet_jax.errors import InputError


class DivergedError(InputError):
    """The loss or its gradient is not finite."""


class StepMetrics:
    """Averages over an interval of steps. It reads each step's metrics one step late, so the devices never idle."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._pending: tuple[int, dict[str, Any]] | None = None
        self.start_interval()

    def start_interval(self) -> None:
        self._rows: list[dict[str, float]] = []
        self._start_time = time.perf_counter()
        self._input_wait_seconds = 0.0

    @contextlib.contextmanager
    def measure_input_wait(self) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self._input_wait_seconds += time.perf_counter() - start_time

    def add_step(self, step: int, metrics: dict[str, Any]) -> None:
        """Waits for the previous step, and stores the device arrays `metrics` without reading them."""
        self.wait_for_step()
        self._pending = step, metrics

    def wait_for_step(self) -> None:
        """Waits for the pending step. Raises `DivergedError` if one of its metrics is not finite."""
        if self._pending is None:
            return
        step, device_metrics = self._pending
        row = {name: float(value) for name, value in device_metrics.items()}
        self._pending = None
        if not all(map(math.isfinite, row.values())):
            raise DivergedError(
                f"at step {step} the loss is {row['loss']} and the gradient norm is {row['gradient_norm']}; "
                "this step was not saved. Decrease optimiser.learning_rate or set optimiser.clip_norm, in a new run"
            )
        self._rows.append(row)

    def summarise_interval(self) -> dict[str, float]:
        """Returns the mean of each metric, the throughput and the mean input wait since `start_interval`."""
        self.wait_for_step()
        step_count = len(self._rows)
        elapsed_seconds = time.perf_counter() - self._start_time
        means = {name: sum(row[name] for row in self._rows) / step_count for name in self._rows[0]}
        return means | {
            "images_per_second": step_count * self._batch_size / elapsed_seconds,
            "input_wait_seconds": self._input_wait_seconds / step_count,
        }
