"""Prepares the process before a command runs: logging, devices, other hosts and the user's plug-ins."""

import argparse
import collections
import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator

from stenet_jax.errors import InputError
from stenet_jax.utils import plugins

# These commands would run for hours if JAX silently fell back from an accelerator to the CPU.
LONG_RUNNING_COMMANDS = ("train", "sweep", "eval", "study")


def initialise_runtime(options: argparse.Namespace) -> None:
    """Configures the devices and then imports the modules of --import, whose code may already use the devices."""
    _configure_devices(options)
    if hasattr(options, "distributed"):
        _connect_hosts(options)
    if options.command in LONG_RUNNING_COMMANDS:
        from stenet_jax.runtime import devices

        devices.check_accelerator()
    for source in options.imports:
        plugins.import_plugin(source)


@contextlib.contextmanager
def log_to_stderr() -> Iterator[None]:
    """Sends this package's log to stderr, and suppresses the messages of libraries that duplicate its errors."""
    _suppress_library_messages()
    logger = logging.getLogger("stenet_jax")
    handler = logging.StreamHandler()
    handler.addFilter(_RepeatedWarningFilter())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False  # Some libraries add a handler to the root logger.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


class _RepeatedWarningFilter(logging.Filter):
    """Drops a warning that equals one of the last few, as a video would give for every frame."""

    def __init__(self) -> None:
        super().__init__()
        self._recent_messages: collections.deque[str] = collections.deque(maxlen=8)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in self._recent_messages
        if is_new:
            self._recent_messages.append(record.getMessage())
        return is_new


def _configure_devices(options: argparse.Namespace) -> None:
    """Applies --target, replacing its name in `options` by the `aot.Target`, or else --devices."""
    if getattr(options, "target", None):
        from stenet_jax.runtime import aot

        options.target = aot.select_target(options.target)
    elif getattr(options, "devices", None):
        import jax

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", options.devices)


def _connect_hosts(options: argparse.Namespace) -> None:
    """Initialises a multi-process run if the flags request one, and then sets `options.is_multi_process`."""
    is_given = [value is not None for value in (options.coordinator, options.processes, options.process_id)]
    if any(is_given) and not (all(is_given) and 0 <= options.process_id < options.processes):
        raise InputError("give --coordinator, --processes N and a --process-id from 0 to N - 1 together")
    if options.distributed or any(is_given):
        from stenet_jax.runtime import distributed

        # The collectives library logs to file descriptor 1. Redirect it to stderr, so that stdout has only results.
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)
        distributed.initialise_distributed(options.coordinator, options.processes, options.process_id)
        options.is_multi_process = True


def _suppress_library_messages() -> None:
    for name in ("absl", "asyncio", "concurrent.futures"):  # Orbax repeatedly logs the errors that it also raises.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # When one read or write of a checkpoint fails, Orbax closes its event loop while TensorStore's other operations are
    # pending. Each of their callbacks then raises outside any Python caller, which only this hook can intercept.
    sys.unraisablehook = _ignore_closed_event_loop
    # The image reader reports oversized and damaged files with its own errors.
    warnings.filterwarnings("ignore", module="PIL")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")


def _ignore_closed_event_loop(unraisable: "sys.UnraisableHookArgs") -> None:
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
