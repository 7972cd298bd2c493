"""Train a model, or resume a run.

Set any field of the config with --config.<field>=<value>, such as --config.data.train=my/dataset.
"""

import argparse
import signal
from typing import Any

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_config(parser)
    parser.add_argument(
        "--workdir",
        type=shared.parse_path,
        help="the directory for checkpoints and logs; if it has a checkpoint, the run resumes",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the parameter count, sharding and memory use, without training"
    )
    parser.add_argument(
        "--devices",
        type=shared.parse_positive_int,
        metavar="N",
        help="use N simulated CPU devices or, with --target, compile for N GPUs",
    )
    shared.add_target(parser)
    parser.add_argument(
        "--hlo", type=shared.parse_path, metavar="FILE", help="with --dry-run, write the compiled HLO to this file"
    )
    shared.add_overwrite(parser)
    shared.add_hosts(parser)


def run_command(options: argparse.Namespace) -> int:
    overrides = shared.parse_overrides(options)
    if (options.target or options.hlo) and not options.dry_run:
        raise InputError("--target and --hlo require --dry-run")
    if not options.workdir and not options.dry_run:
        raise InputError("give a work directory with --workdir")

    from stenet_jax.runtime import compilation_cache
    from stenet_jax.training.config import loader

    compilation_cache.enable_cache()
    config = loader.load_config(options.config, overrides, options.workdir)
    if options.dry_run:
        return _report_dry_run(config, overrides, options)

    from stenet_jax.training import loop

    has_finished = loop.train_model(config, options.workdir)
    return 0 if has_finished else 128 + signal.SIGTERM


def _report_dry_run(config: Any, overrides: dict[str, str], options: argparse.Namespace) -> int:
    """Prints the report, and returns exit status 1 if the step does not fit in device memory."""
    from stenet_jax.io.outputs import OutputWriter
    from stenet_jax.training.dry_run import DryRun

    output_paths = [options.hlo] if options.hlo else []
    provenance = {"config": options.config, "overrides": overrides}
    writer = OutputWriter(output_paths, provenance, options.overwrite)
    dry_run = DryRun(config, options.target, options.devices)
    for line in dry_run.iterate_report_lines():
        print(line, flush=True)
    if options.hlo:
        writer.write(options.hlo, dry_run.compiled.as_text())
    return 0 if dry_run.fits_in_memory else 1
