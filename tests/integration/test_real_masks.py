"""The masks of the public datasets pass the label checks."""

import cv2
import numpy as np

from stenet_jax.io import masks


def test_real_masks_keep_their_values(real_data):
    paths = [*real_data.glob("duts/mask/*"), *real_data.glob("*/*/GT/*"), *real_data.glob("triples/*/gt1/*")]
    assert len(paths) > 4000
    for path in paths:
        expected = cv2.imread(str(path)).max(2)
        np.testing.assert_array_equal(masks.read_soft_mask(path).pixels, expected)
