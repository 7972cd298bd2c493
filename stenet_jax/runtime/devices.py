"""Describes and checks the available devices, and sets their matmul precision and compiler options."""

import contextlib
import importlib.metadata
import importlib.util
import logging
import os
from contextlib import AbstractContextManager
from typing import Any

import jax

from stenet_jax.errors import InputError

MAX_CAUSE_LENGTH = 300


def describe_devices(devices: Any) -> str:
    process_count = len({device.process_index for device in devices})
    noun = "processes" if process_count > 1 else "process"
    return f"{len(devices)} x {devices[0].device_kind}, in {process_count} {noun}"


def check_accelerator() -> None:
    """Raises if an accelerator plug-in is installed but JAX has fallen back to the CPU, which JAX itself only logs."""
    plugin = next(iter(importlib.metadata.entry_points(group="jax_plugins")), None)
    if jax.config.values["jax_platforms"] or not (plugin or importlib.util.find_spec("libtpu")):
        return
    cause = "it found no device"
    try:
        if _get_backend_without_logging() != "cpu":
            return
        # JAX has caught the plug-in's exception, so repeat the call that raised it.
        if plugin:
            plugin.load().initialize()
        else:
            jax.devices("tpu")
    except Exception as error:  # A plug-in may raise any type.
        if "ALREADY_EXISTS" not in str(error):  # That status means that JAX's own call to `initialize` succeeded.
            cause = " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
    raise InputError(
        f"JAX's plug-in {plugin.name if plugin else 'libtpu'} is installed but did not start ({cause}): check the "
        "driver version, which must be at least 580 for the cuda extra and 525 for cuda12; or set JAX_PLATFORMS=cpu "
        "to run on the CPU"
    )


def use_highest_matmul_precision(platform: str | None) -> AbstractContextManager[Any]:
    """Makes float32 matmuls use float32, not a GPU's TF32 or a TPU's bfloat16, unless the user has set a precision."""
    if platform == "cpu" or jax.config.values["jax_default_matmul_precision"]:
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")


def get_inference_compiler_options(platform: str) -> dict[str, int]:
    """On a CPU, LLVM's level 1 compiles a predictor faster, and it runs as fast. A level in XLA_FLAGS is kept."""
    name = "xla_backend_optimization_level"
    return {name: 1} if platform == "cpu" and name not in os.environ.get("XLA_FLAGS", "") else {}


def _get_backend_without_logging() -> str:
    """Initialises JAX's backends, without the traceback that JAX logs for a failed plug-in."""
    logger = logging.getLogger("jax")
    previous_level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        return jax.default_backend()
    finally:
        logger.setLevel(previous_level)
