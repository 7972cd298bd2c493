"""Prediction on a sequence that is read from a video, or written to one file. Any unusable frame stops it."""

import contextlib
import itertools
import json
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stenet_jax.errors import InputError
from stenet_jax.inference.frame_sources import Frame, FrameSource
from stenet_jax.inference.pipeline import PredictionPipeline
from stenet_jax.inference.rendering import Renderer
from stenet_jax.io import colour, outputs, video
from stenet_jax.io.preprocess import RawRGBDPair
from stenet_jax.utils.files import Path, open_anonymous_file
from stenet_jax.utils.parallel import map_in_threads, prefetch_items

if TYPE_CHECKING:
    from stenet_jax.inference.predictor import Model

QUEUE_LENGTH = 2  # The number of frames that wait between two stages.


class RenderedFrame(NamedTuple):
    frame: Frame
    pair: RawRGBDPair
    result: Any  # the renderer's result or, for a directory, the content of its file


FrameSink = Callable[[RenderedFrame], None]


def is_video_job(rgb: Path, depth: Path | None, output: Path) -> bool:
    """Returns whether a video is among the paths, or a directory's objects go to one file."""
    has_one_output = rgb.is_dir() and output.suffix.lower() == ".json" and not output.is_dir()
    return has_one_output or any(map(video.is_video, (rgb, depth, output)))


class VideoJob:
    """One sequence and its output: a video, a JSON file or a directory. The constructor checks the output."""

    def __init__(
        self, source: FrameSource, renderer: Renderer, output: Path, other_inputs: Sequence[Path], overwrite: bool
    ) -> None:
        self._source = source
        self._renderer = renderer
        self._output = output
        self._is_directory = output.is_dir() or not output.suffix
        paths = [self._get_frame_path(name) for name in source.frame_names] if self._is_directory else [output]
        if not self._is_directory:
            if not (video.is_video(output) or output.suffix.lower() == ".json"):
                raise InputError(f"{output} holds one frame: give a video such as out.mp4, or a directory")
            renderer.check_output_file(output)
        input_paths = [*source.input_paths, *other_inputs]
        outputs.check_not_inputs([output], input_paths)
        self._writer = outputs.OutputWriter(paths, source.provenance, overwrite, input_paths)

    def run_frames(self, model: "Model", near: str, untagged: str | None, batch_size: int | None) -> Generator[None]:
        """Yields once for each finished frame. Decoding, the model, rendering and encoding run concurrently."""

        def read_frame(frame: Frame) -> tuple[tuple[Frame, RawRGBDPair], RawRGBDPair]:
            pair = RawRGBDPair.from_sources(frame.image, frame.depth, near, untagged)
            return (frame, pair), pair

        with self._open_sink() as write_frame:
            frames = prefetch_items(self._source.iterate_frames(), QUEUE_LENGTH)
            predictions = PredictionPipeline(model, batch_size, is_sequence=True).predict_items(frames, read_frame)
            rendered = map_in_threads(self._render_frame, predictions, self._renderer.worker_count, QUEUE_LENGTH)
            written = map_in_threads(write_frame, rendered, workers=1, ahead=QUEUE_LENGTH)
            # After an error, the threads of all stages must stop before the sink closes.
            with contextlib.closing(frames), contextlib.closing(rendered), contextlib.closing(written):
                yield from written

    def _get_frame_path(self, name: str) -> Path:
        return self._output / f"{name}{self._renderer.suffix}"

    def _render_frame(self, prediction: tuple[tuple[Frame, RawRGBDPair], np.ndarray]) -> RenderedFrame:
        (frame, pair), saliency = prediction
        try:
            result = self._renderer.render_result(pair, saliency)
        except InputError as error:
            raise InputError(f"{self._source.path}, frame {frame.name}: {error}") from error
        if self._is_directory:
            return RenderedFrame(
                frame, pair, self._renderer.encode_result(self._get_frame_path(frame.name), pair, result)
            )
        return RenderedFrame(frame, pair, result)

    def _open_sink(self) -> contextlib.AbstractContextManager[FrameSink]:
        if self._is_directory:
            return contextlib.nullcontext(lambda x: self._writer.write(self._get_frame_path(x.frame.name), x.result))
        return self._open_video_sink() if video.is_video(self._output) else self._open_json_sink()

    @contextlib.contextmanager
    def _open_video_sink(self) -> Iterator[FrameSink]:
        from stenet_jax.io.video.writer import VideoWriter

        def write_frame(rendered: RenderedFrame) -> None:
            frame, pair, pixels = rendered
            if pixels.ndim == 3:
                pixels = colour.convert_profile(pixels, pair.image.profile, b"")
            writer.write_frame(pixels, frame.time, frame.duration)

        audio_source = self._source.path if video.is_video(self._source.path) else None
        with open_anonymous_file(self._output) as file:
            with VideoWriter(file, self._output, self._source.get_video_properties(), audio_source) as writer:
                yield write_frame
                writer.finish()
            self._writer.write(self._output, file)

    @contextlib.contextmanager
    def _open_json_sink(self) -> Iterator[FrameSink]:
        separators = itertools.chain(['{"frames": [\n'], itertools.repeat(",\n"))

        def write_frame(rendered: RenderedFrame) -> None:
            frame, _, objects = rendered
            entry = {"frame": frame.name, "time": float(frame.time), "objects": [x.to_json() for x in objects]}
            file.write((next(separators) + json.dumps(entry)).encode())

        with open_anonymous_file(self._output) as file:
            yield write_frame
            file.write(b"\n]}\n")
            self._writer.write(self._output, file)
