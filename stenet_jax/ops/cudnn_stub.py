"""A stub of cuDNN's attention for ahead-of-time compilation, because XLA cannot compile cuDNN without a driver."""

from typing import Any

import jax
from jax import Array

from stenet_jax.ops import cudnn
from stenet_jax.ops.registry import make_implementations


def compute_fused_attention(q: Array, k: Array, v: Array, bias: Array | None = None, **constants: Array) -> Array:
    """Calls opaque kernels with the operands and results of cuDNN's. They can be compiled, but not run."""

    def call_kernel(name: str, result_template: Any, *operands: Any) -> Any:
        result_shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), result_template)
        flat_shapes, structure = jax.tree.flatten(result_shapes)
        kernel = jax.ffi.ffi_call(name, flat_shapes, vmap_method="broadcast_all")
        return jax.tree.unflatten(structure, kernel(*jax.tree.leaves(operands)))

    def run_forward(inputs: Any, constants: Any) -> Any:
        softmax_statistics = jax.ShapeDtypeStruct(q.shape[:3], "float32")
        results = call_kernel("fmha_forward", (q, softmax_statistics), inputs, constants)
        return results[0], (inputs, constants, results)

    def run_backward(residuals: Any, cotangent: Array) -> Any:
        inputs = residuals[0]
        return call_kernel("fmha_backward", inputs, residuals, cotangent), None

    attention = jax.custom_vjp(lambda *arguments: run_forward(*arguments)[0])
    attention.defvjp(run_forward, run_backward)
    return attention((q, k, v, bias), constants)


IMPLEMENTATIONS = cudnn.IMPLEMENTATIONS + make_implementations(fused_attention=compute_fused_attention)
