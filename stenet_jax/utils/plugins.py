"""Imports code that the user names on the command line. No stored file can trigger an import."""

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator

from stenet_jax.errors import InputError


def import_plugin(source: str) -> None:
    """Imports a file with its directory on `sys.path`, or a module with the working directory on `sys.path`."""
    is_file = source.endswith(".py") or os.sep in source
    if is_file and not os.path.isfile(source):
        raise InputError(f"--import {source}: there is no such file")
    if is_file:
        directory, name = os.path.split(os.path.abspath(source).removesuffix(".py"))
    else:
        directory = os.getcwd()
        name = source
    sys.path.append(directory)  # Last, so that a user's configs.py or utils.py shadows no library.
    with wrap_user_errors(source, "importing it"):
        if not is_file:
            importlib.import_module(name)
            return
        spec = importlib.util.spec_from_file_location(f"_imported_{name}" if name in sys.modules else name, source)
        assert spec and spec.loader, "a file's name must end in .py"
        module = importlib.util.module_from_spec(spec)
        sys.modules[spec.name] = module
        spec.loader.exec_module(module)


@contextlib.contextmanager
def wrap_user_errors(source: str, action: str) -> Iterator[None]:
    """Converts any exception to an `InputError` that names `action` and the failing line of the file `source`."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        source_frames = [frame for frame in frames if os.path.abspath(frame.filename) == os.path.abspath(source)]
        location = f"{source}, line {source_frames[-1].lineno}" if source_frames else source
        message = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{location}: {action} failed with {message}") from error
