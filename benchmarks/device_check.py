"""Compares the loss, gradient and maps of a small network on the local devices with those on the CPU."""

from typing import Any

import jax
import numpy as np

from benchmarks import programs, timing
from stenet_jax import models
from stenet_jax.ops.selection import select_implementations
from stenet_jax.runtime import devices
from stenet_jax.training import optimiser, sharding
from stenet_jax.training.trainer import Trainer

# Swin-B's window size, head widths and cell size, in a network that is small enough for a CPU.
MODEL_CONFIG = models.preset("stenet-swin-b") | {
    "encoder": "swin-nano",
    "size": 96,
    "cells": (6,),
    "picks": (36,),
    "patches": (6,),
}
# Relative to the L2 norm. Rounding can change a top-k selection, and so the gradient, even in float32.
TOLERANCES = {"float32": 0.005, "bfloat16": 0.1}


def compute_results(mesh: jax.sharding.Mesh, dtype: str, attention: str, batch_size: int) -> list[object]:
    """Returns the loss, the gradient and the saliency maps of one batch, in host memory."""
    network = models.build(MODEL_CONFIG, dtype)
    implementations = select_implementations(mesh.devices[0], dtype, attention)
    transformation = optimiser.Optimiser().make_transformation(1)
    trainer = Trainer(network, transformation, mesh, fully_sharded=True, implementations=implementations)
    host_batch = programs.make_batch(trainer, timing.sample_inputs(network.size, batch_size))
    variables = trainer.init_state(models.initialise(network))["variables"]
    batch = sharding.make_global_batch(host_batch, mesh)
    metrics, gradient, maps = jax.jit(trainer.compute_gradients)(variables, batch)
    return jax.device_get([metrics["loss"], gradient, maps["saliency"]])


def compare_with_cpu() -> dict[str, Any]:
    """Returns the relative errors against float32 on the CPU, and as "passed" whether all are within tolerance."""
    devices.check_accelerator()
    mesh = sharding.make_mesh(jax.local_devices())
    cpu_mesh = sharding.make_mesh(jax.local_devices(backend="cpu")[:1])
    batch_size = 2 * jax.local_device_count()
    expected_results = compute_results(cpu_mesh, "float32", "plain", batch_size)
    result: dict[str, Any] = {"devices": devices.describe_devices(mesh.devices), "passed": True}
    for dtype, attention in (("float32", "plain"), ("bfloat16", "plain"), ("bfloat16", "auto")):
        actual_results = compute_results(mesh, dtype, attention, batch_size)
        errors = [
            programs.compute_relative_error(actual, expected)
            for actual, expected in zip(actual_results, expected_results, strict=True)
        ]
        result[f"{dtype}, {attention} attention"] = dict(zip(("loss", "gradient", "maps"), errors, strict=True))
        result["passed"] &= bool(np.max(errors) < TOLERANCES[dtype])
    return result
