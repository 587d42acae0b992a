"""What `test_mpi.py` runs on two ranks: `python -m tests.training.mpi_program MODE [ARGUMENTS]`.

The mode "gradient" prints the relative error of a data-parallel gradient. The modes "kill" and
"error" run the command line with ARGUMENTS, and make rank 1 fail in that way during training.
"""

import os
import signal
import sys

import numpy as np
from dtrunp_cli.main import main

from dtrunp import InputError
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.network.batch import BatchBuilder, Segment
from dtrunp.training.ranks import open_communicator
from dtrunp.training.trainer import Trainer

from ..support.builders import (
    compute_relative_error,
    make_random_network,
    make_random_score,
    make_tiny_architecture,
)

FAILING_RANK = 1
UPDATES_BEFORE_FAILURE = 25


def compute_mean_gradient(seeds):
    """Return the gradient of the mean loss per step, over one random piece for each seed."""
    architecture = make_tiny_architecture()
    segments = []
    for slot, seed in enumerate(seeds):
        score = make_random_score(np.random.default_rng(seed), note_count=30)
        segments.append(Segment(slot, architecture.tokenizer.encode(score), start=0, stop=8))
    batch = BatchBuilder(architecture, len(seeds)).build_batch(segments)
    network = make_random_network(architecture, CpuBackend(threads=1))
    state = network.encoder.create_state(network.backend, len(seeds))
    network.compute_gradient(batch, state, 1 / batch.step_count)
    return network.gradient


def print_gradient_error(communicator):
    seeds = range(6)
    gradient = compute_mean_gradient(seeds[communicator.rank :: communicator.size])
    communicator.average_in_place(gradient)
    if communicator.is_root:
        print(compute_relative_error(gradient, compute_mean_gradient(seeds)))


def run_command_with_failure(communicator, mode, arguments):
    run_update = Trainer.run_update

    def run_update_or_fail(trainer):
        is_failure_due = trainer.completed_updates == UPDATES_BEFORE_FAILURE
        if is_failure_due and communicator.rank == FAILING_RANK:
            if mode == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise InputError("simulated failure of one rank")
        return run_update(trainer)

    Trainer.run_update = run_update_or_fail
    main(arguments)


if __name__ == "__main__":
    if sys.argv[1] == "gradient":
        print_gradient_error(open_communicator())
    else:
        run_command_with_failure(open_communicator(), sys.argv[1], sys.argv[2:])
