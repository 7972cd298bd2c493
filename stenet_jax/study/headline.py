"""What SAGEM and SALRM cost inside a whole network, against feed-forward blocks and against dense attention."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stenet_jax.errors import InputError
from stenet_jax.models.stenet import FIRST_LEVEL_STRIDE
from stenet_jax.study.profiler import CostProfiler, Costs, describe_times

Row = dict[str, Any]

# {variant: (global module, local module)}. All keep both feed-forward blocks, so that only attention differs.
VARIANTS = {
    "feed-forward": ("ffn", "ffn"),
    "dense": ("dense", "ffn"),
    "SAGEM": ("sagem", "ffn"),
    "SALRM": ("ffn", "salrm"),
    "SAGEM+SALRM": ("sagem", "salrm"),
}
BASELINE_BY_COLUMN = {"added_ms": "feed-forward", "over_dense_ms": "dense"}
FULL_VARIANT = "SAGEM+SALRM"


def measure_variants(profiler: CostProfiler, model_config: Mapping[str, Any], size: int, batch_size: int) -> list[Row]:
    """Returns a row for each of `VARIANTS` at the input size `size`. Differences are paired by round."""
    if model_config["architecture"] != "stenet":
        raise InputError(f"--headline needs a STENet model, got {model_config['architecture']}")
    subjects = {
        name: profiler.make_network_subject(
            {**model_config, "size": size, "global_slot": global_slot, "local_slot": local_slot}, batch_size
        )
        for name, (global_slot, local_slot) in VARIANTS.items()
    }
    results = profiler.measure_subjects(subjects)
    rows = []
    for name, costs in results.items():
        row = {"variant": name, "size": size, "side": math.ceil(size / FIRST_LEVEL_STRIDE), "batch": batch_size}
        row |= costs.columns
        for pass_name in () if profiler.target else profiler.passes:
            for column, baseline in BASELINE_BY_COLUMN.items():
                row |= describe_times(f"{pass_name}_{column}", _subtract_times(costs, results[baseline], pass_name))
        rows.append(row)
    return rows


def iterate_conclusions(rows: Sequence[Row], passes: Sequence[str]) -> Iterator[str]:
    """Yields sentences on the time that both modules add, and on the size from which they beat dense attention."""
    for batch_size in dict.fromkeys(row["batch"] for row in rows):
        full_rows = [row for row in rows if (row["variant"], row["batch"]) == (FULL_VARIANT, batch_size)]
        for pass_name in passes:
            timed_rows = sorted((row for row in full_rows if row.get(f"{pass_name}_ms")), key=lambda row: row["size"])
            if not timed_rows:
                continue
            prefix = f"{pass_name}, batch {batch_size}: {FULL_VARIANT}"
            for row in timed_rows:
                added, low, high = (row[f"{pass_name}_added_ms{suffix}"] for suffix in ("", "_low", "_high"))
                if added is not None:
                    yield (
                        f"{prefix} add {added:.4g} ms ({low:.4g} to {high:.4g}) to feed-forward blocks at size "
                        f"{row['size']}, of {row[f'{pass_name}_ms']:.4g} ms in all"
                    )
            side = find_first_winning_side(timed_rows, pass_name)
            extent = f"from a finest map of {side} x {side}" if side else "at none of the largest sizes"
            yield f"{prefix} beat dense attention {extent}"


def find_first_winning_side(rows: Sequence[Row], pass_name: str) -> int | None:
    """Returns the map size from which all `rows` are significantly faster than dense attention, or it does not fit."""
    side = None
    for row in reversed(rows):
        upper_bound = row[f"{pass_name}_over_dense_ms_high"]
        if upper_bound is not None and upper_bound >= 0:
            break
        side = row["side"]
    return side


def _subtract_times(first: Costs, second: Costs, pass_name: str) -> Any:
    if pass_name in first.milliseconds and pass_name in second.milliseconds:
        return first.milliseconds[pass_name] - second.milliseconds[pass_name]
    return None
