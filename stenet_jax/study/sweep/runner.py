"""Trains and measures the runs of a sweep in sequence, and writes the tables and the plot."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax

from stenet_jax import models
from stenet_jax.data.datasets import Dataset
from stenet_jax.evaluation.report import published
from stenet_jax.io.outputs import OutputWriter
from stenet_jax.study.sweep.runs import RunMetrics, SweepRun, check_runs
from stenet_jax.study.sweep.summary import Summary, find_published_scores
from stenet_jax.training import loop
from stenet_jax.training.step_metrics import DivergedError
from stenet_jax.utils import plotting, tables
from stenet_jax.utils.files import Path

TABLE_FILES = tables.get_file_formats("sweep")
METRIC_COLUMNS = (*published.COLUMNS["stenet"], "boundary_iou")

log = logging.getLogger(__name__)


class SweepResult(NamedTuple):
    """The outcome of a sweep. There is no `summary` for a single task, after preemption, or if every run failed."""

    summary: Summary | None = None
    has_failed_runs: bool = False
    is_preempted: bool = False


def run_sweep(
    runs: Sequence[SweepRun],
    datasets: Mapping[str, Dataset],
    *,
    output_directory: Path,
    dtype: str,
    overwrite: bool,
    task_index: int | None = None,
    sweep_name: str | None = None,
) -> SweepResult:
    """Trains or resumes each of `runs`, evaluates it on `datasets`, and writes the summary to `output_directory`.

    With `task_index`, only that run is trained and evaluated, and no summary is written. If `sweep_name` is one of
    the paper's tables, the summary includes its published rows.
    """
    dtype = models.resolve_dtype(dtype)
    check_runs(runs, datasets)
    paths = [output_directory / name for name in TABLE_FILES] + plotting.list_figure_paths(output_directory, "sweep")
    # A sweep that adds runs or datasets replaces the tables. One that lacks any would lose their rows.
    source = dict.fromkeys([*(f"run {run}" for run in runs), *(f"dataset {name}" for name in datasets)])
    writer = OutputWriter(paths if task_index is None else [], source, overwrite)

    metrics_by_variant: dict[str, list[RunMetrics]] = {run.variant: [] for run in runs}
    has_failed_runs = False
    for index in range(len(runs)) if task_index is None else [task_index]:
        run = runs[index]
        log.info("run %d of %d: %s", index + 1, len(runs), run)
        try:
            is_finished = loop.train_model(run.config, run.workdir)
            if not is_finished:
                return SweepResult(has_failed_runs=has_failed_runs, is_preempted=True)
            metrics_by_variant[run.variant].append(run.measure_model(datasets, dtype))
        except (DivergedError, jax.errors.JaxRuntimeError) as error:  # The other runs may still succeed.
            log.error("%s failed, and is skipped: %s", run, str(error).partition("\n")[0])
            has_failed_runs = True
        jax.clear_caches()
    if task_index is not None or not any(metrics_by_variant.values()):
        return SweepResult(has_failed_runs=has_failed_runs)

    image_counts = {name: len(dataset.names) for name, dataset in datasets.items()}
    summary = Summary(metrics_by_variant, image_counts, METRIC_COLUMNS, find_published_scores(sweep_name, datasets))
    _write_summary(summary, writer, output_directory)
    return SweepResult(summary, has_failed_runs)


def _write_summary(summary: Summary, writer: OutputWriter, directory: Path) -> None:
    for name, table_format in TABLE_FILES.items():
        writer.write(directory / name, table_format.render(summary))
    figure = summary.plot_accuracy_against_cost()
    for path in plotting.list_figure_paths(directory, "sweep"):
        writer.write(path, plotting.render_figure(figure, path))
