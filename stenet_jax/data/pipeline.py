"""Builds batches with tf.data. A batch depends only on (seed, step), so a run resumes from its step alone."""

import collections
import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from stenet_jax.data._tensorflow import tf
from stenet_jax.data.augmentation import TrainingExample
from stenet_jax.data.sampler import Sampler
from stenet_jax.utils.parallel import get_cpu_count

Batch = dict[str, np.ndarray]


@contextlib.contextmanager
def open_batch_iterator(
    sampler: Sampler, batch: int, steps: range, rows: range | None = None, sizes: Sequence[int] = ()
) -> Iterator[Iterator[Batch]]:
    """Yields an iterator with one {"rgb", "depth", "mask"} batch for each of `steps`.

    Args:
      batch: the global batch size.
      rows: the indices in the global batch that this host loads; by default all.
      sizes: the image sizes that the steps cycle through; by default the sampler's size.
    """
    rows = rows or range(batch)
    sizes = sizes or [sampler.size]
    error_by_step: dict[int, Exception] = {}

    def load_example(index: np.ndarray) -> TrainingExample:
        step_index, row_index = divmod(int(index), len(rows))
        step = steps[step_index]
        size = sizes[step % len(sizes)]
        try:
            return sampler(step * batch + rows[row_index], size)
        except Exception as error:  # Raised again at its step, since TensorFlow would wrap it in its own error type.
            error_by_step[step] = error
            blank = np.zeros((size, size, 3), np.uint8)
            return blank, blank[..., 0].astype(np.uint16), blank[..., 0]

    @tf.autograph.experimental.do_not_convert  # AutoGraph would leave source files in the temporary directory.
    def load_tensors(index: tf.Tensor) -> dict[str, tf.Tensor]:
        tensors = tf.numpy_function(load_example, [index], (tf.uint8, tf.uint16, tf.uint8), stateful=False)
        return dict(zip(("rgb", "depth", "mask"), tensors, strict=True))

    is_open = tf.Variable(True)
    read_is_open = tf.autograph.experimental.do_not_convert(lambda _: is_open.read_value())
    dataset = tf.data.Dataset.range(len(steps) * len(rows)).take_while(read_is_open)
    dataset = dataset.map(load_tensors, num_parallel_calls=get_cpu_count(), deterministic=True)
    # Parallel batching reads ahead as `prefetch` would, without its warning at every step slower than 20 s.
    dataset = dataset.batch(len(rows), drop_remainder=True, num_parallel_calls=2, deterministic=True)
    options = tf.data.Options()
    options.threading.private_threadpool_size = get_cpu_count() + 2  # The shared pool serialises the reads.
    options.experimental_optimization.inject_prefetch = False
    iterator = dataset.with_options(options).as_numpy_iterator()

    def iterate_batches() -> Iterator[Batch]:
        for step, arrays in zip(steps, iterator, strict=True):
            if step in error_by_step:
                raise error_by_step[step]
            yield arrays

    try:
        yield iterate_batches()
    finally:
        # Drain the iterator: its destructor would hold the GIL while it waits for `load_example`, which needs the GIL.
        is_open.assign(False)
        collections.deque(iterator, maxlen=0)
