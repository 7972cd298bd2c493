"""D3Net (Fan et al., TNNLS 2020): three networks of one architecture, and a gate that discards unreliable depth."""

from typing import Annotated, Any, ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stenet_jax.errors import InputError
from stenet_jax.models.backbones import Placed, get_backbone
from stenet_jax.models.backbones.vgg import apply_conv_relu
from stenet_jax.models.layers import Dense, standardise
from stenet_jax.models.layers.initialisers import make_scaled_normal
from stenet_jax.models.network import Network, Outputs
from stenet_jax.ops.reference.conv import resize_aligned
from stenet_jax.utils.schema import Setting, validate_fields

STREAMS = ("rgbd", "rgb", "depth")


def trusts_depth[A: (Array, np.ndarray)](rgbd: A, depth: A, threshold: float, has_depth: Any) -> A:
    """Returns Eq. 2: whether an image has depth, and its depth-only prediction agrees with its RGB-D prediction.

    The saliency maps `rgbd` and `depth` are [..., h, w]. `has_depth` and the result are [...].
    """
    mean_absolute_difference = abs(rgbd - depth).mean((-2, -1))
    return (mean_absolute_difference < threshold) & has_depth


def depurate(rgbd: Array, rgb: Array, depth: Array, threshold: float, has_depth: Any = True) -> Array:
    """Returns Eq. 3, the depth depurator unit: the saliency map `rgbd` if `trusts_depth`, and otherwise `rgb`."""
    is_depth_reliable = trusts_depth(rgbd, depth, threshold, has_depth)
    return jnp.where(is_depth_reliable[..., None, None], rgbd, rgb)


class Stream(nn.Module):
    """A feature pyramid network on VGG, from images [b, h, w, c] to logits [b, h, w]."""

    encoder: Placed
    width: int

    @nn.compact
    def __call__(self, image: Array) -> Array:
        def apply_conv_block(x: Array, name: str) -> Array:
            x = apply_conv_relu(x, self.width, f"{name}_conv1")
            return apply_conv_relu(x, self.width, f"{name}_conv2")

        pyramid = self.encoder.attach(self, "encoder")(image)
        x = apply_conv_block(nn.avg_pool(pyramid[-1], (2, 2), strides=(2, 2)), "top")
        for stage, features in reversed(list(enumerate(pyramid))):
            lateral = apply_conv_relu(features, self.width, f"lateral{stage}", size=1)
            upsampled = resize_aligned(x, *features.shape[1:3])
            x = apply_conv_block(jnp.concatenate([upsampled, lateral], -1), f"up{stage}")
        x = apply_conv_block(x, "head")
        logits = Dense(1, kernel_init=make_scaled_normal(0.01), name="logit")(x)
        return logits[..., 0].astype(jnp.float32)


class D3Net(Network):
    """D3Net (Fan et al., TNNLS 2020). The fields are the `model` group of a config.

    Raises:
      InputError: if a field is invalid, or `size` is too small for the encoder.
    """

    size: Annotated[int, Setting("The height and width that inputs are resized to.", minimum=1)] = 224
    encoder: Annotated[str, Setting("The key of the encoder in `BACKBONES`.")] = "vgg16"
    width: Annotated[int, Setting("The channel count of the feature pyramid.", minimum=1)] = 32
    threshold: Annotated[
        float,
        Setting(
            "The RGB-D map is used if its mean absolute difference from the depth-only map is below this.", minimum=0
        ),
    ] = 0.15
    losses: ClassVar[dict[str, float]] = {"bce": 1.0}
    works_without_depth: ClassVar[bool] = True

    def __post_init__(self) -> None:
        validate_fields(self, "model")
        min_size = 2 ** self._get_encoder().backbone.levels
        if self.size < min_size:
            raise InputError(f"model.size must be at least {min_size} with the encoder {self.encoder}, got {self.size}")
        super().__post_init__()

    @nn.compact
    def __call__(self, rgb: Array, depth: Array) -> Outputs:
        """Predicts saliency.

        Args:
          rgb: RGB images in [0, 1], `[b, h, w, 3]`.
          depth: normalised depth in [0, 1], where 1 is nearest, `[b, h, w]`. A depth map of zeros is missing.

        Returns:
          The saliency that the depth depurator unit selects, and the logits "rgbd", "rgb" and "depth", all `[b, h, w]`.
        """
        chex.assert_shape(rgb, (*depth.shape, 3))
        chex.assert_rank(depth, 3)
        rgb = standardise(rgb)
        depth_channel = depth[..., None]
        inputs = {"rgbd": jnp.concatenate([rgb, depth_channel], -1), "rgb": rgb, "depth": depth_channel.repeat(3, -1)}
        stream_class = nn.remat(Stream) if self.remat else Stream
        logits = {}
        for name in STREAMS:
            stream = stream_class(self._get_encoder(), self.width, name=f"{name}_net")
            logits[name] = stream(inputs[name].astype(self.dtype))
        maps = {name: jax.nn.sigmoid(logits[name]) for name in STREAMS}
        saliency = depurate(maps["rgbd"], maps["rgb"], maps["depth"], self.threshold, has_depth=depth.any((1, 2)))
        return Outputs(saliency, logits)

    @nn.nowrap
    def backbones(self) -> dict[str, Placed]:
        return {f"{name}_net/encoder": self._get_encoder() for name in STREAMS}

    @nn.nowrap
    def _get_encoder(self) -> Placed:
        return Placed(get_backbone("encoder", self.encoder, stride=1))
