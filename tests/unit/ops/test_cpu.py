"""The CPU implementations against the reference implementations."""

import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stenet_jax.ops import cpu, registry
from stenet_jax.ops.reference import attention, conv, dense, norm, top_k
from tests.unit.ops.helpers import assert_same_value_and_gradients, sample_normal

IMPLEMENTATIONS = {implementation.op_name: implementation for implementation in cpu.IMPLEMENTATIONS}
IM2COL_CHANNELS = cpu.MIN_IM2COL_CHANNELS

# {operation name: [(dispatching function, shapes of the array arguments, static arguments)]}
CASES = {
    "linear": [
        (dense.linear, [(row_count, in_width), (in_width, out_width), (out_width,)], [])
        for row_count, in_width, out_width in [(1, 1, 1), (7, 3, 2), (64, 147, 48)]
    ],
    "layer_norm": [(norm.layer_norm, [(2, 3, 16), (16,), (16,)], [1e-5])],
    "add_bias": [(attention.add_bias, [(2, 3, 4, 5), (4, 5)], [])],
    "conv": [
        *(
            (conv.conv, [(2, 5, 8, IM2COL_CHANNELS), (kernel_size, kernel_size, IM2COL_CHANNELS, 6)], [stride])
            for kernel_size in (1, 3)
            for stride in (1, 2)
        ),
        (conv.conv, [(2, 48, 50, 3), (3, 3, 3, 5)], []),
        (conv.conv, [(1, 53, 47, 4), (3, 3, 4, 5)], []),
        *(
            (conv.conv, [(2, 9, 12, 3), (kernel_size, kernel_size, 3, 4)], [stride, padding])
            for kernel_size, stride, padding in [(1, 2, None), (3, 2, None), (7, 2, None), (4, 4, 0), (2, 3, 1)]
        ),
    ],
    "depthwise_conv": [(conv.depthwise_conv, [(2, 6, 9, 4), (5, 5, 4)], [])],
    "max_pool": [(conv.max_pool, [(2, 5, 8, 3)], []), (conv.max_pool, [(2, 7, 8, 3)], [3])],
}


def assert_matches_reference(op_name, operation, inputs, static_arguments, tolerance):
    """Compares the CPU implementation and the reference, in the dtype of `inputs`, with the reference in float32."""
    spy = mock.Mock(wraps=IMPLEMENTATIONS[op_name].function)

    def apply_operation(*inputs):
        return operation(*inputs, *static_arguments).astype("float32")

    def apply_on_cpu(*inputs):
        with registry.use_implementations(registry.Implementation(op_name, spy)):
            return apply_operation(*inputs)

    def apply_in_float32(*inputs):
        return apply_operation(*(x.astype("float32") for x in inputs))

    assert_same_value_and_gradients(apply_operation, apply_in_float32, *inputs, tolerance=tolerance)
    spy.assert_not_called()
    assert_same_value_and_gradients(apply_on_cpu, apply_in_float32, *inputs, tolerance=tolerance)
    spy.assert_called_once()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("op_name", [name for name in IMPLEMENTATIONS if name not in ("call", "top_k_of_rows")])
def test_implementation_is_called_and_matches_reference(op_name, dtype, tolerance):
    rng = np.random.default_rng(0)
    input_dtype = "float32" if op_name == "add_bias" else dtype
    for operation, shapes, static_arguments in CASES[op_name]:
        inputs = [jnp.asarray(sample_normal(rng, *shape), input_dtype) for shape in shapes]
        assert_matches_reference(op_name, operation, inputs, static_arguments, tolerance)


def test_conv_gradients_in_loop_have_layout_of_fast_kernel():
    def compute_loss(kernel, x):
        with registry.use_implementations(*cpu.IMPLEMENTATIONS):
            return jnp.square(conv.conv(conv.conv(x, kernel), kernel, 2)).sum()

    def compute_gradients(kernel, microbatches):
        return jax.lax.map(lambda x: jax.grad(compute_loss)(kernel, x), microbatches)

    compiled = (
        jax.jit(compute_gradients).lower(np.ones((3, 3, 16, 16), "f"), np.ones((3, 2, 20, 20, 16), "f")).compile()
    )
    assert set(re.findall(r"dim_labels=([\w>-]+)", compiled.as_text())) == {"b01f_01io->b01f"}


def test_top_k_implementation_is_called_and_matches_reference():
    scores = sample_normal(np.random.default_rng(0), 3, 4, 300)
    expected = top_k.compute_top_k_mask(scores, 108)

    spy = mock.Mock(wraps=IMPLEMENTATIONS["top_k_of_rows"].function)
    with registry.use_implementations(registry.Implementation("top_k_of_rows", spy)):
        actual = top_k.compute_top_k_mask(scores, 108)
    spy.assert_called_once()
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("window_size", [2, 3])
def test_max_pool_routes_gradient_of_tied_window_like_reference(window_size):
    x = np.maximum(np.round(sample_normal(np.random.default_rng(0), 2, 7, 10, 3)), 0)  # Ties, as after a ReLU.
    assert_same_value_and_gradients(lambda x: cpu.max_pool(x, window_size), lambda x: conv.max_pool(x, window_size), x)
