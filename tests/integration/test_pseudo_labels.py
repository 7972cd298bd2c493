"""`stenet label`."""

import shutil

import cv2
import jax
import numpy as np
import pytest
from PIL import Image

from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.inference import pseudo_labels
from stenet_jax.io import preprocess
from stenet_jax.utils.files import Path
from tests import helpers, sample_inputs


@pytest.fixture
def run_label(run_cli, model, monkeypatch):
    monkeypatch.setattr("stenet_jax.inference.predictor.load", lambda *_, **__: model)
    return lambda *arguments: run_cli("label", *arguments)


def predict_views(model, rgb_path, depth_path):
    """Returns four maps: with and without depth, each from the original and from the mirrored input."""
    rgb, depth = model.prepare(rgb_path, depth_path)
    rgb_batch = np.stack([rgb, rgb])
    depth_batch = np.stack([depth, np.zeros_like(depth)])
    apply = jax.jit(model.apply)
    original = apply(model.params, rgb_batch, depth_batch)
    mirrored = apply(model.params, rgb_batch[:, :, ::-1], depth_batch[:, :, ::-1])[:, :, ::-1]
    return np.concatenate([original, mirrored])


def test_label_keeps_examples_above_agreement_threshold(run_label, model, tmp_path):
    data = helpers.write_dataset(tmp_path / "data", "abcd", (96, 128))
    shutil.rmtree(data / "GT")
    output = tmp_path / "out"
    views = {name: predict_views(model, data / f"RGB/{name}.png", data / f"depth/{name}.png") for name in "abcd"}
    agreements = {name: maps.min(0).sum() / maps.max(0).sum() for name, maps in views.items()}
    threshold = np.median(list(agreements.values()))

    assert run_label(data, "-o", output, "--agreement", threshold).status == 0
    dataset = DirectoryDataset.from_path(Path(output))
    assert dataset.names == [name for name in "abcd" if agreements[name] > threshold]
    for name, files in zip(dataset.names, dataset.files, strict=True):
        assert files["depth"].read_bytes() == (data / f"depth/{name}.png").read_bytes()
        actual = helpers.read_image(files["mask"]) > 0
        expected = cv2.resize(views[name].mean(0), (128, 96)) > 0.5
        assert np.mean(actual != expected) < 0.001
    assert run_label(data, "-o", output).has_error("already exists")
    assert run_label(data, "-o", tmp_path / "none", "--agreement", 1).has_error("has a view agreement of at least")

    (data / "RGB/a.png").write_bytes(b"")
    result = run_label(data, "-o", tmp_path / "rest", "--agreement", 0)
    assert result.status == 1
    assert "a.png is empty" in result.err
    assert DirectoryDataset.from_path(Path(tmp_path / "rest")).names == ["b", "c", "d"]


@pytest.mark.parametrize("orientation", [3, 6])
def test_labelled_dataset_of_rotated_images_is_aligned(run_label, model, tmp_path, orientation):
    rgb, depth, mask = sample_inputs.make_scene(0, (96, 96))
    sample_inputs.write_oriented_image(tmp_path / "a.png", rgb, orientation)
    sample_inputs.write_oriented_image(tmp_path / "a_depth.png", depth, orientation, is_tagged=False)
    assert run_label(tmp_path, "-o", tmp_path / "out", "--untagged", "stored", "--agreement", 0).status == 0

    expected_mask = pseudo_labels.predict_label(model, preprocess.read_example(rgb, depth)).mask
    rotated_mask = Image.fromarray(expected_mask).transpose(sample_inputs.STORED_TRANSPOSES[orientation])
    assert np.mean(expected_mask != np.asarray(rotated_mask)) > 0.05  # A symmetric mask would hide a wrong rotation.
    for untagged in (None, "stored"):
        example = DirectoryDataset.from_path(Path(tmp_path / "out"), untagged=untagged)[0]
        np.testing.assert_array_equal(example.rgb, rgb)
        assert example.depth[mask > 0].min() > example.depth[mask == 0].max()
        np.testing.assert_array_equal(example.mask, expected_mask)
