"""The frames of a sequence with their depth and times, from video files or directories."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from stenet_jax.errors import InputError
from stenet_jax.inference import batch_prediction
from stenet_jax.io import discovery, frames, outputs, pairing, video
from stenet_jax.io.decoding import DecodedImage
from stenet_jax.utils.files import Path

if TYPE_CHECKING:
    from stenet_jax.io.video.reader import VideoProperties, VideoReader

DEFAULT_FRAME_RATE = Fraction(30)


class Frame(NamedTuple):
    name: str  # the stem of its output file
    image: Path | DecodedImage
    depth: Path | DecodedImage | None
    time: Fraction  # in seconds
    duration: Fraction


class FrameSource:
    """The sequence at `path`, whose depth is at `depth_path` or beside its frames. The constructor pairs them.

    Attributes:
      frame_names: the names of the frames, in order.
      input_paths: all files and directories that are read.
      provenance: identifies the sequence in the records of its outputs.
    """

    def __init__(
        self, path: Path, depth_path: Path | None, excluded_paths: Sequence[Path], frame_rate: Fraction | None = None
    ) -> None:
        self.path = path
        self.input_paths = [path, depth_path] if depth_path else [path]
        self._frame_rate = frame_rate
        self._video: VideoReader | None = None
        self._depth_video: VideoReader | None = None
        self._image_paths: list[Path] = []
        self._depth_paths: list[Path | None] = []
        for input_path in self.input_paths:
            if not input_path.exists():
                raise InputError(f"{input_path} does not exist")
            if not (input_path.is_dir() or video.is_video(input_path)):
                raise InputError(f"{input_path} is one image, and a sequence needs a video or a directory of frames")

        if path.is_dir():
            depth_directory = None if video.is_video(depth_path) else depth_path
            self._list_frames(depth_directory, [*excluded_paths, *self.input_paths[1:]])
        else:
            self._open_video()
        if depth_path and not (path.is_dir() and depth_path.is_dir()):
            self._open_depth(depth_path)
        self.input_paths += filter(None, [*self._image_paths, *self._depth_paths])

    def iterate_frames(self) -> Iterator[Frame]:
        images = self._video.iterate_images() if self._video else self._iterate_timed_paths()
        depths: Iterator[Path | DecodedImage | None]
        depths = self._depth_video.iterate_depth_maps() if self._depth_video else iter(self._depth_paths)
        if not (self._depth_video or self._depth_paths):
            depths = itertools.repeat(None, len(self.frame_names))
        frame_count = 0
        for name, (image, time, duration), depth in zip(self.frame_names, images, depths, strict=False):
            frame_count += 1
            yield Frame(name, image, depth, time, duration)
        if frame_count < len(self.frame_names):
            paths = " or ".join(str(reader.path) for reader in (self._video, self._depth_video) if reader)
            raise InputError(f"{paths} is damaged: only {frame_count} of {len(self.frame_names)} frames can be decoded")

    def get_video_properties(self) -> "VideoProperties":
        from stenet_jax.io.video.reader import VideoProperties

        return self._video.properties if self._video else VideoProperties(self._frame_rate or DEFAULT_FRAME_RATE)

    def _open_video(self) -> None:
        from stenet_jax.io.video.reader import VideoReader

        if self._frame_rate:
            raise InputError(f"--fps applies to a directory of frames, and {self.path} keeps its own timestamps")
        self._video = VideoReader(self.path)
        self.frame_names = [f"{index:06d}" for index in range(self._video.frame_count)]
        self.provenance: outputs.Source = {"predicted video": outputs.compute_file_digest(self.path)}

    def _list_frames(self, depth_directory: Path | None, excluded_paths: Iterable[Path]) -> None:
        files = batch_prediction.list_input_files(self.path, depth_directory, excluded_paths)
        pairs = batch_prediction.sort_pairs(pairing.match_files(files, is_recording=True).require_complete())
        self._image_paths = [image for image, _ in pairs]
        self._depth_paths = [depth for _, depth in pairs]
        self.frame_names = [path.stem for path in self._image_paths]
        self.provenance = {"predicted frames": self.path}

    def _open_depth(self, depth_path: Path) -> None:
        """Opens depth that is paired with the frames by its order."""
        if depth_path.is_dir():
            files = discovery.group_files_by_role(depth_path, ["image", "depth"])
            listing = files.get("depth") or pairing.list_images(depth_path)
            self._depth_paths = [listing.directory / name for name in frames.sort_names(listing.names)]
            depth_count = len(self._depth_paths)
        else:
            from stenet_jax.io.video.reader import VideoReader

            self._depth_video = VideoReader(depth_path)
            self._depth_video.check_is_depth()
            depth_count = self._depth_video.frame_count
        if depth_count != len(self.frame_names):
            raise InputError(
                f"{self.path} has {len(self.frame_names)} frames and {depth_path} has {depth_count}: "
                "give one depth map for each frame"
            )

    def _iterate_timed_paths(self) -> Iterator[tuple[Path, Fraction, Fraction]]:
        """Uses the timestamps in the file names, unless there is a frame rate or they do not increase."""
        period = 1 / (self._frame_rate or DEFAULT_FRAME_RATE)
        timestamps = [frames.parse_timestamp(path.name, is_recording=False) for path in self._image_paths]
        times = [Fraction(round(1000 * timestamp.seconds), 1000) for timestamp in timestamps if timestamp]
        if self._frame_rate or len(times) < len(timestamps) or times != sorted(set(times)):
            times = [index * period for index in range(len(timestamps))]
        intervals = itertools.pairwise([*times, times[-1] + period])
        for path, (start, stop) in zip(self._image_paths, intervals, strict=True):
            yield path, start - times[0], stop - start
