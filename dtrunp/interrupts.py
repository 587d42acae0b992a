"""Ending the process at any moment without losing data or leaving temporary files.

Python runs a signal handler only on the main thread, between bytecodes, so Ctrl-C cannot stop LLVM
or a long kernel. The command line therefore exits from another thread, without unwinding the stack.
Code that must not be cut short uses `defer_interrupts`, and whatever must not outlive the process
is registered with `register_cleanup`.
"""

import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_CLEANUP_TIMEOUT_SECONDS = 0.2

_critical_section_lock = threading.RLock()
_pending_cleanups: set[Callable[[], object]] = set()


def _reset_in_forked_child() -> None:
    global _critical_section_lock
    _critical_section_lock = threading.RLock()  # another thread of the parent may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_forked_child)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay SIGINT's handler and `prepare_immediate_exit` until the end of the block."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        with _critical_section_lock:
            yield
        return

    received_signals: list[int] = []
    signal.signal(signal.SIGINT, lambda signal_number, _: received_signals.append(signal_number))
    try:
        with _critical_section_lock:
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received_signals:
            handler(signal.SIGINT, None)


def register_cleanup(
    owner: object, function: Callable[..., object], *args: Any
) -> "weakref.finalize[..., object]":
    """Return a `weakref.finalize` of `function(*args)` that `prepare_immediate_exit` also calls."""

    def run_cleanup() -> None:
        try:
            function(*args)
        finally:
            _pending_cleanups.discard(finalizer)

    finalizer = weakref.finalize(owner, run_cleanup)
    _pending_cleanups.add(finalizer)
    return finalizer


def prepare_immediate_exit() -> None:
    """Wait for any `defer_interrupts` block, block later ones, and run the pending cleanups.

    The caller must then end the process. The cleanups run on threads of their own, with a timeout,
    because an interrupted thread may hold a lock that one of them needs.
    """

    def run_ignoring_errors(cleanup: Callable[[], object]) -> None:
        with suppress(Exception):
            cleanup()

    _critical_section_lock.acquire()
    deadline = time.monotonic() + _CLEANUP_TIMEOUT_SECONDS
    threads = [
        threading.Thread(target=run_ignoring_errors, args=[cleanup], daemon=True)
        for cleanup in _pending_cleanups.copy()
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
