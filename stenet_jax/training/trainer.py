"""The training step, which is the same program on one device and on many hosts."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
from jax import Array, lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from stenet_jax import models
from stenet_jax.models import sown
from stenet_jax.models.network import Signature, cast_kernels, trace_signature
from stenet_jax.ops import registry
from stenet_jax.runtime import devices
from stenet_jax.training import collectives, losses, sharding
from stenet_jax.training.sharding import AXIS
from stenet_jax.utils.pixels import to_unit

Batch = dict[str, Any]  # {"rgb": uint8, "depth": uint16, "mask": uint8}
State = dict[str, Any]  # {"variables": ..., "optimiser": ...}, and optionally {"average": ...}
Metrics = dict[str, Array]
Maps = dict[str, Array]  # {"saliency": [b, h, w]}, and the result of `sown.assignments`


@dataclasses.dataclass(frozen=True)
class Trainer:
    """A network and an optimiser on a mesh.

    Attributes:
      fully_sharded: whether to shard the parameters and the optimiser state, instead of replicating them.
      accumulate: the number of microbatches that each device processes in sequence.
      is_frozen: returns whether the parameter with a given path is frozen. Its gradient is not computed.
      losses: the weight of each loss term. By default, those of the network.
      average: the decay of the exponential moving average of the weights, or 0 for no average.
      seed: determines the "dropout" key of an image, together with the step and the image's index in the batch.
      implementations: the optimised implementations to use, from `ops.selection.select_implementations`.
    """

    network: models.Network
    optimiser: optax.GradientTransformation
    mesh: sharding.AnyMesh
    fully_sharded: bool = False
    accumulate: int = 1
    is_frozen: Callable[[Any], bool] = lambda path: False
    losses: Mapping[str, float] | None = None
    average: float = 0.0
    seed: int = 0
    implementations: registry.Implementations = ()

    @functools.cached_property
    def abstract_state(self) -> State:
        """The shapes and shardings of the state."""
        shapes = jax.eval_shape(self._make_initial_state, self._signature.variables)
        return sharding.make_abstract_state(shapes, self.mesh, self.fully_sharded)

    def make_abstract_batch(self, batch_size: int, image_size: int | None = None) -> Batch:
        image_size = image_size or self.network.size
        shape = (batch_size, image_size, image_size)
        batch_sharding = NamedSharding(self.mesh, P(AXIS))
        return {
            "rgb": jax.ShapeDtypeStruct((*shape, 3), jnp.uint8, sharding=batch_sharding),
            "depth": jax.ShapeDtypeStruct(shape, jnp.uint16, sharding=batch_sharding),
            "mask": jax.ShapeDtypeStruct(shape, jnp.uint8, sharding=batch_sharding),
        }

    def init_state(self, variables: models.Variables) -> State:
        """Returns the initial state on the devices, from `variables` on the host."""
        return sharding.shard_tree(self._make_initial_state(variables), self.abstract_state)

    def lower_step(self, batch_size: int, image_size: int | None = None) -> Any:
        """Returns the lowered step. It allocates no device memory."""
        return self.step.lower(self.abstract_state, self.make_abstract_batch(batch_size, image_size), np.int32(0))

    def compile_step(self, batch_size: int, image_size: int | None = None) -> Any:
        """Returns the compiled step, and releases the compiler's freed heap, which is gigabytes for a large model."""
        lowered = self.lower_step(batch_size, image_size)
        psutil.heap_trim()
        compiled = lowered.compile()
        psutil.heap_trim()
        return compiled

    def compute_gradients(
        self, variables: models.Variables, batch: Batch, step_number: Any = 0
    ) -> tuple[Metrics, Any, Maps]:
        """Returns the metrics of `batch`, its gradients (sharded like the parameters) and the predicted maps."""
        specs = jax.tree.map(lambda leaf: leaf.sharding.spec, self.abstract_state["variables"])
        platform = sharding.get_platform(self.mesh)

        def compute_on_device(variables: models.Variables, batch: Batch, key: Array) -> tuple[Metrics, Any, Maps]:
            if self.fully_sharded:  # Casting to half precision before the all-gather halves its traffic.
                variables = cast_kernels(variables, self.network.dtype)
            variables = collectives.gather_shards(variables, specs)
            metrics, gradients, maps = self._accumulate_gradients(variables, batch, key)
            gradients = collectives.average_gradients(gradients, specs["params"])
            metrics = lax.pmean(metrics, AXIS)
            metrics["gradient_norm"] = collectives.compute_global_norm(gradients, specs["params"], platform)
            return metrics, gradients, maps

        # With automatic sharding, every top_k would gather the whole batch. With check_vma, grad would itself sum
        # over the devices, and `average_gradients` would return the gradient times the device count.
        compute_on_mesh = jax.shard_map(
            compute_on_device,
            mesh=self.mesh,
            in_specs=(specs, P(AXIS), P()),
            out_specs=(P(), specs["params"], P(AXIS)),
            check_vma=False,
        )
        # The seed is a constant of the program. Ignoring an unused seed lets runs share one compiled program.
        seed = self.seed if self._signature.is_random else 0
        indexed_batch = batch | {"row": jnp.arange(len(batch["rgb"]))}
        key = jax.random.fold_in(jax.random.key(seed), step_number)
        with registry.use_implementations(*self.implementations), devices.use_highest_matmul_precision(platform):
            return compute_on_mesh(variables, indexed_batch, key)

    @functools.cached_property
    def step(self) -> Any:
        """The jitted function (state, batch, step number from 1) -> (state, metrics, maps). It donates `state`."""

        def step(state: State, batch: Batch, step_number: Any = 1) -> tuple[State, Metrics, Maps]:
            variables = state["variables"]
            metrics, gradients, maps = self.compute_gradients(variables, batch, step_number)
            updates, optimiser_state = self.optimiser.update(gradients, state["optimiser"], variables["params"])
            variables = variables | {"params": optax.apply_updates(variables["params"], updates)}
            new_state = {"variables": variables, "optimiser": optimiser_state}
            if self.average:
                new_state["average"] = self._update_average(state["average"], variables, step_number)
            return new_state, metrics, maps

        state_shardings = jax.tree.map(lambda leaf: leaf.sharding, self.abstract_state)
        out_shardings = (state_shardings, NamedSharding(self.mesh, P()), NamedSharding(self.mesh, P(AXIS)))
        return jax.jit(step, donate_argnums=0, out_shardings=out_shardings)

    @functools.cached_property
    def _signature(self) -> Signature:
        return trace_signature(self.network)

    def _make_initial_state(self, variables: models.Variables) -> State:
        state = {"variables": variables, "optimiser": self.optimiser.init(variables["params"])}
        if self.average:
            state["average"] = variables
        return state

    def _update_average(
        self, average: models.Variables, variables: models.Variables, step_number: Any
    ) -> models.Variables:
        # The decay is lower in the first steps, so that the initial weights do not dominate the average.
        update_fraction = 1 - jnp.minimum(self.average, step_number / (step_number + 9))
        return jax.tree.map(lambda old, new: old + update_fraction * (new - old), average, variables)

    def _compute_losses(self, variables: models.Variables, batch: Batch, key: Array) -> tuple[Metrics, Maps]:
        def evaluate_batch(batch: Batch, rngs: dict[str, Array]) -> tuple[Metrics, Maps]:
            inputs = {name: to_unit(batch[name]) for name in ("rgb", "depth", "mask")}
            outputs, collections = self.network.apply(
                variables, inputs["rgb"], inputs["depth"], rngs=rngs, mutable="intermediates"
            )
            intermediates = collections.get("intermediates", {})
            metrics = losses.compute_losses(self.losses or self.network.losses, outputs, inputs, intermediates)
            return metrics, {"saliency": outputs.saliency} | sown.assignments(intermediates)

        def evaluate_example(example: Batch) -> tuple[Metrics, Maps]:
            batch_of_one = jax.tree.map(lambda x: x[None], example)
            return evaluate_batch(batch_of_one, {"dropout": jax.random.fold_in(key, example["row"])})

        if not self._signature.is_random:
            return evaluate_batch(batch, {})
        # Each image has its own key, so its random draws do not depend on the sharding or the microbatches.
        metrics, maps = jax.vmap(evaluate_example)(batch)
        return jax.tree.map(jnp.mean, metrics), jax.tree.map(lambda x: x[:, 0], maps)

    def _accumulate_gradients(self, variables: models.Variables, batch: Batch, key: Array) -> tuple[Metrics, Any, Maps]:
        def compute_loss(params: Any, microbatch: Batch) -> tuple[Array, tuple[Metrics, Maps]]:
            params = jax.tree.map_with_path(lambda path, x: lax.stop_gradient(x) if self.is_frozen(path) else x, params)
            metrics, maps = self._compute_losses(variables | {"params": params}, microbatch, key)
            return metrics["loss"] / self.accumulate, (metrics, maps)

        compute_microbatch_gradients = jax.grad(compute_loss, has_aux=True)
        if self.accumulate == 1:
            gradients, (metrics, maps) = compute_microbatch_gradients(variables["params"], batch)
            return metrics, gradients, maps

        def add_gradients(total: Any, microbatch: Batch) -> tuple[Any, tuple[Metrics, Maps]]:
            gradients, metrics_and_maps = compute_microbatch_gradients(variables["params"], microbatch)
            return optax.tree.add(total, gradients), metrics_and_maps

        microbatches = jax.tree.map(lambda x: x.reshape(self.accumulate, -1, *x.shape[1:]), batch)
        zeros = optax.tree.zeros_like(variables["params"], jnp.float32)
        gradients, (metrics, maps) = lax.scan(add_gradients, zeros, microbatches)
        metrics = jax.tree.map(jnp.mean, metrics)
        maps = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), maps)
        return metrics, gradients, maps
