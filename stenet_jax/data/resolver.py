"""Opens datasets by the names in a config or a command: benchmarks, directories and the generated "scenes"."""

import dataclasses
import os
from collections.abc import Sequence

from stenet_jax.data import datasets, preparation, splits
from stenet_jax.data.datasets import ConcatDataset, Dataset, DirectoryDataset
from stenet_jax.data.synthetic.shapes import Scenes
from stenet_jax.errors import InputError
from stenet_jax.io import discovery
from stenet_jax.utils.files import Path


@dataclasses.dataclass(frozen=True)
class DatasetResolver:
    """The locations of the benchmarks and the options for reading directories, as in a config's `data` group."""

    manual_dir: str = ""
    tfds_dir: str = ""
    near: str = "auto"
    untagged: str | None = None
    foreground: str = ""

    def check_available(self, training_arguments: Sequence[str] = (), test_arguments: Sequence[str] = ()) -> None:
        """Raises if a name is invalid, or with one error for all benchmarks that are not downloaded."""
        arguments_by_part = {"train": training_arguments, "test": test_arguments}
        requests = [
            (key, part)
            for part, arguments in arguments_by_part.items()
            for name in _list_names(arguments)
            if (key := _get_built_in_key(name, part)) in splits.BENCHMARKS
        ]
        preparation.check_available(requests, self.manual_dir, self.tfds_dir)

    def open_built_in(self, name: str, part: str) -> Dataset | None:
        """Returns the "train" or "test" `part` of a benchmark or of the scenes, or None if `name` is a directory."""
        key = _get_built_in_key(name, part)
        if not key:
            return None
        if key == "scenes":
            return Scenes() if part == "train" else Scenes(64, seed=1)
        from stenet_jax.data import builders  # TFDS is slow to import.

        return builders.TfdsDataset(key, part, self.manual_dir, self.tfds_dir)

    def open_test_sets(
        self, arguments: Sequence[str], pool: bool = False, expects_depth: bool = True
    ) -> dict[str, Dataset]:
        """Returns the test sets by title, or by path where titles are equal.

        A directory of several datasets gives each of them, or with `pool` their concatenation.
        """
        self.check_available(test_arguments=arguments)
        test_sets: dict[str, Dataset] = {}
        for name in _list_names(arguments):
            if dataset := self.open_built_in(name, "test"):
                test_sets[get_benchmark_key(name) or name] = dataset
                continue
            root = Path(name)
            directories = datasets.find_dataset_directories(root)
            discovery.warn_ignored_paths(datasets.find_ignored_paths(root, directories))
            dataset_by_path = {
                os.fspath(path): DirectoryDataset.from_path(
                    path,
                    near=self.near,
                    untagged=self.untagged,
                    expects_depth=expects_depth,
                    foreground=self.foreground,
                )
                for path in directories
            }
            if pool and len(dataset_by_path) > 1:
                test_sets[name] = ConcatDataset(datasets.get_title(root), list(dataset_by_path.values()))
            else:
                test_sets |= dataset_by_path
        titles = [dataset.title for dataset in test_sets.values()]
        return {
            dataset.title if titles.count(dataset.title) == 1 else name: dataset for name, dataset in test_sets.items()
        }


def get_benchmark_key(name: str) -> str | None:
    """Returns the key of the benchmark that `name` is an alias of, in any case, unless `name` is a directory."""
    key = splits.match_alias(name)
    return key if key and not Path(name).is_dir() else None


def split_names(text: str) -> list[str]:
    """Splits `text` at commas, unless all of it is the path of a directory."""
    return [text] if Path(text).is_dir() else [os.path.expanduser(name.strip()) for name in text.split(",")]


def _list_names(arguments: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for argument in arguments for name in split_names(argument)))


def _get_built_in_key(name: str, part: str) -> str:
    """Returns "scenes" or a benchmark's key, or "" if `name` is a directory. Raises if it is neither."""
    if name and Path(name).is_dir():
        return ""
    key = splits.match_alias(name) or name
    valid_keys = ["scenes", *(key for key in splits.BENCHMARKS if splits.get_standard_split(key, part))]
    if key in valid_keys:
        return key
    if key in splits.BENCHMARKS:
        raise InputError(f"{name} is a test set, with no training split")
    raise InputError(f"{name!r} is neither a directory nor one of {', '.join(valid_keys)}")
