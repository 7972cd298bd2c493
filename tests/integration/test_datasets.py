"""Embedded depth, label masks and non-UTF-8 names give the same results through every command."""

import logging
import os
import shutil

import cv2
import numpy as np
import pytest

from stenet_jax import InputError
from stenet_jax.data import datasets
from stenet_jax.data.augmentation import Augmentation
from stenet_jax.data.sampler import Sampler
from stenet_jax.data.synthetic import shapes
from stenet_jax.training import data_sources
from stenet_jax.training.config import loader
from stenet_jax.utils.files import Path
from tests import helpers, phone_files


@pytest.fixture
def run_command_line(run_cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr("stenet_jax.inference.predictor.load", lambda *_, **__: model)
    monkeypatch.chdir(tmp_path)
    return lambda command: run_cli(*command.split())


def write_portrait(directory, name, build_jpeg=phone_files.make_apple_portrait, orientation=None):
    rgb, depth, mask = shapes.draw_scene(np.random.default_rng(3), (48, 64))
    disparity = ~cv2.normalize(depth, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    for role, file_name, content in [
        ("RGB", f"{name}.jpg", build_jpeg(rgb, disparity, orientation)),
        ("GT", f"{name}.png", phone_files.encode_image(mask, "PNG", orientation)),
    ]:
        (directory / role).mkdir(parents=True, exist_ok=True)
        (directory / role / file_name).write_bytes(content)


def open_training_data(directory, **fields):
    overrides = {f"data.{name}": str(value) for name, value in ({"train": directory} | fields).items()}
    (dataset,) = data_sources.open_training_data(loader.load_config("smoke", overrides).data)
    return dataset


@pytest.mark.parametrize("has_depth_files", [False, True])
def test_embedded_depth_is_used_by_every_command(run_command_line, tmp_path, has_depth_files):
    directory = tmp_path / "set"
    write_portrait(directory, "apple")
    write_portrait(directory, "pixel", phone_files.make_pixel_portrait)
    if has_depth_files:
        helpers.write_dataset(directory, "abc")

    result = run_command_line("predict set -o predicted")
    assert result.status == 0
    assert "no usable depth" not in result.err
    assert run_command_line("eval --data set -o evaluated").status == 0
    assert run_command_line("eval --data set -o colour --without-depth").status == 0
    for name in ("apple.png", "pixel.png"):
        expected = helpers.read_image(tmp_path / "predicted" / name)
        np.testing.assert_array_equal(helpers.read_image(tmp_path / "evaluated/set" / name), expected)
        assert np.abs(helpers.read_image(tmp_path / "colour/set" / name) - expected).max() > 50
    polarity_counts = run_command_line("data set --json").json()["set"]["near"]
    assert polarity_counts == {"bright": 1, "dark": 4 if has_depth_files else 1}
    dataset = open_training_data(directory)
    for index in range(len(dataset.names)):
        example = dataset[index]
        assert example.depth[example.mask > 0].mean() > example.depth[example.mask == 0].mean() + 20_000


def test_only_images_without_embedded_depth_get_synthetic_depth(tmp_path):
    shutil.rmtree(helpers.write_dataset(tmp_path, ["plain"]) / "depth")
    write_portrait(tmp_path, "portrait")
    with pytest.raises(InputError, match="no depth for plain:"):
        open_training_data(tmp_path)
    sampler = Sampler([open_training_data(tmp_path, make_up_depth=True)], 32, Augmentation(), seed=0)
    assert [sampler._load_example(index, 32)[1] is None for index in range(2)] == [True, False]


@pytest.mark.parametrize("orientation", [3, 6])
def test_labelled_portrait_keeps_embedded_depth(run_command_line, tmp_path, orientation):
    write_portrait(tmp_path / "set", "a", orientation=orientation)
    assert run_command_line("label set -o labelled --agreement 0").status == 0
    expected = datasets.DirectoryDataset.from_path(Path(tmp_path / "set"))[0]
    actual = datasets.DirectoryDataset.from_path(Path(tmp_path / "labelled"))[0]
    np.testing.assert_array_equal(actual.depth, expected.depth)
    assert np.mean(actual.mask != expected.mask) < np.mean(actual.mask[::-1, ::-1] != expected.mask)


def test_foreground_selects_labels_in_every_command(run_command_line, tmp_path):
    for name in ("binary", "labels"):
        helpers.write_dataset(tmp_path / name / "set", "ab")
    shutil.copytree(tmp_path / "binary/set/GT", tmp_path / "maps/method/set")
    for path in (tmp_path / "labels/set/GT").iterdir():
        labels = np.uint8(helpers.read_image(path) // 255 * 3)
        labels[:5, :5] = 200
        cv2.imwrite(str(path), labels)

    commands = ["score maps/method/set {}/set", "eval --data {}/set", "report maps {} -o report-{}", "data {}/set"]
    for command in commands:
        expected = run_command_line(command.replace("{}", "binary"))
        rejected = run_command_line(command.replace("{}", "labels"))
        assert rejected.status == 1
        assert "(0, 3, 200)" in rejected.out + rejected.err
        actual = run_command_line(command.replace("{}", "labels") + " --foreground 3")
        assert (actual.status, actual.out.replace("labels", "binary")) == (0, expected.out)
    actual_mask = open_training_data(tmp_path / "labels/set", foreground=3)[0].mask
    np.testing.assert_array_equal(actual_mask, helpers.read_image(tmp_path / "binary/set/GT/a.png"))


def test_latin1_names_work_in_every_command(run_command_line, tmp_path, request):
    logging.disable()  # pytest-xdist cannot serialise captured log records with such names.
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    name = os.fsdecode(b"caf\xe9")
    directory = helpers.write_dataset(tmp_path / "ascii", "ab")
    for path in list(directory.glob("*/a.png")):
        path.rename(path.with_stem(name))
    (tmp_path / "sets").mkdir()
    directory = directory.rename(tmp_path / "sets" / name)
    for command in [
        f"predict sets/{name} -o predicted",
        f"eval --data sets/{name} -o maps/{name}",
        f"score predicted sets/{name} --per-image rows.csv",
        f"report maps sets -o report --worst {name}",
        f"data sets/{name} --plot plot.png",
        f"label sets/{name} -o labelled --agreement 0",
    ]:
        assert run_command_line(command).status == 0, command
    (training,), (validation,) = data_sources.split_validation([open_training_data(directory)], 0.5)
    assert {*training.names, *validation.names} == {name, "b"}
    assert datasets.summarise_dataset(training)["count"] == 1
