"""The backbone and the cost of the method that made a directory of maps, which a report prints beside its scores."""

import dataclasses
import json
import re
from collections.abc import Iterable
from typing import Annotated, Any

from stenet_jax.errors import InputError, get_choice
from stenet_jax.utils.files import Path
from stenet_jax.utils.schema import Setting, list_fields

USER_FILE_NAME = "method.json"  # in a method's directory
EVALUATION_FILE_NAME = ".method.json"  # beside a dataset's maps, and hidden from programs that list them

# The keys are names in lower case, without punctuation.
BACKBONE_TITLES = {
    "swint": "Swin-T",
    "swins": "Swin-S",
    "swinb": "Swin-B",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "res50": "ResNet-50",
    "vgg16": "VGG-16",
    "dinov2s8": "DINOv2-S",
    "dinov2srgbd": "DINOv2-S",
}


@dataclasses.dataclass(frozen=True)
class MethodInfo:
    """The field names are the keys of both files. An empty string or 0 means that the value is unknown."""

    backbone: str = ""
    params: Annotated[float, Setting("The parameter count.", minimum=0)] = 0
    gmac: Annotated[float, Setting("The GMAC of conv and linear layers, which papers call FLOPs.", minimum=0)] = 0
    ms: Annotated[float, Setting("The latency for one pair, in milliseconds.", minimum=0)] = 0
    device: Annotated[str, Setting("Where `ms` was measured.")] = ""

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2) + "\n"


def get_backbone_title(name: str) -> str:
    """Returns the spelling of the papers' tables, or `name` for another backbone."""
    return BACKBONE_TITLES.get(re.sub(r"[\W_]", "", name.lower()), name)


def read_method_info(method_directory: Path, map_directories: Iterable[Path]) -> MethodInfo:
    """Returns what `stenet eval` recorded, if it used one model for all `map_directories`, and the user's overrides."""
    records = [_read_fields(directory / EVALUATION_FILE_NAME) for directory in map_directories]
    is_one_model = len({(record.get("backbone"), record.get("params"), record.get("gmac")) for record in records}) == 1
    info = MethodInfo(**(records[0] if is_one_model else {}) | _read_fields(method_directory / USER_FILE_NAME))
    return dataclasses.replace(info, backbone=get_backbone_title(info.backbone))


def _read_fields(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    fields = list_fields(MethodInfo)
    try:
        values = json.loads(path.read_bytes())
        if not isinstance(values, dict):
            raise ValueError(f"it must contain an object with the keys {', '.join(fields)}")
        return {key: get_choice("key", key, fields).validate_value(key, value) for key, value in values.items()}
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
