"""Superpixels in training, in a model's output, and in the logs."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from stenet_jax import InputError, models
from stenet_jax.data.synthetic import shapes
from stenet_jax.inference.predictor import Model
from stenet_jax.io import preprocess
from stenet_jax.metrics import superpixels
from stenet_jax.models import layers
from stenet_jax.models.grid import Grid
from stenet_jax.models.layers import initialisers
from stenet_jax.models.stenet import ChannelReduction
from stenet_jax.study import inference_ablation
from stenet_jax.training import losses
from tests import helpers


class MinimalHead(nn.Module):
    """The smallest part of STENet in which only the saliency loss trains the superpixels."""

    generator_options: dict

    @nn.compact
    def __call__(self, rgb, depth):
        features = ChannelReduction(16)(rgb - 0.5), ChannelReduction(16)(depth[..., None] - 0.5)
        superpixel_pair = tuple(models.Generator(4, **self.generator_options)(x) for x in features)
        logits = layers.Dense(1)(models.SAGEM()(*features, superpixel_pair))[..., 0]
        return logits, [stream.compute_labels() for stream in superpixel_pair]


@pytest.mark.parametrize(
    ("generator_options", "should_collapse"), [({}, False), (models.STENet.formerly, True)], ids=["tied", "untied"]
)
def test_training_collapses_only_untied_generator(generator_options, should_collapse):
    dataset = helpers.make_scenes_batch(24, 40)
    arrays = [dataset[name] / np.float32(np.iinfo(dataset[name].dtype).max) for name in ("rgb", "depth", "mask")]
    head = MinimalHead(generator_options)
    optimiser = optax.adam(2e-2)

    def get_batch(start):
        return [array[start : start + 2] for array in arrays]

    @jax.jit
    def run_step(params, state, rgb, depth, mask):
        def compute_loss(params):
            logits, labels = head.apply(params, rgb, depth)
            return losses.hybrid(logits, mask), labels

        with layers.tuned_for("cpu"):
            gradient, labels = jax.grad(compute_loss, has_aux=True)(params)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(params, updates), state, labels

    # The first 32 examples are for training, and the last 8 for validation.
    params = initialisers.init_on_host(head, 0, *arrays[:2])
    state = optimiser.init(params)
    for start in np.arange(0, 160, 2) % 32:
        params, state, _ = run_step(params, state, *get_batch(start))
    batch_labels = [run_step(params, state, *get_batch(start))[2] for start in range(32, 40, 2)]
    label_maps = [
        {"level1/rgb": rgb_labels, "level1/depth": depth_labels, "level1/grid": Grid(24, 24, 4).cells}
        for rgb_labels, depth_labels in np.concatenate(batch_labels, axis=1).swapaxes(0, 1)
    ]
    metrics = superpixels.average_metrics(map(superpixels.compute_superpixel_metrics, label_maps, dataset["mask"][32:]))

    assert bool(superpixels.find_collapsed_levels(metrics)) == should_collapse
    if not should_collapse:
        for stream in ("rgb", "depth"):
            assert metrics[f"level1/{stream}/effective"] > 27  # The grid has 36 cells.
            assert metrics[f"level1/{stream}/reach"] > metrics["level1/grid/reach"]


def test_model_returns_superpixels_of_finest_rgb_level():
    network = helpers.build_micro_network(compactness=0.1)
    model = Model(network, models.initialise(network))
    rgb, depth, _ = shapes.draw_scene(np.random.default_rng(0), (60, 84))
    labels = model.superpixels(rgb, depth)
    assert labels.shape == (60, 84)
    assert labels.dtype == np.int32

    feature_labels = model.capture_intermediates(
        preprocess.read_example(rgb, depth),
        lambda _, intermediates: intermediates["level1"]["superpixels"][0][0].compute_labels(),
    )
    np.testing.assert_array_equal(labels[2::5, 3::7], feature_labels[0])  # At the centres of the 12 x 12 features.
    assert (feature_labels != Grid(12, 12, 3).cells).mean() > 0.1
    np.testing.assert_array_equal(model.superpixels(rgb), labels)


def test_model_without_superpixels_rejects_superpixel_queries():
    network = helpers.build_micro_network(**helpers.ONE_LEVEL, global_slot="ffn", local_slot="ffn")
    model = Model(network, models.initialise(network))
    with pytest.raises(InputError, match="no superpixels"):
        model.superpixels(np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(InputError, match="SAGEM or SALRM"):
        list(inference_ablation.run_ablations(model, {}))


def test_training_logs_superpixel_metrics_and_images(trained_workdir):
    last_row = helpers.read_metrics_log(trained_workdir)[-1]
    assert last_row["superpixels/level1/grid/effective"] == pytest.approx(16)
    assert last_row["superpixels/level1/rgb/effective"] > 12
    assert 0.5 < last_row["superpixels/level1/coverage"] <= 1
    events = b"".join(path.read_bytes() for path in (trained_workdir / "tensorboard").iterdir())
    assert b"superpixels_of_each_level" in events


def test_eval_reports_superpixel_metrics(run_cli, trained_workdir):
    command = "eval", "--model", trained_workdir, "--data", "scenes", "--superpixels"
    metrics = run_cli(*command, "--json").json()["superpixels"]
    # In `scenes`, only depth distinguishes the salient object.
    assert metrics["level1/depth/reach"] > metrics["level1/grid/reach"] + 0.1
    assert "rgb effective" in run_cli(*command).out
