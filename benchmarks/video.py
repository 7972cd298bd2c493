"""Compares `stenet predict` on a clip with the bare model, and measures its memory and the time to find objects."""

import argparse
import functools
import itertools
import pathlib
import tempfile
from fractions import Fraction
from unittest import mock

import cv2

import stenet_jax
from benchmarks import sequence, timing
from stenet_jax import cli
from stenet_jax.io import preprocess
from stenet_jax.io.video.reader import VideoProperties
from stenet_jax.io.video.writer import VideoWriter
from stenet_jax.utils.files import Path

FRAME_RATE = Fraction(30)


def write_clip(path: pathlib.Path, frames: list[sequence.Frame], frame_count: int, size: tuple[int, int]) -> None:
    """Writes `frames` forwards and backwards, so that the motion is continuous."""
    looped_frames = itertools.cycle([cv2.resize(rgb, size) for rgb, _ in [*frames, *frames[::-1]]])
    with path.open("wb") as file, VideoWriter(file, Path(path), VideoProperties(FRAME_RATE), None) as writer:
        for index in range(frame_count):
            writer.write_frame(next(looped_frames), index / FRAME_RATE, 1 / FRAME_RATE)
        writer.finish()


def compare_frame_rates(model: stenet_jax.Model, frames: list[sequence.Frame], directory: pathlib.Path) -> None:
    """The command runs in this process with the loaded `model`, so that start-up is not timed."""
    inputs = model.preprocess_example(preprocess.read_example(*frames[0]))
    workloads = {"bare model": lambda: list(model.predict_batches([(None, inputs)] * len(frames)))}
    for width, height in ((640, 480), (1920, 1080)):
        path = directory / f"{height}.mp4"
        write_clip(path, frames, len(frames), (width, height))
        arguments = ["predict", str(path), "-o", str(directory / "out.mp4"), "--effect=mask", "--overwrite"]
        workloads[f"{width}x{height}"] = functools.partial(cli.main, arguments)
    with mock.patch("stenet_jax.inference.predictor.load", return_value=model):
        seconds = timing.time_interleaved(workloads, rounds=3)
    rows = [[name, len(frames) / value, seconds["bare model"] / value] for name, value in seconds.items()]
    timing.print_table("--effect mask", [["", "frames a second", "of the bare model's"], *rows])


def time_objects(model: stenet_jax.Model, frames: list[sequence.Frame], intrinsics: str) -> None:
    maps = list(model.stream(frames, sequence=True))
    tracker = stenet_jax.ObjectTracker(intrinsics)
    workloads = {
        "maps": lambda: list(model.stream(frames, sequence=True)),
        "objects": lambda: [tracker.find_objects(x, depth) for x, (_, depth) in zip(maps, frames, strict=True)],
    }
    seconds = timing.time_interleaved(workloads, rounds=3)
    rows = [[name, 1000 * value / len(frames), value / seconds["maps"]] for name, value in seconds.items()]
    timing.print_table("In Python", [["", "ms a frame", "ratio"], *rows])


def measure_memory(small_model: str, frames: list[sequence.Frame], directory: pathlib.Path) -> None:
    rows: timing.Table = [["frames", "peak MiB"]]
    for frame_count in (3, 300, 3000):  # The first run fills the compilation cache.
        write_clip(directory / "long.mp4", frames, frame_count, (320, 240))
        flags = "-o", directory / "out.mp4", "--effect=mask", "--overwrite", "--model", small_model
        rows.append([frame_count, timing.measure_stenet_command("predict", directory / "long.mp4", *flags).peak_mib])
    timing.print_table(small_model, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="a directory of consecutive RGB and depth frames")
    parser.add_argument("--intrinsics", default="585,585,320,240", help="of the frames (default: %(default)s)")
    parser.add_argument("--small-model", help="a saved model with which to measure the memory, such as a run of smoke")
    options = parser.parse_args()
    frames = sequence.read_frames(options.frames)
    model = stenet_jax.load()
    time_objects(model, frames, options.intrinsics)
    with tempfile.TemporaryDirectory() as directory:
        compare_frame_rates(model, frames, pathlib.Path(directory))
        if options.small_model:
            measure_memory(options.small_model, frames, pathlib.Path(directory))


if __name__ == "__main__":
    main()
