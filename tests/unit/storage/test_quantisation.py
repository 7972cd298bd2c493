import jax
import numpy as np

from stenet_jax.storage import saved_model
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.utils.files import Path


def test_int8_error_is_within_half_of_column_step(tmp_path):
    column_scales = np.r_[0, np.logspace(-4, 2, 63)].astype(np.float32)
    kernel = np.random.default_rng(0).standard_normal((3, 3, 64, 64), np.float32) * column_scales
    params = {"large": {"kernel": kernel, "bias": kernel[0, 0, 0]}, "small": {"kernel": kernel[0, 0]}}
    saved_model.write_model(Path(tmp_path), ModelMetadata({}, needs_depth=False), {"params": params}, int8=True)

    _, variables = saved_model.read_model(tmp_path)
    restored = variables["params"]
    error = np.abs(restored["large"].pop("kernel") - params["large"].pop("kernel"))
    assert error.any()
    assert (error <= np.abs(kernel).max((0, 1, 2)) / 253.9).all()
    jax.tree.map(np.testing.assert_array_equal, restored, params)  # Biases and small kernels are not quantised.
    assert (tmp_path / "model.safetensors").stat().st_size < 0.4 * kernel.nbytes
