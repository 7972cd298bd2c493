"""A smoke test: a minimal STENet on synthetic scenes, which needs no download.

python train.py --config configs/smoke.py --workdir runs/smoke
"""

from ml_collections import ConfigDict

from stenet_jax.training import recipes


def get_config() -> ConfigDict:
    config = recipes.defaults("stenet-micro")
    config.update(batch=4, steps=100, weights="none", log_every=1, save_every=5)
    config.data.train = "scenes"
    config.losses.hybrid = 1.0
    config.optimiser.update(learning_rate=2e-3, schedule="constant")
    config.augment.update(rotate=10.0, drop_depth=0.1)
    return config
