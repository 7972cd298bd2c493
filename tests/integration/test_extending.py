"""The extensions that docs/extending.md shows, run through every command."""

import shutil

import jax
import numpy as np
import pytest

from stenet_jax.storage import saved_model
from tests import documented_examples, helpers

EXAMPLES = documented_examples.read_extension_examples("docs/extending.md")


@pytest.mark.parametrize("name", EXAMPLES)
def test_documented_extension_works_with_every_command(run_cli, tmp_path, reset_registries, name):
    code, commands = EXAMPLES[name]
    assert len(code.splitlines()) < 100
    (tmp_path / f"{name}.py").write_text(code)
    helpers.write_dataset(tmp_path / "my/triples", "abcd", (96, 128))
    train_command, eval_command, predict_command, export_command, study_command = commands
    train_command = [*train_command, "--config.save_every=50"]
    workdir = tmp_path / "runs" / name

    assert run_cli(*train_command).status == 0
    _, uninterrupted_variables = saved_model.read_model(workdir)
    rows = helpers.read_metrics_log(workdir)
    shutil.rmtree(workdir / "checkpoints/100")
    assert run_cli(*train_command, "--config.losses.bce=1").has_error("losses.bce was None, now 1.0")
    assert "resuming from step 50" in run_cli(*train_command).err
    _, resumed_variables = saved_model.read_model(workdir)
    jax.tree.map(np.testing.assert_array_equal, resumed_variables, uninterrupted_variables)
    if name == "parts":
        assert rows[0]["loss"] == pytest.approx(rows[0]["loss/hybrid"] + 0.5 * rows[0]["loss/edge"])
        assert rows[-1]["loss/edge"] < 0.5 * rows[0]["loss/edge"]

    for command in (eval_command, predict_command, export_command):
        reset_registries()
        command_without_import = command[0], *command[3:]
        assert run_cli(*command_without_import).has_error("--import")
    reset_registries()
    assert run_cli(*eval_command, "--json").json()["s"] > 0.7
    assert run_cli(*predict_command).status == 0
    assert run_cli(*export_command).status == 0
    header, row = run_cli(*study_command).out.splitlines()[:2]
    costs = dict(zip(header.split(","), row.split(","), strict=True))
    assert float(costs["backward_ms"]) > 0

    if name == "model":
        # A change to the code invalidates the existing maps.
        original_map = helpers.read_image("maps/a.png")
        (tmp_path / "model.py").write_text(code.replace("sigmoid(logits)", "sigmoid(-logits)"))
        assert run_cli(*predict_command).status == 0
        np.testing.assert_allclose(helpers.read_image("maps/a.png"), 255 - original_map, atol=1)

        # A change to the parameter shapes is reported.
        (tmp_path / "model.py").write_text(code.replace("(2, 2, 1)", "(2, 2, 1, 1)"))
        assert run_cli(*predict_command).has_error("do not fit")


def test_plugin_is_imported_by_module_name(run_cli, tmp_path, reset_registries):
    code, _ = EXAMPLES["model"]
    (tmp_path / "model.py").write_text(code)
    assert run_cli("info", "early-fusion").has_error("--import")
    assert run_cli("info", "early-fusion", "--import", "model", "--json").json()["params"] == 5249


def test_failed_plugin_import_is_reported_in_one_line(run_cli, tmp_path, reset_registries):
    (tmp_path / "broken.py").write_text("x = 1\ny = z\n")
    assert run_cli("info", "d3net", "--import", "broken.py").has_error("broken.py, line 2", "NameError")
    for missing_plugin in ("missing.py", "missing"):
        assert run_cli("info", "d3net", "--import", missing_plugin).has_error(missing_plugin)
