"""The `stenet` command. Each subcommand is a module with `add_arguments` and `run_command`.

The modules import their dependencies inside `run_command`, so that `--help` and `score` do not import JAX.
"""

import argparse
import importlib
import io
import os
import sys
import types
from collections.abc import Sequence

from stenet_jax.cli import options as shared
from stenet_jax.cli import startup
from stenet_jax.errors import InputError

COMMANDS = (
    "predict",
    "prepare",
    "train",
    "sweep",
    "eval",
    "score",
    "report",
    "data",
    "label",
    "info",
    "study",
    "inspect",
    "export",
    "import-d3net",
    "demo",
)
EXTRA_BY_MODULE = {
    "av": "video",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "tensorboardX": "train",
    "tensorflow": "train",
    "tensorflow_datasets": "train",
}

# A shell reports termination by a signal as 128 plus the signal's number.
INTERRUPTED_STATUS = 130  # SIGINT
BROKEN_PIPE_STATUS = 141  # SIGPIPE


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of the `stenet` command, with all subcommands."""
    parser = argparse.ArgumentParser("stenet", description="RGB-D salient object detection in JAX.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = _import_command(name)
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(subparser)
        shared.add_import(subparser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command in `arguments`, by default `sys.argv[1:]`, and returns its exit status."""
    options = _parse_arguments(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # Print a file name that is not UTF-8 as its original bytes.
    try:
        with startup.log_to_stderr():
            startup.initialise_runtime(options)
            return _import_command(options.command).run_command(options) or 0
    except BrokenPipeError:  # The reader has closed stdout, as `head` does.
        return BROKEN_PIPE_STATUS
    except (InputError, OSError) as error:
        print(f"stenet {options.command}: {error}", file=sys.stderr, flush=True)
        if getattr(options, "is_multi_process", False):
            os._exit(1)  # A normal exit would wait minutes for the other processes.
        return 1
    except ModuleNotFoundError as error:
        extra = EXTRA_BY_MODULE.get(error.name or "")
        if not extra:
            raise
        print(f"stenet {options.command}: {error}: install stenet-jax with its [{extra}] extra", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    options, unparsed_arguments = parser.parse_known_args(arguments)
    # A command with --config also accepts --config.<field>=<value>, which its parser cannot list.
    if unparsed_arguments and not hasattr(options, "config"):
        parser.error(f"unrecognized arguments: {' '.join(unparsed_arguments)}")
    options.unparsed_arguments = unparsed_arguments
    # A program that calls `main` with arguments may have modified this package's modules.
    options.is_own_process = arguments is None
    return options


def _import_command(name: str) -> types.ModuleType:
    return importlib.import_module(f"stenet_jax.cli.{name.replace('-', '_')}")
