"""The flags that several commands share, and the functions that read their values and print results."""

import argparse
import json
import os
from collections.abc import Mapping
from typing import Any

from stenet_jax.errors import InputError
from stenet_jax.utils import text

OVERRIDE_PREFIX = "--config."
MODEL_SOURCES = (
    "a work directory, WORKDIR/checkpoints/STEP, WORKDIR/best, an exported directory or its Hugging Face name"
)


def parse_path(value: str) -> Any:
    from stenet_jax.utils.files import Path

    return Path(os.path.expanduser(value))  # A shell does not expand the ~ in --flag=~/path.


def parse_positive_int(value: str) -> int:
    if not value.isdecimal() or not int(value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a positive integer")
    return int(value)


def add_model(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `load_model` reads."""
    parser.add_argument(
        "--model",
        type=os.path.expanduser,
        help=f"{MODEL_SOURCES} (default: the bundled stenet-tiny)",
    )
    add_size(parser)
    add_dtype(parser)
    parser.set_defaults(refine=False)


def add_refine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--refine",
        action="store_true",
        help="predict again on the mirrored image and on crops around the subjects, for finer outlines in about "
        "three times the time",
    )


def load_model(options: argparse.Namespace, devices: Any = None) -> Any:
    from stenet_jax.inference.predictor import load

    return load(options.model, size=options.size, dtype=options.dtype, devices=devices, refine=options.refine)


def add_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=parse_positive_int,
        metavar="PIXELS",
        help="the width and height of the network's input; smaller is faster (default: the model's size)",
    )


def add_dtype(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        choices=("auto", "float32", "bfloat16"),
        default="auto",
        help="the data type of the computation (default: auto, which is bfloat16 on devices with native support)",
    )


def add_depth_options(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that control how depth maps are read."""
    parser.add_argument(
        "--near",
        choices=("auto", "bright", "dark"),
        default="auto",
        help="the depth polarity: near pixels are bright in a disparity map and dark in a distance map "
        "(default: auto, which estimates it)",
    )
    add_untagged(parser)


def add_untagged(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--untagged",
        choices=("upright", "stored"),
        help="the orientation of a depth map or mask without an EXIF tag, if its RGB image has one and the shapes are "
        "ambiguous: that of the displayed image (upright) or of the stored pixels (stored)",
    )


def add_foreground(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--foreground",
        type=_check_foreground,
        default="",
        metavar="VALUES",
        help="the foreground of label, palette or instance masks: nonzero, or values such as 1,3-5 or '#800000'",
    )


def _check_foreground(value: str) -> str:
    if value:  # argparse also converts the default, which must not import OpenCV.
        from stenet_jax.io import masks

        try:
            masks.parse_foreground(value)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error
    return value


def add_test_data(parser: argparse.ArgumentParser, required: bool = True, can_pool: bool = True) -> None:
    """Adds the flags that `open_test_sets` reads."""
    parser.add_argument(
        "--data",
        nargs="+",
        action="extend",
        required=required,
        metavar="SET",
        help="dataset directories, directories of datasets, benchmark names such as nju2k or sip (their test split), "
        "or scenes",
    )
    parser.set_defaults(pool=False)
    if can_pool:
        parser.add_argument("--pool", action="store_true", help="evaluate a directory of datasets as one dataset")
    add_benchmark_directories(parser)
    add_depth_options(parser)
    add_foreground(parser)


def add_benchmark_directories(parser: argparse.ArgumentParser) -> None:
    descriptions = {
        "--manual-dir": "the directory of the downloaded benchmarks",
        "--tfds-dir": "the directory in which TensorFlow Datasets prepares benchmarks",
    }
    for flag, description in descriptions.items():
        parser.add_argument(flag, type=os.path.expanduser, default="", metavar="DIR", help=description)


def make_resolver(options: argparse.Namespace) -> Any:
    from stenet_jax.data.resolver import DatasetResolver

    return DatasetResolver(options.manual_dir, options.tfds_dir, options.near, options.untagged, options.foreground)


def open_test_sets(options: argparse.Namespace, expects_depth: bool = True) -> dict[str, Any]:
    return make_resolver(options).open_test_sets(options.data, options.pool, expects_depth)


def add_images(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--images",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help=f"the images {purpose}, each as DATASET/NAME or as a name that only one dataset has",
    )


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        help="a Python or JSON config file, a work directory, or the name of a config such as smoke or stenet-swin-b",
    )


def parse_overrides(options: argparse.Namespace) -> dict[str, str]:
    """Returns {field name: text of the value} for the flags --config.<field>=<value>, which argparse does not parse."""
    overrides = {}
    arguments = iter(options.unparsed_arguments)
    for argument in arguments:
        flag, separator, inline_value = argument.partition("=")
        if not flag.startswith(OVERRIDE_PREFIX):
            raise InputError(f"{argument} is not an option: set a field with --config.<field>=<value>")
        value = inline_value if separator else next(arguments, None)
        if value is None:
            raise InputError(f"{argument} needs a value")
        overrides[flag.removeprefix(OVERRIDE_PREFIX)] = value
    return overrides


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace output files that were edited or made from other inputs"
    )


def add_per_image(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--per-image", type=parse_path, metavar="CSV", help="write the metrics of each image to this file"
    )


def list_csv_paths(*paths: Any) -> list[Any]:
    """Returns the `paths` that were given. Raises for a repeated one, or for an image, which may be an input."""
    from stenet_jax.io import pairing

    given_paths = [path for path in paths if path]
    for path in given_paths:
        if pairing.is_image(path.name) or given_paths.count(path) > 1:
            raise InputError(f"{path}: each table needs a separate .csv file")
    return given_paths


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def add_hosts(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("multiple hosts")
    group.add_argument(
        "--distributed", action="store_true", help="detect the other processes from Slurm or the TPU runtime"
    )
    group.add_argument(
        "--coordinator",
        metavar="HOST:PORT",
        help="the address of process 0, instead of --distributed; requires --processes and --process-id",
    )
    group.add_argument("--processes", type=parse_positive_int, metavar="N", help="the total number of processes")
    group.add_argument("--process-id", type=int, metavar="I", help="the index of this process, from 0 to N - 1")


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        choices=("h100", "a100"),
        help="compile ahead of time for this GPU and report the compiler's estimates; needs the cuda extra but no GPU",
    )


def add_import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        type=os.path.expanduser,
        metavar="FILE_OR_MODULE",
        help="import this Python file or module first, to register its components; may be repeated",
    )


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_metrics(rows: Mapping[str, Mapping[str, Any]]) -> None:
    """Prints a table of {row label: metrics}, with the image count and one column for each metric."""
    from stenet_jax.metrics import TITLES

    table = [["", "images", *TITLES.values()]]
    for label, metrics in rows.items():
        table.append([label, str(metrics["count"]), *(f"{metrics[name]:.4f}" for name in TITLES)])
    print(text.format_columns(table))
