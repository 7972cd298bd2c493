"""Score a directory of saliency maps against a directory of masks."""

import argparse
import logging
from typing import TYPE_CHECKING

from stenet_jax.cli import options as shared
from stenet_jax.utils import text

if TYPE_CHECKING:
    from stenet_jax.evaluation.directory_scoring import DatasetMetrics

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("maps", type=shared.parse_path, metavar="PRED_DIR", help="a directory of saliency maps")
    parser.add_argument(
        "masks", type=shared.parse_path, metavar="GT_DIR", help="a directory of masks, or a dataset's directory"
    )
    parser.add_argument("--partial", action="store_true", help="skip images whose map is missing or unreadable")
    shared.add_per_image(parser)
    parser.add_argument(
        "--curves",
        type=shared.parse_path,
        metavar="CSV",
        help="write precision, recall, F-measure and E-measure at each threshold to this file",
    )
    shared.add_foreground(parser)
    shared.add_overwrite(parser)
    shared.add_json(parser)


def run_command(options: argparse.Namespace) -> None:
    import cv2

    from stenet_jax.evaluation import directory_scoring
    from stenet_jax.io.outputs import OutputWriter

    paths = shared.list_csv_paths(options.per_image, options.curves)
    writer = OutputWriter(paths, {"maps": options.maps, "masks": options.masks}, options.overwrite)
    cv2.setNumThreads(1)  # Images are scored in parallel, one on each core.
    result = directory_scoring.score_directory(
        options.maps, options.masks, partial=options.partial, foreground=options.foreground
    )
    if options.per_image:
        writer.write(options.per_image, _format_per_image_csv(result))
    if options.curves:
        writer.write(options.curves, _format_curves_csv(result))

    scores = result.total.scores()
    if result.is_partial:
        log.warning("partial result: %d of %d masks were scored", scores["count"], result.mask_count)
    if options.json:
        mask_count = {"masks": result.mask_count} if options.partial else {}
        shared.print_json(scores | mask_count)
    else:
        partial_count = {"count": f"{scores['count']} of {result.mask_count}"} if result.is_partial else {}
        shared.print_metrics({options.maps.name: scores | partial_count})


def _format_per_image_csv(result: "DatasetMetrics") -> str:
    from stenet_jax import metrics

    rows = ([name, *scores.tolist()] for name, scores in zip(result.names, result.image_scores, strict=True))
    return text.format_csv([["image", *metrics.KEYS], *rows])


def _format_curves_csv(result: "DatasetMetrics") -> str:
    from stenet_jax import metrics

    curves = [result.total.get_curve(name).tolist() for name in metrics.CURVES]
    rows = zip(range(256), *curves, strict=True)
    return text.format_csv([["threshold", *metrics.CURVES], *rows])
