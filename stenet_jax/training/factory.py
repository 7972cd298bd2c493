"""Builds the trainer of a config, and derives the config's other consequences."""

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from stenet_jax import models
from stenet_jax.errors import InputError
from stenet_jax.models.backbones import pretrained
from stenet_jax.ops.registry import Implementations
from stenet_jax.ops.selection import select_implementations
from stenet_jax.runtime import distributed
from stenet_jax.training import sharding
from stenet_jax.training.optimiser import Optimiser
from stenet_jax.training.trainer import Trainer


def make_trainer(config: ConfigDict, step_count: int, mesh: sharding.AnyMesh, compile_only: bool = False) -> Trainer:
    """Returns the trainer for `step_count` steps. With `compile_only`, the devices of `mesh` are AOT targets."""
    sharding.check_batch(config.batch, mesh.size, config.accumulate)
    dtype = models.resolve_dtype(config.dtype, sharding.get_platform(mesh))
    network = models.build(config.model.to_dict(), dtype, config.remat)
    optimiser = Optimiser(**config.optimiser)
    trainer = Trainer(
        network=network,
        optimiser=optimiser.make_transformation(step_count, pretrained.get_pretrained_prefixes(network)),
        mesh=mesh,
        fully_sharded=config.fully_sharded,
        accumulate=config.accumulate,
        is_frozen=optimiser.is_frozen,
        losses={name: weight for name, weight in config.losses.items() if weight},
        average=config.average,
        seed=config.seed,
        implementations=_select_on_all_hosts(mesh, dtype, config.attention, compile_only),
    )
    if optimiser.freeze:
        paths = [path for path, _ in jax.tree.leaves_with_path(trainer.abstract_state["variables"]["params"])]
        frozen_count = sum(map(optimiser.is_frozen, paths))
        if frozen_count in (0, len(paths)):
            quantifier = "all" if frozen_count else "none"
            raise InputError(f"optimiser.freeze ({optimiser.freeze!r}) matches {quantifier} of the model's parameters")
    return trainer


def get_input_sizes(config: ConfigDict) -> list[int]:
    """Returns the image sizes that the steps use in turn."""
    return [max(round(scale * config.model.size), 1) for scale in config.scales]


def needs_depth(config: ConfigDict) -> bool:
    """Returns whether the trained model will reject an image without depth."""
    return not config.augment.drop_depth and not models.ARCHITECTURES[config.model.architecture].works_without_depth


def _select_on_all_hosts(mesh: sharding.AnyMesh, dtype: str, attention: str, compile_only: bool) -> Implementations:
    """All hosts must compile the same program, so one failed device check disables cuDNN on all of them."""
    if not isinstance(mesh, Mesh):
        return ()
    device = mesh.devices.flat[0] if compile_only else mesh.local_devices[0]
    implementations = select_implementations(device, dtype, attention, compile_only)
    fallback = select_implementations(device, dtype, attention="plain")
    return implementations if distributed.reduce_all(implementations != fallback) else fallback
