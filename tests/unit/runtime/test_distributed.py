"""The assignment of GPUs to the processes of a host."""

import pytest

from stenet_jax.runtime import distributed

SLURM = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),2", "SLURM_LOCALID": "1"}


@pytest.mark.parametrize(
    ("environment", "visible_gpu_count", "expected"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x4)", "SLURM_LOCALID": "0", "SLURM_NODEID": "3"}, 4, [0, 1, 2, 3]),
        (SLURM | {"SLURM_NODEID": "1"}, 8, [1]),
        (SLURM | {"SLURM_NODEID": "2"}, 8, [4, 5, 6, 7]),
        (SLURM | {"SLURM_NODEID": "0"}, 1, [0]),  # --gpus-per-task=1
        (SLURM | {"SLURM_NODEID": "2", "SLURM_GPUS_PER_TASK": "4"}, 4, [0, 1, 2, 3]),
        (SLURM | {"SLURM_NODEID": "2", "SLURM_TRES_PER_TASK": "cpu=4,gres/gpu:h100=2"}, 2, [0, 1]),
        (SLURM | {"SLURM_NODEID": "2", "SLURM_GPUS_ON_NODE": "8"}, 4, [0, 1, 2, 3]),  # --gpu-bind
        (SLURM | {"SLURM_NODEID": "2", "SLURM_GPUS_PER_TASK": "4", "SLURM_GPUS_ON_NODE": "8"}, 8, [4, 5, 6, 7]),
        ({"SLURM_GPUS_PER_TASK": "4", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}, 4, [2, 3]),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "3", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 4, [3]),
        ({}, 2, [0, 1]),
        ({}, 0, None),
    ],
)
def test_each_process_gets_its_own_gpus(environment, visible_gpu_count, expected):
    local_rank = distributed.get_local_rank(environment, visible_gpu_count)
    assert distributed.assign_gpus(visible_gpu_count, *local_rank) == expected
