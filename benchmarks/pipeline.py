"""Times the input pipeline against a PyTorch DataLoader that does the same work on the same files, at size 384."""

import argparse
import itertools
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance
from scipy import ndimage

from benchmarks import timing
from stenet_jax.data import pipeline
from stenet_jax.data.augmentation import Augmentation
from stenet_jax.data.datasets import DirectoryDataset
from stenet_jax.data.sampler import Sampler
from stenet_jax.utils import files
from stenet_jax.utils.parallel import get_cpu_count

IMAGE_SIZE = 384
BATCH_SIZE = 8
EXAMPLE_COUNT = 400
BATCH_COUNT = EXAMPLE_COUNT // BATCH_SIZE
BASELINE = "DataLoader on Pillow"


class PillowDataset(torch.utils.data.Dataset):
    """A dataset that uses Pillow, as published RGB-D loaders do. Like `Sampler`, it returns integer arrays."""

    def __init__(self, dataset: DirectoryDataset) -> None:
        self.files = [{role: str(path) for role, path in group.items()} for group in dataset.files]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        rng = np.random.default_rng(index)
        paths = self.files[index]
        size = (IMAGE_SIZE, IMAGE_SIZE)
        bilinear = Image.Resampling.BILINEAR
        rgb_image = Image.open(paths["image"]).convert("RGB").resize(size, bilinear)
        depth_image = read_depth(paths["depth"]).resize(size, bilinear)
        mask_image = Image.open(paths["mask"]).convert("L").resize(size, bilinear)
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            rgb_image = enhancer(rgb_image).enhance(rng.uniform(0.8, 1.2))
        coefficients = sample_affine_transform(rng)
        rgb, depth, mask = (
            np.array(image.transform(size, Image.Transform.AFFINE, coefficients, bilinear))
            for image in (rgb_image, depth_image, mask_image)
        )
        if rng.random() < 0.15:
            depth = 1 - depth
        return rgb, (65535 * depth).astype(np.uint16), mask


class SamplerDataset(torch.utils.data.Dataset):
    """This package's per-example code under PyTorch's loader, which isolates the effect of tf.data."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def __len__(self) -> int:
        return len(self.sampler)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        return self.sampler(index)


def read_depth(path: str) -> Image.Image:
    """Returns the depth scaled to [0, 1], with each hole filled with the minimum on its border."""
    depth = np.array(Image.open(path), np.float32)
    is_hole = depth == 0
    valid_samples = depth[::4, ::4][~is_hole[::4, ::4]]
    low, high = np.quantile(valid_samples, [0.002, 0.998]).tolist()
    depth = ((depth - low) / (high - low)).clip(0, 1)
    if is_hole.any():
        labels, hole_count = ndimage.label(is_hole)
        depth[is_hole] = 1
        fill_values = np.ones(hole_count + 1, np.float32)
        np.minimum.at(fill_values, labels[is_hole], ndimage.minimum_filter(depth, 3)[is_hole])
        depth[is_hole] = fill_values[labels[is_hole]]
    return Image.fromarray(depth)


def sample_affine_transform(rng: np.random.Generator) -> list[float]:
    """Returns Pillow's six coefficients for a random rotation, scaling, flip and translation."""
    angle = np.radians(rng.uniform(-90, 90))
    scale = rng.uniform(0.9, 1.1)
    flip = rng.choice([-1, 1])
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = scale * rotation * (flip, 1)
    translation = IMAGE_SIZE * (0.5 - linear.sum(axis=1) / 2 + rng.uniform(-0.06, 0.06, 2))
    return np.column_stack([linear, translation]).ravel().tolist()


def replicate_dataset(source: DirectoryDataset, directory: str) -> DirectoryDataset:
    """Copies the examples of `source` into `directory`, repeating them until there are `EXAMPLE_COUNT`."""
    for index, group in zip(range(EXAMPLE_COUNT), itertools.cycle(source.files)):
        for role, path in group.items():
            Path(directory, role).mkdir(exist_ok=True)
            shutil.copyfile(path, Path(directory, role, f"{index}{path.suffix}"))
    return DirectoryDataset.from_path(files.Path(directory), source.near or "auto")


def make_loader(dataset: torch.utils.data.Dataset) -> torch.utils.data.DataLoader:
    return torch.utils.data.DataLoader(
        dataset,
        batch_size=BATCH_SIZE,
        shuffle=True,
        num_workers=get_cpu_count(),
        persistent_workers=True,
        multiprocessing_context="fork",  # The other start methods pickle the dataset, and a `Sampler` holds locks.
    )


def consume_batches(batches: Iterable[object]) -> None:
    assert sum(1 for _ in batches) == BATCH_COUNT


def run_pipeline_epoch(sampler: Sampler) -> None:
    with pipeline.open_batch_iterator(sampler, BATCH_SIZE, range(BATCH_COUNT)) as batches:
        consume_batches(batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=files.Path, help=f"a dataset directory, repeated to {EXAMPLE_COUNT} examples")
    source = DirectoryDataset.from_path(parser.parse_args().data)
    with tempfile.TemporaryDirectory() as temporary_directory:
        dataset = replicate_dataset(source, temporary_directory)
        uncached_sampler = Sampler([dataset], IMAGE_SIZE, Augmentation(), seed=0, cache_gb=0)
        cached_sampler = Sampler([dataset], IMAGE_SIZE, Augmentation(), seed=0, cache_gb=4)
        pillow_loader = make_loader(PillowDataset(dataset))
        sampler_loader = make_loader(SamplerDataset(uncached_sampler))
        workloads = {
            BASELINE: lambda: consume_batches(pillow_loader),
            "DataLoader on our reader": lambda: consume_batches(sampler_loader),
            "ours, first epoch": lambda: run_pipeline_epoch(uncached_sampler),
            "ours, later epochs": lambda: run_pipeline_epoch(cached_sampler),
        }
        timing.time_interleaved(workloads, rounds=1)  # Starts the workers and fills the cache.
        times = timing.time_interleaved(workloads, rounds=3)
    rows: timing.Table = [["", "images a second for each core", "ratio"]]
    for name, seconds in times.items():
        rows.append([name, EXAMPLE_COUNT / seconds / get_cpu_count(), times[BASELINE] / seconds])
    timing.print_table(f"Input at {IMAGE_SIZE}", rows)


if __name__ == "__main__":
    main()
