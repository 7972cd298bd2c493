"""The registries of architectures and presets, and conversion between networks and their model configs."""

import pathlib
from collections.abc import Mapping
from typing import Any

import jax

from stenet_jax.errors import InputError, get_choice, get_registered
from stenet_jax.models.d3net import D3Net
from stenet_jax.models.network import Network
from stenet_jax.models.stenet import STENet
from stenet_jax.utils.schema import Field, list_fields

RUNTIME_ATTRIBUTES = ("dtype", "remat", "parent", "name")

ARCHITECTURES: dict[str, type[Network]] = {"stenet": STENet, "d3net": D3Net}
"""The subclasses of `Network`, by the value of `model.architecture`. Add an entry to register one."""

PRESETS: dict[str, Network] = {
    "stenet-swin-b": STENet(),
    "stenet-resnet50": STENet(
        size=256,
        encoder="resnet50",
        cells=(8, 8, 4, 4),
        picks=(64, 64, 16, 16),
        patches=(8, 8, 4, 4),
    ),
    "stenet-tiny": STENet(
        size=360,
        encoder="dinov2-s-rgbd",
        depth_pyramid="resnet-slim",
        slopes=True,
        guided=True,
        denoise=True,
        width=16,
        cells=(7, 7, 7, 7),
        window=3,
        picks=(49, 49, 49, 49),
        patches=(7, 7, 7, 7),
    ),
    "stenet-micro": STENet(
        size=48,
        encoder="swin-micro",
        swin_window=6,
        width=8,
        cells=(3, 3),
        picks=(9, 9),
        patches=(3, 3),
    ),
    "d3net": D3Net(),
}
"""The predefined networks, by name. They have no variables."""


def preset(name: str) -> dict[str, Any]:
    """Returns the model config of a preset, or the defaults of an architecture that has no preset of its name.

    Args:
      name: a key of `PRESETS` or of `ARCHITECTURES`.

    Returns:
      A new dictionary for `build`.

    Raises:
      InputError: if `name` is not registered.
    """
    get_registered("model", name, PRESETS | ARCHITECTURES)
    return get_model_config(PRESETS[name] if name in PRESETS else ARCHITECTURES[name]())


def get_model_config(network: Network) -> dict[str, Any]:
    """Returns the model config of a network. It is the inverse of `build`.

    Args:
      network: an instance of a class in `ARCHITECTURES`.

    Returns:
      The key "architecture", and the fields that define the model, which exclude `dtype` and `remat`.
    """
    network_class = type(network)
    architecture = next(name for name, registered_class in ARCHITECTURES.items() if registered_class is network_class)
    return {"architecture": architecture} | {name: getattr(network, name) for name in list_model_fields(network_class)}


def build(settings: Mapping[str, Any], dtype: str = "float32", remat: bool = False) -> Network:
    """Builds the network of a model config.

    Args:
      settings: the key "architecture", and fields of that architecture. An omitted field, as in an older saved model,
        takes its value from the architecture's `formerly`, or else its default.
      dtype: the compute precision: "float32", "bfloat16" or "auto".
      remat: whether to recompute activations in the backward pass, to save memory.

    Returns:
      The network, without variables.

    Raises:
      InputError: if the architecture, `dtype` or a field is unknown, or if a value is invalid.
    """
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()
    }
    architecture = get_registered("architecture", fields.pop("architecture"), ARCHITECTURES)
    if unknown_names := sorted(set(fields) - set(list_model_fields(architecture))):
        raise InputError(f"{architecture.__name__} has no setting {', '.join(unknown_names)}")
    return architecture(**(architecture.formerly | fields), dtype=resolve_dtype(dtype), remat=remat)


def resolve_dtype(dtype: str, platform: str | None = None) -> str:
    """Resolves the compute precision "auto" for a platform.

    Args:
      dtype: "float32", "bfloat16" or "auto".
      platform: "cpu", "gpu" or "tpu". The default is JAX's default backend.

    Returns:
      `dtype`, unless it is "auto". That gives "float32" on a CPU without bfloat16 instructions, and else "bfloat16".

    Raises:
      InputError: if `dtype` is unknown.
    """
    get_choice("dtype", dtype, dict.fromkeys(["auto", "float32", "bfloat16"]))
    if dtype != "auto":
        return dtype
    is_cpu = (platform or jax.default_backend()) == "cpu"
    # A CPU without the instructions emulates them, which is slower than float32.
    return "float32" if is_cpu and not _has_bfloat16_instructions() else "bfloat16"


def _has_bfloat16_instructions() -> bool:
    cpu_info_path = pathlib.Path("/proc/cpuinfo")
    return cpu_info_path.exists() and "avx512_bf16" in cpu_info_path.read_text()


def list_model_fields(architecture: type[Network]) -> dict[str, Field]:
    """Returns the fields of `architecture` that define a model, which exclude `RUNTIME_ATTRIBUTES`."""
    if not issubclass(architecture, Network):
        raise InputError(f"{architecture.__name__} must derive from stenet_jax.models.Network")
    return {name: field for name, field in list_fields(architecture).items() if name not in RUNTIME_ATTRIBUTES}
