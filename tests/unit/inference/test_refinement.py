import cv2
import numpy as np
import pytest

from stenet_jax.inference import refinement
from stenet_jax.io import preprocess

SIZE = 100
CROP = np.s_[100:300, 200:400]


def run_mock_network(items):
    """Marks what is bright in the depth or, without depth, in the image."""
    for label, (rgb, depth) in items:
        yield label, {"saliency": np.float32(depth / 65535 if depth.any() else rgb[..., 0] / 255)}


def make_request(example):
    return refinement.Request(preprocess.resize_to_model_input(example, SIZE), example)


def draw_stars(centres, shape=(900, 1200), radius=70):
    mask = np.zeros(shape, np.uint8)
    angles = np.linspace(0, 2 * np.pi, 22, endpoint=False)
    outline = radius * np.resize([1, 0.7], (len(angles),))[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    for centre in centres:
        cv2.fillPoly(mask, [np.int32(outline + centre)], 255)
    return mask


def draw_discs(*discs, shape=(400, 600)):
    saliency = np.zeros(shape, np.float32)
    for centre, radius in discs:
        cv2.circle(saliency, centre, radius, 1, -1)
    return saliency


@pytest.mark.parametrize("centres", [[(300, 200)], [(60, 840)], [(150, 150), (1000, 700)]])
@pytest.mark.parametrize("uses_depth", [False, True])
def test_outline_is_finer_than_in_one_pass(centres, uses_depth):
    mask = draw_stars(centres)
    depth = mask[::2, ::2] * np.uint16(257) if uses_depth else None
    request = make_request(preprocess.Example("stars", np.dstack([mask * (not uses_depth)] * 3), depth))
    ((_, first_maps),) = run_mock_network([(None, request.inputs)])
    ((_, refined_maps),) = refinement.predict_refined(run_mock_network, [(None, request)])

    def count_errors(maps):
        return np.count_nonzero((preprocess.resize_map(maps["saliency"], mask.shape) > 0.5) != (mask > 0))

    assert refined_maps["saliency"].shape == mask.shape
    assert count_errors(refined_maps) < count_errors(first_maps) / 2


def test_results_keep_their_order_in_at_most_three_passes_each():
    rng = np.random.default_rng(0)
    masks = [draw_stars(rng.integers(20, 280, (count, 2)), (300, 300), radius=15) for count in (2, 0, 7, 1, 3)]
    input_shapes = []

    def record_inputs(items):
        for label, inputs in items:
            input_shapes.append(inputs[0].shape)
            yield from run_mock_network([(label, inputs)])

    requests = enumerate(make_request(preprocess.Example("", np.dstack([mask] * 3))) for mask in masks)
    for expected_index, (index, maps) in enumerate(refinement.predict_refined(record_inputs, requests)):
        assert index == expected_index
        assert np.sum((maps["saliency"] > 0.5) != (masks[index] > 0)) <= 0.25 * np.sum(masks[index] > 0)
        assert len(input_shapes) in (2, 3)
        assert set(input_shapes) == {(SIZE, SIZE, 3)}
        input_shapes.clear()
    assert index == len(masks) - 1


@pytest.mark.parametrize("distance", [4, 8, 40])
def test_crop_adds_no_subject(distance):
    subject = (280, 200), 30
    saliency = draw_discs(subject)
    crop_map = cv2.resize(draw_discs(subject, ((320 + distance, 200), 10))[CROP], (200, 200))
    refinement.blend_crop(saliency, CROP, crop_map)
    np.testing.assert_array_equal(saliency > 0.5, draw_discs(subject) > 0.5)


def test_crop_moves_outline_in_both_directions():
    for radius in (26, 34):
        saliency = draw_discs(((280, 200), 30))
        expected = draw_discs(((280, 200), radius))
        refinement.blend_crop(saliency, CROP, expected[CROP])
        np.testing.assert_array_equal(saliency > 0.5, expected > 0.5)


def test_crop_leaves_no_seam_and_reaches_image_edge():
    saliency = np.full((400, 600), 0.4, np.float32)
    refinement.blend_crop(saliency, np.s_[0:200, 200:400], np.zeros((SIZE, SIZE), np.float32))
    assert max(np.abs(np.diff(saliency, axis=axis)).max() for axis in (0, 1)) < 0.03
    assert saliency[0, 300] == saliency[100, 300] < 0.2
