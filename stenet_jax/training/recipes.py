"""Starting points for a config file: the defaults of all fields, and the named configs of `configs/`."""

import pathlib
import runpy
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from stenet_jax import models
from stenet_jax.errors import get_choice
from stenet_jax.training.config.schema import make_default_config

__all__ = ["defaults", "load"]

_PACKAGE_DIRECTORY = pathlib.Path(__file__).parents[1]
# A wheel has the configs inside the package, and a checkout has them beside it.
_IS_WHEEL = (_PACKAGE_DIRECTORY / "configs").is_dir()
CONFIG_DIRECTORY = (_PACKAGE_DIRECTORY if _IS_WHEEL else _PACKAGE_DIRECTORY.parent) / "configs"
RECIPES = {path.stem.replace("_", "-"): path for path in sorted(CONFIG_DIRECTORY.glob("*.py"))}


def defaults(model: str | Mapping[str, Any] = "stenet-swin-b") -> ConfigDict:
    """Returns a locked config in which every field has its default.

    Args:
      model: the name of a preset or an architecture, or a model config.

    Returns:
      The config. Only its `losses` group accepts new keys.

    Raises:
      InputError: `model` is unknown or invalid.
    """
    return make_default_config(models.preset(model) if isinstance(model, str) else model)


def load(name: str) -> ConfigDict:
    """Returns a named config.

    Args:
      name: the stem of a file in `configs/`, with hyphens for underscores, such as "stenet-swin-b".

    Returns:
      A new, locked config.

    Raises:
      InputError: there is no config called `name`.
    """
    return runpy.run_path(str(get_choice("config", name, RECIPES)))["get_config"]()
