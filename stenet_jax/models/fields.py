"""The settings that several modules share, and a base class that validates them."""

from typing import Annotated

import flax.linen as nn

from stenet_jax.errors import InputError
from stenet_jax.utils.schema import Setting, check_odd, validate_fields

HeadCount = Annotated[int, Setting("The number of attention heads, which must divide the channel count.", minimum=1)]
PatchSize = Annotated[int, Setting("The patch size of the spatial attention, in feature pixels.", minimum=1)]
CellSize = Annotated[int, Setting("The size of a superpixel's initial cell, in feature pixels.", minimum=1)]
WindowSize = Annotated[
    int, Setting("The size of a superpixel's neighbourhood, in cells. It must be odd.", minimum=1, check=check_odd)
]
IterationCount = Annotated[int, Setting("The number of times that the generator applies Eq. 1.", minimum=1)]
IsTied = Annotated[
    bool, Setting("Whether the generator's pixels and tokens share one projection and are compared by cosine.")
]
Compactness = Annotated[
    float,
    Setting(
        "The penalty on a generator's score for each squared cell of distance, as in SLIC.", minimum=0, maximum=1000
    ),
]


class ValidatedModule(nn.Module):
    """A module that validates each field with a `Setting` on construction. Errors name it as `Class.field`."""

    def __post_init__(self) -> None:
        validate_fields(self, type(self).__name__)
        super().__post_init__()


def check_head_count(module: nn.Module, channel_count: int) -> None:
    """Raises an `InputError` unless `module.heads` divides `channel_count`."""
    if channel_count % module.heads:
        raise InputError(
            f"{type(module).__name__}.heads ({module.heads}) must divide the channel count ({channel_count})"
        )
