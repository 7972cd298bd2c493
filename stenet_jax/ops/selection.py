"""Selects the implementations for a device."""

from contextlib import AbstractContextManager
from typing import Any

import jax

from stenet_jax.errors import get_choice
from stenet_jax.ops import cpu, cudnn, cudnn_stub, gpu
from stenet_jax.ops.registry import Implementations, use_implementations

ATTENTION_MODES = ("auto", "plain", "cudnn")


def select_implementations(
    device: Any, dtype: str, attention: str = "auto", compile_only: bool = False
) -> Implementations:
    """Returns the fastest implementations for `device` and `dtype`.

    Args:
      device: the device that the program is compiled for.
      dtype: the compute precision.
      attention: "cudnn", "plain", or "auto" to use cuDNN if it passes a numerical check on `device`.
      compile_only: whether `device` is an ahead-of-time compilation target, on which nothing can run.
    """
    get_choice("attention", attention, dict.fromkeys(ATTENTION_MODES))
    if device.platform == "cpu":
        return cpu.IMPLEMENTATIONS
    if device.platform != "gpu":
        return ()
    if dtype != "bfloat16" or attention == "plain":
        return gpu.IMPLEMENTATIONS
    if compile_only:
        return gpu.IMPLEMENTATIONS + cudnn_stub.IMPLEMENTATIONS
    uses_cudnn = attention == "cudnn" or cudnn.is_accurate_on(device)
    return gpu.IMPLEMENTATIONS + (cudnn.IMPLEMENTATIONS if uses_cudnn else ())


def tuned_for(platform: str | None) -> AbstractContextManager[None]:
    """Returns a context in which layers are traced with the fastest implementations for a platform.

    These implementations support `grad`, but not `jvp`.

    Args:
      platform: "cpu" or "gpu", or None for the reference implementations.

    Returns:
      A context manager to enter around the call that traces.
    """
    if platform is None:
        return use_implementations()
    return use_implementations(*select_implementations(jax.local_devices(backend=platform)[0], "bfloat16"))
