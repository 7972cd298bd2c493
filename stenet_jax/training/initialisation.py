"""Creates the state of a run from its checkpoint, a saved model, pretrained weights or random weights."""

import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from stenet_jax import models
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.models.backbones import pretrained
from stenet_jax.storage import saved_model
from stenet_jax.storage.checkpoints import Checkpoints, compute_checksum
from stenet_jax.training.config import loader, schema
from stenet_jax.training.trainer import State, Trainer

DATASET_CHECKSUM_KEYS = ("subset_content", "content")

log = logging.getLogger(__name__)


def restore_or_init_state(config: ConfigDict, trainer: Trainer, checkpoints: Checkpoints) -> tuple[int, State]:
    """Returns the last finished step, which is 0 for a new run, and the state after it."""
    step = checkpoints.get_latest_step()
    if step is None:
        return 0, trainer.init_state(create_initial_variables(config, trainer))
    log.info("resuming from step %d", step)
    return step, checkpoints.restore(step, trainer.abstract_state)


def check_same_run(
    config: ConfigDict, trainer: Trainer, hyperparameters: dict[str, Any], stored_record: dict[str, Any]
) -> None:
    """Raises unless `config` and its `hyperparameters` continue the run whose checkpoint has `stored_record`."""
    stored_config = schema.fill_defaults(schema.flatten_config(stored_record["config"]))
    stored_hyperparameters = loader.get_hyperparameters(stored_config) | stored_record["recipe"]
    changes = list(_iterate_changes(stored_hyperparameters, hyperparameters))

    # Initial weights under another path are compared by checksum. Those under the same path need not exist any more.
    stored_origin = describe_origin(stored_config)
    origin = describe_origin(config)
    needs_checksum = not changes and origin != stored_origin
    if needs_checksum and compute_origin_checksum(config, trainer) != stored_record.get("origin"):
        changes.append(f"it began with {stored_origin}, now {origin}")
    if changes:
        raise InputError(
            f"this work directory holds another run ({format_truncated_list(changes, 8, '; ')}): choose another one, "
            "with --config.init_from to start from these weights, or give this one as --config to resume it unchanged"
        )


def describe_origin(config: ConfigDict | schema.FlatConfig) -> str:
    """Returns the config field that names the initial weights, as "field=value"."""
    name = "init_from" if config["init_from"] else "weights"
    return f"{name}={config[name]}"


def compute_origin_checksum(config: ConfigDict, trainer: Trainer) -> int:
    """Returns the checksum of the weights that a new run loads. Randomly initialised ones count as zeros."""
    return compute_checksum(_load_origin_into_zeros(config, trainer.network, trainer.abstract_state["variables"]))


def download_initial_weights(config: ConfigDict) -> list[str]:
    """Reads the weights that a new run loads, which caches and validates them, and returns their sources."""
    if not config.init_from and config.weights == "none":
        return []
    network = models.build(config.model.to_dict())
    _load_origin_into_zeros(config, network, models.get_variable_shapes(network))
    return [config.init_from] if config.init_from else pretrained.list_sources(network, config.weights)


def create_initial_variables(config: ConfigDict, trainer: Trainer) -> models.Variables:
    """Returns the variables with which a new run starts."""
    if config.init_from:
        return _load_origin_into_zeros(config, trainer.network, trainer.abstract_state["variables"])
    if config.weights != "none":
        sources = pretrained.list_sources(trainer.network, config.weights)
        log.info("the encoders start from %s", format_truncated_list(sources))
    return _load_origin(config, trainer.network, models.initialise(trainer.network, config.seed))


def _load_origin_into_zeros(config: ConfigDict, network: models.Network, shapes: models.Variables) -> models.Variables:
    return _load_origin(config, network, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))


def _load_origin(config: ConfigDict, network: models.Network, defaults: models.Variables) -> models.Variables:
    """Returns the variables of `init_from`, or else `defaults` with any pretrained weights."""
    if config.init_from:
        _, variables = saved_model.read_model(config.init_from)
        saved_model.check_variable_shapes(variables, defaults, config.init_from)
        return variables
    if config.weights == "none":
        return defaults
    return pretrained.load_pretrained(network, defaults, config.weights)


def _iterate_changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """Yields a description of each difference between two sets of hyperparameters."""
    for key in old | new:
        if key == "data":
            yield from _iterate_data_changes(old[key], new[key])
        elif old.get(key) != new.get(key):
            yield f"{key} was {old.get(key)}, now {new.get(key)}"


def _iterate_data_changes(old_datasets: list[dict[str, Any]], new_datasets: list[dict[str, Any]]) -> Iterator[str]:
    old_summaries = [_drop_checksums(summary) for summary in old_datasets]
    new_summaries = [_drop_checksums(summary) for summary in new_datasets]
    if old_summaries != new_summaries:
        yield f"data was {old_summaries}, now {new_summaries}"
    elif any(map(_has_different_content, old_datasets, new_datasets)):
        yield "the training files have the same names but other content"


def _drop_checksums(summary: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in summary.items() if key not in DATASET_CHECKSUM_KEYS}


def _has_different_content(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Compares two dataset summaries by the first checksum that both have."""
    for key in DATASET_CHECKSUM_KEYS:
        if old.get(key) and new.get(key):
            return old[key] != new[key]
    return False
