import functools
import json
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
from typing import NamedTuple

import cv2
import jax
import numpy as np

from stenet_jax import models
from stenet_jax.data.augmentation import Augmentation
from stenet_jax.data.sampler import Sampler
from stenet_jax.data.synthetic import shapes
from stenet_jax.inference.predictor import load

ROOT = pathlib.Path(__file__).parents[1]

# Compilation dominates the test time, so each test uses the smallest network that contains its subject.
ONE_LEVEL = {"encoder": "swin-stem", "size": 32, "iterations": 1, "cells": (2,), "picks": (4,), "patches": (2,)}
EVERY_LAYER = ONE_LEVEL | {"encoder": "swin-nano", "swin_window": 4, "iterations": 2}
D3NET_MICRO = models.preset("d3net") | {"encoder": "vgg-micro", "size": 32, "width": 8}


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def has_error(self, *fragments):
        """Asserts a non-zero exit with one error line, and returns whether that line contains all `fragments`."""
        assert self.status != 0
        (line,) = [line for line in self.err.splitlines() if line.startswith("stenet ")]
        assert "Traceback" not in self.err
        return all(str(fragment) in line for fragment in fragments)


def build_micro_network(dtype="float32", remat=False, **settings):
    return models.build(models.preset("stenet-micro") | settings, dtype, remat)


@functools.cache
def load_bundled_model(dtype):
    """Loads the model once in a process, since each new `Model` traces its programs again."""
    return load(dtype=dtype)


def make_scenes_batch(size, count=2):
    rows = map(Sampler([shapes.Scenes()], size, Augmentation(rotate=0), seed=0), range(count))
    return dict(zip(("rgb", "depth", "mask"), map(np.stack, zip(*rows, strict=True)), strict=True))


def find_free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def make_train_flags(workdir, *flags):
    settings = [f"--config.model.{key}={value}" for key, value in EVERY_LAYER.items()]
    return ["--config", str(ROOT / "configs/smoke.py"), "--workdir", str(workdir), *settings, *map(str, flags)]


def launch_training(workdir, *flags, devices=1, **popen):
    """Starts `train.py` as a process of its own."""
    log = tempfile.TemporaryFile("w+")  # noqa: SIM115
    command = [sys.executable, ROOT / "train.py", *make_train_flags(workdir, *flags)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT / "tests/without_torch")}
    process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, **popen)
    process.log = log
    return process


def wait_for_exit(process, timeout=400):
    try:
        return process.wait(timeout)
    finally:
        process.kill()


def read_process_log(process):
    return os.pread(process.log.fileno(), 2**24, 0).decode()  # The process shares the file's position.


def read_metrics_log(workdir):
    path = workdir / "metrics.jsonl"
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]


def perturb_parameters(variables, seed=0):
    """Adds noise to every parameter, since initial zeros and identities would hide errors."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: (x + 0.1 * rng.standard_normal(x.shape)).astype(np.float32), variables)


def write_dataset(
    directory, names, shape=(48, 64), subdirectories=("RGB", "depth", "GT"), endings=("", "", ""), seed=0
):
    for index, name in enumerate(names):
        rgb, depth, mask = shapes.draw_scene(np.random.default_rng([seed, 7, index]), shape)
        for subdirectory, ending, image in zip(subdirectories, endings, (rgb[..., ::-1], depth, mask), strict=True):
            (directory / subdirectory).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(directory / subdirectory / f"{name}{ending}.png"), image)
    return directory


def measure_panel_colour(path, columns):
    """Returns the fraction of coloured pixels in each column of a figure, below its legend. Axes and text are grey."""
    coloured = np.ptp(cv2.imread(str(path)), axis=2) > 20
    return [panel[len(panel) // 8 :].mean() for panel in np.array_split(coloured, columns, axis=1)]


def read_image(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED).astype(int)
