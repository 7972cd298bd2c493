"""ResNet (He et al., CVPR 2016) with frozen batch-norm statistics, as a feature pyramid."""

import chex
import flax.linen as nn
from jax import Array

from stenet_jax.models.backbones.backbone import Backbone, Tensors
from stenet_jax.models.backbones.torch_layout import RenameRules, translate_weights
from stenet_jax.models.layers import Conv, FrozenBatchNorm
from stenet_jax.models.repetition import apply_block
from stenet_jax.ops.reference.conv import max_pool

RENAME_RULES: RenameRules = [
    (r"^(resnet\.)?(encoder\.)?", ""),
    (r"^embedder\.embedder", "stem"),
    (r"^stages\.(\d+)\.layers\.(\d+)", r"stage\1_block\2"),
    (r"\.layer\.(\d)", r".layer\1"),
    (r"convolution", "conv"),
    (r"normalization", "norm"),
    (r"^conv1", "stem.conv"),
    (r"^bn1", "stem.norm"),
    (r"^layer(\d)\.(\d+)", lambda match: f"stage{int(match[1]) - 1}_block{match[2]}"),
    (r"\.conv(\d)", lambda match: f".layer{int(match[1]) - 1}.conv"),
    (r"\.bn(\d)", lambda match: f".layer{int(match[1]) - 1}.norm"),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.norm"),
    (r"running_mean", "mean"),
    (r"running_var", "variance"),
]


class ConvNorm(nn.Module):
    """A convolution, then frozen batch normalisation."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Conv(self.features, self.size, self.stride, use_bias=False, name="conv")(x)
        return FrozenBatchNorm(name="norm")(x)


class Block(nn.Module):
    """A basic or a bottleneck residual block."""

    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.bottleneck:
            y = ConvNorm(self.width, size=1, name="layer0")(x)
            y = ConvNorm(self.width, size=3, stride=self.stride, name="layer1")(nn.relu(y))
            y = ConvNorm(4 * self.width, size=1, name="layer2")(nn.relu(y))
        else:
            y = ConvNorm(self.width, size=3, stride=self.stride, name="layer0")(x)
            y = ConvNorm(self.width, size=3, name="layer1")(nn.relu(y))
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = ConvNorm(y.shape[-1], size=1, stride=self.stride, name="shortcut")(x)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Returns each stage's features, at 1/4 to 1/32 of the input's size."""

    depths: tuple[int, ...]
    bottleneck: bool
    width: int = 64
    remat: bool = False

    @nn.compact
    def __call__(self, image: Array) -> list[Array]:
        chex.assert_shape(image, (None, None, None, 3))
        x = nn.relu(ConvNorm(self.width, size=7, stride=2, name="stem")(image))
        x = max_pool(x, 3)
        features = []
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                block = Block(self.width * 2**stage, stride, self.bottleneck, name=f"stage{stage}_block{index}")
                x = apply_block(block, x, self.remat)
            features.append(x)
        return features


def make_backbone(depths: tuple[int, ...], bottleneck: bool = False, width: int = 64, weights: str = "") -> Backbone:
    return Backbone(
        module=lambda options: ResNet(depths, bottleneck, width, remat=options.remat),
        levels=len(depths),
        stride=4,
        weights=weights,
        convert=convert_weights,
    )


def convert_weights(tensors: Tensors, variables: Tensors) -> Tensors:
    """Converts `tensors` from timm's or Hugging Face's layout."""
    return translate_weights(tensors, RENAME_RULES)
