"""The benchmark scripts that report accuracy, on inputs whose result is known. No test asserts a time."""

import re
import sys

import cv2
import numpy as np
import pytest

import stenet_jax
from benchmarks import points, precision, sequence
from tests import helpers, rendered_scenes


@pytest.fixture
def run_benchmark(monkeypatch, capsys):
    """Returns a function that runs a script, and returns the numbers in each row of its table by the row's name."""

    def run_script(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script.__name__, *map(str, arguments)])
        script.main()
        _, _, *lines = capsys.readouterr().out.strip().splitlines()
        rows = [re.split(r"\s{2,}", line.strip()) for line in lines]
        return {name: [float(cell.removesuffix(" %")) for cell in cells] for name, *cells in rows}

    return run_script


def test_points_benchmark_counts_masked_wall_pixels_as_distant(run_benchmark, monkeypatch, tmp_path):
    scene = rendered_scenes.compose_scene(rendered_scenes.cast_sphere((0, 0, 1), 0.15))
    mask = np.uint8(255 * scene.labels)
    for name, image in {"RGB": np.dstack([mask] * 3), "depth": np.uint16(1000 * scene.distances), "GT": mask}.items():
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "a.png"), image)
    saliency = scene.make_saliency(overshoot=2)
    monkeypatch.setattr(stenet_jax, "load", lambda *_, **__: lambda *_, **__: saliency)

    rows = run_benchmark(points, tmp_path, ",".join(map(str, rendered_scenes.INTRINSICS)))
    wall_percentage = 100 * np.mean(mask[saliency > 0.5] == 0)
    assert rows[points.BASELINE] == pytest.approx([wall_percentage, wall_percentage, 100], abs=1e-3)
    assert rows["find_objects"] == pytest.approx([0, 0, 100], abs=1)


def test_precision_benchmark_compares_two_dtypes(run_benchmark):
    model_flags = [f"--config.model.{name}={value}" for name, value in helpers.ONE_LEVEL.items()]
    rows = run_benchmark(precision, "--config", "smoke", "--batches", 1, *model_flags)
    float32_loss, bfloat16_loss, gradient_error, control_error = rows["0"]
    assert bfloat16_loss == pytest.approx(float32_loss, rel=0.02)
    assert 0 < control_error < gradient_error < 0.5


def test_flicker_ignores_camera_motion_and_counts_vanishing_objects():
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8), (0, 0), 1.5)
    mask = np.zeros((96, 128), bool)
    mask[30:60, 20:50] = mask[30:60, 70:100] = True
    shifts = (0, 3)
    source_positions = sequence.estimate_source_positions([(np.roll(texture, shift, 1), None) for shift in shifts])
    masks = [np.roll(mask, shift, 1) for shift in shifts]
    assert sequence.compute_flicker(masks, source_positions) == pytest.approx(0, abs=0.01)

    masks[1][:, 64:] = False
    assert sequence.compute_flicker(masks, source_positions) == pytest.approx(0.5, abs=0.01)
