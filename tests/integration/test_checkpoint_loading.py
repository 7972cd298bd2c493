"""Loading a model from the checkpoints of a training run."""

import shutil

import jax
import numpy as np
import pytest

import stenet_jax
from stenet_jax import InputError
from stenet_jax.storage import checkpoints, saved_model


@pytest.fixture
def workdir_copy(trained_workdir, tmp_path):
    return shutil.copytree(trained_workdir, tmp_path / "run")


def test_truncated_checkpoint_raises_input_error(workdir_copy):
    for path in workdir_copy.glob("checkpoints/*/variables/**/d/*"):
        path.write_bytes(b"")
    with pytest.raises(InputError, match="is damaged"):
        stenet_jax.load(workdir_copy)


def test_read_retries_when_checkpoint_is_rotated_out(trained_workdir, workdir_copy, monkeypatch):
    _, expected = saved_model.read_model(trained_workdir)
    checkpoint_directory = workdir_copy / "checkpoints"
    read_record = checkpoints.read_record

    def read_record_then_rotate(step_directory):
        record = read_record(step_directory)
        if step_directory.name == "150":
            (checkpoint_directory / "150").rename(checkpoint_directory / "151")
        return record

    monkeypatch.setattr(checkpoints, "read_record", read_record_then_rotate)
    _, actual = saved_model.read_model(workdir_copy)
    assert (checkpoint_directory / "151").exists()
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
