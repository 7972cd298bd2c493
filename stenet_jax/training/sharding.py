"""Shards the batch, and optionally the training state, over a one-dimensional device mesh."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from stenet_jax.errors import InputError

AXIS = "devices"
AnyMesh = Mesh | AbstractMesh


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """Returns a mesh of `devices` (by default all), sorted so that each process's part of a batch is contiguous."""
    sorted_devices = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(sorted_devices), AXIS, axis_types=(AxisType.Auto,))


def get_platform(mesh: AnyMesh) -> str | None:
    return mesh.devices.flat[0].platform if isinstance(mesh, Mesh) else None


def choose_partition_spec(shape: tuple[int, ...], device_count: int) -> P:
    """Shards the first axis that `device_count` divides, so that gathering needs no transpose. Replicates vectors."""
    if len(shape) > 1 and device_count > 1:
        for axis, size in enumerate(shape):
            if size % device_count == 0:
                return P(*[None] * axis, AXIS)
    return P()


def get_split_axis(spec: P) -> int:
    """Returns the sharded axis of a non-empty result of `choose_partition_spec`."""
    return len(spec) - 1


def make_abstract_state(tree: Any, mesh: AnyMesh, fully_sharded: bool) -> Any:
    """Returns the shapes of `tree` with their shardings, which are all replicated unless `fully_sharded`."""

    def make_abstract_leaf(leaf: Any) -> jax.ShapeDtypeStruct:
        spec = choose_partition_spec(leaf.shape, mesh.size) if fully_sharded else P()
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map(make_abstract_leaf, tree)


def shard_tree(tree: Any, abstract_tree: Any) -> Any:
    """Copies `tree`, which every process holds in full, to the devices with the shardings of `abstract_tree`."""

    def shard_leaf(leaf: Any, template: jax.ShapeDtypeStruct) -> jax.Array:
        if isinstance(leaf, jax.Array) and template.sharding.is_fully_addressable:
            # The first step can reuse this unaliased buffer in place. One that aliases host memory is copied again.
            return jax.device_put(leaf, template.sharding, may_alias=False)
        return jax.make_array_from_callback(
            template.shape, template.sharding, lambda index: np.asarray(np.asarray(leaf)[index])
        )

    return jax.tree.map(shard_leaf, tree, abstract_tree)


def gather_to_host(tree: Any, mesh: Mesh) -> Any:
    """Returns complete NumPy copies of the arrays in `tree`. All processes must call it."""
    if not all(leaf.is_fully_replicated or leaf.is_fully_addressable for leaf in jax.tree.leaves(tree)):
        tree = jax.jit(_return_unchanged, out_shardings=NamedSharding(mesh, P()))(tree)
    return jax.tree.map(np.array, tree)


def get_bytes_per_device(abstract_tree: Any) -> int:
    leaves = jax.tree.leaves(abstract_tree)
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in leaves)


def check_batch(batch_size: int, device_count: int, accumulation_steps: int) -> None:
    """Raises unless the batch divides into equal microbatches on all devices."""
    divisor = device_count * accumulation_steps
    if batch_size % divisor == 0:
        return
    rounded_down = batch_size // divisor * divisor
    valid_sizes = " or ".join(str(size) for size in (rounded_down, rounded_down + divisor) if size)
    factors = f"{device_count} devices"
    if accumulation_steps > 1:
        factors += f" x {accumulation_steps} accumulation steps"
    raise InputError(f"a batch of {batch_size} is not divisible by {factors}: set --config.batch to {valid_sizes}")


def get_local_batch_indices(batch_size: int, mesh: Mesh) -> range:
    """Returns the indices in the global batch of the examples on this process's devices."""
    local_positions = [
        position for position, device in enumerate(mesh.devices.flat) if device.process_index == jax.process_index()
    ]
    examples_per_device = batch_size // mesh.size
    return range(local_positions[0] * examples_per_device, (local_positions[-1] + 1) * examples_per_device)


def make_global_batch(local_batch: dict[str, np.ndarray], mesh: Mesh) -> dict[str, jax.Array]:
    sharding = NamedSharding(mesh, P(AXIS))
    return {name: jax.make_array_from_process_local_data(sharding, array) for name, array in local_batch.items()}


def _return_unchanged(tree: Any) -> Any:
    return tree
