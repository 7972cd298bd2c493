"""The count of multiply-accumulate operations."""

import jax
import jax.numpy as jnp
import pytest

from stenet_jax.models import layers
from stenet_jax.models.macs import MacCount, count_macs
from stenet_jax.ops.reference import conv

W = jnp.ones((4, 4))
X = jnp.ones((3, 4))


@pytest.mark.parametrize(
    ("function", "weights", "x", "expected"),
    [
        (lambda w, x: x @ w, W, X, MacCount(48)),
        (lambda w, x: jax.jit(jax.checkpoint(jnp.dot))(x, w.T * 2), W, X, MacCount(48)),
        (lambda w, x: layers.einsum("ni,io->no", x.astype("bfloat16"), w), W, X, MacCount(48)),
        (lambda w, x: layers.attend(x @ w, x, x, 1), W, X, MacCount(48, 2 * 3 * 3 * 4)),
        (lambda w, x: jax.vmap(lambda row: row @ w)(x), W, X, MacCount(48)),
        (lambda w, x: jax.lax.scan(lambda h, layer: (h @ layer, None), x, w), jnp.ones((5, 4, 4)), X, MacCount(5 * 48)),
        (lambda w, x: jax.lax.scan(lambda h, row: (h @ w + row, None), jnp.zeros(4), x), W, X, MacCount(3 * 16)),
        (lambda w, x: conv.conv(x, w, stride=2), jnp.ones((3, 3, 2, 5)), jnp.ones((1, 8, 8, 2)), MacCount(16 * 90)),
        (lambda w, x: conv.depthwise_conv(x, w), jnp.ones((5, 5, 2)), jnp.ones((1, 8, 8, 2)), MacCount(64 * 50)),
        (lambda w, x: jax.image.resize(x, (6, 8), "bilinear"), W, X, MacCount()),
    ],
    ids=["dot", "nested", "bfloat16", "attention", "vmap", "scan", "recurrence", "conv", "depthwise", "resize"],
)
def test_mac_count_matches_manual_count(function, weights, x, expected):
    assert count_macs(function, weights, x) == expected


def test_while_loop_with_matmul_is_rejected():
    def multiply_in_loop(weights, x):
        return jax.lax.while_loop(lambda hidden: hidden.sum() < 9, lambda hidden: hidden @ weights, x)

    with pytest.raises(ValueError, match="while"):
        count_macs(multiply_in_loop, W, X)
