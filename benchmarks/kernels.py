"""Finds the kernels in which a JAX computation spends its time."""

import collections
import pathlib
import tempfile

import jax

from benchmarks.timing import Workload


def list_costliest_kernels(workload: Workload, count: int = 10) -> dict[str, float]:
    """Returns the total milliseconds of the `count` costliest kernels in one call of `workload`, by their name."""
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            workload()
        (path,) = pathlib.Path(directory).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(path))

    # A CPU has no device plane, and the host's plane also has events that contain others.
    device_planes = [plane for plane in profile.planes if plane.name.startswith("/device:")]
    milliseconds: collections.Counter[str] = collections.Counter()
    for plane in device_planes or profile.planes:
        for event in (event for line in plane.lines for event in line.events):
            if "hlo_op" in dict(event.stats) and not event.name.startswith(("call", "while")):
                milliseconds[event.name[:100]] += event.duration_ns / 1e6
    return {name: round(value, 3) for name, value in milliseconds.most_common(count)}
