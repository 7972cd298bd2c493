"""STENet (section III-A): two encoders, and at each level superpixels, SAGEM, SALRM, fusion and a decoder block."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from stenet_jax.errors import InputError, get_registered
from stenet_jax.models.backbones import Options, Placed, get_backbone
from stenet_jax.models.backbones.swin import Swin
from stenet_jax.models.decoder import DecoderBlock, GuidedOutput, MainOutput, SideOutput
from stenet_jax.models.fields import Compactness, HeadCount, IsTied, IterationCount, WindowSize
from stenet_jax.models.fusion import Fusion
from stenet_jax.models.input_filters import denoise_rgb, stack_depth_gradients
from stenet_jax.models.layers import Conv, Dense, LayerNorm, standardise
from stenet_jax.models.mechanisms import (
    GENERATORS,
    GLOBAL_SLOTS,
    LOCAL_SLOTS,
    ModuleFactory,
    Settings,
    uses_superpixels,
)
from stenet_jax.models.network import Network, Outputs
from stenet_jax.models.repetition import apply_to_streams
from stenet_jax.models.superpixels import Generator
from stenet_jax.ops.reference.dense import gelu
from stenet_jax.utils.schema import Setting, validate_fields

FIRST_LEVEL_STRIDE = 4


class ChannelReduction(nn.Module):
    """Projects an encoder's features [b, h, w, c] to `width` channels."""

    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Conv(self.width, name="conv")(x)
        x = gelu(LayerNorm(name="norm")(x))
        return Dense(self.width, name="out")(x)


def _apply_modules(modules: Sequence[nn.Module], inputs: Sequence[Array]) -> list[Any]:
    """Applies one module to each stream. Other types than these may be a user's, which may sow or use dropout."""
    if all(type(module) in (Swin, ChannelReduction, Generator) for module in modules):
        return apply_to_streams(modules, inputs)
    return [module(x) for module, x in zip(modules, inputs, strict=True)]


class Level(nn.Module):
    """One level of the head, from the features of both encoders to the decoder output."""

    settings: Settings
    generator: str
    global_slot: str
    local_slot: str

    def setup(self) -> None:
        def build_module(factory: ModuleFactory | None) -> Any:
            return factory(self.settings) if factory else None

        # These attribute names are the paths of stored parameters.
        self.rgb_reduce = ChannelReduction(self.settings.width)
        self.depth_reduce = ChannelReduction(self.settings.width)
        self.rgb_generator = build_module(GENERATORS[self.generator])
        self.depth_generator = build_module(GENERATORS[self.generator])
        self.enhance = build_module(GLOBAL_SLOTS[self.global_slot])
        self.refine = build_module(LOCAL_SLOTS[self.local_slot])
        self.fusion = Fusion(self.settings.heads, self.settings.patch)
        self.decoder = DecoderBlock()

    def __call__(self, rgb: Array, depth: Array, coarser: Array | None) -> Array:
        """Returns the decoder output [b, 2h, 2w, 2·width] for the encoder features `rgb` and `depth` [b, h, w, c].

        `coarser` is the result of the next coarser level, or None at the coarsest.
        """
        rgb, depth = _apply_modules([self.rgb_reduce, self.depth_reduce], [rgb, depth])
        superpixels = None
        if uses_superpixels(self.enhance) or uses_superpixels(self.refine):
            superpixels = tuple(_apply_modules([self.rgb_generator, self.depth_generator], [rgb, depth]))

        def apply_module(module: Any) -> Array:
            if module is None:
                return rgb + depth
            return module(rgb, depth, superpixels) if uses_superpixels(module) else module(rgb, depth)

        if self.enhance is None and self.refine is None:
            global_features = rgb
            local_features = depth
        else:
            global_features = apply_module(self.enhance)
            local_features = apply_module(self.refine)

        self.sow("intermediates", "rgb", rgb)
        self.sow("intermediates", "depth", depth)
        self.sow("intermediates", "global", global_features)
        self.sow("intermediates", "local", local_features)
        self.sow("intermediates", "superpixels", superpixels)

        if coarser is not None:
            coarser = coarser[:, : rgb.shape[1], : rgb.shape[2]]
        fused = self.fusion(jnp.concatenate([global_features, local_features], -1), coarser)
        return self.decoder(fused)


