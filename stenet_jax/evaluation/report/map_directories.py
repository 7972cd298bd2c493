"""Finds each method's maps for each dataset, in the layout `<method>/<dataset>/`."""

from collections.abc import Mapping, Sequence

from stenet_jax.errors import InputError, get_choice
from stenet_jax.evaluation.image_selection import match_dataset_name
from stenet_jax.io import discovery
from stenet_jax.utils.files import Path


def list_named_subdirectories(root: Path, excluded_directory: Path | None = None) -> dict[str, Path]:
    if not root.is_dir():
        raise InputError(f"{root} is not a directory")
    excluded_path = excluded_directory and excluded_directory.resolve()
    return {path.name: path for path in discovery.list_subdirectories(root) if path.resolve() != excluded_path}


def select_by_name[T](kind: str, names: Sequence[str], options: Mapping[str, T]) -> dict[str, T]:
    """Returns the `options` called `names`, in that order, or all of them if `names` is empty."""
    if kind == "dataset":
        names = [match_dataset_name(name, options) or name for name in names]
    return {name: get_choice(kind, name, options) for name in names or options}


def find_map_directories(
    method_directories: Mapping[str, Path], dataset_titles: Mapping[str, str], allows_other_datasets: bool
) -> dict[str, dict[str, Path]]:
    """Returns {dataset name: {method: map directory}}. A directory may have a dataset's name or its title."""
    maps_by_dataset: dict[str, dict[str, Path]] = {name: {} for name in dataset_titles}
    name_by_title = {title: name for name, title in dataset_titles.items()}
    for method, method_directory in method_directories.items():
        for directory in discovery.list_subdirectories(method_directory):
            name = match_dataset_name(directory.name, dataset_titles)
            name = name or name_by_title.get(match_dataset_name(directory.name, name_by_title) or "")
            if name:
                first_match = maps_by_dataset[name].setdefault(method, directory)
                if first_match != directory:
                    raise InputError(f"{directory} and {first_match} both match {name}: move one of them")
            elif not allows_other_datasets:
                raise InputError(
                    f"{directory} matches no dataset among the masks: "
                    "add its masks, or select the datasets with --datasets"
                )
    return maps_by_dataset
