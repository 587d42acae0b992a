"""What the benchmarks share: timers for calls and for processes, and their input data."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

from dtrunp.corpus.corpus import Corpus, CorpusEntry
from dtrunp.corpus.datasets import load_corpus
from dtrunp.corpus.download import require_local_directory
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.network.architecture import Architecture
from dtrunp.network.batch import Batch
from dtrunp.network.batch_slots import TrainingBatchStream
from dtrunp.progress import NoticeLog
from dtrunp.training.config import TrainingConfig

Key = TypeVar("Key")
CommandArguments = dict[str, list[object]]  # by the words that start each command

_WARMUP_CALL_COUNT = 2
_THREAD_SPIN_SECONDS = 0.03  # long enough for the previous function's idle threads to stop spinning

# Runs its arguments as a command, and prints the elapsed seconds and the peak resident size.
_LAUNCHER_PROGRAM = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Row(NamedTuple):
    """One row of `make bench`'s table. `ours` and `peer` are in `unit`: "seconds" or "bytes"."""

    label: str
    ours: float
    peer: float | None = None
    note: str = ""
    unit: str = "seconds"


class ProcessUsage(NamedTuple):
    """A process's wall-clock time and peak resident memory."""

    seconds: float
    peak_bytes: int


def time_interleaved(
    functions: Mapping[Key, Callable[[], object]],
    round_count: int = 3,
    seconds_per_round: float = 0.6,
) -> dict[Key, float]:
    """Return each function's median seconds per call, after warming it up.

    In each round, each function is called repeatedly for `seconds_per_round`. Interleaving them
    spreads any period of machine noise over all of them.
    """
    durations: dict[Key, list[float]] = {key: [] for key in functions}
    for function in functions.values():
        for _ in range(_WARMUP_CALL_COUNT):
            function()
    for _ in range(round_count):
        for key, function in functions.items():
            time.sleep(_THREAD_SPIN_SECONDS)
            deadline = time.perf_counter() + seconds_per_round
            while (start_time := time.perf_counter()) < deadline:
                function()
                durations[key].append(time.perf_counter() - start_time)
    return {key: median(seconds) for key, seconds in durations.items()}


def measure_python(*arguments: object, **environment: str) -> ProcessUsage:
    """Run `python ARGUMENTS` with extra environment variables.

    A small launcher starts it, because a child's peak memory includes its parent's at the fork.
    """
    command = [sys.executable, "-c", _LAUNCHER_PROGRAM, sys.executable, *map(str, arguments)]
    seconds, max_rss = subprocess.check_output(command, env=os.environ | environment).split()
    return ProcessUsage(float(seconds), int(max_rss) * _MAXRSS_UNIT_BYTES)


def measure_command(*arguments: object, **environment: str) -> ProcessUsage:
    """Run `dtrunp ARGUMENTS` with extra environment variables."""
    return measure_python("-m", "dtrunp_cli", *arguments, **environment)


def get_data_directory(name: str) -> Path:
    """Return a data set's directory under `DTRUNP_DATA`, or raise `InputError`."""
    return require_local_directory(name, "the source in docs/data.md")


@cache
def load_piano_corpus() -> Corpus:
    return load_corpus("piano-midi", ReadOptions(), NoticeLog())


def build_first_batches(
    architecture: Architecture,
    config: TrainingConfig,
    entries: Sequence[CorpusEntry],
    batch_count: int,
) -> list[Batch]:
    """Return the first batches that a `Trainer` with these arguments draws."""
    stream = TrainingBatchStream(
        architecture,
        entries,
        config.batch_size,
        config.window_steps,
        config.augmentation,
        config.seed,
    )
    return [stream.build_next_batch() for _ in range(batch_count)]
