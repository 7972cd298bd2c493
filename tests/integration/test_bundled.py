"""The model that is bundled with the package."""

import json

import numpy as np
import pytest
from PIL import Image

import stenet_jax
from benchmarks import conditions
from stenet_jax import metrics, models
from stenet_jax.data.synthetic import shapes
from stenet_jax.storage import saved_model
from tests import helpers
from tests.references.golden_maps import GOLDEN_PATH, assert_thumbnails_match, make_dark_frame, make_golden_scene


@pytest.fixture(params=["float32", "bfloat16"])
def bundled_model(request):
    return helpers.load_bundled_model(request.param)


@pytest.fixture(params=[False, True], ids=["one pass", "refined"])
def optionally_refining_model(request, bundled_model, monkeypatch):
    monkeypatch.setattr(bundled_model, "refine", request.param)
    return bundled_model


def test_maps_match_golden_file():
    assert_thumbnails_match(helpers.load_bundled_model("float32"), json.loads(GOLDEN_PATH.read_text()))


def test_bundled_model_is_tiny_preset_and_under_32_megabytes():
    assert stenet_jax.load().network == models.build(models.preset("stenet-tiny"), "auto")
    assert saved_model.read_metadata("stenet-tiny") == saved_model.read_metadata(None)
    assert sum(path.stat().length for path in saved_model.BUNDLED_DIRECTORY.iterdir()) < 32e6


def test_object_is_detected_from_depth_alone(bundled_model):
    _, depth, mask = make_golden_scene()
    saliency = bundled_model(make_dark_frame(), depth)
    assert metrics.score(np.uint8(255 * saliency), mask)["s"] > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_dark_noisy_image_without_depth_gives_similar_map(bundled_model, seed):
    rgb, _, _ = shapes.draw_scene(np.random.default_rng(seed), (480, 640))
    expected_mask = np.uint8(255 * (bundled_model(rgb) > 0.5))
    saliency = bundled_model(conditions.darken_rgb(rgb, np.random.default_rng(0)))
    assert metrics.score(np.uint8(255 * saliency), expected_mask)["s"] > 0.8


@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 0, 0), (200, 190, 170), (60, 90, 140)])
@pytest.mark.parametrize("noise_stddev", [0, 3])
def test_blank_wall_has_low_saliency(optionally_refining_model, colour, noise_stddev):
    rng = np.random.default_rng(0)
    y, x = np.ogrid[-1:1:240j, -1:1:320j]
    vignette = 1 - 0.04 * noise_stddev * (x**2 + y**2)
    rgb = (vignette[..., None] * colour + rng.normal(0, noise_stddev, (240, 320, 3))).clip(0, 255).astype(np.uint8)
    tilted_depth = 2000 + 300 * x + 50 * y
    noisy_depth = 2000 + rng.normal(0, 5, (240, 320))
    for depth in (None, tilted_depth, noisy_depth):
        assert optionally_refining_model(rgb, depth).max() < 0.2


@pytest.mark.parametrize("shape", [(120, 160), (240, 320), (480, 640)])
def test_noisy_black_frame_has_low_saliency(optionally_refining_model, shape):
    for seed, noise_stddev in enumerate([8, 12]):
        saliency = optionally_refining_model(make_dark_frame(shape, noise_stddev, seed))
        assert saliency.max() < 0.2
        assert saliency.mean() < 0.02


def test_predict_and_demo_use_bundled_model_by_default(run_cli, tmp_path, monkeypatch):
    model = helpers.load_bundled_model(models.resolve_dtype("auto"))
    monkeypatch.chdir(helpers.write_dataset(tmp_path, "a", (120, 160)))
    assert run_cli("predict", "RGB/a.png", "depth/a.png", "-o", "map.png").status == 0
    np.testing.assert_allclose(helpers.read_image("map.png"), 255 * model("RGB/a.png", "depth/a.png"), atol=0.51)

    assert run_cli("demo").out == "stenet-demo.png\n"
    figure = np.array(Image.open("stenet-demo.png").convert("L"))
    saliency_panel = np.array_split(figure, 5, axis=1)[3]
    saliency = saliency_panel[len(figure) // 4 : -len(figure) // 8, 20:-20]
    assert 0.2 < (saliency > 127).mean() < 0.7  # The area fraction of the motorcycle.
