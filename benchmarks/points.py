"""Measures how far the points of `find_objects` lie from the labelled objects, beside those of mask times depth."""

import argparse
import collections

import numpy as np
from scipy import spatial

import stenet_jax
from benchmarks import timing
from stenet_jax.data import datasets
from stenet_jax.io import images
from stenet_jax.io.masks import read_mask
from stenet_jax.objects.intrinsics import Intrinsics, read_intrinsics
from stenet_jax.utils.files import Path

BASELINE = "mask times depth"
SAME_POINT_METRES = 1e-4


def unproject_mask(mask: np.ndarray, millimetres: np.ndarray, intrinsics: Intrinsics) -> np.ndarray:
    y, x = np.nonzero(mask & (millimetres > 0))
    return intrinsics.unproject_pixels(x, y, millimetres[y, x] / 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset with masks, and depth in millimetres")
    parser.add_argument("intrinsics", type=read_intrinsics, help="FX,FY,CX,CY in pixels")
    parser.add_argument("--model", help="a saved model (default: the default of stenet_jax.load)")
    options = parser.parse_args()
    model = stenet_jax.load(options.model, dtype="float32")

    distances = collections.defaultdict(list)
    for files in datasets.DirectoryDataset.from_path(options.data).files:
        depth = images.read_depth(files["depth"]).pixels
        saliency = model(files["image"], depth, near="dark")
        labelled_points = spatial.KDTree(unproject_mask(read_mask(files["mask"]).pixels > 0, depth, options.intrinsics))
        distances[BASELINE].append(labelled_points.query(unproject_mask(saliency > 0.5, depth, options.intrinsics))[0])
        for salient_object in stenet_jax.find_objects(saliency, depth, options.intrinsics, near="dark"):
            distances["find_objects"].append(labelled_points.query(salient_object.points)[0])

    baseline_count = np.sum(np.concatenate(distances[BASELINE]) < SAME_POINT_METRES)
    rows: timing.Table = [["", "over 2 cm", "over 5 cm", "of the masked points on the objects"]]
    for name, arrays in distances.items():
        metres = np.concatenate(arrays)
        fractions = np.mean(metres > 0.02), np.mean(metres > 0.05), np.sum(metres < SAME_POINT_METRES) / baseline_count
        rows.append([name, *(f"{100 * fraction:.3f} %" for fraction in fractions)])
    timing.print_table("The distance of the points from the labelled objects", rows)


if __name__ == "__main__":
    main()
