"""Progress reports and notices from long calls. The library itself prints nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

NoticeCallback = Callable[[str], None]

_DEDUPLICATION_WINDOW = 8  # a notice that equals one of this many previous ones is dropped


class Notice(str):
    """The base class of notices that code has to recognise.

    A notice is a string. To filter one type of notice, give it a subclass and test with
    `isinstance`, so that nothing depends on its wording.
    """


class IgnoredFilesNotice(Notice):
    """A directory also contains files that are not in a supported music format."""


class Progress:
    """Receives progress reports and notices from a long call.

    The base class ignores them. To display them, override either method and pass an instance as
    the call's `progress` argument.

    Example:
        >>> class PrintProgress(dtrunp.Progress):
        ...     def advance(self, task, done, total, detail=""):
        ...         print(f"{task}: {done / total:.0%} {detail}")
    """

    def notice(self, message: str) -> None:
        """Handle a message for the user, such as the name of a skipped file.

        Args:
            message: One line of text. Argument names in it are in backticks.
        """

    def advance(self, task: str, done: float, total: float, detail: str = "") -> None:
        """Handle a progress report.

        Args:
            task: The name of the current stage, such as "reading".
            done: The work completed in this stage so far (not an increment). The unit depends on
                the stage: files, notes, ticks or updates, for example.
            total: The stage's total work, in the same unit.
            detail: A short status to display, such as "3 of 20 files". It may be empty.
        """


class NoticeLog:
    """A callable that forwards notices and collects them for a result's `notices`.

    Notices are forwarded to `notify` if it is given, and otherwise to `progress.notice`.
    """

    def __init__(
        self, progress: Progress | None = None, notify: NoticeCallback | None = None
    ) -> None:
        self.progress = progress or Progress()
        self.notices: list[str] = []
        self._notify = notify or self.progress.notice

    def __call__(self, message: str) -> None:
        """Record and forward `message`, unless it repeats a recent one."""
        if message not in self.notices[-_DEDUPLICATION_WINDOW:]:
            self.notices.append(message)
            self._notify(message)

    def exclude_type(self, notice_type: type[Notice]) -> "NoticeLog":
        """Return a log that passes every notice to this one except those of `notice_type`."""

        def forward_notice(message: str) -> None:
            if not isinstance(message, notice_type):
                self(message)

        return NoticeLog(self.progress, forward_notice)

    @contextmanager
    def report_compilation(self) -> Iterator[None]:
        """Send `progress` one notice if Numba compiles a kernel inside the block.

        The notice is not added to `notices`, so results do not depend on the kernel cache.
        """
        try:
            from numba.core import event  # slow to import
        except ImportError:  # a later Numba may move it, which should cost only this notice
            event = None
        if event is None:
            yield
            return

        notify = self.progress.notice

        class CompilationListener(event.Listener):  # type: ignore[misc]
            has_notified = False

            def on_start(self, _: event.Event) -> None:
                if not self.has_notified:
                    self.has_notified = True
                    notify("compiling kernels for this machine; they are cached for later runs")

            def on_end(self, _: event.Event) -> None:
                pass

        with event.install_listener("numba:compile", CompilationListener()):
            yield
