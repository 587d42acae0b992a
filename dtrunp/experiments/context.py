"""The settings of one run of an experiment, and the journal from which it resumes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from .. import archive
from ..progress import NoticeLog, Progress

Value = TypeVar("Value")

JOURNAL_FILE_NAME = "journal"
_JOURNAL_FILE_TYPE = "journal"
_JOURNAL_VERSION = 1


class RunKeywords(TypedDict):
    """The keyword arguments that an experiment passes on to both `train` and `evaluate`."""

    device: str
    threads: int | None
    seed: int
    progress: Progress


@dataclass(frozen=True)
class ExperimentContext:
    """The settings of one run.

    Attributes:
        directory: The run's work directory, which has its journal, checkpoints and models.
        is_quick: Whether to shorten the run to a smoke test.
        device: The device to train on.
        threads: The number of CPU threads, or None for all cores.
        seed: The seed from which all of the run's random choices derive.
        log: Receives notices and progress reports.
    """

    directory: Path
    is_quick: bool
    device: str
    threads: int | None
    seed: int
    log: NoticeLog

    @property
    def run_keywords(self) -> RunKeywords:
        return RunKeywords(
            device=self.device, threads=self.threads, seed=self.seed, progress=self.log.progress
        )

    def load_or_compute(self, key: str, compute: Callable[[], Value]) -> Value:
        """Return the journal's value for `key`, first saving `compute()` there if it has none.

        The value is always read back from the journal, which is JSON, so that a resumed run sees
        exactly what a new one does. Changing a key makes existing directories repeat its work.
        """
        if key not in self._read_journal():
            new_value = compute()
            self._write_journal(self._read_journal() | {key: new_value})
        value: Value = self._read_journal()[key]
        return value

    def _read_journal(self) -> dict[str, Any]:
        """Return the results that this run's directory has saved so far, by key."""
        path = self.directory / JOURNAL_FILE_NAME
        if not path.exists():
            return {}
        with archive.open_archive(path, _JOURNAL_FILE_TYPE, _JOURNAL_VERSION) as (journal, _):
            return journal

    def _write_journal(self, journal: dict[str, Any]) -> None:
        path = self.directory / JOURNAL_FILE_NAME
        archive.save_archive(path, _JOURNAL_FILE_TYPE, _JOURNAL_VERSION, journal, arrays={})
