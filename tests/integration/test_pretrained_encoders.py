"""The encoders and their pretrained weights against PyTorch."""

import jax
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import transformers
from flax import traverse_util
from torch.nn import functional

from stenet_jax import InputError, models
from stenet_jax.models.backbones import BACKBONES, Options, pretrained
from stenet_jax.models.backbones.vit import ViT
from stenet_jax.utils import weights_file

SWIN_T = "microsoft/swin-tiny-patch4-window7-224"


def build_encoder(name, window=7):
    return BACKBONES[name].module(Options(window))


def load_variables(encoder, name, source, size=224):
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), np.zeros((1, size, size, 3), np.float32))
    flat_shapes = traverse_util.flatten_dict(shapes)
    expected_shapes = {".".join(path[1:]): shape for path, shape in flat_shapes.items()}
    stored_tensors = weights_file.read_weights(weights_file.locate_weights(str(source)))
    tensors = pretrained.convert_and_validate_weights(BACKBONES[name], stored_tensors, expected_shapes, source)
    return traverse_util.unflatten_dict({path: tensors[".".join(path[1:])] for path in flat_shapes})


def sample_image(height, width):
    return np.random.default_rng(0).standard_normal((1, height, width, 3), np.float32)


def to_torch_layout(image):
    return torch.tensor(image).permute(0, 3, 1, 2)


def to_jax_layout(tensor):
    return tensor.permute(0, 2, 3, 1).numpy()


def assert_same_features(encoder, variables, image, torch_features):
    for actual, tensor in zip(jax.jit(encoder.apply)(variables, image), torch_features, strict=True):
        expected = to_jax_layout(tensor)
        assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


@torch.no_grad()
def run_torch_swin(reference, image):
    output = reference.eval()(
        to_torch_layout(image), output_hidden_states=True, output_hidden_states_before_downsampling=True
    )
    return output.reshaped_hidden_states[1:]


def run_torch_resnet(tensors, x):
    """Returns the stage outputs of a ResNet whose `tensors` have timm's names."""

    def apply_conv_norm(x, conv_name, norm_name, stride=1):
        weight = tensors[f"{conv_name}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        norm_tensors = [tensors[f"{norm_name}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(x, *norm_tensors)

    x = functional.max_pool2d(apply_conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    stage_outputs = {}
    for block in sorted({name[:8] for name in tensors if name.startswith("layer")}):
        block_stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        is_bottleneck = f"{block}.conv3.weight" in tensors
        strides = (1, block_stride, 1) if is_bottleneck else (block_stride, 1)
        residual = x
        for index, stride in enumerate(strides, 1):
            residual = apply_conv_norm(residual.relu(), f"{block}.conv{index}", f"{block}.bn{index}", stride)
        if f"{block}.downsample.0.weight" in tensors:
            x = apply_conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", block_stride)
        x = (x + residual).relu()
        stage_outputs[block[:6]] = x
    return stage_outputs.values()


def run_torch_vgg(tensors, x):
    stage_outputs = []
    for index in range(31):
        layer = f"features.{index}"
        if f"{layer}.weight" in tensors:
            x = torch.conv2d(x, tensors[f"{layer}.weight"], tensors[f"{layer}.bias"], padding=1).relu()
        elif index in (4, 9, 16, 23, 30):
            stage_outputs.append(x)
            x = torch.max_pool2d(x, 2)
    return stage_outputs


@pytest.mark.parametrize(("source", "shape"), [(SWIN_T, (230, 301)), (BACKBONES["swin-t"].weights, (224, 224))])
def test_swin_t_matches_pytorch(source, shape):
    image = sample_image(*shape)
    expected = run_torch_swin(transformers.SwinModel.from_pretrained(SWIN_T), image)
    encoder = build_encoder("swin-t")
    assert_same_features(encoder, load_variables(encoder, "swin-t", source), image, expected)


def test_swin_b_at_384_matches_pytorch_with_random_weights(tmp_path):
    torch.manual_seed(0)
    config = transformers.SwinConfig(
        image_size=384, embed_dim=128, depths=[2, 2, 18, 2], num_heads=[4, 8, 16, 32], window_size=12
    )
    reference = transformers.SwinModel(config)
    for name, parameter in reference.named_parameters():
        parameter.data += (1 if "bias_table" in name else 0.01) * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path)

    image = sample_image(384, 384)
    encoder = build_encoder("swin-b", window=12)
    variables = load_variables(encoder, "swin-b", tmp_path, size=384)
    assert_same_features(encoder, variables, image, run_torch_swin(reference, image))


def test_dinov2_matches_pytorch():
    source = BACKBONES["dinov2-s8"].weights
    image = sample_image(196, 196)
    reference = transformers.Dinov2Model.from_pretrained(source).eval()
    with torch.no_grad():
        states = reference(to_torch_layout(image), output_hidden_states=True).hidden_states
    expected = [state[:, 1:].unflatten(1, (14, 14)).permute(0, 3, 1, 2) for state in states[2:9:2]]

    encoder = ViT(384, 8, heads=6, patch=14)
    assert_same_features(encoder, load_variables(encoder, "dinov2-s8", source), image, expected)


def test_resized_patch_kernel_matches_original_kernel_on_resized_patch():
    def load_patch_kernel(patch_size):
        variables = load_variables(ViT(384, 8, 6, patch_size), "dinov2-s8", BACKBONES["dinov2-s8"].weights)
        return variables["params"]["embed"]["kernel"]

    patch = sample_image(16, 16)
    resized_patch = to_jax_layout(functional.interpolate(to_torch_layout(patch), 14, mode="bilinear"))
    expected = resized_patch.ravel() @ load_patch_kernel(14)
    np.testing.assert_allclose(patch.ravel() @ load_patch_kernel(16), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "run_reference"),
    [("resnet18", run_torch_resnet), ("resnet50", run_torch_resnet), ("vgg16", run_torch_vgg)],
)
def test_timm_convnet_matches_pytorch(name, run_reference):
    source = BACKBONES[name].weights
    image = sample_image(97, 128)
    tensors = safetensors.torch.load_file(weights_file.locate_weights(source))
    expected = run_reference(tensors, to_torch_layout(image))

    encoder = build_encoder(name)
    assert_same_features(encoder, load_variables(encoder, name, source), image, expected)


