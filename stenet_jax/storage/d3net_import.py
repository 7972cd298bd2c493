"""Converts the three state dicts that D3Net's authors released to the variables of `models.D3Net`."""

import numpy as np
from flax import traverse_util

from stenet_jax import models
from stenet_jax.errors import InputError
from stenet_jax.models.backbones.backbone import Tensors
from stenet_jax.models.backbones.pretrained import check_tensor_shapes
from stenet_jax.models.backbones.torch_layout import RenameRules, translate_weights
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.utils import weights_file
from stenet_jax.utils.files import Path

FILE_NAMES = {"rgbd_net": "RgbdNet.safetensors", "rgb_net": "RgbNet.safetensors", "depth_net": "DepthNet.safetensors"}

# The numbers in the authors' names are positions in a sequence of layers that includes pooling and activations.
RENAME_RULES: RenameRules = [
    (
        r"^main_stream\.backbone\.conv\d\.conv(\d)_(\d)",
        lambda match: f"encoder.stage{int(match[1]) - 1}_conv{int(match[2]) - 1}",
    ),
    (r"^main_stream\.toplayer\.([13])", lambda match: f"top_conv{int(match[1]) // 2 + 1}"),
    (r"^main_stream\.decoders\.(\d)\.reduce_conv\.0", r"lateral\1"),
    (r"^main_stream\.decoders\.(\d)\.decoder\.([02])", lambda match: f"up{match[1]}_conv{int(match[2]) // 2 + 1}"),
    (r"^pred_layer\.enlayer\.([02])", lambda match: f"head_conv{int(match[1]) // 2 + 1}"),
    (r"^pred_layer\.outlayer\.0", "logit"),
]


def read_released_weights(directory: Path) -> tuple[ModelMetadata, models.Variables]:
    """Reads the safetensors files `FILE_NAMES` in `directory`."""
    if missing_names := [name for name in FILE_NAMES.values() if not (directory / name).exists()]:
        raise InputError(
            f"{directory} lacks {', '.join(missing_names)}: convert each .pth file to safetensors, "
            "as docs/reproduction.md shows, since PyTorch pickles are never loaded"
        )
    model_config = models.preset("d3net")
    expected_params = models.get_variable_shapes(models.build(model_config))["params"]
    params = {}
    for stream, name in FILE_NAMES.items():
        tensors = _convert_state_dict(weights_file.read_weights(directory / name))
        expected = traverse_util.flatten_dict(expected_params[stream], sep=".")
        check_tensor_shapes(tensors, expected, error_prefix=f"{directory / name} does not match D3Net")
        params[stream] = traverse_util.unflatten_dict(tensors, sep=".")
    return ModelMetadata(model_config, needs_depth=False), {"params": params}


def _convert_state_dict(state_dict: Tensors) -> Tensors:
    tensors = translate_weights(state_dict, RENAME_RULES)
    if "logit.kernel" in tensors:  # The authors' 1x1 convolution is a dense layer here.
        tensors["logit.kernel"] = np.reshape(tensors["logit.kernel"], (-1, 1))
    return tensors
