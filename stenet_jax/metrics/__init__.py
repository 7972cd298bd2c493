"""The nine standard saliency metrics and boundary IoU, computed from NumPy arrays without JAX."""

from stenet_jax.metrics.scores import CURVES, KEYS, TITLES, MetricAccumulator, binarise_mask, score, tally

__all__ = ["CURVES", "KEYS", "TITLES", "MetricAccumulator", "binarise_mask", "score", "tally"]
