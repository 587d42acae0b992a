"""`make bench`: print a Markdown table of timings, each beside its peer's from the same run.

    python -m tests.bench.cpu [GROUP...]

A group is a function that takes a temporary directory, which it may ignore, and yields `Row`s.
"""

import platform
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from dtrunp.pools import get_core_count

from . import commands, laptop, learning, network
from .timing import Row

Group = Callable[[Path], Iterator[Row]]

DEFAULT_GROUPS: dict[str, Group] = {
    "paper": network.time_paper_updates,
    "default": network.time_default_updates,
    "shapes": network.time_unusual_shapes,
    "evaluation": network.time_validation_loss,
    "generation": network.time_generation,
    "state": network.time_state_calls,
    "memory": network.measure_training_memory,
    "recall": commands.time_recall,
    "loading": commands.time_loading,
    "commands": commands.time_commands,
    "growth": commands.measure_scaling,
    "first": laptop.time_first_runs,
    "long": laptop.time_single_thread_jobs,
    "busy": laptop.time_under_contention,
}
# These take minutes each, so they run only when they are named.
SLOW_GROUPS: dict[str, Group] = {
    "large": commands.time_large_corpus,
    "learning": learning.time_training_to_equal_loss,
}


def _format_value(value: float, unit: str) -> str:
    if unit == "bytes":
        return f"{value / 1e6:.0f} MB"
    if value >= 0.1:
        return f"{value:.3g} s"
    if value >= 1e-4:
        return f"{1e3 * value:.3g} ms"
    return f"{1e6 * value:.3g} µs"


def format_row(row: Row) -> str:
    peer = _format_value(row.peer, row.unit) if row.peer else ""
    ratio = f"{row.peer / row.ours:.2f}" if row.peer else ""
    return f"| {row.label} | {_format_value(row.ours, row.unit)} | {peer} | {ratio} | {row.note} |"


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(get_core_count())
    # The peer's cells are compiled again for each precision, and for zero and non-zero states.
    torch._dynamo.config.recompile_limit = 64
    print(f"{platform.machine()}, {get_core_count()} cores, PyTorch {torch.__version__}\n")
    print("| | dtrunp | peer | ratio | note |\n|---|---|---|---|---|")
    groups = DEFAULT_GROUPS | SLOW_GROUPS
    for group_name in sys.argv[1:] or DEFAULT_GROUPS:
        with tempfile.TemporaryDirectory() as directory:
            for row in groups[group_name](Path(directory)):
                print(format_row(row), flush=True)


if __name__ == "__main__":
    main()
