import gc
import os
import pathlib
import shutil
import sys
import tempfile

import filelock
import pytest

# These must be set before JAX loads. Compilation dominates the test time, so XLA optimises less, and all processes
# share a compilation cache.
os.environ["OPENCV_LOG_LEVEL"] = "SILENT"  # As the command sets it before OpenCV loads.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
gc.set_threshold(100_000)  # Tracing makes many objects, and each collection walks those of TensorFlow and PyTorch.
OWNS_SCRATCH = "STENET_TEST_SCRATCH" not in os.environ
if OWNS_SCRATCH:
    os.environ["STENET_TEST_SCRATCH"] = tempfile.mkdtemp(prefix="stenet-tests-")
SCRATCH = pathlib.Path(os.environ["STENET_TEST_SCRATCH"])
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(SCRATCH / "compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"

SLOW_TEST_FILES = [
    "recovery",
    "bundled",
    "docs",
    "reproduction",
    "release_0_1",
    "release_0_2",
    "networks",
    "sharding",
    "training",
    "extending",
    "families",
    "pretrained_encoders",
    "implementations",
    "predictor",
    "sweep",
    "study",
    "onnx_export",
]


def pytest_collection_modifyitems(items):
    """Starts the slow files first, so that both workers end on short ones."""

    def get_priority(item):
        name = item.path.stem.removeprefix("test_")
        if "unit" in item.path.parts:
            return len(SLOW_TEST_FILES) + 1
        return SLOW_TEST_FILES.index(name) if name in SLOW_TEST_FILES else len(SLOW_TEST_FILES)

    items.sort(key=get_priority)


def pytest_collection_finish():
    gc.freeze()  # What the imports made stays to the end, so no collection need walk it.


def pytest_unconfigure():
    gc.unfreeze()  # Otherwise OpenImageIO's bindings report their frozen objects as leaks.
    if OWNS_SCRATCH:
        shutil.rmtree(SCRATCH, ignore_errors=True)


@pytest.fixture(scope="session")
def real_data():
    if "STENET_TEST_DATA" not in os.environ:
        pytest.skip("STENET_TEST_DATA does not name a directory of real data")
    return pathlib.Path(os.environ["STENET_TEST_DATA"])


@pytest.fixture(scope="session")
def trained_workdir():
    """A work directory, trained once through `train.py` for all workers. Tests only read it."""
    from tests import helpers

    workdir = SCRATCH / "trained"
    with filelock.FileLock(SCRATCH / "trained.lock"):
        run = helpers.launch_training(
            workdir, "--config.steps=150", "--config.save_every=150", "--config.data.validation=0.02"
        )
        assert helpers.wait_for_exit(run) == 0, helpers.read_process_log(run)
    return workdir


@pytest.fixture(scope="session")
def model(trained_workdir):
    import stenet_jax

    return stenet_jax.load(trained_workdir)


@pytest.fixture
def run_cli(capfd):
    """Runs a command in this process, and gives its exit status, output and log."""
    from stenet_jax import cli
    from tests.helpers import CommandResult

    def run_command(*arguments):
        capfd.readouterr()
        status = cli.main(list(map(str, arguments)))
        return CommandResult(status, *capfd.readouterr())

    return run_command


@pytest.fixture
def predict(run_cli, trained_workdir, model, monkeypatch):
    """`stenet predict` with the trained model, which is loaded and compiled only once."""
    monkeypatch.setattr("stenet_jax.inference.predictor.load", lambda *_, **__: model)
    return lambda *arguments: run_cli("predict", *arguments, "--model", trained_workdir)


@pytest.fixture
def reset_registries(monkeypatch, tmp_path):
    """Returns a function that removes all registered extensions, as in a new process. It also runs after the test."""
    from stenet_jax.models import ARCHITECTURES
    from stenet_jax.models.backbones import BACKBONES
    from stenet_jax.models.mechanisms import GLOBAL_SLOTS
    from stenet_jax.training.losses import LOSSES

    snapshots = [(registry, dict(registry)) for registry in (BACKBONES, GLOBAL_SLOTS, LOSSES, ARCHITECTURES)]
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def restore_snapshots():
        for registry, snapshot in snapshots:
            registry.clear()
            registry.update(snapshot)
        for module_name in ("parts", "model"):
            sys.modules.pop(module_name, None)

    yield restore_snapshots
    restore_snapshots()
