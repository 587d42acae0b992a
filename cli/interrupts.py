"""Exiting promptly on Ctrl-C, whatever the main thread is doing.

`KeyboardInterrupt` is not enough: native code delays it, and imports, destructors and LLVM's
callbacks swallow it or turn it into another error. So a watchdog thread ends the process instead.
"""

import atexit
import os
import signal
import socket
import threading
from contextlib import suppress

from dtrunp.interrupts import prepare_immediate_exit

EXIT_INTERRUPTED = 130

# Training installs its own handler, and gets this long to finish an update and save a checkpoint.
_GRACE_PERIOD_SECONDS = 0.6
_STDERR_DESCRIPTOR = 2
_ERASE_LINE_AND_SHOW_CURSOR = "\r\x1b[2K\x1b[?25h"  # undoes a progress bar


class InterruptWatchdog:
    """Ends the process with status 130 when it receives SIGINT.

    Attributes:
        message: The line that is then printed to stderr. If it is empty, none is.
    """

    def __init__(self) -> None:
        self.message = "interrupted"
        self._is_main_thread_suspended = threading.Event()

    def start(self) -> None:
        """Take over SIGINT, unless it is ignored, as in a background job, or already handled."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            return
        # The interpreter writes each signal's number to this socket at once, even in native code.
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        threading.Thread(target=self._exit_on_interrupt, daemon=True).start()
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGINT, self._suspend_main_thread)
        # By then the command has finished, and the watchdog thread is about to be stopped.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)

    def _suspend_main_thread(self, *_: object) -> None:
        self._is_main_thread_suspended.set()
        threading.Event().wait()

    def _exit_on_interrupt(self) -> None:
        while signal.SIGINT not in self._reader.recv(1):
            pass
        try:
            if signal.getsignal(signal.SIGINT) != self._suspend_main_thread:
                self._is_main_thread_suspended.wait(_GRACE_PERIOD_SECONDS)
            prepare_immediate_exit()
            self._print_message()
        finally:
            os._exit(EXIT_INTERRUPTED)

    def _print_message(self) -> None:
        """Write to the descriptor, because the suspended thread may hold `sys.stderr`'s lock."""
        if not self.message:
            return
        prefix = _ERASE_LINE_AND_SHOW_CURSOR if os.isatty(_STDERR_DESCRIPTOR) else ""
        with suppress(OSError):
            os.write(_STDERR_DESCRIPTOR, f"{prefix}{self.message}\n".encode())


watchdog = InterruptWatchdog()
