"""Plots of the cost sweeps of `stenet study`."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from stenet_jax.utils import plotting

# {CSV column: (panel title, factor that converts to the title's unit)}
QUANTITIES = {
    "total_macs": ("GMAC, attention included", 1e-9),
    "forward_bytes": ("forward memory, MiB", 2**-20),
    "backward_bytes": ("forward and backward memory, MiB", 2**-20),
    "forward_ms": ("forward, ms", 1),
    "backward_ms": ("forward and backward, ms", 1),
    "forward_traffic_bytes": ("forward, planned traffic, MB", 1e-6),
    "backward_traffic_bytes": ("both passes, planned traffic, MB", 1e-6),
}


def plot_sweep(sweep_name: str, rows: Sequence[dict[str, Any]], label_column: str, labels: Sequence[str]) -> Figure:
    """Plots a log-log panel for each quantity in `rows`. It has a line for each of `labels`, in `label_column`."""
    varied_field = sweep_name.split()[0]
    columns = [column for column in QUANTITIES if column in rows[0]]
    ticks = sorted({row[varied_field] for row in rows})
    figure, axes = plotting.create_subplots(1, len(columns), width=3.1)
    legend_lines = {}
    for axis, column in zip(axes[0], columns, strict=True):
        title, unit_factor = QUANTITIES[column]
        for index, label in enumerate(labels):
            if measured_rows := [row for row in rows if row[label_column] == label and row[column]]:
                style = plotting.get_line_style(index)
                sizes = [row[varied_field] for row in measured_rows]
                values = [row[column] * unit_factor for row in measured_rows]
                (legend_lines[label],) = axis.loglog(sizes, values, marker=".", **style)
                if f"{column}_low" in rows[0]:
                    bounds = ([row[f"{column}_{bound}"] for row in measured_rows] for bound in ("low", "high"))
                    axis.fill_between(sizes, *bounds, color=style["color"], alpha=0.2, linewidth=0)
        axis.set_xlabel(sweep_name)
        axis.set_title(title, fontsize=10)
        axis.set_xticks(ticks, [str(tick) for tick in ticks])
        axis.set_xticks([], minor=True)
        axis.grid(alpha=0.3)
    plotting.add_legend(figure, legend_lines)
    return figure