@torch.no_grad()
def test_hugging_face_resnet_50_matches_pytorch():
    source = "microsoft/resnet-50"
    image = sample_image(97, 128)
    reference = transformers.ResNetModel.from_pretrained(source).eval()
    expected = reference(to_torch_layout(image), output_hidden_states=True).hidden_states[1:]

    encoder = build_encoder("resnet50")
    assert_same_features(encoder, load_variables(encoder, "resnet50", source), image, expected)


def test_bias_table_is_resized_for_larger_window():
    def load_bias_table(window):
        variables = load_variables(build_encoder("swin-t", window), "swin-t", SWIN_T)
        return variables["params"]["stage1_block0"]["attention"]["bias_table"]

    original_table = torch.tensor(load_bias_table(7)).T.reshape(1, -1, 13, 13)
    expected = functional.interpolate(original_table, 23, mode="bicubic").reshape(-1, 23**2).T
    np.testing.assert_allclose(load_bias_table(12), expected, atol=1e-4)


def test_d3net_loads_three_pretrained_encoders_with_random_depth_channel():
    network = models.build(models.preset("d3net"))
    params = pretrained.load_pretrained(network, models.initialise(network))["params"]
    vgg_variables = load_variables(build_encoder("vgg16"), "vgg16", BACKBONES["vgg16"].weights)
    expected = vgg_variables["params"]["stage0_conv0"]["kernel"]

    kernels = {name: params[f"{name}_net"]["encoder"]["stage0_conv0"]["kernel"] for name in ("rgbd", "rgb", "depth")}
    for kernel in kernels.values():
        np.testing.assert_array_equal(kernel[:, :, :3], expected)
    assert kernels["rgbd"][:, :, 3].std() > 0.1


@pytest.mark.parametrize(
    ("corrupt_tensors", "message"),
    [
        (lambda tensors: tensors.pop("layer2.1.bn1.running_var"), "lacks stage1_block1.layer0.norm.variance"),
        (lambda tensors: tensors.update({"layer1.2.bn1.bias": tensors["bn1.bias"].copy()}), "also has stage0_block2"),
        (
            lambda tensors: tensors.update({"bn1.bias": np.zeros(3, np.float32)}),
            r"stem.norm.bias is \(3,\), not \(64,\)",
        ),
    ],
    ids=["missing", "extra", "wrong shape"],
)
def test_mismatched_tensor_is_rejected(tmp_path, corrupt_tensors, message):
    tensors = weights_file.read_weights(weights_file.locate_weights(BACKBONES["resnet18"].weights))
    corrupt_tensors(tensors)
    path = tmp_path / "corrupt.safetensors"
    safetensors.numpy.save_file(tensors, path)
    with pytest.raises(InputError, match=message):
        load_variables(build_encoder("resnet18"), "resnet18", path)
