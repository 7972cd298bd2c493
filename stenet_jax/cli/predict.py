"""Predict saliency maps, cut-outs, new backgrounds or objects for an image, a directory or a video.

An interrupted run on a directory resumes where it stopped.
"""

import argparse
import contextlib
import fractions
import logging
import re
from typing import TYPE_CHECKING, Any

from stenet_jax.cli import options as shared
from stenet_jax.errors import InputError

if TYPE_CHECKING:
    from stenet_jax.inference.predictor import Model
    from stenet_jax.inference.rendering import Renderer

EFFECTS = ("map", "mask", "overlay", "cutout", "background", "blur", "cover", "objects", "points")

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rgb", type=shared.parse_path, help="an image, a video, or a directory that may also contain the depth"
    )
    parser.add_argument(
        "depth", type=shared.parse_path, nargs="?", help="a depth map, a directory of them, or a lossless 16-bit video"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=shared.parse_path,
        required=True,
        help="a file, or a directory for a file of each image or frame",
    )
    shared.add_model(parser)
    shared.add_refine(parser)
    shared.add_depth_options(parser)
    parser.add_argument("--effect", choices=EFFECTS, help="what to write (default: the saliency map)")
    parser.add_argument(
        "--background", metavar="COLOUR_OR_IMAGE", help="the new background of --effect background (default: white)"
    )
    parser.add_argument("--template", type=shared.parse_path, metavar="IMAGE", help="the template of --effect cover")
    parser.add_argument(
        "--keep",
        type=_parse_component,
        metavar="largest|X,Y",
        help="keep one connected component of the subject: the largest, or the one at a pixel",
    )
    parser.add_argument(
        "--threshold",
        type=_parse_fraction,
        default=0.5,
        help="the saliency above which a pixel belongs to the subject (default: 0.5)",
    )
    parser.add_argument(
        "--sequence", action="store_true", help="treat a directory as consecutive frames, and smooth the maps over time"
    )
    parser.add_argument(
        "--fps",
        type=_parse_frame_rate,
        help="the frame rate of a directory of frames, such as 25 or 30000/1001 (default: their timestamps, or 30)",
    )
    parser.add_argument(
        "--intrinsics",
        metavar="FX,FY,CX,CY|FILE",
        help="for objects and points: the camera's intrinsics in pixels, or Open3D's JSON file of them",
    )
    parser.add_argument(
        "--depth-scale",
        type=float,
        metavar="METRES",
        help="for objects and points: the metres per stored unit of depth (default: 0.001 for integers, 1 for floats)",
    )
    parser.add_argument(
        "--batch", type=shared.parse_positive_int, help="the batch size (default: 1 on a CPU, 8 on an accelerator)"
    )
    shared.add_overwrite(parser)


def run_command(options: argparse.Namespace) -> int:
    from stenet_jax.inference import video_prediction

    other_inputs = [shared.parse_path(x) for x in (options.template, options.background, options.intrinsics) if x]
    if video_prediction.is_video_job(options.rgb, options.depth, options.output):
        return _predict_video(options, _make_renderer(options, is_sequence=True), other_inputs)
    if options.fps:
        raise InputError("--fps applies to a directory of frames that is written as a video")
    return _predict_images(options, _make_renderer(options, options.sequence), other_inputs)


def _predict_video(options: argparse.Namespace, renderer: "Renderer", other_inputs: list[Any]) -> int:
    from tqdm import tqdm

    from stenet_jax.inference.frame_sources import FrameSource
    from stenet_jax.inference.video_prediction import VideoJob

    source = FrameSource(options.rgb, options.depth, [options.output, *other_inputs], options.fps)
    job = VideoJob(source, renderer, options.output, other_inputs, options.overwrite)
    with contextlib.closing(
        job.run_frames(_load_model(options), options.near, options.untagged, options.batch)
    ) as steps:
        for _ in tqdm(steps, total=len(source.frame_names), unit="frame", disable=None):
            pass
    return 0


