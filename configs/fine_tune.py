"""Fine-tunes the bundled model on 10 to 1,000 examples, and evaluates a validation split before and after.

python train.py --config configs/fine_tune.py --workdir runs/mine --config.data.train=my/dataset
"""

from ml_collections import ConfigDict

from stenet_jax.training import recipes


def get_config() -> ConfigDict:
    config = recipes.load("stenet-tiny")
    config.update(init_from="stenet-tiny", batch=4, epochs=4, least_steps=150, scales=(1.0,), dtype="auto")
    config.update(log_every=10, save_every=50, validate_every=50)
    config.data.update(train="", validation=0.15, make_up_depth=False)
    config.optimiser.update(learning_rate=3e-4, warmup=10, encoder_rate=0.05)
    config.optimiser.freeze = "encoder/(embed|positions|class_token|block[0-5]/)"
    # Drop depth and corrupt RGB often enough that the model still works with only one of the two inputs.
    config.augment.update(scale=0.15, drop_depth=0.15, spoil_depth=0.0, spoil_photo=0.15, tabletop=0.0, empty=0.02)
    config.augment.dim_photo = 0.1
    # Composed and cropped scenes assume DUTS's definition of saliency, which your masks need not follow.
    config.augment.update(distractors=0.0, structures=0.0, faint_depth=0.0, zoom_out=0.0, zoom_in=0.0)
    return config
