"""Checks and times this package on a GPU or TPU, beside `torch.compile` with CUDA graphs, within ten minutes.

All jobs compile in parallel, each in its own process. The others are suspended while one is timed, and each result is
printed as it arrives. It needs neither TensorFlow nor OpenCV. The exit status is 1 unless the check passes.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import multiprocessing
import multiprocessing.connection
import os
import pathlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import psutil

from benchmarks import device_check, kernels, networks, timing
from stenet_jax import models
from stenet_jax.runtime.timing import estimate_median, sample_seconds
from stenet_jax.study import headline
from stenet_jax.utils.parallel import get_cpu_count

Result = dict[str, Any]

CHECK_NAME = "numerical check"
JAX_IMPLEMENTATION = "ours-bfloat16"
TORCH_IMPLEMENTATIONS = (networks.CUDA_GRAPHS_IMPLEMENTATION, "torch-bfloat16")
WARM_UP_CALL_COUNT = 3  # PyTorch records its CUDA graphs in the first calls.
ROUND_COUNT = 15


@dataclasses.dataclass(frozen=True)
class TimingJob:
    implementation: str
    case: networks.Case
    lists_kernels: bool = False


def plan_jobs(preset: str, small_preset: str, batch_size: int, has_torch: bool) -> dict[str, TimingJob | None]:
    """Returns the jobs by name, most important first. None stands for the numerical check."""
    config = models.preset(preset)
    cases = {f"{preset}, {task}": networks.Case(config, task, batch_size) for task in reversed(networks.TASKS)}
    cases[f"{small_preset}, batch 1"] = networks.Case(models.preset(small_preset), "inference", 1)
    jobs: dict[str, TimingJob | None] = {CHECK_NAME: None}
    for name, case in cases.items():
        jobs[name] = TimingJob(JAX_IMPLEMENTATION, case, lists_kernels=case.is_training)
        for implementation in TORCH_IMPLEMENTATIONS if has_torch else ():
            jobs[f"{name}: {implementation}"] = TimingJob(implementation, case)
    for variant, (global_slot, local_slot) in headline.VARIANTS.items():
        if variant != headline.FULL_VARIANT:
            case = networks.Case(
                config | {"global_slot": global_slot, "local_slot": local_slot}, "training", batch_size
            )
            jobs[f"{preset}, training: {variant}"] = TimingJob(JAX_IMPLEMENTATION, case)
    return jobs


def serve_job(connection: Connection, job: TimingJob | None) -> None:
    """Runs in a subprocess. It reports that it is compiled, waits for its turn, and sends its result."""
    result = {} if job else device_check.compare_with_cpu()
    workload = job and networks.make_workload(job.implementation, job.case)
    if workload and job.implementation != JAX_IMPLEMENTATION:
        workload()  # PyTorch compiles in its first call.
    connection.send(None)
    connection.recv()
    if workload:
        for _ in range(WARM_UP_CALL_COUNT):
            workload()
        milliseconds = estimate_median(1000 * sample_seconds({0: workload}, ROUND_COUNT)[0])
        result = {
            "ms": milliseconds,
            "images_per_second": 1000 * job.case.batch_size / milliseconds.median,
            "peak_mib": networks.get_peak_mib(job.implementation),
        }
        if job.lists_kernels:
            result["kernel_ms"] = kernels.list_costliest_kernels(workload)
    connection.send(result)


def run_jobs(jobs: Mapping[str, TimingJob | None], process_count: int, timeout: float) -> Iterator[tuple[str, Result]]:
    """Yields each job's name and result, in the order of completion. A failed or unfinished job has an "error"."""
    context = multiprocessing.get_context("spawn")
    deadline = time.monotonic() + timeout
    pending_names = list(jobs)
    running: dict[Any, tuple[str, psutil.Process, float]] = {}
    try:
        while pending_names or running:
            while pending_names and len(running) < process_count:
                connection, child_connection = context.Pipe()
                process = context.Process(target=serve_job, args=(child_connection, jobs[pending_names[0]]))
                process.start()
                child_connection.close()
                running[connection] = pending_names.pop(0), psutil.Process(process.pid), time.monotonic()
            ready_connections = multiprocessing.connection.wait(running, max(deadline - time.monotonic(), 0))
            if not ready_connections:
                break
            name, process, start_time = running.pop(ready_connections[0])
            result = {"compile_seconds": round(time.monotonic() - start_time, 1)}
            with _suspend_processes([other for _, other, _ in running.values()]):
                result |= _request_result(ready_connections[0], deadline)
                _signal_tree(process, psutil.Process.kill)
            yield name, result
        for name in [*(name for name, _, _ in running.values()), *pending_names]:
            yield name, {"error": f"not finished after {timeout:g} s"}
    finally:
        for _, process, _ in running.values():
            _signal_tree(process, psutil.Process.kill)


