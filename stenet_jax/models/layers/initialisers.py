"""Flax initialisers that can also run in NumPy.

XLA takes almost a minute to compile the random initialisation of a whole network. NumPy needs no compilation.
"""

import contextvars
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

Shape = tuple[int, ...]
Initialiser = Callable[[Any, Shape], Any]

_host_rng: contextvars.ContextVar[np.random.Generator | None] = contextvars.ContextVar("host_rng", default=None)


def make_normal_initialiser(stddev: float) -> Initialiser:
    """Returns a normal initialiser with mean 0 and the standard deviation `stddev`."""

    def sample_normal(key: jax.Array, shape: Shape) -> Any:
        if rng := _host_rng.get():
            return np.float32(stddev) * rng.standard_normal(shape, np.float32)
        return stddev * jax.random.normal(key, shape)

    return sample_normal


def make_scaled_normal(gain: float) -> Initialiser:
    """Returns a normal initialiser with mean 0 and the variance `gain` / fan-in."""

    def sample_scaled_normal(key: jax.Array, shape: Shape) -> Any:
        fan_in = math.prod(shape[:-1])
        return make_normal_initialiser((gain / fan_in) ** 0.5)(key, shape)

    return sample_scaled_normal


def _make_constant_initialiser(make_array: Callable[[Shape], np.ndarray]) -> Initialiser:
    def init_constant(key: jax.Array | None, shape: Shape) -> Any:
        array_module = np if _host_rng.get() else jax.numpy
        return array_module.asarray(make_array(shape), np.float32)

    return init_constant


zeros = _make_constant_initialiser(np.zeros)
ones = _make_constant_initialiser(np.ones)
identity = _make_constant_initialiser(lambda shape: np.eye(shape[0], shape[1]))
alternating = _make_constant_initialiser(lambda shape: np.resize([0.5, -0.5], shape) / shape[0] ** 0.5)


def init_on_host(module: nn.Module, seed: int, *inputs: Any) -> dict[str, Any]:
    """Returns the variables of `module.init` as NumPy arrays, without running `module`. `inputs` may be abstract."""
    variables: dict[tuple[str, ...], Any] = {}

    def init_variables(key: jax.Array, *inputs: Any) -> dict[tuple[str, ...], Any]:
        """Stores the NumPy results in `variables`, and returns the traced results of all other initialisers."""
        flat_variables = traverse_util.flatten_dict(module.init(key, *inputs))
        variables.update({path: value for path, value in flat_variables.items() if isinstance(value, np.ndarray)})
        return {path: value for path, value in flat_variables.items() if path not in variables}

    token = _host_rng.set(np.random.default_rng(seed))
    try:
        remaining_variables = jax.eval_shape(init_variables, jax.ShapeDtypeStruct((2,), np.uint32), *inputs)
    finally:
        _host_rng.reset(token)
    if remaining_variables:
        zero_inputs = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), inputs)
        # The lambda is a new function, so JAX does not reuse the trace above.
        jitted_init = jax.jit(lambda *arguments: init_variables(*arguments))
        variables.update(jax.device_get(jitted_init(jax.random.key(seed), *zero_inputs)))
    return traverse_util.unflatten_dict(variables)
