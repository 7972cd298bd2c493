"""The paper's main model: Swin-B at size 384, Adam at 5e-5 with a cosine schedule, batch 5, 100 epochs.

python train.py --config configs/stenet_swin_b.py --workdir runs/stenet_swin_b --config.data.manual_dir=downloads
"""

from ml_collections import ConfigDict

from stenet_jax.training import recipes


def get_config() -> ConfigDict:
    config = recipes.defaults("stenet-swin-b")
    config.update(batch=5, epochs=100, weights="auto")
    config.data.train = "nju2k,nlpr,dut_rgbd"
    config.losses.hybrid = 1.0
    config.optimiser.update(learning_rate=5e-5, schedule="cosine")
    config.augment.update(flip=0.5, shift=0.06, scale=0.1, rotate=90.0, jitter=0.2, invert_depth=0.15)
    return config
