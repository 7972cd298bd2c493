"""Quantises the large matmuls of an ONNX model to int8. Activations are quantised at run time."""

import logging
import math
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization

from stenet_jax.storage.quantisation import MIN_QUANTISED_ELEMENTS


def quantise_model(content: bytes) -> bytes:
    model = onnx.load_from_string(content)
    sizes = {constant.name: math.prod(constant.dims) for constant in model.graph.initializer}
    large_matmuls = [
        node
        for node in model.graph.node
        if node.op_type == "MatMul" and sizes.get(node.input[1], 0) >= MIN_QUANTISED_ELEMENTS
    ]
    if not large_matmuls:
        return content
    for node in large_matmuls:
        node.name = node.output[0]

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        logging.disable(logging.WARNING)  # The quantiser advises a preprocessing step, on the root logger.
        try:
            quantization.quantize_dynamic(
                model,
                path,
                op_types_to_quantize=["MatMul"],
                nodes_to_quantize=[node.name for node in large_matmuls],
                per_channel=True,
                reduce_range=True,  # With 8 bits, sums of products saturate on a CPU without VNNI.
            )
        finally:
            logging.disable(logging.NOTSET)
        return path.read_bytes()
