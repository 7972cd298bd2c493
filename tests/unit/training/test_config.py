"""Loading and validation of a training config."""

import json

import pytest

from stenet_jax import InputError, models
from stenet_jax.training import recipes
from stenet_jax.training.config import loader, schema


def load_from_python(directory, name, value):
    path = directory / "config.py"
    config = {"model.architecture": "stenet", name: value}
    path.write_text(f"def get_config():\n    return {config!r}")
    return loader.load_config(str(path), {})


def load_from_json(directory, name, value):
    path = directory / "config.json"
    path.write_text(json.dumps({"model.architecture": "stenet", name: value}))
    return loader.load_config(str(path), {})


def load_from_flag(directory, name, value):
    return loader.load_config("smoke", {name: str(value)})


def test_missing_fields_take_defaults(tmp_path):
    path = tmp_path / "config.py"
    path.write_text("def get_config():\n    return {'model': {'architecture': 'd3net'}, 'batch': 2}")
    config = loader.load_config(str(path), {})
    assert config.batch == 2
    assert config.model.encoder == "vgg16"
    assert config.losses.to_dict() == {"bce": 1}
    assert config.keep == 2


def test_unknown_json_field_gets_suggestion(tmp_path):
    path = tmp_path / "config.json"
    path.write_text('{"model": {"architecture": "d3net"}, "bach": 2}')
    with pytest.raises(InputError, match="did you mean batch"):
        loader.load_config(str(path), {})


def test_unknown_python_field_is_reported_with_line_number(tmp_path):
    path = tmp_path / "config.py"
    path.write_text("from stenet_jax.training import recipes\ndef get_config():\n    recipes.load('smoke').bach = 2")
    with pytest.raises(InputError, match=r"line 3.*bach"):
        loader.load_config(str(path), {})


def test_overrides_are_parsed_as_field_type():
    overrides = {"remat": "true", "optimiser.learning_rate": "1", "model.cells": "4,2", "weights": "1"}
    config = loader.load_config("smoke", overrides)
    assert config.remat is True
    assert config.optimiser.learning_rate == 1.0
    assert isinstance(config.optimiser.learning_rate, float)
    assert config.model.cells == (4, 2)
    assert config.weights == "1"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data.make_up_depth", "false"),
        ("batch", "4"),
        ("batch", 4.5),
        ("steps", True),
        ("weights", None),
        ("losses.hybrid", "1"),
        ("model.cells", ["6"]),
        ("scales", 1),
        ("optimiser.learning_rate", "1e-3"),
    ],
)
def test_json_value_of_wrong_type_is_rejected(tmp_path, name, value):
    with pytest.raises(InputError, match=name):
        load_from_json(tmp_path, name, value)


@pytest.mark.parametrize("load_config", [load_from_python, load_from_json, load_from_flag])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        # Wrong types.
        ("batch", "four"),
        ("batch", 4.5),
        ("remat", "maybe"),
        ("optimiser.learning_rate", "fast"),
        ("scales", 1.25),
        # Values out of range.
        ("batch", -3),
        ("data.validation", 1.5),
        ("augment.flip", 2.5),
        ("losses.hybrid", -0.5),
        ("model.window", 14),
        ("dtype", "float64"),
    ],
)
def test_invalid_value_error_names_field_and_value(tmp_path, load_config, name, value):
    with pytest.raises(InputError) as error:
        load_config(tmp_path, name, value)
    message = str(error.value).replace(str(tmp_path), "")
    assert name in message
    assert repr(value) in message


@pytest.mark.parametrize("architecture", ["stenet", "d3net"])
def test_every_field_has_description(architecture):
    default_network = models.ARCHITECTURES[architecture]()
    names = schema.flatten_config(recipes.defaults(models.get_model_config(default_network)))
    assert {"batch", "model.size", "data.train", "optimiser.learning_rate", "augment.flip"} <= set(names)
    assert [name for name in names if not schema.get_field(name, architecture).setting.description] == []


def test_file_suffix_is_case_insensitive(tmp_path):
    (tmp_path / "CONFIG.JSON").write_text('{"model": {"architecture": "d3net"}, "batch": 3}')
    assert loader.load_config(str(tmp_path / "CONFIG.JSON"), {}).batch == 3


def test_field_with_string_annotation_is_checked_by_its_default(monkeypatch):
    class CustomNetwork(models.Network):
        width: "int" = 8

    monkeypatch.setitem(models.ARCHITECTURES, "custom", CustomNetwork)
    with pytest.raises(InputError, match=r"model\.width must be an integer, got 'wide'"):
        loader.load_config("smoke", {"model.architecture": "custom", "model.width": "wide"})
