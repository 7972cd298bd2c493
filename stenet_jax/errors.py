"""The exception for invalid input, and functions that build its messages."""

from collections.abc import Mapping, Sequence


class InputError(ValueError):
    """An invalid file, array or setting, which the caller can fix.

    The message is one line that names the file or setting, its value and the fix. Commands print it without a
    traceback. As a subclass of `ValueError`, it is also caught by `except ValueError`.
    """


def get_choice[T](kind: str, name: str, options: Mapping[str, T]) -> T:
    """Returns `options[name]`, or raises an `InputError` that lists the valid names of this `kind`."""
    if name not in options:
        raise InputError(f"unknown {kind} {name!r}: choose from {', '.join(options)}")
    return options[name]


def get_registered[T](kind: str, name: str, registry: Mapping[str, T]) -> T:
    """Returns `registry[name]`, as `get_choice` does. The error also says how to register a plugin."""
    if name not in registry:
        raise InputError(
            f"unknown {kind} {name!r}: choose from {', '.join(registry)}, "
            "or load the code that registers it with --import"
        )
    return registry[name]


def format_truncated_list(items: Sequence[object], limit: int = 5, separator: str = ", ") -> str:
    """Returns the first `limit` items and the count of the others, so that a message fits on one line."""
    remainder = f" and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(map(str, items[:limit])) + remainder
