"""Runs `stenet train` on one device in a process from a fork server, since imports take half of a short run."""

import multiprocessing
import os
import sys
import tempfile

import jax

from stenet_jax import cli

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["stenet_jax.training.loop", "tensorflow", "tensorboardX"])


class TrainingProcess:
    """A training process with the subset of `subprocess.Popen` that `tests.helpers` uses."""

    def __init__(self, *flags):
        self.log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        self._process = CONTEXT.Process(target=_run_training, args=(self.log.name, flags), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def kill(self):
        self._process.kill()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        return self.poll()


def _run_training(log_path, flags):
    os.dup2(os.open(log_path, os.O_WRONLY), sys.stderr.fileno())
    jax.config.update("jax_num_cpu_devices", 1)
    sys.exit(cli.main(["train", *flags]))
