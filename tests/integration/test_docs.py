"""The Python examples in the docs run as printed, and the generated reference is current."""

import jax
import numpy as np

from docs import generate_reference
from tests import helpers
from tests.documented_examples import run_examples, write_example_files


def test_modules_work_in_linen_and_nnx_models():
    linen_example, nnx_example = run_examples("docs/models.md")
    for gradient in jax.tree.leaves(linen_example["per_frame"]):
        assert len(gradient) == 3 and np.isfinite(gradient).all() and gradient.any()
    nnx_gradients = jax.tree.leaves(nnx_example["gradients"])
    assert len(nnx_gradients) == len(jax.tree.leaves(linen_example["variables"]))
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in nnx_gradients)


def test_prediction_examples_run(run_cli, trained_workdir, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_files(run_cli, trained_workdir, tmp_path)
    readme_example, *_ = run_examples("README.md")
    first_example, camera_example, *_ = run_examples("docs/prediction.md")
    assert {example["saliency"].shape for example in (readme_example, first_example, camera_example)} == {(96, 128)}
    (objects_example,) = run_examples("docs/objects.md")
    assert objects_example["objects"][0].centroid
    onnx_map = helpers.read_image("map.png") / 255
    assert np.abs(onnx_map - model("photo.jpg", "depth.png")).mean() < 0.03


def test_generated_reference_is_current():
    stored_pages = {path.name: path.read_text() for path in generate_reference.OUTPUT_DIRECTORY.iterdir()}
    assert stored_pages == generate_reference.generate_pages(), "run `make reference`"
