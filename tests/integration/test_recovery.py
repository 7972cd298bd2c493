"""Training processes that are killed, run out of disk space, or resume on other devices."""

import json
import resource
import signal
import subprocess
import sys
import time
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

from stenet_jax.storage import saved_model
from tests import forked, helpers

STEP_COUNT = 60
TIMEOUT_SECONDS = 300
SIGTERM_STATUS = 128 + signal.SIGTERM
RUN_FLAGS = (
    f"--config.steps={STEP_COUNT}",
    "--config.data.validation=0.02",
    # Every process traces the network again, so it is minimal.
    "--config.model.encoder=swin-stem",
    "--config.model.global_slot=none",
    "--config.model.local_slot=none",
)


class CompletedRun(NamedTuple):
    variables: Any
    losses: list[float]


def list_logged_steps(workdir):
    return [row["step"] for row in helpers.read_metrics_log(workdir)]


def list_checkpoint_steps(workdir):
    return sorted(int(path.name) for path in workdir.glob("checkpoints/*") if path.name.isdigit())


def has_partial_checkpoint(workdir):
    return any(workdir.glob("checkpoints/*tmp*"))


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, helpers.read_process_log(process)
        assert time.monotonic() < deadline, helpers.read_process_log(process)
        time.sleep(0.005)


def wait_for_step(workdir, step, process):
    wait_until(lambda: max(list_logged_steps(workdir), default=0) >= step, process)


def launch_forked_training(workdir):
    return forked.TrainingProcess(*helpers.make_train_flags(workdir, *RUN_FLAGS))


def train_to_completion(workdir):
    process = launch_forked_training(workdir)
    assert helpers.wait_for_exit(process) == 0, helpers.read_process_log(process)
    assert list_logged_steps(workdir) == list(range(1, STEP_COUNT + 1))
    _, variables = saved_model.read_model(workdir)
    return CompletedRun(variables, [row["loss"] for row in helpers.read_metrics_log(workdir)])


def make_distributed_flags():
    """Returns the flags for each of two processes."""
    address = helpers.find_free_address()
    return [("--coordinator", address, "--processes", "2", "--process-id", process_id) for process_id in "01"]


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return train_to_completion(tmp_path_factory.mktemp("uninterrupted"))


def test_run_killed_ten_times_ends_bit_identical(uninterrupted_run, tmp_path):
    rng = np.random.default_rng(0)
    partial_checkpoint_count = 0
    for kill_index in range(10):
        last_step = max(list_logged_steps(tmp_path), default=0)
        process = launch_forked_training(tmp_path)
        wait_for_step(tmp_path, max(last_step, 3 * kill_index) + 1, process)
        if kill_index % 2:
            wait_until(lambda: has_partial_checkpoint(tmp_path), process)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        assert helpers.wait_for_exit(process) == -signal.SIGKILL
        if has_partial_checkpoint(tmp_path):
            partial_checkpoint_count += 1

    assert partial_checkpoint_count >= 3
    assert list_checkpoint_steps(tmp_path)
    jax.tree.map(np.testing.assert_array_equal, train_to_completion(tmp_path).variables, uninterrupted_run.variables)


def test_run_survives_concurrent_run_sigterm_and_full_disk(uninterrupted_run, tmp_path, run_cli):
    process = helpers.launch_training(tmp_path, *RUN_FLAGS, "--config.save_every=1000")
    wait_for_step(tmp_path, 2, process)
    process.send_signal(signal.SIGSTOP)
    try:
        assert run_cli("train", *helpers.make_train_flags(tmp_path, *RUN_FLAGS)).has_error("in use", process.pid)
    finally:
        process.terminate()
        process.send_signal(signal.SIGCONT)
    assert helpers.wait_for_exit(process) == SIGTERM_STATUS, helpers.read_process_log(process)
    last_step = list_logged_steps(tmp_path)[-1]
    assert list_checkpoint_steps(tmp_path) == [last_step]

    # A file size limit makes writes fail as on a full disk, and needs no privileges.
    process = launch_forked_training(tmp_path)
    wait_for_step(tmp_path, last_step + 1, process)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (40_000, 40_000))
    assert helpers.wait_for_exit(process) == 1
    assert helpers.CommandResult(1, "", helpers.read_process_log(process)).has_error(
        "could not", "free some disk space"
    )
    jax.tree.map(np.testing.assert_array_equal, train_to_completion(tmp_path).variables, uninterrupted_run.variables)


def test_distributed_run_survives_sigkill_and_sigterm_and_resumes_in_one_process(uninterrupted_run, tmp_path):
    def launch_processes():
        common_flags = *RUN_FLAGS, "--config.fully_sharded=true", "--config.validate_every=6"
        return [
            helpers.launch_training(tmp_path, *common_flags, *process_flags, devices=2)
            for process_flags in make_distributed_flags()
        ]

    primary, secondary = launch_processes()
    wait_for_step(tmp_path, 11, primary)
    secondary.kill()
    assert helpers.wait_for_exit(primary) != 0
    assert helpers.read_metrics_log(tmp_path)[5]["validation/count"] == 5  # The total of two hosts and four devices.

    primary, secondary = launch_processes()
    # The signal arrives before the first step.
    wait_until(lambda: "resuming" in helpers.read_process_log(secondary), secondary)
    secondary.terminate()
    statuses = [helpers.wait_for_exit(primary), helpers.wait_for_exit(secondary)]
    assert statuses == [SIGTERM_STATUS, SIGTERM_STATUS], helpers.read_process_log(primary)
    last_step = list_logged_steps(tmp_path)[-1]
    assert list_checkpoint_steps(tmp_path)[-1] == last_step
    assert last_step < STEP_COUNT

    actual = train_to_completion(tmp_path).losses
    expected = uninterrupted_run.losses
    assert actual[:15] == pytest.approx(expected[:15], rel=1e-2)
    assert np.mean(actual[-10:]) == pytest.approx(np.mean(expected[-10:]), rel=0.1)


def test_eval_in_two_processes_matches_eval_in_one(run_cli, trained_workdir, tmp_path):
    flags = "--model", trained_workdir, "--data", helpers.write_dataset(tmp_path, "12345"), "--json"
    command = [sys.executable, helpers.ROOT / "eval.py", *flags]
    primary, secondary = (
        subprocess.Popen([*command, *process_flags], stdout=subprocess.PIPE)
        for process_flags in make_distributed_flags()
    )
    assert [helpers.wait_for_exit(primary), helpers.wait_for_exit(secondary)] == [0, 0]
    assert json.loads(primary.stdout.read()) == pytest.approx(run_cli("eval", *flags).json(), abs=1e-9)
    assert not secondary.stdout.read()
