"""Exports a model as a serialised `jax.export` program, which needs only JAX to run."""

import contextlib
from collections.abc import Iterator

import jax

from stenet_jax import models
from stenet_jax.models.network import make_abstract_inputs
from stenet_jax.runtime.devices import use_highest_matmul_precision

PLATFORMS = ("cpu", "cuda", "tpu")


def serialise_model(network: models.Network, variables: models.Variables) -> bytes:
    """Returns a program with weights that maps RGB [b, size, size, 3] and depth [b, size, size] to saliency."""

    # The exported program stores this function's name, as `Exported.fun_name`.
    def predict_saliency(rgb: jax.Array, depth: jax.Array) -> jax.Array:
        with use_highest_matmul_precision(None):
            return network.bind(variables)(rgb, depth).saliency

    (batch_size,) = jax.export.symbolic_shape("batch")
    inputs = make_abstract_inputs(network, batch_size)
    with _omit_source_locations():
        exported = jax.export.export(jax.jit(predict_saliency), platforms=PLATFORMS)(*inputs)
        return bytes(exported.serialize())


@contextlib.contextmanager
def _omit_source_locations() -> Iterator[None]:
    """Stops JAX from storing a Python traceback, which contains local file paths, with each operation."""
    option = "jax_traceback_in_locations_limit"
    previous_limit = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, previous_limit)
