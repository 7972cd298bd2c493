"""D3Net's depth depurator unit."""

import numpy as np

from stenet_jax.models import d3net


def test_gate_selects_rgbd_map_only_below_threshold():
    rgbd_maps = np.full((3, 4, 4), 0.5)
    rgb_maps = np.zeros((3, 4, 4))
    depth_maps = rgbd_maps + np.array([0.149, 0.151, -0.151])[:, None, None]
    actual = d3net.depurate(rgbd_maps, rgb_maps, depth_maps, 0.15, True)
    np.testing.assert_array_equal(actual.mean((1, 2)), [0.5, 0, 0])
