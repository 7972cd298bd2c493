"""Timestamps and counters in file names: the order of a recording's frames, and the nearest depth frame in time."""

import bisect
import collections
import decimal
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

MAX_TIME_DIFFERENCE_SECONDS = 0.05  # Between an RGB frame and its depth frame.
NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
# The unit of a Unix time, by the digit count of its integer part.
UNITS_PER_SECOND = {9: 1, 10: 1, 13: 10**3, 16: 10**6, 19: 10**9}
# RealSense's converter writes milliseconds with 14 decimals, also where the clock starts at power-on.
REALSENSE_NAME = re.compile(r"_(Color|Depth)_\d+\.\d{14}\.")


class Timestamp(NamedTuple):
    """The time in a file name. `remainder` is the name without it, which identifies the camera."""

    seconds: float
    remainder: str


def sort_names(names: Iterable[str]) -> list[str]:
    """Sorts file names by their numbers: frame2 precedes frame10, and 1.25 precedes 1.5.

    If two names would then be equal, as 1.1 and 1.10 are, the dot separates two counters instead.
    """
    names = list(names)

    def make_key(name: str, number_pattern: re.Pattern[str]) -> tuple[Any, ...]:
        parts = number_pattern.split(os.path.splitext(name)[0])
        return tuple(decimal.Decimal(part) if index % 2 else part for index, part in enumerate(parts))

    has_ties = len({make_key(name, NUMBER) for name in names}) < len(names)
    pattern = re.compile(r"(\d+)") if has_ties else NUMBER
    return sorted(names, key=lambda name: make_key(name, pattern))


def parse_timestamp(name: str, is_recording: bool) -> Timestamp | None:
    """Returns the last timestamp in the file name `name`.

    Outside a recording, only a Unix time with a fraction counts, since any other number may be an ID.
    """
    base, suffix = os.path.splitext(name)
    for number in reversed(list(NUMBER.finditer(base))):
        integer_part, _, fraction = number[0].partition(".")
        units_per_second = 1000 if REALSENSE_NAME.search(name) else UNITS_PER_SECOND.get(len(integer_part))
        is_unambiguous = units_per_second and fraction
        if is_unambiguous or (is_recording and (fraction or (units_per_second or 1) > 1)):
            remainder = f"{base[: number.start()]} {base[number.end() :]}{suffix}"
            return Timestamp(float(number[0]) / (units_per_second or 1), remainder)
    return None


class Timeline:
    """The depth frames of each camera, sorted by time."""

    def __init__(self, frames: Iterable[tuple[str, float, str]]) -> None:
        """`frames` holds (camera, seconds, file name)."""
        self._frames: dict[str, list[tuple[float, str]]] = collections.defaultdict(list)
        for camera, seconds, name in sorted(frames):
            self._frames[camera].append((seconds, name))

    def find_nearest(self, camera: str, seconds: float) -> tuple[float, str] | None:
        """Returns the time difference and the name of the nearest frame of `camera`, or of an unnamed camera."""
        frames = self._frames.get(camera) or self._frames.get("", [])
        index = bisect.bisect(frames, (seconds, ""))
        neighbours = frames[max(index - 1, 0) : index + 1]
        return min(((abs(frame_seconds - seconds), name) for frame_seconds, name in neighbours), default=None)
