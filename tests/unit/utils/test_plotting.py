"""Rendering of figures."""

from stenet_jax.utils import plotting
from tests import helpers


def test_empty_axes_have_no_coloured_pixels(tmp_path):
    path = tmp_path / "empty.png"
    figure, _ = plotting.create_subplots(1, 2)
    path.write_bytes(plotting.render_figure(figure, path))
    assert helpers.measure_panel_colour(path, 2) == [0, 0]
