"""Thread pools and process pools. No other module creates one.

- `map_in_threads` runs GIL-releasing work on several threads, with progress and Ctrl-C.
- `create_thread_worker` returns one background thread, for prefetching.
- `ProcessPool` runs tasks in child processes, and survives their crashes and timeouts.

The processes are loky's, which neither fork this process (unsafe with threads) nor run the caller's
script again. The libraries are imported on first use, to keep start-up short.
"""

from __future__ import annotations

import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .interrupts import register_cleanup

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Result = TypeVar("Result")
ProgressCallback = Callable[[float], None]  # takes an amount of completed work, in any unit

_POLL_INTERVAL_SECONDS = 0.25
# By default loky restarts, with a warning, a worker that has grown by 300 MB, as large scores do.
_WORKER_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
_daemon_flag_lock = threading.Lock()


def get_core_count() -> int:
    """Return the number of logical cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def create_thread_worker() -> ThreadPoolExecutor:
    """Return an executor that runs its tasks in order on one background thread."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max_workers=1)


def map_in_threads(
    function: Callable[[Item, ProgressCallback], Result],
    items: Sequence[Item],
    on_progress: ProgressCallback,
) -> list[Result]:
    """Call `function(item, report_progress)` for each item, each on a thread of its own.

    `function` should call `report_progress(completed)` often, with the amount of work that it has
    completed so far. That call is also the cancellation point: it raises `CancelledError` once the
    calling thread has been interrupted, by Ctrl-C or by an exception from `on_progress`.

    `on_progress` is called on the calling thread, four times a second, with the sum of the latest
    amounts. The results are in the order of `items`. If calls fail, the exception of the first is
    raised when all have ended.
    """
    from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

    completed_amounts: list[float] = [0] * len(items)
    cancelled = threading.Event()

    def run_item(index: int) -> Result:
        def report_progress(completed: float) -> None:
            completed_amounts[index] = completed
            if cancelled.is_set():
                raise CancelledError

        return function(items[index], report_progress)

    with ThreadPoolExecutor(max(len(items), 1)) as executor:
        try:
            futures = [executor.submit(run_item, index) for index in range(len(items))]
            while wait(futures, _POLL_INTERVAL_SECONDS).not_done:
                on_progress(sum(completed_amounts))
        finally:
            cancelled.set()
    return [future.result() for future in futures]


class WorkerCrashedError(RuntimeError):
    """A worker process exited, or was killed, before it returned its task's result."""


class ProcessPool:
    """Runs tasks in up to `worker_count` child processes, which are started on demand.

    Tasks start in the order of submission. Functions, arguments and results must be picklable.
    With one worker, module state persists from task to task.

    A worker that crashes or exceeds a timeout fails only its own task, and is replaced. Workers
    exit when this process dies, and are killed when the pool is shut down or garbage-collected.
    They ignore SIGINT, which Ctrl-C sends to the whole process group, and leave it to the parent.
    With `ignore_sigterm` they do the same for a job scheduler's SIGTERM, so that they still serve
    the parent while it saves a checkpoint.
    """

    def __init__(self, worker_count: int, *, ignore_sigterm: bool = False) -> None:
        workers = [_Worker(ignore_sigterm) for _ in range(worker_count)]
        self._worker_count = worker_count
        self._idle_workers = list(workers)
        self._dispatcher: ThreadPoolExecutor | None = None
        self._stop_workers = register_cleanup(self, _stop_workers, workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def submit(
        self, function: Callable[..., Result], *args: Any, timeout_seconds: float | None = None
    ) -> Future[Result]:
        """Schedule `function(*args)`, and return the future of its result.

        The future raises the function's own exception, `WorkerCrashedError`, or `TimeoutError` if
        a worker has spent `timeout_seconds` on the task. Time in the queue does not count.
        """
        from concurrent.futures import ThreadPoolExecutor

        if not self._stop_workers.alive:
            raise RuntimeError("cannot submit a task to a process pool that has been shut down")
        # One thread per worker waits on it, so a thread that takes a task finds an idle worker.
        self._dispatcher = self._dispatcher or ThreadPoolExecutor(self._worker_count)
        idle_workers = self._idle_workers  # a task that referred to `self` would keep it alive

        def run_on_idle_worker() -> Result:
            worker = idle_workers.pop()
            try:
                return worker.run_task(function, args, timeout_seconds)
            finally:
                idle_workers.append(worker)

        return self._dispatcher.submit(run_on_idle_worker)

    def shutdown(self) -> None:
        """Kill the workers. Queued tasks are cancelled, and running ones fail."""
        if self._dispatcher:
            self._dispatcher.shutdown(wait=False, cancel_futures=True)
        self._stop_workers()


def _stop_workers(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.stop()


class _Worker:
    """One child process, in a loky executor of its own because a crash breaks a whole executor."""

    def __init__(self, ignore_sigterm: bool) -> None:
        self._ignore_sigterm = ignore_sigterm
        self._executor: Any = None
        self._is_stopped = False
        self._lock = threading.RLock()  # `stop` is called from another thread than `run_task`

    def run_task(
        self, function: Callable[..., Result], args: Sequence[Any], timeout_seconds: float | None
    ) -> Result:
        """Return `function(*args)` from the child, which is killed after a crash or a timeout."""
        from loky import BrokenProcessPool, CancelledError

        try:
            with self._lock:
                if self._is_stopped:
                    raise CancelledError
                self._executor = self._executor or _create_executor(self._ignore_sigterm)
                # The first `submit` starts the process.
                with _allow_child_processes(), _block_sigint():
                    future: Future[Result] = self._executor.submit(function, *args)
            return future.result(timeout_seconds)
        except TimeoutError:
            self._kill_process()
            raise
        except BrokenProcessPool as error:
            self._kill_process()
            raise WorkerCrashedError("a worker process died during a task") from error

    def stop(self) -> None:
        """Kill the child process, and start no other."""
        self._is_stopped = True
        self._kill_process()

    def _kill_process(self) -> None:
        with self._lock:
            if self._executor:
                self._executor.shutdown(kill_workers=True)
                self._executor = None


def _create_executor(ignore_sigterm: bool) -> Any:
    """Return a loky executor with one process, which lives no longer than this one."""
    from multiprocessing import Pipe

    from loky import ProcessPoolExecutor

    child_end, parent_end = Pipe(duplex=False)
    executor = ProcessPoolExecutor(
        max_workers=1,
        initializer=_initialise_worker,
        initargs=(child_end, ignore_sigterm),
        env=_WORKER_ENVIRONMENT,
    )
    finalizer = weakref.finalize(executor, parent_end.close)  # keeps the pipe open until then
    finalizer.atexit = False
    return executor


def _initialise_worker(parent_pipe: Connection, ignore_sigterm: bool) -> None:
    """In a new child process, ignore the parent's signals and arrange to exit when it dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if ignore_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def exit_with_parent() -> None:
        # Nothing is ever sent, but the system closes the parent's end however the parent dies.
        with suppress(EOFError, OSError):
            parent_pipe.recv()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT on this thread, and so in a child until it has started and can ignore it."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # loky would start it in the block, which unblocks SIGINT
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def _allow_child_processes() -> Iterator[None]:
    """Clear this process's `daemon` flag inside the block.

    `multiprocessing` forbids a daemonic process, such as a `multiprocessing.Pool` worker, to have
    children, because they could be orphaned. Ours cannot be: they exit with their parent.
    """
    from multiprocessing import current_process

    process = current_process()
    with _daemon_flag_lock:
        was_daemon = process.daemon
        process.daemon = False
        try:
            yield
        finally:
            process.daemon = was_daemon
