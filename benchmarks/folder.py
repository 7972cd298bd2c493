"""Times `stenet predict` on a directory against the model alone, and measures its memory for two directory sizes."""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import stenet_jax
from benchmarks import timing
from stenet_jax.inference import batch_prediction
from stenet_jax.io import pairing, preprocess
from stenet_jax.utils import files


def measure_command(
    model_name: str, pairs: list[tuple[files.Path, files.Path | None]], pair_count: int
) -> timing.CommandCost:
    """Measures `stenet predict` on a directory of `pair_count` symbolic links to `pairs`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for index, (image, depth) in zip(range(pair_count), itertools.cycle(pairs)):
            for path, stem in ((image, f"{index}"), (depth, f"{index}_depth")):
                if path is not None:
                    (directory / f"{stem}{path.suffix}").symlink_to(path.resolve())
        return timing.measure_stenet_command("predict", directory, "-o", directory / "maps", "--model", model_name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a saved model, or stenet-tiny")
    parser.add_argument("data", type=files.Path, help="a directory of images and depth maps")
    parser.add_argument(
        "--counts", type=int, nargs=2, default=(2, 50), help="the numbers of pairs in the small and the large run"
    )
    options = parser.parse_args()
    small_count, large_count = options.counts
    model = stenet_jax.load(options.model)
    pairs = batch_prediction.list_pairs(pairing.match_files(batch_prediction.list_input_files(options.data)).groups)
    inputs = model.preprocess_example(preprocess.read_example(*pairs[0]))

    def run_model() -> None:
        list(model.predict_batches([(None, inputs)]))

    def measure_model_seconds() -> float:
        repeat_count = min(large_count // 2, 50)
        return statistics.mean(timing.measure_seconds(run_model) for _ in range(repeat_count))

    # Compile the model, and fill the command's compilation cache.
    run_model()
    measure_command(options.model, pairs, pair_count=1)

    small_run = measure_command(options.model, pairs, small_count)
    model_seconds_before = measure_model_seconds()
    large_run = measure_command(options.model, pairs, large_count)
    model_seconds_after = measure_model_seconds()

    seconds_per_pair = (large_run.seconds - small_run.seconds) / (large_count - small_count)
    relative_rate = (model_seconds_before + model_seconds_after) / 2 / seconds_per_pair
    rows: timing.Table = [["pairs", "seconds", "peak MiB"], [small_count, *small_run], [large_count, *large_run]]
    timing.print_table(options.model, rows)
    print(f"each additional pair takes {seconds_per_pair:.3f} s, which is {relative_rate:.0%} of the model's own rate")


if __name__ == "__main__":
    main()
