"""Random augmentation of a training example. All randomness comes from the `rng` argument.

Stored runs resume on identical examples only if the order of the random draws stays the same.
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated

import cv2
import numpy as np

from stenet_jax.data.synthetic import composition, depth_synthesis, tabletop
from stenet_jax.io import crops, preprocess
from stenet_jax.io.depth import MAX_DEPTH_VALUE
from stenet_jax.utils.schema import Setting

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
LOW_CONTRAST_PROBABILITY = 0.35

# RGB (uint8), normalised depth (uint16) and mask (uint8), all square.
TrainingExample = tuple[np.ndarray, np.ndarray, np.ndarray]
# The same before augmentation, where the depth may be missing.
SourceExample = tuple[np.ndarray, np.ndarray | None, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The `augment` group of a config. The defaults are those of the STENet paper."""

    flip: Annotated[float, Setting("The probability of a horizontal flip.", minimum=0, maximum=1)] = 0.5
    shift: Annotated[
        float, Setting("The largest translation, as a fraction of the image size.", minimum=0, maximum=0.5)
    ] = 0.06
    scale: Annotated[float, Setting("The largest change of scale, as a fraction.", minimum=0, maximum=0.9)] = 0.1
    rotate: Annotated[float, Setting("The largest rotation, in degrees.", minimum=0, maximum=360)] = 90.0
    jitter: Annotated[
        float,
        Setting("The largest change of brightness, contrast and saturation, as a fraction.", minimum=0, maximum=1),
    ] = 0.2
    invert_depth: Annotated[
        float,
        Setting(
            "The probability that near and far are swapped, which makes a wrong polarity guess harmless.",
            minimum=0,
            maximum=1,
        ),
    ] = 0.15
    drop_depth: Annotated[
        float,
        Setting(
            "The probability that depth is missing. Above 0, the trained model accepts an image without depth.",
            minimum=0,
            maximum=1,
        ),
    ] = 0.0
    spoil_depth: Annotated[
        float, Setting("The probability that depth, if not dropped, is that of another example.", minimum=0, maximum=1)
    ] = 0.0
    spoil_photo: Annotated[
        float,
        Setting(
            "The probability that an image with intact depth is blurred, or darkened by 2 to 8 stops with noise.",
            minimum=0,
            maximum=1,
        ),
    ] = 0.0
    dim_photo: Annotated[
        float,
        Setting(
            "The probability that an image without depth is darkened, with noise. A quarter of those become pure "
            "noise with an empty mask.",
            minimum=0,
            maximum=1,
        ),
    ] = 0.0
    empty: Annotated[
        float,
        Setting(
            "The probability of a scene without a salient object: a blank wall, or the image's own background.",
            minimum=0,
            maximum=1,
        ),
    ] = 0.0
    tabletop: Annotated[
        float,
        Setting(
            "The probability of a synthetic table with several objects, all of which are salient.", minimum=0, maximum=1
        ),
    ] = 0.0
    exact_depth: Annotated[
        float,
        Setting(
            "The probability that the edges of synthetic depth are exactly those of the mask.", minimum=0, maximum=1
        ),
    ] = 0.0
    coarsen_depth: Annotated[
        float, Setting("The probability that depth is quantised, or has JPEG artefacts.", minimum=0, maximum=1)
    ] = 0.0
    distractors: Annotated[
        float,
        Setting(
            "The probability that objects of other images are pasted around the subject of an image without a depth "
            "map. Only those near the subject's distance are salient.",
            minimum=0,
            maximum=1,
        ),
    ] = 0.0
    structures: Annotated[
        float,
        Setting("The probability that regions of the background stand out in synthetic depth.", minimum=0, maximum=1),
    ] = 0.0
    faint_depth: Annotated[
        float,
        Setting(
            "The probability that the subject barely stands out in synthetic depth, while the background does. "
            "A third of those images also lose contrast.",
            minimum=0,
            maximum=1,
        ),
    ] = 0.0
    zoom_out: Annotated[
        float,
        Setting(
            "The probability that an image without a depth map is shrunk, and its background extended.",
            minimum=0,
            maximum=1,
        ),
    ] = 0.0
    zoom_in: Annotated[
        float,
        Setting("The probability of a crop around the subject, such as `--refine` makes.", minimum=0, maximum=1),
    ] = 0.0

    def __call__(
        self, rng: np.random.Generator, example: SourceExample, sample_example: Callable[[], SourceExample]
    ) -> TrainingExample:
        """Returns the augmented `example`. `sample_example` returns a random example of the training set.

        Pixels that the warp does not cover are 0: black, farthest and background.
        """
        rgb, depth, mask = example
        if rng.random() < self.empty:
            rgb = depth_synthesis.synthesise_empty_image(rng, rgb, mask)
            depth = None
            mask = np.zeros_like(mask)
        elif _sample_bernoulli(rng, self.tabletop):
            rgb, depth, mask = tabletop.draw_tabletop(rng, lambda: _drop_depth(sample_example()))
        elif depth is None and _sample_bernoulli(rng, self.zoom_out):
            rgb, mask = composition.zoom_out(rng, (rgb, mask))
        if _sample_bernoulli(rng, self.zoom_in):
            rgb, depth, mask = _crop_to_subject(rng, (rgb, depth, mask))
        if self.jitter:
            mean_luma = np.array(cv2.mean(rgb)[:3]) @ LUMA_WEIGHTS
            rgb = cv2.transform(rgb, self._sample_colour_matrix(rng, mean_luma))

        # At most one modality is corrupted, so that the other always shows the object.
        if rng.random() < self.drop_depth:
            rgb, mask, *_ = self._compose_scene(rng, (rgb, depth, mask), sample_example, has_depth=False)
            depth = np.zeros(mask.shape, np.uint16)
            if _sample_bernoulli(rng, self.dim_photo):
                rgb, mask = _darken_rgb(rng, rgb, mask)
        elif rng.random() < self.spoil_depth:
            other_rgb, depth, other_mask = sample_example()
            depth = self._get_or_synthesise_depth(rng, depth, composition.Scene(other_rgb, other_mask), sample_example)
        elif depth is None and _sample_bernoulli(rng, self.faint_depth):
            scene = self._compose_scene(rng, (rgb, depth, mask), sample_example, has_depth=False)
            rgb, mask, *_ = scene
            scene = scene._replace(contrast=rng.uniform(-0.15, 0.35), has_structures=True)
            depth = self._get_or_synthesise_depth(rng, depth, scene, sample_example)
            if rng.random() < LOW_CONTRAST_PROBABILITY:  # Otherwise low contrast would imply reliable depth.
                rgb = _reduce_contrast(rng, rgb)
        else:
            scene = self._compose_scene(rng, (rgb, depth, mask), sample_example, has_depth=True)
            rgb, mask, *_ = scene
            depth = self._get_or_synthesise_depth(rng, depth, scene, sample_example)
            if rng.random() < self.spoil_photo and depth.any():
                rgb = _corrupt_rgb(rng, rgb)

        if _sample_bernoulli(rng, self.coarsen_depth) and depth.any():
            depth = depth_synthesis.quantise_depth(rng, depth)
        if rng.random() < self.invert_depth and depth.any():
            depth = MAX_DEPTH_VALUE - depth  # After the warp, bright corners would reveal the inversion to the model.
        matrix = self._sample_affine_matrix(rng, len(rgb))
        rgb, depth, mask = [cv2.warpAffine(image, matrix, mask.shape) for image in (rgb, depth, mask)]
        return rgb, depth, mask

    def _compose_scene(
        self,
        rng: np.random.Generator,
        example: SourceExample,
        sample_example: Callable[[], SourceExample],
        has_depth: bool,
    ) -> composition.Scene:
        """`has_depth` is whether depth will identify the subject. Nothing is pasted into measured depth."""
        rgb, depth, mask = example
        if depth is None and mask.any() and _sample_bernoulli(rng, self.distractors):
            return composition.paste_distractors(rng, (rgb, mask), lambda: _drop_depth(sample_example()), has_depth)
        return composition.Scene(rgb, mask)

    def _get_or_synthesise_depth(
        self,
        rng: np.random.Generator,
        depth: np.ndarray | None,
        scene: composition.Scene,
        sample_example: Callable[[], SourceExample],
    ) -> np.ndarray:
        if depth is not None:
            return depth
        distractor_count = rng.integers(3) if scene.mask.any() else 0
        distractor_masks = [sample_example()[2] for _ in range(distractor_count)]
        is_exact = _sample_bernoulli(rng, self.exact_depth)
        structures = depth_synthesis.NO_STRUCTURES
        if scene.has_structures or _sample_bernoulli(rng, self.structures):
            structures = composition.sample_structures(rng, scene.rgb, scene.mask)
        return depth_synthesis.synthesise_depth(
            rng,
            scene.rgb,
            scene.mask,
            distractor_masks,
            exact=is_exact,
            contrast=scene.contrast,
            structures=structures,
            behind_masks=scene.behind,
            front_masks=scene.in_front,
        )

    def _sample_affine_matrix(self, rng: np.random.Generator, size: int) -> np.ndarray:
        angle, scale_change, *shift = rng.uniform(-1, 1, 4) * (self.rotate, self.scale, self.shift, self.shift)
        centre = (size - 1) / 2
        matrix = cv2.getRotationMatrix2D((centre, centre), angle, 1 + scale_change)
        matrix[:, 2] += np.multiply(shift, size)
        if rng.random() < self.flip:
            matrix[0] = (0, 0, size - 1) - matrix[0]
        return matrix

    def _sample_colour_matrix(self, rng: np.random.Generator, mean_luma: float) -> np.ndarray:
        """Returns one 3 x 4 matrix that changes brightness, contrast and saturation in a single pass."""
        brightness, contrast, saturation = 1 + self.jitter * rng.uniform(-1, 1, 3)
        saturation_matrix = saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS
        offset = np.full(3, (1 - contrast) * mean_luma)
        return brightness * np.column_stack([contrast * saturation_matrix, offset])


