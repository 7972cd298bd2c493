import dataclasses

import cv2
import numpy as np
import pytest

from stenet_jax.data.augmentation import Augmentation
from tests.sample_inputs import NO_AUGMENTATION, make_square_scene


def make_flat_example(size):
    """Returns a black image, a constant depth of 1000 and an empty mask."""
    shape = (size, size)
    return np.zeros((*shape, 3), np.uint8), np.full(shape, 1000, np.uint16), np.zeros(shape, np.uint8)


def augment_with_seeds(augment, example, seed_count, other_example=None):
    return [augment(np.random.default_rng(seed), example, lambda: other_example) for seed in range(seed_count)]


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_affine_transform_is_shared_by_all_images_and_pads_depth_as_far():
    square = np.zeros((64, 64), np.uint8)
    square[10:30, 20:50] = 255
    example = np.dstack([square] * 3), np.maximum(square * np.uint16(257), 20000), square
    results = augment_with_seeds(Augmentation(invert_depth=0), example, seed_count=20)
    for rgb, depth, mask in results:
        assert rgb[mask == 255].min() > rgb[mask == 0].max()
        assert depth[mask == 255].min() > depth[mask == 0].max()
    padded_count = sum(depth.min() == 0 for _, depth, _ in results)
    assert padded_count > 15


def test_inverted_depth_is_padded_as_far():
    _, depth, _ = Augmentation(invert_depth=1)(np.random.default_rng(0), make_flat_example(32), None)
    assert depth.min() == 0
    assert depth.max() == 65535 - 1000


def test_depth_is_inverted_and_dropped_with_configured_probabilities():
    results = augment_with_seeds(Augmentation(drop_depth=0.2), make_flat_example(8), seed_count=2000)
    centre_values = np.array([depth[4, 4] for _, depth, _ in results])
    assert np.mean(centre_values == 0) == pytest.approx(0.2, abs=0.025)
    assert np.mean(centre_values > 60000) == pytest.approx(0.8 * 0.15, abs=0.025)


@pytest.mark.parametrize("size", [1, 5, 16, 48])
@pytest.mark.parametrize("mask_value", [0, 255])
def test_augmentation_accepts_any_size_and_uniform_mask(size, mask_value):
    example = np.zeros((size, size, 3), np.uint8), None, np.full((size, size), mask_value, np.uint8)
    augment = Augmentation(
        spoil_depth=0.3, spoil_photo=0.5, empty=0.3, tabletop=0.3, exact_depth=0.5, coarsen_depth=0.5
    )
    augment = dataclasses.replace(augment, drop_depth=0.2, distractors=0.7, structures=0.5, zoom_out=0.5, zoom_in=0.5)
    augment = dataclasses.replace(augment, faint_depth=0.3)
    for result in augment_with_seeds(augment, example, seed_count=60, other_example=example):
        assert [image.dtype for image in result] == [np.uint8, np.uint16, np.uint8]
        assert [image.shape[:2] for image in result] == [(size, size)] * 3


def test_zoom_in_enlarges_subject_in_image_depth_and_mask():
    mask = np.zeros((64, 64), np.uint8)
    mask[8:20, 40:52] = 255
    example = np.dstack([mask] * 3), 9000 + 40 * mask.astype(np.uint16), mask
    augment = dataclasses.replace(NO_AUGMENTATION, zoom_in=1)
    rgb, depth, zoomed_mask = augment(np.random.default_rng(0), example, None)
    assert zoomed_mask.mean() > 8 * mask.mean()
    np.testing.assert_allclose(rgb[..., 0], zoomed_mask, atol=1)
    np.testing.assert_allclose(depth / 257, zoomed_mask, atol=1)


