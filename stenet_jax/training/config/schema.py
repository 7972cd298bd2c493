"""The type, default, range and description of every config field.

The groups `model`, `optimiser` and `augment` are declared by the classes that they configure. A config or a stored
run that lacks a field takes its default, so a new field must default to the old behaviour, and no default may change.
"""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Annotated, Any

from flax import traverse_util
from ml_collections import ConfigDict

from stenet_jax import metrics, models
from stenet_jax.data.augmentation import Augmentation
from stenet_jax.errors import InputError, get_registered
from stenet_jax.io import masks
from stenet_jax.models.presets import list_model_fields
from stenet_jax.ops.selection import ATTENTION_MODES
from stenet_jax.training.losses import LOSSES
from stenet_jax.training.optimiser import Optimiser
from stenet_jax.utils.schema import Field, Setting, list_fields

FlatConfig = dict[str, Any]  # {dotted field name: value}

ARCHITECTURE_FIELD = Field(str, "stenet", Setting("The key of the network class in `models.ARCHITECTURES`."))
LOSS_FIELD = Field(float, 0.0, Setting("The weight of this term of `losses.LOSSES`. 0 disables it.", minimum=0))


@dataclasses.dataclass(frozen=True)
class DataConfig:
    train: Annotated[
        str, Setting("Comma-separated dataset directories, benchmark names or `scenes`.", is_runtime=True)
    ] = "nju2k,nlpr,dut_rgbd"
    manual_dir: Annotated[str, Setting("The directory with the downloaded benchmarks.", is_runtime=True)] = ""
    tfds_dir: Annotated[
        str, Setting("Where benchmarks are prepared. The default is `~/tensorflow_datasets`.", is_runtime=True)
    ] = ""
    near: Annotated[
        str,
        Setting(
            "The depth polarity of dataset directories: `bright` for disparity, `dark` for distance.",
            choices=("auto", "bright", "dark"),
            is_runtime=True,
        ),
    ] = "auto"
    untagged: Annotated[
        str,
        Setting(
            "The orientation of depth and masks that have no EXIF tag, where their shape is ambiguous.",
            choices=("", "upright", "stored"),
        ),
    ] = ""
    foreground: Annotated[
        str,
        Setting(
            "The foreground of label masks: `nonzero`, or values such as `1,3-5` or `#800000`.",
            check=masks.parse_foreground,
        ),
    ] = ""
    make_up_depth: Annotated[
        bool, Setting("Whether images without depth get synthetic depth. Otherwise they are rejected.")
    ] = False
    validation: Annotated[
        float, Setting("The fraction of the training data that is held out and scored.", minimum=0, maximum=1)
    ] = 0.0
    validate_on: Annotated[
        str,
        Setting(
            "Comma-separated dataset directories, or `scenes`, to score during training. No test split is accepted.",
            is_runtime=True,
        ),
    ] = ""
    cache_gb: Annotated[
        float, Setting("The memory for resized examples on each host, in GiB.", minimum=0, is_runtime=True)
    ] = 4.0


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """All fields but those of `model` and `losses`, which depend on the architecture.

    The data, the length and the initial weights count as runtime fields because a resumed run compares them by their
    content, and not by their text.
    """

    weights: Annotated[
        str,
        Setting(
            "The encoders' initial weights: `auto` for the default pretrained ones, a Hugging Face name, a "
            "safetensors file or its directory, or `none`.",
            is_runtime=True,
        ),
    ] = "auto"
    init_from: Annotated[
        str,
        Setting(
            "A work directory, an exported model or `stenet-tiny` to fine-tune. Its settings replace `model`, and "
            "flags may then change those that keep the parameter shapes.",
            is_runtime=True,
        ),
    ] = ""
    seed: Annotated[int, Setting("The seed of initialisation, shuffling, augmentation and dropout.", minimum=0)] = 0
    batch: Annotated[int, Setting("The global batch size.", minimum=1)] = 5
    scales: Annotated[
        tuple[float, ...],
        Setting("Multiples of `model.size` that the steps use in turn. Each is compiled.", minimum=0, maximum=4),
    ] = (1.0,)
    epochs: Annotated[int, Setting("The length of the run, unless `steps` is set.", minimum=0, is_runtime=True)] = 100
    steps: Annotated[int, Setting("The step count, or 0 to use `epochs`.", minimum=0, is_runtime=True)] = 0
    least_steps: Annotated[int, Setting("The minimum step count under `epochs`.", minimum=0, is_runtime=True)] = 0
    average: Annotated[
        float,
        Setting(
            "The decay of an exponential moving average of the weights, or 0 for none. It is at most t / (t + 9) at "
            "step t. Validation, prediction and export use the average.",
            minimum=0,
            maximum=0.999999,
        ),
    ] = 0.0
    dtype: Annotated[
        str,
        Setting(
            "The precision of the arithmetic. Parameters and optimiser state stay in float32.",
            choices=("auto", "float32", "bfloat16"),
            is_runtime=True,
        ),
    ] = "float32"
    attention: Annotated[
        str,
        Setting(
            "The attention kernel on a GPU in bfloat16. `auto` uses cuDNN if it passes a numerical check.",
            choices=ATTENTION_MODES,
            is_runtime=True,
        ),
    ] = "auto"
    fully_sharded: Annotated[
        bool, Setting("Whether parameters and optimiser state are sharded across the devices.", is_runtime=True)
    ] = False
    remat: Annotated[
        bool, Setting("Whether encoder blocks and levels are recomputed in the backward pass.", is_runtime=True)
    ] = False
    accumulate: Annotated[int, Setting("The gradient accumulation steps in a batch.", minimum=1, is_runtime=True)] = 1
    log_every: Annotated[int, Setting("The logging interval in steps.", minimum=1, is_runtime=True)] = 20
    save_every: Annotated[int, Setting("The checkpoint interval in steps.", minimum=1, is_runtime=True)] = 1000
    keep: Annotated[int, Setting("The number of checkpoints to keep.", minimum=1, is_runtime=True)] = 2
    keep_best: Annotated[
        str,
        Setting(
            "A validation metric. The checkpoint with its best value is kept too, and is the model `WORKDIR/best`.",
            choices=("", *metrics.KEYS),
            is_runtime=True,
        ),
    ] = ""
    validate_every: Annotated[int, Setting("The validation interval in steps.", minimum=1, is_runtime=True)] = 1000
    profile_step: Annotated[
        int, Setting("The first of three steps to profile for TensorBoard, or 0 for none.", minimum=0, is_runtime=True)
    ] = 0
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    optimiser: Optimiser = dataclasses.field(default_factory=Optimiser)
    augment: Augmentation = dataclasses.field(default_factory=Augmentation)


