"""The CPU and GPU implementations in a whole network, and the numerical check of cuDNN's attention."""

import functools
from unittest import mock

import jax
import numpy as np
import pytest

from stenet_jax import models
from stenet_jax.models import layers
from stenet_jax.models.backbones import BACKBONES, swin
from stenet_jax.models.network import make_abstract_inputs
from stenet_jax.ops import cudnn, gpu, registry
from tests import helpers

compute_xla_attention = functools.partial(jax.nn.dot_product_attention, implementation="xla")


def flatten_tree(tree):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.15)])
def test_network_gradient_with_cpu_implementations_matches_reference(dtype, tolerance):
    network = helpers.build_micro_network(dtype, **helpers.EVERY_LAYER)
    rgb = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    variables = helpers.perturb_parameters(models.initialise(network))
    compute_gradient = jax.jit(jax.grad(lambda variables: network.apply(variables, rgb, rgb[..., 0]).saliency.mean()))

    expected = flatten_tree(compute_gradient(variables))
    reference_program = compute_gradient.lower(variables).as_text()
    with layers.tuned_for("cpu"):
        actual = flatten_tree(compute_gradient(variables))
        cpu_program = compute_gradient.lower(variables).as_text()

    grouped_convolution = "feature_group_count = 16"
    assert grouped_convolution in reference_program
    assert grouped_convolution not in cpu_program
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("remat", [False, True])
def test_batched_streams_match_reference_and_share_each_attention_call(monkeypatch, remat):
    network = helpers.build_micro_network(remat=remat, **helpers.EVERY_LAYER)
    rgb = np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
    variables = helpers.perturb_parameters(models.initialise(network))
    compute_gradient = jax.jit(jax.grad(lambda variables: network.apply(variables, rgb, rgb[..., 0]).saliency.mean()))
    expected = flatten_tree(compute_gradient(variables))

    bias_shapes = set()

    def record_call(*qkv, **options):
        bias_shapes.add(options["bias"].shape if "bias" in options else None)
        return compute_xla_attention(*qkv, **options)

    monkeypatch.setattr(cudnn, "_is_supported", lambda *_: True)  # cuDNN itself has no float32.
    fused_attention = registry.make_implementations(fused_attention=record_call)
    with registry.use_implementations(*gpu.IMPLEMENTATIONS, *cudnn.IMPLEMENTATIONS, *fused_attention):
        actual = flatten_tree(compute_gradient(variables))
    assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)
    assert {(1, 2, 16, 16), (1, 2 * 4, 16, 16)} <= bias_shapes  # Both streams are heads, as are the 4 shifted windows.


def test_equal_blocks_are_traced_once(monkeypatch):
    monkeypatch.setitem(BACKBONES, "deep", swin.make_backbone(16, (6,), heads=1))
    network = helpers.build_micro_network(**helpers.EVERY_LAYER | {"encoder": "deep", "size": 36})
    variables = models.get_variable_shapes(network)
    with mock.patch.object(swin, "attend", wraps=swin.attend) as attend:
        jax.eval_shape(network.apply, variables, *make_abstract_inputs(network))
    assert attend.call_count == 2  # One block is shifted, and one is not.


def run_accuracy_check(monkeypatch, fused_attention):
    """Returns the uncached result of the check, with `fused_attention` substituted for cuDNN's kernel."""
    monkeypatch.setattr(cudnn, "compute_fused_attention", fused_attention)
    return cudnn.is_accurate_on.__wrapped__(jax.devices()[0])


def test_cudnn_check_passes_with_correct_kernel_and_covers_each_kind_of_call(monkeypatch):
    option_names = []

    def record_call(*qkv, **options):
        option_names.append(tuple(options))
        return compute_xla_attention(*qkv, **options)

    assert run_accuracy_check(monkeypatch, record_call)
    expected_for_one_width = [(), ("bias",), ("bias",), ("key_value_seq_lengths",), ("key_value_seq_lengths",)]
    assert sorted(option_names) == sorted(5 * expected_for_one_width)


def test_cudnn_check_fails_if_kernel_is_unavailable(monkeypatch, caplog):
    assert not run_accuracy_check(monkeypatch, cudnn.compute_fused_attention)
    assert "reference implementation" in caplog.text


@pytest.mark.parametrize(
    "fused_attention",
    [
        lambda *qkv, key_value_seq_lengths=None, **options: compute_xla_attention(*qkv, **options),
        lambda *qkv, **options: compute_xla_attention(*qkv, **jax.lax.stop_gradient(options)),
        lambda q, k, v, **options: compute_xla_attention(q, k, v, **options) * (2 if q.shape[-1] == 8 else 1),
    ],
    ids=["no mask", "no gradient for the bias", "wrong at head width 8"],
)
def test_cudnn_check_fails_if_kernel_is_inaccurate(monkeypatch, caplog, fused_attention):
    errors = []
    measure_error = cudnn.measure_error

    def record_error(device):
        errors.append(measure_error(device))
        return errors[-1]

    monkeypatch.setattr(cudnn, "measure_error", record_error)
    assert not run_accuracy_check(monkeypatch, fused_attention)
    assert "reference implementation" in caplog.text
    assert len(errors) == 1  # The check also fails on an exception, which must not be the cause here.
