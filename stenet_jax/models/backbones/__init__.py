"""The registry of backbones, and the types that describe one."""

from stenet_jax.errors import get_registered
from stenet_jax.models.backbones import resnet, swin, vgg, vit_adapter
from stenet_jax.models.backbones.backbone import Backbone, Options, Placed

__all__ = ["BACKBONES", "Backbone", "Options", "Placed", "get_backbone"]


def _get_swin_b_weights(options: Options) -> str:
    if options.window == 12:
        return "timm/swin_base_patch4_window12_384.ms_in22k"
    return "timm/swin_base_patch4_window7_224.ms_in22k"


BACKBONES: dict[str, Backbone] = {
    "swin-t": swin.make_backbone(96, (2, 2, 6, 2), heads=3, weights="timm/swin_tiny_patch4_window7_224.ms_in1k"),
    "swin-s": swin.make_backbone(96, (2, 2, 18, 2), heads=3, weights="timm/swin_small_patch4_window7_224.ms_in1k"),
    "swin-b": swin.make_backbone(128, (2, 2, 18, 2), heads=4, weights=_get_swin_b_weights),
    "swin-micro": swin.make_backbone(16, (1, 1), heads=1),
    "swin-nano": swin.make_backbone(16, (2,), heads=1),
    "swin-stem": swin.make_backbone(16, (0,), heads=1),  # Only the patch embedding.
    "resnet18": resnet.make_backbone((2, 2, 2, 2), weights="timm/resnet18.a1_in1k"),
    "resnet50": resnet.make_backbone((3, 4, 6, 3), bottleneck=True, weights="timm/resnet50.tv_in1k"),
    "resnet-slim": resnet.make_backbone((1, 1, 1, 1), width=16),
    "resnet-micro": resnet.make_backbone((1, 1), width=8),
    "dinov2-s8": vit_adapter.make_dinov2_small(depth=8),
    # 11 blocks with a patch size of 19 cost about as much as 8 blocks with a patch size of 16.
    "dinov2-s-rgbd": vit_adapter.make_dinov2_small(depth=11, sees_depth=True, patch=19, side=18),
    "vgg16": vgg.make_backbone((2, 2, 3, 3, 3), weights="timm/vgg16.tv_in1k"),
    "vgg-micro": vgg.make_backbone((1, 1), width=8),
}
"""The backbones, by the value of `model.encoder` or `model.depth_pyramid`. Add an entry to register one.

The slim, micro, nano and stem variants have no pretrained weights.
"""


def get_backbone(setting: str, name: str, stride: int) -> Backbone:
    """Looks up a backbone among those with a given stride.

    Args:
      setting: the name of the network's field, such as "encoder", for the error message.
      name: a key of `BACKBONES`.
      stride: the required stride of the first feature map.

    Returns:
      The entry of `BACKBONES`.

    Raises:
      InputError: if no backbone has that name and stride.
    """
    candidates = {key: backbone for key, backbone in BACKBONES.items() if backbone.stride == stride}
    return get_registered(setting, name, candidates)
