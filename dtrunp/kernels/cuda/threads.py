"""The only import of numba.cuda, and the block size that the GPU kernels share."""

import numba
from numba import cuda

__all__ = ["SIMULATED", "THREADS_PER_BLOCK", "cuda"]

# Whether NUMBA_ENABLE_CUDASIM selects Numba's simulator instead of a GPU.
SIMULATED = bool(numba.config.ENABLE_CUDASIM)
# A power of two. The simulator runs each GPU thread as a Python thread, so its blocks are small.
THREADS_PER_BLOCK = 16 if SIMULATED else 256
