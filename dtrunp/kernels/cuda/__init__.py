"""The GPU backend: numba.cuda kernels around the same scalar maths as the CPU backend uses."""
