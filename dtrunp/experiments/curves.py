"""Resumable training of the DTRU paper's model, with measurements along its learning curve."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from .. import archive
from ..arrays import Array
from ..corpus.corpus import Corpus
from ..corpus.datasets import load_corpus
from ..corpus.read_options import ReadOptions
from ..evaluation.evaluate import evaluate_entries
from ..models.model import Model
from ..network.architecture import create_paper_architecture
from ..network.devices import choose_training_precision, open_backend
from ..pools import ProcessPool, get_core_count
from ..progress import NoticeLog, Progress
from ..training.config import make_paper_config
from ..training.default_hyperparameters import count_steps
from ..training.loop import TrainingLoop
from ..training.trainer import Trainer
from .context import ExperimentContext

# The paper gives no batch size. At its learning rate, a small batch learns more in each epoch.
_BATCH_SIZE = 8
_QUICK_MEASURED_UPDATES = [25, 50]
_QUICK_PIECE_COUNT = 3
_GPU_HOST_CORE_COUNT = 2  # needed to keep a GPU busy
_CHECKPOINT_FILE_TYPE = "experiment"
_CHECKPOINT_VERSION = 1

# Returns a model's metrics, given a thread count (None for all cores). It must be picklable.
MetricsFunction = Callable[[Model, int | None], list[float]]


class CurvePoint(NamedTuple):
    """One measurement during training.

    Attributes:
        epoch: The number of passes over the training split so far, which need not be whole.
        metrics: The result of the curve's `MetricsFunction`.
        seconds: The wall-clock time so far, including that before any resumption.
    """

    epoch: float
    metrics: list[float]
    seconds: float


class MeasurementPool(NamedTuple):
    """Processes that each take one measurement at a time. With none, the caller measures."""

    processes: ProcessPool
    worker_count: int


class _PendingPoint(NamedTuple):
    """A `CurvePoint` whose metrics may be unfinished, and the trainer's state at that point."""

    epoch: float
    metrics: Future[list[float]]
    seconds: float
    trainer_state: dict[str, Array]


def compute_f_measures(
    split_names: Sequence[str], is_quick: bool, model: Model, threads: int | None
) -> list[float]:
    """Return the network's F-measure on each of these splits of Piano-midi.de.

    If `is_quick`, only each split's shortest few pieces are used.
    """
    corpus = load_corpus("piano-midi", ReadOptions(), NoticeLog())
    predictor = model.build_predictor(joined=False, threads=threads)
    f_measures = []
    for split_name in split_names:
        entries = corpus.get_split(split_name)
        if is_quick:
            entries = sorted(entries, key=lambda entry: entry.end_tick)[:_QUICK_PIECE_COUNT]
        (network_scores,), _ = evaluate_entries(predictor, entries, seed=0, progress=Progress())
        f_measures.append(network_scores.f_measure)
    return f_measures


@contextmanager
def open_measurement_pool(context: ExperimentContext) -> Iterator[MeasurementPool]:
    """Yield a pool with a worker for each core that training leaves idle.

    A GPU trains faster than one core can measure. Training on the CPU leaves no core idle.
    """
    worker_count = 0
    if context.device != "cpu":
        core_count = context.threads or get_core_count()
        worker_count = max(core_count - _GPU_HOST_CORE_COUNT, 0)
    with ProcessPool(worker_count) as processes:
        yield MeasurementPool(processes, worker_count)


