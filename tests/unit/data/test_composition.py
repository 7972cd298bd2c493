import cv2
import numpy as np
import pytest

from stenet_jax.data.synthetic import composition, depth_synthesis

SIZE = 96
BACKGROUND = (0, 90, 0)
RED = (255, 0, 0)
BLUE = (0, 0, 255)


def make_disc_example(colour, centre=(40, 50), radius=14):
    mask = cv2.circle(np.zeros((SIZE, SIZE), np.uint8), centre, radius, 255, -1)
    return np.where(mask[..., None], np.uint8(colour), np.uint8(BACKGROUND)), mask


def compose_scenes(has_depth, count=100):
    source = make_disc_example(RED)
    other = make_disc_example(BLUE, centre=(60, 30), radius=20)
    return [
        composition.paste_distractors(np.random.default_rng(seed), source, lambda: other, has_depth)
        for seed in range(count)
    ]


def compute_nearness(depth, is_visible):
    is_inside = cv2.erode(is_visible.view(np.uint8), np.ones((3, 3))) > 0
    return np.median(depth[is_inside]) if is_inside.sum() > 30 else None


def synthesise_scene_depth(seed, scene):
    fields = {"contrast": scene.contrast, "behind_masks": scene.behind, "front_masks": scene.in_front}
    return depth_synthesis.synthesise_depth(np.random.default_rng(seed), scene.rgb, scene.mask, exact=True, **fields)


@pytest.mark.parametrize("has_depth", [True, False])
def test_masks_of_scene_cover_exactly_the_objects_in_its_image(has_depth):
    for scene in compose_scenes(has_depth):
        coverage = np.maximum.reduce([scene.mask, *scene.behind, *scene.in_front])
        assert (scene.rgb[coverage == 0] == BACKGROUND).all()
        assert scene.rgb[coverage == 255][:, 1].max() < BACKGROUND[1] / 2
        assert scene.mask.any()
        for front_mask in scene.in_front:
            assert not scene.mask[front_mask == 255].any()


def test_pasted_objects_are_both_salient_and_not():
    original_mask = make_disc_example(RED)[1] > 0
    scenes = compose_scenes(has_depth=True)
    has_pasted_subject = [scene.mask[~original_mask].any() for scene in scenes]
    is_original_salient = [scene.mask[original_mask].all() for scene in scenes]
    assert 0.35 < np.mean(has_pasted_subject) < 0.7
    assert 0.4 < np.mean(is_original_salient) < 0.8


def test_distractors_are_small_without_depth():
    subject_area = make_disc_example(RED)[1].sum()
    for scene in compose_scenes(has_depth=False):
        assert max(mask.sum() for mask in scene.behind) < subject_area / 5


def test_depth_orders_distractors_subjects_and_occluders():
    behind_results = []
    front_results = []
    for seed, scene in enumerate(compose_scenes(has_depth=True, count=200)):
        _, mask, behind, in_front, *_ = scene
        depth = synthesise_scene_depth(seed, scene)
        subject = compute_nearness(depth, mask > 127)
        is_uncovered = np.maximum.reduce([mask, *in_front]) == 0
        distractors = [compute_nearness(depth, (x > 127) & is_uncovered) for x in behind]
        behind_results += [x < subject for x in distractors if x is not None]
        front_results += [compute_nearness(depth, x > 127) > subject for x in in_front]
    # A sensor's hole or a support surface can hide an object.
    assert np.mean(behind_results) > 0.9
    assert np.mean(front_results) > 0.9


def test_salient_companion_is_farther_than_subject():
    results = []
    for seed, scene in enumerate(compose_scenes(has_depth=True, count=200)):
        depth = synthesise_scene_depth(seed, scene)
        is_salient = scene.mask > 127
        companion = compute_nearness(depth, is_salient & (scene.contrast < 1))
        subject = compute_nearness(depth, is_salient & (scene.contrast == 1))
        if companion is not None and subject is not None:
            results.append(companion < subject)
    assert len(results) > 40
    assert np.mean(results) > 0.8


def test_zoom_out_shows_one_smaller_subject():
    source = make_disc_example(RED)
    for seed in range(30):
        rgb, mask = composition.zoom_out(np.random.default_rng(seed), source)
        assert 0.1 < mask.sum() / source[1].sum() < 0.6
        np.testing.assert_allclose(rgb[..., 0], mask, atol=2)


def test_zoom_out_keeps_truncated_subject_at_its_edges():
    source = make_disc_example(RED, centre=(0, SIZE))
    for seed in range(10):
        _, mask = composition.zoom_out(np.random.default_rng(seed), source)
        assert mask[-1, 0] == 255


def test_structures_follow_background_regions_and_exclude_subject():
    rgb, mask = make_disc_example(RED)
    rgb[10:40, 65:90] = BLUE
    is_structure = rgb[..., 2] == 255
    samples = [composition.sample_structures(np.random.default_rng(seed), rgb, mask) for seed in range(10)]
    masks = [x for structures in samples for x in structures.near_masks]
    assert max(((x > 127) & is_structure).sum() / ((x > 127) | is_structure).sum() for x in masks) > 0.8
    assert not np.any([x[mask > 0] for x in masks])


def test_backdrop_is_region_at_top_and_farther_than_ground():
    rgb, mask = make_disc_example(RED, centre=(48, 70))
    rgb[:40] = BLUE
    is_sky = rgb[..., 2] == 255
    results = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        structures = composition.sample_structures(rng, rgb, mask)
        if structures.backdrop_mask is not None:
            assert np.mean((structures.backdrop_mask > 127) == is_sky) > 0.95
            depth = depth_synthesis.synthesise_depth(rng, rgb, mask, exact=True, structures=structures)
            results.append(np.median(depth[43:46]) - np.median(depth[32:35]))
    assert 10 < len(results) < 30
    assert np.median(results) > 65535 / 4


def test_plateau_contains_subject_and_sometimes_a_neighbouring_region():
    rgb, mask = make_disc_example(RED)
    rgb[60:85, 20:60][mask[60:85, 20:60] == 0] = BLUE
    is_pedestal = rgb[..., 2] == 255
    samples = [composition.sample_structures(np.random.default_rng(seed), rgb, mask) for seed in range(60)]
    plateaus = [x.plateau_mask > 127 for x in samples if x.plateau_mask is not None]
    assert 20 < len(plateaus) < 40
    assert all(x[mask > 0].all() for x in plateaus)
    is_group = is_pedestal | (mask > 0)
    ious = [(x & is_group).sum() / (x | is_group).sum() for x in plateaus]
    assert max(ious) > 0.8  # The segmentation adds a margin of one pixel, which gives 0.88.


def test_plateau_has_larger_step_in_depth_than_faint_subject():
    rgb, mask = make_disc_example(RED, centre=(48, 48), radius=10)
    discs = {radius: make_disc_example(RED, centre=(48, 48), radius=radius)[1] for radius in (7, 14, 26, 30, 36)}
    structures = depth_synthesis.Structures(plateau_mask=discs[30])
    results = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        depth = depth_synthesis.synthesise_depth(rng, rgb, mask, exact=True, contrast=0.1, structures=structures)
        subject, plateau, outside = (
            np.median(depth[x]) for x in (discs[7] > 0, discs[26] > discs[14], discs[36] > discs[30])
        )
        results.append(plateau - outside > 2 * abs(subject - plateau))
    assert np.mean(results) > 0.8
