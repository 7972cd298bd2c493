"""The random draws of the training step."""

import jax
import numpy as np

from stenet_jax import models
from stenet_jax.models import layers
from stenet_jax.training import sharding
from stenet_jax.training.optimiser import Optimiser
from stenet_jax.training.trainer import Trainer
from tests import helpers
from tests.toy_networks import build_dense_network


def test_dropout_depends_only_on_seed_step_and_batch_index():
    network = build_dense_network(lambda: layers.Dropout(0.5))
    batch = {name: images.repeat(8, 0) for name, images in helpers.make_scenes_batch(8, 1).items()}

    def compute_saliency(device_count=1, step=1, **options):
        mesh = sharding.make_mesh(jax.devices()[:device_count])
        trainer = Trainer(network, Optimiser().make_transformation(1), mesh, **options)
        _, _, maps = trainer.step(trainer.init_state(models.initialise(network)), batch, step)
        return np.asarray(maps["saliency"])

    baseline = compute_saliency()
    np.testing.assert_allclose(compute_saliency(device_count=4, accumulate=2), baseline, atol=1e-6)
    for other in (compute_saliency(step=2), compute_saliency(seed=1), np.roll(baseline, 1, 0)):
        assert np.abs(other - baseline).mean((1, 2)).min() > 0.01
