"""The collective operations of a training step. They run inside `shard_map`; an empty spec means a replicated array.

A network has hundreds of small arrays, and on a GPU each would launch a kernel, so they are concatenated first.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec as P

from stenet_jax.training.sharding import AXIS, get_split_axis

MAX_FUSED_ELEMENTS = 2**18  # Copying a larger array costs more than a kernel launch.
MAX_BUCKET_LENGTH = 32  # XLA does not fuse a concatenation of many more arrays with its operands.


def gather_shards(shards: Any, specs: Any) -> Any:
    """Returns the complete arrays of which this device holds the `shards`."""
    leaves, structure = jax.tree.flatten(shards)
    flat_specs = jax.tree.leaves(specs)
    for bucket in _make_buckets(leaves, flat_specs):
        # Unless the shards are flattened, XLA stores the weights transposed and copies them twice in each step.
        gathered = lax.all_gather(jnp.concatenate([leaves[index].ravel() for index in bucket]), AXIS)
        for index, rows in zip(bucket, lax.split(gathered, [leaves[x].size for x in bucket], axis=1), strict=True):
            axis = get_split_axis(flat_specs[index])
            leaves[index] = lax.collapse(jnp.moveaxis(rows.reshape(-1, *leaves[index].shape), 0, axis), axis, axis + 2)
    return jax.tree.unflatten(structure, leaves)


def average_gradients(gradients: Any, specs: Any) -> Any:
    """Returns the float32 mean over the devices. Each device receives only its shard of a sharded array."""
    device_count = lax.axis_size(AXIS)
    gradients = optax.tree.cast(gradients, jnp.float32)
    if device_count == 1:
        return gradients
    leaves, structure = jax.tree.flatten(gradients)
    flat_specs = jax.tree.leaves(specs)

    means = {}
    for bucket in _make_buckets(leaves, flat_specs):
        shards = [_split_into_shards(leaves[index], flat_specs[index], device_count) for index in bucket]
        total = lax.psum_scatter(jnp.concatenate([x.reshape(device_count, -1) for x in shards], axis=1), AXIS)
        for index, x, values in zip(
            bucket, shards, lax.split(total, [x.size // device_count for x in shards]), strict=True
        ):
            means[index] = values.reshape(x.shape[1:]) / device_count
    vectors, unravel = ravel_pytree({index: leaf for index, leaf in enumerate(leaves) if leaf.ndim < 2})
    means |= unravel(lax.pmean(vectors, AXIS))
    leaves = [means[index] if index in means else lax.pmean(leaf, AXIS) for index, leaf in enumerate(leaves)]
    return jax.tree.unflatten(structure, leaves)


def _make_buckets(leaves: Sequence[Array], specs: Sequence[P]) -> list[tuple[int, ...]]:
    """Groups the indices of the sharded `leaves`. Each group has one dtype, and takes one collective."""
    indices_by_dtype = collections.defaultdict(list)
    for index, (leaf, spec) in enumerate(zip(leaves, specs, strict=True)):
        if spec:
            indices_by_dtype[leaf.dtype].append(index)
    return [bucket for indices in indices_by_dtype.values() for bucket in itertools.batched(indices, MAX_BUCKET_LENGTH)]


def _split_into_shards(array: Array, spec: P, device_count: int) -> Array:
    """Returns [devices, *shard shape]."""
    axis = get_split_axis(spec)
    return jnp.moveaxis(array.reshape(*array.shape[:axis], device_count, -1, *array.shape[axis + 1 :]), axis, 0)


def compute_global_norm(tree: Any, specs: Any, platform: str | None) -> Array:
    """Returns the L2 norm of all arrays in `tree`, including the shards on other devices."""
    max_fused_elements = 0 if platform == "cpu" else MAX_FUSED_ELEMENTS  # A CPU has no launch overhead.

    def sum_squares(is_sharded: bool) -> Array:
        pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(specs), strict=True)
        leaves = [leaf for leaf, spec in pairs if bool(spec) == is_sharded]
        fused_leaves, _ = ravel_pytree([leaf for leaf in leaves if leaf.size < max_fused_elements])
        large_leaves = [leaf for leaf in leaves if leaf.size >= max_fused_elements]
        return optax.tree.norm([fused_leaves, *large_leaves], squared=True)

    return jnp.sqrt(lax.psum(sum_squares(is_sharded=True), AXIS) + sum_squares(is_sharded=False))
