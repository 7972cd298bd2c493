"""`stenet import-d3net` on random weights under the tensor names of the authors' release."""

import jax
import numpy as np
import torch
from torch.nn import functional

import stenet_jax
from tests import documented_examples, sample_inputs

STAGE_WIDTHS = (64, 128, 256, 512, 512)
STAGE_DEPTHS = (2, 2, 3, 3, 3)


def predict_with_new_weights(x, state_dict):
    """Runs one of D3Net's networks, and adds the random tensors of each layer to `state_dict`."""

    def convolve(x, name, width=32, size=3, activation=functional.relu):
        weight = state_dict[f"{name}.weight"] = torch.nn.init.kaiming_normal_(
            torch.empty(width, x.shape[1], size, size)
        )
        bias = state_dict[f"{name}.bias"] = 0.1 * torch.randn(width)
        return activation(functional.conv2d(x, weight, bias, padding="same"))

    pyramid = []
    for stage, (width, depth) in enumerate(zip(STAGE_WIDTHS, STAGE_DEPTHS, strict=True), 1):
        x = functional.max_pool2d(x, 2) if pyramid else x
        for index in range(1, depth + 1):
            x = convolve(x, f"main_stream.backbone.conv{stage}.conv{stage}_{index}", width)
        pyramid.append(x)
    x = convolve(convolve(functional.avg_pool2d(x, 2), "main_stream.toplayer.1"), "main_stream.toplayer.3")
    for index, features in reversed(list(enumerate(pyramid))):
        prefix = f"main_stream.decoders.{index}"
        upsampled = functional.interpolate(x, features.shape[2:], mode="bilinear", align_corners=True)
        x = torch.cat([upsampled, convolve(features, f"{prefix}.reduce_conv.0", size=1)], 1)
        x = convolve(convolve(x, f"{prefix}.decoder.0"), f"{prefix}.decoder.2")
    x = convolve(convolve(x, "pred_layer.enlayer.0"), "pred_layer.enlayer.2")
    return convolve(x, "pred_layer.outlayer.0", width=1, size=1, activation=torch.nn.Identity())[:, 0].numpy()


def test_imported_networks_give_logits_of_pytorch(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d3net").mkdir()
    torch.manual_seed(0)
    rgb, depth, _ = sample_inputs.make_square_scene(0, size=32)
    rgb = np.float32(rgb[None] / 255)
    depth = np.float32(depth[None] / depth.max())
    rgb_input = torch.tensor((rgb - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(0, 3, 1, 2)
    depth_input = torch.tensor(depth[:, None])
    inputs = {"rgbd": torch.cat([rgb_input, depth_input], 1), "rgb": rgb_input, "depth": depth_input.repeat(1, 3, 1, 1)}
    expected = {}
    for stream, x in inputs.items():
        state_dict = {}
        expected[stream] = predict_with_new_weights(x, state_dict)
        torch.save({"epoch": 1, "model": state_dict}, f"d3net/{stream.capitalize()}Net.pth")

    assert run_cli("import-d3net", "d3net", "-o", "model").has_error("lacks RgbdNet.safetensors", "convert")
    list(documented_examples.run_examples("docs/reproduction.md"))
    assert run_cli("import-d3net", "d3net", "-o", "model").status == 0
    model = stenet_jax.load("model", dtype="float32")
    actual = jax.jit(model.network.apply)(model.params, rgb, depth).logits
    for stream, logits in expected.items():
        assert logits.std() > 0.1
        np.testing.assert_allclose(actual[stream], logits, atol=1e-4 * np.abs(logits).max())

    (tmp_path / "d3net/RgbNet.safetensors").replace("d3net/RgbdNet.safetensors")
    (tmp_path / "d3net/RgbNet.safetensors").symlink_to("DepthNet.safetensors")
    assert run_cli("import-d3net", "d3net", "-o", "other").has_error("RgbdNet.safetensors does not match D3Net")