class LearningCurve:
    """One training run of the paper's model, which resumes from its checkpoint if there is one.

    The checkpoint has the trainer's state at the last finished measurement, and never a later one,
    so an interruption cannot leave a gap in the curve.

    Args:
        context: The run's settings. A quick run ignores `measured_epochs`.
        corpus: The data, of which the training split is used.
        cell_name: The recurrent cell.
        measured_epochs: The epochs after which to measure. Training ends at the last.
        initial_weights: Replaces the weights that would be drawn from the context's seed.
    """

    def __init__(
        self,
        context: ExperimentContext,
        corpus: Corpus,
        cell_name: str,
        measured_epochs: Sequence[int],
        initial_weights: Mapping[str, Array] | None = None,
    ) -> None:
        self._threads = context.threads
        self._architecture = create_paper_architecture(cell_name)
        self._checkpoint_path = context.directory / f"{corpus.name}-{cell_name}.resume"
        self._points: list[CurvePoint] = []
        self._pending_points: deque[_PendingPoint] = deque()

        # The update count is set below, since it depends on the configuration's window.
        config = make_paper_config(update_count=1, seed=context.seed)
        steps_per_update = _BATCH_SIZE * config.window_steps
        self._updates_per_epoch = count_steps(self._architecture, corpus.train) / steps_per_update
        self._measured_updates = (
            _QUICK_MEASURED_UPDATES
            if context.is_quick
            else [round(epoch * self._updates_per_epoch) for epoch in measured_epochs]
        )
        config = replace(config, batch_size=_BATCH_SIZE, update_count=self._measured_updates[-1])

        precision = choose_training_precision(context.device)
        backend = open_backend(context.device, precision, context.threads, self._architecture)
        self._trainer = Trainer(backend, self._architecture, config, corpus.train, initial_weights)
        task_name = f"{cell_name} on {corpus.name}"
        self._loop = TrainingLoop(self._trainer, context.log.progress, task_name)
        if self._checkpoint_path.exists():
            self._load_checkpoint()

    def copy_model(self) -> Model:
        """Return a model with a copy of the current weights."""
        return Model(self._architecture, self._trainer.network.copy_weights())

    def train_and_measure(self, compute_metrics: MetricsFunction, pool: MeasurementPool) -> None:
        """Train to the last epoch. Some measurements may still be running in `pool` on return."""
        earlier_seconds = self._points[-1].seconds if self._points else 0
        start_time = time.perf_counter() - earlier_seconds
        for update_count in self._measured_updates:
            if update_count <= self._trainer.completed_updates:
                continue
            self._loop.train_until(update_count)
            metrics = self._start_measurement(compute_metrics, pool)
            # On the CPU this state shares the trainer's memory. There the pool has no workers, so
            # it is saved before the next update.
            state = self._trainer.export_state()
            epoch = update_count / self._updates_per_epoch
            seconds = time.perf_counter() - start_time
            self._pending_points.append(
                _PendingPoint(epoch, metrics, seconds, state.shared | state.local)
            )
            self._record_finished_points(max_pending_count=pool.worker_count)

    def wait_for_points(self) -> list[CurvePoint]:
        """Return the whole curve, once its measurements have finished. The pool must be open."""
        self._record_finished_points(max_pending_count=0)
        return self._points

    def _start_measurement(
        self, compute_metrics: MetricsFunction, pool: MeasurementPool
    ) -> Future[list[float]]:
        """Return a future of `compute_metrics` on a copy of the current model.

        It runs single-threaded on a worker of `pool`, or synchronously if the pool has no workers.
        """
        if pool.worker_count:
            return pool.processes.submit(compute_metrics, self.copy_model(), 1)
        metrics: Future[list[float]] = Future()
        metrics.set_result(compute_metrics(self.copy_model(), self._threads))
        return metrics

    def _record_finished_points(self, max_pending_count: int) -> None:
        """Move finished measurements to `_points` in order, saving a checkpoint after each.

        This blocks until at most `max_pending_count` measurements are pending.
        """
        while self._pending_points:
            must_wait = len(self._pending_points) > max_pending_count
            if not must_wait and not self._pending_points[0].metrics.done():
                break
            point = self._pending_points.popleft()
            self._points.append(CurvePoint(point.epoch, point.metrics.result(), point.seconds))
            self._save_checkpoint(point.trainer_state)

    def _save_checkpoint(self, trainer_state: dict[str, Array]) -> None:
        """Write the curve's points so far, and `trainer_state`, which is that at the last one."""
        rows = [[point.epoch, *point.metrics, point.seconds] for point in self._points]
        header = {"rows": rows}
        archive.save_archive(
            self._checkpoint_path, _CHECKPOINT_FILE_TYPE, _CHECKPOINT_VERSION, header, trainer_state
        )

    def _load_checkpoint(self) -> None:
        """Restore the trainer's state and the curve's points from the checkpoint file."""
        with archive.open_archive(
            self._checkpoint_path, _CHECKPOINT_FILE_TYPE, _CHECKPOINT_VERSION
        ) as (header, trainer_state):
            self._trainer.restore_state(trainer_state)
            for epoch, *metrics, seconds in header["rows"]:
                self._points.append(CurvePoint(epoch, metrics, seconds))
