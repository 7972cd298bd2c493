"""The layers and tensor layouts that the networks share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STDDEV = (0.229, 0.224, 0.225)


def to_nchw(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def to_nhwc(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def to_channels_last[M: nn.Module](module: M) -> M:
    return module.to(memory_format=torch.channels_last)


def apply_nhwc(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies an NCHW `layer` to an NHWC tensor. The permuted view has PyTorch's channels-last memory format."""
    return to_nhwc(layer(to_nchw(x)))


def make_conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)


def upsample(x: Tensor) -> Tensor:
    return to_nhwc(F.interpolate(to_nchw(x), scale_factor=2, mode="bilinear"))


def split_heads(x: Tensor, num_heads: int) -> Tensor:
    return x.unflatten(-1, (num_heads, -1)).transpose(-2, -3)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(-2, -3).flatten(-2)


def partition_windows(x: Tensor, size: int) -> Tensor:
    """Reshapes [batch, height, width, channels] to [batch * windows, size², channels]."""
    batch_size, height, width, channels = x.shape
    x = x.reshape(batch_size, height // size, size, width // size, size, channels)
    return x.transpose(2, 3).reshape(-1, size * size, channels)


def extract_patches(image: Tensor, size: int) -> Tensor:
    """Reshapes [batch, channels, height, width] to [batch, patches, size² * channels], with zero padding."""
    batch_size, channels, height, width = image.shape
    padded = to_nhwc(F.pad(image, (0, -width % size, 0, -height % size)))
    return partition_windows(padded, size).reshape(batch_size, -1, size * size * channels)


def standardise_image(image: Tensor) -> Tensor:
    """Takes NHWC, and returns NCHW."""
    return to_nchw((image - image.new_tensor(IMAGENET_MEAN)) / image.new_tensor(IMAGENET_STDDEV))


class FFN(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.conv1 = make_conv(channels, channels)
        self.conv2 = make_conv(channels, channels)
        self.out = nn.Linear(channels, channels)

    def forward(self, z: Tensor) -> Tensor:
        y = F.gelu(apply_nhwc(self.conv1, self.norm(z)))
        y = F.gelu(apply_nhwc(self.conv2, y))
        return z + self.out(y)
