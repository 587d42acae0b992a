"""Vectorised, multithreaded kernels for the host processor.

From the bottom up: `llvm_ir`, `vector_maths` and `simd` give Numba a vector type; `tile`, `packing`
and `gemm` multiply matrices; `rows` and `recurrence` do the rest of a layer's arithmetic. `backend`
calls them for whole batches, and `step_kernels` for one time step from inside another kernel.
"""
