"""The denoising filter on the RGB input."""

import numpy as np
import pytest
import skimage.data
import torch

from benchmarks.torch_reference import stenet as torch_stenet
from stenet_jax.models.input_filters import denoise_rgb


def read_photo():
    return skimage.data.astronaut()[::2, ::2] / np.float32(255)


@pytest.mark.parametrize("shape", [(32, 32), (33, 50)])
def test_denoising_matches_pytorch(shape):
    noise = np.random.default_rng(0).random((3, *shape, 3), np.float32)
    ramp = np.linspace(0, 0.2, shape[1], dtype=np.float32)[:, None]
    rgb = ramp + noise * np.float32([0.02, 0.3, 0.8])[:, None, None, None]
    np.testing.assert_allclose(denoise_rgb(rgb), torch_stenet.denoise_rgb(torch.from_numpy(rgb)), atol=1e-5)


def test_clean_photo_is_unchanged_in_batch_with_noise():
    photo = read_photo()
    noise = np.random.default_rng(0).random(photo.shape, np.float32)
    np.testing.assert_array_equal(denoise_rgb(np.stack([photo, noise]))[0], photo)


def test_noise_of_dark_photo_is_reduced():
    expected = read_photo()[None] / 50
    noisy = expected + np.random.default_rng(0).normal(0, 8 / 255, expected.shape)
    assert np.std(denoise_rgb(noisy) - expected) < np.std(noisy - expected) / 5


@pytest.mark.parametrize("value", [0, 0.5, 1])
def test_constant_image_is_unchanged(value):
    np.testing.assert_allclose(denoise_rgb(np.full((1, 32, 32, 3), value, np.float32)), value, atol=1e-6)
