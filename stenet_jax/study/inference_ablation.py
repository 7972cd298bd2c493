"""Disables one component of a trained STENet at a time, and measures the change in the metrics."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from stenet_jax import models
from stenet_jax.data.datasets import Dataset
from stenet_jax.errors import InputError
from stenet_jax.evaluation import bootstrap
from stenet_jax.evaluation.directory_scoring import DatasetMetrics
from stenet_jax.evaluation.model_evaluation import Evaluation
from stenet_jax.inference.predictor import Model


class ParameterAblation(NamedTuple):
    """Zeroes the parameters whose path matches `pattern`, if the network's `config_field` has `module_name`."""

    config_field: str
    module_name: str
    pattern: str


# The keys of `PARAMETER_ABLATIONS`, and `GRID_ABLATION` and `DEPTH_ABLATION`, are the values of the CSV column "part".
# Zero queries make attention uniform, and zero values remove its output.
PARAMETER_ABLATIONS = {
    "SAGEM's attention made uniform": ParameterAblation("global_slot", "sagem", r"/enhance/\w+/q/"),
    "SAGEM's attention removed": ParameterAblation("global_slot", "sagem", r"/enhance/\w+/v/"),
    "SALRM's attention made uniform": ParameterAblation("local_slot", "salrm", r"/refine/\w+/q/"),
    "SALRM's attention removed": ParameterAblation("local_slot", "salrm", r"/refine/\w+/v/"),
}
GRID_ABLATION = "superpixels replaced by a square grid"
DEPTH_ABLATION = "depth removed"


def run_ablations(model: Model, datasets: Mapping[str, Dataset]) -> Iterator[dict[str, object]]:
    """Yields a row for each ablation, dataset and metric, with the change and its paired bootstrap interval."""
    if not _get_parameter_patterns(model.network):
        raise InputError("--knock-out needs a STENet model with SAGEM or SALRM")
    baselines = _evaluate_datasets(model, datasets)
    for ablation_name, results in _evaluate_ablations(model, datasets):
        for dataset_name, result in results.items():
            baseline = baselines[dataset_name]
            baseline_scores = baseline.total.scores()
            image_count, changes = bootstrap.compare_methods(result, baseline)
            for key, change in changes.items():
                yield {
                    "part": ablation_name,
                    "dataset": dataset_name,
                    "images": image_count,
                    "score": key,
                    "whole": baseline_scores[key],
                    "change": change.value,
                    "low": change.low,
                    "high": change.high,
                }


def zero_parameters(variables: models.Variables, pattern: str) -> models.Variables:
    """Returns `variables` with zeros for each array whose slash-separated path matches the regex `pattern`."""

    def zero_if_matching(path: jax.tree_util.KeyPath, array: jax.Array) -> jax.Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        return jnp.zeros_like(array) if re.search(pattern, name) else array

    return jax.tree.map_with_path(zero_if_matching, variables)


def _get_parameter_patterns(network: models.Network) -> dict[str, str]:
    """Returns {ablation name: pattern} for the entries of `PARAMETER_ABLATIONS` that apply to `network`."""
    return {
        name: ablation.pattern
        for name, ablation in PARAMETER_ABLATIONS.items()
        if ablation.module_name in getattr(network, ablation.config_field, "")
    }


def _evaluate_ablations(
    model: Model, datasets: Mapping[str, Dataset]
) -> Iterator[tuple[str, dict[str, DatasetMetrics]]]:
    trained_params = model.params
    grid_network = model.network.copy(generator="grid")
    yield GRID_ABLATION, _evaluate_datasets(Model(grid_network, trained_params, model.needs_depth), datasets)

    for ablation_name, pattern in _get_parameter_patterns(model.network).items():
        model.set_params(zero_parameters(trained_params, pattern))  # This reuses the compiled program.
        results = _evaluate_datasets(model, datasets)
        model.set_params(trained_params)
        yield ablation_name, results

    if not model.needs_depth:
        datasets_with_depth = {name: dataset for name, dataset in datasets.items() if dataset.near}
        yield DEPTH_ABLATION, _evaluate_datasets(model, datasets_with_depth, with_depth=False)


def _evaluate_datasets(
    model: Model, datasets: Mapping[str, Dataset], with_depth: bool = True
) -> dict[str, DatasetMetrics]:
    return {
        name: Evaluation(model, dataset, with_depth=with_depth).evaluate_images()[0]
        for name, dataset in datasets.items()
    }
