"""Compares a config's loss and gradient in bfloat16 with those in float32, on its initial weights and first batches.

The control is float32 with the lowest bit of 1 % of the RGB values flipped. It shows the gradient's own sensitivity.
"""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks import programs, timing
from stenet_jax.cli import options as shared
from stenet_jax.data.augmentation import Augmentation
from stenet_jax.data.sampler import Sampler
from stenet_jax.training import data_sources, factory, initialisation, sharding
from stenet_jax.training.config import loader
from stenet_jax.training.trainer import Batch

FLIP_PROBABILITY = 0.01


def make_gradient_function(config: ConfigDict, dtype: str) -> Callable[[Batch], tuple[float, Any]]:
    """Returns a function from a batch to its loss and gradient, all on the host."""
    config.dtype = dtype
    mesh = sharding.make_mesh()
    trainer = factory.make_trainer(config, 1, mesh)
    variables = initialisation.create_initial_variables(config, trainer)
    variables = sharding.shard_tree(variables, trainer.abstract_state["variables"])
    compute_gradients = jax.jit(trainer.compute_gradients)

    def compute_loss_and_gradient(batch: Batch) -> tuple[float, Any]:
        metrics, gradient, _ = compute_gradients(variables, sharding.make_global_batch(batch, mesh))
        return float(metrics["loss"]), sharding.gather_to_host(gradient, mesh)

    return compute_loss_and_gradient


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Set a field with --config.<field>=<value>.")
    shared.add_config(parser)
    parser.add_argument("--batches", type=int, default=5, help="the number of batches (default: 5)")
    options, options_arguments = parser.parse_known_args()
    options.unparsed_arguments = options_arguments
    config = loader.load_config(options.config, shared.parse_overrides(options))
    datasets = data_sources.open_training_data(config.data)
    sampler = Sampler(datasets, config.model.size, Augmentation(**config.augment), config.seed)
    compute_in_float32 = make_gradient_function(config, "float32")
    compute_in_bfloat16 = make_gradient_function(config, "bfloat16")

    rng = np.random.default_rng(0)
    rows: timing.Table = [["batch", "loss, float32", "loss, bfloat16", "error, bfloat16", "error, control"]]
    for index in range(options.batches):
        examples = map(sampler, range(index * config.batch, (index + 1) * config.batch))
        batch = dict(zip(("rgb", "depth", "mask"), map(np.stack, zip(*examples, strict=True)), strict=True))
        flipped_rgb = batch["rgb"] ^ (rng.random(batch["rgb"].shape) < FLIP_PROBABILITY)
        expected_loss, expected_gradient = compute_in_float32(batch)
        loss, gradient = compute_in_bfloat16(batch)
        _, control_gradient = compute_in_float32(batch | {"rgb": flipped_rgb})
        errors = [programs.compute_relative_error(x, expected_gradient) for x in (gradient, control_gradient)]
        rows.append([index, expected_loss, loss, *errors])
    timing.print_table("The loss, and the relative error of the gradient", rows)


if __name__ == "__main__":
    main()
