"""The reference implementations against JAX's and PyTorch's own operations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from stenet_jax.models import layers
from stenet_jax.ops.reference import conv, top_k
from tests.unit.ops.helpers import assert_same_value_and_gradients, sample_normal


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(2, 5, 7, 3), (1, 1, 1, 2)])
def test_upsample_matches_bilinear_resize(rng, shape):
    batch_size, height, width, channel_count = shape

    def resize_bilinear(x):
        return jax.image.resize(x, (batch_size, 2 * height, 2 * width, channel_count), "bilinear")

    assert_same_value_and_gradients(conv.upsample, resize_bilinear, sample_normal(rng, *shape))


@pytest.mark.parametrize("subscripts", ["bij,bjk->bik", "...ij,...kj->...ik"])
def test_bfloat16_einsum_matches_float32_einsum(rng, subscripts):
    operands = [jnp.asarray(sample_normal(rng, 2, 6, 6), jnp.bfloat16) for _ in range(2)]
    assert_same_value_and_gradients(
        lambda a, b: layers.einsum(subscripts, a, b),
        lambda a, b: jnp.einsum(subscripts, a.astype("float32"), b.astype("float32")),
        *operands,
        tolerance=2e-2,
    )


def test_attention_matches_pytorch(rng):
    q, k, v = (sample_normal(rng, 3, 2, 5, 8) for _ in range(3))
    bias = sample_normal(rng, 4, 5, 5)
    penalty = np.where(sample_normal(rng, 2, 1, 5, 5) > 1, -100.0, 0.0)
    qkv_by_head = [torch.tensor(x).unflatten(-1, (4, 2)).transpose(2, 3) for x in (q, k, v)]
    expected = torch.nn.functional.scaled_dot_product_attention(*qkv_by_head, torch.tensor(bias + penalty).float())

    actual = layers.attend(q, k, v, 4, bias, penalty)
    np.testing.assert_allclose(actual, expected.transpose(2, 3).flatten(3), atol=1e-5)


def test_gelu_matches_exact_gelu(rng):
    x = 3 * sample_normal(rng, 1000)
    assert_same_value_and_gradients(layers.gelu, lambda x: jax.nn.gelu(x, approximate=False), x)


@pytest.mark.parametrize(("input_shape", "output_shape"), [((3, 4), (7, 8)), ((1, 1), (3, 2))])
def test_resize_aligned_matches_pytorch(rng, input_shape, output_shape):
    x = sample_normal(rng, 2, *input_shape, 3)
    channels_first = torch.tensor(x).permute(0, 3, 1, 2)
    expected = torch.nn.functional.interpolate(channels_first, output_shape, mode="bilinear", align_corners=True)

    actual = conv.resize_aligned(jnp.asarray(x), *output_shape)
    np.testing.assert_allclose(actual, expected.permute(0, 2, 3, 1), atol=1e-5)


@pytest.mark.parametrize(("score_count", "k"), [(25, 9), (300, 108), (300, 1), (9, 9)])
@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("platform", [None, "cpu"])
def test_top_k_mask_matches_lax_top_k(rng, score_count, k, axis, platform):
    scores = sample_normal(rng, 3, 4, score_count)
    scores[0] = np.round(scores[0]) + 0.0  # Rounding makes ties, and the addition turns -0.0 into 0.0.
    scores[1][sample_normal(rng, 4, score_count) > -0.5] = -np.inf  # Often fewer than k finite scores remain.
    expected = np.zeros(scores.shape, bool)
    np.put_along_axis(expected, np.asarray(jax.lax.top_k(scores, k)[1]), True, -1)

    with layers.tuned_for(platform):
        actual = top_k.compute_top_k_mask(np.moveaxis(scores, -1, axis), k, axis)
    np.testing.assert_array_equal(np.moveaxis(actual, axis, -1), expected & np.isfinite(scores))
