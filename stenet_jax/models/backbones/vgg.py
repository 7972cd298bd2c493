"""VGG (Simonyan and Zisserman, ICLR 2015), as a feature pyramid."""

import chex
import flax.linen as nn
import numpy as np
from jax import Array

from stenet_jax.models.backbones.backbone import Backbone, Tensors
from stenet_jax.models.backbones.torch_layout import RenameRules, translate_weights
from stenet_jax.models.layers import Conv
from stenet_jax.models.layers.initialisers import make_scaled_normal
from stenet_jax.ops.reference.conv import max_pool

RENAME_RULES: RenameRules = [
    (rf"^features\.{first_index + 2 * index}\.", f"stage{stage}_conv{index}.")
    for stage, (first_index, depth) in enumerate([(0, 2), (5, 2), (10, 3), (17, 3), (24, 3)])
    for index in range(depth)
]


def apply_conv_relu(x: Array, features: int, name: str, size: int = 3) -> Array:
    return nn.relu(Conv(features, size, kernel_init=make_scaled_normal(2), name=name)(x))


class VGG(nn.Module):
    """Returns each stage's features before its pooling, at 1, 1/2, ... of the input's size."""

    depths: tuple[int, ...] = (2, 2, 3, 3, 3)
    width: int = 64

    @nn.compact
    def __call__(self, x: Array) -> list[Array]:
        chex.assert_rank(x, 4)
        features = []
        for stage, depth in enumerate(self.depths):
            if stage > 0:
                x = max_pool(x)
            for index in range(depth):
                x = apply_conv_relu(x, self.width * 2 ** min(stage, 3), f"stage{stage}_conv{index}")
            features.append(x)
        return features


def make_backbone(depths: tuple[int, ...], width: int = 64, weights: str = "") -> Backbone:
    return Backbone(
        module=lambda options: VGG(depths, width),
        levels=len(depths),
        stride=1,
        weights=weights,
        convert=convert_weights,
    )


def convert_weights(tensors: Tensors, variables: Tensors) -> Tensors:
    """Converts `tensors` from timm's or torchvision's layout. A fourth input channel keeps its random weights."""
    tensors = translate_weights(tensors, RENAME_RULES)
    name = "stage0_conv0.kernel"
    height, width, input_channel_count, output_channel_count = variables[name].shape
    has_rgb_kernel = name in tensors and tensors[name].shape == (height, width, 3, output_channel_count)
    if input_channel_count == 4 and has_rgb_kernel:
        tensors[name] = np.concatenate([tensors[name], variables[name][:, :, 3:]], 2)
    return tensors
