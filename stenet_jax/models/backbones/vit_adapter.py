"""Builds a feature pyramid from a plain transformer, whose feature maps all have the same size."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.models.backbones.backbone import Backbone
from stenet_jax.models.backbones.resnet import ResNet
from stenet_jax.models.backbones.vit import ViT, convert_weights
from stenet_jax.models.grid import Grid
from stenet_jax.models.layers import Dense, LayerNorm
from stenet_jax.models.layers.initialisers import make_scaled_normal

# The depth embedding has the head's learning rate. Unscaled, it would dominate the RGB embedding after a few steps.
DEPTH_EMBEDDING_SCALE = 0.001


class ViTAdapter(nn.Module):
    """Returns features at 1/4 to 1/32 of the input's size. Only the transformer is pretrained.

    Any channels after the first three are depth. They are embedded separately, and added to the RGB patch embedding.

    Attributes:
      patch, side: see `ViT`.
    """

    width: int
    depth: int
    heads: int
    patch: int = 16
    side: int = 14
    remat: bool = False

    @nn.compact
    def __call__(self, image: Array) -> list[Array]:
        batch_size, height, width, _ = image.shape
        rgb = image[..., :3]
        depth = image[..., 3:]
        patch_grid = Grid(height, width, self.patch)
        patch_row_count, patch_column_count = patch_grid.shape

        depth_embedding = None
        if depth.shape[-1] > 0:
            depth_patches = patch_grid.split(depth).reshape(batch_size, -1, self.patch**2 * depth.shape[-1])
            projection = Dense(self.width, use_bias=False, kernel_init=make_scaled_normal(0.01), name="embed_depth")
            depth_embedding = DEPTH_EMBEDDING_SCALE * projection(depth_patches)
        vit = ViT(
            width=self.width,
            depth=self.depth,
            heads=self.heads,
            patch=self.patch,
            side=self.side,
            remat=self.remat,
            name="encoder",
        )
        vit_features = [LayerNorm(name=f"norm{index}")(x) for index, x in enumerate(vit(rgb, depth_embedding))]
        # Patches are too coarse to locate edges, so the two finest levels also get features from a small ResNet.
        resnet_features = ResNet((1, 1), bottleneck=False, width=16, remat=self.remat, name="detail")(rgb)

        def resize_to_stride(x: Array, stride: int) -> Array:
            """Resizes `x`, which covers all patches, and crops the part that extends beyond the image."""
            level_height, level_width = Grid(height, width, stride).shape
            padded_height = max(round(patch_row_count * self.patch / stride), level_height)
            padded_width = max(round(patch_column_count * self.patch / stride), level_width)
            x = jax.image.resize(x, (batch_size, padded_height, padded_width, x.shape[-1]), "bilinear")
            return x[:, :level_height, :level_width]

        pyramid = []
        for level, factor in enumerate((4, 2)):
            # Each patch is unfolded into `factor` x `factor` pixels.
            channel_count = 16 * 2**level
            grid = Grid(patch_row_count * factor, patch_column_count * factor, factor)
            x = jnp.concatenate(vit_features[level::2], -1)
            x = Dense(factor**2 * channel_count, name=f"unfold{level}")(x)
            x = grid.merge(x.reshape(batch_size, -1, factor**2, channel_count))
            x = resize_to_stride(x, stride=4 * 2**level)
            # Without the division, the noise of this wide layer would dominate the ResNet's edge features.
            pyramid.append(jnp.concatenate([resnet_features[level], x / 8], -1))

        deep_features = jnp.concatenate(vit_features[2:], -1)
        pyramid.append(resize_to_stride(Dense(64, name="narrow2")(deep_features), stride=16))
        x = resize_to_stride(Dense(64, name="narrow3")(deep_features), stride=16)
        pooling_grid = Grid(x.shape[1], x.shape[2], cell=2)
        pyramid.append(pooling_grid.split(x).mean(2).reshape(batch_size, *pooling_grid.shape, -1))
        return pyramid


def make_dinov2_small(depth: int, sees_depth: bool = False, patch: int = 16, side: int = 14) -> Backbone:
    """Returns a backbone with the first `depth` of DINOv2-S's 12 blocks."""
    return Backbone(
        module=lambda options: ViTAdapter(384, depth, heads=6, patch=patch, side=side, remat=options.remat),
        levels=4,
        weights="facebook/dinov2-small",
        convert=functools.partial(convert_weights, depth=depth),
        pretrained="encoder",
        scope="adapter",
        sees_depth=sees_depth,
    )
