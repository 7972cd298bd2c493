"""The lease that excludes a second run from a work directory."""

import json
import shutil

import pytest

from stenet_jax import InputError
from stenet_jax.training.lease import Lease
from stenet_jax.utils.files import Path

HEARTBEAT_SECONDS = 0.05


def test_copy_of_leased_directory_can_be_leased(tmp_path):
    with Lease(Path(tmp_path / "original"), HEARTBEAT_SECONDS):
        copy = shutil.copytree(tmp_path / "original", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
        with Lease(Path(copy), HEARTBEAT_SECONDS) as lease:
            assert json.loads((copy / "lease.json").read_text())["run"] == lease._owner_record["run"]


def test_lease_of_other_host_is_valid_until_heartbeat_stops(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "elsewhere")
        remote_lease = Lease(Path(tmp_path), HEARTBEAT_SECONDS)
    with remote_lease:
        with pytest.raises(InputError, match="on elsewhere"), Lease(Path(tmp_path), 5):
            pass

        # Simulates a hung host.
        remote_lease._stop_event.set()
        remote_lease._heartbeat_thread.join()
        with Lease(Path(tmp_path), HEARTBEAT_SECONDS), pytest.raises(InputError, match="in use"):
            remote_lease.check_ownership()
    assert not list(tmp_path.iterdir())
