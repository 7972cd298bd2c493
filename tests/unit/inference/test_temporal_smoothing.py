import cv2
import numpy as np
import pytest

from stenet_jax.data.synthetic import shapes
from stenet_jax.inference.temporal_smoothing import TemporalSmoother
from stenet_jax.io.preprocess import RawRGBDPair
from tests.sample_inputs import make_panning_frames

ROWS, COLUMNS = np.mgrid[:240, :320]
BACKGROUND = 255 * shapes.sample_smooth_noise(np.random.default_rng(0), ROWS.shape, 30, channels=3).clip(0.1, 0.9)
RED = (200, 60, 40)


def compute_iou(first_map, second_map):
    first_mask = first_map > 0.5
    second_mask = second_map > 0.5
    return (first_mask & second_mask).sum() / (first_mask | second_mask).sum()


@pytest.mark.parametrize("radius", [12, 35])
@pytest.mark.parametrize("speed", [2, 10, 30])
@pytest.mark.parametrize(
    ("colour", "gain", "noise", "has_depth"),
    [
        pytest.param(RED, 1, 2, False, id="bright"),
        pytest.param(RED, 1 / 64, 1, True, id="dark"),
        pytest.param(RED, 1 / 64, 1, False, id="dark without depth"),
        pytest.param(RED, 0, 0, True, id="black"),
        pytest.param(BACKGROUND, 1, 2, True, id="camouflaged"),
        pytest.param(BACKGROUND + 14, 1, 2, False, id="low contrast"),
    ],
)
def test_smoothing_follows_moving_object(colour, gain, noise, has_depth, speed, radius):
    rng = np.random.default_rng(1)
    smoother = TemporalSmoother()
    for index in range(8):
        mask = np.hypot(COLUMNS - 40 - speed * index, (ROWS - 130) / 1.6) < radius
        rgb = gain * np.where(mask[..., None], colour, BACKGROUND) + rng.normal(0, noise, BACKGROUND.shape)
        depth = np.where(mask, 1500, 4000 - 4 * ROWS) + rng.normal(0, 8, mask.shape)
        frame = RawRGBDPair.from_sources(np.uint8(rgb.clip(0, 255)), depth if has_depth else None)
        _, motion = smoother.estimate_motion(frame)
        exact_map = cv2.resize(np.float32(mask), (224, 224))
        assert compute_iou(smoother.smooth_map(exact_map, motion), exact_map) > 0.9


def make_frame(seed):
    ((rgb, _, _),) = make_panning_frames(1, seed)
    return rgb


def smooth_maps(rgb_frames, maps):
    smoother = TemporalSmoother()
    motions = [smoother.estimate_motion(RawRGBDPair.from_sources(rgb, None))[1] for rgb in rgb_frames]
    return list(map(smoother.smooth_map, maps, motions))


def test_temporal_smoothing_fills_empty_frame_without_lag():
    rgb_frames, _, masks = zip(*make_panning_frames(12), strict=True)
    exact_maps = [cv2.resize(np.float32(mask / 255), (64, 64)) for mask in masks]
    predicted_maps = [exact_map.copy() for exact_map in exact_maps]
    predicted_maps[8][:] = 0
    for smoothed_map, exact_map in zip(smooth_maps(rgb_frames, predicted_maps), exact_maps, strict=True):
        assert compute_iou(smoothed_map, exact_map) > 0.85


def test_pixels_entering_frame_are_not_smoothed():
    rgb_frames = [rgb for rgb, _, _ in make_panning_frames(2)]
    maps = [np.full((160, 160), level, np.float32) for level in (0, 1)]
    _, smoothed_map = smooth_maps(rgb_frames, maps)
    assert smoothed_map[:, -1].min() == 1
    assert np.median(smoothed_map) < 0.2


def test_scene_cut_or_size_change_resets_smoothing():
    first = make_frame(seed=0)
    second = make_frame(seed=1)
    maps = [np.full((8, 8), level, np.float32) for level in (1, 0, 0, 1)]
    smoothed_maps = smooth_maps([first, first, second, second[:-8]], maps)
    assert [saliency.mean() for saliency in smoothed_maps] == pytest.approx([1, 0.85, 0, 1])


def test_depth_polarity_is_kept_until_scene_cut():
    ramp = np.tile(np.linspace(1000, 2000, 120)[:, None], (1, 160))
    first = make_frame(seed=0)
    second = make_frame(seed=1)
    pairs = [(first, np.zeros_like(ramp)), (first, ramp), (first, ramp[::-1]), (second, ramp[::-1])]
    smoother = TemporalSmoother()
    examples = [smoother.estimate_motion(RawRGBDPair.from_sources(*pair))[0] for pair in pairs]
    is_bottom_nearer = [example.depth[-1, 0] > example.depth[0, 0] for example in examples[1:]]
    assert is_bottom_nearer == [True, False, True]
