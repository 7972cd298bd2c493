"""Reads the files of a released commit. A test that needs them is skipped in a checkout without history."""

import subprocess

import pytest

from tests import helpers


def read_file(commit, path):
    result = subprocess.run(["git", "show", f"{commit}:{path}"], cwd=helpers.ROOT, capture_output=True)
    if result.returncode:
        pytest.skip("needs the repository's history")
    return result.stdout


def copy_bundled_model(commit, directory):
    directory.mkdir()
    for name in ("config.json", "model.safetensors"):
        (directory / name).write_bytes(read_file(commit, f"stenet_jax/storage/stenet-tiny/{name}"))
