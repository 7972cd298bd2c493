"""`stenet eval` and `Evaluation`."""

import jax
import numpy as np
import pytest

import stenet_jax
from stenet_jax import models
from stenet_jax.data.datasets import Subset
from stenet_jax.data.synthetic import shapes
from stenet_jax.evaluation.model_evaluation import Evaluation
from stenet_jax.storage import saved_model
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.utils.files import Path
from tests import helpers


@pytest.fixture
def run_eval(run_cli, trained_workdir):
    return lambda data, *flags: run_cli("eval", "--model", trained_workdir, "--data", data, *flags)


def evaluate_model(model, dataset):
    return Evaluation(model, dataset).evaluate_dataset().accumulators["model"].scores()


def test_bfloat16_s_measure_is_close_to_float32(trained_workdir):
    dataset = shapes.Scenes(32, seed=3)
    expected = evaluate_model(stenet_jax.load(trained_workdir, dtype="float32"), dataset)["s"]
    actual = evaluate_model(stenet_jax.load(trained_workdir, dtype="bfloat16"), dataset)["s"]
    assert expected > 0.8
    assert 0 < abs(actual - expected) < 0.002


def test_eval_equals_predict_then_score(run_cli, run_eval, predict, tmp_path):
    for seed, name in enumerate("ab"):
        helpers.write_dataset(tmp_path / "sets" / name, "123", (70, 90), seed=seed)
    expected = pytest.approx(run_eval(tmp_path / "sets", "--json").json()["b"], abs=1e-10)
    assert run_eval(tmp_path / "sets/b", "--json").json() == expected
    assert predict(tmp_path / "sets/b", "-o", tmp_path / "maps", "--near", "dark").status == 0
    assert run_cli("score", tmp_path / "maps", tmp_path / "sets/b", "--json").json() == expected


def test_eval_saves_scored_maps_and_protects_existing_files(run_cli, run_eval, tmp_path):
    data = helpers.write_dataset(tmp_path / "set", "12", (70, 90))
    flags = "-o", tmp_path / "maps", "--json"
    expected = pytest.approx(run_eval(data, *flags).json(), abs=1e-10)
    assert run_cli("score", tmp_path / "maps/set", data, "--json").json() == expected
    assert run_eval(data, *flags).json() == expected
    assert run_eval(data, *flags, "--without-depth").has_error("1.png", "--overwrite")

    (tmp_path / "link").mkdir()
    (tmp_path / "link/set").symlink_to(data / "GT")
    assert run_eval(data, "-o", tmp_path / "link", "--overwrite").has_error("one of the inputs")


def test_eval_resolves_dataset_names_and_pools_datasets(run_eval, tmp_path):
    helpers.write_dataset(tmp_path / "sets/a", "1", seed=0)
    helpers.write_dataset(tmp_path / "sets/b", "123", seed=1)
    by_dataset = run_eval(f"scenes,{tmp_path}/sets", "--json").json()
    assert {name: scores["count"] for name, scores in by_dataset.items()} == {"scenes": 64, "a": 1, "b": 3}
    pooled = run_eval(tmp_path / "sets", "--json", "--pool").json()
    assert pooled["s"] == pytest.approx((by_dataset["a"]["s"] + 3 * by_dataset["b"]["s"]) / 4)
    assert run_eval("nju3k", "--json").has_error("nju3k", "neither a directory", "sip")
    assert run_eval("sip", "--json", "--tfds-dir", tmp_path).has_error("missing SIP test", "--manual-dir")


def test_eval_warns_about_empty_masks(run_eval, tmp_path):
    helpers.write_dataset(tmp_path, "ab")
    (tmp_path / "GT/a.png").unlink()
    np.save(tmp_path / "GT/a.npy", np.zeros((48, 64), bool))
    assert "1 masks are empty" in run_eval(tmp_path).err


def test_multi_device_evaluation_scores_each_image_once(trained_workdir, model):
    dataset = Subset(shapes.Scenes(), range(7))
    multi_device_model = stenet_jax.load(trained_workdir, devices=jax.devices())
    actual = evaluate_model(multi_device_model, dataset)
    assert actual == pytest.approx(evaluate_model(model, dataset), abs=1e-4)


def test_eval_reports_rows_of_d3net_table_v(run_cli, tmp_path):
    variables = helpers.perturb_parameters(models.initialise(models.build(helpers.D3NET_MICRO)))
    metadata = ModelMetadata(helpers.D3NET_MICRO, needs_depth=False)
    saved_model.write_model(Path(tmp_path / "model"), metadata, variables)
    data = helpers.write_dataset(tmp_path / "data", "12345")

    scores = run_cli("eval", "--model", tmp_path / "model", "--data", data, "--json", "--thresholds", 0, 0.15, 1).json()
    rows = scores.pop("rows")
    assert rows["threshold 0"] == rows["RgbNet"]
    assert rows["threshold 0.15"] == pytest.approx(scores)
    assert rows["threshold 1"] == rows["RgbdNet"]
    worse_stream, better_stream = sorted(rows[name]["s"] for name in ("RgbNet", "RgbdNet"))
    assert rows["lower bound"]["s"] <= worse_stream < better_stream <= rows["upper bound"]["s"]
