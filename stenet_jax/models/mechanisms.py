"""The registries of the modules that a config can select for the levels of STENet. Add an entry to register one.

A global or local module takes the RGB and the depth features, each `[b, h, w, c]`, and returns one feature map of that
shape. If its class sets `uses_superpixels = True`, it receives the pair of `Superpixels` as a third argument.
"""

import dataclasses
from collections.abc import Callable

import flax.linen as nn

from stenet_jax.models import ablations
from stenet_jax.models.sagem import SAGEM
from stenet_jax.models.salrm import SALRM
from stenet_jax.models.superpixels import Generator

__all__ = ["GENERATORS", "GLOBAL_SLOTS", "LOCAL_SLOTS", "ModuleFactory", "Settings", "uses_superpixels"]


@dataclasses.dataclass(frozen=True)
class Settings:
    """The hyperparameters of one level. The defaults are those of the first level of the Swin-B model.

    Attributes:
      width: the channel count of the features.
      heads: the number of attention heads.
      cell: the size of a superpixel's initial cell, in feature pixels.
      window: the size of a superpixel's neighbourhood, in cells.
      iterations: the number of times that the generator applies Eq. 1.
      picks: the number of pixels that SALRM selects for each superpixel.
      patch: the patch size of the spatial attention, in feature pixels.
      tied: whether the generator's pixels and tokens share one projection and are compared by cosine.
      compactness: the penalty on a generator's score for each squared cell of distance.
    """

    width: int = 64
    heads: int = 2
    cell: int = 12
    window: int = 5
    iterations: int = 2
    picks: int = 144
    patch: int = 12
    tied: bool = True
    compactness: float = 0.75


ModuleFactory = Callable[[Settings], nn.Module]
"""The type of a registry entry: a function from the `Settings` of a level to a module."""


def _make_generator(settings: Settings) -> Generator:
    return Generator(
        cell=settings.cell,
        window=settings.window,
        iterations=settings.iterations,
        tied=settings.tied,
        compactness=settings.compactness,
    )


GENERATORS: dict[str, ModuleFactory] = {
    "stenet": _make_generator,
    "cross-attention": lambda settings: _make_generator(dataclasses.replace(settings, window=3)),
    "k-means": lambda settings: ablations.KMeansGenerator(settings.cell, settings.iterations),
    "self-attention": lambda settings: ablations.SelfAttentionGenerator(settings.cell, settings.iterations),
    "grid": lambda settings: ablations.SquareGrid(settings.cell),
}
"""The superpixel generators, by the value of `model.generator`. Each maps features `[b, h, w, c]` to `Superpixels`."""

GLOBAL_SLOTS: dict[str, ModuleFactory | None] = {
    "sagem": lambda settings: SAGEM(settings.heads),
    "sagem-literal": lambda settings: SAGEM(settings.heads, literal=True),
    "caf": lambda settings: ablations.CAF(settings.heads),
    "vam": lambda settings: ablations.VAM(settings.heads, settings.patch),
    "dense": lambda settings: ablations.DenseCrossAttention(settings.heads),
    "ffn": lambda settings: ablations.GlobalFeedForward(),
    "none": None,
}
"""The global modules, by the value of `model.global_slot`."""

LOCAL_SLOTS: dict[str, ModuleFactory | None] = {
    "salrm": lambda settings: SALRM(settings.heads, k=settings.picks),
    "channel": lambda settings: ablations.Gated(ablations.ChannelGate),
    "spatial": lambda settings: ablations.Gated(ablations.SpatialGate),
    "ffn": lambda settings: ablations.LocalFeedForward(),
    "none": None,
}
"""The local modules, by the value of `model.local_slot`."""


def uses_superpixels(module: nn.Module | None) -> bool:
    """Returns whether a module takes the pair of superpixels as its third argument.

    Args:
      module: a global or local module, or None.

    Returns:
      The module's attribute `uses_superpixels`, or False if it has none.
    """
    return getattr(module, "uses_superpixels", False)
