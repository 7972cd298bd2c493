"""D3Net's three streams and its gate."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.torch_reference.layers import make_conv, standardise_image, to_nhwc
from stenet_jax import models
from stenet_jax.models.backbones import BACKBONES, Options


class D3NetStream(nn.Module):
    def __init__(self, config: models.D3Net, in_channels: int) -> None:
        super().__init__()
        vgg = BACKBONES[config.encoder].module(Options())
        channels = config.width
        self.depths = vgg.depths
        self.encoder = nn.ModuleDict()
        self.logit = nn.Linear(channels, 1)
        for stage, conv_count in enumerate(vgg.depths):
            stage_channels = vgg.width * 2 ** min(stage, 3)
            for index in range(conv_count):
                self.encoder[f"stage{stage}_conv{index}"] = make_conv(in_channels, stage_channels)
                in_channels = stage_channels
            self.add_module(f"lateral{stage}", make_conv(in_channels, channels, kernel_size=1))
        self.add_conv_block("top", in_channels, channels)
        self.add_conv_block("head", channels, channels)
        for stage in range(len(vgg.depths)):
            self.add_conv_block(f"up{stage}", 2 * channels, channels)

    def add_conv_block(self, name: str, in_channels: int, channels: int) -> None:
        self.add_module(f"{name}_conv1", make_conv(in_channels, channels))
        self.add_module(f"{name}_conv2", make_conv(channels, channels))

    def apply_conv_block(self, name: str, x: Tensor) -> Tensor:
        x = getattr(self, f"{name}_conv1")(x).relu_()
        return getattr(self, f"{name}_conv2")(x).relu_()

    def forward(self, x: Tensor) -> Tensor:
        features = []
        for stage, conv_count in enumerate(self.depths):
            if stage > 0:
                x = F.max_pool2d(x, 2)
            for index in range(conv_count):
                x = self.encoder[f"stage{stage}_conv{index}"](x).relu_()
            features.append(x)
        x = self.apply_conv_block("top", F.avg_pool2d(x, 2))
        for stage in reversed(range(len(features))):
            x = F.interpolate(x, features[stage].shape[2:], mode="bilinear", align_corners=True)
            x = torch.cat([x, getattr(self, f"lateral{stage}")(features[stage]).relu_()], dim=1)
            x = self.apply_conv_block(f"up{stage}", x)
        return self.logit(to_nhwc(self.apply_conv_block("head", x)))[..., 0].float()


class D3Net(nn.Module):
    def __init__(self, config: models.D3Net) -> None:
        super().__init__()
        self.threshold = config.threshold
        self.rgbd_net = D3NetStream(config, in_channels=4)
        self.rgb_net = D3NetStream(config, in_channels=3)
        self.depth_net = D3NetStream(config, in_channels=3)

    def forward(self, rgb: Tensor, depth: Tensor) -> list[Tensor]:
        rgb = standardise_image(rgb)
        depth = depth[:, None]
        return [
            self.rgbd_net(torch.cat([rgb, depth], dim=1)),
            self.rgb_net(rgb),
            self.depth_net(depth.expand(-1, 3, -1, -1)),
        ]

    def predict_saliency(self, rgb: Tensor, depth: Tensor) -> Tensor:
        rgbd_map, rgb_map, depth_map = (logits.sigmoid() for logits in self(rgb, depth))
        distance = (rgbd_map - depth_map).abs().mean((1, 2), keepdim=True)
        return torch.where(distance < self.threshold, rgbd_map, rgb_map)

    def compute_loss(self, rgb: Tensor, depth: Tensor, mask: Tensor) -> Tensor:
        return sum(F.binary_cross_entropy_with_logits(logits, mask) for logits in self(rgb, depth))
