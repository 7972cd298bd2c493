"""Selects the colour or depth channels of an OpenEXR file by name."""

import re
from typing import NamedTuple

import OpenImageIO

from stenet_jax.errors import InputError, format_truncated_list

# Layer names in order of preference. "" stands for channels without a layer.
COLOUR_LAYERS = ("", "combined", "rgba", "rgb", "beauty", "image")
DEPTH_LAYERS = ("depth", "z", "zdepth")


class Layer(NamedTuple):
    """The channels of `subimage` whose names share a prefix, as {upper-case component name: channel index}."""

    subimage: int
    name: str
    channels: dict[str, int]


def select_channels(reader: OpenImageIO.ImageInput, file_name: str, is_depth: bool) -> tuple[int, list[int]]:
    """Returns the subimage index and the channel indices of the depth, or of the colours followed by any alpha."""
    layers = _list_layers(reader)
    candidates = _find_depth_layers(layers) if is_depth else []
    if not candidates and (not is_depth or len(layers) == 1):  # Depth is also saved as a greyscale image.
        candidates = _find_colour_layers(layers)
    if len(candidates) != 1:
        names = [f"{layer.name}.{component}".lstrip(".") for layer in layers for component in layer.channels]
        role = "depth" if is_depth else "colour"
        expected_names = "Z" if is_depth else "R, G and B"
        raise InputError(
            f"{file_name} has no unique {role} among its channels ({format_truncated_list(names, 12)}): "
            f"export the {role} alone, or name its channels {expected_names}"
        )
    return candidates[0].subimage, list(candidates[0].channels.values())


def _list_layers(reader: OpenImageIO.ImageInput) -> list[Layer]:
    layers: dict[tuple[int, str], Layer] = {}
    subimage = 0
    while reader.seek_subimage(subimage, 0):
        spec = reader.spec()
        for index, channel_name in enumerate(spec.channelnames):
            prefix, _, component = channel_name.rpartition(".")
            name = prefix or spec.get("name", "")
            layers.setdefault((subimage, name), Layer(subimage, name, {})).channels[component.upper()] = index
        subimage += 1
    return list(layers.values())


def _find_depth_layers(layers: list[Layer]) -> list[Layer]:
    """Returns the layers that are named like depth, or else the Z channels that are not components of a vector."""
    if named := _filter_by_name(layers, DEPTH_LAYERS):
        return [
            _keep_components(layer, ["Z"] if "Z" in layer.channels else list(layer.channels)[:1]) for layer in named
        ]
    return [
        _keep_components(layer, [component])
        for layer in layers
        for component in layer.channels
        if component.lower() in DEPTH_LAYERS and "X" not in layer.channels
    ]


def _find_colour_layers(layers: list[Layer]) -> list[Layer]:
    colour_layers = []
    for layer in layers:
        components = [component for component in layer.channels if component != "A"]
        if {"R", "G", "B"} <= set(components):
            colour_layers.append(_keep_components(layer, ["R", "G", "B", "A"]))
        elif len(layers) == 1 and len(components) == 1:
            colour_layers.append(_keep_components(layer, [*components, "A"]))
        elif "Y" in components and "X" not in components:
            colour_layers.append(_keep_components(layer, ["Y", "A"]))
        elif len(layers) == 1 and not components:
            colour_layers.append(layer)
    return _filter_by_name(colour_layers, COLOUR_LAYERS) or colour_layers


def _filter_by_name(layers: list[Layer], names: tuple[str, ...]) -> list[Layer]:
    """Returns the layers with the first of `names` that any has. "ViewLayer.Depth" has the name "depth"."""
    for name in names:
        if matches := [layer for layer in layers if re.sub(r".*\.|[ _-]", "", layer.name.lower()) == name]:
            return matches
    return []


def _keep_components(layer: Layer, components: list[str]) -> Layer:
    return layer._replace(channels={name: layer.channels[name] for name in components if name in layer.channels})
