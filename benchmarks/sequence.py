"""Measures the flicker of a video's masks with and without temporal smoothing, and the cost of the smoothing."""

import argparse
import functools
import itertools
import tempfile
from collections.abc import Callable

import cv2
import numpy as np

import stenet_jax
from benchmarks import timing
from stenet_jax.inference.frame_sources import FrameSource
from stenet_jax.io import images
from stenet_jax.utils.files import Path

Frame = tuple[np.ndarray, np.ndarray]

BASELINE = "single frames"
IS_SEQUENCE_BY_MODE = {BASELINE: False, "sequence": True}


def read_frames(directory: Path) -> list[Frame]:
    frames = []
    for frame in FrameSource(directory, None, []).iterate_frames():
        if frame.depth is None:
            raise SystemExit(f"{frame.image} has no depth file")
        frames.append((images.read_rgb_image(frame.image).pixels, images.read_depth(frame.depth).pixels))
    return frames


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    union = (first | second).sum()
    return float((first & second).sum() / union) if union else 1.0


def compute_mean_iou(first_masks: list[np.ndarray], second_masks: list[np.ndarray]) -> float:
    return float(np.mean([compute_iou(*pair) for pair in zip(first_masks, second_masks, strict=True)]))


def estimate_source_positions(frames: list[Frame]) -> list[np.ndarray]:
    """Returns, for each frame after the first, the (x, y) of each pixel in the previous frame.

    It uses Farnebäck's optical flow at full resolution, which is independent of the flow of the temporal smoothing.
    """
    grey_frames = [cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb, _ in frames]
    positions = np.dstack(np.indices(grey_frames[0].shape, np.float32)[::-1])
    estimate_flow = functools.partial(
        cv2.calcOpticalFlowFarneback,
        flow=None,
        pyr_scale=0.5,
        levels=4,
        winsize=21,
        iterations=3,
        poly_n=5,
        poly_sigma=1.1,
        flags=0,
    )
    return [positions + estimate_flow(current, previous) for previous, current in itertools.pairwise(grey_frames)]


def compute_flicker(masks: list[np.ndarray], source_positions: list[np.ndarray]) -> float:
    """Returns 1 minus the mean IoU of each mask with the motion-compensated previous mask."""
    warped_masks = [
        cv2.remap(mask.view(np.uint8), positions, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE).view(bool)
        for mask, positions in zip(masks[:-1], source_positions, strict=True)
    ]
    return 1 - compute_mean_iou(masks[1:], warped_masks)


def predict_frames(model: stenet_jax.Model, frames: list[Frame], is_sequence: bool) -> list[np.ndarray]:
    return list(model.stream(iter(frames), sequence=is_sequence))


def run_predict_command(model_name: str, directory: Path, is_sequence: bool) -> None:
    flags = ["--sequence"] if is_sequence else []
    with tempfile.TemporaryDirectory() as output_directory:
        timing.measure_stenet_command("predict", directory, "-o", output_directory, "--model", model_name, *flags)


def time_modes(function: Callable[[bool], object]) -> dict[str, float]:
    workloads = {mode: functools.partial(function, is_sequence) for mode, is_sequence in IS_SEQUENCE_BY_MODE.items()}
    return timing.time_interleaved(workloads, rounds=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="a directory of video frames and their depth maps")
    parser.add_argument("--model", default="stenet-tiny", help="a saved model (default: %(default)s)")
    options = parser.parse_args()
    model = stenet_jax.load(options.model)
    frames = read_frames(options.frames)
    large_frames = [(cv2.resize(rgb, (2880, 2160)), depth) for rgb, depth in frames[:10]]

    masks_by_mode = {
        mode: [saliency > 0.5 for saliency in predict_frames(model, frames, is_sequence)]
        for mode, is_sequence in IS_SEQUENCE_BY_MODE.items()
    }
    source_positions = estimate_source_positions(frames)
    columns = {
        "flicker": {mode: compute_flicker(masks, source_positions) for mode, masks in masks_by_mode.items()},
        "IoU": {mode: compute_mean_iou(masks, masks_by_mode[BASELINE]) for mode, masks in masks_by_mode.items()},
        "Python, s": time_modes(functools.partial(predict_frames, model, frames)),
        "ten at 6 MP, s": time_modes(functools.partial(predict_frames, model, large_frames)),
        "command, s": time_modes(functools.partial(run_predict_command, options.model, options.frames)),
    }
    timing.print_columns(f"{len(frames)} frames", columns)


if __name__ == "__main__":
    main()
