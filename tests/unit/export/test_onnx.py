"""The translation of JAX primitives to ONNX."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax

from stenet_jax import InputError, models
from stenet_jax.export.onnx import primitives, serialise_model
from stenet_jax.export.onnx.graph import Graph
from tests import helpers

INDICES = np.array([[3, 0], [1, 1], [2, 4]])


def apply_grouped_convolution(x):
    return lax.conv_general_dilated(
        x,
        np.arange(24.0).reshape(3, 2, 1, 4),
        window_strides=(2, 1),
        padding=[(1, 0), (2, 1)],
        rhs_dilation=(1, 2),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=4,
    )


def scatter_rows(image):
    indices = (image[..., 0] > 0).astype(int)
    return jnp.ones((2, 4)).at[indices].add(image)


FUNCTIONS = {
    "materialised broadcast": lambda x: jnp.concatenate([jnp.ones_like(x), x[:, :1] + jnp.zeros_like(x)], 1),
    "slice and roll": lambda x: jnp.roll(x, 2, 1)[:, 1:, :, 0],
    "strided slice": lambda x: x[:, ::2, 1::2],
    "asymmetric padding": lambda x: lax.pad(x, 7.0, [(0, 0, 0), (2, -1, 0), (0, 1, 0), (0, 0, 0)]),
    "padded max pool": lambda x: nn.max_pool(x - 9, (3, 3), (2, 2), [(1, 0), (0, 1)]),
    "average pool": lambda x: nn.avg_pool(x, (2, 3), (2, 1), "SAME"),
    "grouped convolution": apply_grouped_convolution,
    "einsum": lambda x: jnp.einsum("bhwc,bkwc->kbch", x, x[:, :2]),
    "gather with shared indices": lambda x: x[:, :, INDICES],
    "batched gather": jax.vmap(lambda image: image[lax.top_k(image[:, 0, 0], 3)[1]]),
    "top-k with ties": lambda x: lax.top_k(jnp.floor(x), 2)[1].astype(float),
    "scatter-add with repeated indices": jax.vmap(scatter_rows),
    "boolean operations": lambda x: jnp.where(jnp.where(x > 0, x != x[:, :1], x < -1).any(1), 1.0, 2.0),
    "asinh": lambda x: jnp.arcsinh(x**5),
    "per-channel constant": lambda x: x[..., :3] * np.float32([1, 2, 3]),
    "integer division": lambda x: (jnp.floor(5 * x).astype(int) // 3).astype(float),
    "resize": lambda x: jax.image.resize(x, (x.shape[0], 9, 3, 4), "bilinear"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_translated_function_matches_jax_at_any_batch_size(name):
    def apply_function(x):
        return FUNCTIONS[name](x).ravel()

    graph = Graph()
    input_spec = jax.ShapeDtypeStruct((graph.batch, 6, 5, 4), np.float32)
    jaxpr = jax.make_jaxpr(apply_function)(input_spec)
    (output,) = primitives.translate_jaxpr(graph, jaxpr, [graph.add_input("x", input_spec)])
    session = onnxruntime.InferenceSession(graph.build_model("y", output).SerializeToString())

    for batch_size in (1, 3):
        x = np.random.default_rng(batch_size).standard_normal((batch_size, 6, 5, 4), np.float32)
        (actual,) = session.run(None, {"x": x})
        np.testing.assert_allclose(actual, jax.jit(apply_function)(x), atol=1e-4)


def test_unsupported_primitive_is_named_in_error(monkeypatch):
    monkeypatch.setattr("stenet_jax.models.d3net.standardise", lambda rgb: jnp.sort(rgb, 1))
    network = models.build(helpers.D3NET_MICRO)
    with pytest.raises(InputError, match="sort has no ONNX form"):
        serialise_model(network, models.initialise(network))
