"""Times the forward and backward pass of the generator, SAGEM and SALRM at 96 x 96, against PyTorch."""

import argparse
import functools
from collections.abc import Callable

import jax
import torch

from benchmarks import timing
from benchmarks.torch_reference import superpixels
from benchmarks.torch_reference.layers import to_channels_last
from stenet_jax.models import layers
from stenet_jax.runtime import compilation_cache
from stenet_jax.study import costs, profiler

FEATURE_SIZE = 96
CHANNELS = 64
NUM_HEADS = 2
CELL_SIZE = 12
WINDOW_SIZE = 5
DTYPES = ("float32", "bfloat16")


def make_jax_workload(module_name: str, dtype: str) -> timing.Workload:
    case = costs.Case(module_name)
    subject = case.make_subject(dtype)
    passes, arguments = profiler.make_programs(subject.module, subject.inputs)
    with layers.tuned_for("cpu"):
        program = passes["backward"].lower(*arguments).compile()
    return lambda: jax.block_until_ready(program(*arguments))


def make_torch_workload(module_name: str, dtype: str, is_compiled: bool) -> timing.Workload:
    """Returns a workload in which SAGEM and SALRM include both modalities' generators, as in `stenet study`."""
    modules = [
        superpixels.Generator(CHANNELS, CELL_SIZE),
        superpixels.Generator(CHANNELS, CELL_SIZE),
        superpixels.SAGEM(CHANNELS, NUM_HEADS),
        superpixels.SALRM(CHANNELS, NUM_HEADS, top_k=CELL_SIZE**2),
    ]
    rgb_generator, depth_generator, sagem, salrm = map(to_channels_last, modules)
    ranking_bias = superpixels.make_ranking_bias(FEATURE_SIZE, CELL_SIZE, WINDOW_SIZE)
    features = [torch.randn(1, FEATURE_SIZE, FEATURE_SIZE, CHANNELS, requires_grad=True) for _ in range(2)]

    def compute_loss(rgb: torch.Tensor, depth: torch.Tensor) -> torch.Tensor:
        rgb_tokens, rgb_log_a = rgb_generator(rgb, ranking_bias)
        if module_name.startswith("generator"):
            return rgb_tokens.float().square().sum() + rgb_log_a.exp().square().sum()
        depth_tokens, depth_log_a = depth_generator(depth, ranking_bias)
        if module_name == "sagem":
            output = sagem(rgb, depth, rgb_tokens, depth_tokens)
        else:
            output = salrm(rgb, depth, rgb_log_a + depth_log_a + ranking_bias)
        return output.float().square().sum()

    loss_function = torch.compile(compute_loss) if is_compiled else compute_loss

    def run_step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = loss_function(*features)
        loss.backward()

    return run_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eager-only", action="store_true", help="skip torch.compile, which is slow to start")
    options = parser.parse_args()
    compilation_cache.enable_cache()
    frameworks: dict[str, Callable[[str, str], timing.Workload]] = {
        "ours": make_jax_workload,
        "PyTorch": functools.partial(make_torch_workload, is_compiled=False),
    }
    if not options.eager_only:
        frameworks["torch.compile"] = functools.partial(make_torch_workload, is_compiled=True)

    rows: timing.Table = []
    for module_name in costs.PAPER_MECHANISMS:
        workloads = {
            f"{framework}, {dtype}": make_workload(module_name, dtype)
            for framework, make_workload in frameworks.items()
            for dtype in DTYPES
        }
        times = timing.time_interleaved(workloads, rounds=7, warm_up=True)
        rows.append([module_name, *(1000 * seconds for seconds in times.values())])
    timing.print_table("Milliseconds", [["", *times], *rows])


if __name__ == "__main__":
    main()