def _request_result(connection: Any, deadline: float) -> Result:
    try:
        connection.recv()
        connection.send(None)
        return connection.recv() if connection.poll(max(deadline - time.monotonic(), 0)) else {"error": "timeout"}
    except (EOFError, OSError):
        return {"error": "its process failed"}


@contextlib.contextmanager
def _suspend_processes(processes: Sequence[psutil.Process]) -> Iterator[None]:
    for process in processes:
        _signal_tree(process, psutil.Process.suspend)
    try:
        yield
    finally:
        for process in processes:
            _signal_tree(process, psutil.Process.resume)


def _signal_tree(root: psutil.Process, send_signal: Any) -> None:
    """Signals `root` and its descendants, such as the compile workers of PyTorch."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                send_signal(process)


def print_summary(results: Mapping[str, Result]) -> None:
    """Prints each time beside that of this package on the same case, which the name gives before its colon."""
    rows: timing.Table = [["", "ms", "low", "high", "images a second", "time / ours", "peak MiB"]]
    for name, result in results.items():
        if "ms" in result:
            own_result = results[name.partition(":")[0]]
            ratio = result["ms"].median / own_result["ms"].median if "ms" in own_result else "-"
            rows.append([name, *result["ms"], result["images_per_second"], ratio, result["peak_mib"]])
    timing.print_table("Medians with 95 % intervals", rows)


def main(arguments: Sequence[str] | None = None) -> int:
    is_tpu = bool(importlib.util.find_spec("libtpu"))  # One process can use a TPU, and the PyTorch reference cannot.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check-only", action="store_true", help="check the results, and skip the timings")
    parser.add_argument("-o", "--output", type=pathlib.Path, help="append each result to this file, as a line of JSON")
    parser.add_argument("--preset", default="stenet-swin-b", help="the large network (default: %(default)s)")
    parser.add_argument("--small-preset", default="stenet-tiny", help="the small network (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=8, help="the large network's batch size (default: %(default)s)")
    parser.add_argument("--timeout", type=float, default=570, help="the limit in seconds (default: %(default)s)")
    parser.add_argument(
        "--processes", type=int, default=1 if is_tpu else get_cpu_count(), help="how many jobs compile at a time"
    )
    options = parser.parse_args(arguments)

    os.environ |= networks.WORKER_ENVIRONMENT
    has_torch = bool(importlib.util.find_spec("torch")) and not is_tpu
    jobs = plan_jobs(options.preset, options.small_preset, options.batch, has_torch)
    if options.check_only:
        jobs = {CHECK_NAME: None}
    results = {}
    for name, result in run_jobs(jobs, options.processes, options.timeout):
        results[name] = result
        line = json.dumps({"job": name} | result)
        print(line, flush=True)
        if options.output:
            with options.output.open("a") as file:
                print(line, file=file)
    if not options.check_only:
        print_summary({name: results[name] for name in jobs})
    return 0 if results[CHECK_NAME].get("passed") else 1


if __name__ == "__main__":
    sys.exit(main())
