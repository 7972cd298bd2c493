"""STENet's fusion, decoder and outputs, and the whole network."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.torch_reference.backbones import build_backbone
from benchmarks.torch_reference.layers import (
    FFN,
    apply_nhwc,
    extract_patches,
    make_conv,
    merge_heads,
    split_heads,
    standardise_image,
    to_nchw,
    to_nhwc,
    upsample,
)
from benchmarks.torch_reference.superpixels import SAGEM, SALRM, Generator, make_ranking_bias
from stenet_jax import models
from stenet_jax.models.backbones import BACKBONES


class ViewMixedAttention(nn.Module):
    def __init__(self, channels: int, num_heads: int, patch_size: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.patch_size = patch_size
        self.gates = nn.Parameter(torch.zeros(2))
        for view in ("spatial", "channel"):
            for role in ("q", "k", "v", "out"):
                self.add_module(f"{view}_{role}", nn.Linear(channels, channels, bias=role != "k"))

    def attend_spatially(self, z: Tensor) -> Tensor:
        batch_size, size, _, channels = z.shape
        patch_size = self.patch_size
        grid_size = math.ceil(size / patch_size)
        padded_size = grid_size * patch_size

        def split_patches(x: Tensor) -> Tensor:
            if padded_size != size:
                x = F.pad(x, (0, 0, 0, padded_size - size, 0, padded_size - size))
            x = x.reshape(batch_size, grid_size, patch_size, grid_size, patch_size, self.num_heads, -1)
            return x.permute(0, 5, 1, 3, 2, 4, 6).reshape(batch_size, self.num_heads, grid_size**2, -1)

        q, k, v = (split_patches(layer(z)) for layer in (self.spatial_q, self.spatial_k, self.spatial_v))
        y = F.scaled_dot_product_attention(q, k, v)
        y = y.reshape(batch_size, self.num_heads, grid_size, grid_size, patch_size, patch_size, -1)
        y = y.permute(0, 2, 4, 3, 5, 1, 6).reshape(batch_size, padded_size, padded_size, channels)
        return y[:, :size, :size]

    def attend_to_channels(self, z: Tensor) -> Tensor:
        layers = (self.channel_q, self.channel_k, self.channel_v)
        q, k, v = (split_heads(layer(z).flatten(1, 2), self.num_heads) for layer in layers)
        attention = (q.mT @ k * q.shape[2] ** -0.5).softmax(-1)
        return merge_heads(v @ attention.mT).reshape(z.shape)

    def forward(self, z: Tensor) -> Tensor:
        spatial = self.attend_spatially(z)
        channel = self.attend_to_channels(z)
        return self.gates[0].sigmoid() * self.spatial_out(spatial) + self.gates[1].sigmoid() * self.channel_out(channel)


class ChannelReduction(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.conv = make_conv(in_channels, channels)
        self.norm = nn.LayerNorm(channels)
        self.out = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        """Takes NCHW, and returns NHWC."""
        return self.out(F.gelu(self.norm(to_nhwc(self.conv(x)))))


class Fusion(nn.Module):
    def __init__(self, channels: int, attention: ViewMixedAttention) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.attention = attention
        self.ffn = FFN(channels)

    def forward(self, z: Tensor) -> Tensor:
        return self.ffn(z + self.attention(self.norm(z)))


class DecoderBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.expand = nn.Linear(channels, 4 * channels)
        self.out = nn.Linear(4 * channels, channels)
        self.depthwise = nn.Conv2d(channels, channels, kernel_size=5, padding=2, groups=channels)

    def forward(self, z: Tensor) -> Tensor:
        return z + self.out(F.gelu(self.expand(self.norm(apply_nhwc(self.depthwise, z)))))


class Level(nn.Module):
    def __init__(self, config: models.STENet, index: int, rgb_channels: int, depth_channels: int) -> None:
        super().__init__()
        channels = config.width
        cell_size = config.cells[index]
        self.rgb_reduce = ChannelReduction(rgb_channels, channels)
        self.depth_reduce = ChannelReduction(depth_channels, channels)
        self.rgb_generator = Generator(channels, cell_size)
        self.depth_generator = Generator(channels, cell_size)
        self.enhance = SAGEM(channels, config.heads)
        self.refine = SALRM(channels, config.heads, top_k=config.picks[index])
        self.fusion = Fusion(2 * channels, ViewMixedAttention(2 * channels, config.heads, config.patches[index]))
        self.decoder = DecoderBlock(2 * channels)
        feature_size = math.ceil(config.size / (4 * 2**index))
        ranking_bias = make_ranking_bias(feature_size, cell_size, config.window)
        self.register_buffer("ranking_bias", ranking_bias, persistent=False)

    def forward(self, rgb: Tensor, depth: Tensor, coarser: Tensor | None) -> Tensor:
        rgb = self.rgb_reduce(rgb)
        depth = self.depth_reduce(depth)
        rgb_tokens, rgb_log_a = self.rgb_generator(rgb, self.ranking_bias)
        depth_tokens, depth_log_a = self.depth_generator(depth, self.ranking_bias)
        enhanced = self.enhance(rgb, depth, rgb_tokens, depth_tokens)
        refined = self.refine(rgb, depth, rgb_log_a + depth_log_a + self.ranking_bias)
        z = torch.cat([enhanced, refined], dim=-1)
        if coarser is not None:
            z = z + coarser[:, : z.shape[1], : z.shape[2]]
        z = self.fusion(z)
        return upsample(self.decoder(z))


def stack_depth_gradients(depth: Tensor) -> Tensor:
    gradients = [(depth.shape[1] * gradient).asinh() / 2 for gradient in torch.gradient(depth, dim=(1, 2))]
    return to_nchw(torch.stack([4 * depth - 2, *gradients], dim=-1))


def denoise_rgb(rgb: Tensor) -> Tensor:
    rgb = to_nchw(rgb)
    small_size = [math.ceil(size / 4) for size in rgb.shape[2:]]
    small_rgb = F.interpolate(rgb, small_size, mode="bilinear", antialias=True)
    low_pass = F.interpolate(small_rgb, rgb.shape[2:], mode="bilinear")
    high_pass = rgb - low_pass
    low_variance, high_variance = (x.var((2, 3), keepdim=True).mean(1, keepdim=True) for x in (low_pass, high_pass))
    return to_nhwc(low_pass + (low_variance / (high_variance + 1e-12)).clamp(max=1) * high_pass)


class MainOutput(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = make_conv(2 * channels, channels)
        self.conv2 = make_conv(channels, channels // 2)
        self.logit = nn.Linear(channels // 2, 1)

    def forward(self, z: Tensor, images: list[Tensor]) -> Tensor:
        z = upsample(F.gelu(apply_nhwc(self.conv1, z)))
        z = F.gelu(apply_nhwc(self.conv2, z))
        return self.logit(z)[..., 0].float()


class GuidedOutput(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(2 * channels, channels)
        self.guide = make_conv(24, channels)  # A 2 x 2 patch of two 3-channel images.
        self.logit = nn.Linear(channels, 4)
        self.conv1 = make_conv(2 * channels, channels)
        self.conv2 = make_conv(channels, channels)

    def forward(self, z: Tensor, images: list[Tensor]) -> Tensor:
        z = self.narrow(z)
        patches = extract_patches(torch.cat(images, dim=1), 2).unflatten(1, z.shape[1:3])
        guidance = F.gelu(apply_nhwc(self.guide, patches))
        z = z + F.gelu(apply_nhwc(self.conv1, torch.cat([z, guidance], dim=-1)))
        z = z + F.gelu(apply_nhwc(self.conv2, z))
        return F.pixel_shuffle(to_nchw(self.logit(z)), 2)[:, 0].float()


class STENet(nn.Module):
    """Supports square inputs whose size is a multiple of 4. It stays in eval mode, which freezes batch norm."""

    def __init__(self, config: models.STENet) -> None:
        super().__init__()
        self.level_count = len(config.cells)
        self.should_denoise = config.denoise
        self.has_depth_gradients = config.slopes
        self.encoder_takes_depth = BACKBONES[config.encoder].sees_depth
        rgb_backbone = build_backbone(config.encoder, config.swin_window, config.size)
        depth_backbone = build_backbone(config.depth_pyramid or config.encoder, config.swin_window, config.size)
        self.backbones = [rgb_backbone, depth_backbone]
        for name, backbone in zip([*config.backbones(), "depth_stream"], self.backbones, strict=False):
            self.add_module(name, backbone)
        for index, widths in enumerate(zip(rgb_backbone.widths, depth_backbone.widths, strict=True)):
            self.add_module(f"level{index + 1}", Level(config, index, *widths))
            self.add_module(f"output{index + 1}", nn.ModuleDict({"logit": nn.Linear(2 * config.width, 1)}))
        self.output1 = GuidedOutput(config.width) if config.guided else MainOutput(config.width)
        self.eval()

    def forward(self, rgb: Tensor, depth: Tensor, with_side_outputs: bool = False) -> list[Tensor]:
        """Returns the main logits, followed by those of the coarser levels if `with_side_outputs` is set."""
        rgb_image = standardise_image(denoise_rgb(rgb) if self.should_denoise else rgb)
        depth_image = stack_depth_gradients(depth) if self.has_depth_gradients else standardise_image(depth[..., None])
        images = [rgb_image, depth_image]
        rgb_backbone, depth_backbone = self.backbones
        rgb_features = rgb_backbone(torch.cat(images, dim=1) if self.encoder_takes_depth else rgb_image)
        depth_features = depth_backbone(depth_image)
        z = None
        side_outputs: list[Tensor] = []
        for index in reversed(range(self.level_count)):
            z = getattr(self, f"level{index + 1}")(rgb_features[index], depth_features[index], z)
            if index > 0 and with_side_outputs:
                logits = to_nchw(getattr(self, f"output{index + 1}").logit(z))
                side_outputs.insert(0, F.interpolate(logits.float(), depth.shape[1:], mode="bilinear")[:, 0])
        return [self.output1(z, images), *side_outputs]

    def predict_saliency(self, rgb: Tensor, depth: Tensor) -> Tensor:
        return self(rgb, depth)[0].sigmoid()

    def compute_loss(self, rgb: Tensor, depth: Tensor, mask: Tensor) -> Tensor:
        total = 0
        for logits in self(rgb, depth, with_side_outputs=True):
            saliency = logits.sigmoid()
            intersection = (saliency * mask).sum((1, 2))
            union = (saliency + mask - saliency * mask).sum((1, 2))
            iou = (intersection + 1) / (union + 1)
            total = total + F.binary_cross_entropy_with_logits(logits, mask) + 1 - iou.mean()
        return total
