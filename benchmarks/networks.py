"""Times inference and training against PyTorch and ONNX Runtime, on the available CPU or GPU.

Each implementation runs in its own process, which isolates its peak memory and its time to the first result.
"""

import argparse
import dataclasses
import itertools
import multiprocessing
import os
import resource
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from benchmarks import timing
from benchmarks.timing import Workload

DEFAULT_IMPLEMENTATIONS = (
    "ours-float32",
    "ours-bfloat16",
    "torch-float32",
    "torch-bfloat16",
    "torch-compile",
    "torch-compile-bfloat16",
    "onnx",
)
CUDA_GRAPHS_IMPLEMENTATION = "torch-compile-graphs-bfloat16"  # Not a default, because it needs a GPU.
TASKS = ("inference", "training")
WORKER_ENVIRONMENT = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# The (m, k, n) of the matmuls that measure a device's peak throughput.
CPU_MATMUL_SHAPES = [(576, 512, 2048), (2304, 256, 1024), (2048, 2048, 2048)]
ACCELERATOR_MATMUL_SHAPES = [(8192, 8192, 8192)]


@dataclasses.dataclass(frozen=True)
class Case:
    """The computation that every implementation runs."""

    model_config: dict[str, Any]
    task: str
    batch_size: int

    @property
    def is_training(self) -> bool:
        return self.task == "training"


class MatmulWorkload(NamedTuple):
    workload: Workload
    mac_count: int


class Worker:
    """A subprocess that runs `case` with one implementation, once at start-up and then once for each request."""

    def __init__(self, implementation: str, case: Case, timeout_seconds: float) -> None:
        """Waits for the first result. `peak_mib` is None if the subprocess fails or times out."""
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=serve_requests, args=(child_connection, implementation, case))
        start_time = time.perf_counter()
        self._process.start()
        child_connection.close()
        try:
            self.peak_mib = self._connection.recv() if self._connection.poll(timeout_seconds) else None
        except EOFError:
            self.peak_mib = None
        self.first_result_seconds = time.perf_counter() - start_time

    def run_step(self) -> None:
        self._connection.send(None)
        self.peak_mib = self._connection.recv()

    def kill_process(self) -> None:
        self._process.kill()


def get_dtype(implementation: str) -> str:
    return "bfloat16" if "bfloat16" in implementation else "float32"


def make_jax_workload(implementation: str, case: Case, inputs: list[np.ndarray]) -> Workload:
    import jax

    from benchmarks import programs
    from stenet_jax import models
    from stenet_jax.ops.selection import select_implementations

    dtype = get_dtype(implementation)
    network = models.build(case.model_config, dtype)
    make_step = programs.STEP_FACTORIES[case.task]
    return make_step(network, inputs, select_implementations(jax.devices()[0], dtype))


def make_torch_workload(implementation: str, case: Case, inputs: list[np.ndarray]) -> Workload:
    import torch

    from benchmarks import torch_reference
    from stenet_jax import models

    device = "cuda" if torch.cuda.is_available() else "cpu"
    module = torch_reference.build_network(models.build(case.model_config)).to(device)
    function = module.compute_loss if case.is_training else module.predict_saliency
    if "compile" in implementation:
        mode = "reduce-overhead" if implementation == CUDA_GRAPHS_IMPLEMENTATION else None
        function = torch.compile(function, mode=mode)
    torch.backends.cudnn.benchmark = True
    # As in the JAX workloads, a training batch is already on the device, and inference inputs are on the host.
    if case.is_training:
        tensors = [torch.from_numpy(array).to(device) for array in inputs]
    else:
        tensors = [torch.from_numpy(array) for array in inputs[:2]]
    optimiser = torch.optim.Adam(module.parameters(), lr=5e-5, fused=True)
    is_bfloat16 = get_dtype(implementation) == "bfloat16"

    def run_step() -> None:
        with torch.set_grad_enabled(case.is_training), torch.autocast(device, torch.bfloat16, enabled=is_bfloat16):
            result = function(*(tensor.to(device) for tensor in tensors))
        if case.is_training:
            result.backward()
            optimiser.step()
            optimiser.zero_grad()
        result.cpu()  # Waits for the device.

    return run_step


