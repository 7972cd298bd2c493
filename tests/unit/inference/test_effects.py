import cv2
import jax.numpy as jnp
import numpy as np
import pytest

from stenet_jax import InputError, effects


@pytest.fixture(scope="module")
def disc():
    """An image of a red, serrated disc on green, a blurred saliency map of it, and its true alpha."""
    y, x = np.mgrid[-300:300, -400:400]
    radius = np.hypot(y, x)
    alpha = (180.5 + 3 * np.sin(60 * np.arctan2(y, x)) - radius).clip(0, 2)[..., None] / 2
    rgb = np.uint8(alpha * (220, 30, 30) + (1 - alpha) * (20, 200, 40))
    saliency = cv2.GaussianBlur(np.float32(radius < 181), (0, 0), 5)
    return rgb, saliency, alpha[..., 0]


@pytest.fixture
def two_component_map():
    saliency = np.zeros((100, 200), np.float32)
    saliency[9:61, 9:61] = 0.3  # The soft edge of the large component.
    saliency[10:60, 10:60] = 0.7  # The large component.
    saliency[70:90, 150:170] = 0.95  # The small component.
    saliency[:5, 100:] = 0.2  # Background noise, far from both.
    return saliency


def test_cutout_follows_image_edge_without_halo(disc):
    rgb, saliency, alpha = disc
    cutout = effects.cutout(rgb, saliency)
    assert np.abs(cutout[..., 3] / 255 - alpha).sum() < 0.2 * np.abs(saliency - alpha).sum()
    assert not cutout[cutout[..., 3] == 0].any()

    on_blue = effects.background(rgb, saliency, "#0000ff").astype(int)
    is_edge = (alpha > 0) & (alpha < 1)
    assert np.percentile(on_blue[is_edge, 1], 99) < 45  # The green channel of the original background is 200.
    assert on_blue[0, 0].tolist() == [0, 0, 255]
    assert on_blue[300, 400].tolist() == [220, 30, 30]


def test_blur_increases_with_distance_and_excludes_subject(disc):
    rgb, saliency, alpha = disc
    noisy = np.uint8(rgb + np.random.default_rng(0).integers(0, 30, rgb.shape))
    depth = np.where(alpha > 0, 1000, np.linspace(4000, 1000, 600)[:, None])
    blurred = effects.blur(noisy, saliency, depth, near="dark")
    np.testing.assert_array_equal(blurred[250:350, 350:450], noisy[250:350, 350:450])
    assert blurred[:40, :, 1].std() < 1
    assert blurred[-5:, :, 1].std() > 5
    assert blurred[100:112, 380:420, 0].max() < 50  # The subject's red does not leak into the background.


@pytest.mark.parametrize(
    "encode_depth", [lambda depth: depth, lambda depth: 1e6 / depth], ids=["distance", "disparity"]
)
def test_blur_infers_polarity_from_subject(encode_depth):
    depth = np.tile(2500 + np.arange(-120.0, 120)[:, None], 320)  # The camera is tilted upwards.
    depth[40:, 140:180] = 2000
    rgb = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    blurred = effects.blur(rgb, np.float32(depth == 2000), encode_depth(depth))
    assert blurred[:, :120].std() < 0.2 * rgb.std()


def test_transparent_input_pixels_stay_hidden(disc):
    rgb, saliency, _ = disc
    rgba = np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)])
    rgba[280:320, :, 3] = 0
    assert not effects.cutout(rgba, jnp.asarray(saliency))[280:320].any()
    for effect in (effects.background, effects.blur, effects.overlay):
        assert effect(rgba, saliency)[295:305, 300:500, 1].min() > 100  # The subject's green channel is 30.


def test_cover_contains_whole_subject(disc):
    rgb, saliency, _ = disc
    cover = effects.cover(rgb, saliency, np.full((500, 200, 3), 255, np.uint8))
    assert cover.shape == (500, 200, 3)
    assert cv2.boundingRect(np.uint8(cover[..., 1] < 128)) == pytest.approx((20, 170, 160, 160), abs=3)


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (30, 40)])
@pytest.mark.parametrize("map_kind", ["empty", "full", "noise"])
def test_effects_accept_degenerate_maps(shape, map_kind):
    rng = np.random.default_rng(0)
    rgb = rng.integers(0, 256, (*shape, 3), np.uint8)
    saliency = {"empty": np.zeros(shape), "full": np.ones(shape), "noise": rng.random(shape)}[map_kind]
    assert effects.overlay(rgb, saliency).shape[:2] == shape
    assert effects.background(rgb, saliency, rgb).shape[:2] == shape
    assert effects.blur(rgb, saliency, saliency).shape[:2] == shape
    assert effects.cover(rgb, saliency, rgb).shape[:2] == shape
    cutout = effects.cutout(rgb, saliency)
    assert cutout.shape[:2] == shape
    assert cutout[..., 3].any() == (saliency > 0.5).any()


def test_select_keeps_one_component_with_its_soft_edge(two_component_map):
    saliency = two_component_map
    large_component = np.where(np.arange(200) < 80, saliency, 0)
    small_component = np.where(saliency > 0.9, saliency, 0)
    np.testing.assert_array_equal(effects.select(saliency), saliency)
    np.testing.assert_array_equal(effects.select(saliency, "largest"), large_component)
    for point in [(160, 80), (171, 80)]:
        np.testing.assert_array_equal(effects.select(saliency, point), small_component)
    assert not effects.select(np.zeros_like(saliency), "largest").any()


@pytest.mark.parametrize("threshold", [0.1, 0.25, 0.8])
def test_select_maps_threshold_to_half_before_finding_components(two_component_map, threshold):
    rescaled = effects.select(two_component_map, threshold=threshold)
    np.testing.assert_array_equal(effects.mask(rescaled) > 0, two_component_map > threshold)
    assert rescaled.min() == 0
    assert rescaled.max() <= 1
    keeps_small_component = effects.select(two_component_map, "largest", threshold)[80, 160] > 0.5
    assert keeps_small_component == (threshold == 0.8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": (100, 50)}, "no salient object at"),
        ({"keep": (50, 150)}, "200x100"),
        ({"keep": "all"}, "largest"),
        ({"threshold": 128}, "between 0 and 1"),
    ],
)
def test_select_rejects_invalid_options(two_component_map, options, message):
    with pytest.raises(InputError, match=message):
        effects.select(two_component_map, **options)
