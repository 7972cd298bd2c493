"""The masks that a report scores against, with their RGB images and depth maps where these exist."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from stenet_jax.data.datasets import Dataset
from stenet_jax.errors import InputError
from stenet_jax.evaluation import directory_scoring
from stenet_jax.io import discovery, images, pairing
from stenet_jax.io.depth import normalise_depth
from stenet_jax.io.masks import read_soft_mask
from stenet_jax.utils.files import Path

INPUT_READERS: dict[str, Callable[[Path], np.ndarray | None]] = {
    "image": lambda path: images.read_rgb_image(path).pixels,
    "depth": lambda path: normalise_depth(images.read_depth(path).pixels),
}


class Reference(NamedTuple):
    """One image's 8-bit mask, and those of its inputs that were requested and are available, by role."""

    mask: np.ndarray
    inputs: dict[str, np.ndarray | None]


class GroundTruth(Protocol):
    @property
    def mask_files(self) -> pairing.Listing:
        """The names with which the maps are paired."""

    @property
    def input_roles(self) -> list[str]:
        """Those of "image" and "depth" that exist."""

    def read_reference(self, name: str, with_inputs: bool) -> Reference: ...


class MaskDirectory:
    """A directory of masks, or a dataset's directory. Its inputs are only displayed, so they may be incomplete."""

    def __init__(self, directory: Path, foreground: str = "") -> None:
        self._directory = directory
        self._foreground = foreground
        self.mask_files = directory_scoring.list_mask_files(directory)
        self._mask_names = {pairing.get_stem(name): name for name in self.mask_files.names}
        directory_scoring.warn_ignored_files(self.mask_files.directory, excluded_paths=[directory])

    @property
    def input_roles(self) -> list[str]:
        return list(self._paths_by_role)

    def read_reference(self, name: str, with_inputs: bool) -> Reference:
        mask = read_soft_mask(self.mask_files.directory / self._mask_names[name], self._foreground).pixels
        return Reference(mask, {role: self._read_input(role, name) for role in self.input_roles} if with_inputs else {})

    @functools.cached_property
    def _paths_by_role(self) -> dict[str, dict[str, Path]]:
        files = discovery.group_files_by_role(self._directory)
        is_dataset = "mask" in files and files["mask"].names == self.mask_files.names
        return {
            role: {
                name: group["input"]
                for name, group in pairing.match_files({"mask": self.mask_files, "input": files[role]}).groups.items()
            }
            for role in INPUT_READERS
            if is_dataset and files.get(role)
        }

    def _read_input(self, role: str, name: str) -> np.ndarray | None:
        path = self._paths_by_role[role].get(name)
        try:
            return INPUT_READERS[role](path) if path else None
        except InputError:
            return None


class DatasetMasks:
    """A dataset that `stenet eval` accepts, whose masks are read exactly as for an evaluation."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._index_by_name = {name: index for index, name in enumerate(dataset.names)}
        self.mask_files = pairing.Listing(Path(dataset.title), [f"{name}.png" for name in dataset.names])

    @property
    def input_roles(self) -> list[str]:
        return ["image", "depth"] if self._dataset.near else ["image"]

    def read_reference(self, name: str, with_inputs: bool) -> Reference:
        example = self._dataset[self._index_by_name[name]]
        assert example.mask is not None
        inputs = {"image": example.rgb, "depth": example.depth}
        return Reference(example.mask, {role: inputs[role] for role in self.input_roles} if with_inputs else {})