def test_measured_depth_gets_no_distractors_or_zoom_out():
    example = make_square_scene(seed=0, size=32)
    augment = dataclasses.replace(NO_AUGMENTATION, distractors=1, structures=1, zoom_out=1)
    for actual, expected in zip(augment(np.random.default_rng(0), example, None), example, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_empty_scene_contains_no_object_pixels():
    object_region = np.s_[20:50, 25:60]
    source_rgb = np.full((64, 64, 3), 100, np.uint8)
    source_rgb[object_region] = (255, 0, 255)
    source_mask = np.zeros((64, 64), np.uint8)
    source_mask[object_region] = 255
    augment = dataclasses.replace(NO_AUGMENTATION, empty=1)
    for rgb, _, mask in augment_with_seeds(augment, (source_rgb, None, source_mask), seed_count=40):
        assert not mask.any()
        assert (rgb[..., 0].astype(int) - rgb[..., 1]).max() < 100


def test_at_most_one_modality_is_corrupted_with_configured_probabilities():
    example = make_square_scene(seed=0, size=32)
    other_example = make_square_scene(seed=1, size=32)
    augment = dataclasses.replace(NO_AUGMENTATION, drop_depth=0.2, spoil_depth=0.25, spoil_photo=0.5)
    corruptions = []
    for rgb, depth, mask in augment_with_seeds(augment, example, seed_count=1500, other_example=other_example):
        np.testing.assert_array_equal(mask, example[2])
        is_depth_dropped = not depth.any()
        is_depth_swapped = np.array_equal(depth, other_example[1])
        is_rgb_corrupted = not np.array_equal(rgb, example[0])
        corruptions.append([is_depth_dropped, is_depth_swapped, is_rgb_corrupted])
    assert np.sum(corruptions, axis=1).max() == 1
    assert np.mean(corruptions, axis=0) == pytest.approx([0.2, 0.8 * 0.25, 0.6 * 0.5], abs=0.035)


def test_darkened_image_keeps_mask_only_if_scene_is_visible():
    example = make_square_scene(seed=0)
    source_rgb, _, source_mask = example
    augment = dataclasses.replace(NO_AUGMENTATION, drop_depth=1, dim_photo=1)
    results = augment_with_seeds(augment, example, seed_count=300)
    for rgb, _, mask in results:
        correlation = compute_correlation(cv2.blur(np.float64(rgb), (4, 4)), cv2.blur(source_rgb, (4, 4)))
        expected = source_mask if correlation > 0.2 else np.zeros_like(source_mask)
        np.testing.assert_array_equal(mask, expected)
    assert np.mean([mask.any() for _, _, mask in results]) == pytest.approx(0.75, abs=0.06)


def test_low_light_noise_has_fine_and_coarse_grain():
    black_example = [np.zeros_like(image) for image in make_square_scene(seed=0)]
    augment = dataclasses.replace(NO_AUGMENTATION, drop_depth=1, dim_photo=1)
    results = augment_with_seeds(augment, black_example, seed_count=40)
    neighbour_correlations = [compute_correlation(rgb[1:], rgb[:-1]) for rgb, _, _ in results]
    assert abs(np.quantile(neighbour_correlations, 0.2)) < 0.05
    assert np.quantile(neighbour_correlations, 0.8) > 0.5


def test_faint_depth_often_hides_subject_and_changes_only_contrast_of_image():
    source_rgb, source_depth, source_mask = make_square_scene(seed=0)
    other_example = make_square_scene(seed=1)
    inner_boundary = source_mask > cv2.erode(source_mask, np.ones((7, 7)))
    outer_boundary = cv2.dilate(source_mask, np.ones((7, 7))) > source_mask

    def measure_hidden_fraction(results):
        steps = [depth[inner_boundary].mean() - depth[outer_boundary].mean() for _, depth, _ in results]
        return np.mean(np.array(steps) < 65535 / 10)

    plain = dataclasses.replace(NO_AUGMENTATION, exact_depth=1, spoil_photo=1, structures=1)
    faint = dataclasses.replace(plain, faint_depth=1)
    plain_results = augment_with_seeds(plain, (source_rgb, None, source_mask), 40, other_example)
    faint_results = augment_with_seeds(faint, (source_rgb, None, source_mask), 40, other_example)
    assert measure_hidden_fraction(faint_results) > 0.25
    assert measure_hidden_fraction(plain_results) < 0.1
    for rgb, _, _ in faint_results:
        assert np.corrcoef(rgb.ravel(), source_rgb.ravel())[0, 1] > 0.999
    contrasts = np.array([rgb.std() / source_rgb.std() for rgb, _, _ in faint_results])
    assert 0.15 < np.mean(contrasts < 0.61) < 0.55
    assert np.mean(contrasts == 1) > 0.45

    _, depth, _ = faint(np.random.default_rng(0), (source_rgb, source_depth, source_mask), None)
    np.testing.assert_array_equal(depth, source_depth)
