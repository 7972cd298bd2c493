"""The collectives on sharded and replicated arrays."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from stenet_jax.training import collectives, sharding


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_global_norm_counts_sharded_and_replicated_arrays_once(platform):
    rng = np.random.default_rng(0)
    shapes = [(7,), (3, 5), (8, 2), (4, collectives.MAX_FUSED_ELEMENTS)]
    specs = [P(), P(), P(sharding.AXIS), P(sharding.AXIS)]
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    arrays[-1] /= 200  # Otherwise the largest array would dominate the norm.

    compute_norm = jax.shard_map(
        functools.partial(collectives.compute_global_norm, specs=specs, platform=platform),
        mesh=sharding.make_mesh(),
        in_specs=(specs,),
        out_specs=P(),
        check_vma=False,
    )
    expected = np.linalg.norm(np.concatenate(arrays, axis=None))
    assert float(jax.jit(compute_norm)(arrays)) == pytest.approx(expected, rel=1e-4)


def test_buckets_gather_and_average_arrays_of_every_split_axis_and_dtype(monkeypatch):
    monkeypatch.setattr(collectives, "MAX_BUCKET_LENGTH", 2)
    rng = np.random.default_rng(0)
    shapes = [(7,), (3, 5), (8, 2), (3, 4), (3, 3, 8, 2), (4, 4), ()]
    arrays = [rng.integers(100, size=shape).astype("float32") for shape in shapes]
    arrays[3] = arrays[3].astype(jax.numpy.bfloat16)
    specs = [sharding.choose_partition_spec(shape, 4) for shape in shapes]

    def gather_and_average(shards):
        complete = collectives.gather_shards(shards, specs)
        gradients = [x + jax.lax.axis_index(sharding.AXIS).astype(x.dtype) for x in complete]
        return complete, collectives.average_gradients(gradients, specs)

    function = jax.shard_map(
        gather_and_average, mesh=sharding.make_mesh(), in_specs=(specs,), out_specs=(P(), specs), check_vma=False
    )
    for array, complete, mean in zip(arrays, *jax.jit(function)(arrays), strict=True):
        np.testing.assert_array_equal(complete, array)
        np.testing.assert_array_equal(mean, np.float32(array) + 1.5)
