"""Creates Matplotlib figures without a GUI backend or global state."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from stenet_jax.errors import InputError
from stenet_jax.utils.files import Path
from stenet_jax.utils.text import sanitise_text

LITERAL_TEXT: dict[str, Any] = {"parse_math": False}  # In a file name, $ does not start a formula.
FIGURE_SUFFIXES = (".png", ".pdf")
RENDERING_PARAMETERS: Any = {
    "pdf.fonttype": 42,  # Publishers reject the default, Type 3 fonts.
    "axes.formatter.min_exponent": 6,  # Logarithmic axes show 20, not 2 x 10^1.
}
LINE_STYLES = ("-", "--", ":", "-.")
BOUNDARY_COLOUR = np.array([255, 230, 0], np.uint8)


def create_subplots(rows: int, columns: int, width: float = 3.8, height: float = 3.2) -> tuple[Figure, np.ndarray]:
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def get_line_style(index: int) -> dict[str, Any]:
    return {"color": matplotlib.colormaps["tab10"](index % 10), "linestyle": LINE_STYLES[index // 10 % 4]}


def add_legend(figure: Figure, lines: dict[str, Any]) -> None:
    labels = [sanitise_text(label) for label in lines]
    legend = figure.legend(lines.values(), labels, loc="outside right upper", frameon=False)
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)


def plot_image_grid(
    rows: Sequence[Sequence[np.ndarray | None]], titles: Sequence[str], labels: Sequence[str] = (), width: float = 2
) -> Figure:
    """Returns a grid of images. Greyscale images are shown in the range of their dtype, or in [0, 1] for floats."""
    aspect_ratios = [min(max(image.shape[0] / image.shape[1] for image in row if image is not None), 2) for row in rows]
    figure = Figure((width * len(titles), width * sum(aspect_ratios) + 0.3), layout="constrained")
    axes = figure.subplots(len(rows), len(titles), squeeze=False, height_ratios=aspect_ratios)
    for row, row_axes in zip(rows, axes, strict=True):
        for image, axis in zip(row, row_axes, strict=True):
            axis.set(xticks=[], yticks=[], frame_on=image is not None)
            if image is not None:
                white_level = np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1
                axis.imshow(image, cmap="gray", vmin=0, vmax=white_level)
    for axis, title in zip(axes[0], titles, strict=True):
        axis.set_title(sanitise_text(title), fontsize=10, **LITERAL_TEXT)
    for axis, label in zip(axes[:, 0], labels, strict=False):
        axis.set_ylabel("\n".join(map(sanitise_text, label.split("\n"))), fontsize=8, **LITERAL_TEXT)
    return figure


def draw_boundaries(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the RGB `image` with yellow lines between the regions of `labels`, which has the same size."""
    differs_below = np.diff(labels, axis=0, append=labels[-1:]) != 0
    differs_right = np.diff(labels, axis=1, append=labels[:, -1:]) != 0
    return np.where((differs_below | differs_right)[..., None], BOUNDARY_COLOUR, image)


def list_figure_paths(directory: Path, stem: str) -> list[Path]:
    return [directory / f"{stem}{suffix}" for suffix in FIGURE_SUFFIXES]


def render_figure(figure: Figure, path: Path) -> bytes:
    """Encodes `figure` in the format of the suffix of `path`."""
    file_format = path.suffix[1:].lower()
    if file_format not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: the file name must end in .png, .jpg, .pdf or .svg")
    buffer = io.BytesIO()
    options: Any = {"dpi": 200, "metadata": {"CreationDate": None}} if file_format == "pdf" else {"dpi": 110}
    with matplotlib.rc_context(RENDERING_PARAMETERS):
        figure.savefig(buffer, format=file_format, **options)
    return buffer.getvalue()