RUNTIME_FIELDS = frozenset(name for name, field in list_fields(TrainingConfig).items() if field.setting.is_runtime)


def make_default_config(model_config: Mapping[str, Any]) -> ConfigDict:
    """Returns a locked config with the defaults of all fields, for the network that `model_config` describes."""
    network = models.build(model_config)
    groups = {"model": models.get_model_config(network), "losses": dict(network.losses)}
    config = ConfigDict(groups | dataclasses.asdict(TrainingConfig())).lock()
    config.losses.unlock()  # Its keys are the names of loss terms, so a config may add some.
    return config


def get_field(name: str, architecture: str) -> Field:
    """Returns the schema of the dotted field `name` in a config of `architecture`."""
    if name.startswith("losses."):
        get_registered("loss", name.removeprefix("losses."), LOSSES)
        return LOSS_FIELD
    model_fields = list_model_fields(get_registered("architecture", architecture, models.ARCHITECTURES))
    fields = {f"model.{key}": field for key, field in model_fields.items()}
    fields |= {"model.architecture": ARCHITECTURE_FIELD} | list_fields(TrainingConfig)
    if name not in fields:
        suggestions = difflib.get_close_matches(name, fields, 1)
        raise InputError(f"the config has no field {name}" + "".join(f": did you mean {x}?" for x in suggestions))
    return fields[name]


def validate_config(flat_config: FlatConfig) -> ConfigDict:
    """Returns the complete `flat_config` as a locked `ConfigDict`, or raises an `InputError` that names the field."""
    architecture = flat_config["model.architecture"]
    values = {name: get_field(name, architecture).validate_value(name, value) for name, value in flat_config.items()}
    config = ConfigDict(traverse_util.unflatten_dict(values, sep=".")).lock()
    if not any(config.losses.values()):
        raise InputError(f"at least one of the losses must have a weight above 0, got {config.losses.to_dict()}")
    if not config.steps and not config.epochs:
        raise InputError("steps and epochs are both 0: set one above 0")
    if not config.scales or not all(config.scales):
        raise InputError(f"scales must be one or more positive multiples of model.size, got {config.scales}")
    if config.keep_best and not (config.data.validation or config.data.validate_on):
        raise InputError(
            f"keep_best = {config.keep_best} needs validation data: set data.validation or data.validate_on"
        )
    models.build(config.model.to_dict())
    return config


def flatten_config(config: Any) -> FlatConfig:
    """Flattens a `ConfigDict`, or the nested dictionaries of its JSON form."""
    nested = config.to_dict() if isinstance(config, ConfigDict) else config
    flat_config = traverse_util.flatten_dict(nested, sep=".")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in flat_config.items()}


def fill_defaults(flat_config: FlatConfig) -> FlatConfig:
    """Adds the defaults of missing fields. The default loss terms are added only if `flat_config` has none."""
    defaults = flatten_config(make_default_config({"architecture": flat_config["model.architecture"]}))
    return (drop_group(defaults, "losses") if has_group(flat_config, "losses") else defaults) | flat_config


def has_group(flat_config: FlatConfig, group: str) -> bool:
    return any(name.startswith(f"{group}.") for name in flat_config)


def drop_group(flat_config: FlatConfig, group: str) -> FlatConfig:
    return {name: value for name, value in flat_config.items() if not name.startswith(f"{group}.")}
