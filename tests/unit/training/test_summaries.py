"""The superpixel summaries of a training run."""

import types

import jax
import numpy as np
import pytest

from stenet_jax.models.grid import Grid
from stenet_jax.training import summaries


def test_superpixel_collapse_is_logged_once(caplog):
    rows = []
    logger = summaries.SummaryLogger(types.SimpleNamespace(write=lambda step, row: rows.append(row)))
    cells = Grid(8, 8, 2).cells[None]
    maps = jax.device_put({"level1/rgb": cells // 8, "level1/depth": cells, "level1/grid": cells})
    for step in (20, 40):
        logger.log_step(step, {}, {"mask": np.zeros((1, 8, 8))}, maps, with_images=False)

    assert [row["superpixels/level1/rgb/effective"] for row in rows] == pytest.approx([2, 2])
    (message,) = caplog.messages
    assert "step 20" in message
    assert message.endswith("level1/rgb")
