"""Logs, datasets and models on an in-memory object store."""

import contextlib
import json

import fsspec.implementations.memory
import jax
import numpy as np
import pytest
from etils import epath

from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.storage import saved_model
from stenet_jax.training.lease import Lease
from stenet_jax.training.metric_writer import MetricWriter
from stenet_jax.utils.files import Path
from tests import helpers


class MemoryObjectStore(fsspec.implementations.memory.MemoryFileSystem):
    """Serves gs:// from memory. Like an object store, it supports neither appending nor renaming."""

    protocol = "gs"
    cachable = False

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def _open(self, path, mode="rb", **options):
        assert "a" not in mode
        return super()._open(path, mode, **options)

    def mv(self, *_, **__):
        raise AssertionError("objects cannot be renamed")


@pytest.fixture
def bucket(monkeypatch):
    file_system = MemoryObjectStore()
    monkeypatch.setattr(type(epath.backend.fsspec_backend), "fs", lambda self, path: file_system)
    yield Path("gs://bucket")
    file_system.store.clear()


def test_metrics_log_resumes_in_bucket(bucket):
    workdir = bucket / "run"
    for restored_step, steps in ((0, (1, 2, 3)), (2, (3, 4))):
        with Lease(workdir, 0.1), contextlib.closing(MetricWriter(workdir, restored_step)) as writer:
            for step in steps:
                writer.write(step, {"loss": 1.0})

    lines = (workdir / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3, 4]
    assert len(list((workdir / "tensorboard").iterdir())) == 2


def test_dataset_is_read_from_bucket(bucket, tmp_path):
    for path in helpers.write_dataset(tmp_path, "ab").rglob("*.png"):
        (bucket / "data" / path.relative_to(tmp_path)).write_bytes(path.read_bytes())

    actual = DirectoryDataset.from_path(bucket / "data")[1].depth
    np.testing.assert_array_equal(actual, DirectoryDataset.from_path(Path(tmp_path))[1].depth)


def test_model_round_trips_through_bucket(bucket, trained_workdir):
    metadata, expected = saved_model.read_model(trained_workdir)
    saved_model.write_model(bucket / "model", metadata, expected)
    _, actual = saved_model.read_model(bucket / "model")
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
