"""Results copied from STENet's Tables I to VI and D3Net's Table IV. This project measured none of them."""

import csv
import importlib.resources

from stenet_jax import metrics
from stenet_jax.evaluation.method_info import MethodInfo
from stenet_jax.evaluation.report.sections import Row

PAPER_TITLES = {"stenet": "STENet", "d3net": "D3Net"}
COLUMNS = {
    "stenet": ("mae", "max_f", "adaptive_e", "s", "weighted_f"),
    "d3net": ("s", "max_f", "max_e", "mae"),
    "all": metrics.KEYS,
}

MEAN_OVER_BENCHMARKS = "mean"


def get_published_rows(benchmark: str, paper: str = "all") -> list[Row]:
    """Returns the results on `benchmark` from `paper`, which is a key of `PAPER_TITLES` or "all"."""
    info_by_method = {
        row["method"]: MethodInfo(row["backbone"], float(row["params"] or 0), float(row["gmac"] or 0))
        for row in _read_csv("published_methods.csv")
    }
    return [
        Row(
            method=row["method"],
            scores=_parse_scores(row),
            info=info_by_method.get(row["method"], MethodInfo()),
            source=f"{PAPER_TITLES[row['paper']]} Table {row['table']}",
            is_whole_dataset=row["whole_set"] == "1",
        )
        for row in _read_csv("published.csv")
        if row["benchmark"] == benchmark and paper in (row["paper"], "all")
    ]


def get_published_ablation(sweep_name: str) -> dict[str, dict[str, dict[str, float]]]:
    """Returns {benchmark or `MEAN_OVER_BENCHMARKS`: {variant: scores}} for a sweep such as "table-iii"."""
    scores: dict[str, dict[str, dict[str, float]]] = {}
    for row in _read_csv("published_ablations.csv"):
        if row["sweep"] == sweep_name:
            scores.setdefault(row["benchmark"], {})[row["variant"]] = _parse_scores(row)
    return scores


def _read_csv(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(importlib.resources.files(__package__).joinpath(name).read_text().splitlines()))


def _parse_scores(row: dict[str, str]) -> dict[str, float]:
    return {key: float(row[key]) for key in metrics.KEYS if row.get(key)}
