"""Times `stenet report` for two methods, on a dataset whose examples are repeated to each image count."""

import argparse
import functools
import pathlib
import tempfile

import cv2

from benchmarks import timing
from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.utils.files import Path

BLUR_SIGMAS = {"first": 2, "second": 5}


def write_inputs(dataset: DirectoryDataset, image_count: int, root: pathlib.Path) -> None:
    """Links the examples into `root/data/set`, and writes blurred masks as each method's maps."""

    @functools.cache
    def encode_map(index: int, sigma: int) -> bytes:
        return cv2.imencode(".png", cv2.GaussianBlur(dataset[index].mask, (0, 0), sigma))[1].tobytes()

    for number in range(image_count):
        index = number % len(dataset.names)
        for role, path in dataset.files[index].items():
            (root / "data/set" / role).mkdir(parents=True, exist_ok=True)
            (root / "data/set" / role / f"{number}{path.suffix}").symlink_to(path.resolve())
        for method, sigma in BLUR_SIGMAS.items():
            (root / "maps" / method / "set").mkdir(parents=True, exist_ok=True)
            (root / "maps" / method / f"set/{number}.png").write_bytes(encode_map(index, sigma))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a directory of images, depth maps and masks")
    parser.add_argument("--counts", type=int, nargs="+", default=[500, 5000], help="the image counts")
    options = parser.parse_args()
    dataset = DirectoryDataset.from_path(options.dataset)
    rows: timing.Table = [["images", "tables, s", "tables with --data, s", "all files, s", "peak MiB", "page, MB"]]
    for image_count in options.counts:
        with tempfile.TemporaryDirectory() as directory:
            root = pathlib.Path(directory)
            write_inputs(dataset, image_count, root)
            costs = [
                timing.measure_stenet_command("report", root / "maps", *flags)
                for flags in ([root / "data"], ["--data", root / "data"], ["--data", root / "data", "-o", root / "out"])
            ]
            page_bytes = (root / "out/report.html").stat().st_size
            rows.append([image_count, *(cost.seconds for cost in costs), costs[-1].peak_mib, page_bytes / 1e6])
    timing.print_table("stenet report", rows)


if __name__ == "__main__":
    main()
