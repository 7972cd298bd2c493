"""Saves the saliency maps of an evaluation, in the layout that `stenet report` reads for one method."""

import numpy as np

from stenet_jax.data.datasets import ConcatDataset, Dataset, DirectoryDataset
from stenet_jax.evaluation.method_info import EVALUATION_FILE_NAME, MethodInfo
from stenet_jax.io import encoding
from stenet_jax.io.outputs import OutputWriter, Source
from stenet_jax.utils.files import Path, make_safe_filename, write_atomically


def get_directory_name(title: str, dataset: Dataset) -> str:
    """Returns the directory of a dataset's maps. Its `title` is a path if another dataset has the same name."""
    return title if title == dataset.title else make_safe_filename(title)


class SaliencyMapWriter:
    """Writes `root/<title>/<image>.png`.

    A map of another image, or from another `source` such as another model, is replaced only with `overwrite`.
    """

    def __init__(self, root: Path, title: str, dataset: Dataset, source: Source, overwrite: bool) -> None:
        self._directory = root / get_directory_name(title, dataset)
        parts = dataset.parts if isinstance(dataset, ConcatDataset) else [dataset]
        file_groups = [files for part in parts if isinstance(part, DirectoryDataset) for files in part.files]
        # A prepared benchmark has no image files, and is identified by its title.
        image_sources = [files["image"] for files in file_groups] or [title] * len(dataset.names)
        image_by_path = dict(zip(map(self._get_path, dataset.names), image_sources, strict=True))
        self._writer = OutputWriter(
            paths=image_by_path,
            source=lambda path: {**source, "evaluated image": image_by_path[path]},
            overwrite=overwrite,
            inputs=(path for files in file_groups for path in files.values()),
        )

    def save_map(self, name: str, pixels: np.ndarray) -> None:
        path = self._get_path(name)
        self._writer.write(path, encoding.encode_image(path, pixels))

    def save_method_info(self, info: MethodInfo) -> None:
        write_atomically(self._directory / EVALUATION_FILE_NAME, info.to_json())

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{name}.png"
