"""Gives the objects of consecutive frames persistent ids."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from stenet_jax.objects.detection import SalientObject

MAX_MISSED_FRAMES = 30  # An object that is absent for longer gets a new id.
MIN_AFFINITY = 0.02


@dataclasses.dataclass
class _Track:
    id: int
    box: np.ndarray  # x0, y0, x1, y1
    velocity: np.ndarray  # x, y, x, y in pixels per frame
    missed_count: int = 0


class IdAssigner:
    """Matches each frame's objects to the boxes at which the earlier objects are expected."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._new_ids = itertools.count(1)

    def assign_ids(self, objects: Sequence[SalientObject]) -> list[SalientObject]:
        from scipy.optimize import linear_sum_assignment  # The import takes 0.3 s, and most effects do not need it.

        boxes = np.array([x.box for x in objects], float).reshape(-1, 4)
        for track in self._tracks:
            track.box = track.box + track.velocity
            track.missed_count += 1
        affinities = np.array([_compute_affinities(track, boxes) for track in self._tracks])
        affinities = affinities.reshape(len(self._tracks), len(boxes))
        track_by_object = {
            object_index: self._tracks[track_index]
            for track_index, object_index in zip(*linear_sum_assignment(affinities, maximize=True), strict=True)
            if affinities[track_index, object_index] >= MIN_AFFINITY
        }

        for index, box in enumerate(boxes):
            if index in track_by_object:
                track = track_by_object[index]
                # Only the motion that opposite edges share counts, since a mask also grows and shrinks.
                shifts = np.median([*(box - track.box).reshape(2, 2), np.zeros(2)], axis=0)
                track.velocity = track.velocity + 0.5 * np.tile(shifts, 2) / track.missed_count
                track.box = box
                track.missed_count = 0
            else:
                track_by_object[index] = _Track(next(self._new_ids), box, velocity=np.zeros(4))
                self._tracks.append(track_by_object[index])
        self._tracks = [track for track in self._tracks if track.missed_count <= MAX_MISSED_FRAMES]
        return [dataclasses.replace(x, id=track_by_object[index].id) for index, x in enumerate(objects)]


def _compute_affinities(track: _Track, boxes: np.ndarray) -> np.ndarray:
    """Returns the IoU of the boxes, each grown by half its size so that a fast object still overlaps its track."""

    def grow_boxes(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        margin = (boxes[..., 2:] - boxes[..., :2]) / 2
        return boxes[..., :2] - margin, boxes[..., 2:] + margin

    track_start, track_stop = grow_boxes(track.box)
    starts, stops = grow_boxes(boxes)
    intersections = (np.minimum(stops, track_stop) - np.maximum(starts, track_start)).clip(0).prod(-1)
    unions = (stops - starts).prod(-1) + (track_stop - track_start).prod() - intersections
    recency = 1 - 0.5 * track.missed_count / MAX_MISSED_FRAMES  # A visible object wins over a long absent one.
    return recency * intersections / unions
