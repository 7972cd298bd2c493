"""The superpixel metrics."""

import numpy as np
import pytest

from stenet_jax.metrics import superpixels


def test_superpixel_metrics_match_manual_count():
    labels = np.array([[0, 0, 5, 5], [0, 0, 2, 9]])
    mask = np.zeros((4, 8), np.uint8)
    mask[:, :3] = 255  # Three quarters of superpixel 0.
    mask[0, 4] = 255  # One eighth of superpixel 5.
    maps = {"saliency": mask, "level1/rgb": labels, "level1/picked": labels > 0}

    assert superpixels.compute_superpixel_metrics(maps, mask) == {
        "level1/rgb/reach": pytest.approx(12 / 17),
        "level1/rgb/effective": pytest.approx(2**1.75),
        "level1/coverage": 0.5,
    }
