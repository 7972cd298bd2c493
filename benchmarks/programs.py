"""Training and inference steps on fixed inputs, to time and compare. They need neither TensorFlow nor OpenCV."""

import jax
import numpy as np

from benchmarks.timing import Workload
from stenet_jax import models
from stenet_jax.models.network import cast_kernels
from stenet_jax.ops import registry
from stenet_jax.runtime.devices import get_inference_compiler_options, use_highest_matmul_precision
from stenet_jax.training import optimiser, sharding
from stenet_jax.training.trainer import Batch, Trainer


def compute_relative_error(actual_tree: object, expected_tree: object) -> float:
    """Returns the L2 norm of the difference of two pytrees, divided by the L2 norm of `expected_tree`."""
    actual = _flatten_tree(actual_tree)
    expected = _flatten_tree(expected_tree)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def _flatten_tree(tree: object) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def make_batch(trainer: Trainer, inputs: list[np.ndarray]) -> Batch:
    """Returns `inputs`, which are floats in [0, 1], quantised to the integer dtypes of a training batch."""
    specs = trainer.make_abstract_batch(len(inputs[0]))
    return {
        name: (array * np.iinfo(spec.dtype).max).astype(spec.dtype)
        for (name, spec), array in zip(specs.items(), inputs, strict=True)
    }


def make_training_step(
    network: models.Network, inputs: list[np.ndarray], implementations: registry.Implementations
) -> Workload:
    mesh = sharding.make_mesh(jax.devices()[:1])
    transformation = optimiser.Optimiser().make_transformation(1000)
    trainer = Trainer(network, transformation, mesh, implementations=implementations)
    state = trainer.init_state(models.initialise(network))
    batch = sharding.make_global_batch(make_batch(trainer, inputs), mesh)
    compiled_step = trainer.compile_step(len(inputs[0]))

    def run_step() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled_step(state, batch, np.int32(1)))[0]

    return run_step


def make_inference_step(
    network: models.Network, inputs: list[np.ndarray], implementations: registry.Implementations
) -> Workload:
    rgb, depth, _ = inputs
    variables = jax.device_put(cast_kernels(models.initialise(network), network.dtype))
    predict = jax.jit(lambda *arguments: network.apply(*arguments).saliency)
    with registry.use_implementations(*implementations), use_highest_matmul_precision(jax.default_backend()):
        compiled_step = predict.lower(variables, rgb, depth).compile(
            get_inference_compiler_options(jax.default_backend())
        )
    return lambda: np.asarray(compiled_step(variables, rgb, depth))


STEP_FACTORIES = {"inference": make_inference_step, "training": make_training_step}
