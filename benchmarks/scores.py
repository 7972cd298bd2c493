"""Compares this package's ten metrics with PySODMetrics' nine: time per image, time per command, and memory."""

import argparse
import functools
import itertools
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks import timing
from stenet_jax.utils.parallel import get_cpu_count
from tests.references import sod

Size = tuple[int, int]
PathPairs = list[tuple[Path, Path]]


def read_greyscale(path: Path, size: Size | None = None) -> np.ndarray:
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    return cv2.resize(image, size) if size else image


def score_reference_shard(directory: Path, shard_index: int, shard_count: int) -> dict[str, float]:
    mask_paths = sorted((directory / "masks").iterdir())[shard_index::shard_count]
    return sod.compute_scores(
        (read_greyscale(directory / "maps" / path.name), read_greyscale(path)) for path in mask_paths
    )


def score_with_reference(directory: Path, process_count: int) -> None:
    shards = [(directory, index, process_count) for index in range(process_count)]
    with multiprocessing.get_context("fork").Pool(process_count) as pool:
        pool.starmap(score_reference_shard, shards)


def write_dataset(directory: Path, path_pairs: PathPairs, pair_count: int, size: Size) -> None:
    """Writes `pair_count` maps and masks of `size` into `directory`, repeating `path_pairs` as needed."""
    for role, paths in zip(("maps", "masks"), zip(*path_pairs, strict=True), strict=True):
        (directory / role).mkdir()
        encoded_images = [cv2.imencode(".png", read_greyscale(path, size))[1] for path in paths]
        for index, content in zip(range(pair_count), itertools.cycle(encoded_images)):
            (directory / role / f"{index:06d}.png").write_bytes(content)


def measure_score_command(directory: Path) -> timing.CommandCost:
    return timing.measure_stenet_command("score", directory / "maps", directory / "masks")


def measure_reference_command(directory: Path, process_count: int) -> float:
    command = [sys.executable, "-m", "benchmarks.scores", str(directory), f"--reference-processes={process_count}"]
    return timing.measure_seconds(lambda: subprocess.run(command, check=True))


def time_single_images(path_pairs: PathPairs) -> timing.Table:
    from stenet_jax import metrics  # Imported here, so that the reference command's time does not include it.

    cv2.setNumThreads(1)
    rows: timing.Table = [["size", "maps", "PySODMetrics, ms", "ours, ms", "ratio"]]
    # The cost of `metrics.score` grows with the map's non-zero area, so noise over the whole map is its worst case.
    for (width, height), max_noise in itertools.product([(320, 240), (640, 480), (960, 1080)], [0, 3]):
        rng = np.random.default_rng(0)
        samples = []
        for map_path, mask_path in path_pairs:
            mask = read_greyscale(mask_path, (width, height))
            noise = rng.integers(0, max_noise + 1, mask.shape, np.uint8)
            prediction = np.maximum(read_greyscale(map_path, (width, height)), noise)
            workloads: dict[str, timing.Workload] = {
                "reference": functools.partial(sod.compute_scores, [(prediction, mask)]),
                "stenet": functools.partial(metrics.score, prediction, mask),
            }
            samples.append(timing.time_interleaved(workloads, rounds=1))
        reference_ms = 1000 * np.mean([sample["reference"] for sample in samples])
        stenet_ms = 1000 * np.mean([sample["stenet"] for sample in samples])
        label = "noisy" if max_noise else "as given"
        rows.append([f"{width}x{height}", label, reference_ms, stenet_ms, reference_ms / stenet_ms])
    return rows


def time_commands(path_pairs: PathPairs) -> timing.Table:
    rows: timing.Table = [["PySODMetrics", "theirs, s", "ours, s", "ratio"]]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_dataset(directory, path_pairs, pair_count=1000, size=(640, 480))
        stenet_samples = [measure_score_command(directory).seconds]
        for process_count in (1, get_cpu_count()):
            reference_seconds = measure_reference_command(directory, process_count)
            stenet_samples.append(measure_score_command(directory).seconds)
            stenet_seconds = np.mean(stenet_samples[-2:])  # The runs before and after the reference's.
            label = f"a loop in {process_count} process(es)"
            rows.append([label, reference_seconds, stenet_seconds, reference_seconds / stenet_seconds])
    return rows


def measure_memory(path_pairs: PathPairs) -> timing.Table:
    rows: timing.Table = [["pairs at 160x120", "peak MiB"]]
    for pair_count in (1000, 10000):
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            write_dataset(directory, path_pairs, pair_count, size=(160, 120))
            rows.append([pair_count, measure_score_command(directory).peak_mib])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", type=Path, help="a directory of predicted saliency maps")
    parser.add_argument("masks", type=Path, nargs="?", help="a directory of masks, with the same file names")
    parser.add_argument("--reference-processes", type=int, help=argparse.SUPPRESS)  # See `measure_reference_command`.
    options = parser.parse_args()
    if options.reference_processes:
        score_with_reference(options.maps, options.reference_processes)
        return

    path_pairs = [(options.maps / path.name, path) for path in sorted(options.masks.iterdir())]
    timing.print_table("Per image, on one core", time_single_images(path_pairs))
    timing.print_table("Whole commands, 1,000 pairs at 640x480", time_commands(path_pairs))
    timing.print_table("Memory of `stenet score`", measure_memory(path_pairs))


if __name__ == "__main__":
    main()
