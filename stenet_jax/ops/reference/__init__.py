"""Reference implementations in plain JAX, which support every device and transformation.

Importing this package registers all operations.
"""

from stenet_jax.ops.reference import attention, calls, conv, dense, norm, top_k

__all__ = ["attention", "calls", "conv", "dense", "norm", "top_k"]