class STENet(Network):
    """STENet. The defaults are the paper's Swin-B model, and the fields are the `model` group of a config.

    Raises:
      InputError: if a field is invalid, or inconsistent with another.
    """

    size: Annotated[int, Setting("The height and width that inputs are resized to.", minimum=1)] = 384
    encoder: Annotated[str, Setting("The key of the encoder in `BACKBONES`.")] = "swin-b"
    swin_window: Annotated[int, Setting("The window size of a Swin encoder.", minimum=1)] = 12
    shared_encoder: Annotated[bool, Setting("Whether RGB and depth share one encoder.")] = False
    depth_pyramid: Annotated[
        str, Setting("The key of a randomly initialised depth encoder, in place of a second pretrained one.")
    ] = ""
    slopes: Annotated[
        bool, Setting("Whether the depth channels are depth and its two gradients, in place of three copies.")
    ] = False
    guided: Annotated[
        bool,
        Setting("Whether the output layers also receive the input images, for sharper edges."),
    ] = False
    width: Annotated[int, Setting("The channel count of the modules after the encoders.", minimum=2)] = 64
    heads: HeadCount = 2
    generator: Annotated[str, Setting("The key of the superpixel generator in `GENERATORS`.")] = "stenet"
    cells: Annotated[
        tuple[int, ...], Setting("The cell size of each level, finest first, in feature pixels.", minimum=1)
    ] = (12, 12, 6, 6)
    window: WindowSize = 5
    iterations: IterationCount = 2
    tied: IsTied = True
    compactness: Compactness = 0.75
    global_slot: Annotated[str, Setting("The key of the global module in `GLOBAL_SLOTS`.")] = "sagem"
    local_slot: Annotated[str, Setting("The key of the local module in `LOCAL_SLOTS`.")] = "salrm"
    picks: Annotated[
        tuple[int, ...],
        Setting("The number of pixels that SALRM selects for each superpixel, at each level.", minimum=1),
    ] = (144, 144, 36, 36)
    patches: Annotated[
        tuple[int, ...], Setting("The patch size of the fusion unit's spatial attention, at each level.", minimum=1)
    ] = (12, 12, 6, 6)
    denoise: Annotated[bool, Setting("Whether an image that is mostly noise is low-pass filtered.")] = False
    formerly: ClassVar[dict[str, Any]] = {"tied": False, "compactness": 0.0}

    def __post_init__(self) -> None:
        validate_fields(self, "model")
        self._check_encoders()
        get_registered("generator", self.generator, GENERATORS)
        get_registered("global_slot", self.global_slot, GLOBAL_SLOTS)
        get_registered("local_slot", self.local_slot, LOCAL_SLOTS)
        level_count = self._get_encoder("encoder").backbone.levels
        for name in ("cells", "picks", "patches"):
            values = getattr(self, name)
            if len(values) != level_count:
                raise InputError(f"model.{name} must have {level_count} elements, one for each level, got {values}")
        if self.width % self.heads:
            raise InputError(f"model.width ({self.width}) must be divisible by model.heads ({self.heads})")
        super().__post_init__()

    @nn.compact
    def __call__(self, rgb: Array, depth: Array) -> Outputs:
        """Predicts saliency.

        Args:
          rgb: RGB images in [0, 1], `[b, h, w, 3]`.
          depth: normalised depth in [0, 1], where 1 is nearest, `[b, h, w]`.

        Returns:
          The saliency and each level's logits, all `[b, h, w]`. The saliency is the sigmoid of the finest, "level1".

        Raises:
          InputError: if an encoder returns feature maps of the wrong sizes.
        """
        chex.assert_shape(rgb, (*depth.shape, 3))
        chex.assert_rank(depth, 3)
        rgb_image = standardise(denoise_rgb(rgb) if self.denoise else rgb)
        depth_image = stack_depth_gradients(depth) if self.slopes else standardise(depth[..., None])
        images = [rgb_image, depth_image]
        pyramid = self._encode_images(images)

        height, width = depth.shape[1:]
        level_class: Any = nn.remat(Level) if self.remat else Level
        z = None
        logits = {}
        for index in reversed(range(len(pyramid))):
            level_name = f"level{index + 1}"
            output_name = f"output{index + 1}"
            level = level_class(
                settings=self._make_level_settings(index),
                generator=self.generator,
                global_slot=self.global_slot,
                local_slot=self.local_slot,
                name=level_name,
            )
            rgb_features, depth_features = pyramid[index]
            z = level(rgb_features, depth_features, z)
            if index > 0:
                logits[level_name] = SideOutput(name=output_name)(z, height, width)
            elif self.guided:
                logits[level_name] = GuidedOutput(name=output_name)(z, jnp.concatenate(images, -1).astype(self.dtype))
            else:
                logits[level_name] = MainOutput(name=output_name)(z, height, width)
        return Outputs(jax.nn.sigmoid(logits["level1"]), logits)

    @nn.nowrap
    def backbones(self) -> dict[str, Placed]:
        encoder = self._get_encoder("encoder")
        scope = encoder.backbone.scope
        if self.shared_encoder:
            return {scope: encoder}
        if self.depth_pyramid:
            return {f"rgb_{scope}": encoder}
        return {f"rgb_{scope}": encoder, f"depth_{scope}": encoder}

    @nn.nowrap
    def _get_encoder(self, field_name: str) -> Placed:
        backbone = get_backbone(field_name, getattr(self, field_name), stride=FIRST_LEVEL_STRIDE)
        return Placed(backbone, Options(window=self.swin_window, remat=self.remat, dtype=self.dtype))

    @nn.nowrap
    def _check_encoders(self) -> None:
        backbone = self._get_encoder("encoder").backbone
        if not self.depth_pyramid:
            if backbone.sees_depth:
                raise InputError(f"model.encoder ({self.encoder}) takes RGB-D input: set model.depth_pyramid")
            return
        if self.shared_encoder:
            raise InputError(f"model.depth_pyramid ({self.depth_pyramid}) requires model.shared_encoder=false")
        depth_level_count = self._get_encoder("depth_pyramid").backbone.levels
        if depth_level_count != backbone.levels:
            raise InputError(
                f"model.depth_pyramid ({self.depth_pyramid}) must have {backbone.levels} levels, "
                f"like model.encoder ({self.encoder}), got {depth_level_count}"
            )

    @nn.nowrap
    def _make_level_settings(self, index: int) -> Settings:
        return Settings(
            width=self.width,
            heads=self.heads,
            cell=self.cells[index],
            window=self.window,
            iterations=self.iterations,
            picks=self.picks[index],
            patch=self.patches[index],
            tied=self.tied,
            compactness=self.compactness,
        )

    @nn.nowrap
    def _encode_images(self, images: list[Array]) -> list[Sequence[Array]]:
        """Returns the RGB and the depth features of each level, for the RGB and the depth `images` [b, h, w, 3]."""
        encoders = self.backbones()
        if self.depth_pyramid:
            encoders = encoders | {"depth_stream": self._get_encoder("depth_pyramid")}
        inputs = [jnp.concatenate(images)] if self.shared_encoder else images
        inputs = [
            jnp.concatenate(images, -1) if encoder.backbone.sees_depth else x
            for encoder, x in zip(encoders.values(), inputs, strict=True)
        ]
        inputs = [
            x.astype(jnp.float32 if encoder.backbone.takes_float32 else self.dtype)
            for encoder, x in zip(encoders.values(), inputs, strict=True)
        ]

        height, width = images[0].shape[1:3]
        strides = [FIRST_LEVEL_STRIDE * 2**index for index in range(len(self.cells))]
        expected_sizes = [(-(-height // stride), -(-width // stride)) for stride in strides]
        pyramids = _apply_modules([encoder.attach(self, name) for name, encoder in encoders.items()], inputs)
        for name, pyramid in zip(encoders, pyramids, strict=True):
            actual_sizes = [features.shape[1:3] for features in pyramid]
            if actual_sizes != expected_sizes:
                raise InputError(
                    f"{name} must return feature maps [b, h, w, c] of the sizes {expected_sizes}, not {actual_sizes}"
                )

        if self.shared_encoder:
            return [jnp.split(features, 2) for features in pyramids[0]]
        return list(zip(*pyramids, strict=True))
