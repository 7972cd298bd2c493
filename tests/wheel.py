"""Installs the wheel in a new environment, with no pinned versions, and runs the README's commands there."""

import functools
import os
import pathlib
import re
import shlex
import subprocess
import sys
import tempfile

import cv2
import numpy as np
import uv

from tests import helpers

# These reduce the README's fine-tuning run to a size that compiles quickly.
SHORT_TRAINING_FLAGS = [
    "--config.steps=2",
    "--config.batch=1",
    "--config.model.size=32",
    "--config.optimiser.freeze=^(?!output1)",
]
LOAD_PRETRAINED_WEIGHTS = """
from stenet_jax.training import factory, initialisation, recipes, sharding
config = recipes.load("stenet-tiny")
initialisation.create_initial_variables(config, factory.make_trainer(config, 1, sharding.make_mesh()))
"""


def run_in_environment(directory, *arguments):
    """Runs a command in `directory`, with its virtual environment active. Prints and returns the command's stdout."""
    environment = os.environ | {
        "PATH": f"{directory / 'environment/bin'}{os.pathsep}{os.environ['PATH']}",
        "VIRTUAL_ENV": str(directory / "environment"),
        "JAX_COMPILATION_CACHE_DIR": str(directory / "compiled"),
        "XLA_FLAGS": "--xla_backend_optimization_level=0",
    }
    print("$", *arguments, flush=True)
    process = subprocess.run(arguments, cwd=directory, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    print(process.stdout, end="", flush=True)
    return process.stdout


def write_readme_inputs(directory):
    dataset = helpers.write_dataset(directory / "my/triples", "ab", (120, 160))
    cv2.imwrite(str(directory / "photo.jpg"), cv2.imread(str(dataset / "RGB/a.png")))
    (directory / "depth.png").symlink_to(dataset / "depth/a.png")
    (directory / "masks").symlink_to(dataset / "GT")


def write_shifted_maps(mask_directory, map_directory):
    """Writes each mask, shifted horizontally, as a saliency map. Returns the maps' mean absolute error."""
    map_directory.mkdir()
    errors = []
    for path in mask_directory.iterdir():
        mask = helpers.read_image(path)
        shifted = np.roll(mask, 9, axis=1)
        cv2.imwrite(str(map_directory / path.name), np.uint8(shifted))
        errors.append(np.abs(shifted - mask).mean() / 255)
    return np.mean(errors)


def read_readme_commands():
    lines = re.findall(r"^(?:pip|stenet) .*", (helpers.ROOT / "README.md").read_text(), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def make_install_command(wheel, readme_requirement, resolution):
    """Returns the command that installs `wheel` with the extras of `readme_requirement`, such as `.[train]`."""
    extras = [f"--extra={extra}" for extra in re.findall(r"\w+", readme_requirement)]
    # With pyproject.toml, the wheel's dependencies are direct ones, to which lowest-direct applies.
    requirements = [wheel, "--requirement", helpers.ROOT / "pyproject.toml", *extras]
    return [uv.find_uv_bin(), "pip", "install", "--quiet", "--resolution", resolution, *requirements]


def check_wheel(directory, resolution):
    run_command = functools.partial(run_in_environment, directory)
    run_command(uv.find_uv_bin(), "venv", "--quiet", "--python", sys.executable, directory / "environment")
    run_command(uv.find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", directory, helpers.ROOT)
    (wheel,) = directory.glob("*.whl")
    write_readme_inputs(directory)
    expected_mae = write_shifted_maps(directory / "masks", directory / "maps")
    assert expected_mae > 0.001  # Otherwise scoring the masks against themselves would pass.

    stdout_by_subcommand = {}
    for arguments in read_readme_commands():
        program, subcommand = arguments[:2]
        if program == "pip":
            run_command(*make_install_command(wheel, arguments[2], resolution))
        else:
            extra_flags = SHORT_TRAINING_FLAGS if subcommand == "train" else []
            stdout_by_subcommand[subcommand] = run_command(*arguments, *extra_flags)
    assert f"{expected_mae:.4f}" in stdout_by_subcommand["score"].split()
    assert helpers.read_image(directory / "cutout.png").shape == (120, 160, 4)
    assert [row["step"] for row in helpers.read_metrics_log(directory / "runs/mine")] == [2]

    # The README's commands do not initialise a model from pretrained encoder weights.
    run_command("python", "-c", LOAD_PRETRAINED_WEIGHTS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_wheel(pathlib.Path(temporary_directory), resolution=sys.argv[1])
