import cv2
import numpy as np

from stenet_jax.data.synthetic import depth_synthesis
from stenet_jax.io.depth import normalise_depth
from tests.sample_inputs import make_square_scene


def test_object_is_nearer_but_not_separable_by_threshold():
    depth_contrasts = []
    best_ious = []
    for seed in range(60):
        rgb, _, mask = make_square_scene(seed)
        _, _, distractor_mask = make_square_scene(seed + 1)
        depth = depth_synthesis.synthesise_depth(np.random.default_rng(seed), rgb, mask, [distractor_mask])
        assert depth.dtype == np.uint16
        assert depth.shape == mask.shape
        is_object = mask > 0
        depth_contrasts.append(depth[is_object].mean() - depth[~is_object].mean())
        thresholded = depth > np.linspace(0, 65535, 32)[:, None, None]
        ious = (thresholded & is_object).sum((1, 2)) / (thresholded | is_object).sum((1, 2))
        best_ious.append(ious.max())
    assert np.mean(np.array(depth_contrasts) > 0) > 0.9
    assert np.median(best_ious) < 0.85


def test_synthetic_depth_has_holes_before_normalisation(monkeypatch):
    has_holes = []

    def record_holes(raw_depth, polarity):
        has_holes.append((raw_depth == 0).any())
        return normalise_depth(raw_depth, polarity)

    monkeypatch.setattr("stenet_jax.io.depth.normalise_depth", record_holes)
    for seed in range(40):
        rgb, _, mask = make_square_scene(seed)
        depth_synthesis.synthesise_depth(np.random.default_rng(seed), rgb, mask)
    assert 0.25 < np.mean(has_holes) < 0.75


def test_exact_depth_is_discontinuous_at_mask_boundary():
    def measure_boundary_contrast(seed, exact):
        rgb, _, mask = make_square_scene(seed, size=160)
        depth = depth_synthesis.synthesise_depth(np.random.default_rng(seed), rgb, mask, exact=exact)
        inner_boundary = mask > cv2.erode(mask, None)
        outer_boundary = cv2.dilate(mask, None) > mask
        return (depth[inner_boundary].mean() - depth[outer_boundary].mean()) / 65535

    exact_contrast = np.mean([measure_boundary_contrast(seed, exact=True) for seed in range(20)])
    inexact_contrast = np.mean([measure_boundary_contrast(seed, exact=False) for seed in range(20)])
    assert exact_contrast > 2 * inexact_contrast > 0


def test_quantised_depth_has_few_levels_and_small_error():
    ramp = np.tile(np.linspace(0, 65535, 600).astype(np.uint16), (600, 1))
    for seed in range(10):
        quantised = depth_synthesis.quantise_depth(np.random.default_rng(seed), ramp)
        assert len(np.unique(quantised)) < 520
        assert np.abs(quantised.astype(int) - ramp).max() < 65535 / 16
