"""Convert the weights that D3Net's authors released to an exported directory."""

import argparse

from stenet_jax.cli import options as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        type=shared.parse_path,
        metavar="DIR",
        help="a directory with RgbdNet.safetensors, RgbNet.safetensors and DepthNet.safetensors",
    )
    parser.add_argument("-o", "--output", type=shared.parse_path, required=True, help="a new directory")
    shared.add_overwrite(parser)


def run_command(options: argparse.Namespace) -> None:
    from stenet_jax.storage import d3net_import, saved_model

    saved_model.check_output_path(options.output, options.directory, options.overwrite)
    saved_model.write_model(options.output, *d3net_import.read_released_weights(options.directory))
    print(options.output)
