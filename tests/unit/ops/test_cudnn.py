"""The shapes that are passed to cuDNN's attention."""

import functools
from unittest import mock

import jax
import pytest

from stenet_jax.ops import cudnn


@pytest.mark.parametrize(
    ("batch_size", "key_count", "head_width", "is_fused"),
    [(2, 9, 8, True), (65_535, 2, 64, True), (2, 1, 8, False), (65_536, 2, 8, False), (2, 9, 24, False)],
)
def test_cudnn_gets_only_supported_and_checked_shapes(monkeypatch, batch_size, key_count, head_width, is_fused):
    fused_attention = mock.Mock(wraps=functools.partial(jax.nn.dot_product_attention, implementation="xla"))
    monkeypatch.setattr(cudnn, "compute_fused_attention", fused_attention)
    q = jax.ShapeDtypeStruct((batch_size, 4, head_width), "bfloat16")
    k = jax.ShapeDtypeStruct((batch_size, key_count, head_width), "bfloat16")

    assert jax.eval_shape(lambda q, k: cudnn.attend(q, k, k, 1), q, k).shape == q.shape
    assert fused_attention.called == is_fused
    assert not any(call.kwargs for call in fused_attention.call_args_list)