def make_onnx_workload(case: Case, inputs: list[np.ndarray]) -> Workload:
    """Returns inference in ONNX Runtime, with an export of the PyTorch reference."""
    import onnxruntime
    import torch

    from benchmarks import torch_reference
    from stenet_jax import models

    class SaliencyModule(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = torch_reference.build_network(models.build(case.model_config))

        def forward(self, rgb: torch.Tensor, depth: torch.Tensor) -> torch.Tensor:
            return self.network.predict_saliency(rgb, depth)

    feed = {"rgb": inputs[0], "depth": inputs[1]}
    example_inputs = tuple(torch.tensor(array) for array in feed.values())
    providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/model.onnx"
        torch.onnx.export(SaliencyModule().eval(), example_inputs, path, input_names=list(feed), verbose=False)
        session = onnxruntime.InferenceSession(path, providers=providers)
    return lambda: session.run(None, feed)


def make_workload(implementation: str, case: Case) -> Workload:
    inputs = timing.sample_inputs(case.model_config["size"], case.batch_size)
    if implementation.startswith("ours"):
        return make_jax_workload(implementation, case, inputs)
    if implementation == "onnx":
        return make_onnx_workload(case, inputs)
    return make_torch_workload(implementation, case, inputs)


def serve_requests(connection: Connection, implementation: str, case: Case) -> None:
    """Runs in a `Worker`'s subprocess, and sends the peak memory in MiB after each step."""
    os.environ |= WORKER_ENVIRONMENT
    workload = make_workload(implementation, case)
    while True:
        workload()
        connection.send(get_peak_mib(implementation))
        connection.recv()


def get_peak_mib(implementation: str) -> int:
    """Returns the peak device memory if the framework reports it, and otherwise the peak resident memory."""
    device_bytes = 0
    if implementation.startswith("ours"):
        import jax

        device_bytes = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    elif implementation.startswith("torch"):
        import torch

        if torch.cuda.is_available():
            device_bytes = torch.cuda.max_memory_allocated()
    resident_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return device_bytes // 2**20 or resident_kib // 2**10


def make_matmul_workload(dtype: str) -> MatmulWorkload:
    """Returns a series of matmuls, of the shape at which the device has the highest throughput."""
    import jax

    from stenet_jax.models import layers

    matmul = jax.jit(lambda lhs, rhs: layers.einsum("ij,jk->ik", lhs, rhs))

    def make_candidate(m: int, k: int, n: int) -> MatmulWorkload:
        lhs = jax.numpy.ones((m, k), dtype)
        rhs = jax.numpy.ones((k, n), dtype)
        repeat_count = max(2**35 // (m * k * n), 4)

        def run_matmuls() -> None:
            for _ in range(repeat_count):
                matmul(lhs, rhs).block_until_ready()

        matmul(lhs, rhs)  # Compiles it before it is timed.
        return MatmulWorkload(run_matmuls, repeat_count * m * k * n)

    shapes = CPU_MATMUL_SHAPES if jax.default_backend() == "cpu" else ACCELERATOR_MATMUL_SHAPES
    candidates = [make_candidate(*shape) for shape in shapes]
    return max(candidates, key=lambda candidate: candidate.mac_count / timing.measure_seconds(candidate.workload))


def count_step_macs(case: Case) -> int:
    """Returns the multiply-accumulates of one step. A backward pass counts as two forward passes."""
    from stenet_jax import models
    from stenet_jax.models import macs

    cost = macs.describe_cost(models.build(case.model_config))
    pass_count = 3 if case.is_training else 1
    return case.batch_size * (cost["macs"] + cost["attention_macs"]) * pass_count


def compare_implementations(preset: str, task: str, batch_size: int, options: argparse.Namespace) -> None:
    from stenet_jax import models

    size_override = {"size": options.size} if options.size else {}
    case = Case(models.preset(preset) | size_override, task, batch_size)
    mac_count = count_step_macs(case)

    rows: timing.Table = [["", "seconds", "images a second", "of the matmul rate", "first result, s", "peak MiB"]]
    workers = {}
    for implementation in options.implementations:
        if case.is_training and implementation == "onnx":
            continue
        worker = Worker(implementation, case, options.timeout)
        if worker.peak_mib is None:
            worker.kill_process()
            rows.append([implementation, "-", "-", "-", f"none after {worker.first_result_seconds:.0f}", "-"])
        else:
            workers[implementation] = worker

    matmuls = {dtype: make_matmul_workload(dtype) for dtype in ("float32", "bfloat16")}
    workloads: dict[str, Workload] = {implementation: worker.run_step for implementation, worker in workers.items()}
    workloads |= {dtype: matmul.workload for dtype, matmul in matmuls.items()}
    times = timing.time_interleaved(workloads, options.rounds, warm_up=True)
    for worker in workers.values():
        worker.kill_process()

    peak_rates = {dtype: matmul.mac_count / times[dtype] for dtype, matmul in matmuls.items()}
    for implementation, worker in workers.items():
        seconds = times[implementation]
        utilisation = mac_count / seconds / peak_rates[get_dtype(implementation)]
        speed_cells = [seconds, batch_size / seconds, f"{utilisation:.0%}"]
        rows.append([implementation, *speed_cells, worker.first_result_seconds, worker.peak_mib])
    rate_summary = ", ".join(f"{rate / 1e9:.0f} GMAC/s in {dtype}" for dtype, rate in peak_rates.items())
    timing.print_table(f"{preset}, {task}, batch {batch_size}; matmuls: {rate_summary}", rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--presets",
        nargs="+",
        default=["stenet-swin-b", "stenet-resnet50", "stenet-tiny", "d3net"],
        help="the networks to time",
    )
    parser.add_argument("--size", type=int, help="the input size in pixels (default: each preset's)")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS, help="the steps to time (default: both)")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 4], help="the batch sizes (default: 1 4)")
    parser.add_argument(
        "--sides",
        dest="implementations",
        nargs="+",
        choices=[*DEFAULT_IMPLEMENTATIONS, CUDA_GRAPHS_IMPLEMENTATION],
        default=DEFAULT_IMPLEMENTATIONS,
        help="the implementations to compare (default: all except the one with CUDA graphs)",
    )
    parser.add_argument("--rounds", type=int, default=5, help="the number of timed steps (default: %(default)s)")
    parser.add_argument(
        "--timeout",
        type=float,
        default=1800,
        help="the seconds to wait for an implementation's first result (default: %(default)s)",
    )
    options = parser.parse_args(arguments)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    for preset, task, batch_size in itertools.product(options.presets, options.tasks, options.batches):
        compare_implementations(preset, task, batch_size, options)


if __name__ == "__main__":
    main()
