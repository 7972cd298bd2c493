"""Prevents two runs from using one work directory at the same time.

Object stores and many cluster file systems have no locks, so the owner writes a heartbeat to a small file every few
seconds. The lease has expired if the file no longer changes, or if the owner's process has exited.
"""

import contextlib
import json
import socket
import threading
import time
import uuid
from typing import Any

import psutil

from stenet_jax.errors import InputError
from stenet_jax.utils.files import Path, resolve_path, write_atomically

LEASE_NAME = "lease.json"
TIMEOUT_HEARTBEATS = 4  # A lease expires after this many missed heartbeats.
POLLS_PER_HEARTBEAT = 3
START_TIME_TOLERANCE_SECONDS = 2

OwnerRecord = dict[str, Any]


class Lease:
    """A context manager that holds the lease on `workdir`. Entering raises `InputError` if another run holds it."""

    def __init__(self, workdir: Path, heartbeat_seconds: float = 5) -> None:
        self._path = workdir / LEASE_NAME
        self._heartbeat_seconds = heartbeat_seconds
        process = psutil.Process()
        self._owner_record: OwnerRecord = {
            "host": socket.gethostname(),
            "pid": process.pid,
            "started": process.create_time(),
            "run": uuid.uuid4().hex,
            "workdir": resolve_path(workdir),
        }
        self._stop_event = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._write_heartbeats_until_stopped, daemon=True)

    def __enter__(self) -> "Lease":
        owner = self._read_owner()
        if owner and self._is_active(owner):
            raise self._make_conflict_error(owner)
        self._write_heartbeat()
        time.sleep(self._heartbeat_seconds / 25)  # If two runs start together, the last writer gets the lease.
        self.check_ownership()
        self._heartbeat_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._heartbeat_thread.join()
        if not self._read_other_owner():
            self._path.unlink(missing_ok=True)

    def check_ownership(self) -> None:
        """Raises if another run has acquired the lease, which is possible after this one has missed heartbeats."""
        if other_owner := self._read_other_owner():
            raise self._make_conflict_error(other_owner)

    def _is_active(self, owner: OwnerRecord) -> bool:
        is_same_host = owner["host"] == self._owner_record["host"]
        # With another path, this may be a copy of an active run's directory, which that process does not own.
        is_same_path = owner.get("workdir", self._owner_record["workdir"]) == self._owner_record["workdir"]
        if is_same_host and is_same_path:
            return _is_process_running(owner["pid"], owner["started"])
        return self._wait_for_heartbeat(owner)

    def _wait_for_heartbeat(self, owner: OwnerRecord) -> bool:
        """Returns whether the file is rewritten before the timeout. Polling for a change needs no shared clock."""
        for _ in range(TIMEOUT_HEARTBEATS * POLLS_PER_HEARTBEAT):
            time.sleep(self._heartbeat_seconds / POLLS_PER_HEARTBEAT)
            current_owner = self._read_owner()
            if current_owner != owner:
                return current_owner is not None
        return False

    def _write_heartbeats_until_stopped(self) -> None:
        while not self._stop_event.wait(self._heartbeat_seconds):
            with contextlib.suppress(OSError):  # The next checkpoint save reports a full disk.
                if self._read_other_owner():
                    return
                self._write_heartbeat()

    def _write_heartbeat(self) -> None:
        write_atomically(self._path, json.dumps(self._owner_record | {"beat": time.time()}))

    def _read_owner(self) -> OwnerRecord | None:
        try:
            return json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _read_other_owner(self) -> OwnerRecord | None:
        owner = self._read_owner()
        return owner if owner and owner["run"] != self._owner_record["run"] else None

    def _make_conflict_error(self, owner: OwnerRecord) -> InputError:
        return InputError(
            f"{self._path.parent} is in use by process {owner['pid']} on {owner['host']}: "
            "stop that run, or choose another work directory"
        )


def _is_process_running(pid: int, start_time: float) -> bool:
    """Returns whether `pid` is running. Its `start_time` distinguishes it from a process that reuses the PID."""
    try:
        process = psutil.Process(pid)
        is_same_process = abs(process.create_time() - start_time) < START_TIME_TOLERANCE_SECONDS
        return is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
