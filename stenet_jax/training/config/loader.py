"""Loads a config from a name, a file or a run, and applies the overrides of the command line."""

import ast
import json
import os
import runpy
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from stenet_jax import models
from stenet_jax.errors import InputError, get_registered
from stenet_jax.storage import checkpoints, saved_model
from stenet_jax.training import recipes
from stenet_jax.training.config import migrations, schema
from stenet_jax.training.config.schema import FlatConfig, drop_group, flatten_config
from stenet_jax.utils import plugins
from stenet_jax.utils.files import Path
from stenet_jax.utils.schema import Field


def load_config(source: str, overrides: Mapping[str, str], workdir: Path | None = None) -> ConfigDict:
    """Returns a validated, locked config.

    Args:
      source: the name of a config, a Python file with `get_config()`, a JSON file or a work directory.
      overrides: {dotted field name: text of the value}.
      workdir: the work directory of the run, which may already hold checkpoints.
    """
    flat_config = _read_config(source)
    stored_config = _read_stored_config(workdir) if workdir else {}

    init_from = overrides.get("init_from", flat_config.get("init_from", ""))
    if init_from and isinstance(init_from, str):
        # Fine-tuning uses the saved model's settings. A resumed run has them in its own checkpoint.
        model_source = workdir if stored_config else os.path.expanduser(init_from)
        flat_config = _replace_model(flat_config, saved_model.read_metadata(model_source).model)
    architecture = overrides.get("model.architecture", flat_config["model.architecture"])
    if architecture != flat_config["model.architecture"]:
        default_network = get_registered("architecture", architecture, models.ARCHITECTURES)()
        flat_config = _replace_model(flat_config, models.get_model_config(default_network))

    if stored_config:
        flat_config = migrations.apply_legacy_defaults(flat_config, stored_config)
    flat_config = schema.fill_defaults(flat_config)
    for name, text in overrides.items():
        flat_config[name] = _parse_value(text, schema.get_field(name, architecture))
    return schema.validate_config(flat_config)


def get_hyperparameters(flat_config: FlatConfig) -> FlatConfig:
    """Returns the fields that must not change during a run, as they are after a round trip through JSON."""
    hyperparameters = {name: value for name, value in flat_config.items() if name not in schema.RUNTIME_FIELDS}
    return json.loads(json.dumps(hyperparameters))


def _read_config(source: str) -> FlatConfig:
    if not source.lower().endswith((".py", ".json")):
        stored_config = {} if source in recipes.RECIPES else _read_stored_config(Path(source))
        return stored_config or flatten_config(recipes.load(source))
    if not Path(source).exists():
        raise InputError(f"{source} does not exist: give a config file, or one of {', '.join(recipes.RECIPES)}")

    is_python = source.lower().endswith(".py")
    with plugins.wrap_user_errors(source, "get_config()" if is_python else "reading it"):
        config = runpy.run_path(source)["get_config"]() if is_python else json.loads(Path(source).read_bytes())
        flat_config = flatten_config(config)
    if not isinstance(flat_config.get("model.architecture"), str):
        raise InputError(f"{source} names no model.architecture: start from recipes.defaults(PRESET)")
    return flat_config


def _read_stored_config(workdir: Path) -> FlatConfig:
    """Returns the config in the newest checkpoint of `workdir`, or an empty one if there is no checkpoint."""
    if not checkpoints.list_finished_steps(workdir):
        return {}
    record, _ = checkpoints.read_latest_checkpoint(workdir, with_variables=False)
    return flatten_config(record["config"])


def _replace_model(flat_config: FlatConfig, model_config: Mapping[str, Any]) -> FlatConfig:
    """Replaces the `model` group. Another architecture also resets the losses to its own."""
    if model_config["architecture"] != flat_config["model.architecture"]:
        flat_config = drop_group(flat_config, "losses")
    return drop_group(flat_config, "model") | flatten_config({"model": model_config})


def _parse_value(text: str, field: Field) -> Any:
    """Returns the Python literal in `text`. Other text is returned unchanged, for validation to reject."""
    if isinstance(field.default, str):
        return os.path.expanduser(text)
    try:
        return ast.literal_eval(text.capitalize() if isinstance(field.default, bool) else text)
    except (ValueError, SyntaxError):
        return text
