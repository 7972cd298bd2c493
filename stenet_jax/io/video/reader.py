"""Decodes a video into upright RGB frames or depth maps."""

import contextlib
import functools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from stenet_jax.errors import InputError
from stenet_jax.io import colour, decoding
from stenet_jax.io.decoding import DecodedImage
from stenet_jax.utils.files import Path

# Codes of ITU-T H.273.
BT_709 = 1
UNSPECIFIED = 2
BT_601 = 6
SRGB_TRANSFER = 13
MAX_STANDARD_DEFINITION_HEIGHT = 576  # Players take an untagged video that is higher to be BT.709.
MAX_MISSING_SECONDS = 0.5  # between the end of the last frame and the duration in the header
# FFmpeg's default conversion to RGB darkens each channel by about one level.
ACCURATE_CONVERSION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
# By the signs of the display matrix's first two rows.
EXIF_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class ColourTags(NamedTuple):
    """How RGB values are stored and displayed. The field names are those of PyAV's frames and codec contexts."""

    colorspace: int = BT_709
    color_range: int = ColorRange.MPEG
    color_primaries: int = BT_709
    color_trc: int = SRGB_TRANSFER


class VideoProperties(NamedTuple):
    """What an output keeps of its source. The defaults are for frames from images."""

    frame_rate: Fraction
    time_base: Fraction = Fraction(1, 90_000)
    colour_tags: ColourTags = ColourTags()
    pixel_aspect_ratio: Fraction = Fraction(1)


class TimedImage(NamedTuple):
    image: DecodedImage
    time: Fraction  # in seconds
    duration: Fraction


class VideoReader:
    """The main video stream of a file. The constructor reads all its packets, and decodes the first frame.

    Attributes:
      frame_count: the number of frames that are displayed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_stream() as (container, stream):
            decoding.check_dimensions(str(path), stream.cctx.height, stream.cctx.width)
            self.frame_count = self._count_frames(container, stream)
        with self._open_stream() as (container, stream):
            frame = next(container.decode(stream), None)
            if frame is None:
                raise InputError(f"{path} has no frame that can be decoded: copy or export it again")
            self._pixel_format = frame.format.name
            self._orientation = _get_orientation(frame)
            aspect_ratio = Fraction(stream.sample_aspect_ratio or 1)
            self.properties = VideoProperties(
                frame_rate=Fraction(stream.guessed_rate or 30),
                time_base=Fraction(stream.time_base),
                colour_tags=ColourTags() if _needs_srgb_conversion(frame) else _get_colour_tags(frame),
                pixel_aspect_ratio=1 / aspect_ratio if (self._orientation or 1) >= 5 else aspect_ratio,
            )

    def check_is_depth(self) -> None:
        if self._pixel_format not in ("gray16le", "gray16be"):
            raise InputError(
                f"{self.path} has the pixel format {self._pixel_format}: give depth as a lossless 16-bit grey video, "
                "such as FFV1 with gray16le, or as a directory of frames"
            )

    def iterate_images(self) -> Iterator[TimedImage]:
        """Yields RGB frames with increasing times. HDR and wide-gamut frames are converted to sRGB."""
        convert_frame = functools.partial(_convert_to_rgb, VideoReformatter())
        time = end_time = Fraction(0)
        for index, frame in enumerate(self._iterate_frames()):
            stored_time = end_time if frame.pts is None else frame.pts * self.properties.time_base
            time = stored_time if index == 0 or stored_time > time else end_time
            duration = frame.duration * self.properties.time_base or 1 / self.properties.frame_rate
            end_time = time + duration
            yield TimedImage(self._make_upright(convert_frame(frame)), time, duration)

    def iterate_depth_maps(self) -> Iterator[DecodedImage]:
        return (self._make_upright(frame.to_ndarray()) for frame in self._iterate_frames())

    def _make_upright(self, pixels: np.ndarray) -> DecodedImage:
        pixels = np.ascontiguousarray(decoding.apply_orientation(pixels, self._orientation))
        return DecodedImage(pixels, str(self.path), self._orientation)

    def _iterate_frames(self) -> Iterator[av.VideoFrame]:
        with self._open_stream() as (container, stream):
            for frame in container.decode(stream):
                if frame.is_corrupt:
                    raise InputError(f"{self.path} has a damaged frame at {frame.time or 0:.2f} s: export it again")
                yield frame

    def _count_frames(self, container: Any, stream: Any) -> int:
        frame_count = 0
        end_time = 0
        for packet in container.demux():
            if packet.size and packet.pts is not None:
                end_time = max(end_time, (packet.pts + (packet.duration or 0)) * packet.time_base)
            frame_count += packet.stream.index == stream.index and packet.size > 0 and not packet.is_discard
        if end_time and (container.duration or 0) / av.time_base - end_time > MAX_MISSING_SECONDS:
            raise InputError(f"{self.path} is truncated after {float(end_time):.1f} s: copy or export it again")
        return frame_count

    @contextlib.contextmanager
    def _open_stream(self) -> Iterator[tuple[Any, Any]]:
        try:
            with open_container(self.path) as container:
                if not container.streams.video:
                    raise InputError(f"{self.path} has no video stream")
                yield container, container.streams.best("video")
        except av.FFmpegError as error:
            raise InputError(f"{self.path} is damaged or is not a video ({error.strerror}): export it again") from error


@contextlib.contextmanager
def open_container(path: Path) -> Iterator[Any]:
    """Opens a file for reading. With no protocol allowed, a playlist under a video's name cannot open other files."""
    with path.open("rb") as file, av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
        yield container


def _get_orientation(frame: av.VideoFrame) -> int | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    signs = np.sign(np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]])
    return EXIF_ORIENTATIONS.get(tuple(signs.tolist()), 1)


def _get_colour_tags(frame: av.VideoFrame) -> ColourTags:
    """Returns the tags of `frame`, with the matrix and the range that a player assumes if they are missing."""
    is_full_range = frame.color_range == ColorRange.JPEG and not frame.format.is_rgb
    matrix = frame.colorspace
    if matrix == UNSPECIFIED or frame.format.is_rgb:
        is_jpeg = frame.format.name.startswith("yuvj")
        matrix = BT_709 if frame.height > MAX_STANDARD_DEFINITION_HEIGHT and not is_jpeg else BT_601
    color_range = ColorRange.JPEG if is_full_range else ColorRange.MPEG
    return ColourTags(matrix, color_range, frame.color_primaries, frame.color_trc)


def _needs_srgb_conversion(frame: av.VideoFrame) -> bool:
    return not colour.is_close_to_srgb(frame.color_primaries, frame.color_trc)


def _convert_to_rgb(reformatter: VideoReformatter, frame: av.VideoFrame) -> np.ndarray:
    tags = _get_colour_tags(frame)
    if not frame.format.is_rgb:
        frame.colorspace = tags.colorspace
    # FFmpeg converts to planar RGB twice as fast as to packed RGB, and `to_ndarray` returns either as [h, w, 3].
    rgb = reformatter.reformat(frame, format="gbrp", interpolation=ACCURATE_CONVERSION, threads=1).to_ndarray()
    return colour.convert_nclx_to_srgb(rgb, tags.color_primaries, tags.color_trc)
