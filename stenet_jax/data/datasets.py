"""Datasets with random access, which makes a batch a pure function of (seed, step)."""

import dataclasses
import functools
import hashlib
import logging
import math
import threading
from collections.abc import Sequence
from typing import Any, Protocol

from tqdm import tqdm

from stenet_jax.data import splits
from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.io import discovery, embedded_depth, masks, outputs, pairing, preprocess
from stenet_jax.io.preprocess import Example, RawRGBDPair
from stenet_jax.utils.files import Path
from stenet_jax.utils.parallel import map_in_threads
from stenet_jax.utils.text import sanitise_text

# Enough for a majority vote of estimates that are 80 % accurate, and few enough for every host to read.
POLARITY_SAMPLE_COUNT = 101
CHECKSUM_ROLE_ORDER = ("depth", "mask", "image")  # Stored checkpoints depend on this order.

log = logging.getLogger(__name__)


class Dataset(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def near(self) -> str | None:
        """The polarity of the stored depth, "bright" or "dark", or None without depth."""

    @property
    def checksum(self) -> str | None:
        """The digest of the files' content, independent of their location, or None if it is unknown."""

    def __getitem__(self, index: int) -> Example: ...


class DirectoryDataset:
    """Image, depth and mask files, decoded on access. Depth may be embedded, or absent from the whole dataset."""

    def __init__(
        self, title: str, groups: pairing.Groups, near: str = "auto", untagged: str | None = None, foreground: str = ""
    ) -> None:
        masks.parse_foreground(foreground)
        self.title = title
        self.names = list(groups)
        self.files = list(groups.values())
        self.foreground = foreground
        self._near = near
        self._untagged = untagged
        self._polarity_lock = threading.Lock()

    @classmethod
    def from_path(
        cls,
        path: Path,
        near: str = "auto",
        untagged: str | None = None,
        expects_depth: bool = True,
        foreground: str = "",
    ) -> "DirectoryDataset":
        """Opens the dataset at `path`. With `expects_depth`, raises if an unrecognised subdirectory may be depth."""
        files = list_dataset_files(path)
        ignored_paths = discovery.find_ignored_paths(path, files.values())
        if expects_depth and "depth" not in files:
            candidates = [child for child in ignored_paths if is_companion_directory(child, path, files["image"])]
            if candidates:
                raise InputError(
                    f"{path} has no depth directory, and {format_truncated_list(candidates, 3)} is not used: "
                    f"if that is depth, rename it to depth; if not, pass {files['image'].directory} as the dataset"
                )
        discovery.warn_ignored_paths(ignored_paths)
        groups = pairing.match_files(files).require_complete()
        return cls(get_title(path), groups, near=near, untagged=untagged, foreground=foreground)

    @functools.cached_property
    def digests(self) -> list[bytes]:
        """The digest of each example's files."""

        def compute_digest(files: dict[str, Path]) -> bytes:
            paths = [files[role] for role in CHECKSUM_ROLE_ORDER if role in files]
            return b"".join(hashlib.sha256(path.read_bytes()).digest() for path in paths)

        return list(map_in_threads(compute_digest, self.files))

    @property
    def checksum(self) -> str:
        return _combine_digests([*self.digests, self.foreground.encode()])

    @functools.cached_property
    def depth_indices(self) -> list[int]:
        """The indices of the examples that have a depth file or embedded depth."""
        return [
            index
            for index, files in enumerate(self.files)
            if "depth" in files or embedded_depth.has_embedded_depth(files["image"])
        ]

    @property
    def near(self) -> str | None:
        """The majority polarity of the depth files, or without any, of the embedded depth."""
        with self._polarity_lock:  # Otherwise each reading thread would estimate it.
            return self._polarity

    @functools.cached_property
    def _polarity(self) -> str | None:
        if not self.depth_indices:
            return None
        if self._near != "auto":
            return self._near
        indices = [index for index in self.depth_indices if "depth" in self.files[index]] or self.depth_indices
        stride = math.ceil(len(indices) / POLARITY_SAMPLE_COUNT)
        votes = [vote for vote in map_in_threads(self._estimate_polarity, indices[::stride]) if vote]
        polarity = max(("bright", "dark"), key=votes.count)
        log.info("%s: near is %s in %d of %d depth maps", self.title, polarity, votes.count(polarity), len(votes))
        return polarity

    def _estimate_polarity(self, index: int) -> str | None:
        files = self.files[index]
        return RawRGBDPair.from_sources(files["image"], files.get("depth"), untagged=self._untagged).get_polarity()

    def __getitem__(self, index: int) -> Example:
        files = self.files[index]
        near = self.near if "depth" in files else self._near  # Embedded depth states its own polarity.
        return preprocess.read_example(
            files["image"],
            files.get("depth"),
            files["mask"],
            near=near or "auto",
            untagged=self._untagged,
            foreground=self.foreground,
        )


@dataclasses.dataclass(frozen=True)
class Subset:
    """The examples of the dataset `whole` at `indices`."""

    whole: Dataset
    indices: Sequence[int]

    @property
    def title(self) -> str:
        return self.whole.title

    @functools.cached_property
    def names(self) -> Sequence[str]:
        return [self.whole.names[index] for index in self.indices]

    @property
    def near(self) -> str | None:
        return self.whole.near

    @property
    def checksum(self) -> str | None:
        return self.whole.checksum

    def __getitem__(self, index: int) -> Example:
        return self.whole[self.indices[index]]


@dataclasses.dataclass(frozen=True)
class ConcatDataset:
    """Several datasets as one, each read in its own polarity."""

    title: str
    parts: Sequence[Dataset]

    def __post_init__(self) -> None:
        if len({part.near is None for part in self.parts}) > 1:
            raise InputError(f"{self.title} cannot be pooled, since only some of its datasets have depth")

    @functools.cached_property
    def names(self) -> Sequence[str]:
        return [f"{part.title}/{part.names[index]}" for part, index in self._part_indices]

    @property
    def near(self) -> str | None:
        return self.parts[0].near and " ".join(str(part.near) for part in self.parts)

    @property
    def checksum(self) -> str:
        return " ".join(str(part.checksum) for part in self.parts)

    def __getitem__(self, index: int) -> Example:
        part, local_index = self._part_indices[index]
        return part[local_index]

    @functools.cached_property
    def _part_indices(self) -> list[tuple[Dataset, int]]:
        return [(part, index) for part in self.parts for index in range(len(part.names))]


def check_readable(dataset: Dataset, indices: range | None = None) -> None:
    """Reads the examples at `indices`, by default all, so that an invalid file raises before any slow step."""
    indices = range(len(dataset.names)) if indices is None else indices
    examples = map_in_threads(dataset.__getitem__, indices)
    description = f"reading {sanitise_text(dataset.title)}"
    for _ in tqdm(examples, desc=description, total=len(indices), leave=False, disable=None):
        pass


def list_dataset_files(path: Path) -> dict[str, pairing.Listing]:
    """Returns {role: files} of a dataset. An image directory, such as `train_images`, selects its split."""
    files = {role: paths for role, paths in discovery.group_files_by_role(path).items() if role != "map"}
    if files["image"] and "mask" not in files:
        for layout in discovery.find_role_directories(path.parent):
            if layout["image"].name == path.name:
                files = {role: pairing.list_images(directory) for role, directory in layout.items()}
    if not files["image"] or not files.get("mask"):
        missing_role = "masks" if files["image"] else "images"
        raise InputError(f"{path} has no {missing_role}: a dataset needs subdirectories such as RGB, depth and GT")
    return files


def is_companion_directory(directory: Path, root: Path, images: pairing.Listing) -> bool:
    """Returns whether `directory` is in `root`, and has files that pair with `images` and are not stenet outputs."""
    if directory.parent != root or not directory.is_dir():
        return False
    files = pairing.Listing(directory, (path.name for path in directory.iterdir()))  # In any format.
    groups = pairing.match_files({"image": images, "companion": files}).groups
    first_group = next(iter(groups.values()), None)
    return first_group is not None and not outputs.read_record(first_group["companion"])


def find_dataset_directories(path: Path) -> list[Path]:
    """Returns the datasets below `path`, as in an archive of test sets, or else `path` itself."""
    if not path.is_dir():
        raise InputError(f"{path} is not a directory")
    image_directories = [layout["image"] for layout in discovery.find_layouts(path)]
    if not image_directories:
        return [path]
    # Splits that have the same parent are identified by their image directories.
    parents = [directory.parent for directory in image_directories]
    return [directory if parents.count(directory.parent) > 1 else directory.parent for directory in image_directories]


def find_ignored_paths(path: Path, directories: Sequence[Path]) -> list[Path]:
    """Returns the possible input files below `path` that belong to none of the datasets in `directories`."""
    used = [listing for directory in directories for listing in list_dataset_files(directory).values()]
    return discovery.find_ignored_paths(path, used, excluded_paths=directories) if path not in directories else []


def summarise_dataset(dataset: Dataset) -> dict[str, Any]:
    """Returns the record of `dataset` that checkpoints and cached metrics store. It contains no path."""
    names = splits.compute_fingerprint(dataset.names)
    record = {"count": len(dataset.names), "names": names, "near": dataset.near, "content": dataset.checksum}
    if isinstance(dataset, Subset) and isinstance(dataset.whole, DirectoryDataset):
        # "content" includes the held-out files.
        record["subset_content"] = _combine_digests([dataset.whole.digests[index] for index in dataset.indices])
    return record


def _combine_digests(digests: Sequence[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def get_title(path: Path) -> str:
    return path.name if path.name not in ("", "..") else path.resolve().name
