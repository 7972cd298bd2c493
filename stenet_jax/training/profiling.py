"""Records a profiler trace of a few training steps."""

import contextlib
import os

import jax

from stenet_jax.training.step_metrics import StepMetrics
from stenet_jax.utils.files import Path

PROFILED_STEP_COUNT = 3


class StepProfiler:
    """Traces `PROFILED_STEP_COUNT` steps from `first_step`. Steps start at 1, so 0 disables the trace."""

    def __init__(self, output_directory: Path, first_step: int, step_metrics: StepMetrics) -> None:
        self._output_directory = output_directory
        self._first_step = first_step
        self._last_step = first_step + PROFILED_STEP_COUNT - 1
        self._step_metrics = step_metrics
        self._trace = contextlib.ExitStack()

    def start_if_due(self, step: int) -> None:
        if step == self._first_step:
            self._trace.enter_context(jax.profiler.trace(os.fspath(self._output_directory)))

    def stop_if_due(self, step: int) -> None:
        if step == self._last_step:
            self._step_metrics.wait_for_step()  # Dispatch is asynchronous, and the trace must include the execution.
            self.close()

    def close(self) -> None:
        """Stops and writes the trace, if one is active."""
        self._trace.close()
