"""Behaviour without the optional packages. Setting `sys.modules[name] = None` makes its import fail."""

import subprocess
import sys

from tests import helpers


def test_model_trainer_and_evaluation_import_without_tensorflow_and_pytorch():
    code = """
import sys
sys.modules.update(tensorflow=None, tensorflow_datasets=None, torch=None)
import stenet_jax
import stenet_jax.evaluation.model_evaluation
import stenet_jax.training.dry_run
import stenet_jax.training.trainer
assert stenet_jax.untrained("stenet-micro", dtype="bfloat16").size == 48
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_train_without_extra_names_what_to_install(tmp_path):
    code = """
import sys
sys.modules.update(tensorboardX=None)
from stenet_jax import cli
sys.exit(cli.main())
"""
    command = [sys.executable, "-c", code, "train", *helpers.make_train_flags(tmp_path)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert helpers.CommandResult(process.returncode, process.stdout, process.stderr).has_error("[train] extra")
