"""Sets up a training run, and executes its steps."""

import contextlib
import json
import logging
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from stenet_jax.data import datasets
from stenet_jax.data.augmentation import Augmentation
from stenet_jax.data.sampler import Sampler
from stenet_jax.errors import InputError
from stenet_jax.runtime import devices, distributed
from stenet_jax.storage.checkpoints import Checkpoints, list_finished_steps, read_latest_checkpoint
from stenet_jax.storage.metadata import ModelMetadata
from stenet_jax.training import data_sources, factory, initialisation, sharding
from stenet_jax.training.config import loader, schema
from stenet_jax.training.lease import Lease
from stenet_jax.training.metric_writer import EVENTS_DIRECTORY, MetricWriter
from stenet_jax.training.optimiser import Optimiser
from stenet_jax.training.profiling import StepProfiler
from stenet_jax.training.step_metrics import StepMetrics
from stenet_jax.training.summaries import SummaryLogger
from stenet_jax.training.trainer import Batch, Maps, State
from stenet_jax.training.validation import Validator, is_better_score
from stenet_jax.utils.files import Path, write_atomically

CONFIG_NAME = "config.json"

log = logging.getLogger(__name__)


def train_model(config: ConfigDict, workdir: Path) -> bool:
    """Starts or resumes the run in `workdir`. Returns True if it has finished, and False if a signal stopped it."""
    mesh = sharding.make_mesh()
    sharding.check_batch(config.batch, mesh.size, config.accumulate)
    with contextlib.ExitStack() as stack:
        lease = stack.enter_context(Lease(workdir)) if distributed.is_primary_process() else None
        with distributed.run_on_primary_first("prepare data"):
            all_datasets = data_sources.open_training_data(config.data)
        may_write_config = _check_config_file(workdir)
        run = TrainingRun(config, workdir, mesh, all_datasets)
        distributed.wait_at_barrier("data")

        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(workdir, config.keep)))
        finished_step, state = initialisation.restore_or_init_state(config, run.trainer, checkpoints)
        if finished_step >= run.step_count:
            log.info("%s has already run %d steps", workdir, finished_step)
            return True

        writer = None
        if distributed.is_primary_process():
            writer = stack.enter_context(contextlib.closing(MetricWriter(workdir, finished_step)))
            if may_write_config:
                write_atomically(workdir / CONFIG_NAME, config.to_json(indent=2) + "\n")
        return TrainingLoop(run, checkpoints, writer, lease).run_steps(state, finished_step)


class TrainingRun:
    """The data, trainer and checkpoint record of a run. The constructor validates them and writes no file."""

    def __init__(
        self, config: ConfigDict, workdir: Path, mesh: jax.sharding.Mesh, all_datasets: list[datasets.Dataset]
    ) -> None:
        self.config = config
        self.workdir = workdir
        self.mesh = mesh
        training_sets, self.validation_sets = data_sources.split_validation(all_datasets, config.data.validation)
        self.validation_sets += data_sources.open_validation_data(config.data, all_datasets)
        augmentation = Augmentation(**config.augment)
        self.input_sizes = factory.get_input_sizes(config)
        self.sampler = Sampler(training_sets, self.input_sizes[0], augmentation, config.seed, config.data.cache_gb)
        steps_for_epochs = math.ceil(config.epochs * len(self.sampler) / config.batch)
        self.step_count = config.steps or max(steps_for_epochs, config.least_steps)
        self.trainer = factory.make_trainer(config, self.step_count, mesh)

        self.record = self._make_record(training_sets)
        if list_finished_steps(workdir):
            stored_record, _ = read_latest_checkpoint(workdir, with_variables=False)
            initialisation.check_same_run(config, self.trainer, self.record["recipe"], stored_record)
            self.record["origin"] = stored_record.get("origin")
            if "best" in stored_record:
                self.record["best"] = stored_record["best"]
        else:
            self.record["origin"] = initialisation.compute_origin_checksum(config, self.trainer)

    def _make_record(self, training_sets: list[datasets.Dataset]) -> dict[str, Any]:
        config = self.config
        hyperparameters = loader.get_hyperparameters(schema.flatten_config(config))
        hyperparameters["data"] = [datasets.summarise_dataset(dataset) for dataset in training_sets]
        if config.optimiser.schedule != "constant":  # The step count determines the learning rate of every step.
            hyperparameters["steps"] = self.step_count
        metadata = ModelMetadata(config.model.to_dict(), factory.needs_depth(config))
        return metadata.to_json() | {"config": json.loads(config.to_json()), "recipe": hyperparameters}


