"""Times a model on one VGA pair at several input sizes, optionally against another model at its own size."""

import argparse
import functools

import numpy as np

import stenet_jax
from benchmarks import timing
from stenet_jax.data.synthetic import shapes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a saved model, or stenet-tiny")
    parser.add_argument("--sizes", type=int, nargs="+", required=True, help="the input sizes in pixels")
    parser.add_argument("--against", metavar="MODEL", help="the baseline of the ratios (default: the first size)")
    parser.add_argument("--rounds", type=int, default=25, help="the number of timed calls (default: %(default)s)")
    options = parser.parse_args()

    models = {options.against: stenet_jax.load(options.against)} if options.against else {}
    models |= {f"at {size}": stenet_jax.load(options.model, size=size) for size in options.sizes}
    rgb, depth, _ = shapes.draw_scene(np.random.default_rng(0), (480, 640))
    workloads = {name: functools.partial(model, rgb, depth) for name, model in models.items()}
    times = timing.time_interleaved(workloads, options.rounds, warm_up=True)
    baseline = next(iter(times))
    rows = [[name, seconds, seconds / times[baseline]] for name, seconds in times.items()]
    timing.print_table(f"One VGA pair in {models[baseline].network.dtype}", [["", "seconds", "ratio"], *rows])


if __name__ == "__main__":
    main()
