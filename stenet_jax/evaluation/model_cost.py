"""Measures what a loaded model costs for one RGB-D pair."""

import jax
import numpy as np

from stenet_jax.evaluation.method_info import MethodInfo, get_backbone_title
from stenet_jax.inference.predictor import Model
from stenet_jax.inference.refinement import MAX_VIEW_COUNT
from stenet_jax.models import macs
from stenet_jax.runtime import timing


def measure_cost(model: Model, round_count: int = 10) -> dict[str, float]:
    """Returns the parameter count as "params", and for one pair "gmac", "linear_gmac" (no attention) and "ms"."""
    counts = macs.describe_cost(model.network)
    rng = np.random.default_rng(0)
    rgb = rng.integers(256, size=(model.size, model.size, 3), dtype=np.uint8)
    depth = rng.integers(2**16, size=(model.size, model.size), dtype=np.uint16)

    def predict_pair() -> object:
        return list(model.predict_batches([(None, (rgb, depth))], 1))

    return {
        "params": counts["params"],
        "gmac": (counts["macs"] + counts["attention_macs"]) / 1e9,
        "linear_gmac": counts["macs"] / 1e9,
        "ms": 1000 * float(np.median(timing.sample_seconds({0: predict_pair}, round_count)[0])),
    }


def describe_model(model: Model) -> MethodInfo:
    """With `model.refine`, the operations and the time are those of the largest number of passes."""
    cost = measure_cost(model, round_count=3)
    pass_count = 1 + MAX_VIEW_COUNT if model.refine else 1
    return MethodInfo(
        backbone=get_backbone_title(str(getattr(model.network, "encoder", ""))),
        params=cost["params"],
        gmac=pass_count * cost["linear_gmac"],
        ms=pass_count * cost["ms"],
        device=f"{jax.local_devices()[0].device_kind} in {model.network.dtype}",
    )