class TrainingLoop:
    """Executes the steps of a run. Only the primary process has a `writer` and a `lease`.

    Validation, saving and `should_stop` synchronise the processes, so all must call them at the same steps.
    """

    def __init__(
        self, run: TrainingRun, checkpoints: Checkpoints, writer: MetricWriter | None, lease: Lease | None
    ) -> None:
        self._run = run
        self._config = run.config
        self._checkpoints = checkpoints
        self._writer = writer
        self._lease = lease
        self._summary_logger = SummaryLogger(writer) if writer else None
        self._validator = Validator(run.validation_sets, run.trainer.network, run.mesh, run.config.attention)
        self._step_metrics = StepMetrics(run.config.batch)
        self._schedule = Optimiser(**run.config.optimiser).make_schedule(run.step_count)
        self._initial_metrics: dict[str, float] = {}  # Of the weights before fine-tuning, for the first logged row.

    def run_steps(self, state: State, finished_step: int) -> bool:
        """Executes the steps after `finished_step`. Returns False if a signal stopped the run before its last step."""
        run = self._run
        batch_iterator = self._open_batch_iterator(finished_step)
        programs_by_size = self._compile_programs()
        self._warn_about_long_warmup()
        if run.validation_sets and self._config.init_from and not finished_step:
            self._initial_metrics = self._validator.compute_metrics(state, step=0, prefix="before")
        distributed.wait_at_barrier("compile")

        profiler = StepProfiler(run.workdir / EVENTS_DIRECTORY, self._config.profile_step, self._step_metrics)
        with (
            self._make_progress_bar(finished_step) as progress_bar,
            contextlib.closing(profiler),
            batch_iterator as batches,
            distributed.handle_stop_signals() as should_stop,
        ):
            self._step_metrics.start_interval()
            for step in range(finished_step + 1, run.step_count + 1):
                profiler.start_if_due(step)
                with self._step_metrics.measure_input_wait():
                    batch = next(batches)
                program = programs_by_size[batch["mask"].shape[1]]
                state, metrics, maps = program(state, sharding.make_global_batch(batch, run.mesh), np.int32(step))
                self._step_metrics.add_step(step, metrics)
                progress_bar.update()
                self._checkpoints.check_for_errors()
                profiler.stop_if_due(step)

                is_stopping = should_stop()
                self._run_periodic_actions(step, state, batch, maps, progress_bar, is_stopping=is_stopping)
                if is_stopping and step < run.step_count:
                    log.info("stopped after step %d; run the same command to resume", step)
                    return False
        return True

    def _run_periodic_actions(
        self, step: int, state: State, batch: Batch, maps: Maps, progress_bar: tqdm, is_stopping: bool
    ) -> None:
        """Validates, logs and saves, as far as each is due. A step that is validated or saved is also logged."""
        config = self._config
        is_last = step == self._run.step_count
        should_save = is_stopping or is_last or step % config.save_every == 0
        can_validate = bool(self._run.validation_sets) and not is_stopping
        should_validate = can_validate and (is_last or step % config.validate_every == 0)
        if not (should_save or should_validate or step % config.log_every == 0):
            return

        row = self._collect_training_metrics(step)
        if should_validate:
            row |= self._validator.compute_metrics(state, step, prefix="validation")
            if config.keep_best:
                should_save |= self._update_best_step(step, row[f"validation/{config.keep_best}"])
        progress_bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
        if self._summary_logger:
            self._summary_logger.log_step(step, row, batch, maps, with_images=should_save)
        if should_save:
            self._save_checkpoint(step, state)
        self._step_metrics.start_interval()

    def _update_best_step(self, step: int, value: float) -> bool:
        """Records `step` as the best one if the validation metric's `value` is the best so far, and returns whether."""
        record = self._run.record
        best = {"step": step, "metric": self._config.keep_best, "value": value, "data": self._validator.data_summary}
        if "best" in record and not is_better_score(best, record["best"]):
            return False
        record["best"] = best
        return True

    def _collect_training_metrics(self, step: int) -> dict[str, float]:
        row = self._step_metrics.summarise_interval()
        row["learning_rate"] = float(self._schedule(step - 1))
        row |= self._initial_metrics
        self._initial_metrics = {}
        return row

    def _save_checkpoint(self, step: int, state: State) -> None:
        if self._lease:
            self._lease.check_ownership()
        if self._writer:  # Upload first, so that the stored log never ends before the newest checkpoint.
            self._writer.upload_logs()
        self._checkpoints.save(step, state, self._run.record)

    def _open_batch_iterator(self, finished_step: int) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        """Reads this process's examples, so that a bad file fails before the first step, and opens the pipeline."""
        from stenet_jax.data import pipeline  # TensorFlow takes seconds to import, so config errors are reported first.

        run = self._run
        batch_size = self._config.batch
        local_indices = sharding.get_local_batch_indices(batch_size, run.mesh)
        if not finished_step:
            first_epoch_steps = range(len(run.sampler) // batch_size + 1)
            run.sampler.preload_examples(
                step * batch_size + index for step in first_epoch_steps for index in local_indices
            )
        self._validator.check_readable()
        remaining_steps = range(finished_step, run.step_count)
        return pipeline.open_batch_iterator(run.sampler, batch_size, remaining_steps, local_indices, run.input_sizes)

    def _compile_programs(self) -> dict[int, Any]:
        """Returns the compiled training step for each input size."""
        run = self._run
        log.info("compiling the step for %s", devices.describe_devices(run.mesh.devices))
        return {size: run.trainer.compile_step(self._config.batch, size) for size in dict.fromkeys(run.input_sizes)}

    def _warn_about_long_warmup(self) -> None:
        if self._config.optimiser.warmup >= self._run.step_count:
            log.warning(
                "all %d steps are warm-up, so the learning rate stays low; to fine-tune, use --config fine-tune",
                self._run.step_count,
            )

    def _make_progress_bar(self, finished_step: int) -> tqdm:
        return tqdm(
            initial=finished_step,
            total=self._run.step_count,
            unit="step",
            disable=not distributed.is_primary_process(),
            mininterval=1,
        )


def _check_config_file(workdir: Path) -> bool:
    """Returns whether config.json in `workdir` may be written. An unrelated file raises, unless the run resumes."""
    path = workdir / CONFIG_NAME
    if not path.exists() or _is_training_config(path):
        return True
    if not list_finished_steps(workdir):
        raise InputError(f"{path} is not a training config, and would be replaced: choose another work directory")
    return False


def _is_training_config(path: Path) -> bool:
    try:
        return {"model", "optimiser"} <= set(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        return False
