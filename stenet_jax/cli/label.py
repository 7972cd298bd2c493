"""Create a model-labelled dataset from the pairs on which a model's predictions are consistent."""

import argparse
import logging

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=shared.parse_path, help="a directory of images, with or without depth")
    parser.add_argument(
        "-o",
        "--output",
        type=shared.parse_path,
        required=True,
        help="a new directory, for the subdirectories RGB, depth and GT",
    )
    parser.add_argument(
        "--agreement",
        type=float,
        default=0.7,
        metavar="FRACTION",
        help="keep a pair if the maps of its views have at least this IoU (default: %(default)s)",
    )
    shared.add_model(parser)
    shared.add_depth_options(parser)
    shared.add_overwrite(parser)


def run_command(options: argparse.Namespace) -> int:
    from tqdm import tqdm

    from stenet_jax.inference import batch_prediction
    from stenet_jax.io import outputs, pairing

    if not 0 <= options.agreement <= 1:
        raise InputError(f"--agreement must be a fraction from 0 to 1, got {options.agreement}")
    if not options.data.is_dir():
        raise InputError(f"{options.data} is not a directory")
    outputs.check_not_existing(options.output, options.overwrite)
    listings = batch_prediction.list_input_files(options.data, excluded_paths=[options.output])
    files_by_name = pairing.match_files(listings).require_complete()

    from stenet_jax.inference import pseudo_labels

    role_directories = [options.output / name for name in pseudo_labels.ROLE_DIRECTORIES.values()]
    input_directories = [listing.directory for listing in listings.values()]
    outputs.check_not_inputs([options.output, *role_directories], [options.data, *input_directories])

    model = shared.load_model(options)
    kept_count = 0
    failure_count = 0
    for name, files in tqdm(files_by_name.items(), unit="image", disable=None):
        try:
            pair = pseudo_labels.UnlabelledPair.from_files(files, options.near, options.untagged)
            label = pseudo_labels.predict_label(model, pair.example)
        except InputError as error:
            log.error("%s", error)
            failure_count += 1
            continue
        if label.agreement >= options.agreement:
            pair.write_example(options.output, name, label.mask)
            kept_count += 1
    if not kept_count:
        raise InputError(
            f"none of the {len(files_by_name)} images in {options.data} has a view agreement of at least "
            f"{options.agreement}; decrease --agreement"
        )
    log.info("kept %d of %d images; their masks are model-labelled", kept_count, len(files_by_name))
    print(options.output)
    return 1 if failure_count else 0
