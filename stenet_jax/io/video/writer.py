"""Encodes frames as a video file, with the audio of another file."""

import contextlib
import logging
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import IO, Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from stenet_jax.errors import InputError
from stenet_jax.io.video.reader import VideoProperties, open_container
from stenet_jax.utils.files import Path

log = logging.getLogger(__name__)


class Codec(NamedTuple):
    name: str
    pixel_format: str
    options: dict[str, str]


H264 = Codec("libx264", "yuv420p", {"crf": "18", "preset": "veryfast"})
GREY_H264_OPTIONS = H264.options | {"preset": "ultrafast"}  # Maps and masks are mostly flat, so the file stays small.
VP9 = Codec("libvpx-vp9", "yuv420p", {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"})
PRORES_4444 = Codec("prores_ks", "yuva444p10le", {"profile": "4444"})
CONTAINER_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
# Audio is copied if players accept its codec in the container. Otherwise it is encoded with the first codec.
AUDIO_CODECS = {
    "mp4": ("aac", "mp3", "ac3", "eac3", "alac", "opus", "flac"),
    "mov": ("aac", "mp3", "ac3", "eac3", "alac", "pcm_s16le", "pcm_s24le", "pcm_s16be", "pcm_s24be"),
    "matroska": ("aac", "mp3", "ac3", "eac3", "alac", "opus", "vorbis", "flac", "pcm_s16le", "pcm_s24le"),
    "webm": ("opus", "vorbis"),
}
AUDIO_SAMPLE_RATE = 48_000


class VideoWriter(contextlib.ExitStack):
    """Writes to the seekable `file` in the format of `path`. The video is complete after `finish`."""

    def __init__(self, file: IO[bytes], path: Path, properties: VideoProperties, audio_source: Path | None) -> None:
        super().__init__()
        self._path = path
        self._properties = properties
        self._audio_source = audio_source
        self._format = CONTAINER_FORMATS[path.suffix.lower()]
        self._container = self.enter_context(av.open(file, "w", format=self._format))
        self._reformatter = VideoReformatter()
        self._stream: Any = None
        self._audio_packets: Iterator[av.Packet] = iter(())
        self._audio_time = -math.inf
        self._durations: dict[int, int] = {}  # by the timestamp of each frame that the encoder has not yet returned

    def write_frame(self, pixels: np.ndarray, time: Fraction, duration: Fraction) -> None:
        """Appends grey, RGB or RGBA `pixels`. `time` and `duration` are in seconds."""
        with self._wrap_errors():
            if self._stream is None:
                self._add_streams(np.atleast_3d(pixels).shape)
            context = self._stream.cctx
            if pixels.shape[:2] != (context.height, context.width):
                raise InputError(
                    f"{self._path} is {context.width}x{context.height}, and the frame at {float(time):.2f} s is "
                    f"{pixels.shape[1]}x{pixels.shape[0]}: write a directory of frames instead"
                )
            frame = self._convert_pixels(pixels)
            frame.time_base = self._properties.time_base
            frame.pts = round(time / frame.time_base)
            self._durations[frame.pts] = round(duration / frame.time_base)
            self._mux_video(self._stream.encode(frame))
            self._mux_audio(until_time=time)

    def finish(self) -> None:
        with self._wrap_errors():
            self._mux_video(self._stream.encode(None))
            self._mux_audio(until_time=math.inf)
            self.close()

    def _add_streams(self, shape: tuple[int, ...]) -> None:
        height, width, channel_count = shape
        codec = _select_codec(self._format, channel_count, is_even=height % 2 == width % 2 == 0)
        self._stream = self._container.add_stream(codec.name, self._properties.frame_rate, codec.options)
        self._stream.time_base = self._properties.time_base
        context = self._stream.cctx
        settings = {
            "width": width,
            "height": height,
            "pix_fmt": codec.pixel_format,
            "time_base": self._properties.time_base,
            "sample_aspect_ratio": self._properties.pixel_aspect_ratio,
        }
        for name, value in (settings | self._properties.colour_tags._asdict()).items():
            setattr(context, name, value)
        if codec is PRORES_4444:  # It cannot signal the full range.
            context.color_range = ColorRange.MPEG
        if self._audio_source:
            source = self.enter_context(open_container(self._audio_source))
            outputs = {stream.index: self._add_audio_stream(stream) for stream in _list_audio_streams(source)}
            self._audio_packets = _iterate_audio_packets(source, outputs)

    def _add_audio_stream(self, source: Any) -> Any:
        codecs = AUDIO_CODECS[self._format]
        if source.cctx.codec.canonical_name in codecs:
            return self._container.add_stream_from_template(source)
        layout = "mono" if source.cctx.channels == 1 else "stereo"
        return self._container.add_stream(
            {"opus": "libopus"}.get(codecs[0], codecs[0]), AUDIO_SAMPLE_RATE, layout=layout
        )

    def _convert_pixels(self, pixels: np.ndarray) -> av.VideoFrame:
        context = self._stream.cctx
        if pixels.ndim == 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        frame = av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
        frame = self._reformatter.reformat(
            frame,
            format=context.pix_fmt,
            dst_colorspace=context.colorspace,
            dst_color_range=context.color_range,
            threads=1,
        )
        frame.colorspace = context.colorspace
        frame.color_primaries = context.color_primaries
        frame.color_trc = context.color_trc
        return frame

    def _mux_video(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts or 0, 0)
            self._container.mux(packet)

    def _mux_audio(self, until_time: Fraction | float) -> None:
        while self._audio_time < until_time and (packet := next(self._audio_packets, None)) is not None:
            self._audio_time = float((packet.pts or 0) * (packet.time_base or 0))
            self._container.mux(packet)

    @contextlib.contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{self._path} could not be written: {error.strerror}") from error


def _select_codec(container_format: str, channel_count: int, is_even: bool) -> Codec:
    has_alpha = channel_count == 4
    if container_format == "webm":
        return VP9._replace(pixel_format="yuva420p") if has_alpha else VP9
    if has_alpha:
        return PRORES_4444
    codec = H264._replace(options=GREY_H264_OPTIONS) if channel_count == 1 else H264
    return codec if is_even else codec._replace(pixel_format="yuv444p")  # H.264 subsamples only even sizes.


def _list_audio_streams(container: Any) -> list[Any]:
    streams = [stream for stream in container.streams.audio if stream.cctx]
    if len(streams) < len(container.streams.audio):
        log.warning("an audio track in a format that FFmpeg does not know, such as spatial audio, is not kept")
    return streams


def _iterate_audio_packets(source: Any, outputs: dict[int, Any]) -> Iterator[av.Packet]:
    """Yields the packets for the streams `outputs`, by the index of their source stream."""
    for packet in source.demux(*(source.streams[index] for index in outputs)) if outputs else ():
        output = outputs[packet.stream.index]
        if output.cctx.codec.id != packet.stream.cctx.codec.id:
            for frame in [*packet.decode(), *([] if packet.size else [None])]:
                yield from output.encode(frame)
        elif packet.size:
            packet.stream = output
            yield packet
