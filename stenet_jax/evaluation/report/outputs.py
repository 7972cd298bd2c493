"""The files of a report."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from stenet_jax.evaluation.report import page, plots
from stenet_jax.evaluation.report.breakdown import Breakdown
from stenet_jax.evaluation.report.content import Report
from stenet_jax.io.outputs import OutputWriter, Source
from stenet_jax.utils import plotting, tables
from stenet_jax.utils.files import Path

PAGE_NAME = "report.html"


class ReportWriter:
    """Writes a report to `directory`. The constructor raises if that would replace a file from another `source`."""

    def __init__(self, directory: Path, dataset_names: Sequence[str], source: Source, overwrite: bool) -> None:
        self._directory = directory
        paths = [directory / name for stem in ("report", "breakdown") for name in tables.get_file_formats(stem)]
        for stem in ("curves", "comparison", *(f"sheet-{name}" for name in dataset_names)):
            paths += plotting.list_figure_paths(directory, stem)
        self._writer = OutputWriter([*paths, directory / PAGE_NAME], source, overwrite)

    def write_summary(self, report: Report, breakdown: Breakdown) -> None:
        """Writes the tables, the curves and the page."""
        for stem, results in (("report", report), ("breakdown", breakdown)):
            for name, table_format in tables.get_file_formats(stem).items():
                self._writer.write(self._directory / name, table_format.render(results))
        curve_files = self._write_figure("curves", plots.plot_curves(report.sections))
        self._writer.write(self._directory / PAGE_NAME, page.render_page(report, breakdown, curve_files[".png"]))

    def write_examples(
        self, report: Report, count: int, worst_of_method: str | None, compared_images: Sequence[tuple[str, str]]
    ) -> None:
        """Writes a grid of `count` examples for each dataset, and one of `compared_images` or of each grid's first."""
        sections = {section.name: section for section in report.sections}
        first_images = []
        for name, section in sections.items():
            rows = plots.select_examples(section, count, worst_of_method)
            self._write_figure(f"sheet-{name}", plots.plot_examples(rows))
            first_images.append((name, rows[0].image_name))
        rows = [
            plots.GridRow(sections[name], image_name, f"{sections[name].title}\n{image_name}")
            for name, image_name in compared_images or first_images
        ]
        self._write_figure("comparison", plots.plot_examples(rows))

    def _write_figure(self, stem: str, figure: Figure) -> dict[str, bytes]:
        """Returns the content of each file, by its suffix."""
        contents = {}
        for path in plotting.list_figure_paths(self._directory, stem):
            contents[path.suffix] = plotting.render_figure(figure, path)
            self._writer.write(path, contents[path.suffix])
        return contents
