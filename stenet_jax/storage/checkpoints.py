"""Reads and writes a run's Orbax checkpoints. `checkpoints/<step>/` has the training state and a JSON record."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from stenet_jax.errors import InputError
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.utils.files import Path, is_remote, resolve_path

CHECKPOINT_DIRECTORY = "checkpoints"
MAX_CAUSE_LENGTH = 200


class Checkpoints:
    """Saves asynchronously. The directory of a step gets its final name only when it is complete.

    It keeps the newest `max_to_keep` checkpoints, and the one that the newest record names as "best".
    """

    def __init__(self, workdir: Path, max_to_keep: int) -> None:
        self._directory = _get_checkpoint_directory(workdir)
        self._best_step_policy = _BestStepPolicy()
        policies = [ocp.checkpoint_managers.LatestN(max_to_keep), self._best_step_policy]
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.AnyPreservationPolicy(policies), cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(self._directory, options=options)

    def get_latest_step(self) -> int | None:
        return self._manager.latest_step()

    def restore(self, step: int, abstract_state: dict[str, Any]) -> dict[str, Any]:
        """Returns the state with the shapes and shardings of `abstract_state`, whichever devices saved it."""
        step_directory = self._directory / str(step)
        items = {name: ocp.args.StandardRestore(tree) for name, tree in abstract_state.items()}
        record = read_record(step_directory)
        with _wrap_read_errors(step_directory):
            state = dict(self._manager.restore(step, args=ocp.args.Composite(**items)).items())
            _verify_checksums(state, record)
        return state

    def save(self, step: int, state: dict[str, Any], record: dict[str, Any]) -> None:
        """Starts to save `state`, and `record` with the checksums of both."""
        items = {name: ocp.args.StandardSave(tree) for name, tree in state.items()}
        record = record | {"sums": {name: compute_checksum(tree) for name, tree in state.items()}}
        record["sha256"] = _compute_record_digest(record)
        self._best_step_policy.step = record["best"]["step"] if "best" in record else None
        with self._wrap_write_errors():
            self._manager.save(step, args=ocp.args.Composite(record=ocp.args.JsonSave(record), **items), force=True)

    def check_for_errors(self) -> None:
        """Raises if an asynchronous save has failed."""
        with self._wrap_write_errors():
            self._manager.check_for_errors()

    def close(self) -> None:
        """Waits for the save in progress."""
        with self._wrap_write_errors():
            self._manager.close()

    @contextlib.contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore and Orbax each report a full disk with their own exception types.
            raise InputError(
                f"could not save a checkpoint in {self._directory} ({_format_cause(error)}). "
                "The last one is intact: free some disk space, then run the same command again"
            ) from error


class _BestStepPolicy:
    """An Orbax preservation policy for one step. Orbax's `BestN` would compare scores on different validation data."""

    step: int | None = None

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step == self.step for checkpoint in checkpoints]


def list_finished_steps(workdir: Path) -> list[int]:
    """Returns the steps that have a complete checkpoint. Orbax's own listing fails if one is deleted concurrently."""
    directory = _get_checkpoint_directory(workdir)
    if not directory.is_dir():
        return []
    return [int(path.name) for path in directory.iterdir() if _is_complete_checkpoint(path)]


