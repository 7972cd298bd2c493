"""Operations that ONNX has as one operator. As separate primitives, each would take several passes over memory."""

from typing import Any

import jax
import numpy as np
from jax import Array

from stenet_jax.ops.registry import make_implementations

# ONNX Runtime normalises row by row, which is slower than matmuls for rows of up to this width.
MAX_MATMUL_NORM_WIDTH = 32


def _trace_operator(name: str, output_shape: tuple[Any, ...], *inputs: Any, **attributes: Any) -> Array:
    """Records the ONNX operator `name` as an FFI call, which is a single equation in the jaxpr and is never run."""
    output = jax.ShapeDtypeStruct(output_shape, inputs[0].dtype)
    return jax.ffi.ffi_call(name, output)(*inputs, **attributes)


def gelu(x: Array) -> Array:
    return _trace_operator("Gelu", x.shape, x)


def softmax(scores: Array) -> Array:
    return _trace_operator("Softmax", scores.shape, scores)


def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    width = x.shape[-1]
    if width > MAX_MATMUL_NORM_WIDTH:
        return _trace_operator("LayerNormalization", x.shape, x, scale, bias, epsilon=epsilon)
    identity = np.eye(width, dtype=np.float32)
    mean_matrix = np.full((width, width), 1 / width, np.float32)
    centred = x @ (identity - mean_matrix)
    variance = (centred * centred) @ mean_matrix
    normalised = centred / jax.lax.sqrt(variance + epsilon)
    return normalised @ (identity * scale) + bias


def upsample(x: Array) -> Array:
    batch_size, height, width, channels = x.shape
    output_shape = (batch_size, channels, 2 * height, 2 * width)
    empty_roi = np.zeros(0, np.float32)
    scales = np.array([1, 1, 2, 2], np.float32)
    resized = _trace_operator("Resize", output_shape, x.transpose(0, 3, 1, 2), empty_roi, scales, mode="linear")
    return resized.transpose(0, 2, 3, 1)


IMPLEMENTATIONS = make_implementations(gelu=gelu, softmax=softmax, layer_norm=layer_norm, upsample=upsample)
