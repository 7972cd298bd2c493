import threading
import time

import numpy as np
import pytest

from stenet_jax import InputError
from stenet_jax.data import pipeline
from stenet_jax.data.augmentation import Augmentation
from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.data.sampler import Sampler
from stenet_jax.data.synthetic.shapes import Scenes
from stenet_jax.utils.files import Path
from tests import helpers
from tests.sample_inputs import NO_AUGMENTATION

BLANK_EXAMPLE = np.zeros((2, 2, 3), np.uint8), np.zeros((2, 2), np.uint16), np.zeros((2, 2), np.uint8)


def read_batches(sampler, batch_size, steps, rows=None, sizes=()):
    with pipeline.open_batch_iterator(sampler, batch_size, steps, rows, sizes) as batches:
        return list(batches)


def test_early_exit_waits_for_pending_reads():
    started_positions = []
    finished_positions = []
    prefetch_started = threading.Event()

    def sample_slowly(position, size):
        started_positions.append(position)
        if position >= 4:
            prefetch_started.set()
        time.sleep(0.02)
        finished_positions.append(position)
        return BLANK_EXAMPLE

    with pipeline.open_batch_iterator(sample_slowly, 4, range(10**6), sizes=[2]) as batches:
        next(batches)
        assert prefetch_started.wait(timeout=60)  # On a busy machine, prefetching may start late.
    assert len(started_positions) == len(finished_positions)
    assert 4 < len(started_positions) < 1000


def test_batch_depends_only_on_seed_and_step():
    def read_stacked_batches(steps, rows=None, seed=0, cache_gb=0):
        sampler = Sampler([Scenes(5)], 16, Augmentation(), seed, cache_gb)
        batches = read_batches(sampler, batch_size=4, steps=steps, rows=rows)
        return [np.dstack([batch["rgb"][..., 0], batch["depth"], batch["mask"]]) for batch in batches]

    expected = read_stacked_batches(range(6))
    np.testing.assert_array_equal(read_stacked_batches(range(6), cache_gb=1), expected)
    resumed_shard = read_stacked_batches(range(4, 6), rows=range(2, 4))
    np.testing.assert_array_equal(resumed_shard, [batch[2:] for batch in expected[4:]])
    assert not np.array_equal(read_stacked_batches(range(1), seed=1)[0], expected[0])


def test_sizes_cycle_by_step_after_resume():
    sampler = Sampler([Scenes(5)], 16, Augmentation(), seed=0, cache_gb=1)
    batches = read_batches(sampler, batch_size=2, steps=range(4), sizes=[16, 12])
    (resumed_batch,) = read_batches(sampler, batch_size=2, steps=range(3, 4), sizes=[16, 12])
    assert [batch["mask"].shape for batch in batches] == [(2, 16, 16), (2, 12, 12)] * 2
    np.testing.assert_array_equal(resumed_batch["rgb"], batches[3]["rgb"])
    expected_rgb, _, _ = Sampler([Scenes(5)], 12, Augmentation(), seed=0)(6)
    np.testing.assert_array_equal(resumed_batch["rgb"][0], expected_rgb)


def test_host_reads_only_its_shard():
    positions = []

    def record_position(position, size):
        positions.append(position)
        return BLANK_EXAMPLE

    read_batches(record_position, batch_size=4, steps=range(3, 5), rows=range(2, 4), sizes=[2])
    assert sorted(positions) == [14, 15, 18, 19]


def test_unreadable_file_raises_error_with_its_name(tmp_path, capfd):
    helpers.write_dataset(tmp_path, "ab")
    (tmp_path / "GT/b.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"b\.png is empty"):
        sampler = Sampler([DirectoryDataset.from_path(Path(tmp_path))], 16, NO_AUGMENTATION, seed=0)
        read_batches(sampler, batch_size=2, steps=range(3))
    assert "Traceback" not in capfd.readouterr().err
