import itertools

import numpy as np
import pytest
from scipy import ndimage

from stenet_jax import metrics
from tests.unit.metrics.edge_cases import MAP_KINDS, MASK_KINDS, make_map, make_mask

BAND_WIDTHS_BY_SHAPE = {(9, 3): 1, (45, 331): 2, (480, 640): 4}


def compute_boundary_band(foreground, width):
    distances = ndimage.distance_transform_cdt(np.pad(foreground, 1), "chessboard")[1:-1, 1:-1]
    return foreground & (distances <= width)


@pytest.mark.parametrize("mask_kind", MASK_KINDS)
def test_boundary_iou_matches_distance_transform_definition(mask_kind):
    rng = np.random.default_rng(MASK_KINDS.index(mask_kind))
    for map_kind, (shape, width) in itertools.product(MAP_KINDS, BAND_WIDTHS_BY_SHAPE.items()):
        mask = make_mask(mask_kind, shape, rng)
        prediction = make_map(map_kind, mask, rng)
        normalised = (prediction - prediction.min()) / np.ptp(prediction) if np.ptp(prediction) else prediction / 255
        prediction_band = compute_boundary_band(normalised >= 0.5, width)
        mask_band = compute_boundary_band(mask > 128, width)
        union_area = (prediction_band | mask_band).sum()
        expected = (prediction_band & mask_band).sum() / union_area if union_area else 1
        assert metrics.score(prediction, mask)["boundary_iou"] == expected
