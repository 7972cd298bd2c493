"""Count a model's parameters, and its multiply-accumulates for one image."""

import argparse
import os

from stenet_jax.cli import options as shared
from stenet_jax.utils import text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        type=os.path.expanduser,
        help="a preset such as stenet-swin-b or d3net, a work directory, or an exported directory",
    )
    shared.add_json(parser)


def run_command(options: argparse.Namespace) -> None:
    from stenet_jax import models
    from stenet_jax.models import macs
    from stenet_jax.storage import saved_model

    model_config = saved_model.read_model_config(options.name)
    counts = macs.describe_cost(models.build(model_config))
    if options.json:
        shared.print_json(counts)
        return
    rows = [
        ["parameters", f"{counts['params']:,}"],
        ["conv and linear", f"{counts['macs'] / 1e9:.3f} GMAC"],
        ["attention products", f"{counts['attention_macs'] / 1e9:.3f} GMAC"],
    ]
    rows += [[name, str(value)] for name, value in model_config.items()]
    print(text.format_columns(rows, left=2))
