import shutil

import numpy as np

from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.data.sampler import Sampler
from stenet_jax.data.synthetic.shapes import Scenes
from stenet_jax.utils.files import Path
from tests import helpers
from tests.sample_inputs import NO_AUGMENTATION


def test_each_epoch_is_new_permutation_of_examples():
    sampler = Sampler([Scenes(3), Scenes(4, seed=1)], 16, NO_AUGMENTATION, seed=0)
    rgb_images = [sampler(position)[0].tobytes() for position in range(14)]
    first_epoch = rgb_images[:7]
    second_epoch = rgb_images[7:]
    assert len(set(first_epoch)) == 7
    assert set(first_epoch) == set(second_epoch)
    assert first_epoch != second_epoch


def test_synthetic_depth_is_deterministic_and_differs_between_epochs(tmp_path):
    shutil.rmtree(helpers.write_dataset(tmp_path, "abcd") / "depth")
    dataset = DirectoryDataset.from_path(Path(tmp_path))
    uncached_sampler = Sampler([dataset], 32, NO_AUGMENTATION, seed=0, cache_gb=0)
    cached_sampler = Sampler([dataset], 32, NO_AUGMENTATION, seed=0, cache_gb=1)
    expected = [uncached_sampler(position)[1] for position in range(8)]
    for position in reversed(range(8)):
        np.testing.assert_array_equal(cached_sampler(position)[1], expected[position])
    assert len({depth.tobytes() for depth in expected}) == 8
