"""The nine standard metrics, as computed by the reference implementation, PySODMetrics."""

import warnings

import py_sod_metrics as sod


def compute_raw_results(pairs):
    """Returns PySODMetrics' own results, with its keys and curves, for (prediction, mask) `pairs`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        metrics = [sod.MAE(), sod.Smeasure(), sod.WeightedFmeasure(), sod.Fmeasure(), sod.Emeasure()]
        for prediction, mask in pairs:
            for metric in metrics:
                metric.step(prediction, mask)
        return {key: value for metric in metrics for key, value in metric.get_results().items()}


def compute_scores(pairs):
    """Returns the nine metrics of (prediction, mask) `pairs`, with the keys of `stenet_jax.metrics.score`."""
    results = compute_raw_results(pairs)
    values = {"mae": results["mae"], "s": results["sm"], "weighted_f": results["wfm"]}
    for measure in ("f", "e"):
        result = results[f"{measure}m"]
        values[f"max_{measure}"] = result["curve"].max()
        values[f"mean_{measure}"] = result["curve"].mean()
        values[f"adaptive_{measure}"] = result["adp"]
    return {key: float(value) for key, value in values.items()}
