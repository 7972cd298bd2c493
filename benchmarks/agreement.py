"""Compares the outputs and gradients of a network and its PyTorch reference, with the same weights."""

import argparse
import re

import jax
import numpy as np
import torch
from flax import traverse_util

from benchmarks import timing, torch_reference
from benchmarks.programs import compute_relative_error
from stenet_jax import models
from stenet_jax.models import layers
from stenet_jax.models.backbones.torch_layout import convert_torch_parameter
from stenet_jax.training import losses

FLAX_NAME_FRAGMENTS = {"depthwise.": "depthwise_", "running_mean": "mean", "running_var": "variance"}


def convert_to_flax_layout(module: torch.nn.Module, shapes: models.Variables) -> models.Variables:
    """Returns the tensors of `module` as Flax variables, with the structure and shapes of `shapes`."""
    arrays: dict[str, np.ndarray] = {}
    for torch_name, tensor in module.state_dict().items():
        name, array = convert_torch_parameter(torch_name, tensor.numpy().copy())
        name = re.sub("|".join(FLAX_NAME_FRAGMENTS), lambda match: FLAX_NAME_FRAGMENTS[match[0]], name)
        arrays[name] = array
    return traverse_util.path_aware_map(lambda path, spec: arrays[".".join(path[1:])].reshape(spec.shape), shapes)


def compute_differences(network: models.Network, batch: int = 1) -> dict[str, float]:
    """Returns the relative errors of the saliency map, the loss and the gradient, against the PyTorch reference."""
    torch.manual_seed(0)
    reference = torch_reference.build_network(network)
    for parameter in reference.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    inputs = timing.sample_inputs(network.size, batch)

    def compute_loss(
        params: models.Variables, constants: models.Variables, rgb: jax.Array, depth: jax.Array, mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        with layers.tuned_for(jax.default_backend()):
            outputs = network.apply(constants | params, rgb, depth)
        return losses.compute_losses(network.losses, outputs, {"mask": mask}, {})["loss"], outputs.saliency

    constants = convert_to_flax_layout(reference, models.get_variable_shapes(network))
    params = {"params": constants.pop("params")}
    (loss, saliency), gradient = jax.jit(jax.value_and_grad(compute_loss, has_aux=True))(params, constants, *inputs)

    rgb, depth, mask = (torch.tensor(array) for array in inputs)
    with torch.no_grad():
        expected_saliency = reference.predict_saliency(rgb, depth)
    expected_loss = reference.compute_loss(rgb, depth, mask)
    expected_loss.backward()
    # Replace the weights with their gradients, so that the same conversion applies to them.
    for parameter in reference.parameters():
        if parameter.grad is not None:
            parameter.data = parameter.grad
    expected_gradient = convert_to_flax_layout(reference, params)

    return {
        "map": compute_relative_error(saliency, expected_saliency.numpy()),
        "loss": compute_relative_error(loss, expected_loss.item()),
        "gradient": compute_relative_error(gradient, expected_gradient),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", help="the name of a preset, such as stenet-tiny")
    options = parser.parse_args()
    print(compute_differences(models.build(models.preset(options.preset))))


if __name__ == "__main__":
    main()
