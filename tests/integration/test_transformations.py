"""The generator, SAGEM and SALRM under JAX's transformations."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from stenet_jax.models import SAGEM, SALRM, Generator
from tests.module_helpers import init_perturbed_variables


class SuperpixelBlock(nn.Module):
    @nn.compact
    def __call__(self, x):
        rgb = x[..., 0, :]
        depth = x[..., 1, :]
        generator = Generator(3, iterations=1)
        superpixels = generator(rgb), generator(depth)
        return SAGEM()(rgb, depth, superpixels) + SALRM()(rgb, depth, superpixels)


# The maps are large enough that both top-k masks exclude some elements.
X, DIRECTION = np.random.default_rng(0).standard_normal((2, 4, 12, 12, 2, 4), np.float32)


@pytest.fixture(scope="module")
def variables():
    return init_perturbed_variables(SuperpixelBlock(), X)


def compute_loss(variables, x):
    return jnp.square(SuperpixelBlock().apply(variables, x).astype("float32")).mean()


compute_gradients = jax.jit(jax.grad(compute_loss, argnums=(0, 1)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.3)])
def test_jvp_matches_grad(variables, dtype, tolerance):
    _, input_gradient = compute_gradients(variables, X)

    @jax.jit
    def compute_directional_derivative(x, direction):
        return jax.jvp(functools.partial(compute_loss, variables), (x,), (direction,))[1]

    actual = compute_directional_derivative(jnp.asarray(X, dtype), jnp.asarray(np.sign(input_gradient), dtype))
    assert actual == pytest.approx(np.abs(input_gradient).sum(), rel=tolerance)


def test_hessian_matches_finite_difference_of_gradient(variables):
    offset = 1e-4 * DIRECTION

    def compute_slope(t):
        _, input_gradient = compute_gradients(variables, X + t * offset)
        return np.vdot(np.float64(input_gradient), offset)

    actual = jax.jit(jax.hessian(lambda t: compute_loss(variables, X + t * offset)))(0.0)
    assert actual == pytest.approx((compute_slope(1.0) - compute_slope(-1.0)) / 2, rel=0.05)


def test_vmap_matches_batch(variables):
    compute_example_gradients = jax.jit(jax.vmap(jax.grad(compute_loss, argnums=1), in_axes=(None, 0)))
    actual = compute_example_gradients(variables, X[:, None])[:, 0] / len(X)
    _, expected = compute_gradients(variables, X)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_grad_under_default_shard_map_matches_single_device(variables):
    def compute_shard_gradient(variables, shard):
        return jax.grad(lambda variables: jax.lax.pmean(compute_loss(variables, shard), "batch"))(variables)

    mesh = jax.sharding.Mesh(np.array(jax.devices()), "batch")
    sharded_function = jax.shard_map(compute_shard_gradient, mesh=mesh, in_specs=(P(), P("batch")), out_specs=P())
    actual = jax.jit(sharded_function)(variables, X)
    expected, _ = compute_gradients(variables, X)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), actual, expected)
