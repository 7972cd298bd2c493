"""Reads the superpixels and top-k selections that STENet's levels sow into the "intermediates" collection.

For a network that has no superpixels, every function returns an empty dictionary.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from stenet_jax.models import salrm
from stenet_jax.models.superpixels import Superpixels

__all__ = ["assignments", "picks", "superpixels"]

STREAMS = ("rgb", "depth")


def superpixels(intermediates: Mapping[str, Any]) -> dict[str, tuple[Superpixels, Superpixels]]:
    """Returns the superpixels of each level.

    Args:
      intermediates: the "intermediates" collection of one forward pass.

    Returns:
      The RGB and the depth superpixels by level name, such as "level1", finest first.
    """
    levels = {name: level for name, level in sorted(intermediates.items()) if name.startswith("level")}
    pairs = {name: level["superpixels"][0] for name, level in levels.items() if "superpixels" in level}
    return {name: pair for name, pair in pairs.items() if pair}


def picks(intermediates: Mapping[str, Any]) -> dict[str, salrm.TopKSelection]:
    """Returns the pixels that SALRM selects at each level.

    Args:
      intermediates: the "intermediates" collection of one forward pass.

    Returns:
      By level name, the indices `pixels` into the flattened feature map and the mask `valid`, each `[b, M, k]` for M
        superpixels. Levels without SALRM are omitted.
    """
    local_modules = {name: intermediates[name].get("refine", {}) for name in superpixels(intermediates)}
    return {name: values["picks"][0] for name, values in local_modules.items() if "picks" in values}


def assignments(intermediates: Mapping[str, Any]) -> dict[str, Array]:
    """Returns the superpixel labels and the selection mask of each level.

    Args:
      intermediates: the "intermediates" collection of one forward pass.

    Returns:
      Maps `[b, h, w]` at each level's size, with keys such as "level1/rgb". "rgb" and "depth" are superpixel labels,
        "grid" is the index of the initial cell, and "picked" is the mask of the pixels that SALRM selects.
    """
    maps: dict[str, Array] = {}
    selections = picks(intermediates)
    for level, pair in superpixels(intermediates).items():
        for stream, stream_superpixels in zip(STREAMS, pair, strict=True):
            maps[f"{level}/{stream}"] = stream_superpixels.compute_labels()
        cells = pair[0].grid.cells
        shape = maps[f"{level}/rgb"].shape
        maps[f"{level}/grid"] = jnp.broadcast_to(cells, shape)
        if level in selections:
            maps[f"{level}/picked"] = salrm.compute_selection_mask(selections[level], cells.size).reshape(shape)
    return maps
