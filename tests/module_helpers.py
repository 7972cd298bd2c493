"""Random feature maps, and conversions for comparing a module with the NumPy reference."""

import functools

import jax
import numpy as np

from stenet_jax.models import Generator
from stenet_jax.models.layers import initialisers
from stenet_jax.models.mechanisms import Settings
from tests.helpers import perturb_parameters

WIDTH = 8
NUM_HEADS = 2
SHAPE = (7, 10)
SETTINGS = Settings(WIDTH, NUM_HEADS, cell=2, picks=40, patch=3)

assert_close = functools.partial(np.testing.assert_allclose, atol=1e-4, rtol=1e-4)


def sample_features(shape, seed, is_constant=False):
    """Returns a batch of two feature maps. With `is_constant`, all pixels of a map are equal."""
    features = np.random.default_rng(seed).standard_normal((2, *shape, WIDTH), np.float32)
    if not is_constant:
        return features
    # With multiples of 0.25, the mean of a cell is exact, so the scores tie exactly.
    return np.broadcast_to(np.round(4 * features[:, :1, :1]) / 4, features.shape).copy()


def init_perturbed_variables(module, *inputs):
    return perturb_parameters(initialisers.init_on_host(module, 0, *inputs))


def get_float64_params(variables):
    return jax.tree.map(lambda leaf: leaf.astype(float), variables.get("params", {}))


def apply_module(module, *inputs):
    """Returns the output of `module` with random parameters, and those parameters in float64."""
    variables = init_perturbed_variables(module, *inputs)
    return jax.jit(module.apply)(variables, *inputs), get_float64_params(variables)


@functools.cache
def make_module_inputs():
    """Returns RGB features, depth features and the pair of their superpixels."""
    rgb = sample_features(SHAPE, 5)
    depth = sample_features(SHAPE, 6)
    return rgb, depth, tuple(apply_module(Generator(SETTINGS.cell), x)[0] for x in (rgb, depth))


def to_dense_association(superpixels, image_index):
    """Returns the association of one image as an [N, M] matrix."""
    grid = superpixels.grid
    association = np.zeros((grid.height * grid.width + 1, len(grid.neighbours)))  # Padding has the row index -1.
    indices = grid.pixels[:, None, :], grid.neighbours[:, :, None]
    np.add.at(association, indices, np.exp(superpixels.log_association[image_index]))
    assert not association[-1].any()
    return association[:-1]
