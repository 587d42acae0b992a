"""Compilation and caching of kernels. No other package uses Numba's private API.

Other packages import `decorators`, `references` and `cache`. The decorators hand their work to one
of two compilers, which `mode` selects at import:

- `optimized` uses Numba's private API, through `pipelines`, `kernel_cache` and `tuple_reference`,
  to compile faster, to cache safely and to generate faster code.
- `stock` uses only `numba.njit` and `register_jitable`. It is slower. Its results are the same up
  to rounding: LLVM may fuse a multiplication and an addition in one mode and not in the other.
"""
