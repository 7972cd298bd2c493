"""Measures the speed-up of each CPU implementation: a network's time with all of them, and without that one."""

import argparse

from benchmarks import programs, timing
from stenet_jax import models
from stenet_jax.ops import cpu
from stenet_jax.runtime import compilation_cache

# The operations whose CPU implementations matter most to each preset.
DEFAULT_OPS_BY_PRESET = {
    "stenet-tiny": ["linear", "depthwise_conv", "top_k_of_rows"],
    "stenet-swin-b": ["add_bias"],
    "d3net": ["conv", "max_pool"],
}


def compare_implementations(preset: str, options: argparse.Namespace) -> None:
    network = models.build(models.preset(preset), options.dtype)
    inputs = timing.sample_inputs(network.size, options.batch)
    make_step = programs.STEP_FACTORIES[options.task]
    workloads = {}
    for excluded_op in ["none", *(options.without or DEFAULT_OPS_BY_PRESET[preset])]:
        implementations = tuple(candidate for candidate in cpu.IMPLEMENTATIONS if candidate.op_name != excluded_op)
        workloads[excluded_op] = make_step(network, inputs, implementations)
    times = timing.time_interleaved(workloads, rounds=7, warm_up=True)
    rows: timing.Table = [["excluded", "seconds", "ratio"]]
    rows += [[excluded_op, seconds, seconds / times["none"]] for excluded_op, seconds in times.items()]
    timing.print_table(f"{preset}, {options.task}, {network.dtype}, batch {options.batch}", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--networks",
        nargs="+",
        choices=DEFAULT_OPS_BY_PRESET,
        default=list(DEFAULT_OPS_BY_PRESET),
        help="the presets to time (default: all)",
    )
    parser.add_argument(
        "--without",
        nargs="+",
        metavar="OP",
        help="the operations to exclude, one at a time (default: those that matter most to each preset)",
    )
    parser.add_argument(
        "--task", choices=programs.STEP_FACTORIES, default="training", help="the step to time (default: %(default)s)"
    )
    parser.add_argument("--dtype", default="auto", help="the compute dtype (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=2, help="the batch size (default: %(default)s)")
    options = parser.parse_args()
    compilation_cache.enable_cache()
    for preset in options.networks:
        compare_implementations(preset, options)


if __name__ == "__main__":
    main()