def read_latest_checkpoint(workdir: Path, with_variables: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the record and variables of the newest checkpoint. Retries if an active run replaces it meanwhile."""
    while steps := list_finished_steps(workdir):
        newest_step = max(steps)
        try:
            return read_checkpoint(_get_checkpoint_directory(workdir) / str(newest_step), with_variables)
        except InputError:
            if max(list_finished_steps(workdir), default=None) == newest_step:
                raise
    raise InputError(f"{workdir} has no checkpoint yet")


def read_best_checkpoint(workdir: Path, with_variables: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the record and variables of the checkpoint with the best validation score."""
    record, _ = read_latest_checkpoint(workdir, with_variables=False)
    if "best" not in record:
        raise InputError(f"{workdir} has no best checkpoint yet: train with keep_best, such as --config.keep_best=s")
    return read_checkpoint(_get_checkpoint_directory(workdir) / str(record["best"]["step"]), with_variables)


def read_checkpoint(step_directory: Path, with_variables: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the record and variables of one checkpoint."""
    step_directory = Path(resolve_path(step_directory))
    if not step_directory.is_dir():
        raise InputError(f"{step_directory} does not exist")
    record = read_record(step_directory)
    return record, _read_variables(step_directory, record) if with_variables else {}


def read_record(step_directory: Path) -> dict[str, Any]:
    """Returns the record of a checkpoint, after validating its format, version and checksum."""
    with _wrap_read_errors(step_directory):
        record = ocp.JsonCheckpointHandler().restore(step_directory / "record")
    ModelMetadata.from_json(record, step_directory)
    with _wrap_read_errors(step_directory):
        if record.get("sha256") not in (None, _compute_record_digest(record)):
            raise ValueError("the checksum of its record is wrong")
    return record


def compute_checksum(tree: Any) -> int:
    """Returns the sum of all arrays' bit patterns. Any flipped bit changes it, and the sharding does not."""
    total = 0
    spans_processes = False
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array):
            total += sum(_sum_bit_patterns(shard.data) for shard in leaf.addressable_shards if shard.replica_id == 0)
            spans_processes |= not leaf.is_fully_addressable
        else:
            total += _sum_bit_patterns(leaf)
    if spans_processes:
        total = sum(multihost_utils.process_allgather(np.uint32(total % 2**32)).tolist())
    return total % 2**32


def _sum_bit_patterns(array: Any) -> int:
    return int(np.asarray(array).view(f"u{array.dtype.itemsize}").sum(dtype=np.uint64))


def _get_checkpoint_directory(workdir: Path) -> Path:
    """Returns an absolute path, as Orbax requires. `Path.resolve` would treat gs://bucket as a relative path."""
    return Path(resolve_path(workdir / CHECKPOINT_DIRECTORY))


def _is_complete_checkpoint(path: Path) -> bool:
    """Orbax commits a local checkpoint by renaming its directory, and a remote one by writing a marker file."""
    return path.name.isdecimal() and (not is_remote(path) or (path / "commit_success.txt").exists())


def _read_variables(step_directory: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Returns the variables, or their moving average if there is one, as NumPy arrays. It uses no barrier."""
    item_name = "average" if "average" in record.get("sums", ()) else "variables"
    item_directory = step_directory / item_name
    single_process = ocp.options.MultiprocessingOptions(primary_host=None, active_processes={jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler()
    with _wrap_read_errors(step_directory), ocp.Checkpointer(handler, multiprocessing_options=single_process) as reader:
        # `reader.metadata` would warn that an item is not a complete checkpoint.
        stored_tree = handler.metadata(item_directory).tree
        restore_args = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored_tree)
        variables = reader.restore(item_directory, restore_args=restore_args)
        _verify_checksums({item_name: variables}, record)
    return variables


def _verify_checksums(state: dict[str, Any], record: dict[str, Any]) -> None:
    """Compares `state` with the checksums in `record`, because Orbax stores none for the array values."""
    if "sums" not in record:  # Records of version 0.1 have no checksums.
        return
    for name, tree in state.items():
        if compute_checksum(tree) != record["sums"][name]:
            raise ValueError(f"the checksum of its {name} is wrong")


def _compute_record_digest(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record | {"sha256": None}, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def _wrap_read_errors(step_directory: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax wraps some read errors in a bare Exception.
        raise InputError(
            f"{step_directory} is damaged ({_format_cause(error)}): move it away to use the previous checkpoint"
        ) from error


def _format_cause(error: BaseException) -> str:
    """Returns the message on one line, without the source locations that TensorStore appends in brackets."""
    message = str(error).partition(" [")[0]
    return " ".join(message.split())[-MAX_CAUSE_LENGTH:]
