"""SALRM's selection of pixels, and the validation of its fields."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stenet_jax import InputError
from stenet_jax.models import SALRM, Generator, salrm
from tests.module_helpers import NUM_HEADS, apply_module, assert_close, make_module_inputs, sample_features
from tests.references import numpy_reference


@pytest.mark.parametrize(("is_rgb_constant", "max_distance"), [(False, 2), (True, 0.6)])
def test_selected_pixels_stay_near_their_cell_with_constant_depth(is_rgb_constant, max_distance):
    shape = (36, 36)
    cell_size = 4
    rgb_superpixels, _ = apply_module(Generator(cell_size), sample_features(shape, 0, is_constant=is_rgb_constant))
    depth_superpixels, _ = apply_module(Generator(cell_size), sample_features(shape, 1, is_constant=True))
    selection = salrm.pick(rgb_superpixels, depth_superpixels, cell_size**2)
    assert selection.valid.all()

    # All coordinates are in cells.
    cell_centres = np.stack(np.divmod(np.arange(81), 9), -1)[:, None] + 0.5
    pixel_centres = (np.stack(np.divmod(np.asarray(selection.pixels), 36), -1) + 0.5) / cell_size
    offsets = pixel_centres - cell_centres
    assert np.abs(offsets.mean((0, 1, 2))).max() < 0.1  # Ties cause no bias towards the top left.
    interior_distances = np.linalg.norm(offsets, axis=-1).reshape(2, 9, 9, -1)[:, 3:-3, 3:-3]
    assert interior_distances.max() < max_distance  # The corners of a window are 3.4 cells from its centre.


def test_superpixel_without_valid_pixels_contributes_nothing():
    rgb, depth, (rgb_superpixels, depth_superpixels) = make_module_inputs()
    complement = jnp.where(rgb_superpixels.log_association > -jnp.inf, -jnp.inf, 0)
    disjoint_superpixels = depth_superpixels.replace(log_association=complement)
    actual, params = apply_module(SALRM(NUM_HEADS), rgb, depth, (rgb_superpixels, disjoint_superpixels))

    expected = numpy_reference.apply_salrm(params, np.float64(rgb[0]), np.float64(depth[0]), [], NUM_HEADS)
    assert_close(actual[0], expected)


def test_head_count_must_divide_channel_count():
    with pytest.raises(InputError, match=r"SALRM\.heads.*3.*8"):
        jax.eval_shape(SALRM(heads=3).init, jax.random.key(0), *make_module_inputs())
