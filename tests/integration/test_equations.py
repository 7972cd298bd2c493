"""The generator, SAGEM and SALRM together against the NumPy reference, on grids of several shapes."""

import jax
import numpy as np
import pytest

from stenet_jax.models import SAGEM, SALRM, Generator
from tests.module_helpers import (
    NUM_HEADS,
    apply_module,
    assert_close,
    get_float64_params,
    init_perturbed_variables,
    sample_features,
    to_dense_association,
)
from tests.references import numpy_reference


@pytest.mark.parametrize(
    ("shape", "cell_size", "window_size"),
    [((12, 12), 2, 5), ((6, 21), 3, 5), ((13, 11), 2, 5), ((5, 4), 6, 5), ((9, 14), 2, 3), ((15, 16), 2, 7)],
    ids=["square", "rectangular", "indivisible", "one cell", "window 3", "window 7"],
)
def test_generator_sagem_and_salrm_match_numpy_reference(shape, cell_size, window_size):
    rgb = sample_features(shape, 1)
    # The depth of the second image is constant, so all its scores tie.
    depth = np.stack([sample_features(shape, 2)[0], sample_features(shape, 3, is_constant=True)[0]])
    generator = Generator(cell_size, window_size)
    generator_variables = init_perturbed_variables(generator, rgb)
    apply_generator = jax.jit(generator.apply)
    superpixel_pair = tuple(apply_generator(generator_variables, x) for x in (rgb, depth))
    enhanced, sagem_params = apply_module(SAGEM(NUM_HEADS), rgb, depth, superpixel_pair)
    refined, salrm_params = apply_module(SALRM(NUM_HEADS), rgb, depth, superpixel_pair)

    generator_params = get_float64_params(generator_variables)
    grid = numpy_reference.CellGrid(*shape, cell_size, window_size)
    for index in range(2):
        feature_pair = np.float64(rgb[index]), np.float64(depth[index])
        token_pair = []
        association_pair = []
        for actual, x in zip(superpixel_pair, feature_pair, strict=True):
            tokens, association = numpy_reference.generate_superpixels(generator_params, x, cell_size, window_size)
            assert_close(actual.tokens[index], tokens)
            assert_close(to_dense_association(actual, index), association)
            token_pair.append(tokens)
            association_pair.append(association)

        assert_close(enhanced[index], numpy_reference.apply_sagem(sagem_params, *feature_pair, token_pair, NUM_HEADS))
        groups = numpy_reference.select_pixel_groups(grid, *association_pair, cell_size**2)
        assert_close(refined[index], numpy_reference.apply_salrm(salrm_params, *feature_pair, groups, NUM_HEADS))
