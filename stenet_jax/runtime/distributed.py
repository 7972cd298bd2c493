"""Coordinates the processes of a multi-host run: initialisation, GPU assignment, barriers and stop signals."""

import contextlib
import glob
import itertools
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
from jax.experimental import multihost_utils

from stenet_jax.errors import InputError

BARRIER_TIMEOUT_SECONDS = 24 * 3600  # The heartbeat timeout detects a process that has exited much sooner.
HEARTBEAT_TIMEOUT_SECONDS = 100
SINGLE_HOST_HEARTBEAT_TIMEOUT_SECONDS = 10  # On one host, a process that sends no heartbeat for 10 s has exited.

# The environment variables for the local rank and the local process count, of mpirun and of torchrun.
LOCAL_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
)

_barrier_counter = itertools.count()


def initialise_distributed(coordinator: str | None, process_count: int | None, process_id: int | None) -> None:
    """Connects to the other processes. Without a `coordinator`, JAX detects them from Slurm or the TPU runtime."""
    is_single_host = coordinator is not None and coordinator.startswith(("127.", "localhost:"))
    gpu_count = _count_visible_gpus()
    if is_single_host:
        assert process_id is not None and process_count is not None
        local_rank = process_id
        local_process_count = process_count
    else:
        local_rank, local_process_count = get_local_rank(os.environ, gpu_count)
    gpu_ids = None if "JAX_LOCAL_DEVICE_IDS" in os.environ else assign_gpus(gpu_count, local_rank, local_process_count)

    if coordinator is None:
        try:
            jax.distributed.initialize(local_device_ids=gpu_ids)
        except ValueError as error:
            raise InputError("--distributed found neither Slurm's srun nor a TPU pod: give --coordinator") from error
        return
    heartbeat_timeout = SINGLE_HOST_HEARTBEAT_TIMEOUT_SECONDS if is_single_host else HEARTBEAT_TIMEOUT_SECONDS
    jax.distributed.initialize(
        coordinator_address=coordinator,
        num_processes=process_count,
        process_id=process_id,
        local_device_ids=gpu_ids,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if is_single_host else None,
        heartbeat_timeout_seconds=heartbeat_timeout,
    )


def get_local_rank(environment: Mapping[str, str], visible_gpu_count: int) -> tuple[int, int]:
    """Returns this process's rank among those that share its GPUs, and their count, from the launcher's variables."""
    for rank_variable, count_variable in LOCAL_RANK_VARIABLES:
        if rank_variable in environment and count_variable in environment:
            return int(environment[rank_variable]), int(environment[count_variable])
    if _has_own_slurm_gpus(environment, visible_gpu_count):
        return 0, 1
    if task_counts := _parse_tasks_per_node(environment.get("SLURM_STEP_TASKS_PER_NODE", "")):
        return int(environment["SLURM_LOCALID"]), task_counts[int(environment["SLURM_NODEID"])]
    return 0, 1


def assign_gpus(visible_gpu_count: int, local_rank: int, local_process_count: int) -> list[int] | None:
    """Returns the IDs of this process's GPUs, dividing the visible ones equally.

    By default JAX takes one GPU under Slurm and all GPUs elsewhere, regardless of the number of processes.
    """
    if visible_gpu_count < local_process_count:  # The launcher has already assigned the GPUs.
        return list(range(visible_gpu_count)) or None
    gpus_per_process = visible_gpu_count // local_process_count
    return list(range(local_rank * gpus_per_process, (local_rank + 1) * gpus_per_process))


def is_primary_process() -> bool:
    return jax.process_index() == 0


def wait_at_barrier(name: str) -> None:
    """Waits for all processes. It uses the coordinator, because Gloo's first collective times out after 30 s."""
    if jax.process_count() > 1:
        import orbax.checkpoint as ocp

        wait_for_processes = ocp.multihost.get_barrier_sync_fn()
        wait_for_processes(key=f"stenet {next(_barrier_counter)}: {name}", timeout_ms=1000 * BARRIER_TIMEOUT_SECONDS)


def reduce_all(value: bool) -> bool:
    """Returns whether `value` is true in every process."""
    if jax.process_count() == 1:
        return value
    wait_at_barrier("reduce_all")
    return bool(multihost_utils.process_allgather(np.bool_(value)).all())


@contextlib.contextmanager
def run_on_primary_first(name: str) -> Iterator[None]:
    """Runs the block in the primary process and then in the others, so that only one prepares shared files."""
    if not is_primary_process():
        wait_at_barrier(name)
    yield
    if is_primary_process():
        wait_at_barrier(name)


@contextlib.contextmanager
def handle_stop_signals() -> Iterator[Callable[[], bool]]:
    """Yields `should_stop`, to call once in each step.

    After any process receives SIGTERM, `should_stop` returns True at the same step in all processes.
    """
    if jax.distributed.is_initialized():  # JAX has installed its own SIGTERM handler.
        # JAX chooses a sync point by counting from 0, and tests for equality. A resumed run's steps could skip it.
        call_counter = itertools.count()
        yield lambda: multihost_utils.reached_preemption_sync_point(next(call_counter))
        return
    stop_requested = threading.Event()

    def request_stop(*_: object) -> None:
        stop_requested.set()
        signal.signal(signal.SIGINT, previous_handlers[signal.SIGINT])  # A second Ctrl-C interrupts immediately.

    previous_handlers = {signum: signal.signal(signum, request_stop) for signum in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop_requested.is_set
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)


def _count_visible_gpus() -> int:
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None:
        return len(glob.glob("/dev/nvidia[0-9]*"))
    return len([name for name in visible_devices.split(",") if name not in ("", "-1")])


def _has_own_slurm_gpus(environment: Mapping[str, str], visible_gpu_count: int) -> bool:
    """Returns whether Slurm has bound the visible GPUs to this task, as --gpus-per-task and --gpu-bind do."""
    if visible_gpu_count < int(environment.get("SLURM_GPUS_ON_NODE", 0)):
        return True
    request = f"gpu:{environment.get('SLURM_GPUS_PER_TASK', '')},{environment.get('SLURM_TRES_PER_TASK', '')}"
    counts = re.findall(r"gpu(?::[^:=,]+)?[:=](\d+)(?=,|$)", request)  # As in gres/gpu:2 or gres/gpu:h100=2.
    return str(visible_gpu_count) in counts


def _parse_tasks_per_node(text: str) -> list[int]:
    """Expands Slurm's run-length encoding, so that "8(x3),4" gives [8, 8, 8, 4]."""
    task_counts = []
    for task_count, node_count in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        task_counts += [int(task_count)] * int(node_count or 1)
    return task_counts
