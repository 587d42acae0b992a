"""The settings of a training run that takes about a second, and hooks for interrupting it."""

import sys

import dtrunp

SMALL_OPTIONS = {"units": 16, "batch": 4, "window": 16, "max_updates": 60}
SMALL_FLAGS = ["--units", 16, "--batch", 4, "--window", 16]
TRAIN_DEMO_ARGUMENTS = ["train", "--data", "demo", *SMALL_FLAGS]
CLI_COMMAND = [sys.executable, "-m", "dtrunp_cli"]


class SimulatedCrash(RuntimeError):
    """Ends a run without giving it the opportunity to save, as a kill would."""


def simulate_crash():
    raise SimulatedCrash


class CallAtUpdate(dtrunp.Progress):
    """Calls `callback` when training has completed update `update_number`."""

    def __init__(self, update_number, callback):
        self.update_number = update_number
        self.callback = callback

    def advance(self, task, done, total, detail=""):
        if task == "training" and done == self.update_number:
            self.callback()
