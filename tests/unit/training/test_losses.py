"""The loss terms against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from stenet_jax import models
from stenet_jax.training import losses
from tests.module_helpers import SHAPE, assert_close, make_module_inputs, to_dense_association
from tests.references import numpy_reference


def test_reconstruction_error_matches_dense_computation():
    _, _, (superpixels, _) = make_module_inputs()
    values = np.random.default_rng(0).random((2, *SHAPE, 2), np.float32)
    expected_errors = []
    for index in range(2):
        association = to_dense_association(superpixels, index)
        pixels = values[index].reshape(-1, 2)
        superpixel_means = association.T @ pixels / association.sum(0)[:, None]
        expected_errors.append(np.mean((association @ superpixel_means - pixels) ** 2, 0))

    assert_close(losses.compute_reconstruction_error(superpixels, values), np.mean(expected_errors, 0), atol=1e-6)


def test_edge_loss_counts_only_pixels_near_mask_boundary():
    mask = np.zeros((1, 200, 200), np.float32)
    mask[:, 50:150, 60:140] = 1

    def compute_loss(saliency):
        return losses.compute_edge_loss(models.Outputs(saliency, {}), {"mask": mask}, {})

    saliency = np.random.default_rng(0).random(mask.shape, np.float32)
    weight = np.abs(ndimage.gaussian_filter(mask[0], 2) - mask[0])
    intersection = (weight * saliency * mask).sum()
    union = (weight * (saliency + mask)).sum() - intersection
    assert compute_loss(saliency) == pytest.approx(1 - (intersection + 1) / (union + 1), abs=1e-3)

    distant_false_positives = np.arange(200) < 40
    assert compute_loss(mask + distant_false_positives) < 1e-3
    assert compute_loss(np.roll(mask, 2, axis=2)) > 0.2


def test_hybrid_loss_matches_numpy_reference():
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((3, 5, 7))
    masks = (rng.random((3, 5, 7)) < 0.3).astype(float)
    masks[0] = 0

    actual = losses.hybrid(jnp.asarray(logits), jnp.asarray(masks))
    assert_close(actual, numpy_reference.compute_hybrid_loss(logits, masks), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("logit", [-100, 100])
@pytest.mark.parametrize("target", [0, 1])
def test_hybrid_loss_and_gradient_are_finite_for_extreme_logits(dtype, logit, target):
    logits = jnp.full((2, 4, 4), logit, dtype)
    masks = jnp.full((2, 4, 4), target, "float32")
    loss, gradient = jax.value_and_grad(losses.hybrid)(logits, masks)
    assert np.isfinite(loss)
    assert jnp.isfinite(gradient).all()
    is_correct = (logit > 0) == target
    assert (loss < 1e-6) == is_correct
