"""Ctrl-C ends a command with status 130 and one line, whatever it is doing."""

import os
import signal
import subprocess
import sys
import time

import pytest

from dtrunp.interrupts import defer_interrupts

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends signals")

TIMEOUT_SECONDS = 30  # far less than the work that is interrupted, even on a busy machine
PROGRAM = """
import hashlib, os, pathlib, time
import dtrunp, dtrunp_cli.main
from dtrunp import files, pools

def run_native_code(*_):
    print("ready", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # many minutes without a check for signals

def run_in_workers():
    with pools.ProcessPool(1) as pool:
        pool.submit(os.getpid).result()
        pool.submit(time.sleep, 600)
        run_native_code()

def write_outputs():
    with files.lock_file(pathlib.Path("first")), files.group_outputs():
        files.write_atomically(pathlib.Path("first"), b"new")
        files.write_atomically(pathlib.Path("second"), run_native_code)

def swallow_exceptions():
    print("ready", flush=True)
    while True:
        try:
            time.sleep(600)
        except BaseException:
            pass

dtrunp.inspect = lambda *_, **__: {function_name}()
dtrunp_cli.main.main(["inspect", "song.mid"])
"""


@pytest.mark.parametrize(
    "function_name", ["run_native_code", "run_in_workers", "write_outputs", "swallow_exceptions"]
)
def test_interrupt_exits_promptly_and_changes_no_file(tmp_path, function_name):
    (tmp_path / "first").write_text("old")
    process = subprocess.Popen(
        [sys.executable, "-c", PROGRAM.format(function_name=function_name)],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # even in a background job
    )
    try:
        assert process.stdout.readline() == "ready\n"
        time.sleep(0.1)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert (process.returncode, errors) == (130, "interrupted\n")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "old"}


def test_deferred_interrupt_is_raised_after_the_block():
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    has_finished = False
    try:
        with pytest.raises(KeyboardInterrupt), defer_interrupts():
            signal.raise_signal(signal.SIGINT)
            has_finished = True
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert has_finished
