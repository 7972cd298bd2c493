"""Swin-B for up to 64 devices: batch 64, bfloat16, fully sharded. Its accuracy has not been measured.

python train.py --config configs/stenet_swin_b_pod.py --workdir runs/stenet_swin_b_pod --distributed
"""

from ml_collections import ConfigDict

from stenet_jax.training import recipes


def get_config() -> ConfigDict:
    config = recipes.defaults("stenet-swin-b")
    config.update(batch=64, epochs=100, weights="auto")
    config.data.train = "nju2k,nlpr,dut_rgbd"
    config.losses.hybrid = 1.0
    # The paper's learning rate, scaled by the square root of the ratio of the batch sizes.
    config.optimiser.update(learning_rate=1.8e-4, schedule="cosine", warmup=200)
    config.augment.update(flip=0.5, shift=0.06, scale=0.1, rotate=90.0, jitter=0.2, invert_depth=0.15)
    config.update(dtype="bfloat16", fully_sharded=True, save_every=500, log_every=10)
    return config
