"""Every registered generator, global module and local module against the NumPy reference."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from stenet_jax.models import STENet
from stenet_jax.models.mechanisms import GENERATORS, GLOBAL_SLOTS, LOCAL_SLOTS, uses_superpixels
from stenet_jax.study.inference_ablation import zero_parameters
from tests.module_helpers import (
    NUM_HEADS,
    SETTINGS,
    SHAPE,
    apply_module,
    assert_close,
    init_perturbed_variables,
    make_module_inputs,
    sample_features,
    to_dense_association,
)
from tests.references import numpy_reference

MODULES = GLOBAL_SLOTS | LOCAL_SLOTS
REFERENCE_GENERATORS = {
    "stenet": numpy_reference.generate_superpixels,
    "cross-attention": functools.partial(numpy_reference.generate_superpixels, window_size=3),
    "k-means": numpy_reference.generate_k_means_superpixels,
    "self-attention": numpy_reference.generate_self_attention_superpixels,
    "grid": numpy_reference.generate_grid_superpixels,
}


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in GENERATORS), ("stenet", STENet.formerly)])
def test_generator_matches_numpy_reference(name, options):
    x = sample_features(SHAPE, 4)
    actual, params = apply_module(GENERATORS[name](dataclasses.replace(SETTINGS, **options)), x)

    expected_tokens, expected_association = REFERENCE_GENERATORS[name](params, np.float64(x[1]), SETTINGS.cell)
    assert_close(actual.tokens[1], expected_tokens)
    assert_close(to_dense_association(actual, 1), expected_association)
    np.testing.assert_array_equal(actual.compute_labels()[1].ravel(), expected_association.argmax(1))


@pytest.mark.parametrize("name", [name for name in MODULES if name not in ("none", "ffn")])
def test_module_matches_numpy_reference(name):
    rgb, depth, superpixel_pair = make_module_inputs()
    module = MODULES[name](SETTINGS)
    inputs = (rgb, depth, superpixel_pair) if uses_superpixels(module) else (rgb, depth)
    actual, params = apply_module(module, *inputs)

    tokens = [np.float64(superpixels.tokens[1]) for superpixels in superpixel_pair]
    associations = [to_dense_association(superpixels, 1) for superpixels in superpixel_pair]
    grid = numpy_reference.CellGrid(*SHAPE, cell_size=2, window_size=5)
    groups = numpy_reference.select_pixel_groups(grid, *associations, k=40)
    assert min(map(len, groups)) < 40  # Some superpixels have fewer than k valid pixels.

    apply_reference, *arguments = {
        "sagem": (numpy_reference.apply_sagem, tokens, NUM_HEADS),
        "sagem-literal": (numpy_reference.apply_sagem, tokens, NUM_HEADS, True),
        "caf": (numpy_reference.apply_cross_attention, NUM_HEADS, numpy_reference.compute_channel_context),
        "dense": (numpy_reference.apply_cross_attention, NUM_HEADS, numpy_reference.compute_attention),
        "vam": (numpy_reference.apply_vam, NUM_HEADS, SETTINGS.patch),
        "salrm": (numpy_reference.apply_salrm, groups, NUM_HEADS),
        "channel": (numpy_reference.apply_gated_module, numpy_reference.apply_channel_gate),
        "spatial": (numpy_reference.apply_gated_module, numpy_reference.apply_spatial_gate),
    }[name]
    assert_close(actual[1], apply_reference(params, np.float64(rgb[1]), np.float64(depth[1]), *arguments))


@pytest.mark.parametrize(("registry", "name"), [(GLOBAL_SLOTS, "sagem"), (LOCAL_SLOTS, "salrm")])
def test_ffn_baseline_equals_module_with_zeroed_values(registry, name):
    rgb, depth, _ = inputs = make_module_inputs()
    module = registry[name](SETTINGS)
    variables = init_perturbed_variables(module, *inputs)
    baseline_output = jax.jit(registry["ffn"](SETTINGS).apply)(variables, rgb, depth)

    apply_jitted = jax.jit(module.apply)
    assert_close(apply_jitted(zero_parameters(variables, "/v/"), *inputs), baseline_output)
    assert np.abs(apply_jitted(variables, *inputs) - baseline_output).mean() > 0.1
