"""Extracts and runs the examples in Markdown pages."""

import re
import shlex
from unittest import mock

import cv2
import numpy as np

from stenet_jax import models
from stenet_jax.data.synthetic import shapes
from stenet_jax.inference import predictor
from tests import helpers


def run_examples(page):
    """Runs each Python block of `page`, and yields its variables."""
    for code in re.findall(r"```python\n(.*?)```", (helpers.ROOT / page).read_text(), re.DOTALL):
        variables = {"__name__": __name__}
        with mock.patch("stenet_jax.load", _load_shared_model):
            exec(code, variables)
        yield variables


def read_extension_examples(page):
    """Returns {file stem: (Python code, arguments of each command)} of the page on extensions."""
    blocks = re.findall(r"```python\n(.*?)```\n\n```\n(.*?)```", (helpers.ROOT / page).read_text(), re.DOTALL)
    return {
        name: (code, [shlex.split(line)[1:] for line in commands.splitlines()])
        for name, (code, commands) in zip(("parts", "model"), blocks, strict=True)
    }


def read_commands(page):
    """Returns the arguments of each command in the untagged code blocks of `page`."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (helpers.ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    lines = "".join(code for language, code in blocks if not language).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line]


def write_example_files(run_cli, trained_workdir, directory):
    """Writes the files that the examples name."""
    rgb, depth, _ = shapes.draw_scene(np.random.default_rng(0))
    cv2.imwrite(str(directory / "photo.jpg"), rgb)
    cv2.imwrite(str(directory / "depth.png"), depth)
    clip = cv2.VideoWriter(str(directory / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (128, 96))
    for _ in range(2):
        clip.write(rgb)
    clip.release()
    (directory / "runs").mkdir()
    (directory / "runs/mine").symlink_to(trained_workdir)
    for name in ("my-model.jax", "my-model.onnx"):
        assert run_cli("export", trained_workdir, "-o", directory / name).status == 0


def _load_shared_model(*source, **options):
    if source or options:
        return predictor.load(*source, **options)
    return helpers.load_bundled_model(models.resolve_dtype("auto"))
