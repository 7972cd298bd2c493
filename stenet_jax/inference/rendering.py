"""Turns a saliency map into the result of an effect of `stenet predict`, and that into the bytes of a file."""

import dataclasses
import functools
import json
import logging
from collections.abc import Callable

import numpy as np

from stenet_jax.errors import InputError
from stenet_jax.inference import effects
from stenet_jax.io import colour, encoding, images, preprocess, video
from stenet_jax.io.decoding import DecodedImage
from stenet_jax.io.preprocess import RawRGBDPair
from stenet_jax.objects.detection import Detector, SalientObject
from stenet_jax.objects.tracking import IdAssigner
from stenet_jax.utils.files import Path

Result = np.ndarray | list[SalientObject]

DATA_SUFFIXES = {"objects": ".json", "points": ".ply"}

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Renderer:
    """One effect with its options. `keep` and `threshold` are those of `effects.select`.

    Attributes:
      background: the new background, or the template.
      is_sequence: whether objects keep their ids. The frames must then be rendered in order.
    """

    effect: str
    background: DecodedImage
    keep: str | tuple[int, int] | None = None
    threshold: float = 0.5
    detector: Detector = dataclasses.field(default_factory=Detector)
    is_sequence: bool = False

    @property
    def suffix(self) -> str:
        """The suffix of the files in an output directory."""
        return DATA_SUFFIXES.get(self.effect, ".png")

    @property
    def worker_count(self) -> int | None:
        """The number of threads that may render, or None for one on each core."""
        return 1 if self.is_sequence and self.effect in DATA_SUFFIXES else None

    def check_output_file(self, path: Path) -> None:
        """Raises unless the format of `path` can hold the effect's result."""
        suffix = path.suffix.lower()
        if self.effect in DATA_SUFFIXES:
            if suffix != self.suffix:
                raise InputError(f"{path}: --effect {self.effect} writes {self.suffix} files")
        elif suffix in DATA_SUFFIXES.values():
            raise InputError(f"{path}: a .json file needs --effect objects, and a .ply file --effect points")
        elif suffix in video.SUFFIXES:
            if suffix not in video.OUTPUT_SUFFIXES:
                raise InputError(f"{path}: videos are written as {', '.join(video.OUTPUT_SUFFIXES)}")
            if self.effect == "cutout" and suffix not in video.ALPHA_SUFFIXES:
                raise InputError(f"{path} cannot hold transparency: use .webm, or .mov for ProRes")
        elif suffix not in encoding.SUFFIXES:
            raise InputError(f"{path}: images cannot be written as {path.suffix}; use .png")
        elif self.effect == "cutout" and suffix not in encoding.ALPHA_SUFFIXES:
            raise InputError(f"{path} cannot hold transparency: use .png")

    def render_result(self, pair: RawRGBDPair, model_map: np.ndarray) -> Result:
        image = pair.image
        saliency = effects.select(preprocess.resize_map(model_map, image.pixels.shape), self.keep, self.threshold)
        renderers: dict[str, Callable[[], Result]] = {
            "map": lambda: images.to_uint8(saliency),
            "mask": lambda: effects.mask(saliency),
            "overlay": lambda: effects.overlay(image, saliency),
            "cutout": lambda: effects.cutout(image, saliency),
            "background": lambda: effects.background(image, saliency, self.background),
            # The depth is already upright, so the image's orientation must not be applied to it again.
            "blur": lambda: effects.blur(image._replace(orientation=None), saliency, pair.depth, near=pair.near),
            "cover": lambda: effects.cover(image, saliency, self.background),
            **dict.fromkeys(DATA_SUFFIXES, lambda: self._find_objects(pair, saliency)),
        }
        return renderers[self.effect]()

    def encode_result(self, path: Path, pair: RawRGBDPair, result: Result) -> bytes:
        if isinstance(result, np.ndarray):
            return encoding.encode_image(path, result, pair.image.profile)
        if self.effect == "objects":
            return (json.dumps({"objects": [x.to_json() for x in result]}) + "\n").encode()
        from stenet_jax.objects import point_cloud  # trimesh is slow to import.

        return point_cloud.encode_ply(result, colour.convert_profile(pair.image.pixels, pair.image.profile, b""))

    def _find_objects(self, pair: RawRGBDPair, saliency: np.ndarray) -> list[SalientObject]:
        image = pair.image
        if image.alpha is not None:
            saliency = np.where(image.alpha > 0, saliency, np.float32(0))
        intrinsics = self.detector.intrinsics
        if intrinsics and (image.orientation or 1) >= 5 and not intrinsics.shape:
            intrinsics.check_is_upright(saliency.shape)
        depth = (
            None if pair.depth is None else DecodedImage(pair.depth, "the depth", is_relative=pair.is_depth_relative)
        )
        objects, problem = self.detector.detect_objects(saliency, depth, pair.near)
        if problem and self.effect == "points":
            raise InputError(f"--effect points needs metres, but {problem}")
        if problem:
            log.warning("the objects have no metres, since %s", problem)
        return self._id_assigner.assign_ids(objects) if self.is_sequence else objects

    @functools.cached_property
    def _id_assigner(self) -> IdAssigner:
        return IdAssigner()
