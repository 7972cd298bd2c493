"""Writes and reads small videos through PyAV alone."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation

ACCURATE_CONVERSION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
TIME_BASE = Fraction(1, 600)


def write_clip(path, frames, ticks=None, rotation=0, audio_codec=None, codec="libx264", pixel_format="yuv420p", **tags):
    """Writes RGB or 16-bit `frames` as they are stored. `ticks` are their times, and `tags` set the colour encoding."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, {"crf": "8"} if codec == "libx264" else {})
        context = stream.cctx
        stream.time_base = context.time_base = TIME_BASE
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = pixel_format
        for name, value in tags.items():
            setattr(context, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        if audio_codec:
            audio = container.add_stream(audio_codec, 48_000, layout="mono")
        ticks = ticks or range(0, 20 * len(frames), 20)
        for pixels, tick in zip(frames, ticks, strict=True):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgb24" if pixels.ndim == 3 else "gray16le"
            )
            if pixels.ndim == 3:
                frame = frame.reformat(
                    format=pixel_format,
                    dst_colorspace=tags.get("colorspace"),
                    dst_color_range=tags.get("color_range", 1),
                )
            frame.pts = tick
            frame.time_base = TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio_codec:
            tone = np.sin(np.arange(80 * ticks[-1]) * 2 * np.pi * 440 / 48_000, dtype=np.float32) / 2
            frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            frame.sample_rate = 48_000
            frame.pts = 0
            container.mux([*audio.encode(frame), *audio.encode(None)])
    return path


def read_frames(path, pixel_format="rgb24"):
    """Returns the stored pixels and the time of each frame."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        # FFmpeg's own VP9 decoder ignores alpha.
        decoder = av.CodecContext.create("libvpx-vp9", "r") if stream.name == "vp9" else stream.cctx
        frames = [frame for packet in container.demux(stream) for frame in decoder.decode(packet)]
        times = [float(frame.pts * stream.time_base) for frame in frames]
        return [
            frame.to_ndarray(format=pixel_format, interpolation=ACCURATE_CONVERSION).astype(int) for frame in frames
        ], times


def read_audio(path):
    with av.open(str(path)) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
