"""Pseudo-labels for unlabelled RGB-D pairs, from a model's predictions on several views of each pair."""

import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from stenet_jax.inference import effects
from stenet_jax.inference.predictor import Model
from stenet_jax.io import encoding, preprocess
from stenet_jax.io.decoding import DecodedImage
from stenet_jax.io.preprocess import Example, RawRGBDPair
from stenet_jax.utils.files import Path, write_atomically

ROLE_DIRECTORIES = {"image": "RGB", "depth": "depth", "mask": "GT"}


class UnlabelledPair(NamedTuple):
    """The files of a pair by role, and their contents.

    `depth` has the raw values of the depth file, aligned with the EXIF-oriented image. It is None without such a file.
    """

    files: dict[str, Path]
    image: DecodedImage
    depth: np.ndarray | None
    example: Example

    @classmethod
    def from_files(cls, files: dict[str, Path], polarity: str, default_orientation: str | None) -> "UnlabelledPair":
        raw_pair = RawRGBDPair.from_sources(files["image"], files.get("depth"), polarity, default_orientation)
        depth = raw_pair.depth if "depth" in files else None
        return cls(files, raw_pair.image, depth, raw_pair.to_example())

    def write_example(self, output_directory: Path, name: str, mask: np.ndarray) -> None:
        """Writes `mask` and copies of the input files, as the example `name` of a dataset.

        An image that has an EXIF rotation and a depth file is re-encoded with the rotation applied, and so is its
        depth, so that all three files have the same orientation.
        """
        is_rotated = self.image.orientation not in (None, 1)
        contents = {"mask": (".png", _encode_mask(mask, has_orientation_tag=is_rotated))}
        if is_rotated and self.depth is not None:
            encoded_image = encoding.encode_image(Path("image.png"), self.image.pixels, self.image.profile)
            contents["image"] = (".png", encoded_image)
            contents["depth"] = (".npy", _encode_array(self.depth))
        else:  # A copy preserves any embedded depth.
            contents |= {role: (path.suffix, path.read_bytes()) for role, path in self.files.items()}
        for role, (suffix, content) in contents.items():
            write_atomically(output_directory / ROLE_DIRECTORIES[role] / (name + suffix), content)


class PseudoLabel(NamedTuple):
    """A mask, and the soft IoU of the views' maps, which is 0 if the mask is empty."""

    mask: np.ndarray
    agreement: float


def predict_label(model: Model, example: Example) -> PseudoLabel:
    """Averages the maps of `example` and its horizontal flip, each also without depth if the model supports that."""
    rgb, depth = model.preprocess_example(example)
    depth_variants = [depth] if model.needs_depth else [depth, np.zeros_like(depth)]
    views = [
        (column_step, (rgb[:, ::column_step], variant[:, ::column_step]))
        for variant in depth_variants
        for column_step in (1, -1)
    ]
    maps = np.stack([outputs["saliency"][:, ::column_step] for column_step, outputs in model.predict_batches(views)])
    mask = effects.mask(preprocess.resize_map(maps.mean(axis=0), example.rgb.shape))
    agreement = float(maps.min(axis=0).sum() / maps.max(axis=0).sum()) if mask.any() else 0.0
    return PseudoLabel(mask, agreement)


def _encode_mask(mask: np.ndarray, has_orientation_tag: bool) -> bytes:
    """Returns `mask` as a PNG file. The tag states that the mask needs no rotation, even if its image does."""
    exif = Image.Exif()
    if has_orientation_tag:
        exif[ExifTags.Base.Orientation] = 1
    buffer = io.BytesIO()
    Image.fromarray(mask).save(buffer, "PNG", exif=exif)
    return buffer.getvalue()


def _encode_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
