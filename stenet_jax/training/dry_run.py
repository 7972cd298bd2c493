"""Estimates the resources that a config needs, without reading data or training."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import jax
from ml_collections import ConfigDict

from stenet_jax.models.macs import count_parameters
from stenet_jax.ops import cudnn
from stenet_jax.runtime import aot, devices, hlo_analysis
from stenet_jax.training import factory, sharding

USABLE_MEMORY_FRACTION = 0.75  # The fraction of a GPU's memory that JAX allocates by default.


class DryRun:
    """The compiler's estimates for the training step, on the available devices or on `device_count` of `target`."""

    def __init__(self, config: ConfigDict, target: aot.Target | None = None, device_count: int | None = None) -> None:
        self._config = config
        self._target = target
        self._mesh = sharding.make_mesh(target.make_devices(device_count or 1) if target else None)
        self._trainer = factory.make_trainer(config, config.steps or 1, self._mesh, compile_only=bool(target))

    @functools.cached_property
    def compiled(self) -> Any:
        """The compiled step for the largest input size."""
        largest_size = max(factory.get_input_sizes(self._config))
        return aot.compile_for_target(self._target, self._trainer.lower_step(self._config.batch, largest_size))

    @functools.cached_property
    def available_bytes(self) -> int | None:
        """The memory that JAX may use on each device, or None on a CPU."""
        if self._target:
            return int(USABLE_MEMORY_FRACTION * (self._target.memory_mib << 20))
        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")

    @property
    def fits_in_memory(self) -> bool:
        return self.available_bytes is None or hlo_analysis.get_peak_bytes(self.compiled) <= self.available_bytes

    def iterate_report_lines(self) -> Iterator[str]:
        """Yields the report. The step is compiled only when a line needs it, so the first lines appear at once."""
        yield from self._describe_setup()
        yield from self._describe_parameter_sharding()
        yield from self._describe_memory()
        if sharding.get_platform(self._mesh) == "gpu":
            yield from self._describe_kernels()

    def _describe_setup(self) -> Iterator[str]:
        config = self._config
        yield f"parameters: {count_parameters(self._trainer.abstract_state['variables']):,}"
        if self._target:
            yield f"devices: {self._mesh.size} x {self._target.name}"
        else:
            yield f"devices: {devices.describe_devices(self._mesh.devices)}"
        device_batch_size = config.batch // self._mesh.size
        microbatch_size = device_batch_size // config.accumulate
        yield f"batch: {config.batch}, which is {device_batch_size} for each device, {microbatch_size} at a time"
        yield f"sharding: {'fully sharded' if config.fully_sharded else 'data parallel'}"
        uses_cudnn = set(cudnn.IMPLEMENTATIONS) <= set(self._trainer.implementations)
        yield f"attention: {'cuDNN' if uses_cudnn else 'plain'}"

    def _describe_parameter_sharding(self) -> Iterator[str]:
        parameter_counts: collections.Counter[str] = collections.Counter()
        for leaf in jax.tree.leaves(self._trainer.abstract_state["variables"]["params"]):
            spec = leaf.sharding.spec
            label = f"split on axis {sharding.get_split_axis(spec)}" if spec else "copied to every device"
            parameter_counts[label] += leaf.size
        for label, count in sorted(parameter_counts.items()):
            yield f"  {label}: {count:,} parameters"

    def _describe_memory(self) -> Iterator[str]:
        state = self._trainer.abstract_state
        weight_bytes = sharding.get_bytes_per_device(state["variables"])
        yield "memory for each device, by the compiler's plan:"
        yield f"  weights: {_format_mebibytes(weight_bytes)}"
        yield f"  optimiser: {_format_mebibytes(sharding.get_bytes_per_device(state) - weight_bytes)}"
        yield f"  activations and gradients: {_format_mebibytes(self.compiled.memory_analysis().temp_size_in_bytes)}"
        if self.available_bytes:
            peak = _format_mebibytes(hlo_analysis.get_peak_bytes(self.compiled))
            result = "it fits" if self.fits_in_memory else "it does not fit; set accumulate, remat or fully_sharded"
            yield f"  in all: {peak} of {_format_mebibytes(self.available_bytes)}, so {result}"

    def _describe_kernels(self) -> Iterator[str]:
        statistics = hlo_analysis.analyse_hlo(self.compiled.as_text())
        collectives = ", ".join(f"{count} {kind}" for kind, count in statistics.collectives.items())
        yield "each step on each device, by the compiler's plan:"
        yield f"  kernels: {statistics.kernel_count:,}"
        yield f"  memory traffic: {statistics.traffic_bytes / 1e9:.1f} GB"
        yield f"  collectives: {collectives or 'none'}"


def _format_mebibytes(byte_count: int) -> str:
    return f"{byte_count / 2**20:,.1f} MiB"
