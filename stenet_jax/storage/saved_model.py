"""Reads and writes saved models. An exported directory has `config.json` and `model.safetensors`.

A `source` is a work directory, one of its checkpoints, `WORKDIR/best`, an exported directory, the name of one on
Hugging Face, or None for the bundled model.
"""

import hashlib
import json
from typing import Any, Literal

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from stenet_jax import models
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.io import outputs
from stenet_jax.storage import quantisation
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.utils import weights_file
from stenet_jax.utils.files import Path, PathLike, write_atomically

CONFIG_NAME = "config.json"
BUNDLED_DIRECTORY = Path(__file__).parent / "stenet-tiny"


def check_output_path(output: Path, source: Path, overwrite: bool) -> None:
    """Raises unless a model that is made from `source` may be written to `output`."""
    outputs.check_not_inputs([output], [source])
    outputs.check_not_existing(output, overwrite)
    if _get_checkpoint_kind(output):
        raise InputError(
            f"{output} is a work directory or a checkpoint, which would be loaded instead of the export: "
            "choose a new path"
        )


def write_model(directory: Path, metadata: ModelMetadata, variables: models.Variables, int8: bool = False) -> None:
    """Writes an exported directory. With `int8`, the large kernels are quantised."""
    flat_variables = traverse_util.flatten_dict(variables, sep="/")
    tensors = {name: np.ascontiguousarray(array) for name, array in flat_variables.items()}
    if int8:
        tensors = quantisation.quantise_weights(tensors)
    config = metadata.to_json() | {"sha256": _compute_digest(metadata, tensors)}
    write_atomically(directory / weights_file.DEFAULT_NAME, safetensors.numpy.save(tensors))
    # The config is written last, because it marks the directory as complete.
    write_atomically(directory / CONFIG_NAME, json.dumps(config, indent=2) + "\n")


def read_metadata(source: PathLike | None) -> ModelMetadata:
    """Returns the metadata of `source`, without reading its weights."""
    source = _resolve_source(source)
    if _get_checkpoint_kind(source):
        metadata, _ = _read_checkpoint(source, with_variables=False)
        return metadata
    return ModelMetadata.from_json(_read_config_file(source), source)


def read_model_config(name: str) -> dict[str, Any]:
    """Returns the model config of a preset or a saved model."""
    is_saved_model = name not in models.PRESETS and ("/" in name or Path(name).exists())
    return read_metadata(name).model if is_saved_model else models.preset(name)


def read_model(source: PathLike | None) -> tuple[ModelMetadata, models.Variables]:
    """Returns the metadata of `source`, and its variables as NumPy arrays."""
    source = _resolve_source(source)
    if _get_checkpoint_kind(source):
        return _read_checkpoint(source, with_variables=True)
    config = _read_config_file(source)
    metadata = ModelMetadata.from_json(config, source)
    tensors = weights_file.read_weights(weights_file.locate_weights(str(source)))
    if _compute_digest(metadata, tensors) != config.get("sha256"):
        raise InputError(f"{source} is damaged or edited, since its checksum is wrong: copy or export it again")
    return metadata, traverse_util.unflatten_dict(quantisation.dequantise_weights(tensors), sep="/")


def check_variable_shapes(variables: models.Variables, expected: models.Variables, source: object) -> None:
    """Raises unless `variables` has exactly the names and shapes of `expected`."""
    actual_shapes = _get_flat_shapes(variables)
    expected_shapes = _get_flat_shapes(expected)
    names = sorted(actual_shapes | expected_shapes)
    mismatched_names = [name for name in names if actual_shapes.get(name) != expected_shapes.get(name)]
    if mismatched_names:
        raise InputError(
            f"the weights of {source} do not fit the model config: see {format_truncated_list(mismatched_names, 2)}"
        )


def _get_flat_shapes(variables: models.Variables) -> dict[str, tuple[int, ...]]:
    return traverse_util.flatten_dict(jax.tree.map(np.shape, variables), sep="/")


def _compute_digest(metadata: ModelMetadata, tensors: dict[str, np.ndarray]) -> str:
    """Returns one SHA-256 digest of the model config and the weights, which detects a change to either."""
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([metadata.model, shapes], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].data)
    return digest.hexdigest()


def _resolve_source(source: PathLike | None) -> PathLike:
    """Maps None and the bundled model's name to its directory. Rejects other presets, which have no weights."""
    if source is None:
        return BUNDLED_DIRECTORY
    if source not in models.PRESETS or Path(source).exists():
        return source
    if source != BUNDLED_DIRECTORY.name:
        raise InputError(
            f"no trained weights come with {source}, only with {BUNDLED_DIRECTORY.name}: "
            "train it with `stenet train`, then give its work directory as the model"
        )
    return BUNDLED_DIRECTORY


def _get_checkpoint_kind(source: PathLike) -> Literal["latest", "step", "best"] | None:
    """Returns which checkpoint of a run `source` names, or None if it names none."""
    path = Path(source)
    if (path / "checkpoints").is_dir():
        return "latest"
    if (path / "record").is_dir():
        return "step"
    if path.name == "best" and not path.exists() and (path.parent / "checkpoints").is_dir():
        return "best"
    return None


def _read_checkpoint(source: PathLike, with_variables: bool) -> tuple[ModelMetadata, models.Variables]:
    from stenet_jax.storage import checkpoints  # Orbax is slow to import, and exported models do not need it.

    match _get_checkpoint_kind(source):
        case "latest":
            record, variables = checkpoints.read_latest_checkpoint(Path(source), with_variables)
        case "best":
            record, variables = checkpoints.read_best_checkpoint(Path(source).parent, with_variables)
        case _:
            record, variables = checkpoints.read_checkpoint(Path(source), with_variables)
    return ModelMetadata.from_json(record, source), variables


def _read_config_file(source: PathLike) -> Any:
    if Path(source).exists() and not Path(source, CONFIG_NAME).exists():
        raise InputError(
            f"{source} is not a work directory or an exported directory: it has no checkpoints or {CONFIG_NAME}"
        )
    path = weights_file.locate_weights(str(source), CONFIG_NAME)
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}): copy or export the model again") from error
