"""Evaluates the current weights on the validation split during training."""

import functools
import logging
from typing import Any

import jax
from jax.sharding import Mesh

from stenet_jax import models
from stenet_jax.data import datasets
from stenet_jax.evaluation.model_evaluation import Evaluation
from stenet_jax.inference.predictor import Model
from stenet_jax.metrics import TITLES, MetricAccumulator
from stenet_jax.training import sharding
from stenet_jax.training.trainer import State

LOGGED_METRICS = ("s", "mae", "boundary_iou")

log = logging.getLogger(__name__)


class Validator:
    """Computes the metrics of a training state. Each process evaluates a shard of `validation_sets`."""

    def __init__(
        self, validation_sets: list[datasets.Dataset], network: models.Network, mesh: Mesh, attention: str
    ) -> None:
        self._validation_sets = validation_sets
        self._network = network
        self._mesh = mesh
        self._attention = attention

    def check_readable(self) -> None:
        """Raises if an example in this process's shard cannot be read."""
        for dataset in self._validation_sets:
            datasets.check_readable(dataset, range(jax.process_index(), len(dataset.names), jax.process_count()))

    def compute_metrics(self, state: State, step: int, prefix: str) -> dict[str, float]:
        """Returns {"<prefix>/<metric>": value}, for the moving average of the weights if `state` has one."""
        variables = state.get("average", state["variables"])
        self._model.set_params(sharding.gather_to_host(variables, self._mesh))
        accumulator = MetricAccumulator()
        for dataset in self._validation_sets:
            accumulator += Evaluation(self._model, dataset).evaluate_dataset().accumulators["model"]
        metrics = accumulator.scores()
        summary = ", ".join(f"{TITLES[name]} {metrics[name]:.4f}" for name in LOGGED_METRICS)
        log.info("after %d steps, on %d validation images: %s", step, metrics["count"], summary)
        return {f"{prefix}/{name}": value for name, value in metrics.items()}

    @functools.cached_property
    def data_summary(self) -> list[dict[str, Any]]:
        return [datasets.summarise_dataset(dataset) for dataset in self._validation_sets]

    @functools.cached_property
    def _model(self) -> Model:
        return Model(self._network, {}, devices=jax.local_devices(), attention=self._attention)


def is_better_score(new: dict[str, Any], old: dict[str, Any]) -> bool:
    """Compares two {"metric", "value", "data"}. A resumed run may change its metric or data, which makes `old` void."""
    if (new["metric"], new["data"]) != (old["metric"], old["data"]):
        return True
    return new["value"] < old["value"] if new["metric"] == "mae" else new["value"] > old["value"]
