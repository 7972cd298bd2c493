"""The networks, as Flax Linen modules around pure functions of arrays."""

from stenet_jax.models.d3net import D3Net
from stenet_jax.models.network import Network, Outputs, Variables, get_variable_shapes, initialise
from stenet_jax.models.presets import ARCHITECTURES, PRESETS, build, get_model_config, preset, resolve_dtype
from stenet_jax.models.sagem import SAGEM
from stenet_jax.models.salrm import SALRM
from stenet_jax.models.stenet import STENet
from stenet_jax.models.superpixels import Generator, Superpixels

__all__ = [
    "ARCHITECTURES",
    "PRESETS",
    "SAGEM",
    "SALRM",
    "D3Net",
    "Generator",
    "Network",
    "Outputs",
    "STENet",
    "Superpixels",
    "Variables",
    "build",
    "get_model_config",
    "get_variable_shapes",
    "initialise",
    "preset",
    "resolve_dtype",
]
