"""Displaying the library's progress reports and notices on stderr."""

import sys
import time
from typing import TYPE_CHECKING

from dtrunp.progress import Progress

from .output import format_diagnostic, print_diagnostic

if TYPE_CHECKING:
    import rich.progress

# The timing of progress lines, when stderr is not a terminal.
_FIRST_LOG_DELAY_SECONDS = 2
_LOG_INTERVAL_SECONDS = 15


def _start_progress_bar() -> "rich.progress.Progress":
    """Return a running bar with one task.

    Without a terminal it draws nothing, but it still estimates the remaining time.
    """
    from rich import console, progress  # slow to import

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=None),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        disable=not sys.stderr.isatty(),
    )
    bar.add_task("", detail="")
    bar.start()
    return bar


class ConsoleProgress(Progress):
    """Shows a progress bar on a terminal, and otherwise prints a progress line at intervals.

    Use it as a context manager, which removes the bar on exit.
    """

    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None  # started by the first report to be shown
        self._next_log_time = 0.0
        if not sys.stderr.isatty():
            self._next_log_time = time.monotonic() + _FIRST_LOG_DELAY_SECONDS

    def __enter__(self) -> "ConsoleProgress":
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def notice(self, message: str) -> None:
        if self._bar is not None and sys.stderr.isatty():  # Rich prints it above the bar
            text = format_diagnostic(message)
            self._bar.console.print(text, markup=False, emoji=False, highlight=False)
        else:
            print_diagnostic(message)

    def advance(self, task: str, done: float, total: float, detail: str = "") -> None:
        if self._bar is None:
            if time.monotonic() < self._next_log_time:
                return
            self._bar = _start_progress_bar()

        bar_task = self._bar.tasks[0]
        is_new_stage = task != bar_task.description or done < bar_task.completed
        if is_new_stage:
            self._bar.reset(bar_task.id, description=task, completed=done)  # type: ignore[arg-type]
        self._bar.update(bar_task.id, completed=done, total=total, detail=detail)

        is_line_due = self._bar.disable and time.monotonic() > self._next_log_time
        if is_line_due and bar_task.time_remaining is not None:
            self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            _print_progress_line(bar_task, done / total, detail)


def _print_progress_line(bar_task: "rich.progress.Task", fraction: float, detail: str) -> None:
    """Print a line such as "reading: 15%, 3 of 20 files, 0:00:40 left"."""
    from rich.progress import TimeRemainingColumn

    clauses = [f"{bar_task.description}: {fraction:.0%}"]
    if detail:
        clauses.append(detail)
    clauses.append(f"{TimeRemainingColumn().render(bar_task)} left")
    print_diagnostic(", ".join(clauses))
