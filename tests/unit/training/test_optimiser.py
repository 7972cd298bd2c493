"""Learning rates and their schedule."""

import numpy as np
import pytest

from stenet_jax.training.optimiser import Optimiser


def test_first_update_equals_learning_rate_scaled_by_encoder_rate():
    params = {"rgb_encoder": {"kernel": np.ones(1)}, "level1": {"kernel": np.ones(1)}}
    optimiser = Optimiser(0.01, encoder_rate=0.1).make_transformation(100, ("rgb_encoder/",))
    updates, _ = optimiser.update(params, optimiser.init(params), params)
    assert updates["rgb_encoder"]["kernel"][0] == pytest.approx(-0.001, rel=1e-4)
    assert updates["level1"]["kernel"][0] == pytest.approx(-0.01, rel=1e-4)


def test_schedule_warms_up_and_decays_to_zero():
    schedule = Optimiser(1.0, warmup=10).make_schedule(110)
    assert [schedule(step) for step in (5, 10, 60, 110)] == pytest.approx([0.5, 1, 0.5, 0], abs=1e-6)
