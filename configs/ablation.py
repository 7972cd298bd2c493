"""A STENet that is small enough for a sweep on a CPU: input size 160, a frozen encoder and the paper's loss.

stenet sweep --config ablation --named superpixels --workdir runs/sweep --config.data.train=DUTS-TR --data ...

docs/study.md reports its results.
"""

from ml_collections import ConfigDict

from stenet_jax.training import recipes


def get_config() -> ConfigDict:
    config = recipes.defaults("stenet-tiny")
    config.update(batch=4, steps=600, save_every=600, dtype="auto")
    config.model.update(size=160, encoder="dinov2-s8", slopes=False, guided=False, denoise=False, window=5)
    config.model.update(cells=(5,) * 4, picks=(25,) * 4, patches=(5,) * 4)
    config.data.update(train="duts", make_up_depth=True)
    config.losses.superpixels = 0.0  # Variants without superpixels would lack this extra supervision.
    config.optimiser.update(learning_rate=2e-3, warmup=50, beta2=0.99, clip_norm=2.0, weight_decay=0.02)
    config.optimiser.update(encoder_rate=0.02, freeze="encoder/")
    config.augment.update(shift=0.08, scale=0.2, rotate=10.0)
    config.augment.update(invert_depth=0.25, drop_depth=0.25, spoil_depth=0.12, spoil_photo=0.35, empty=0.03)
    return config
