"""`stenet study` and `stenet inspect`."""

import csv
import io

import pytest

from stenet_jax import models
from stenet_jax.study import inference_ablation
from tests import helpers


def test_study_times_cases_within_memory_limit_and_only_estimates_others(run_cli, tmp_path):
    flags = "--mechanisms", "dense", "--sides", 8, 96, "--memory", 0.05, "--remat", "-o", tmp_path
    small, large = csv.DictReader(io.StringIO(run_cli("study", *flags).out))
    assert float(small["forward_ms"]) > 0
    assert float(small["backward_ms"]) > 0
    assert int(large["attention_macs"]) == 4 * 96**4 * 64
    assert large["backward_ms"] == ""
    assert int(large["backward_bytes"]) > 2**30
    assert min(helpers.measure_panel_colour(tmp_path / "side.png", 5)) > 0


def test_study_reports_each_batch_size_with_interval_and_throughput(run_cli):
    flags = "--mechanisms", "caf", "--sides", 8, "--batches", 1, 3, "--passes", "forward"
    _, single, triple = csv.DictReader(io.StringIO(run_cli("study", *flags).out))
    assert (triple["sweep"], triple["batch"], triple["macs"]) == ("batch", "3", single["macs"])
    assert int(triple["forward_bytes"]) > int(single["forward_bytes"])
    assert float(triple["forward_ms_low"]) < float(triple["forward_ms"]) < float(triple["forward_ms_high"])
    assert float(triple["forward_images_per_second"]) == pytest.approx(3000 / float(triple["forward_ms"]))


def test_headline_compares_modules_inside_network(run_cli, tmp_path, monkeypatch):
    monkeypatch.setitem(models.PRESETS, "small", helpers.build_micro_network(**helpers.ONE_LEVEL))
    result = run_cli("study", "--headline", "--model", "small", "--sizes", 32, "--passes", "forward", "-o", tmp_path)
    rows = {row["variant"]: row for row in csv.DictReader(io.StringIO(result.out))}
    added_macs = {
        name: int(row["attention_macs"]) - int(rows["feed-forward"]["attention_macs"]) for name, row in rows.items()
    }
    assert added_macs["dense"] == 4 * 8**4 * 8  # Two matmuls in each direction, on 8 x 8 pixels of 8 channels.
    assert 0 < added_macs["SAGEM"] < added_macs["SAGEM+SALRM"]
    assert float(rows["feed-forward"]["forward_added_ms"]) == float(rows["dense"]["forward_over_dense_ms"]) == 0
    assert "beat dense attention" in result.err
    assert min(helpers.measure_panel_colour(tmp_path / "headline-batch-1.png", 3)) > 0
    assert run_cli("study", "--headline", "--model", "d3net").has_error("needs a STENet")


def test_inspect_plots_superpixels_features_and_selected_pixels(run_cli, trained_workdir, tmp_path):
    helpers.write_dataset(tmp_path, "a")
    input_paths = tmp_path / "RGB/a.png", tmp_path / "depth/a.png"
    assert run_cli("inspect", *input_paths, "--model", trained_workdir, "-o", tmp_path).status == 0
    for name, column_count in {"superpixels": 2, "outlines": 2, "features": 5, "picks": 2}.items():
        assert min(helpers.measure_panel_colour(tmp_path / f"{name}.png", column_count)) > 0.1


def test_ablations_are_measured_against_full_model(run_cli, trained_workdir):
    flags = "--model", trained_workdir, "--data", "scenes"
    full_score = run_cli("eval", *flags, "--json").json()["s"]
    table = run_cli("study", "--knock-out", *flags).out
    rows = {row["part"]: row for row in csv.DictReader(io.StringIO(table)) if row["score"] == "s"}

    assert list(rows) == [
        inference_ablation.GRID_ABLATION,
        *inference_ablation.PARAMETER_ABLATIONS,
        inference_ablation.DEPTH_ABLATION,
    ]
    distinct_changes = {row["change"] for row in rows.values()} - {"0.0"}
    assert len(distinct_changes) == len(rows)  # Each ablation removes a different component.
    for row in rows.values():
        assert float(row["whole"]) == pytest.approx(full_score, abs=1e-4)
    rgb_only_score = run_cli("eval", *flags, "--without-depth", "--json").json()["s"]
    assert float(rows[inference_ablation.DEPTH_ABLATION]["change"]) == pytest.approx(
        rgb_only_score - full_score, abs=1e-4
    )


def test_ablation_requires_data(run_cli):
    assert run_cli("study", "--knock-out").has_error("--data")
