"""The choice of implementations for a device."""

import types

import pytest

from stenet_jax.ops import cudnn, gpu
from stenet_jax.ops.selection import select_implementations


@pytest.mark.parametrize(
    ("dtype", "attention", "is_accurate", "expected"),
    [
        ("bfloat16", "auto", True, cudnn.IMPLEMENTATIONS),
        ("bfloat16", "auto", False, ()),
        ("bfloat16", "cudnn", False, cudnn.IMPLEMENTATIONS),
        ("bfloat16", "plain", True, ()),
        ("float32", "auto", True, ()),
    ],
)
def test_gpu_uses_cudnn_depending_on_dtype_mode_and_accuracy(monkeypatch, dtype, attention, is_accurate, expected):
    monkeypatch.setattr(cudnn, "is_accurate_on", lambda device: is_accurate)
    device = types.SimpleNamespace(platform="gpu")
    assert select_implementations(device, dtype, attention) == gpu.IMPLEMENTATIONS + expected
