import contextlib

import jax
import numpy as np
import pytest

from stenet_jax import InputError
from stenet_jax.storage import checkpoints, saved_model
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.utils.files import Path


def open_checkpoints(workdir):
    return contextlib.closing(checkpoints.Checkpoints(Path(workdir), 1))


@contextlib.contextmanager
def flip_bit(path, byte_offset):
    original = path.read_bytes()
    corrupted = bytearray(original)
    corrupted[byte_offset] ^= 1
    path.write_bytes(corrupted)
    yield
    path.write_bytes(original)


def test_flipped_bit_in_checkpoint_is_detected(tmp_path):
    kernel = np.random.default_rng(0).standard_normal((100, 100), np.float32)
    variables = {"params": {"kernel": kernel}}
    with open_checkpoints(tmp_path) as store:
        store.save(1, {"variables": variables}, ModelMetadata({"width": 4}, needs_depth=False).to_json())

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    weights_path = max(files, key=lambda path: path.stat().st_size)
    record_path = tmp_path / "checkpoints/1/record/metadata"
    locations = [(weights_path, byte_offset) for byte_offset in range(2000, 32000, 3001)]
    locations.append((record_path, record_path.read_bytes().index(b'"width": 4') + len('"width": ')))
    for path, byte_offset in locations:
        with flip_bit(path, byte_offset):
            with pytest.raises(InputError, match="is damaged"):
                saved_model.read_model(tmp_path)
            with open_checkpoints(tmp_path) as store, pytest.raises(InputError):
                store.restore(1, {"variables": jax.device_put(variables)})

    _, restored = saved_model.read_model(tmp_path)
    np.testing.assert_array_equal(restored["params"]["kernel"], kernel)
