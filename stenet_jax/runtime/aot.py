"""Ahead-of-time (AOT) compilation for a GPU that this machine does not have."""

import dataclasses
import logging
import os
from typing import Any

import jax
from jax.experimental import topologies

from stenet_jax.errors import InputError, get_choice

GPUS_PER_NODE = 8

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Target:
    """The published specifications of a GPU."""

    name: str
    compute_capability_major: int
    core_count: int
    fpus_per_core: int
    clock_rate_ghz: float
    shared_memory_per_core_kib: int
    l2_cache_mib: int
    memory_mib: int
    bytes_per_second: float

    def make_devices(self, count: int) -> list[Any]:
        """Returns `count` compile-only devices, which cannot execute a program."""
        if count > GPUS_PER_NODE and count % GPUS_PER_NODE:
            raise InputError(f"give up to {GPUS_PER_NODE} devices, or a multiple of that, not {count}")
        node_count = max(count // GPUS_PER_NODE, 1)
        topology = f"1x{node_count}x{min(count, GPUS_PER_NODE)}"
        target_config = self._format_target_config()
        try:
            return topologies.get_topology_desc(platform="cuda", target_config=target_config, topology=topology).devices
        except (NotImplementedError, RuntimeError) as error:
            raise InputError(
                f"compiling for the {self.name} needs Linux and stenet-jax's [cuda] extra, but no GPU"
            ) from error

    def _format_target_config(self) -> str:
        """Returns XLA's GpuTargetConfigProto in text format."""
        device_fields = {
            "core_count": self.core_count,
            "fpus_per_core": self.fpus_per_core,
            "clock_rate_ghz": self.clock_rate_ghz,
            "shared_memory_per_core": self.shared_memory_per_core_kib << 10,
            "shared_memory_per_block_optin": (self.shared_memory_per_core_kib - 1) << 10,
            "shared_memory_per_block": 48 << 10,
            "l2_cache_size": self.l2_cache_mib << 20,
            "device_memory_size": self.memory_mib << 20,
            "memory_bandwidth": int(self.bytes_per_second),
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": 2048,
            "registers_per_core_limit": 2**16,
            "registers_per_block_limit": 2**16,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 2**16 - 1,
            "block_dim_limit_z": 2**16 - 1,
        }
        device_info = " ".join(f"{key}: {value}" for key, value in device_fields.items())
        return (
            f"gpu_device_info {{ {device_info} cuda_compute_capability {{ major: {self.compute_capability_major} }} }} "
            f'platform_name: "CUDA" device_description_str: "{self.name}" '
            "dnn_version_info { major: 9 minor: 7 } runtime_version { major: 13 }"
        )


TARGETS = {
    "h100": Target(
        name="NVIDIA H100 80GB HBM3",
        compute_capability_major=9,
        core_count=132,
        fpus_per_core=128,
        clock_rate_ghz=1.98,
        shared_memory_per_core_kib=228,
        l2_cache_mib=50,
        memory_mib=80_995,
        bytes_per_second=3.35232e12,
    ),
    "a100": Target(
        name="NVIDIA A100-SXM4-80GB",
        compute_capability_major=8,
        core_count=108,
        fpus_per_core=64,
        clock_rate_ghz=1.41,
        shared_memory_per_core_kib=164,
        l2_cache_mib=40,
        memory_mib=81_051,
        bytes_per_second=2.039e12,
    ),
}


def compile_for_target(target: Target | None, lowered: Any) -> Any:
    """Compiles `lowered` for `target`, or for the available devices if that is None."""
    if target is None:
        return lowered.compile()
    options = {"xla_gpu_mock_custom_calls": True}  # The compile-only cuDNN stub has no registered handler.
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        # Without a GPU to autotune on, XLA finds no Triton tiling for some small float32 matmuls.
        cause = str(error).splitlines()[0][:200]
        log.info("this estimate uses cuBLAS for all matmuls, because compiling with Triton failed: %s", cause)
        return lowered.compile(options | {"xla_gpu_enable_triton_gemm": False})


def select_target(name: str) -> Target:
    """Returns the target `name`, and restricts execution to the CPU. Call it before JAX initialises its backends."""
    target = get_choice("target", name, TARGETS)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # Compile-only programs cannot be serialised.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return target
