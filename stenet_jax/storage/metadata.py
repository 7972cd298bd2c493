"""The metadata that every checkpoint and saved model stores."""

import dataclasses
import numbers
from typing import Any

from stenet_jax.errors import InputError

FORMAT = "stenet-jax"
VERSION = 1
INPUT_SIZES = range(32, 1025)  # SAGEM's memory grows with the fourth power of the input size.

# Increment the version when the preprocessing of a typical input changes. The text is stored but never compared.
PREPROCESSING_VERSION = 1
PREPROCESSING = {
    "resize": "to a square: area when halving or more, else bilinear",
    "rgb": "RGB in [0, 1]",
    "depth": "nearness in [0, 1]: robust range, holes filled from the far side; all 0 when missing",
}


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """Everything that prediction needs besides the weights.

    Attributes:
      model: the model config, for `models.build`.
      needs_depth: whether the model was trained only on images with depth.
    """

    model: dict[str, Any]
    needs_depth: bool

    def replace_size(self, size: int | None) -> "ModelMetadata":
        """Returns the metadata with the input size `size`, in pixels. None keeps the current size."""
        if size is None:
            return self
        if not isinstance(size, numbers.Integral) or size not in INPUT_SIZES:
            raise InputError(f"the size must be an integer from {INPUT_SIZES[0]} to {INPUT_SIZES[-1]}, not {size!r}")
        return dataclasses.replace(self, model=self.model | {"size": int(size)})

    def to_json(self) -> dict[str, Any]:
        header = {
            "format": FORMAT,
            "version": VERSION,
            "preprocessing_version": PREPROCESSING_VERSION,
            "preprocessing": PREPROCESSING,
        }
        return header | dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Any, source: object) -> "ModelMetadata":
        """Validates and parses a result of `to_json`. Error messages name `source`."""
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise InputError(f"{source} is not a stenet-jax model: give a work directory or an exported directory")
        versions = {
            "format": (stored.get("version"), VERSION),
            "preprocessing": (stored.get("preprocessing_version", 1), PREPROCESSING_VERSION),
        }
        for kind, (actual, expected) in versions.items():
            if isinstance(actual, int) and actual > expected:
                raise InputError(f"{source} has {kind} version {actual}, newer than this release's {expected}: upgrade")
        has_valid_versions = all(actual == expected for actual, expected in versions.values())
        has_valid_fields = isinstance(stored.get("model"), dict) and isinstance(stored.get("needs_depth"), bool)
        if not (has_valid_versions and has_valid_fields):
            raise InputError(f"{source} has damaged metadata: copy or export the model again")
        return cls(stored["model"], stored["needs_depth"])
