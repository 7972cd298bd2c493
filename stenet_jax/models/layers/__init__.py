"""Layers in plain JAX, which support every device and transformation. `tuned_for` selects faster implementations.

They follow PyTorch's conventions, have float32 parameters, and compute in the precision of their input.
"""

from stenet_jax.models.layers.blocks import FFN, Project, flatten_spatial, standardise
from stenet_jax.models.layers.conv import Conv
from stenet_jax.models.layers.dense import Dense
from stenet_jax.models.layers.dropout import Dropout, DropPath
from stenet_jax.models.layers.norm import FrozenBatchNorm, LayerNorm
from stenet_jax.ops.reference.attention import attend
from stenet_jax.ops.reference.dense import einsum, gelu
from stenet_jax.ops.selection import tuned_for

__all__ = [
    "FFN",
    "Conv",
    "Dense",
    "DropPath",
    "Dropout",
    "FrozenBatchNorm",
    "LayerNorm",
    "Project",
    "attend",
    "einsum",
    "flatten_spatial",
    "gelu",
    "standardise",
    "tuned_for",
]
