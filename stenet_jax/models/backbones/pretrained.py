"""Loads pretrained weights into a network's backbones."""

from typing import TYPE_CHECKING, Any

import numpy as np
from flax import traverse_util

from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.models.backbones.backbone import Backbone, Placed, Tensors
from stenet_jax.utils import weights_file

if TYPE_CHECKING:
    from stenet_jax.models.network import Network, Variables


def get_pretrained_prefixes(network: "Network") -> tuple[str, ...]:
    """Returns the path prefixes of the pretrained variables of `network`, such as "rgb_encoder/"."""
    return tuple(_get_prefix(path, encoder.backbone) for path, encoder in network.backbones().items())


def list_sources(network: "Network", source: str = "auto") -> list[str]:
    """Returns the distinct weight files or hub names that `load_pretrained` reads for `source`."""
    return list(dict.fromkeys(_resolve_source(encoder, source) for encoder in network.backbones().values()))


def load_pretrained(network: "Network", variables: "Variables", source: str = "auto") -> "Variables":
    """Returns `variables` with each backbone's weights from `source`, or for "auto" from its default source."""
    flat_variables = traverse_util.flatten_dict(variables)
    if source != "auto" and not network.backbones():
        raise InputError(f"{type(network).__name__} has no backbone to load {source} into: set weights to 'none'")

    tensors_by_source: dict[str, Tensors] = {}
    for path, encoder in network.backbones().items():
        encoder_source = _resolve_source(encoder, source)
        if not encoder_source:
            raise InputError(f"{path} has no pretrained weights: set weights to 'none' to initialise it randomly")
        if encoder_source not in tensors_by_source:
            weights_path = weights_file.locate_weights(encoder_source, prefers_cache=True)
            tensors_by_source[encoder_source] = weights_file.read_weights(weights_path)

        names_by_key = _get_tensor_names(flat_variables, _get_prefix(path, encoder.backbone))
        tensors = convert_and_validate_weights(
            encoder.backbone,
            stored=tensors_by_source[encoder_source],
            expected={name: flat_variables[key] for key, name in names_by_key.items()},
            source=encoder_source,
        )
        flat_variables |= {key: tensors[name] for key, name in names_by_key.items()}
    return traverse_util.unflatten_dict(flat_variables)


def convert_and_validate_weights(backbone: Backbone, stored: Tensors, expected: dict[str, Any], source: str) -> Tensors:
    """Converts the tensors `stored` in `source`, and raises unless their names and shapes are those of `expected`."""
    tensors = backbone.convert(dict(stored), expected)
    check_tensor_shapes(tensors, expected, error_prefix=f"{source} does not match this encoder")
    return {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}


def check_tensor_shapes(tensors: Tensors, expected: dict[str, Any], error_prefix: str) -> None:
    if missing_names := sorted(set(expected) - set(tensors)):
        raise InputError(f"{error_prefix}: it lacks {format_truncated_list(missing_names, 3)}")
    if extra_names := sorted(set(tensors) - set(expected)):
        raise InputError(f"{error_prefix}: it also has {format_truncated_list(extra_names, 3)}")
    for name, variable in expected.items():
        if tensors[name].shape != variable.shape:
            raise InputError(f"{error_prefix}: the shape of {name} is {tensors[name].shape}, not {variable.shape}")


def _resolve_source(encoder: Placed, source: str) -> str:
    return encoder.weights if source == "auto" else source


def _get_prefix(path: str, backbone: Backbone) -> str:
    return "".join(f"{component}/" for component in (path, backbone.pretrained) if component)


def _get_tensor_names(flat_variables: dict[tuple[str, ...], Any], prefix: str) -> dict[tuple[str, ...], str]:
    """Returns the dotted path relative to `prefix` of each variable under it, by its key in `flat_variables`."""
    paths = {key: "/".join(key[1:]) for key in flat_variables}  # `key[0]` is the collection.
    return {key: path.removeprefix(prefix).replace("/", ".") for key, path in paths.items() if path.startswith(prefix)}
