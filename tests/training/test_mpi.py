"""Data-parallel training on two local MPI ranks."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from dtrunp.training.checkpoint import Checkpoint

from .small_run import CLI_COMMAND, SMALL_FLAGS

MPIEXEC = shutil.which("mpiexec", path=os.path.dirname(sys.executable))
MPI_PROGRAM = [sys.executable, "-m", "tests.training.mpi_program"]

pytestmark = [
    pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and mpich"),
    pytest.mark.usefixtures("small_model"),  # compiles the kernels, outside the timeout
]


def run_on_two_ranks(*command):
    return subprocess.run(
        [MPIEXEC, "-n", "2", *map(str, command)], capture_output=True, text=True, timeout=200
    )


def test_gradient_averaged_over_ranks_matches_single_process():
    result = run_on_two_ranks(*MPI_PROGRAM, "gradient")
    assert result.returncode == 0, result.stderr
    assert 0 < float(result.stdout) < 1e-6


def test_failure_of_one_rank_ends_job_which_resumes_to_same_bytes(examples, tmp_path):
    arguments = ["train", *SMALL_FLAGS, "--data", examples / "songs", "--max-updates", 60, "--json"]
    uninterrupted = run_on_two_ranks(*CLI_COMMAND, *arguments, "-o", tmp_path / "uninterrupted")
    assert json.loads(uninterrupted.stdout)["updates"] == 60, uninterrupted.stderr
    for mode in "kill", "error":
        failed = run_on_two_ranks(*MPI_PROGRAM, mode, *arguments, "-o", tmp_path / mode)
        assert failed.returncode != 0
        assert Checkpoint.load(tmp_path / f"{mode}.resume").curve[-1].update == 20
    resumed = run_on_two_ranks(*CLI_COMMAND, *arguments, "-o", tmp_path / "kill", "--resume")
    assert resumed.returncode == 0, resumed.stderr
    assert (tmp_path / "kill").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
