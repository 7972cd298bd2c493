"""Times each effect at VGA and at 12 megapixels, in Python and as a whole command."""

import argparse
import copy
import functools
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np

import stenet_jax
from benchmarks import timing
from stenet_jax import effects
from stenet_jax.io import images

RESOLUTIONS = {"VGA": (640, 480), "12 MP": (4000, 3000)}


def time_functions(model: stenet_jax.Model, rgb: np.ndarray, depth: np.ndarray) -> dict[str, float]:
    saliency = model(rgb, depth)
    refining_model = copy.copy(model)
    refining_model.refine = True
    workloads: dict[str, timing.Workload] = {
        "map": lambda: model(rgb, depth),
        "refined map": lambda: refining_model(rgb, depth),
        "mask": lambda: effects.mask(saliency),
        "largest": lambda: effects.select(saliency, "largest"),
        "overlay": lambda: effects.overlay(rgb, saliency),
        "cutout": lambda: effects.cutout(rgb, saliency),
        "background": lambda: effects.background(rgb, saliency),
        "blur": lambda: effects.blur(rgb, saliency, depth),
        "cover": lambda: effects.cover(rgb, saliency, rgb),
    }
    return timing.time_interleaved(workloads, rounds=7)


def time_commands(model_name: str, rgb: np.ndarray, depth_path: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        image_path = str(Path(temporary_directory, "image.jpg"))
        output_path = str(Path(temporary_directory, "output.png"))
        cv2.imwrite(image_path, rgb[..., ::-1])
        command = [*timing.STENET_COMMAND, "predict", image_path, depth_path]
        command += ["--model", model_name, "-o", output_path, "--overwrite"]
        flags_by_name = {
            "map": ["--effect", "map"],
            "refined map": ["--refine"],
            "mask": ["--effect", "mask"],
            "largest": ["--keep", "largest"],
            "overlay": ["--effect", "overlay"],
            "cutout": ["--effect", "cutout"],
            "background": ["--effect", "background"],
            "blur": ["--effect", "blur"],
            "cover": ["--template", image_path],
        }
        workloads = {
            name: functools.partial(subprocess.run, command + flags, check=True)
            for name, flags in flags_by_name.items()
        }
        # This fills the compilation cache. A command that follows itself would find its output finished, and skip it.
        workloads["cover"]()
        return timing.time_interleaved(workloads, rounds=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a saved model, or stenet-tiny")
    parser.add_argument("image", help="an image file, which is resized to each resolution")
    parser.add_argument("depth", help="the depth file of that image")
    options = parser.parse_args()
    model = stenet_jax.load(options.model)
    original_rgb = images.read_rgb_image(options.image).pixels
    depth = images.read_depth(options.depth).pixels
    columns = {}
    for label, size in RESOLUTIONS.items():
        rgb = cv2.resize(original_rgb, size, interpolation=cv2.INTER_CUBIC)
        columns[f"Python, {label}"] = time_functions(model, rgb, depth)
        columns[f"command, {label}"] = time_commands(options.model, rgb, options.depth)
    timing.print_columns("Seconds; in Python, an effect's time excludes the map's", columns)


if __name__ == "__main__":
    main()
