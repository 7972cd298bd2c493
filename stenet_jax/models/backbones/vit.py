"""The plain vision transformer of DINOv2 (Oquab et al., TMLR 2024)."""

import math
import re

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stenet_jax.models.backbones.backbone import Tensors
from stenet_jax.models.backbones.torch_layout import RenameRules, resize_table, translate_weights
from stenet_jax.models.grid import Grid
from stenet_jax.models.layers import Dense, LayerNorm
from stenet_jax.models.layers.initialisers import make_normal_initialiser, ones
from stenet_jax.models.repetition import apply_block
from stenet_jax.ops.reference.attention import attend
from stenet_jax.ops.reference.dense import gelu

LAYER_NORM_EPSILON = 1e-6
RENAME_RULES: RenameRules = [
    (r"^embeddings\.patch_embeddings\.projection", "embed"),
    (r"^encoder\.layer\.(\d+)", r"block\1"),
    (r"attention\.output\.dense", "out"),
    (r"attention\.attention\.|mlp\.", ""),
    (r"layer_scale(\d)\.lambda1", r"gain\1"),
]


class Block(nn.Module):
    """A pre-norm transformer block with LayerScale."""

    heads: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        attention_scale = self.param("gain1", ones, (width,)).astype(x.dtype)
        mlp_scale = self.param("gain2", ones, (width,)).astype(x.dtype)
        y = LayerNorm(LAYER_NORM_EPSILON, name="norm1")(x)
        q, k, v = jnp.split(Dense(3 * width, name="qkv")(y), 3, axis=-1)
        x += attention_scale * Dense(width, name="out")(attend(q, k, v, self.heads))
        y = LayerNorm(LAYER_NORM_EPSILON, name="norm2")(x)
        hidden = gelu(Dense(4 * width, name="fc1")(y))
        return x + mlp_scale * Dense(width, name="fc2")(hidden)


class ViT(nn.Module):
    """Returns the patches' features after each quarter of the blocks, all at 1/`patch` of the input's size.

    Attributes:
      side: the height and width of the position embedding, in patches. It is resized for inputs of other sizes.
    """

    width: int
    depth: int
    heads: int
    patch: int = 16
    side: int = 14
    remat: bool = False

    @nn.compact
    def __call__(self, image: Array, extra_embedding: Array | None = None) -> list[Array]:
        """Encodes `image` [b, h, w, 3]. `extra_embedding` [b, patches, width] is added to the patch embedding."""
        chex.assert_shape(image, (None, None, None, 3))
        batch_size = image.shape[0]
        grid = Grid(image.shape[1], image.shape[2], self.patch)
        positions = self.param("positions", make_normal_initialiser(0.02), (self.side, self.side, self.width))
        positions = jax.image.resize(positions, (*grid.shape, self.width), "bilinear").reshape(-1, self.width)
        patches = grid.split(image).reshape(batch_size, len(positions), -1)
        x = Dense(self.width, name="embed")(patches) + positions
        if extra_embedding is not None:
            x = x + extra_embedding
        class_token = self.param("class_token", make_normal_initialiser(0.02), (self.width,))
        x = jnp.concatenate([jnp.tile(class_token, (batch_size, 1, 1)), x], 1).astype(image.dtype)

        features = []
        for index in range(self.depth):
            x = apply_block(Block(self.heads, name=f"block{index}"), x, self.remat)
            features.append(x[:, 1:].reshape(batch_size, *grid.shape, self.width))
        return [features[self.depth * quarter // 4 - 1] for quarter in (1, 2, 3, 4)]


def convert_weights(tensors: Tensors, variables: Tensors, depth: int) -> Tensors:
    """Converts the first `depth` blocks of Hugging Face's DINOv2, and resizes its embeddings to `variables`."""

    def is_used(name: str) -> bool:
        block_match = re.match(r"encoder\.layer\.(\d+)", name)
        return block_match is None or int(block_match[1]) < depth

    tensors = translate_weights({name: tensor for name, tensor in tensors.items() if is_used(name)}, RENAME_RULES)
    if {"embeddings.position_embeddings", "embeddings.cls_token", "embed.kernel"} <= set(tensors):
        table = tensors.pop("embeddings.position_embeddings")[0]
        tensors["class_token"] = tensors.pop("embeddings.cls_token")[0, 0] + table[0]
        positions = table[1:].reshape(math.isqrt(len(table)), -1, table.shape[-1])
        tensors["positions"] = resize_table(positions, variables["positions"].shape[0])
        patch_size = math.isqrt(variables["embed.kernel"].shape[0] // 3)
        tensors["embed.kernel"] = _resize_patch_kernel(tensors["embed.kernel"], patch_size)
    return tensors


def _resize_patch_kernel(kernel: np.ndarray, patch_size: int) -> np.ndarray:
    """Returns a kernel [patch_size² · 3, c] that is equivalent to downsampling a patch and applying `kernel`."""
    resize_matrix = np.asarray(
        jax.image.resize(np.eye(patch_size), (len(kernel), patch_size), "bilinear", antialias=False)
    )
    resized = np.einsum("ai,bj,abco->ijco", resize_matrix, resize_matrix, kernel, optimize=True)
    return resized.reshape(-1, kernel.shape[-1])