def _predict_images(options: argparse.Namespace, renderer: "Renderer", other_inputs: list[Any]) -> int:
    from tqdm import tqdm

    from stenet_jax.inference import batch_prediction

    plan = batch_prediction.plan_prediction(
        options.rgb, options.depth, options.output, renderer, other_inputs, options.overwrite
    )
    is_directory = options.rgb.is_dir()
    model = _load_model(options)
    predictor = batch_prediction.BatchPredictor(
        model,
        renderer,
        settings_checksum=_compute_settings_checksum(model, renderer, options),
        near=options.near,
        untagged=options.untagged,
        batch_size=options.batch if is_directory else 1,
    )

    for problem in plan.problems:
        log.error("%s", problem)
    error_count = len(plan.problems)
    outcomes = tqdm(
        predictor.run_jobs(plan), total=len(plan.jobs), unit="image", disable=None if is_directory else True
    )
    for error in filter(None, outcomes):
        if not is_directory:
            raise error
        log.error("%s", error)
        error_count += 1
    if error_count:
        log.error("%d of the files could not be used; the others are done", error_count)
    return 1 if error_count else 0


def _parse_component(value: str) -> str | tuple[int, ...]:
    if value == "largest":
        return value
    if not re.fullmatch(r"\d+, ?\d+", value):
        raise argparse.ArgumentTypeError(f"{value!r} is neither largest nor a pixel such as 320,240")
    return tuple(map(int, value.split(",")))


def _parse_fraction(value: str) -> float:
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a number between 0 and 1, such as 0.8")
    return float(value)


def _parse_frame_rate(value: str) -> fractions.Fraction:
    with contextlib.suppress(ValueError, ZeroDivisionError):
        if 0.001 <= (rate := fractions.Fraction(value).limit_denominator(10_000)) <= 1000:
            return rate
    raise argparse.ArgumentTypeError(f"{value!r} is not a frame rate up to 1000, such as 25 or 30000/1001")


def _load_model(options: argparse.Namespace) -> "Model":
    model = shared.load_model(options)
    model.stores_trace = options.is_own_process and not options.imports and options.model in (None, "stenet-tiny")
    return model


def _make_renderer(options: argparse.Namespace, is_sequence: bool) -> "Renderer":
    from stenet_jax.inference import effects
    from stenet_jax.inference.rendering import DATA_SUFFIXES, Renderer
    from stenet_jax.objects.detection import Detector
    from stenet_jax.objects.intrinsics import read_intrinsics

    effect = options.effect or ("cover" if options.template else "background" if options.background else "map")
    if (effect == "cover") != bool(options.template) or (options.background and effect != "background"):
        raise InputError("--template goes with --effect cover, and --background with --effect background")
    if (options.intrinsics or options.depth_scale is not None) and effect not in DATA_SUFFIXES:
        raise InputError("--intrinsics and --depth-scale go with --effect objects or --effect points")
    if effect == "points" and not options.intrinsics:
        raise InputError("--effect points needs the camera's intrinsics: give them with --intrinsics FX,FY,CX,CY")
    return Renderer(
        effect=effect,
        background=effects.read_background(options.template or options.background or "white"),
        keep=options.keep,
        threshold=options.threshold,
        detector=Detector(read_intrinsics(options.intrinsics) if options.intrinsics else None, options.depth_scale),
        is_sequence=is_sequence,
    )


def _compute_settings_checksum(model: "Model", renderer: "Renderer", options: argparse.Namespace) -> str:
    """Returns a checksum of everything that the outputs depend on, apart from their own input files."""
    from importlib import metadata

    import jax
    import numpy as np

    from stenet_jax.inference.batch_prediction import compute_checksum

    background = renderer.background
    code = metadata.version("stenet-jax"), model.network, model.refine, options.imports and model.get_stablehlo()
    flags = renderer.effect, options.keep, options.threshold, options.sequence, options.near, options.untagged
    arrays = jax.tree.leaves([background.pixels, background.alpha, model.params])
    description = repr((code, flags, renderer.detector, background.profile))
    return compute_checksum([description.encode(), *map(np.asarray, arrays)])
