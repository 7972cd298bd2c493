"""The paper's smaller model: ResNet-50 at size 256, Adam at 5e-5 with a cosine schedule, batch 24, 100 epochs.

python train.py --config configs/stenet_resnet50.py --workdir runs/stenet_resnet50 --config.data.manual_dir=downloads
"""

from ml_collections import ConfigDict

from stenet_jax.training import recipes


def get_config() -> ConfigDict:
    config = recipes.defaults("stenet-resnet50")
    config.update(batch=24, epochs=100, weights="auto")
    config.data.train = "nju2k,nlpr,dut_rgbd"
    config.losses.hybrid = 1.0
    config.optimiser.update(learning_rate=5e-5, schedule="cosine")
    config.augment.update(flip=0.5, shift=0.06, scale=0.1, rotate=90.0, jitter=0.2, invert_depth=0.15)
    return config
