"""The figures of a report: metric curves and grids of example images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from stenet_jax import metrics
from stenet_jax.evaluation.report.sections import Section
from stenet_jax.evaluation.report.thumbnails import fit_shape
from stenet_jax.io import preprocess
from stenet_jax.utils import plotting
from stenet_jax.utils.text import sanitise_text

PANEL_SIZE = 400  # the longer side, in pixels
# The curves of all methods fall steeply at the outermost thresholds, which therefore do not set the axis limits.
ZOOMED_THRESHOLDS = slice(3, 253)
MAX_DATASETS_PER_ROW = 4


class GridRow(NamedTuple):
    section: Section
    image_name: str
    label: str


def plot_curves(sections: Sequence[Section]) -> Figure:
    """Plots precision against recall, above the F-measure against the threshold, for each dataset."""
    methods = list(dict.fromkeys(method for section in sections for method in section.metrics_by_method))
    block_count = math.ceil(len(sections) / MAX_DATASETS_PER_ROW)
    column_count = math.ceil(len(sections) / block_count)
    figure, axes = plotting.create_subplots(2 * block_count, column_count, width=3.4 + 1.4 / column_count, height=3)
    axis_pairs = axes.reshape(block_count, 2, column_count).swapaxes(1, 2).reshape(-1, 2)
    legend_lines = {}
    for section, (precision_axis, f_axis) in zip(sections, axis_pairs, strict=False):
        totals = {method: result.total for method, result in section.metrics_by_method.items()}
        for method, total in totals.items():
            style = plotting.get_line_style(methods.index(method))
            (legend_lines[method],) = precision_axis.plot(*map(total.get_curve, ("recall", "precision")), **style)
            f_axis.plot(total.get_curve("f"), **style)
        limits = {name: compute_limits([x.get_curve(name) for x in totals.values()]) for name in metrics.CURVES}
        precision_axis.set(xlabel="recall", ylabel="precision", xlim=limits["recall"], ylim=limits["precision"])
        f_axis.set(xlabel="threshold", ylabel="F", xlim=(0, 255), ylim=limits["f"])
        precision_axis.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
        for axis in (precision_axis, f_axis):
            axis.set_title(sanitise_text(section.title), **plotting.LITERAL_TEXT)
            axis.grid(alpha=0.3)
    for axis in axis_pairs[len(sections) :].flat:
        axis.remove()
    plotting.add_legend(figure, legend_lines)
    return figure


def compute_limits(curves: Sequence[np.ndarray]) -> tuple[float, float]:
    """Returns the axis limits that show `curves` at all but the outermost thresholds."""
    values = np.array(curves)[:, ZOOMED_THRESHOLDS]
    margin = max(0.08 * np.ptp(values), 0.005)
    return max(values.min() - margin, -0.005), min(values.max() + margin, 1.005)


def select_examples(section: Section, count: int, worst_of_method: str | None = None) -> list[GridRow]:
    """Returns the images with the lowest S-measure for `worst_of_method`, or else evenly spaced ones."""
    results = section.metrics_by_method
    if worst_of_method in results:
        result = results[worst_of_method]
        s_measures = result.image_scores[:, metrics.KEYS.index("s")]
        return [
            GridRow(section, result.names[index], f"{result.names[index]}\nS {s_measures[index]:.3f}")
            for index in np.argsort(s_measures)[:count]
        ]
    names = next(iter(results.values())).names
    indices = np.unique(np.linspace(0, len(names) - 1, count).astype(int))
    return [GridRow(section, names[index], names[index]) for index in indices]


def plot_examples(rows: Sequence[GridRow]) -> Figure:
    """Plots the RGB image, depth map, mask and each method's saliency map, as in the STENet paper's Fig. 6."""
    roles = list(dict.fromkeys(role for row in rows for role in row.section.scorer.ground_truth.input_roles))
    methods = list(dict.fromkeys(method for row in rows for method in row.section.metrics_by_method))
    panel_rows = []
    for section, name, _ in rows:
        reference = section.scorer.ground_truth.read_reference(name, with_inputs=True)
        panels = [*map(reference.inputs.get, roles), metrics.binarise_mask(reference.mask)]
        panels += [section.scorer.read_map(method, name) for method in methods]
        shape = fit_shape(reference.mask.shape, PANEL_SIZE)
        panel_rows.append([None if panel is None else preprocess.resize_image(panel, shape) for panel in panels])
    return plotting.plot_image_grid(panel_rows, [*roles, "mask", *methods], [row.label for row in rows])
