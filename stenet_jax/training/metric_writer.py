"""Writes a run's `metrics.jsonl` and TensorBoard events."""

import contextlib
import json
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

from stenet_jax.errors import InputError
from stenet_jax.utils.files import Path, is_remote, write_atomically

METRICS_NAME = "metrics.jsonl"
EVENTS_DIRECTORY = "tensorboard"

# A killed process may leave an incomplete last line, which this does not match.
_COMPLETE_ROW = re.compile(r'^{"step": (?P<step>\d+),.*}\n', re.MULTILINE)


class MetricWriter:
    """Appends to local files. Object stores cannot append, so a remote run stages its logs until `upload_logs`."""

    def __init__(self, workdir: Path, finished_step: int) -> None:
        """Discards what was logged after `finished_step`, the newest checkpoint, because those steps run again."""
        self._workdir = workdir
        self._staging_directory = tempfile.TemporaryDirectory() if is_remote(workdir) else None
        self._local_directory = Path(self._staging_directory.name) if self._staging_directory else workdir
        self._truncate_metrics(finished_step)

        events_directory = self._local_directory / EVENTS_DIRECTORY
        events_directory.mkdir(exist_ok=True)
        # tensorboardX's event writers print a traceback on a full disk: SummaryWriter from its background thread, and
        # EventsWriter from the finaliser of the file that it leaves open. RecordWriter only raises OSError.
        events_name = f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex[:8]}"
        self._record_writer = RecordWriter(os.fspath(events_directory / events_name))
        self._write_event(0, file_version="brain.Event:2")
        # TensorBoard discards the earlier events at and after the step of a START event.
        self._write_event(finished_step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, values: dict[str, Any]) -> None:
        """Appends the scalars `values` to both logs."""
        with self._wrap_write_errors(), (self._local_directory / METRICS_NAME).open("a") as file:
            file.write(json.dumps({"step": step} | values) + "\n")
        for name, value in values.items():
            self._write_event(step, summary=summary.scalar(name, value))

    def write_image(self, step: int, name: str, image: np.ndarray) -> None:
        self._write_event(step, summary=summary.image(name, image, dataformats="HWC"))

    def upload_logs(self) -> None:
        """Copies the staged logs to a remote work directory. Does nothing for a local one."""
        if not self._staging_directory:
            return
        write_atomically(self._workdir / METRICS_NAME, (self._local_directory / METRICS_NAME).read_bytes())
        for path in (self._local_directory / EVENTS_DIRECTORY).iterdir():
            write_atomically(self._workdir / EVENTS_DIRECTORY / path.name, path.read_bytes())

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The buffer holds only data whose write error has already been raised.
            self._record_writer.close()
        self.upload_logs()
        if self._staging_directory:
            self._staging_directory.cleanup()

    def _truncate_metrics(self, finished_step: int) -> None:
        path = self._workdir / METRICS_NAME
        stored_text = path.read_text() if path.exists() else ""
        if stored_text and not finished_step:  # Without a checkpoint, the file may be from another run: back it up.
            write_atomically(self._workdir / f"metrics-earlier-{uuid.uuid4().hex[:8]}.jsonl", stored_text)
        rows = [match[0] for match in _COMPLETE_ROW.finditer(stored_text) if int(match["step"]) <= finished_step]
        write_atomically(self._local_directory / METRICS_NAME, "".join(rows))

    def _write_event(self, step: int, **fields: Any) -> None:
        with self._wrap_write_errors():
            self._record_writer.write(Event(wall_time=time.time(), step=step, **fields).SerializeToString())
            self._record_writer.flush()

    @contextlib.contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"could not write the logs in {self._local_directory} ({error.strerror}). "
                "The last checkpoint is intact: free some disk space, then run the same command again"
            ) from error
