"""`find_objects` and `ObjectTracker` on rendered scenes with known geometry."""

import json

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from stenet_jax import InputError, ObjectTracker, find_objects
from tests.rendered_scenes import INTRINSICS, cast_box, cast_sphere, compose_scene


@pytest.fixture(scope="module")
def scene():
    """A sphere that hides part of a box behind it, and a box that stands on the floor."""
    return compose_scene(
        cast_sphere((-0.15, -0.05, 1.0), 0.15),
        cast_box((-0.02, -0.1, 1.7), (0.4, 0.3, 0.2)),
        cast_box((0.45, 0.2, 1.2), (0.16, 0.2, 0.2)),
    )


def assert_has_true_geometry(found, expected_points):
    np.testing.assert_allclose(found.centroid, expected_points.mean(0), atol=0.01)
    expected_extent = np.ptp(expected_points, axis=0)
    is_solid = expected_extent > 0.02  # A face that is seen head-on has no depth but the noise.
    np.testing.assert_allclose(np.array(found.extent)[is_solid], expected_extent[is_solid], rtol=0.05)
    assert (KDTree(expected_points).query(found.points)[0] > 0.02).mean() < 0.001


@pytest.mark.parametrize("overshoot", [0, 3])
def test_objects_are_separate_and_have_true_geometry(scene, overshoot):
    saliency = scene.make_saliency(overshoot)
    objects = find_objects(saliency, scene.sense_depth(), INTRINSICS)
    assert [x.id for x in objects] == [1, 2, 3]
    assert len(find_objects(saliency)) == 2  # The first two shapes touch in the image.
    assert sum(x.area for x in objects) == np.count_nonzero(saliency > 0.5)
    for found in objects:
        label = np.bincount(scene.labels[found.pixels[:, 1], found.pixels[:, 0]]).argmax()
        assert_has_true_geometry(found, scene.get_points(label))
        x, y, width, height = cv2.boundingRect(np.uint8(scene.labels == label))
        np.testing.assert_allclose(found.box, (x, y, x + width, y + height), atol=overshoot + 4)
        assert 0.95 < found.confidence <= 1


def test_objects_with_overlapping_depth_ranges_are_separate_and_holes_do_not_split():
    rows = np.arange(480)[:, None]
    depth = np.float32(np.where(np.arange(640) < 320, 1.0, 1.3) + rows / 1000)  # Two parallel slopes.
    depth[200:260] = 0
    saliency = np.zeros((480, 640))
    saliency[60:420, 200:440] = 1
    objects = find_objects(saliency, np.where(saliency, depth, 3), INTRINSICS)
    np.testing.assert_allclose(sorted(x.box for x in objects), [(200, 60, 320, 420), (320, 60, 440, 420)], atol=2)


def test_thin_parts_are_kept():
    ball = cast_sphere((0, 0, 1.0), 0.1)
    antenna = cast_box((0, -0.2, 1.0), (0.004, 0.3, 0.004))
    scene = compose_scene(np.minimum(ball, antenna))
    depth = np.float32(scene.distances)
    (found,) = find_objects(scene.make_saliency(), depth, INTRINSICS)
    assert_has_true_geometry(found, scene.get_points(1))
    assert np.count_nonzero(found.points[:, 1] < -0.11) > 0.9 * np.count_nonzero(scene.get_points(1)[:, 1] < -0.11)


def test_poster_keeps_its_edge():
    scene = compose_scene(cast_box((0, -0.5, 3.0), (0.8, 0.6, 0.002)))
    (found,) = find_objects(scene.make_saliency(0), scene.sense_depth(), INTRINSICS)
    assert_has_true_geometry(found, scene.get_points(1))


def test_specks_are_not_objects(scene):
    saliency = scene.make_saliency()
    saliency[10:20, 10:20] = 1
    saliency[10:32, 100:122] = 0.6
    assert len(find_objects(saliency, scene.sense_depth())) == 3
    assert find_objects(np.zeros((4, 6)), np.ones((4, 6)), (5, 5, 3, 2)) == []


def test_units_sizes_and_forms_of_intrinsics_give_same_metres(scene, tmp_path):
    saliency = scene.make_saliency()
    depth = scene.sense_depth()
    large_saliency = cv2.resize(saliency, None, fx=2, fy=2)
    matrix = np.array([[1050, 0, 639.5], [0, 1050, 479.5], [0, 0, 1]])
    stored = {"width": 1280, "height": 960, "intrinsic_matrix": matrix.T.ravel().tolist()}
    (tmp_path / "camera.json").write_text(json.dumps(stored))
    expected = [x.centroid for x in find_objects(saliency, depth, INTRINSICS)]
    for objects in (
        find_objects(saliency, depth / 1000, "525,525, 319.5,239.5"),
        find_objects(saliency, 5 * depth, INTRINSICS, depth_scale=0.0002),
        find_objects(saliency, np.where(depth, depth, np.uint16(65535)), tmp_path / "camera.json"),
        find_objects(large_saliency, depth, INTRINSICS),
        find_objects(large_saliency, depth, matrix),
    ):
        np.testing.assert_allclose([x.centroid for x in objects], expected, atol=0.002)


@pytest.mark.parametrize(
    ("encode_depth", "reason"),
    [
        (lambda z: np.float32(1 / z), "disparity"),
        (lambda z: np.uint16(2000 / z), "disparity"),
        (lambda z: np.uint8(80 * z), "8 bits"),
        (lambda z: np.float32(z / z.max()), "normalised"),
        (lambda z: np.uint16(65535 * (z / z.max())), "normalised"),
        (lambda z: np.float32(1000 * z), "implausible distance in metres"),
        (lambda z: np.zeros_like(z), "no valid pixel"),
    ],
)
def test_depth_without_metres_gives_nulls_and_one_reason(scene, caplog, encode_depth, reason):
    tracker = ObjectTracker(INTRINSICS)
    for _ in range(2):
        objects = tracker.find_objects(scene.make_saliency(), encode_depth(scene.distances))
    assert len(objects) == (2 if reason == "no valid pixel" else 3)
    assert all(x.centroid is None and x.extent is None and not len(x.points) for x in objects)
    assert [reason in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "intrinsics", [(525, 525, 320), "525;525;320;240", (0.8, 1.1, 0.5, 0.5), (1400, 1400, 960, 720)]
)
def test_invalid_intrinsics_are_rejected(scene, intrinsics):
    with pytest.raises(InputError, match="intrinsics"):
        find_objects(scene.make_saliency(), scene.sense_depth(), intrinsics)


def test_objects_keep_ids_through_fast_motion_absence_and_change_of_order():
    tracker = ObjectTracker()
    ids_by_row = {}
    for frame in range(14):
        saliency = np.zeros((240, 640), np.float32)
        saliency[20:50, 35 * frame : 35 * frame + 30] = 1  # It moves by more than its width.
        if frame not in (5, 6, 7):
            saliency[100 : 110 + 6 * frame, 300:330] = 1  # It grows from the smallest to the largest.
        if frame > 9:
            saliency[210:235, 20:50] = 1
        for found in tracker.find_objects(saliency):
            ids_by_row.setdefault(found.box[1], set()).add(found.id)
    assert ids_by_row == {20: {1}, 100: {2}, 210: {3}}
