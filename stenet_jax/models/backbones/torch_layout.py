"""Conversion of PyTorch weights to Flax names and layouts, which all backbones share."""

import re
from collections.abc import Callable

import numpy as np

from stenet_jax.models.backbones.backbone import Tensors

# Pairs of a pattern and its replacement, for `re.sub`.
RenameRules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

# The classifier, and buffers that hold no learned value.
UNUSED_TENSOR_PATTERN = re.compile(
    r"^(head|fc|classifier|pre_logits|norm|(swin\.)?layernorm)\."
    r"|(relative_position_index|attn_mask|batches_tracked|mask_token)$"
)


def translate_weights(tensors: Tensors, rules: RenameRules) -> Tensors:
    """Renames `tensors` by each rule in order, concatenates query, key and value, and converts to Flax's layout."""

    def apply_rules(name: str) -> str:
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        return name

    tensors = {apply_rules(name): tensor for name, tensor in tensors.items() if not UNUSED_TENSOR_PATTERN.search(name)}
    for query_name in [name for name in tensors if ".query." in name]:
        qkv_names = [query_name.replace("query", role) for role in ("query", "key", "value")]
        if all(name in tensors and tensors[name].shape == tensors[query_name].shape for name in qkv_names):
            tensors[query_name.replace("query", "qkv")] = np.concatenate([tensors.pop(name) for name in qkv_names])
    return dict(convert_torch_parameter(name, tensor.astype(np.float32)) for name, tensor in tensors.items())


def convert_torch_parameter(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    """Returns the Flax name and layout of a PyTorch parameter."""
    if not name.endswith(".weight"):
        return name, tensor
    prefix = name.removesuffix("weight")
    if tensor.ndim == 1:
        return prefix + "scale", tensor
    if tensor.ndim == 4:
        return prefix + "kernel", tensor.transpose(2, 3, 1, 0)
    return prefix + "kernel", tensor.T


def resize_table(table: np.ndarray, size: int) -> np.ndarray:
    """Resizes a square `table` [s, s, c] bicubically to [size, size, c]."""
    import cv2  # Running a model does not require OpenCV.

    # OpenCV 5 accepts at most 128 channels, so each channel is resized separately.
    channels = np.moveaxis(table, 2, 0)
    return np.dstack([cv2.resize(channel, (size, size), interpolation=cv2.INTER_CUBIC) for channel in channels])
