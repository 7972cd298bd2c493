"""Prediction from files to files: pairs the inputs, checks the outputs, and runs the jobs."""

import collections
import dataclasses
import functools
import logging
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.inference.pipeline import PredictionPipeline
from stenet_jax.inference.rendering import Renderer
from stenet_jax.io import decoding, discovery, frames, outputs, pairing
from stenet_jax.io.preprocess import RawRGBDPair
from stenet_jax.utils.files import Path
from stenet_jax.utils.parallel import get_cpu_count, map_in_threads

if TYPE_CHECKING:
    from stenet_jax.inference.predictor import Model

log = logging.getLogger(__name__)


class Job(NamedTuple):
    image: Path
    depth: Path | None
    output: Path


class LoadedJob(NamedTuple):
    job: Job
    pair: RawRGBDPair
    fingerprint: str


@dataclasses.dataclass(frozen=True)
class PredictionPlan:
    """The jobs, a message for each file that could not be paired, and the writer of the checked outputs."""

    jobs: list[Job]
    problems: list[str]
    writer: outputs.OutputWriter


def plan_prediction(
    rgb: Path,
    depth: Path | None,
    output: Path,
    renderer: Renderer,
    other_inputs: Iterable[Path] = (),
    overwrite: bool = False,
) -> PredictionPlan:
    """Pairs the inputs and checks the outputs, before any model is loaded."""
    sequence = renderer.is_sequence
    input_paths = [rgb, depth] if depth else [rgb]
    for path in input_paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    if depth and depth.is_dir() != rgb.is_dir():
        raise InputError(f"give two files or two directories, not {rgb} and {depth}")
    if sequence and not rgb.is_dir():
        raise InputError(f"--sequence takes a directory of frames, and {rgb} is a file")
    is_output_directory = rgb.is_dir() or output.is_dir() or not output.suffix
    if not is_output_directory:
        renderer.check_output_file(output)
    if not rgb.is_dir():
        for path in input_paths:
            decoding.check_size(path)

    input_paths += other_inputs
    pairs = [(rgb, depth)]
    problems = []
    if rgb.is_dir():
        files = list_input_files(rgb, depth, [output, *other_inputs])
        matches = pairing.match_files(files, is_recording=sequence)
        pairs = sort_pairs(matches.groups) if sequence else list_pairs(matches.groups)
        problems = matches.problems + matches.orphan_errors
        input_paths += [path for listing in files.values() for path in (listing.directory, *listing)]

    jobs = [
        Job(*pair, output / f"{pair[0].stem}{renderer.suffix}" if is_output_directory else output) for pair in pairs
    ]
    outputs.check_not_inputs([output], input_paths)
    sources = {job.output: {"predicted image": job.image} for job in jobs}
    return PredictionPlan(jobs, problems, outputs.OutputWriter(sources, sources.__getitem__, overwrite, input_paths))


def list_pairs(groups: pairing.Groups) -> list[tuple[Path, Path | None]]:
    return [(group["image"], group.get("depth")) for group in groups.values()]


def sort_pairs(groups: pairing.Groups) -> list[tuple[Path, Path | None]]:
    """Returns the images and depth maps of a recording, in the order of its frames."""
    pair_by_name = {pair[0].name: pair for pair in list_pairs(groups)}
    return [pair_by_name[name] for name in frames.sort_names(pair_by_name)]


def list_input_files(
    rgb: Path, depth: Path | None = None, excluded_paths: Iterable[Path] = ()
) -> dict[str, pairing.Listing]:
    """Returns the images and depth maps of a directory, and warns of other files that are not in `excluded_paths`."""
    files = discovery.group_files_by_role(rgb, ["image", "depth"])
    masks_and_maps = [files.pop(role) for role in ("mask", "map") if role in files]
    if masks_and_maps:
        skipped_paths = [path for listing in masks_and_maps for path in listing]
        log.info("skipped as masks or maps: %s", format_truncated_list(skipped_paths, 3))
    if depth and depth != rgb:
        files["depth"] = pairing.list_images(depth)
    for root in dict.fromkeys(filter(None, (rgb, depth))):
        discovery.warn_ignored_paths(
            discovery.find_ignored_paths(root, [*files.values(), *masks_and_maps], excluded_paths)
        )
    if not files["image"]:
        raise InputError(f"{rgb} contains no RGB images")
    return files


@dataclasses.dataclass(frozen=True)
class BatchPredictor:
    """Reads, predicts and writes concurrently, with only a few images in memory.

    Attributes:
      settings_checksum: of everything but the input files that the outputs depend on. Up-to-date outputs are skipped.
        In a sequence none is, since each map depends on the earlier ones.
    """

    model: "Model"
    renderer: Renderer
    settings_checksum: str
    near: str = "auto"
    untagged: str | None = None
    batch_size: int | None = None

    def run_jobs(self, plan: PredictionPlan) -> Iterator[InputError | None]:
        """Yields one outcome for each job: its error, or None."""
        skipped_outcomes: collections.deque[InputError | None] = collections.deque()

        def report_error(error: InputError | OSError) -> None:
            message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
            skipped_outcomes.append(InputError(message))  # The original's traceback would keep the pixels alive.

        def read_job(job: Job) -> tuple[LoadedJob, RawRGBDPair] | None:
            fingerprint = self._compute_fingerprint(job)
            if not self.renderer.is_sequence and plan.writer.reuse_output(job.output, fingerprint):
                skipped_outcomes.append(None)
                return None
            pair = self._read_pair(job)
            return LoadedJob(job, pair, fingerprint), pair

        pipeline = PredictionPipeline(self.model, self.batch_size, self.renderer.is_sequence, report_error=report_error)
        results = pipeline.predict_items(plan.jobs, read_job)
        write_result = functools.partial(self._write_result, plan.writer)
        for outcome in map_in_threads(write_result, results, self.renderer.worker_count, ahead=get_cpu_count() // 2):
            yield outcome
            while skipped_outcomes:
                yield skipped_outcomes.popleft()
        yield from skipped_outcomes

    def _compute_fingerprint(self, job: Job) -> str:
        file_checksums = [compute_checksum([path.read_bytes()]) for path in (job.image, job.depth) if path]
        return " ".join([self.settings_checksum, *file_checksums])

    def _read_pair(self, job: Job) -> RawRGBDPair:
        pair = RawRGBDPair.from_sources(job.image, job.depth, self.near, self.untagged)
        if pair.depth is not None and not job.depth:
            polarity = "guessed" if pair.near == "auto" else pair.near
            log.info("%s: using the depth inside it, in which near is %s", job.image, polarity)
        return pair

    def _write_result(self, writer: outputs.OutputWriter, result: tuple[LoadedJob, np.ndarray]) -> InputError | None:
        (job, pair, fingerprint), saliency = result
        try:
            rendered = self.renderer.render_result(pair, saliency)
        except InputError as error:
            return InputError(f"{job.image}: {error}")
        try:
            writer.write(job.output, self.renderer.encode_result(job.output, pair, rendered), fingerprint)
        except InputError as error:
            return InputError(str(error))
        return None


def compute_checksum(parts: Iterable[bytes | np.ndarray]) -> str:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part if isinstance(part, bytes) else part.tobytes(), checksum)
    return f"{checksum:08x}"
