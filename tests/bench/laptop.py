"""Benchmarks under a laptop's conditions: an empty kernel cache, one thread, or a busy core."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from dtrunp.corpus.demo import write_examples

from .timing import CommandArguments, Row, get_data_directory, measure_command

_ONE_THREAD = ("--threads", 1)


def time_first_runs(directory: Path) -> Iterator[Row]:
    """Time commands one after another from an empty cache, as a new user would run them."""
    write_examples(directory)
    song_path = directory / "song.mid"
    commands: CommandArguments = {
        "generate": ["--primer", directory / "phrase.mid", "-o", directory / "out.mid"],
        "surprise": [song_path],
        "recall": [song_path],
        "train": ["--data", "demo", "--max-updates", 1, "--force", "-o", directory / "out"],
    }
    for name, arguments in commands.items():
        usage = measure_command(name, *arguments, DTRUNP_CACHE=str(directory / "cache"))
        yield Row(f"the first ever `{name}`", usage.seconds, note="nearly all compiling")


def time_single_thread_jobs(directory: Path) -> Iterator[Row]:
    """Time long commands on one thread, each after a small run has compiled its kernels."""
    write_examples(directory)
    for model_name in "piano", "ensemble":
        measure_command("evaluate", model_name, "--data", "demo")
        command = ("evaluate", model_name, "--data", "piano-midi", *_ONE_THREAD)
        seconds = min(measure_command(*command).seconds for _ in range(2))
        yield Row(f"`evaluate {model_name}`, 43,000 notes", seconds, note="one thread")

    melody_paths = sorted(get_data_directory("pearce-melodies").glob("chorales/*.mid"))[:90]
    small_corpus = ("--corpus", melody_paths[0], "--corpus", melody_paths[1])
    measure_command("surprise", directory / "tune.mid", *small_corpus)
    usage = measure_command("surprise", *melody_paths, "--folds", 10, *_ONE_THREAD)
    yield Row("`surprise --folds 10`, 90 chorale melodies", usage.seconds, note="one thread")


@contextmanager
def _run_busy_process() -> Iterator[None]:
    """Keep one core occupied for the duration of the block."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def time_under_contention(directory: Path) -> Iterator[Row]:
    """Time each command that takes `--threads` beside a busy process, on all threads and on one."""
    write_examples(directory)
    song_directory = directory / "pop"
    song_directory.mkdir()
    for path in sorted(get_data_directory("pop909").glob("*/*.mid"))[40:44]:
        shutil.copy(path, song_directory)
    model_output = ("--force", "-o", directory / "model")
    four_takes = ("--count", 4, "--seed", 0, "--force", "-o", directory / "out.mid")
    commands: CommandArguments = {
        "train": ["--data", song_directory, "--max-updates", 60, *model_output],
        "evaluate": ["piano", "--split", "all", "--data", song_directory],
        "surprise": [song_directory],
        "generate": ["--primer", directory / "phrase.mid", "--bars", 16, *four_takes],
        "harmonize": [directory / "tune.mid", *four_takes],
        "fill": [directory / "song.mid", "--bars", "3-4", *four_takes],
    }
    with _run_busy_process():
        for name, arguments in commands.items():
            all_thread_seconds = []
            one_thread_seconds = []
            for _ in range(3):
                all_thread_seconds.append(measure_command(name, *arguments).seconds)
                one_thread_seconds.append(measure_command(name, *arguments, *_ONE_THREAD).seconds)
            yield Row(
                f"`{name}` beside a busy program",
                median(all_thread_seconds),
                median(one_thread_seconds),
                "peer: ours with `--threads 1`",
            )
