"""The public interface for finding objects, in one image or in a sequence."""

import logging

from numpy.typing import ArrayLike

from stenet_jax.io.decoding import Source
from stenet_jax.objects.detection import DEFAULT_MIN_AREA, Detector, SalientObject
from stenet_jax.objects.intrinsics import IntrinsicsSource, read_intrinsics
from stenet_jax.objects.tracking import IdAssigner

log = logging.getLogger(__name__)


def find_objects(
    saliency: ArrayLike,
    depth: Source | None = None,
    intrinsics: IntrinsicsSource | None = None,
    *,
    depth_scale: float | None = None,
    near: str = "auto",
    min_area: float = DEFAULT_MIN_AREA,
) -> list[SalientObject]:
    """Splits a saliency map into objects, and locates them in metres.

    Objects that touch in the image but lie apart in depth are separate. If `intrinsics` are given but the depth is
    disparity or has an unknown unit, a warning says why, and the objects have no metres.

    Args:
      saliency: floats in [0, 1], of shape [height, width]. Pixels above 0.5 belong to objects.
      depth: the depth map as stored, upright and with the same aspect ratio, as an array, a PIL image or a path.
      intrinsics: (fx, fy, cx, cy) or a 3 x 3 matrix, in pixels of the image or of the depth map, or the path of a JSON
        file of Open3D.
      depth_scale: the metres per stored unit. By default, integers are millimetres and floats are metres.
      near: "dark" for distance, "bright" for disparity, or "auto" to assume that the subject is in front.
      min_area: the fraction of the image that an object covers at least. A pixel of saliency s counts 2s - 1.

    Returns:
      The objects, by decreasing area.

    Raises:
      InputError: an input is unusable, or the intrinsics do not fit the image.
    """
    tracker = ObjectTracker(intrinsics, depth_scale=depth_scale, near=near, min_area=min_area)
    return tracker.find_objects(saliency, depth)


class ObjectTracker:
    """Finds the objects of consecutive frames. An object keeps its id unless it is absent for over 30 frames.

    Args:
      intrinsics: as for `find_objects`.
      depth_scale: as for `find_objects`.
      near: as for `find_objects`.
      min_area: as for `find_objects`.

    Raises:
      InputError: an argument is invalid.
    """

    def __init__(
        self,
        intrinsics: IntrinsicsSource | None = None,
        *,
        depth_scale: float | None = None,
        near: str = "auto",
        min_area: float = DEFAULT_MIN_AREA,
    ) -> None:
        self._detector = Detector(None if intrinsics is None else read_intrinsics(intrinsics), depth_scale, min_area)
        self._near = near
        self._id_assigner = IdAssigner()
        self._reported_problems = {""}

    def find_objects(self, saliency: ArrayLike, depth: Source | None = None) -> list[SalientObject]:
        """Finds the objects of the next frame.

        Args:
          saliency: as for `stenet_jax.find_objects`.
          depth: as for `stenet_jax.find_objects`.

        Returns:
          The objects, by decreasing area.

        Raises:
          InputError: an input is unusable, or the intrinsics do not fit the image.
        """
        objects, problem = self._detector.detect_objects(saliency, depth, self._near)
        if self._detector.intrinsics and problem not in self._reported_problems:
            self._reported_problems.add(problem)
            log.warning("the objects have no metres, since %s", problem)
        return self._id_assigner.assign_ids(objects)
