"""The confidence interval with which a sweep compares two variants."""

import numpy as np
import pytest

from stenet_jax.evaluation import bootstrap


@pytest.mark.parametrize(("seed_stddev", "image_stddev"), [(1, 0), (1, 1), (0.01, 1)])
def test_interval_covers_true_difference_in_95_percent_of_trials(seed_stddev, image_stddev):
    """A seed shifts all images of a run equally, and each variant has independent noise on each image."""
    rng = np.random.default_rng(0)
    resampling_weights = rng.multinomial(50, np.full(50, 0.02), 300) / 50

    def sample_estimates():
        image_noise = image_stddev * 50**0.5 * rng.standard_normal((50, 10))
        seed_noise = seed_stddev * rng.standard_normal((3, 1, 10))
        return [bootstrap.Estimate(scores.mean(0), resampling_weights @ scores) for scores in image_noise + seed_noise]

    covers_zero = []
    for _ in range(200):
        _, low, high = bootstrap.compare_over_seeds(sample_estimates(), sample_estimates())
        covers_zero.append((low < 0) & (high > 0))
    assert 0.93 < np.mean(covers_zero) < 0.98
