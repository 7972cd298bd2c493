"""Attention through cuDNN, which never stores the scores, and the numerical check that enables it on a device."""

import functools
import logging
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stenet_jax.ops.registry import get_reference, make_implementations, register_op

# Relative to the norm. Rounding to bfloat16 causes a third of this error, and a wrong mask or layout far more.
TOLERANCE = 0.03
MAX_BATCH_SIZE = 65_535  # CUDA's limit on one axis of a kernel's grid.
CHECKED_HEAD_WIDTHS = (8, 16, 32, 64, 128)  # cuDNN has a kernel for each width. Only checked ones are used.

log = logging.getLogger(__name__)

_reference_attention = get_reference("attention")


@register_op("fused_attention")
def compute_fused_attention(q: Array, k: Array, v: Array, **options: Any) -> Array:
    return jax.nn.dot_product_attention(q, k, v, implementation="cudnn", **options)


def attend(
    q: Array,
    k: Array,
    v: Array,
    heads: int,
    bias: Array | None = None,
    penalty: Array | None = None,
    lengths: Array | None = None,
) -> Array:
    """Computes `reference.attention.attend` with cuDNN, and falls back to it for unsupported shapes and dtypes."""
    # cuDNN shares a bias across the whole batch or not at all, so windows with separate masks are folded into heads.
    window_count = 1 if penalty is None else len(penalty)
    is_biased = bias is not None or penalty is not None
    if not _is_supported(q, k, v, heads, window_count, is_biased):
        return _reference_attention(q, k, v, heads, bias, penalty, lengths)
    query_count = q.shape[-2]
    key_count = k.shape[-2]

    def to_cudnn_layout(x: Array) -> Array:
        """Returns `x` [..., tokens, c] as [batch, tokens, windows · heads, c / heads]."""
        x = x.reshape(-1, window_count, x.shape[-2], x.shape[-1]).swapaxes(1, 2)
        return x.reshape(*x.shape[:2], window_count * heads, -1)

    options: dict[str, Any] = {}
    if is_biased:
        bias_terms = [term for term in (bias, penalty) if term is not None]
        total_bias = sum(bias_terms, jnp.zeros((window_count, heads, query_count, key_count)))
        options["bias"] = total_bias.reshape(1, -1, query_count, key_count).astype(q.dtype)
    if lengths is not None:
        options["key_value_seq_lengths"] = jnp.maximum(lengths, 1).ravel()  # A length of 0 gives NaN.

    # Values must have the width of the keys, so wider values are split into chunks.
    value_chunks = jnp.split(to_cudnn_layout(v), v.shape[-1] // q.shape[-1], -1)
    output_chunks = [
        compute_fused_attention(to_cudnn_layout(q), to_cudnn_layout(k), chunk, **options) for chunk in value_chunks
    ]
    output = jnp.concatenate(output_chunks, -1).reshape(-1, query_count, window_count, v.shape[-1])
    return output.swapaxes(1, 2).reshape(*q.shape[:-1], -1)


def _is_supported(q: Array, k: Array, v: Array, num_heads: int, window_count: int, is_biased: bool) -> bool:
    query_count = q.shape[-2]
    key_count = k.shape[-2]
    batch_size = math.prod(q.shape[:-2]) // window_count
    return (
        q.dtype == jnp.bfloat16
        and q.shape[-1] // num_heads in CHECKED_HEAD_WIDTHS
        and v.shape[-1] % q.shape[-1] == 0
        and min(query_count, key_count) > 1
        and max(batch_size, window_count * num_heads) <= MAX_BATCH_SIZE
        and not (is_biased and (query_count % 2 or key_count % 2))
    )


def measure_error(device: Any) -> float:
    """Returns the largest relative error, in a result or a gradient, over the attention variants of the networks."""
    rng = np.random.default_rng(0)
    num_heads = 2
    window_count = 4
    token_count = 144

    def sample_normal(*shape: int) -> Array:
        return jax.device_put(rng.standard_normal(shape).astype(jnp.bfloat16), device)

    inputs = [
        {name: sample_normal(2, window_count, token_count, num_heads * width) for name in ("q", "k", "v", "second_v")}
        | {"bias": sample_normal(num_heads, token_count, token_count)}
        for width in CHECKED_HEAD_WIDTHS
    ]
    regions = rng.integers(2, size=(window_count, 1, token_count))
    penalty = np.where(regions[..., None] == regions[..., None, :], np.float32(0), np.float32(-100))
    lengths = rng.integers(1, token_count + 1, (2, window_count), np.int32)

    def call_variants(implementation: Any, q: Array, k: Array, v: Array, second_v: Array, bias: Array) -> Any:
        return (
            implementation(q, k, v, num_heads, bias),
            implementation(q, k, v, num_heads, bias, penalty),
            implementation(q, k, jnp.concatenate([v, second_v], -1), num_heads, lengths=lengths),
            implementation(q[:, :, :49], k[:, :, :9], v[:, :, :9], num_heads),
        )

    def compute_results(implementation: Any, inputs: list[dict[str, Array]]) -> Any:
        outputs, compute_vjp = jax.vjp(lambda inputs: [call_variants(implementation, **x) for x in inputs], inputs)
        return outputs, compute_vjp(outputs)

    actual = jax.jit(functools.partial(compute_results, attend))(inputs)
    float32_inputs = jax.tree.map(lambda x: x.astype("float32"), inputs)
    expected = jax.jit(functools.partial(compute_results, _reference_attention))(float32_inputs)
    relative_errors = []
    for actual_leaf, expected_leaf in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        expected_array = np.asarray(expected_leaf, np.float32)
        difference = np.asarray(actual_leaf, np.float32) - expected_array
        relative_errors.append(np.linalg.norm(difference) / np.linalg.norm(expected_array))
    return float(np.max(relative_errors))


@functools.cache
def is_accurate_on(device: Any) -> bool:
    """Returns whether cuDNN's attention runs on `device` within `TOLERANCE`, and logs a warning if not."""
    try:
        relative_error = measure_error(device)
    except Exception as error:  # JAX, XLA and cuDNN each raise a different type for an unsupported GPU or library.
        log.warning(
            "cuDNN's attention failed on this device (%s), so the reference implementation is used",
            str(error)[:200].strip(),
        )
        return False
    is_accurate = relative_error < TOLERANCE  # False for NaN.
    if not is_accurate:
        log.warning(
            "cuDNN's attention has a relative error of %.1f %% on this device, so the reference implementation is used",
            100 * relative_error,
        )
    return is_accurate


IMPLEMENTATIONS = make_implementations(attention=attend)
