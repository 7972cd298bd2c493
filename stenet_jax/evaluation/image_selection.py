"""Finds datasets and their images by the names that users type."""

import unicodedata
from collections.abc import Collection, Mapping

from stenet_jax.data import splits
from stenet_jax.errors import InputError
from stenet_jax.io import pairing


def normalise_spelling(text: str) -> str:
    """Returns one form for all cases and Unicode forms of `text`."""
    return unicodedata.normalize("NFKC", text).casefold()


def match_dataset_name(name: str, dataset_names: Collection[str]) -> str | None:
    """Matches by exact name, then case-insensitively, then by a benchmark's aliases, such as NJUD for NJU2K."""
    for normalise_name in (str, normalise_spelling, splits.find_benchmark_name):
        key = normalise_name(name)
        matches = [candidate for candidate in dataset_names if key and normalise_name(candidate) == key]
        if len(matches) == 1:
            return matches[0]
    return None


class ImageIndex:
    """Looks up the images of several datasets, from {dataset name: image names}."""

    def __init__(self, names_by_dataset: Mapping[str, Collection[str]]) -> None:
        self.dataset_names = list(names_by_dataset)
        self._images_by_key: dict[str, list[tuple[str, str]]] = {}
        for dataset_name, names in names_by_dataset.items():
            stripped_names = {name.lstrip("0") or "0": name for name in sorted(names) if name.isdecimal()}
            for key, name in (stripped_names | {name: name for name in names}).items():
                self._images_by_key.setdefault(key, []).append((dataset_name, name))

    def find_image(self, text: str, dataset_name: str | None = None) -> tuple[str, str]:
        """Returns the names of the dataset and the image for `text`, which is NAME or DATASET/NAME.

        NAME may be a file name. It may also lack its leading zeros, which spreadsheets remove.
        """
        prefix, _, name = text.rpartition("/")
        if prefix and not dataset_name:
            dataset_name = match_dataset_name(prefix, self.dataset_names)
            if not dataset_name:
                raise InputError(f"{text}: {prefix!r} is none of the datasets {', '.join(self.dataset_names)}")
        stem = pairing.get_stem(name) if pairing.is_image(name) else name
        for key in (name, stem):
            matches = [match for match in self._images_by_key.get(key, []) if dataset_name in (None, match[0])]
            if len(matches) == 1:
                return matches[0]
            if matches:
                choices = " or ".join(map("/".join, matches))
                raise InputError(f"the image {text!r} is ambiguous: write {choices}")
        raise InputError(f"there is no image {name!r} in {dataset_name or ', '.join(self.dataset_names)}")