def _sample_bernoulli(rng: np.random.Generator, probability: float) -> bool:
    """Draws no random number if `probability` is 0, so that a run stored without the field resumes unchanged."""
    return probability > 0 and rng.random() < probability


def _drop_depth(example: SourceExample) -> tabletop.ImageAndMask:
    rgb, _, mask = example
    return rgb, mask


def _crop_to_subject(rng: np.random.Generator, example: SourceExample) -> SourceExample:
    """Returns one of the crops that `--refine` would select for the mask, or `example` if there is none."""
    rgb, depth, mask = example
    candidates = crops.select_crops(mask / 255, mask.shape)
    if not candidates:
        return example
    crop = candidates[rng.integers(len(candidates))]
    if depth is not None:
        depth = preprocess.resize_image(crops.crop_depth(depth, mask.shape, crop), mask.shape)
    return preprocess.resize_image(rgb[crop], mask.shape), depth, preprocess.resize_image(mask[crop], mask.shape)


def _corrupt_rgb(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Returns `rgb` blurred, or darkened with noise."""
    if rng.random() < 0.25:
        blur_sigma = len(rgb) * rng.uniform(0.005, 0.03)
        return cv2.GaussianBlur(rgb, (0, 0), blur_sigma)
    gain = 2 ** -rng.uniform(2, 8)
    return depth_synthesis.add_noise(rng, rgb * np.float32(gain), stddev=rng.uniform(1, 12))


def _reduce_contrast(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Returns `rgb` with 0.15 to 0.6 of its contrast."""
    contrast = rng.uniform(0.15, 0.6)
    return cv2.convertScaleAbs(rgb, alpha=contrast, beta=(1 - contrast) * rng.uniform(20, 200))


def _darken_rgb(rng: np.random.Generator, rgb: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a dark, noisy image and its mask."""
    gain = 2 ** -rng.uniform(0, 7)
    noise_stddev = rng.uniform(1, 12)
    grain_size = max(2 ** rng.uniform(-1, 1.3), 1)  # Upscaling a small frame also enlarges its noise.
    if rng.random() < 0.25:  # Without negative examples, a model learns to predict objects in any noise.
        rgb = np.zeros_like(rgb)
        mask = np.zeros_like(mask)
    if mask.any():  # A large object stays visible while fine noise is not much above the darkened white level.
        noise_stddev = min(noise_stddev, 350 * gain / grain_size)
    return depth_synthesis.add_noise(rng, rgb * np.float32(gain), noise_stddev, grain_size), mask
