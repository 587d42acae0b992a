"""Time the averaging of a gradient over MPI ranks.

mpiexec -n 2 python -m tests.bench.all_reduce
"""

import time
from statistics import median

import numpy as np

from dtrunp.network.architecture import create_default_architecture, create_paper_architecture
from dtrunp.network.network import Network
from dtrunp.training.ranks import open_communicator

_REPETITION_COUNT = 50  # fixed, because every rank must make the same number of calls


def main() -> None:
    communicator = open_communicator()
    architectures = {"default": create_default_architecture(), "paper": create_paper_architecture()}
    for name, architecture in architectures.items():
        gradient = np.ones(Network(architecture).arena.size, np.float32)
        durations = []
        for _ in range(_REPETITION_COUNT):
            start_time = time.perf_counter()
            communicator.average_in_place(gradient)
            durations.append(time.perf_counter() - start_time)
        if communicator.is_root:
            print(f"{name}: {gradient.nbytes / 1e6:.1f} MB in {1e3 * median(durations):.2f} ms")


if __name__ == "__main__":
    main()
