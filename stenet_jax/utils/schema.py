"""Typed, described settings as dataclass fields, and the validation of their values.

A field is declared as `name: Annotated[type, Setting(description, ...)] = default`.
"""

import dataclasses
import math
import numbers
import typing
from collections.abc import Callable
from typing import Annotated, Any

from stenet_jax.errors import InputError

TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


@dataclasses.dataclass(frozen=True)
class Setting:
    """The description and the valid values of a field. For a tuple, the limits apply to each element.

    Attributes:
      minimum, maximum: inclusive limits.
      choices: the valid values, if there is a fixed set.
      check: raises `ValueError` for any other invalid value.
      is_runtime: whether the field may change when a run resumes.
    """

    description: str = ""
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[Any, ...] = ()
    check: Callable[[Any], object] | None = None
    is_runtime: bool = False

    def describe_limits(self) -> str:
        if self.choices:
            return f"one of {', '.join(map(repr, self.choices))}"
        limits = {"at least": self.minimum, "at most": self.maximum}
        return " and ".join(f"{relation} {limit:g}" for relation, limit in limits.items() if limit is not None)


@dataclasses.dataclass(frozen=True)
class Field:
    """A dataclass field with its `Setting`. Values of types other than those in `TYPE_NAMES` are not checked."""

    value_type: Any
    default: Any
    setting: Setting = Setting()

    def validate_value(self, name: str, value: Any) -> Any:
        """Returns `value` as `value_type`, or raises an `InputError` that names `name` and `value`."""
        if typing.get_origin(self.value_type) is tuple:
            if not isinstance(value, list | tuple):
                raise InputError(f"{name} must be a tuple, such as {self.default}, got {value!r}")
            element_types = set(typing.get_args(self.value_type)) - {...}
            element_type = element_types.pop() if len(element_types) == 1 else Any
            value = tuple(self._validate_scalar(f"each element of {name}", item, element_type) for item in value)
        else:
            value = self._validate_scalar(name, value, self.value_type)
        try:
            if self.setting.check:
                self.setting.check(value)
        except ValueError as error:
            raise InputError(f"{name} is {value!r}: {error}") from error
        return value

    def _validate_scalar(self, name: str, value: Any, value_type: Any) -> Any:
        value_type = next((scalar for scalar in TYPE_NAMES if value_type == scalar | None), value_type)
        if value_type not in TYPE_NAMES or (value is None and self.default is None):
            return value
        accepted_type = {int: numbers.Integral, float: numbers.Real}.get(value_type, value_type)
        if not isinstance(value, accepted_type) or isinstance(value, bool) != (value_type is bool):
            raise InputError(f"{name} must be {TYPE_NAMES[value_type]}, got {value!r}")
        value = value_type(value)

        setting = self.setting
        is_too_low = setting.minimum is not None and not setting.minimum <= value < math.inf
        is_too_high = setting.maximum is not None and not value <= setting.maximum
        if is_too_low or is_too_high or (setting.choices and value not in setting.choices):
            raise InputError(f"{name} must be {setting.describe_limits()}, got {value!r}. {setting.description}")
        return value


def list_fields(dataclass: type) -> dict[str, Field]:
    """Returns the fields of `dataclass` by name. Those of a nested dataclass have dotted names."""
    fields: dict[str, Field] = {}
    for field in dataclasses.fields(dataclass):
        value_type: Any = field.type
        setting = Setting()
        if isinstance(value_type, str):  # Under `from __future__ import annotations`.
            value_type = type(field.default)
        if typing.get_origin(value_type) is Annotated:
            value_type, *metadata = typing.get_args(value_type)
            setting = next((item for item in metadata if isinstance(item, Setting)), setting)
        if isinstance(value_type, type) and dataclasses.is_dataclass(value_type):
            fields |= {f"{field.name}.{name}": nested for name, nested in list_fields(value_type).items()}
        else:
            fields[field.name] = Field(value_type, field.default, setting)
    return fields


def validate_fields(instance: Any, prefix: str) -> None:
    """Validates each field of the dataclass `instance` that has a `Setting`. Errors name it as `prefix.field`."""
    for name, field in list_fields(type(instance)).items():
        if field.setting.description:
            field.validate_value(f"{prefix}.{name}", getattr(instance, name))


def check_odd(value: int) -> None:
    if value % 2 == 0:
        raise ValueError("it must be odd")
