"""A substitute for `device.Device` that runs on Numba's simulator (NUMBA_ENABLE_CUDASIM=1)."""

from typing import Any

import numpy as np

from ...arrays import Array
from .build import Kernel
from .threads import cuda


class SimulatedDevice:
    """`device.Device`'s interface, which is documented there, on NumPy arrays."""

    # The simulator runs blocks one after another, so they cannot wait for each other. With one
    # multiprocessor, the backend gives all of a layer's units to a single block.
    multiprocessor_count = 1

    def allocate_zeros(self, row_count: int, column_count: int, dtype: Any = np.float32) -> Array:
        return np.zeros((row_count, column_count), dtype)

    def upload_matrix(self, out: Array, host_array: Array) -> None:
        out[...] = host_array

    def download_matrix(self, matrix: Array) -> Array:
        return matrix

    def multiply_matrices(
        self,
        out: Array,
        left: Array,
        right: Array,
        *,
        transpose_left: bool = False,
        transpose_right: bool = False,
        accumulate: bool = False,
    ) -> None:
        product = (left.T if transpose_left else left) @ (right.T if transpose_right else right)
        out[...] = product + (out if accumulate else 0)

    def count_resident_blocks(self, kernel: Kernel, thread_count: int, *arguments: Any) -> int:
        """Return a fixed stand-in for the number of thread blocks that can run at once."""
        return 2  # two bands of one block each, which is safe because bands are independent

    def launch_kernel(
        self,
        kernel: Kernel,
        grid: tuple[int, int],
        thread_count: int,
        *arguments: Any,
        cooperative: bool = False,
    ) -> None:
        """Simulate `kernel` on a `grid` of blocks of `thread_count` threads, until it finishes.

        `cooperative` is ignored.
        """
        # The simulator copies each unwrapped array, so one that is passed twice would not alias.
        wrap_array = cuda.devicearray.FakeCUDAArray
        wrapped_arguments = [
            wrap_array(argument) if isinstance(argument, np.ndarray) else argument
            for argument in arguments
        ]
        cuda.jit(kernel)[grid, thread_count](*wrapped_arguments)
