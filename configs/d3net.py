"""D3Net: three VGG-16 networks at size 224, Adam with a constant learning rate of 1e-4, batch 8, 30 epochs, flips.

python train.py --config configs/d3net.py --workdir runs/d3net --config.data.manual_dir=downloads
"""

from ml_collections import ConfigDict

from stenet_jax.training import recipes


def get_config() -> ConfigDict:
    config = recipes.defaults("d3net")
    config.update(batch=8, epochs=30, weights="auto")
    config.data.train = "nju2k,nlpr"
    config.losses.bce = 1.0
    config.optimiser.update(learning_rate=1e-4, schedule="constant", beta2=0.99)
    config.augment.update(flip=0.5, shift=0.0, scale=0.0, rotate=0.0, jitter=0.0)
    config.augment.invert_depth = 0.15  # The only difference from the authors' code.
    return config
