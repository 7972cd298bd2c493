"""Plans, checks and measures the runs of a sweep. Measurements are cached in each run's work directory."""

import contextlib
import dataclasses
import functools
import io
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from stenet_jax import metrics
from stenet_jax.data.datasets import Dataset, check_readable, summarise_dataset
from stenet_jax.errors import InputError
from stenet_jax.evaluation import bootstrap, model_cost
from stenet_jax.evaluation.model_evaluation import Evaluation
from stenet_jax.inference import predictor
from stenet_jax.inference.predictor import Model
from stenet_jax.storage import checkpoints
from stenet_jax.study.sweep.variants import Variants
from stenet_jax.training import data_sources, factory, initialisation, loop, sharding
from stenet_jax.training.config import loader
from stenet_jax.utils.files import Path, make_safe_filename, write_atomically

Arrays = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class RunMetrics:
    """The measurements of one run.

    Attributes:
      cost: "params", and "gmac" and "ms" for one RGB-D pair.
      estimates: the metrics on each dataset.
      achievable_iou: that of the finest RGB superpixels on each dataset; NaN for a model without superpixels.
    """

    cost: dict[str, float]
    estimates: dict[str, bootstrap.Estimate]
    achievable_iou: dict[str, float]


@dataclasses.dataclass(frozen=True)
class SweepRun:
    """One variant with one seed."""

    variant: str
    config: ConfigDict
    workdir: Path

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.config.seed}"

    def measure_model(self, datasets: Mapping[str, Dataset], dtype: str) -> RunMetrics:
        """Measures the finished run. Results that are cached for the same weights and data are reused."""

        @functools.cache
        def load_model() -> Model:
            return predictor.load(self.workdir, dtype=dtype, devices=jax.local_devices())

        record = checkpoints.read_latest_checkpoint(self.workdir, with_variables=False)[0]
        model_key = [record["model"], record.get("sums"), dtype, metrics.KEYS]
        cost = self._load_or_compute("cost", model_key, lambda: model_cost.measure_cost(load_model()))
        estimates = {}
        achievable_iou = {}
        for name, dataset in datasets.items():
            arrays = self._load_or_compute(
                f"on-{name}",
                cache_key=[*model_key, summarise_dataset(dataset)],
                compute_arrays=functools.partial(_evaluate_model, load_model, dataset),
            )
            estimates[name] = bootstrap.Estimate(arrays["scores"], arrays["resamples"])
            achievable_iou[name] = float(arrays["reach"])
        return RunMetrics({key: cost[key].item() for key in ("params", "gmac", "ms")}, estimates, achievable_iou)

    def _load_or_compute(self, name: str, cache_key: object, compute_arrays: Callable[[], Arrays]) -> Arrays:
        """Returns the arrays cached as `name` if their key is `cache_key`. Otherwise computes and caches them."""
        path = self.workdir / "measured" / f"{make_safe_filename(name)}.npz"
        serialised_key = json.dumps(cache_key, sort_keys=True)
        with contextlib.suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            cached_arrays = dict(np.load(io.BytesIO(path.read_bytes())))
            if cached_arrays.pop("source") == serialised_key:
                return cached_arrays
        arrays: Arrays = {key: np.asarray(value) for key, value in compute_arrays().items()}
        buffer = io.BytesIO()
        np.savez(buffer, source=serialised_key, **arrays)
        write_atomically(path, buffer.getvalue())
        return arrays


def plan_runs(
    config_source: str, overrides: Mapping[str, str], variants: Variants, seed_count: int, root_directory: Path
) -> list[SweepRun]:
    """Returns all runs with validated configs, ordered by seed so that the first results cover all variants."""
    first_variant = next(iter(variants.values()))
    if conflicting_fields := set(overrides) & set(first_variant):
        raise InputError(f"{min(conflicting_fields)} is both varied and set with --config: remove one of the two")
    first_seed = loader.load_config(config_source, {**overrides, **first_variant}).seed
    runs = []
    for seed in range(first_seed, first_seed + seed_count):
        for label, variant_overrides in variants.items():
            workdir = root_directory / make_safe_filename(label) / f"seed-{seed}"
            config = loader.load_config(config_source, {**overrides, **variant_overrides, "seed": str(seed)}, workdir)
            runs.append(SweepRun(label, config, workdir))
    return runs


def check_runs(runs: Sequence[SweepRun], datasets: Mapping[str, Dataset]) -> None:
    """Raises `InputError` before any training if a run would fail, or if its checkpoints do not match its config."""
    names_without_depth = [name for name, dataset in datasets.items() if dataset.near is None]
    if names_without_depth and any(factory.needs_depth(run.config) for run in runs):
        raise InputError(
            f"{names_without_depth[0]} has no depth: to score on it, train with augment.drop_depth above 0"
        )

    mesh = sharding.make_mesh()
    data_by_config: dict[str, list[Dataset]] = {}
    has_unfinished_run = False
    for run in runs:
        data_key = run.config.data.to_json()
        try:
            if data_key not in data_by_config:
                data_by_config[data_key] = data_sources.open_training_data(run.config.data)
            training_run = loop.TrainingRun(run.config, run.workdir, mesh, data_by_config[data_key])
            finished_step = max(checkpoints.list_finished_steps(run.workdir), default=0)
            if finished_step:
                _check_stored_run(training_run, finished_step)
        except InputError as error:
            raise InputError(f"{run}: {error}") from error
        has_unfinished_run |= finished_step < training_run.step_count
    if has_unfinished_run:
        for dataset in datasets.values():
            check_readable(dataset)


def _check_stored_run(run: loop.TrainingRun, finished_step: int) -> None:
    """Rejects a run with more steps than its config, or whose initial weights have changed.

    `stenet train` accepts both, but they would make the runs of a sweep incomparable.
    """
    hint = "choose another work directory"
    if finished_step > run.step_count:
        raise InputError(
            f"{run.workdir} has already run {finished_step} steps, and the config has {run.step_count}: {hint}"
        )
    try:
        origin_checksum = initialisation.compute_origin_checksum(run.config, run.trainer)
    except InputError:  # The initial weights have been deleted, so no run can start from different ones.
        return
    if run.record["origin"] not in (None, origin_checksum):
        origin = initialisation.describe_origin(run.config)
        raise InputError(f"{origin} has changed since {run.workdir} began: {hint}")


def _evaluate_model(load_model: Callable[[], Model], dataset: Dataset) -> Arrays:
    evaluation = Evaluation(load_model(), dataset, with_superpixel_metrics=True)
    dataset_metrics, superpixel_metrics = evaluation.evaluate_images()
    estimate = bootstrap.estimate_metrics(dataset_metrics)
    return estimate._asdict() | {"reach": superpixel_metrics.get("level1/rgb/reach", np.nan)}
