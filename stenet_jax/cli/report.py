"""Compare several methods on several datasets, in tables and plots.

Saliency maps are read from PRED_ROOT/<method>/<dataset>/. Masks are read from the datasets of --data, or else from
GT_ROOT/<dataset>/ or its GT subdirectory.
"""

import argparse
import sys
from typing import TYPE_CHECKING

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError, get_choice
from stenet_jax.utils import tables

if TYPE_CHECKING:
    from stenet_jax.evaluation.report.inputs import ReportInputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "maps", type=shared.parse_path, metavar="PRED_ROOT", help="a directory with a subdirectory for each method"
    )
    parser.add_argument(
        "masks",
        type=shared.parse_path,
        nargs="?",
        metavar="GT_ROOT",
        help="a directory with a subdirectory for each dataset",
    )
    shared.add_test_data(parser, required=False, can_pool=False)
    parser.add_argument(
        "-o",
        "--output",
        type=shared.parse_path,
        metavar="DIR",
        help="write report.html, the tables in every format, the curves and the example images to this directory",
    )
    parser.add_argument(
        "--format",
        choices=tuple(tables.FORMATS),
        default="terminal",
        help="the format of the printed tables (default: %(default)s)",
    )
    parser.add_argument(
        "--columns",
        choices=("stenet", "d3net", "all"),
        default="stenet",
        help="the paper whose metrics and published results are shown (default: %(default)s)",
    )
    parser.add_argument(
        "--methods", nargs="+", default=(), metavar="NAME", help="include only these methods, in this order"
    )
    parser.add_argument(
        "--datasets", nargs="+", default=(), metavar="NAME", help="include only these datasets, in this order"
    )
    parser.add_argument("--no-published", action="store_true", help="omit the results published in the papers")
    parser.add_argument("--no-groups", action="store_true", help="rank all methods together, whatever their backbone")
    parser.add_argument("--intervals", action="store_true", help="add 95 %% bootstrap confidence intervals")
    parser.add_argument(
        "--compare", nargs=2, default=(), metavar="METHOD", help="add a paired bootstrap comparison of two methods"
    )
    parser.add_argument("--partial", action="store_true", help="skip images whose map is missing or unreadable")
    parser.add_argument(
        "--examples",
        type=shared.parse_positive_int,
        default=6,
        metavar="N",
        help="the number of rows in each grid of example images (default: %(default)s)",
    )
    parser.add_argument(
        "--worst", metavar="METHOD", help="show the example images on which this method has the lowest S-measure"
    )
    shared.add_images(parser, "of the qualitative comparison")
    parser.add_argument(
        "--attributes",
        type=shared.parse_path,
        metavar="CSV",
        help="also group the images by each column of this file, which has a column `image`",
    )
    parser.add_argument(
        "--breakdown",
        nargs="?",
        const="s",
        metavar="METRIC",
        help="print the scores by object size, object count and attribute instead, for this metric (default: s)",
    )
    shared.add_overwrite(parser)


def run_command(options: argparse.Namespace) -> None:
    import cv2

    from stenet_jax import metrics
    from stenet_jax.evaluation.report import attributes, published
    from stenet_jax.evaluation.report.breakdown import Breakdown
    from stenet_jax.evaluation.report.content import Report

    cv2.setNumThreads(1)  # Images are scored in parallel, one on each core.
    breakdown_metric = options.breakdown or "s"
    get_choice("metric", breakdown_metric, metrics.TITLES)
    if options.images and not options.output:
        raise InputError("--images selects the rows of a figure: give a directory for it with -o")
    prints_breakdown = bool(options.breakdown or (options.attributes and not options.output))

    inputs = _open_inputs(options)
    for method in filter(None, (*options.compare, options.worst)):
        get_choice("method", method, inputs.info_by_method)
    compared_images = [inputs.image_index.find_image(name) for name in options.images]
    image_attributes = attributes.read_attributes(options.attributes, inputs.image_index) if options.attributes else {}
    if options.output:
        from stenet_jax.evaluation.report.outputs import ReportWriter  # Matplotlib is slow to import.

        # A report may replace one with fewer datasets.
        mask_source = {"masks": options.masks} if options.masks else {f"dataset {x}": None for x in inputs.scorers}
        source = {"methods": options.maps, **mask_source}
        writer = ReportWriter(options.output, list(inputs.scorers), source, options.overwrite)

    sections = inputs.measure_sections(
        paper=None if options.no_published else options.columns,
        with_intervals=options.intervals,
        with_details=prints_breakdown or bool(options.output),
        with_thumbnails=bool(options.output),
    )
    report = Report(sections, published.COLUMNS[options.columns], options.compare, may_group=not options.no_groups)
    breakdown = Breakdown(sections, image_attributes, breakdown_metric)
    sys.stdout.write(tables.FORMATS[options.format].render(breakdown if prints_breakdown else report))
    if options.output:
        writer.write_summary(report, breakdown)
        writer.write_examples(report, options.examples, options.worst, compared_images)


def _open_inputs(options: argparse.Namespace) -> "ReportInputs":
    from stenet_jax.evaluation.report.inputs import ReportInputs, Selection

    if bool(options.masks) == bool(options.data):
        raise InputError("give the masks either as GT_ROOT or with --data")
    if not options.maps.is_dir():
        raise InputError(f"{options.maps} is not a directory")
    selection = Selection(options.maps, options.methods, options.datasets, options.partial)
    if options.masks:
        return ReportInputs.from_mask_root(selection, options.masks, options.foreground)
    return ReportInputs.from_datasets(selection, shared.open_test_sets(options, expects_depth=False))
