"""Measures the parameter count, multiply-accumulates, peak memory and time of modules and networks."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import psutil
from tqdm import tqdm

from stenet_jax import models
from stenet_jax.models import macs
from stenet_jax.models.layers import initialisers
from stenet_jax.models.network import make_abstract_inputs
from stenet_jax.ops import registry
from stenet_jax.ops.selection import select_implementations
from stenet_jax.runtime import hlo_analysis, timing
from stenet_jax.runtime.aot import Target, compile_for_target
from stenet_jax.runtime.devices import use_highest_matmul_precision

PASSES = ("forward", "backward")


class Subject(NamedTuple):
    """A module to measure, with the shapes of its inputs, whose first axis is the batch."""

    module: nn.Module
    inputs: Sequence[jax.ShapeDtypeStruct]
    attention: str = "auto"


class Costs(NamedTuple):
    """The result for a subject.

    Attributes:
      columns: CSV cells. The operations are for one image, and the times and memory are for the batch.
      milliseconds: the time of each pass that was run, in each round.
    """

    columns: dict[str, Any]
    milliseconds: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class CostProfiler:
    """Measures the forward and the backward pass of modules.

    Attributes:
      memory_limit_bytes: a pass that needs more memory is compiled but not run.
      target: a GPU to compile for. If set, no pass runs, and kernel counts and memory traffic replace the times.
    """

    dtype: str = "float32"
    memory_limit_bytes: float = math.inf
    remat: bool = False
    target: Target | None = None
    round_count: int = 10
    passes: Sequence[str] = PASSES

    def describe_settings(self) -> dict[str, Any]:
        """Returns the CSV columns that are equal for all measurements."""
        device = f"{self.target.name} (the compiler's plan)" if self.target else jax.local_devices()[0].device_kind
        return {"device": device, "dtype": self.dtype, "remat": self.remat}

    def make_network_subject(self, model_config: Mapping[str, Any], batch_size: int) -> Subject:
        network = models.build(model_config, self.dtype, self.remat)
        return Subject(network, make_abstract_inputs(network, batch_size))

    def measure_subjects[K: Hashable](self, subjects: Mapping[K, Subject]) -> dict[K, Costs]:
        """Compiles all `subjects`, and then times their passes in interleaved rounds."""
        results: dict[K, Costs] = {}
        runnable_passes: dict[tuple[K, str], Callable[[], object]] = {}
        for key, subject in tqdm(subjects.items(), desc="compiling", leave=False, disable=None):
            columns, functions = self._compile_subject(subject)
            results[key] = Costs(columns, {})
            runnable_passes |= {(key, pass_name): function for pass_name, function in functions.items()}

        for (key, pass_name), seconds in timing.sample_seconds(runnable_passes, self.round_count).items():
            results[key].milliseconds[pass_name] = 1000 * seconds
            results[key].columns.update(describe_times(f"{pass_name}_ms", 1000 * seconds))
            batch_size = subjects[key].inputs[0].shape[0]
            results[key].columns[f"{pass_name}_images_per_second"] = batch_size / float(np.median(seconds))
        return results

    def _compile_subject(self, subject: Subject) -> tuple[dict[str, Any], dict[str, Callable[[], object]]]:
        """Returns the CSV cells with blank times, and a function for each pass that can run."""
        device = self.target.make_devices(1)[0] if self.target else jax.local_devices()[0]
        implementations = select_implementations(device, self.dtype, subject.attention, bool(self.target))
        programs, arguments = make_programs(subject.module, subject.inputs)
        batch_size = subject.inputs[0].shape[0]
        mac_count = macs.count_macs(subject.module.apply, *arguments)
        columns: dict[str, Any] = {
            "params": macs.count_parameters(arguments[0]),
            "macs": mac_count.macs // batch_size,
            "attention_macs": mac_count.attention_macs // batch_size,
            "total_macs": (mac_count.macs + mac_count.attention_macs) // batch_size,
        }
        sharding = jax.sharding.make_single_device_sharding(device)
        abstract_arguments = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
        )
        functions: dict[str, Callable[[], object]] = {}
        for pass_name in self.passes:
            with registry.use_implementations(*implementations), use_highest_matmul_precision(device.platform):
                compiled = compile_for_target(self.target, programs[pass_name].lower(*abstract_arguments))
            costs: dict[str, Any] = {"bytes": hlo_analysis.get_peak_bytes(compiled)}
            if self.target:
                analysis = hlo_analysis.analyse_hlo(compiled.as_text())
                costs |= {"kernels": analysis.kernel_count, "traffic_bytes": analysis.traffic_bytes}
            else:
                costs |= describe_times("ms", None) | {"images_per_second": None}
                if costs["bytes"] <= self.memory_limit_bytes:
                    functions[pass_name] = functools.partial(_run_program, compiled, arguments)
            columns |= {f"{pass_name}_{quantity}": value for quantity, value in costs.items()}
        return columns, functions


def describe_times(column: str, milliseconds: np.ndarray | None) -> dict[str, float | None]:
    """Returns the CSV cells of a median and its interval, which are blank without samples."""
    values = (None, None, None) if milliseconds is None else timing.estimate_median(milliseconds)
    return dict(zip((column, f"{column}_low", f"{column}_high"), values, strict=True))


def make_programs(module: nn.Module, inputs: Sequence[jax.ShapeDtypeStruct]) -> tuple[dict[str, Any], tuple[Any, ...]]:
    """Returns the jitted function of each of `PASSES` for `module`, and their random arguments."""

    def compute_loss(*arguments: Any) -> Any:
        outputs = jax.tree.leaves(module.apply(*arguments))
        return sum(jnp.square(output.astype("float32")).sum() for output in outputs)

    is_network = isinstance(module, models.Network)
    rng = np.random.default_rng(0)
    sample_values = rng.random if is_network else rng.standard_normal
    arrays = [jnp.asarray(sample_values(spec.shape), spec.dtype) for spec in inputs]
    variables = initialisers.init_on_host(module.copy(remat=False), 0, *inputs)
    # Training needs gradients with respect to a module's input features, but not to a network's input images.
    argnums = (0,) if is_network else (0, 1, 2)
    programs = {"forward": jax.jit(module.apply), "backward": jax.jit(jax.grad(compute_loss, argnums))}
    return programs, jax.device_put((variables, *arrays))


def get_free_bytes() -> int:
    """Returns the accelerator's memory limit or, on a CPU, the host's available memory."""
    memory_statistics = jax.local_devices()[0].memory_stats()
    return memory_statistics["bytes_limit"] if memory_statistics else psutil.virtual_memory().available


def _run_program(compiled: Any, arguments: Sequence[Any]) -> None:
    jax.block_until_ready(compiled(*arguments))
