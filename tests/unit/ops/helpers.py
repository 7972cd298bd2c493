"""Random inputs and a gradient comparison for the tests of operations."""

import jax
import jax.numpy as jnp
import numpy as np


def sample_normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def compute_value_and_gradients(function, *inputs):
    def evaluate_vjp(*inputs):
        value, pull_back = jax.vjp(function, *inputs)
        cotangent = np.cos(np.arange(value.size)).astype(jnp.bfloat16)  # Exact in bfloat16 and in float32.
        return value, *pull_back(cotangent.astype(value.dtype).reshape(value.shape))

    return jax.jit(evaluate_vjp)(*inputs)


def assert_same_value_and_gradients(function, reference, *inputs, tolerance=1e-5):
    """Compares each array with a `tolerance` that is relative to its largest expected magnitude."""
    actual_arrays = compute_value_and_gradients(function, *inputs)
    expected_arrays = compute_value_and_gradients(reference, *inputs)
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        expected = np.float32(expected)
        np.testing.assert_allclose(np.float32(actual), expected, atol=tolerance * np.abs(expected).max())
