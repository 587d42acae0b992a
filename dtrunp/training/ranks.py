"""Data-parallel training under `mpiexec`. Without it there is one rank, and nothing is sent."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ..arrays import Array
from ..errors import InputError

Value = TypeVar("Value")


class MpiCommunicator:
    """The collective operations that training needs. Every rank must make the same calls.

    Args:
        world: An mpi4py communicator, or None for a single process without MPI.

    Attributes:
        rank: This process's index. Rank 0 is the root, which writes files and reports progress.
        size: Number of processes.
    """

    def __init__(self, world: Any = None) -> None:
        self._world = world
        self.rank: int = world.rank if world else 0
        self.size: int = world.size if world else 1

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def all_gather(self, value: Value) -> list[Value]:
        """Return every rank's `value`, in rank order, on every rank."""
        return self._world.allgather(value) if self._world else [value]

    def broadcast_from_root(self, value: Value) -> Value:
        """Return the root's `value` on every rank."""
        return self._world.bcast(value) if self._world else value

    def average_in_place(self, values: Array) -> None:
        """Replace `values` by their mean over the ranks. This requires MPI."""
        from mpi4py import MPI

        self._world.Allreduce(MPI.IN_PLACE, values)
        values /= self.size

    def list_local_ranks(self) -> list[int]:
        """Return the ranks that run on this machine, including this one."""
        host_names = self.all_gather(platform.node())
        return [rank for rank, name in enumerate(host_names) if name == host_names[self.rank]]

    @contextmanager
    def abort_job_on_error(self) -> Iterator[None]:
        """If the block raises, abort the whole job when this process exits.

        The error is still reported first. The other ranks would otherwise wait for ever in their
        next collective operation.
        """
        try:
            yield
        except Exception:
            if self._world:
                from mpi4py.run import set_abort_status

                set_abort_status(1)
            raise


SINGLE_PROCESS = MpiCommunicator()


def _read_launched_rank_count() -> int:
    """Return the number of ranks in the launcher's environment variables, or 1 if there is none."""
    variable_names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]
    # Slurm's tasks are independent programs, unless it also set up PMI or PMIx for them.
    if "PMIX_RANK" in os.environ:
        variable_names.append("SLURM_STEP_NUM_TASKS")
    return max(int(os.environ.get(name, 1)) for name in variable_names)


def open_communicator() -> MpiCommunicator:
    """Return the communicator of this MPI job, or `SINGLE_PROCESS` without importing mpi4py."""
    rank_count = _read_launched_rank_count()
    if rank_count == 1:
        return SINGLE_PROCESS
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f'training on {rank_count} ranks requires an MPI library and pip install ".[mpi]"'
        ) from error
    if MPI.COMM_WORLD.size != rank_count:
        raise InputError(
            f"the launcher started {rank_count} ranks but mpi4py reports {MPI.COMM_WORLD.size}; "
            "they use different MPI libraries"
        )
    return MpiCommunicator(MPI.COMM_WORLD)
