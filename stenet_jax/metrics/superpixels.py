"""Superpixel metrics: the effective number of superpixels, and the IoU that they can achieve with a mask."""

from collections.abc import Iterable, Mapping

import cv2
import numpy as np


def compute_effective_count(labels: np.ndarray) -> float:
    """Returns the exponential of the entropy of the superpixel sizes, which is their count if all are equal."""
    area_fractions = np.unique(labels, return_counts=True)[1] / labels.size
    return float(np.exp(-area_fractions @ np.log(area_fractions)))


def compute_achievable_iou(labels: np.ndarray, mask: np.ndarray) -> float:
    """Returns the IoU of the uint8 `mask`, resized to `labels`, with the superpixels that are mostly foreground."""
    coverage = cv2.resize((mask > 128).astype(np.float32), labels.shape[::-1], interpolation=cv2.INTER_AREA)
    areas = np.bincount(labels.ravel())
    foreground_areas = np.bincount(labels.ravel(), weights=coverage.ravel())
    is_selected = 2 * foreground_areas > areas
    union = foreground_areas.sum() + (areas - foreground_areas)[is_selected].sum()
    return float(foreground_areas[is_selected].sum() / union) if union else 1.0


def compute_superpixel_metrics(assignments: Mapping[str, np.ndarray], mask: np.ndarray) -> dict[str, float]:
    """Returns the metrics of one image's superpixel `assignments`.

    The keys are such as "level1/rgb/reach" (the achievable IoU), "level1/rgb/effective" and "level1/coverage".
    """
    metrics = {}
    for name, values in assignments.items():
        level, _, kind = name.partition("/")
        if kind == "picked":
            metrics[f"{level}/coverage"] = float(values.mean())
        elif kind:
            metrics[f"{name}/reach"] = compute_achievable_iou(values, mask)
            metrics[f"{name}/effective"] = compute_effective_count(values)
    return metrics


def average_metrics(image_metrics: Iterable[Mapping[str, float]]) -> dict[str, float]:
    records = list(image_metrics)
    if not records:
        return {}
    return {name: float(np.mean([record[name] for record in records])) for name in records[0]}


def find_collapsed_levels(metrics: Mapping[str, float]) -> list[str]:
    """Returns the levels and streams whose effective superpixel count is below a third of that of the grid."""
    counts = {name.removesuffix("/effective"): value for name, value in metrics.items() if name.endswith("/effective")}
    return [name for name, count in counts.items() if 3 * count < counts[f"{name.partition('/')[0]}/grid"]]
