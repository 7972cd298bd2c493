"""Keeps the behaviour of a stored run that began before some config fields existed."""

import logging

from stenet_jax.training.config.schema import RUNTIME_FIELDS, FlatConfig, drop_group, fill_defaults, has_group

log = logging.getLogger(__name__)


def apply_legacy_defaults(flat_config: FlatConfig, stored_config: FlatConfig) -> FlatConfig:
    """Returns `flat_config` completed, with the default of each field that the run's `stored_config` predates."""
    if not has_group(stored_config, "losses"):
        flat_config = drop_group(flat_config, "losses")
    flat_config = fill_defaults(flat_config)
    for name, default in fill_defaults(stored_config).items():
        is_newer_field = name not in stored_config and name not in RUNTIME_FIELDS
        if is_newer_field and flat_config.get(name, default) != default:
            log.info("this run began before %s existed, so that stays %s", name, default)
            flat_config[name] = default
    return flat_config
