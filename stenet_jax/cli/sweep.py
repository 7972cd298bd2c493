"""Train each variant of a config with each seed, evaluate the runs, and compare the variants.

The paper's tables are evaluated on its datasets, NJU2K, LFSD and SIP, unless --data names others.
Repeat the command to resume. Set a field for all variants with --config.<field>=<value>.
"""

import argparse
import signal
import sys

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError
from stenet_jax.utils import tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    parser.add_argument(
        "--workdir", type=shared.parse_path, required=True, help="the directory for the runs, the tables and the plot"
    )
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="FIELD=A,B",
        help="a config field and its values, with tuples in brackets; if repeated, every combination is trained",
    )
    parser.add_argument(
        "--named", metavar="NAME", help="a predefined sweep: table-iii, table-iv, table-v, table-vi or superpixels"
    )
    parser.add_argument(
        "--seeds",
        type=shared.parse_positive_int,
        default=3,
        metavar="N",
        help="the number of seeds for each variant (default: %(default)s)",
    )
    shared.add_test_data(parser, required=False)
    parser.add_argument("--list", action="store_true", help="print the index and directory of each run, and exit")
    parser.add_argument(
        "--task", type=int, metavar="I", help="train and evaluate only the run with zero-based index I; write no tables"
    )
    parser.add_argument(
        "--format",
        choices=tuple(tables.FORMATS),
        default="terminal",
        help="the format of the printed tables (default: %(default)s)",
    )
    shared.add_dtype(parser)
    shared.add_overwrite(parser)
    shared.add_json(parser)


def run_command(options: argparse.Namespace) -> int:
    from stenet_jax.runtime import compilation_cache
    from stenet_jax.study.sweep.runner import run_sweep
    from stenet_jax.study.sweep.runs import plan_runs
    from stenet_jax.study.sweep.variants import combine_variants, get_default_datasets
    from stenet_jax.training import data_sources

    compilation_cache.enable_cache()
    variants = combine_variants(options.named, options.vary)
    options.data = options.data or get_default_datasets(options.named)
    runs = plan_runs(options.config, shared.parse_overrides(options), variants, options.seeds, options.workdir)
    if options.list:
        for index, run in enumerate(runs):
            print(f"{index}\t{run}\t{run.workdir}")
        return 0
    if options.task is not None and not 0 <= options.task < len(runs):
        raise InputError(f"--task must be from 0 to {len(runs) - 1}, got {options.task}")

    options.manual_dir = options.manual_dir or runs[0].config.data.manual_dir
    options.tfds_dir = options.tfds_dir or runs[0].config.data.tfds_dir
    data_sources.make_resolver(runs[0].config.data).check_available(
        training_arguments=[x.config.data.train for x in runs]
    )
    result = run_sweep(
        runs,
        shared.open_test_sets(options),
        output_directory=options.workdir,
        dtype=options.dtype,
        overwrite=options.overwrite,
        task_index=options.task,
        sweep_name=options.named,
    )
    if result.is_preempted:
        return 128 + signal.SIGTERM
    if result.summary and options.json:
        shared.print_json(result.summary.results)
    elif result.summary:
        sys.stdout.write(tables.FORMATS[options.format].render(result.summary))
    return 1 if result.has_failed_runs else 0
