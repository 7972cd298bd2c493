"""The backbones, implemented as in timm."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.torch_reference.layers import (
    extract_patches,
    partition_windows,
    to_nchw,
    to_nhwc,
)
from stenet_jax.models.backbones import BACKBONES, Options, resnet, swin, vit_adapter


def compute_attention(qkv: Tensor, num_heads: int, bias: Tensor | None = None) -> Tensor:
    q, k, v = qkv.unflatten(-1, (3, num_heads, -1)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)


class WindowAttention(nn.Module):
    def __init__(self, channels: int, num_heads: int, window_size: int, feature_size: int, is_shifted: bool) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.window_size = min(window_size, feature_size)
        self.shift = window_size // 2 if is_shifted and feature_size > window_size else 0
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, channels)

        table_size = 2 * window_size - 1
        self.bias_table = nn.Parameter(torch.zeros(table_size**2, num_heads))
        positions = torch.cartesian_prod(torch.arange(self.window_size), torch.arange(self.window_size))
        offsets = positions[:, None] - positions + window_size - 1
        self.register_buffer("bias_index", offsets[..., 0] * table_size + offsets[..., 1], persistent=False)

        is_wrapped = (torch.arange(feature_size) >= feature_size - self.shift).float()
        regions = partition_windows((2 * is_wrapped[:, None] + is_wrapped)[None, :, :, None], self.window_size)
        self.register_buffer("shift_mask", torch.where(regions != regions.mT, -100.0, 0.0)[:, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, size, _, channels = x.shape
        bias = self.bias_table[self.bias_index].permute(2, 0, 1)[None]
        if self.shift:
            x = x.roll((-self.shift, -self.shift), dims=(1, 2))
            bias = (bias + self.shift_mask).repeat(batch_size, 1, 1, 1)
        x = self.out(compute_attention(self.qkv(partition_windows(x, self.window_size)), self.num_heads, bias))
        grid_size = size // self.window_size
        x = x.reshape(batch_size, grid_size, grid_size, self.window_size, self.window_size, channels)
        x = x.transpose(2, 3).reshape(batch_size, size, size, channels)
        return x.roll((self.shift, self.shift), dims=(1, 2)) if self.shift else x


class SwinBlock(nn.Module):
    def __init__(self, channels: int, num_heads: int, window_size: int, feature_size: int, is_shifted: bool) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(channels)
        self.attention = WindowAttention(channels, num_heads, window_size, feature_size, is_shifted)
        self.norm2 = nn.LayerNorm(channels)
        self.fc1 = nn.Linear(channels, 4 * channels)
        self.fc2 = nn.Linear(4 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))


class PatchMerging(nn.Module):
    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(2 * out_channels)
        self.reduction = nn.Linear(2 * out_channels, out_channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, height, width, channels = x.shape
        x = x.reshape(batch_size, height // 2, 2, width // 2, 2, channels).permute(0, 1, 3, 4, 2, 5).flatten(3)
        return self.reduction(self.norm(x))


class Swin(nn.Module):
    """Supports only input sizes at which the window size divides every feature map."""

    def __init__(self, config: swin.Swin, input_size: int) -> None:
        super().__init__()
        self.depths = config.depths
        self.widths = [config.width * 2**stage for stage in range(len(config.depths))]
        self.embed = nn.Conv2d(3, config.width, kernel_size=4, stride=4)
        self.embed_norm = nn.LayerNorm(config.width)
        for stage, (block_count, channels) in enumerate(zip(config.depths, self.widths, strict=True)):
            if stage > 0:
                self.add_module(f"merge{stage}", PatchMerging(channels))
            for index in range(block_count):
                block = SwinBlock(
                    channels,
                    num_heads=config.heads * 2**stage,
                    window_size=config.window,
                    feature_size=input_size // (4 * 2**stage),
                    is_shifted=index % 2 == 1,
                )
                self.add_module(f"stage{stage}_block{index}", block)

    def forward(self, image: Tensor) -> list[Tensor]:
        x = self.embed_norm(to_nhwc(self.embed(image)))
        features = []
        for stage, block_count in enumerate(self.depths):
            if stage > 0:
                x = getattr(self, f"merge{stage}")(x)
            for index in range(block_count):
                x = getattr(self, f"stage{stage}_block{index}")(x)
            features.append(to_nchw(x))
        return features


class ConvNorm(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, channels: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        self.out_channels = 4 * channels if is_bottleneck else channels
        if is_bottleneck:
            layers = [
                ConvNorm(in_channels, channels, kernel_size=1),
                ConvNorm(channels, channels, kernel_size=3, stride=stride),
                ConvNorm(channels, self.out_channels, kernel_size=1),
            ]
        else:
            layers = [
                ConvNorm(in_channels, channels, kernel_size=3, stride=stride),
                ConvNorm(channels, channels, kernel_size=3),
            ]
        self.layer_count = len(layers)
        for index, layer in enumerate(layers):
            self.add_module(f"layer{index}", layer)
        if stride > 1 or in_channels != self.out_channels:
            self.shortcut: nn.Module = ConvNorm(in_channels, self.out_channels, kernel_size=1, stride=stride)
        else:
            self.shortcut = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.layer0(x)
        for index in range(1, self.layer_count):
            y = getattr(self, f"layer{index}")(y.relu_())
        return y.add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, config: resnet.ResNet) -> None:
        super().__init__()
        self.depths = config.depths
        self.widths = []
        self.stem = ConvNorm(3, config.width, kernel_size=7, stride=2)
        in_channels = config.width
        for stage, block_count in enumerate(config.depths):
            for index in range(block_count):
                stride = 2 if stage > 0 and index == 0 else 1
                block = ResidualBlock(in_channels, config.width * 2**stage, stride, config.bottleneck)
                self.add_module(f"stage{stage}_block{index}", block)
                in_channels = block.out_channels
            self.widths.append(in_channels)

    def forward(self, image: Tensor) -> list[Tensor]:
        x = F.max_pool2d(self.stem(image).relu_(), kernel_size=3, stride=2, padding=1)
        features = []
        for stage, block_count in enumerate(self.depths):
            for index in range(block_count):
                x = getattr(self, f"stage{stage}_block{index}")(x)
            features.append(x)
        return features


class ViTBlock(nn.Module):
    def __init__(self, channels: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.norm1 = nn.LayerNorm(channels, eps=1e-6)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, channels)
        self.gain1 = nn.Parameter(torch.ones(channels))
        self.norm2 = nn.LayerNorm(channels, eps=1e-6)
        self.fc1 = nn.Linear(channels, 4 * channels)
        self.fc2 = nn.Linear(4 * channels, channels)
        self.gain2 = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.gain1 * self.out(compute_attention(self.qkv(self.norm1(x)), self.num_heads))
        return x + self.gain2 * self.fc2(F.gelu(self.fc1(self.norm2(x))))


class ViTAdapter(nn.Module):
    widths = (32, 64, 64, 64)

    def __init__(self, config: vit_adapter.ViTAdapter, has_depth_input: bool) -> None:
        super().__init__()
        channels = config.width
        patch_features = 3 * config.patch**2
        self.block_count = config.depth
        self.patch_size = config.patch
        blocks = {f"block{index}": ViTBlock(channels, config.heads) for index in range(config.depth)}
        self.encoder = nn.ModuleDict(blocks)
        self.encoder.embed = nn.Linear(patch_features, channels)
        self.encoder.positions = nn.Parameter(torch.zeros(config.side, config.side, channels))
        self.encoder.class_token = nn.Parameter(torch.zeros(channels))
        self.embed_depth = nn.Linear(patch_features, channels, bias=False) if has_depth_input else None
        self.detail = ResNet(resnet.ResNet((1, 1), bottleneck=False, width=16))
        self.unfold0 = nn.Linear(2 * channels, 256)
        self.unfold1 = nn.Linear(2 * channels, 128)
        self.narrow2 = nn.Linear(2 * channels, 64)
        self.narrow3 = nn.Linear(2 * channels, 64)
        for index in range(4):
            self.add_module(f"norm{index}", nn.LayerNorm(channels))

    def embed_patches(self, image: Tensor, grid_size: int) -> Tensor:
        """Returns the class token, followed by the tokens of the `grid_size`² patches."""
        positions = self.encoder.positions
        if grid_size != len(positions):
            positions = positions.permute(2, 0, 1)[None]
            positions = F.interpolate(positions, (grid_size, grid_size), mode="bilinear", antialias=True)
            positions = positions[0].permute(1, 2, 0)
        x = self.encoder.embed(extract_patches(image[:, :3], self.patch_size)) + positions.flatten(0, 1)
        if self.embed_depth is not None:
            depth_tokens = self.embed_depth(extract_patches(image[:, 3:], self.patch_size))
            x = x + vit_adapter.DEPTH_EMBEDDING_SCALE * depth_tokens
        return torch.cat([self.encoder.class_token.expand(len(image), 1, -1), x], dim=1)

    def encode_tokens(self, x: Tensor) -> list[Tensor]:
        """Returns the normalised patch tokens after each quarter of the blocks."""
        outputs: list[Tensor] = []
        for index in range(self.block_count):
            x = self.encoder[f"block{index}"](x)
            if index + 1 == self.block_count * (len(outputs) + 1) // 4:
                outputs.append(getattr(self, f"norm{len(outputs)}")(x[:, 1:]))
        return outputs

    def forward(self, image: Tensor) -> list[Tensor]:
        batch_size, _, input_size, _ = image.shape
        grid_size = math.ceil(input_size / self.patch_size)
        tokens = self.encode_tokens(self.embed_patches(image, grid_size))

        def resize_to_stride(x: Tensor, stride: int) -> Tensor:
            size = math.ceil(input_size / stride)
            padded_size = max(round(grid_size * self.patch_size / stride), size)
            return F.interpolate(to_nchw(x), (padded_size, padded_size), mode="bilinear")[..., :size, :size]

        pyramid = []
        for level, (detail, factor) in enumerate(zip(self.detail(image[:, :3]), (4, 2), strict=True)):
            x = getattr(self, f"unfold{level}")(torch.cat(tokens[level::2], dim=-1))
            x = x.reshape(batch_size, grid_size, grid_size, factor, factor, -1)
            x = x.transpose(2, 3).reshape(batch_size, grid_size * factor, grid_size * factor, -1)
            pyramid.append(torch.cat([detail, resize_to_stride(x, 4 * 2**level) / 8], dim=1))
        deep_tokens = torch.cat(tokens[2:], dim=-1).unflatten(1, (grid_size, grid_size))
        coarsest = resize_to_stride(self.narrow3(deep_tokens), 16)
        coarsest = F.avg_pool2d(coarsest, kernel_size=2, ceil_mode=True, divisor_override=4)
        return [*pyramid, resize_to_stride(self.narrow2(deep_tokens), 16), coarsest]


def build_backbone(name: str, window_size: int, input_size: int) -> Swin | ResNet | ViTAdapter:
    """Returns the PyTorch equivalent of the registered backbone `name`, whose Flax module serves as the config."""
    config = BACKBONES[name].module(Options(window_size))
    if isinstance(config, swin.Swin):
        return Swin(config, input_size)
    if isinstance(config, resnet.ResNet):
        return ResNet(config)
    return ViTAdapter(config, has_depth_input=BACKBONES[name].sees_depth)
