"""Opens the training datasets of a config, and its validation data."""

import hashlib
import logging

from ml_collections import ConfigDict

from stenet_jax.data import resolver, splits
from stenet_jax.data.datasets import Dataset, DirectoryDataset, Subset
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.utils.files import Path

TEST_SPLIT_ADVICE = "which must not select a model: hold out training examples with data.validation"

log = logging.getLogger(__name__)


def make_resolver(data_config: ConfigDict) -> resolver.DatasetResolver:
    return resolver.DatasetResolver(
        manual_dir=data_config.manual_dir,
        tfds_dir=data_config.tfds_dir,
        near=data_config.near,
        untagged=data_config.untagged or None,
        foreground=data_config.foreground,
    )


def open_training_data(data_config: ConfigDict) -> list[Dataset]:
    """Opens `data.train`, a comma-separated list of benchmark names, dataset directories or "scenes"."""
    if not data_config.train:
        raise InputError("data.train is empty: name the training data, as in --config.data.train=my/dataset")
    make_resolver(data_config).check_available(training_arguments=[data_config.train])
    return [_open_dataset(name, data_config) for name in resolver.split_names(data_config.train)]


def open_validation_data(data_config: ConfigDict, training_sets: list[Dataset]) -> list[Dataset]:
    """Opens `data.validate_on`. Rejects a test split, and images that `training_sets` also contain."""
    if not data_config.validate_on:
        return []
    for name in resolver.split_names(data_config.validate_on):
        if resolver.get_benchmark_key(name):
            raise InputError(f"data.validate_on: {name} is a benchmark's test split, {TEST_SPLIT_ADVICE}")
    validation_sets = list(make_resolver(data_config).open_test_sets([data_config.validate_on]).values())
    training_digests = {digest for dataset in training_sets for digest in _list_digests(dataset)}
    for dataset in validation_sets:
        if description := splits.describe_test_split(dataset.names, dataset.title):
            raise InputError(f"data.validate_on: {dataset.title} is {description}, {TEST_SPLIT_ADVICE}")
        if shared_count := len(training_digests.intersection(_list_digests(dataset))):
            raise InputError(
                f"data.validate_on: {shared_count} examples of {dataset.title} are also in data.train: remove them, "
                "or hold out a fraction with data.validation"
            )
    return validation_sets


def split_validation(datasets: list[Dataset], fraction: float) -> tuple[list[Dataset], list[Dataset]]:
    """Returns the training and validation subsets. The split depends on a hash of the names, not on the seed."""
    if not fraction:
        return datasets, []
    training_sets: list[Dataset] = []
    validation_sets: list[Dataset] = []
    for dataset in datasets:
        digests = [hashlib.sha256(name.encode(errors="surrogateescape")).digest() for name in dataset.names]
        indices = sorted(range(len(digests)), key=digests.__getitem__)
        validation_count = max(round(fraction * len(indices)), 1)
        if validation_count >= len(indices):
            raise InputError(f"data.validation = {fraction} leaves no training example in {dataset.title}: decrease it")
        training_sets.append(Subset(dataset, sorted(indices[validation_count:])))
        validation_sets.append(Subset(dataset, sorted(indices[:validation_count])))
    return training_sets, validation_sets


def _list_digests(dataset: Dataset) -> list[bytes]:
    return dataset.digests if isinstance(dataset, DirectoryDataset) else []


def _open_dataset(name: str, data_config: ConfigDict) -> Dataset:
    is_built_in = name == "scenes" or name in splits.BENCHMARKS
    if is_built_in and Path(name).is_dir():
        raise InputError(
            f"data.train: {name} is both a built-in dataset and a directory; for the directory, write ./{name}"
        )
    dataset_resolver = make_resolver(data_config)
    return dataset_resolver.open_built_in(name, "train") or _open_directory(name, data_config)


def _open_directory(directory: str, data_config: ConfigDict) -> Dataset:
    dataset = DirectoryDataset.from_path(
        Path(directory), data_config.near, data_config.untagged or None, foreground=data_config.foreground
    )
    names_with_depth = {dataset.names[index] for index in dataset.depth_indices}
    names_without_depth = sorted(set(dataset.names) - names_with_depth)
    if names_without_depth and not data_config.make_up_depth:
        raise InputError(
            f"{directory} has no depth for {format_truncated_list(names_without_depth, 3)}: put it in a subdirectory "
            "called depth, or in files that end in _depth; to synthesise it, set data.make_up_depth"
        )
    if description := splits.describe_test_split(dataset.names, dataset.title):
        log.warning("%s has the image names of %s: metrics on that test set will be invalid", directory, description)
    return dataset
