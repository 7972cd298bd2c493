"""Whole networks: sizes, gradients and every ablation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import traverse_util

from stenet_jax import models
from stenet_jax.models import layers
from stenet_jax.models.mechanisms import GENERATORS, GLOBAL_SLOTS, LOCAL_SLOTS
from stenet_jax.ops import cpu
from stenet_jax.training import sharding
from stenet_jax.training.optimiser import Optimiser
from stenet_jax.training.trainer import Trainer
from tests import helpers

# Compilation dominates the time, so each network combines several modules. Each generator has a module that uses it.
MODULE_FIELDS = ("global_slot", "local_slot", "generator")
MODULE_COMBINATIONS = [
    ("sagem", "none", "cross-attention"),
    ("sagem", "none", "k-means"),
    ("sagem", "none", "grid"),
    ("sagem-literal", "none", "self-attention"),
    ("none", "salrm", "stenet"),
    ("caf", "channel", "stenet"),
    ("vam", "spatial", "stenet"),
    ("dense", "ffn", "stenet"),
    ("ffn", "none", "stenet"),
]
STENET_VARIANTS = {
    **{" ".join(names): dict(zip(MODULE_FIELDS, names, strict=True)) for names in MODULE_COMBINATIONS},
    "cell 1, window 7, k 60": {"cells": (1,), "window": 7, "picks": (60,)},
    "one superpixel, shared encoder": {"cells": (8,), "window": 3, "shared_encoder": True},
    "bfloat16": helpers.EVERY_LAYER | {"dtype": "bfloat16"},
}
VARIANTS = [*STENET_VARIANTS, "d3net"]


def build_variant(variant):
    if variant == "d3net":
        return models.build(helpers.D3NET_MICRO)
    return helpers.build_micro_network(**helpers.ONE_LEVEL | STENET_VARIANTS[variant])


def make_trainer(network, optimiser):
    return Trainer(network, optimiser, sharding.make_mesh(jax.devices()[:1]), implementations=cpu.IMPLEMENTATIONS)


@pytest.mark.parametrize(("name", "published_count"), [("stenet-swin-b", 180.5e6), ("stenet-resnet50", 56.4e6)])
def test_parameter_count_is_within_3_percent_of_paper(run_cli, name, published_count):
    assert run_cli("info", name, "--json").json()["params"] == pytest.approx(published_count, rel=0.03)


def test_d3net_size_matches_released_code(run_cli):
    info = run_cli("info", "d3net", "--json").json()
    assert info["params"] == 45_227_907
    assert round(info["macs"] / 1e9, 1) == 55.0
    assert info["attention_macs"] == 0


@pytest.mark.parametrize("name", models.PRESETS)
def test_outputs_have_input_size(name):
    network = models.build(models.preset(name))
    inputs = jnp.zeros((2, 131, 75, 3)), jnp.zeros((2, 131, 75))
    outputs, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), *inputs)
    assert {(leaf.shape, leaf.dtype.name) for leaf in jax.tree.leaves(outputs)} == {((2, 131, 75), "float32")}


def test_every_parameter_gets_gradient_and_frozen_statistics_are_unchanged():
    """A gradient that is only rounding noise changes completely when the weights change by one ulp."""
    network = helpers.build_micro_network(depth_pyramid="resnet-micro")
    trainer = make_trainer(network, optax.chain(optax.trace(0), optax.sign_sgd(1e-3)))  # The trace keeps the gradient.
    batch = helpers.make_scenes_batch(network.size)
    variables = models.initialise(network)
    variables["frozen"] = helpers.perturb_parameters(variables["frozen"])
    perturbed_variables = jax.tree.map(lambda x: np.nextafter(x, 2 * x), variables)

    def run_step(variables):
        state, _, _ = trainer.step(trainer.init_state(variables), batch)
        return state, traverse_util.flatten_dict(jax.device_get(state["optimiser"][0].trace), sep="/")

    state, gradients = run_step(variables)
    _, perturbed_gradients = run_step(perturbed_variables)
    unstable_names = [
        name
        for name, gradient in gradients.items()
        if not np.linalg.norm(gradient - perturbed_gradients[name]) < 0.01 * np.linalg.norm(gradient)
    ]
    assert unstable_names == []
    jax.tree.map(np.testing.assert_array_equal, state["variables"]["frozen"], variables["frozen"])


def test_variants_cover_every_registered_module():
    global_names, local_names, generator_names = zip(*MODULE_COMBINATIONS, strict=True)
    assert set(global_names) == set(GLOBAL_SLOTS)
    assert set(local_names) == set(LOCAL_SLOTS)
    assert set(generator_names) == set(GENERATORS)


@pytest.mark.parametrize("variant", VARIANTS)
def test_training_step_lowers_loss(variant):
    network = build_variant(variant)
    trainer = make_trainer(network, optax.sign_sgd(2e-4))  # Equals Adam's first step, with much less to compile.
    batch = helpers.make_scenes_batch(network.size)
    # The first example has an empty mask and no depth.
    batch["mask"][0] = 0
    batch["depth"][0] = 0

    state, first_metrics, _ = trainer.step(trainer.init_state(models.initialise(network)), batch)
    state, second_metrics, _ = trainer.step(state, batch)
    assert second_metrics["loss"] < first_metrics["loss"]
    for leaf in jax.tree.leaves(state["variables"]):
        assert leaf.dtype == np.float32
        assert np.isfinite(leaf).all()


@pytest.mark.skipif(models.resolve_dtype("auto") == "float32", reason="this CPU has no bfloat16 kernels")
@pytest.mark.parametrize("variant", VARIANTS)
def test_bfloat16_prediction_is_finite(variant):
    """JAX 0.10 fails at run time on a bfloat16 matmul whose result is only transposed."""
    network = build_variant(variant).copy(dtype="bfloat16")
    rgb = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    variables = models.initialise(network)
    with layers.tuned_for("cpu"):
        assert np.isfinite(jax.jit(network.apply)(variables, rgb, rgb[..., 0]).saliency).all()


def test_frozen_parameters_are_unchanged_under_weight_decay():
    network = helpers.build_micro_network(
        **helpers.EVERY_LAYER, global_slot="none", local_slot="none", depth_pyramid="swin-stem"
    )
    optimiser = Optimiser(1e-3, weight_decay=0.1, freeze="rgb_encoder/(embed|stage0_block0)")
    mesh = sharding.make_mesh(jax.devices()[:2])
    # Without `is_frozen`, the trainer computes all gradients, so only the optimiser freezes the parameters.
    trainer = Trainer(network, optimiser.make_transformation(10), mesh, fully_sharded=True)
    variables = models.initialise(network)
    state, _, _ = trainer.step(trainer.init_state(variables), helpers.make_scenes_batch(network.size))

    before = traverse_util.flatten_dict(variables["params"], sep="/")
    after = traverse_util.flatten_dict(state["variables"]["params"], sep="/")
    expected = {name for name in before if name.startswith(("rgb_encoder/embed", "rgb_encoder/stage0_block0"))}
    assert expected
    assert {name for name in before if np.array_equal(before[name], after[name])} == expected


def test_d3net_uses_rgb_stream_without_depth():
    network = models.build(helpers.D3NET_MICRO | {"threshold": 1.0})
    rgb = np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
    depth = np.zeros((2, 32, 32), np.float32)
    depth[1] = rgb[1, ..., 0]

    saliency, logits = jax.jit(network.apply)(models.initialise(network), rgb, depth)
    assert np.abs(logits["rgb"] - logits["rgbd"]).mean((1, 2)).min() > 1e-3
    expected = jax.nn.sigmoid(np.stack([logits["rgb"][0], logits["rgbd"][1]]))
    np.testing.assert_allclose(saliency, expected, atol=1e-6)
