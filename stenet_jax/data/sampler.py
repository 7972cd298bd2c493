"""The infinite stream of training examples, in which each example is a pure function of the seed and its position."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
from tqdm import tqdm

from stenet_jax.data.augmentation import Augmentation, SourceExample, TrainingExample
from stenet_jax.data.datasets import Dataset
from stenet_jax.io import preprocess
from stenet_jax.utils.parallel import map_in_threads

BYTES_PER_PIXEL = 6  # 3 for RGB, 2 for depth and 1 for the mask.


class Sampler:
    """Maps position p to example p mod n of the permutation of epoch p // n, augmented by an RNG seeded with p."""

    def __init__(
        self, datasets: Sequence[Dataset], size: int, augment: Augmentation, seed: int, cache_gb: float = 0
    ) -> None:
        self.size = size
        self._augment = augment
        self._seed = seed
        self._examples = [(dataset, index) for dataset in datasets for index in range(len(dataset.names))]
        self._get_permutation = functools.lru_cache(4)(self._compute_permutation)
        # Decoding takes longer than all other steps together, so resized examples are cached up to `cache_gb`.
        self._cache: dict[tuple[int, int], SourceExample] = {}
        self._free_cache_bytes = cache_gb * 2**30

    def __len__(self) -> int:
        """Returns the number of examples in an epoch."""
        return len(self._examples)

    def __call__(self, position: int, size: int | None = None) -> TrainingExample:
        """Returns the example at `position`, resized to `size` x `size`. The default is the sampler's size."""
        image_size = size or self.size
        epoch, offset = divmod(position, len(self))
        rng = np.random.default_rng([self._seed, 1, position])

        def sample_example() -> SourceExample:
            return self._load_example(int(rng.integers(len(self))), image_size)

        example = self._load_example(int(self._get_permutation(epoch)[offset]), image_size)
        return self._augment(rng, example, sample_example)

    def preload_examples(self, positions: Iterable[int]) -> None:
        """Reads the first epoch's examples at `positions`, so that an invalid file raises before training starts."""
        indices = [int(self._get_permutation(0)[position]) for position in positions if position < len(self)]
        examples = map_in_threads(functools.partial(self._load_example, size=self.size), indices)
        for _ in tqdm(examples, desc="reading", total=len(indices), leave=False, disable=None):
            pass

    def _compute_permutation(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, 0, epoch]).permutation(len(self))

    def _load_example(self, index: int, size: int) -> SourceExample:
        if (index, size) in self._cache:
            return self._cache[index, size]
        dataset, local_index = self._examples[index]
        example = dataset[local_index]
        assert example.mask is not None
        rgb, depth = preprocess.resize_to_model_input(example, size)
        mask = preprocess.resize_image(example.mask, (size, size))
        # Only an image without a depth map gets synthetic depth. A map with no valid pixel stays blank.
        has_depth_map = example.depth is not None or example.is_depth_blank
        resized_example = (rgb, depth if has_depth_map else None, mask)
        byte_count = BYTES_PER_PIXEL * size**2
        if self._free_cache_bytes >= byte_count:
            self._free_cache_bytes -= byte_count
            self._cache[index, size] = resized_example
        return resized_example
