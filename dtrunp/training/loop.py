"""The training loop: updates, progress, divergence, periodic checkpoints and stop signals."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from ..errors import InputError
from ..progress import Progress
from .ranks import SINGLE_PROCESS, MpiCommunicator
from .trainer import Trainer

_CHECKPOINT_INTERVAL_SECONDS = 30
_MAX_RECORDED_DURATIONS = 10_000
_LOSS_SMOOTHING = 0.05  # the weight of a new batch in the displayed loss


class TrainingInterrupted(KeyboardInterrupt):
    """Training stopped on SIGINT or SIGTERM, after saving its checkpoint."""


class DivergenceError(InputError):
    """The loss or its gradient became NaN or infinite."""


@dataclass
class TrainingTotals:
    """Running sums over all ranks.

    Attributes:
        seconds: Wall-clock time of the whole run, including validation.
        loss_nats: Training loss since the caller last reset it.
        note_count: Number of notes that `loss_nats` covers.
    """

    seconds: float = 0.0
    loss_nats: float = 0.0
    note_count: int = 0


class _UpdateReport(NamedTuple):
    """What the ranks exchange after an update, so that they all save and stop together."""

    loss_nats: float
    note_count: int
    is_stop_requested: bool
    is_checkpoint_due: bool


def compute_bits_per_note(loss_nats: float, note_count: int) -> float:
    return loss_nats / max(note_count, 1) / math.log(2)


@dataclass
class TrainingLoop:
    """Runs a trainer's updates. Call `train_until` for each update at which to measure something.

    As a context manager on the main thread, it defers Ctrl-C and a scheduler's SIGTERM until the
    current update has finished and been saved.

    Attributes:
        trainer: Performs the updates.
        progress: Receives a report after each update.
        task_name: The task in those reports.
        save_checkpoint: If given, it is called every half minute, and before stopping on a signal.
        communicator: The ranks that train together.
        totals: Updated in place.
        status_suffix: Text that is shown after the training loss.
    """

    trainer: Trainer
    progress: Progress = field(default_factory=Progress)
    task_name: str = "training"
    save_checkpoint: Callable[[], None] | None = None
    communicator: MpiCommunicator = SINGLE_PROCESS
    totals: TrainingTotals = field(default_factory=TrainingTotals)
    status_suffix: str = ""

    def __post_init__(self) -> None:
        self._update_durations: deque[float] = deque(maxlen=_MAX_RECORDED_DURATIONS)
        self._is_stop_requested = False
        self._previous_handlers: dict[signal.Signals, Any] = {}
        self._last_save_time = self._last_update_time = time.perf_counter()
        self._smoothed_bits_per_note = math.nan

    def __enter__(self) -> "TrainingLoop":
        """Install SIGINT and SIGTERM handlers that only set a flag, if on the main thread."""
        if threading.current_thread() is threading.main_thread():  # others cannot set handlers
            for signal_number in signal.SIGINT, signal.SIGTERM:
                previous_handler = signal.signal(signal_number, self._request_stop)
                self._previous_handlers[signal_number] = previous_handler
        return self

    def __exit__(self, *_: object) -> None:
        """Restore the signal handlers that `__enter__` replaced."""
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def _request_stop(self, *_: object) -> None:
        """Handle SIGINT or SIGTERM by setting the flag that is checked after each update."""
        self._is_stop_requested = True

    @property
    def seconds_per_update(self) -> float | None:
        """The median duration of recent updates, or None if there has been none."""
        return median(self._update_durations) if self._update_durations else None

    def train_until(self, update_count: int) -> None:
        """Run updates until the trainer has completed `update_count` in total.

        Raises:
            DivergenceError: A loss or gradient was not finite.
            TrainingInterrupted: A rank received SIGINT or SIGTERM.
        """
        while self.trainer.completed_updates < update_count:
            report = self._run_timed_update()
            update_number = self.trainer.completed_updates
            if not math.isfinite(report.loss_nats):
                raise DivergenceError(f"the loss became NaN or infinite at update {update_number}")
            self.totals.loss_nats += report.loss_nats
            self.totals.note_count += report.note_count
            self._report_progress(compute_bits_per_note(report.loss_nats, report.note_count))
            if self.save_checkpoint and (report.is_stop_requested or report.is_checkpoint_due):
                self.save_checkpoint()
                self._last_save_time = time.perf_counter()
            if report.is_stop_requested:
                raise self._build_interrupt()

    def raise_if_stop_requested(self) -> None:
        """Raise `TrainingInterrupted` if any rank has had a signal. All ranks must call this."""
        if any(self.communicator.all_gather(self._is_stop_requested)):
            raise self._build_interrupt()

    def _build_interrupt(self) -> TrainingInterrupted:
        update_number = self.trainer.completed_updates
        return TrainingInterrupted(
            f"stopped at update {update_number}; run again with `resume` to continue"
        )

    def _run_timed_update(self) -> _UpdateReport:
        """Run one update, record its duration, and return the combination of all ranks' reports."""
        start_time = time.perf_counter()
        result = self.trainer.run_update()
        end_time = time.perf_counter()
        self._update_durations.append(end_time - start_time)
        self.totals.seconds += end_time - self._last_update_time
        self._last_update_time = end_time
        is_checkpoint_due = end_time - self._last_save_time > _CHECKPOINT_INTERVAL_SECONDS
        reports = self.communicator.all_gather(
            _UpdateReport(
                result.loss_nats, result.note_count, self._is_stop_requested, is_checkpoint_due
            )
        )
        return _UpdateReport(
            loss_nats=sum(report.loss_nats for report in reports),
            note_count=sum(report.note_count for report in reports),
            is_stop_requested=any(report.is_stop_requested for report in reports),
            is_checkpoint_due=any(report.is_checkpoint_due for report in reports),
        )

    def _report_progress(self, bits_per_note: float) -> None:
        """Add the latest batch's loss to its moving average, and report that and the speed."""
        if math.isnan(self._smoothed_bits_per_note):
            self._smoothed_bits_per_note = bits_per_note
        change = bits_per_note - self._smoothed_bits_per_note
        self._smoothed_bits_per_note += _LOSS_SMOOTHING * change
        updates_per_second = 1 / self._update_durations[-1]
        detail = (
            f"{self._smoothed_bits_per_note:.2f} bits/note{self.status_suffix}, "
            f"{updates_per_second:.1f} updates/s"
        )
        self.progress.advance(
            self.task_name, self.trainer.completed_updates, self.trainer.config.update_count, detail
        )
