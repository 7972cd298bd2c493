import cv2
import numpy as np

from stenet_jax.data.synthetic import tabletop
from tests.sample_inputs import make_square_scene


def draw_tabletop(seed):
    rgb, _, mask = make_square_scene(seed, size=128)
    return tabletop.draw_tabletop(np.random.default_rng(seed), lambda: (rgb, mask))


def test_objects_are_nearer_than_background_above_them():
    object_counts = []
    for seed in range(30):
        _, depth, mask = draw_tabletop(seed)
        is_top_edge = (mask[4:] > 0) & (mask[2:-2] > 0) & (mask[:-4] == 0)
        depth_differences = depth[4:][is_top_edge].astype(int) - depth[:-4][is_top_edge]
        assert np.sign(depth_differences).sum() > 0
        object_counts.append(cv2.connectedComponents(mask)[0] - 1)
    assert max(object_counts) > 1
