"""The variants of a sweep: the named sets of variants, and those defined with --vary."""

import itertools
import re
from collections.abc import Sequence

from stenet_jax.data import splits
from stenet_jax.errors import InputError, get_choice
from stenet_jax.evaluation.report import published
from stenet_jax.study.costs import TABLE_IV_CELL_SIZES

# {variant label: {config field: value}}. A value is text, as in --config.<field>=<value>.
Variants = dict[str, dict[str, str]]

COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^([]*[)\]])")


def _select_modules(global_slot: str, local_slot: str, generator: str = "stenet") -> dict[str, str]:
    return {"model.global_slot": global_slot, "model.local_slot": local_slot, "model.generator": generator}


def _vary_field(field: str, *values: object) -> Variants:
    short_name = field.rpartition(".")[2]
    return {f"{short_name}={value}": {field: str(value)} for value in values}


# The first variant of each sweep is the baseline of the differences.
NAMED_SWEEPS: dict[str, Variants] = {
    "table-iii": {
        "baseline": _select_modules("none", "none"),
        "SAGEM": _select_modules("sagem", "none"),
        "SALRM": _select_modules("none", "salrm"),
        "SAGEM+SALRM": _select_modules("sagem", "salrm"),
        "CAF+SALRM": _select_modules("caf", "salrm"),
        "VAM+SALRM": _select_modules("vam", "salrm"),
        "SAGEM+CA": _select_modules("sagem", "channel"),
        "SAGEM+SA": _select_modules("sagem", "spatial"),
    },
    # Cell size 1 is last, because it ran out of memory in the paper.
    "table-iv": _vary_field("model.cells", (12, 12, 6, 6), *TABLE_IV_CELL_SIZES[1:], TABLE_IV_CELL_SIZES[0]),
    "table-v": _vary_field("model.generator", "stenet", "k-means", "self-attention", "cross-attention"),
    "table-vi": _vary_field("model.window", 5, 3, 7),
    # Every variant keeps both feed-forward blocks, so that only attention differs.
    "superpixels": {
        "feed-forward": _select_modules("ffn", "ffn"),
        "grid": _select_modules("sagem", "salrm", generator="grid"),
        "SAGEM": _select_modules("sagem", "ffn"),
        "SALRM": _select_modules("ffn", "salrm"),
        "both": _select_modules("sagem", "salrm"),
        "VAM": _select_modules("vam", "ffn"),
    },
}


def combine_variants(sweep_name: str | None, vary_arguments: Sequence[str]) -> Variants:
    """Returns the Cartesian product of a named sweep's variants and the values of each FIELD=A,B argument."""
    axes = [get_choice("sweep", sweep_name, NAMED_SWEEPS)] if sweep_name else []
    axes += [_parse_vary_argument(argument) for argument in vary_arguments]
    fields = [field for axis in axes for field in next(iter(axis.values()))]
    if repeated_fields := {field for field in fields if fields.count(field) > 1}:
        raise InputError(f"{min(repeated_fields)} is varied twice: list all its values in one --vary")

    variants = {}
    for combination in itertools.product(*(axis.items() for axis in axes)):
        label = " ".join(axis_label for axis_label, _ in combination) or "base"
        variants[label] = {field: value for _, overrides in combination for field, value in overrides.items()}
    return variants


def get_default_datasets(sweep_name: str | None) -> list[str]:
    """Returns the benchmarks on which the paper evaluates a named sweep."""
    benchmarks = [name for name in published.get_published_ablation(sweep_name or "") if name in splits.BENCHMARKS]
    if not benchmarks:
        raise InputError("give the test datasets with --data")
    return benchmarks


def _parse_vary_argument(argument: str) -> Variants:
    field, separator, value_list = argument.partition("=")
    values = [value.strip() for value in COMMA_OUTSIDE_BRACKETS.split(value_list)]
    if not (field and separator) or len(set(values)) < len(values):
        raise InputError(f"--vary {argument}: give a field and different values, as in model.window=3,5")
    if field == "seed":
        raise InputError("--vary cannot change the seed: use --seeds")
    return _vary_field(field, *values)
