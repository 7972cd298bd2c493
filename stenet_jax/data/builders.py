"""TFDS builders for the eight RGB-D benchmarks, which users download manually."""

import functools
import hashlib
import importlib.util
import io
import logging
import os
import tempfile
from collections.abc import Iterator
from typing import Any, ClassVar

import filelock
import numpy as np
import platformdirs

from stenet_jax.data import downloads, preparation, splits
from stenet_jax.data.preparation import COMPLETION_MARKER
from stenet_jax.errors import InputError
from stenet_jax.io.encoding import encode_image
from stenet_jax.io.preprocess import Example
from stenet_jax.utils.files import Path, is_remote, write_atomically
from stenet_jax.utils.parallel import map_in_threads

# isort: split
import tensorflow_datasets as tfds

log = logging.getLogger(__name__)


class BenchmarkBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Prepares one benchmark from its manual download, as ArrayRecord files for random access.

    `BUILDERS` maps each benchmark key (`nju2k`, `nlpr`, `dut_rgbd`, `sip`, `stere`, `lfsd`, `ssd` and `des`) to a
    subclass. All have a `test` split, and the first three also a `train` split. A builder prepares those of its splits
    that are downloaded. Each record has these features, of which the arrays are EXIF-oriented and each at the size of
    its file:

    - `name`: the stem of the image file, as bytes.
    - `rgb`: H x W x 3, uint8.
    - `depth`: H x W x 1, uint16 normalised depth. 65535 is the nearest, and all 0 means no usable depth.
    - `mask`: H x W x 1, uint8, 0 or 255.

    Args:
      **kwargs: the arguments of `tfds.core.DatasetBuilder`, such as `data_dir`.

    Raises:
      InputError: from `download_and_prepare`, if `manual_dir` lacks the benchmark or contains an invalid file.
    """

    VERSION = tfds.core.Version(preparation.VERSION)
    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        f"Put the archives from {downloads.DOWNLOADS_URL} into manual_dir, zipped or unpacked."
    )
    key: ClassVar[str]
    parts: ClassVar[tuple[str, ...]]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"file_format": "array_record"} | kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        benchmark = splits.BENCHMARKS[self.key]
        images = {"rgb": (3, np.uint8), "depth": (1, np.uint16), "mask": (1, np.uint8)}
        features = {
            name: tfds.features.Image(shape=(None, None, channels), dtype=dtype, encoding_format="png")
            for name, (channels, dtype) in images.items()
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"{benchmark.title} ({benchmark.credit}). Depth is nearness, in 16 bits.",
            features=tfds.features.FeaturesDict({"name": tfds.features.Text(), **features}),
            homepage=downloads.DOWNLOADS_URL,
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,  # Examples keep the order of their names, as in a directory.
        )

    def _split_generators(self, manager: tfds.download.DownloadManager) -> dict[str, Any]:
        downloaded = downloads.Downloads(manager.manual_dir)
        generators = {}
        for part in self.parts:
            try:
                if layout := downloaded.find_split(self.key, part):
                    generators[part] = self._generate_examples(part, layout, manager.download_dir)
            except InputError as error:  # An unusable training split must not prevent evaluation.
                log.warning("not prepared: %s", error)
        if not generators:
            raise InputError(
                f"{manager.manual_dir} contains no {splits.BENCHMARKS[self.key].title} split: "
                f"download it there from the links at {downloads.DOWNLOADS_URL}"
            )
        return generators

    def _generate_examples(
        self, part: str, layout: downloads.Layout, scratch_directory: Path
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        def encode_example(index: int) -> dict[str, Any]:
            example = dataset[index]
            assert example.mask is not None
            depth = np.zeros_like(example.mask, np.uint16) if example.depth is None else example.depth
            images = {"rgb": example.rgb, "depth": depth, "mask": example.mask}
            # TFDS would encode arrays on one thread, and more slowly.
            files = {role: io.BytesIO(encode_image(Path("record.png"), pixels)) for role, pixels in images.items()}
            return {"name": os.fsencode(dataset.names[index]), **files}

        log.info("preparing %s %s from %s", splits.BENCHMARKS[self.key].title, part, layout)
        with downloads.open_split(layout, self.key, scratch_directory) as dataset:
            self.info.metadata[part] = {"names": dataset.names, "near": dataset.near, "checksum": dataset.checksum}
            yield from enumerate(map_in_threads(encode_example, range(len(dataset.names))))


@functools.cache
def _make_builder_class(name: str, key: str) -> type[BenchmarkBuilder]:
    """Returns the builder of the dataset `name`, a result of `preparation.select_dataset_name`."""
    all_parts = tuple(split.part for split in splits.SPLITS if split.benchmark == key)
    parts = tuple(part for part in all_parts if name.endswith(f"_{part}")) or all_parts
    # TFDS derives a dataset's name from that of its class.
    class_name = "".join(word.capitalize() for word in name.split("_"))
    return type(class_name, (BenchmarkBuilder,), {"key": key, "parts": parts, "__module__": __name__})


BUILDERS: dict[str, type[BenchmarkBuilder]] = {
    key: _make_builder_class(preparation.get_dataset_name(key), key) for key in splits.BENCHMARKS
}
"""The TFDS builder class of each benchmark, by key, such as `BUILDERS["nlpr"]`.

