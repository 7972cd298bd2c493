"""The Slurm script of the docs under a real Slurm, and gs:// against an emulator. `make test-pods` runs this."""

import contextlib
import json
import os
import pathlib
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from tests import helpers

BIN_DIRECTORY = pathlib.Path(sys.executable).parent

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
"""


@pytest.fixture(autouse=True)
def require_loopback_only():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through `make test-pods`"


@contextlib.contextmanager
def run_server(*command, **options):
    with subprocess.Popen(command, **options) as server:
        try:
            yield
        finally:
            server.terminate()


def wait_until(condition, timeout=400):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.fixture
def run_slurm():
    """Returns a function that runs a Slurm command against a single-node cluster on this host."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as servers:
        directory = pathlib.Path(name)
        hostname = socket.gethostname().split(".")[0]
        (directory / "slurm.conf").write_text(SLURM_CONFIG.format(host=hostname, directory=directory))
        (directory / "munge.key").write_bytes(os.urandom(128))
        environment = os.environ | {"SLURM_CONF": str(directory / "slurm.conf"), "JAX_NUM_CPU_DEVICES": "1"}
        environment["PATH"] = f"{BIN_DIRECTORY}{os.pathsep}{environment['PATH']}"

        def run_command(*command):
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip()

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        flags = [f"--{flag}={directory}/munge.{suffix}" for flag, suffix in files.items()]
        servers.enter_context(run_server("munged", "--foreground", "--force", *flags))
        wait_until((directory / "munge.socket").exists, timeout=20)
        servers.enter_context(run_server("slurmctld", "-D", env=environment))
        servers.enter_context(run_server("slurmd", "-D", "-N", "localhost", env=environment))
        wait_until(lambda: run_command("sinfo", "--noheader", "--format=%T") == "idle", timeout=40)
        servers.callback(run_command, "scancel", "--full", "--signal=KILL", "--user=root")
        yield run_command


def test_slurm_script_saves_at_time_limit_and_resumes(run_slurm, tmp_path):
    script = re.search(r"```bash\n(#!/bin/bash.*?)```", (helpers.ROOT / "docs/pods.md").read_text(), re.S)[1]
    script = re.sub(r"--nodes=.*", "--nodes=1 --ntasks-per-node=2 --cpus-per-task=1", script)
    workdir = tmp_path / "run"
    log_path = tmp_path / "log"

    def submit_job(step_count):
        flags = helpers.make_train_flags(workdir, f"--config.steps={step_count}", "--config.save_every=100000")
        (tmp_path / "job.sh").write_text(script[: script.index("--config ")] + shlex.join(flags) + "\n")
        return run_slurm("sbatch", "--parsable", f"--output={log_path}", "--open-mode=append", tmp_path / "job.sh")

    def wait_for_exit_code(job):
        wait_until(lambda: not run_slurm("squeue", "--noheader", "--job", job))
        return re.search(r" ExitCode=(\S+)", run_slurm("scontrol", "show", "job", job))[1]

    job = submit_job(100000)
    start_time = time.monotonic()
    wait_until(lambda: helpers.read_metrics_log(workdir) or not run_slurm("squeue", "--noheader", "--job", job))
    # Shortens the time limit so that Slurm sends its warning signal soon, with enough time left to save.
    run_slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={int(time.monotonic() - start_time) // 60 + 3}")
    assert wait_for_exit_code(job) == "143:0", log_path.read_text()
    last_step = helpers.read_metrics_log(workdir)[-1]["step"]
    assert [path.name for path in (workdir / "checkpoints").iterdir()] == [str(last_step)]
    assert "2 x cpu, in 2 processes" in log_path.read_text()

    assert wait_for_exit_code(submit_job(last_step + 5)) == "0:0", log_path.read_text()
    assert [row["step"] for row in helpers.read_metrics_log(workdir)] == list(range(1, last_step + 6))


@pytest.fixture
def run_with_bucket(tmp_path):
    """Returns a function that runs Python with gs://bucket served by an emulator."""
    address = helpers.find_free_address()
    environment = os.environ | dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], f"http://{address}")
    environment |= {"JAX_NUM_CPU_DEVICES": "1", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment = {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}

    def run_python(*arguments):
        command = [sys.executable, *arguments]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stderr[-3000:]
        return process.stdout + process.stderr

    host, port = address.split(":")
    flags = "start", f"--host={host}", f"--port={port}", "--in-memory", "--default-bucket=bucket", "--quiet"
    with run_server(sys.executable, helpers.ROOT / "tests/system/emulator.py", *flags, cwd=tmp_path):
        wait_until(
            lambda: any(connection.laddr.port == int(port) for connection in psutil.net_connections()), timeout=30
        )
        yield run_python


def test_run_in_bucket_saves_rotates_resumes_and_exports(run_with_bucket, tmp_path):
    train_command = "-m", "stenet_jax", "train", *helpers.make_train_flags("gs://bucket/run", "--config.save_every=2")
    run_with_bucket(*train_command, "--config.steps=4")
    assert "resuming from step 4" in run_with_bucket(*train_command, "--config.steps=6")
    run_with_bucket("-m", "stenet_jax", "export", "gs://bucket/run", "-o", tmp_path / "model")
    code = """
import json
from stenet_jax.utils.files import Path
run = Path("gs://bucket/run")
steps = [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]
listings = [sorted(path.name for path in (run / name).iterdir()) for name in ("checkpoints", "tensorboard")]
print(json.dumps([steps, *listings]))
"""
    steps, checkpoints, events = json.loads(run_with_bucket("-c", code).splitlines()[0])
    assert steps == [1, 2, 3, 4, 5, 6]
    assert checkpoints == ["4", "6"]
    assert len(events) == 2


def test_benchmark_is_prepared_from_and_into_bucket(run_with_bucket, tmp_path):
    helpers.write_dataset(tmp_path / "downloads/SIP", "12")
    code = f"""
import shutil
from stenet_jax.data import builders, datasets
from stenet_jax.utils.files import Path, write_atomically
archive = shutil.make_archive("{tmp_path}/pack", "zip", "{tmp_path}/downloads")
write_atomically(Path("gs://bucket/downloads/pack.zip"), Path(archive).read_bytes())
expected = datasets.DirectoryDataset.from_path(Path("{tmp_path}/downloads/SIP"))[1].depth
for manual_dir in ("gs://bucket/downloads", ""):  # The second iteration simulates a host without the archive.
    assert (builders.TfdsDataset("sip", "test", manual_dir, "gs://bucket/tfds")[1].depth == expected).all()
    shutil.rmtree("{tmp_path}/cache/stenet-jax/tfds")
"""
    run_with_bucket("-c", code)
