"""Rematerialisation and half precision in the Swin encoder."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from stenet_jax import models
from stenet_jax.models.backbones import BACKBONES, Options
from stenet_jax.models.backbones.swin import Swin
from stenet_jax.models.network import cast_kernels
from tests.helpers import ONE_LEVEL
from tests.module_helpers import init_perturbed_variables


def test_remat_preserves_gradient():
    rgb = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    encoder = Swin(16, (2,), heads=1, window=4, remat=False)
    variables = init_perturbed_variables(encoder, rgb)

    def make_gradient_function(encoder):
        return jax.jit(jax.grad(lambda variables: encoder.apply(variables, rgb)[0].var()))

    without_remat = make_gradient_function(encoder)
    with_remat = make_gradient_function(encoder.copy(remat=True))
    assert "optimization_barrier" not in without_remat.lower(variables).as_text()
    assert "optimization_barrier" in with_remat.lower(variables).as_text()
    chex.assert_trees_all_close(without_remat(variables), with_remat(variables), atol=1e-5)


def test_bfloat16_preserves_features_of_smooth_depth():
    network = models.STENet(**ONE_LEVEL)
    variables = models.initialise(network)
    # These filters respond only to differences within a patch, which are smaller here than bfloat16's rounding error.
    embedding = variables["params"]["depth_encoder"]["embed"]
    embedding["kernel"] = 100 * (embedding["kernel"] - embedding["kernel"].mean((0, 1)))
    rgb = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    depth = np.broadcast_to(np.linspace(0.9, 0.92, 32, dtype=np.float32), (1, 32, 32))

    def compute_depth_features(dtype):
        # Without jit, because XLA may omit a cast to a lower precision.
        cast_variables = cast_kernels(variables, dtype)
        _, collections = network.copy(dtype=dtype).apply(cast_variables, rgb, depth, mutable="intermediates")
        return collections["intermediates"]["level1"]["depth"][0]

    actual = compute_depth_features("bfloat16")
    assert actual.dtype == "bfloat16"
    np.testing.assert_allclose(actual.astype(np.float32), compute_depth_features("float32"), atol=0.05)


def test_default_options_keep_dtype_of_image():
    encoder = BACKBONES["swin-stem"].module(Options())
    (features,), _ = jax.eval_shape(encoder.init_with_output, jax.random.key(0), jnp.zeros((1, 8, 8, 3), "bfloat16"))
    assert features.dtype == "bfloat16"