`BenchmarkBuilder` describes the arguments, the splits, the shapes of the features and the errors.
"""


class TfdsDataset:
    """One split of a benchmark, as a `Dataset`. It is prepared from `manual_dir` on first use."""

    def __init__(self, key: str, part: str, manual_dir: str = "", data_dir: str = "") -> None:
        self.title = splits.BENCHMARKS[key].title
        self._part = part
        if not importlib.util.find_spec("array_record"):
            raise InputError(f"{key} is prepared with ArrayRecord, which needs Linux: pass its directory instead")
        preparation.check_available([(key, part)], manual_dir, data_dir)
        data_directory = preparation.get_data_directory(data_dir)
        builder_class = _make_builder_class(preparation.select_dataset_name(key, part, data_directory), key)
        if is_remote(data_directory):
            data_directory = _cache_remote_dataset(builder_class, manual_dir, data_directory)
        self._builder = _prepare_builder(builder_class, manual_dir, data_directory)
        metadata = self._builder.info.metadata[part]
        self.names = metadata.get("names")
        self.near = metadata.get("near")
        self.checksum = metadata.get("checksum")

    @functools.cached_property
    def _source(self) -> Any:
        return self._builder.as_data_source(self._part)

    def __getitem__(self, index: int) -> Example:
        record = self._source[int(index)]
        return Example(self.names[index], record["rgb"], record["depth"][..., 0], record["mask"][..., 0])


def _prepare_builder(builder_class: type[BenchmarkBuilder], manual_dir: str, data_directory: Path) -> BenchmarkBuilder:
    builder = builder_class(data_dir=data_directory)
    if not builder.is_prepared():
        config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
        builder.download_and_prepare(download_config=config)
    return builder


def _cache_remote_dataset(builder_class: type[BenchmarkBuilder], manual_dir: str, remote_root: Path) -> Path:
    """Returns a local data directory with a copy of the dataset in `remote_root`, which it prepares if necessary.

    ArrayRecord cannot write to object storage, so the dataset is prepared locally and then uploaded.
    """
    relative_path = f"{builder_class.name}/{builder_class.VERSION}"
    remote_directory = remote_root / relative_path
    if not (remote_directory / COMPLETION_MARKER).exists():
        with tempfile.TemporaryDirectory() as temporary_directory:
            builder = _prepare_builder(builder_class, manual_dir, Path(temporary_directory))
            _copy_dataset(Path(builder.data_dir), remote_directory)

    digest = hashlib.sha256(os.fsencode(remote_root) + (remote_directory / "metadata.json").read_bytes()).hexdigest()
    local_root = Path(platformdirs.user_cache_path("stenet-jax"), "tfds", digest[:16])
    local_root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(local_root / "lock"):  # The processes of a host share the copy.
        if not (local_root / relative_path / COMPLETION_MARKER).exists():
            _copy_dataset(remote_directory, local_root / relative_path)
    return local_root


def _copy_dataset(source: Path, target: Path) -> None:
    for path in sorted(source.iterdir(), key=lambda path: path.name == COMPLETION_MARKER):
        write_atomically(target / path.name, path.read_bytes())
