import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

import psutil
import pytest

from dtrunp.pools import ProcessPool, WorkerCrashedError, create_thread_worker, map_in_threads

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
TIMEOUT_SECONDS = 60


def test_map_in_threads_preserves_order_and_sums_progress():
    reported_totals = []
    all_reported = threading.Event()

    def square_number(number, report_progress):
        report_progress(number)
        assert all_reported.wait(TIMEOUT_SECONDS)
        return number**2

    def record_total(total):
        reported_totals.append(total)
        if total == 6:
            all_reported.set()

    assert map_in_threads(square_number, [3, 1, 2], record_total) == [9, 1, 4]
    assert reported_totals[-1] == 6
    assert map_in_threads(square_number, [], record_total) == []


def test_map_in_threads_cancels_workers_when_caller_is_interrupted():
    cancelled_items = []

    def run_until_cancelled(item, report_progress):
        with pytest.raises(CancelledError):
            for _ in range(100 * TIMEOUT_SECONDS):
                report_progress(0)
                time.sleep(0.01)
        cancelled_items.append(item)

    def raise_interrupt(total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        map_in_threads(run_until_cancelled, "ab", raise_interrupt)
    assert sorted(cancelled_items) == ["a", "b"]


def test_map_in_threads_raises_worker_exception():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda divisor, _: 1 / divisor, [1, 0], lambda total: None)


def test_thread_worker_uses_one_background_thread():
    with create_thread_worker() as worker:
        futures = [worker.submit(threading.get_ident) for _ in range(5)]
    (thread_id,) = {future.result() for future in futures}
    assert thread_id != threading.get_ident()


def test_process_pool_returns_results_and_exceptions_from_same_worker():
    large_message = os.urandom(1 << 20)  # larger than a pipe's buffer
    with ProcessPool(1) as pool:
        worker_pid = pool.submit(os.getpid).result()
        assert worker_pid != os.getpid()
        assert pool.submit(bytes, large_message).result() == large_message
        with pytest.raises(ValueError, match="invalid literal"):
            pool.submit(int, "text").result()
        with pytest.raises(TypeError, match="cannot pickle"):
            pool.submit(threading.Lock).result()
        assert pool.submit(os.getpid).result() == worker_pid


def test_crash_or_timeout_fails_only_its_own_task():
    with ProcessPool(1) as pool:
        crashing = pool.submit(os._exit, 3)
        stalling = pool.submit(time.sleep, 600, timeout_seconds=0.5)
        succeeding = pool.submit(abs, -2, timeout_seconds=TIMEOUT_SECONDS)
        with pytest.raises(WorkerCrashedError):
            crashing.result()
        with pytest.raises(TimeoutError):
            stalling.result()
        assert succeeding.result() == 2


@requires_posix
def test_shutdown_kills_workers_and_cancels_queued_tasks():
    with ProcessPool(1) as pool:
        worker_pid = pool.submit(os.getpid).result()
        pool.submit(time.sleep, 600)
        queued = pool.submit(abs, -2)
    with pytest.raises(CancelledError):
        queued.result(TIMEOUT_SECONDS)
    assert not psutil.pid_exists(worker_pid)
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(abs, -2)


@requires_posix
def test_garbage_collected_pool_kills_workers():
    pool = ProcessPool(1)
    worker_pid = pool.submit(os.getpid).result()
    del pool
    gc.collect()
    assert not psutil.pid_exists(worker_pid)


@requires_posix
def test_worker_ignores_sigint_and_optionally_sigterm():
    with ProcessPool(1, ignore_sigterm=True) as pool:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            assert pool.submit(signal.raise_signal, signal_number).result() is None
    with ProcessPool(1) as pool:
        assert pool.submit(signal.raise_signal, signal.SIGINT).result() is None
        with pytest.raises(WorkerCrashedError):
            pool.submit(signal.raise_signal, signal.SIGTERM).result()


BUSY_PARENT_SCRIPT = """
import os, time
from dtrunp.pools import ProcessPool

print("script started", flush=True)
pool = ProcessPool(1)
pool.submit(os.getpid).result()
pool.submit(time.sleep, 600)
time.sleep(0.2)
print("worker started", flush=True)
input()
"""


@requires_posix
def test_busy_worker_exits_with_parent_and_does_not_rerun_its_script(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(BUSY_PARENT_SCRIPT)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, script], text=True, **pipes) as parent:
        assert parent.stdout.readline() == "script started\n"
        assert parent.stdout.readline() == "worker started\n"
        parent.kill()
        # The worker inherits stdout, so that pipe reaches its end only when both have exited.
        remaining_output, _ = parent.communicate(timeout=TIMEOUT_SECONDS)
        assert remaining_output == ""


def get_parent_pid_from_worker():
    with ProcessPool(1) as pool:
        parent_pid = pool.submit(os.getppid).result()
    assert multiprocessing.current_process().daemon
    return parent_pid


@requires_posix
def test_process_pool_works_inside_multiprocessing_pool_worker():
    with multiprocessing.get_context("fork").Pool(1) as outer_pool:
        outer_worker_pid = outer_pool.apply(os.getpid)
        result = outer_pool.apply_async(get_parent_pid_from_worker)
        assert result.get(TIMEOUT_SECONDS) == outer_worker_pid
