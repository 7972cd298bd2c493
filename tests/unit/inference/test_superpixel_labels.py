"""Superpixel labels at the resolution of an image."""

import jax
import numpy as np
import pytest

from stenet_jax import models
from stenet_jax.inference.superpixel_labels import upsample_labels


@pytest.fixture(scope="module")
def superpixels():
    features = np.random.default_rng(0).standard_normal((1, 9, 14, 8), np.float32)
    return jax.jit(lambda x: models.Generator(3).init_with_output(jax.random.key(0), x)[0])(features)


@pytest.mark.parametrize("shape", [(9, 14), (27, 42), (700, 30)])
def test_upsampled_labels_match_argmax_of_resized_association(superpixels, shape):
    actual = upsample_labels(superpixels, shape)
    assert actual.shape == shape
    assert actual.dtype == np.int32

    grid = superpixels.grid
    association = np.zeros((9 * 14 + 1, 15))  # Padding has the row index -1.
    np.add.at(association, (grid.pixels[:, None], grid.neighbours[..., None]), np.exp(superpixels.log_association[0]))
    expected = jax.image.resize(association[:-1].reshape(9, 14, 15), (*shape, 15), "linear").argmax(-1)
    assert (actual == expected).mean() > (0.97 if max(shape) > 512 else 0.999)
