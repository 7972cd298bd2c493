"""Measure the cost of superpixel attention and its alternatives, or ablate the components of a trained model."""

import argparse
import os

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_size_list(flag: str, default: tuple[int, ...], description: str) -> None:
        parser.add_argument(
            flag,
            type=shared.parse_positive_int,
            nargs="*",
            default=default,
            metavar="N",
            help=f"{description} (default: {' '.join(map(str, default))})",
        )

    parser.add_argument(
        "-o", "--output", type=shared.parse_path, metavar="DIR", help="the directory for the CSV file and the plots"
    )
    parser.add_argument(
        "--mechanisms",
        nargs="+",
        metavar="NAME",
        help="the modules to measure, such as sagem, dense or generator:k-means",
    )
    parser.add_argument(
        "--model",
        nargs="+",
        default=(),
        type=os.path.expanduser,
        help="measure these presets or saved models instead of modules, or vary one with --headline or --knock-out",
    )
    add_size_list("--sides", (24, 48, 96, 192), "the feature map sizes, in pixels")
    add_size_list("--cells", (4, 8, 12, 24, 48), "the cell sizes, in pixels")
    add_size_list("--windows", (3, 5, 7), "the window sizes, in cells; each must be odd")
    add_size_list("--batches", (1,), "the batch sizes")
    parser.add_argument(
        "--headline",
        action="store_true",
        help="measure what SAGEM and SALRM cost inside --model (default: stenet-swin-b), against feed-forward blocks "
        "and dense attention",
    )
    parser.add_argument(
        "--sizes",
        type=shared.parse_positive_int,
        nargs="+",
        default=(),
        metavar="N",
        help="the input sizes of --headline, in pixels (default: 0.5, 1 and 1.5 times the model's)",
    )
    parser.add_argument(
        "--passes",
        nargs="+",
        choices=("forward", "backward"),
        default=("forward", "backward"),
        help="the passes to measure; backward includes forward (default: both)",
    )
    parser.add_argument(
        "--rounds",
        type=shared.parse_positive_int,
        default=10,
        metavar="N",
        help="the number of interleaved timings of each pass; a 95 %% interval needs 6 (default: %(default)s)",
    )
    parser.add_argument(
        "--memory",
        type=float,
        metavar="GIB",
        help="compile but do not run a pass that needs more memory (default: half of the free memory)",
    )
    parser.add_argument(
        "--table-iv",
        action="store_true",
        help="count the model's parameters and operations at each cell size of the paper's Table IV instead",
    )
    parser.add_argument("--remat", action="store_true", help="recompute each module in the backward pass")
    parser.add_argument(
        "--knock-out",
        action="store_true",
        help="evaluate --model on --data with one component disabled at a time, instead of measuring costs",
    )
    shared.add_test_data(parser, required=False)
    shared.add_target(parser)
    shared.add_dtype(parser)
    shared.add_overwrite(parser)


def run_command(options: argparse.Namespace) -> None:
    if options.knock_out != bool(options.data):
        raise InputError("--knock-out and --data must be given together")
    if options.knock_out and (len(options.model) > 1 or options.target):
        raise InputError("--knock-out takes at most one --model (default: the bundled model), and no --target")
    if options.headline + options.knock_out + options.table_iv > 1 or (options.headline and len(options.model) > 1):
        raise InputError("give only one of --headline, --knock-out and --table-iv, and one --model with --headline")
    if options.sizes and not options.headline:
        raise InputError("--sizes applies to --headline: for single modules, use --sides")
    if not options.batches:
        raise InputError("--batches needs at least one value")

    from stenet_jax.runtime import compilation_cache
    from stenet_jax.study import costs, experiments

    output = experiments.OutputOptions(options.output, options.overwrite)
    if options.knock_out:
        experiments.run_ablation_study(
            model_sources=options.model,
            dataset_sources=options.data,
            datasets=shared.open_test_sets(options),
            dtype=options.dtype,
            output=output,
        )
        return

    compilation_cache.enable_cache()
    mechanisms = experiments.select_mechanisms(options.mechanisms, options.target)
    experiments.check_sizes(options.sides, options.windows)
    profiler = experiments.create_profiler(
        options.dtype,
        options.memory,
        options.target,
        remat=options.remat,
        round_count=options.rounds,
        passes=tuple(dict.fromkeys(options.passes)),
    )
    if options.headline:
        (model_source,) = options.model or ["stenet-swin-b"]
        experiments.run_headline_study(profiler, model_source, options.sizes, options.batches, output)
    elif options.model:
        experiments.run_model_study(profiler, options.model, options.batches, output)
    elif options.table_iv:
        experiments.run_table_iv_study(profiler, output)
    else:
        sweeps = costs.make_sweeps(mechanisms, options.sides, options.cells, options.windows, options.batches)
        experiments.run_mechanism_study(profiler, mechanisms, sweeps, output)
