"""Quantises large kernels to int8, with one scale for each output channel, which takes a quarter of the bytes."""

import numpy as np

Tensors = dict[str, np.ndarray]

SCALE_SUFFIX = ":scale"
# A smaller kernel would save few bytes, and has too few terms for the rounding errors to cancel.
MIN_QUANTISED_ELEMENTS = 2**15


def quantise_weights(tensors: Tensors) -> Tensors:
    """Returns `tensors` with each large kernel as int8, and its scales under the kernel's name plus `SCALE_SUFFIX`."""
    quantised = dict(tensors)
    for name, tensor in tensors.items():
        if name.endswith("kernel") and tensor.size >= MIN_QUANTISED_ELEMENTS:
            max_magnitudes = np.abs(tensor).reshape(-1, tensor.shape[-1]).max(0)
            scales = np.maximum(max_magnitudes / 127, np.finfo(np.float32).tiny)
            quantised[name + SCALE_SUFFIX] = scales
            quantised[name] = np.rint(tensor / scales).astype(np.int8)
    return quantised


def dequantise_weights(quantised: Tensors) -> Tensors:
    """Converts the quantised kernels to float32. Tensors without scales are returned unchanged."""
    tensors = {}
    for name, tensor in quantised.items():
        if not name.endswith(SCALE_SUFFIX):
            scales = quantised.get(name + SCALE_SUFFIX)
            tensors[name] = tensor if scales is None else tensor * scales
    return tensors
