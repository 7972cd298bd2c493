"""The modes of `stenet study`. Each prints one CSV table, and writes it to the output directory if one is set."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from stenet_jax import models
from stenet_jax.data.datasets import Dataset
from stenet_jax.errors import InputError
from stenet_jax.inference import predictor
from stenet_jax.io.outputs import OutputWriter, Source
from stenet_jax.runtime.aot import Target
from stenet_jax.storage import saved_model
from stenet_jax.study import costs, headline, inference_ablation, plots
from stenet_jax.study.profiler import CostProfiler, get_free_bytes
from stenet_jax.utils import plotting, text
from stenet_jax.utils.files import Path

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class OutputOptions:
    directory: Path | None
    overwrite: bool


class _StudyWriter:
    """Prints and writes the results of one mode. It checks the output paths on creation, before any measurement."""

    def __init__(
        self, output: OutputOptions, source: Source, table_name: str, figure_names: Sequence[str] = ()
    ) -> None:
        self._directory = output.directory
        self._table_name = table_name
        paths = [output.directory / name for name in (table_name, *figure_names)] if output.directory else []
        self._writer = OutputWriter(paths, source, output.overwrite)

    def write_table(self, rows: Sequence[Mapping[str, Any]]) -> None:
        csv_text = text.format_csv([list(rows[0]), *(list(row.values()) for row in rows)])
        print(csv_text, end="")
        if self._directory:
            self._writer.write(self._directory / self._table_name, csv_text)

    def write_figure(self, name: str, figure: Figure) -> None:
        assert self._directory is not None
        path = self._directory / name
        self._writer.write(path, plotting.render_figure(figure, path))


def select_mechanisms(names: Sequence[str] | None, target: Target | None) -> list[str]:
    """Returns `names`, or else the default mechanisms. Raises `InputError` if a name is not registered."""
    if not names:
        return [*costs.DEFAULT_MECHANISMS, costs.UNFUSED_DENSE] if target else list(costs.DEFAULT_MECHANISMS)
    for name in names:
        costs.get_module_factory(name)
    return list(names)


def check_sizes(feature_sizes: Sequence[int], window_sizes: Sequence[int]) -> None:
    if not feature_sizes:
        raise InputError("--sides needs at least one value")
    for window_size in window_sizes:
        if window_size % 2 == 0:
            raise InputError(f"--windows must be odd, got {window_size}")


def create_profiler(dtype: str, memory_gib: float | None, target: Target | None, **settings: Any) -> CostProfiler:
    """Returns a profiler limited to `memory_gib`, or to half of the free memory. `settings` are its other fields."""
    return CostProfiler(
        dtype=models.resolve_dtype(dtype, "gpu" if target else None),
        memory_limit_bytes=get_free_bytes() / 2 if memory_gib is None else memory_gib * 2**30,
        target=target,
        **settings,
    )


def run_mechanism_study(
    profiler: CostProfiler,
    mechanisms: Sequence[str],
    sweeps: Mapping[str, Sequence[costs.Case]],
    output: OutputOptions,
) -> None:
    """Measures the cases of `sweeps`, and plots each sweep with a line for each of `mechanisms`."""
    settings = profiler.describe_settings()
    cases = [(sweep_name, case) for sweep_name, sweep in sweeps.items() for case in sweep]
    sweep_by_figure = {f"{name.replace(' ', '-')}.png": name for name, sweep in sweeps.items() if sweep}
    writer = _StudyWriter(output, _make_cost_source(profiler, cases=cases), "study.csv", list(sweep_by_figure))

    # A case that is in several sweeps is measured once.
    results = profiler.measure_subjects({case: case.make_subject(profiler.dtype, profiler.remat) for _, case in cases})
    rows = [{"sweep": name} | case.describe_sizes() | results[case].columns | settings for name, case in cases]
    writer.write_table(rows)
    if output.directory:
        for figure_name, sweep_name in sweep_by_figure.items():
            sweep_rows = [row for row in rows if row["sweep"] == sweep_name]
            writer.write_figure(figure_name, plots.plot_sweep(sweep_name, sweep_rows, "mechanism", mechanisms))


def run_model_study(
    profiler: CostProfiler, model_sources: Sequence[str], batch_sizes: Sequence[int], output: OutputOptions
) -> None:
    """Measures complete models. Each of `model_sources` is a preset or a saved model."""
    settings = profiler.describe_settings()
    writer = _StudyWriter(output, _make_cost_source(profiler, model_sources=model_sources), "models.csv")
    configs = [saved_model.read_model_config(source) for source in model_sources]
    rows = []
    for batch_size in batch_sizes:
        subjects = {index: profiler.make_network_subject(config, batch_size) for index, config in enumerate(configs)}
        for index, result in profiler.measure_subjects(subjects).items():
            labels = {"model": model_sources[index], "size": configs[index]["size"], "batch": batch_size}
            rows.append(labels | result.columns | settings)
    writer.write_table(rows)


def run_headline_study(
    profiler: CostProfiler,
    model_source: str,
    input_sizes: Sequence[int],
    batch_sizes: Sequence[int],
    output: OutputOptions,
) -> None:
    """Measures the variants of one model. The default `input_sizes` are half, once and 1.5 times its own."""
    config = saved_model.read_model_config(model_source)
    input_sizes = input_sizes or [config["size"] * half_count // 2 for half_count in (1, 2, 3)]
    settings = {"model": model_source} | profiler.describe_settings()
    batch_size_by_figure = {f"headline-batch-{size}.png": size for size in batch_sizes}
    source = settings | {"sizes": input_sizes, "batches": batch_sizes}
    writer = _StudyWriter(output, source, "headline.csv", list(batch_size_by_figure))
    rows = []
    for batch_size, size in itertools.product(batch_sizes, input_sizes):
        log.info("measuring %d variants at size %d, batch %d", len(headline.VARIANTS), size, batch_size)
        rows += [row | settings for row in headline.measure_variants(profiler, config, size, batch_size)]
    writer.write_table(rows)
    for conclusion in headline.iterate_conclusions(rows, profiler.passes):
        log.info("%s", conclusion)
    if output.directory:
        for name, batch_size in batch_size_by_figure.items():
            batch_rows = [row for row in rows if row["batch"] == batch_size]
            writer.write_figure(name, plots.plot_sweep("side", batch_rows, "variant", list(headline.VARIANTS)))


def run_table_iv_study(profiler: CostProfiler, output: OutputOptions) -> None:
    """Counts the parameters and multiply-accumulates for each row of the paper's Table IV."""
    writer = _StudyWriter(output, _make_cost_source(profiler), "table-iv.csv")
    writer.write_table(list(costs.count_table_iv_costs()))


def run_ablation_study(
    model_sources: Sequence[str],
    dataset_sources: Sequence[str],
    datasets: Mapping[str, Dataset],
    dtype: str,
    output: OutputOptions,
) -> None:
    """Runs the inference-time ablations of one model on `datasets`, which were opened from `dataset_sources`.

    `model_sources` has one saved model, or is empty for the bundled model.
    """
    writer = _StudyWriter(output, {"model": model_sources, "data": dataset_sources}, "knock-outs.csv")
    model = predictor.load(*model_sources, dtype=dtype)
    writer.write_table(list(inference_ablation.run_ablations(model, datasets)))


def _make_cost_source(
    profiler: CostProfiler, cases: Sequence[tuple[str, costs.Case]] = (), model_sources: Sequence[str] = ()
) -> Source:
    """Returns the provenance of a cost table. Stored records contain a digest of each value's `repr`."""
    return {"cases": list(cases), "model": model_sources, "device": profiler.describe_settings()}
