"""The forward pass of a network, as the pure functions that a `Model` compiles."""

from typing import Any

import flax
import jax

from stenet_jax import models
from stenet_jax.errors import InputError
from stenet_jax.models import sown
from stenet_jax.ops import registry
from stenet_jax.runtime.devices import use_highest_matmul_precision
from stenet_jax.utils.pixels import to_unit

VARIABLE_ERRORS = (
    flax.errors.ScopeCollectionNotFound,
    flax.errors.ScopeParamNotFoundError,
    flax.errors.ScopeParamShapeError,
)


def apply_network(
    network: models.Network,
    implementations: registry.Implementations,
    platform: str,
    params: models.Variables,
    rgb: jax.Array,
    depth: jax.Array,
) -> tuple[models.Outputs, dict[str, Any]]:
    """Returns the outputs and intermediates for inputs in [0, 1]. Unused intermediates cost nothing under `jit`."""
    try:
        with registry.use_implementations(*implementations), use_highest_matmul_precision(platform):
            outputs, state = network.apply(params, rgb, depth, mutable="intermediates")
    except VARIABLE_ERRORS as error:
        cause = str(error).partition(" (https")[0]
        raise InputError(f"the weights do not fit the model's code, which must be as in training: {cause}") from error
    return outputs, state.get("intermediates", {})


def predict_maps(
    network: models.Network,
    implementations: registry.Implementations,
    platform: str,
    names: tuple[str, ...],
    params: models.Variables,
    rgb: jax.Array,
    depth: jax.Array,
) -> dict[str, jax.Array]:
    """Returns the maps in `names` for integer inputs.

    `names` may contain "saliency", the names of logits, and "superpixels", which stands for all of `sown.assignments`.
    """
    outputs, intermediates = apply_network(network, implementations, platform, params, to_unit(rgb), to_unit(depth))
    maps = {name: jax.nn.sigmoid(logits) for name, logits in outputs.logits.items() if name in names}
    if "saliency" in names:
        maps["saliency"] = outputs.saliency
    if "superpixels" in names:
        maps |= sown.assignments(intermediates)
    return maps
