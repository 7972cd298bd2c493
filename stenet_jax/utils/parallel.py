"""An ordered, bounded map over threads. Decoding, resizing and scoring all release the GIL."""

import collections
import contextlib
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def get_cpu_count() -> int:
    """Returns the number of CPU cores that this process may use, which a job scheduler can restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None, ahead: int | None = None
) -> Generator[R]:
    """Yields `function(item)` in order. At most `ahead` results are buffered, which bounds the memory use."""
    workers = workers or get_cpu_count()
    pool = ThreadPoolExecutor(workers)
    try:
        futures = (pool.submit(function, item) for item in items)
        for future in read_ahead(futures, ahead or 4 * workers):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch_items[T](items: Iterable[T], count: int) -> Generator[T]:
    """Yields `items`, of which another thread produces up to `count` in advance."""
    iterator = iter(items)
    chunks = map_in_threads(lambda _: list(itertools.islice(iterator, 1)), itertools.count(), workers=1, ahead=count)
    with contextlib.closing(chunks):
        for chunk in itertools.takewhile(bool, chunks):
            yield from chunk


def read_ahead[T](items: Iterable[T], count: int) -> Iterator[T]:
    """Yields `items` through a buffer of `count` items. If `items` raises, the buffered ones are yielded first."""
    buffer: collections.deque[T] = collections.deque()
    try:
        for item in items:
            buffer.append(item)
            if len(buffer) > count:
                yield buffer.popleft()
    except Exception:
        yield from buffer
        raise
    yield from buffer


def iterate_batches[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields lists of `size` items, then the remainder, which is also yielded if `items` raises."""
    batch: list[T] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
