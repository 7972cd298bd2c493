"""Computes the loss and gradient of one batch, in the test's own process or as one of two worker processes."""

import sys

import jax
import numpy as np

from stenet_jax import models
from stenet_jax.ops import cpu
from stenet_jax.runtime import distributed
from stenet_jax.training import sharding
from stenet_jax.training.optimiser import Optimiser
from stenet_jax.training.trainer import Trainer
from tests import helpers

BATCH_SIZE = 8


def make_trainer(devices=None, remat=False, **options):
    network = helpers.build_micro_network(remat=remat, **helpers.ONE_LEVEL)
    optimiser = Optimiser().make_transformation(10)
    return Trainer(network, optimiser, sharding.make_mesh(devices), implementations=cpu.IMPLEMENTATIONS, **options)


def compute_loss_and_gradient(trainer):
    """Returns the "loss", the "gradient_norm" and the "gradient" as one vector."""
    local_indices = sharding.get_local_batch_indices(BATCH_SIZE, trainer.mesh)
    full_batch = helpers.make_scenes_batch(trainer.network.size, BATCH_SIZE)
    local_batch = {name: images[local_indices] for name, images in full_batch.items()}
    state = trainer.init_state(helpers.perturb_parameters(models.initialise(trainer.network)))

    global_batch = sharding.make_global_batch(local_batch, trainer.mesh)
    metrics, gradient, _ = jax.jit(trainer.compute_gradients)(state["variables"], global_batch)
    metrics, gradient = sharding.gather_to_host((metrics, gradient), trainer.mesh)
    return {
        "loss": metrics["loss"],
        "gradient_norm": metrics["gradient_norm"],
        "gradient": np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)]),
    }


if __name__ == "__main__":
    coordinator_address, process_id, output_path = sys.argv[1:]
    distributed.initialise_distributed(coordinator_address, 2, int(process_id))
    np.savez(output_path, **compute_loss_and_gradient(make_trainer(fully_sharded=True)))
