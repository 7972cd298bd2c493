"""Finds and reads safetensors files, on disk or on the Hugging Face hub. Nothing is ever unpickled."""

import re

import numpy as np
import safetensors.numpy

from stenet_jax.errors import InputError
from stenet_jax.utils.files import Path

DEFAULT_NAME = "model.safetensors"


def locate_weights(source: str, name: str = DEFAULT_NAME, prefers_cache: bool = False) -> Path:
    """Returns `source` if it is a file, or else the file `name` in that directory or hub repository.

    With `prefers_cache`, a downloaded file is used without asking the hub for a newer one.
    """
    path = Path(source)
    if path.exists():
        return path / name if path.is_dir() else path
    if not is_hub_name(source):
        raise InputError(f"{source} does not exist")
    import huggingface_hub

    try:
        if prefers_cache and isinstance(cached_path := huggingface_hub.try_to_load_from_cache(source, name), str):
            return Path(cached_path)
        return Path(huggingface_hub.hf_hub_download(source, name))
    except Exception as error:  # The hub's client raises its own errors and its HTTP library's.
        raise InputError(
            f"{source} is not a local path, and its {name} could not be downloaded from Hugging Face "
            f"({type(error).__name__}): check the name, or download it elsewhere and pass its path"
        ) from error


def is_hub_name(source: str) -> bool:
    """Returns whether `source` has the form owner/name, and is not a mistyped path in an existing directory."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)) and not Path(source).parent.exists()


def read_weights(path: Path) -> dict[str, np.ndarray]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(
            f"{path} is damaged or is not a float32 or float16 safetensors file; PyTorch pickles are never loaded"
        ) from error
