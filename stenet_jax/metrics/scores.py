"""The metrics of one image, and their accumulation over a dataset."""

import dataclasses

import cv2
import numpy as np

from stenet_jax.errors import InputError
from stenet_jax.metrics import thresholded
from stenet_jax.metrics.boundary import compute_boundary_iou
from stenet_jax.metrics.histogram import Histogram
from stenet_jax.metrics.structure import compute_s_measure
from stenet_jax.metrics.weighted import compute_weighted_f

TITLES = {
    "mae": "MAE",
    "s": "S",
    "weighted_f": "weighted F",
    "max_f": "max F",
    "mean_f": "mean F",
    "adaptive_f": "adaptive F",
    "max_e": "max E",
    "mean_e": "mean E",
    "adaptive_e": "adaptive E",
    "boundary_iou": "boundary IoU",
}
"""The column title of each metric, by its key."""
KEYS = tuple(TITLES)
"""The keys of the metrics, in the order of tables."""
SCALARS = ("mae", "s", "weighted_f", "adaptive_f", "adaptive_e", "boundary_iou")
CURVES = ("precision", "recall", "f", "e")
"""The names of the curves over the 256 thresholds."""


@dataclasses.dataclass(frozen=True)
class MetricAccumulator:
    """The sums of the metrics and curves of a set of images. `a + b` accumulates the images of both.

    Max F and max E are maxima of the mean curves, so the metrics of a dataset are not the means of `score` over its
    images. Use `sum(accumulators, MetricAccumulator()).scores()`, with one accumulator from `tally` for each image.

    Attributes:
      count: the number of images.
      scalars: shape (6,), the sums of MAE, S, weighted F, adaptive F, adaptive E and boundary IoU.
      curves: shape (4, 256), the sums of precision, recall, F and E at each threshold.
    """

    count: int = 0
    scalars: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(len(SCALARS)))
    curves: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((len(CURVES), 256)))

    def __add__(self, other: "MetricAccumulator") -> "MetricAccumulator":
        return MetricAccumulator(self.count + other.count, self.scalars + other.scalars, self.curves + other.curves)

    def get_curve(self, name: str) -> np.ndarray:
        """Returns the mean of one curve over the images.

        Args:
          name: "precision", "recall", "f" or "e".

        Returns:
          A float64 array of shape (256,), whose element t is the value at the threshold t.

        Raises:
          ValueError: `name` is not the name of a curve.
        """
        return self.curves[CURVES.index(name)] / self.count

    def scores(self) -> dict[str, float]:
        """Returns the metrics of the accumulated images.

        Returns:
          The number of images as `count`, then `mae`, `s`, `weighted_f`, `max_f`, `mean_f`, `adaptive_f`, `max_e`,
          `mean_e`, `adaptive_e` and `boundary_iou`. The metrics are NaN if `count` is 0.
        """
        values = dict(zip(SCALARS, self.scalars / self.count, strict=True))
        f_curve = self.get_curve("f")
        e_curve = self.get_curve("e")
        values |= {"max_f": f_curve.max(), "mean_f": f_curve.mean(), "max_e": e_curve.max(), "mean_e": e_curve.mean()}
        return {"count": self.count} | {key: float(values[key]) for key in KEYS}


def score(prediction: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """Returns the metrics of one saliency map. For a dataset, use `tally`.

    Args:
      prediction: the saliency map, h x w, uint8 or bool. It is resized to the mask and min-max normalised.
      mask: the ground truth, H x W, uint8 or bool. Foreground is above 128, or 1 if the maximum is 1.

    Returns:
      `count`, which is 1, then `mae`, `s`, `weighted_f`, `max_f`, `mean_f`, `adaptive_f`, `max_e`, `mean_e`,
      `adaptive_e` and `boundary_iou`. Lower is better for `mae`, and higher for the others.

    Raises:
      InputError: an array is empty or has another rank or dtype, or one is portrait and the other landscape.
    """
    return tally(prediction, mask).scores()


def tally(prediction: np.ndarray, mask: np.ndarray) -> MetricAccumulator:
    """Returns the metrics and curves of one saliency map, in a form that can be summed over a dataset.

    Args:
      prediction: the saliency map, h x w, uint8 or bool. It is resized to the mask and min-max normalised.
      mask: the ground truth, H x W, uint8 or bool. Foreground is above 128, or 1 if the maximum is 1.

    Returns:
      A `MetricAccumulator` of one image. Add those of all images, and call `scores()` on the sum.

    Raises:
      InputError: an array is empty or has another rank or dtype, or one is portrait and the other landscape.
    """
    mask = binarise_mask(_validate_array("mask", mask))
    prediction = _resize_prediction(_validate_array("prediction", prediction), mask.shape)
    histogram = Histogram(prediction, mask)
    adaptive_f, adaptive_e = thresholded.compute_adaptive_metrics(histogram)
    scalars = {
        "mae": histogram.compute_mae(),
        "s": compute_s_measure(histogram),
        "weighted_f": compute_weighted_f(histogram),
        "adaptive_f": adaptive_f,
        "adaptive_e": adaptive_e,
        "boundary_iou": compute_boundary_iou(histogram),
    }
    return MetricAccumulator(
        count=1, scalars=np.array([scalars[key] for key in SCALARS]), curves=thresholded.compute_curves(histogram)
    )


def binarise_mask(mask: np.ndarray) -> np.ndarray:
    """Returns a uint8 `mask` as 0 and 255. Foreground is above 128, or 1 if `mask` has only the values 0 and 1."""
    return cv2.threshold(mask, 0 if mask.max() == 1 else 128, 255, cv2.THRESH_BINARY)[1]


def _validate_array(role: str, array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    if array.dtype == bool:
        array = array.astype(np.uint8) * 255
    if array.dtype != np.uint8 or array.ndim != 2 or not array.size:
        raise InputError(
            f"the {role} must be an H x W uint8 array, got {array.dtype} {array.shape}; "
            "convert a map in [0, 1] with np.rint(255 * x).astype(np.uint8)"
        )
    return np.ascontiguousarray(array)


def _resize_prediction(prediction: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if prediction.shape == shape:
        return prediction
    # A map may have a network's fixed size, but a portrait map with a landscape mask indicates a wrong rotation.
    aspect_ratios = [width / height for height, width in (prediction.shape, shape)]
    if min(aspect_ratios) < 0.95 and max(aspect_ratios) > 1.05:
        raise InputError(
            f"the map is {prediction.shape[1]}x{prediction.shape[0]} and its mask {shape[1]}x{shape[0]}: "
            "one is portrait and the other landscape, so rotate the map"
        )
    return cv2.resize(prediction, shape[::-1], interpolation=cv2.INTER_LINEAR)
