"""The bundled model: DINOv2-S and a small depth encoder at sizes 224 and 360, on RGB images with synthetic depth.

python train.py --config configs/stenet_tiny.py --workdir runs/first --config.data.train=DUTS-TR

docs/model-card.md reports its training runs and metrics.
"""

from ml_collections import ConfigDict

from stenet_jax.training import recipes


def get_config() -> ConfigDict:
    config = recipes.defaults("stenet-tiny")
    config.update(batch=8, epochs=8, scales=(1.0, 0.622), weights="auto", save_every=200)
    config.data.update(train="duts", make_up_depth=True)
    config.losses.update(hybrid=1.0, edges=2.0, superpixels=30.0)
    config.optimiser.update(learning_rate=2e-3, schedule="cosine", warmup=100, beta2=0.99, clip_norm=2.0)
    config.optimiser.update(weight_decay=0.02, encoder_rate=0.02)
    # These parameters have too small a magnitude for this learning rate.
    config.optimiser.freeze = "encoder/(embed|positions|class_token)"
    config.augment.update(flip=0.5, shift=0.08, scale=0.3, rotate=10.0, jitter=0.25, empty=0.04, tabletop=0.08)
    config.augment.update(invert_depth=0.2, drop_depth=0.35, spoil_depth=0.1, spoil_photo=0.35, dim_photo=0.25)
    config.augment.update(exact_depth=0.5, coarsen_depth=0.4)
    config.augment.update(distractors=0.5, structures=0.5, faint_depth=0.25, zoom_out=0.15, zoom_in=0.12)
    return config
