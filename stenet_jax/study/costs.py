"""The modules and sizes that the cost study measures."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from stenet_jax import models
from stenet_jax.errors import get_registered
from stenet_jax.models import macs
from stenet_jax.models.mechanisms import (
    GENERATORS,
    GLOBAL_SLOTS,
    LOCAL_SLOTS,
    ModuleFactory,
    Settings,
    uses_superpixels,
)
from stenet_jax.models.repetition import apply_to_streams
from stenet_jax.study.profiler import Subject

# On a GPU, "dense" uses fused attention. This variant shows the cost of storing the attention matrix.
UNFUSED_DENSE = "dense-unfused"
GENERATOR_PREFIX = "generator:"
PAPER_MECHANISMS = ("sagem", "salrm", "generator:stenet")
DEFAULT_MECHANISMS = (
    "sagem",
    "salrm",
    "dense",
    "caf",
    "vam",
    *(GENERATOR_PREFIX + name for name in GENERATORS if name != "grid"),
)
PAPER_FEATURE_SIZE = 96  # the size of the finest feature map in the paper, in pixels

# The cell size at each level, for each row of the paper's Table IV.
TABLE_IV_CELL_SIZES = (
    (1, 1, 1, 1),
    (4, 4, 4, 4),
    (12, 12, 6, 6),
    (12, 12, 12, 12),
    (24, 24, 12, 12),
    (48, 24, 12, 12),
    (48, 48, 24, 12),
    (96, 48, 24, 12),
)


def get_module_factory(mechanism: str) -> ModuleFactory:
    """Returns the factory of `mechanism`. The registries are read at each call, because plugins add to them."""
    factories = {name: factory for name, factory in (GLOBAL_SLOTS | LOCAL_SLOTS).items() if factory}
    factories[UNFUSED_DENSE] = factories["dense"]
    factories |= {GENERATOR_PREFIX + name: factory for name, factory in GENERATORS.items()}
    return get_registered("mechanism", mechanism, factories)


@dataclasses.dataclass(frozen=True)
class Case:
    """A module and the sizes at which it is measured. The field names are CSV columns."""

    mechanism: str
    side: int = PAPER_FEATURE_SIZE  # the feature map's size, in pixels
    cell: int = 12  # the cell size, in pixels
    window: int = 5  # the window size, in cells
    batch: int = 1

    def describe_sizes(self) -> dict[str, Any]:
        """Returns the fields, and the superpixel count."""
        return dataclasses.asdict(self) | {"superpixels": math.ceil(self.side / self.cell) ** 2}

    def make_subject(self, dtype: str = "float32", remat: bool = False) -> Subject:
        features = jax.ShapeDtypeStruct((self.batch, self.side, self.side, Settings.width), jnp.dtype(dtype))
        attention = "plain" if self.mechanism == UNFUSED_DENSE else "auto"
        return Subject(ProfiledModule(self, remat), [features, features], attention)


class ProfiledModule(nn.Module):
    """The module of `case` on two feature maps. If it uses superpixels, both modalities' generators are included."""

    case: Case
    remat: bool = False

    @nn.compact
    def __call__(self, rgb: jax.Array, depth: jax.Array) -> Any:
        settings = Settings(cell=self.case.cell, window=self.case.window, picks=self.case.cell**2)
        module = get_module_factory(self.case.mechanism)(settings)
        call_module: Any = nn.remat(_call_module) if self.remat else _call_module
        if self.case.mechanism.startswith(GENERATOR_PREFIX):
            superpixels = call_module(module, rgb)
            return superpixels.tokens, jnp.exp(superpixels.log_association)
        if not uses_superpixels(module):
            return call_module(module, rgb, depth)
        generators = [GENERATORS["stenet"](settings) for _ in range(2)]
        superpixel_pair = tuple(apply_to_streams(generators, [rgb, depth], self.remat))
        return call_module(module, rgb, depth, superpixel_pair)


def _call_module(module: nn.Module, *inputs: Any) -> Any:
    return module(*inputs)


def make_sweeps(
    mechanisms: Sequence[str],
    feature_sizes: Sequence[int],
    cell_sizes: Sequence[int],
    window_sizes: Sequence[int],
    batch_sizes: Sequence[int] = (1,),
) -> dict[str, list[Case]]:
    """Returns {sweep name: cases}. The first word of a name is the field of `Case` that the sweep varies.

    The other fields vary at the feature size closest to `PAPER_FEATURE_SIZE`, and at the first of `batch_sizes`.
    """
    paper_mechanisms = [name for name in mechanisms if name in PAPER_MECHANISMS]
    fixed_size = min(feature_sizes, key=lambda size: abs(size - PAPER_FEATURE_SIZE))
    make_case = functools.partial(Case, side=fixed_size, batch=batch_sizes[0])
    return {
        "side": [make_case(name, side=size) for name in mechanisms for size in feature_sizes],
        "side at 64 superpixels": [
            make_case(name, side=size, cell=math.ceil(size / 8)) for name in paper_mechanisms for size in feature_sizes
        ],
        "cell": [make_case(name, cell=size) for name in paper_mechanisms for size in cell_sizes],
        "window": [make_case(name, window=size) for name in paper_mechanisms for size in window_sizes],
        "batch": [make_case(name, batch=size) for name in mechanisms for size in batch_sizes if len(batch_sizes) > 1],
    }


def count_table_iv_costs() -> Iterator[dict[str, Any]]:
    """Yields the cost of the Swin-B model for each row of the paper's Table IV."""
    for cell_sizes in TABLE_IV_CELL_SIZES:
        network = models.build(models.preset("stenet-swin-b") | {"cells": cell_sizes})
        yield {"cells": " ".join(map(str, cell_sizes))} | macs.describe_cost(network)
