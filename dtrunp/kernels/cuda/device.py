"""A real GPU: CuPy for memory and cuBLAS, and the driver API for launching Numba's kernels.

Numba's launcher is bypassed because it costs more per call than most of these kernels take to run.
All work is queued on the default stream.
"""

import struct
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver
from cupy_backends.cuda.libs import cublas

from ...arrays import Array
from ...errors import InputError
from ..backend import Matrix
from .build import Kernel, compile_to_cubin

_MAX_PARAMETER_WORDS = 128
_WORD_BYTES = 8
_FLOAT32_BYTES = 4
_STAGING_ALIGNMENT = 256  # bytes
_INITIAL_STAGING_BYTES = 8 << 20
_MIN_BF16_CAPABILITY = (8, 0)
_DEFAULT_STREAM = 0
_DYNAMIC_SHARED_BYTES = 0  # the kernels declare their shared memory statically

# cuBLAS takes its scalar factors by address.
_ONE = np.ones(1, np.float32)
_ZERO = np.zeros(1, np.float32)
_ONE_ADDRESS = _ONE.ctypes.data
_ZERO_ADDRESS = _ZERO.ctypes.data


def _check_driver_result(result: tuple[Any, ...]) -> Any:
    """Return the value in a driver call's (status, value), or raise `InputError` if it failed."""
    status = result[0]
    if status != driver.CUresult.CUDA_SUCCESS:
        raise InputError(f"the GPU driver reported {status.name}")
    return result[-1]


def _describe_operand(matrix: Matrix) -> tuple[int, int, int]:
    """Return the address, data type and leading dimension that cuBLAS takes for a matrix."""
    leading_dimension = max(matrix.strides[0] // _FLOAT32_BYTES, matrix.shape[1])
    return matrix.data.ptr, cupy.cuda.runtime.CUDA_R_32F, leading_dimension


def _describe_array(array: Any, device_address: int) -> tuple[int, ...]:
    """Return the kernel parameters for an array whose data is at `device_address`.

    Numba's layout starts with two pointers (meminfo and parent), which kernels do not use.
    """
    return 0, 0, array.size, array.itemsize, device_address, *array.shape, *array.strides


class Device:
    """One GPU's memory, matrix products and kernel launches.

    Args:
        precision: "fp32", or "bf16" to let cuBLAS round its operands to bf16.
        local_rank: Selects a visible GPU, round-robin; None selects the current one.

    Attributes:
        multiprocessor_count: Number of streaming multiprocessors.
    """

    def __init__(self, precision: str, local_rank: int | None) -> None:
        """Make the GPU current, and allocate the buffers that hold kernel arguments.

        `local_rank` selects a visible GPU, round-robin; None selects the current one. Raises
        `InputError` if there is no usable GPU, or if it does not support `precision`.
        """
        try:
            device_id = None
            if local_rank is not None:
                device_id = local_rank % cupy.cuda.runtime.getDeviceCount()
            self._gpu = cupy.cuda.Device(device_id)
            self._gpu.use()
            self._gpu.synchronize()
        except RuntimeError as error:
            raise InputError(
                f"`device` cuda found no usable NVIDIA GPU and driver ({error})"
            ) from error
        self.multiprocessor_count = int(self._gpu.attributes["MultiProcessorCount"])
        major, minor = divmod(int(self._gpu.compute_capability), 10)
        self._capability = major, minor
        self._compute_type = cublas.CUBLAS_COMPUTE_32F
        if precision == "bf16":
            if self._capability < _MIN_BF16_CAPABILITY:
                raise InputError(
                    f"`precision` bf16 requires compute capability 8.0, and this GPU has "
                    f"{major}.{minor}; use fp32"
                )
            self._compute_type = cublas.CUBLAS_COMPUTE_32F_FAST_16BF
        self._loaded_functions: dict[Kernel, Any] = {}
        # The driver takes an array of pointers, one to each parameter's value.
        self._parameter_words = np.zeros(_MAX_PARAMETER_WORDS, np.int64)
        word_offsets = _WORD_BYTES * np.arange(_MAX_PARAMETER_WORDS)
        self._parameter_pointers = self._parameter_words.ctypes.data + word_offsets
        self._allocate_staging_buffers(_INITIAL_STAGING_BYTES)

    def _allocate_staging_buffers(self, byte_count: int) -> None:
        """Replace the two buffers through which kernels receive NumPy arrays.

        An array is copied into the host buffer, and from there to the same offset in the device
        buffer. The host buffer is pinned, so that the second copy is asynchronous.
        """
        self._gpu.synchronize()  # queued kernels may still read the old buffers
        pinned_memory = cupy.cuda.alloc_pinned_memory(byte_count)
        self._host_staging = np.frombuffer(pinned_memory, np.uint8, byte_count)
        self._device_staging = cupy.empty(byte_count, np.uint8)
        self._staged_bytes = 0

    def allocate_zeros(self, row_count: int, column_count: int, dtype: Any = np.float32) -> Matrix:
        return cupy.zeros((row_count, column_count), dtype)

    def upload_matrix(self, out: Matrix, host_array: Array) -> None:
        out.set(np.ascontiguousarray(host_array, out.dtype))

    def download_matrix(self, matrix: Matrix) -> Array:
        """Wait for all queued work, and return a NumPy copy of `matrix`."""
        host_array: Array = matrix.get()
        self._staged_bytes = 0  # no kernel is left that could read the staged arrays
        return host_array

    def multiply_matrices(
        self,
        out: Matrix,
        left: Matrix,
        right: Matrix,
        *,
        transpose_left: bool = False,
        transpose_right: bool = False,
        accumulate: bool = False,
    ) -> None:
        """Write left @ right to `out`, or add it if `accumulate`, after any transposition.

        cuBLAS is column-major, so it is asked for out.T = right.T @ left.T.
        """
        row_count, column_count = out.shape
        inner_size = left.shape[0] if transpose_left else left.shape[1]
        cublas.gemmEx(
            self._gpu.cublas_handle,
            int(transpose_right),
            int(transpose_left),
            column_count,
            row_count,
            inner_size,
            _ONE_ADDRESS,  # alpha, the factor on the product
            *_describe_operand(right),
            *_describe_operand(left),
            _ONE_ADDRESS if accumulate else _ZERO_ADDRESS,  # beta, the factor on the old `out`
            *_describe_operand(out),
            self._compute_type,
            cublas.CUBLAS_GEMM_DEFAULT,
        )

    def _load_function(self, kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
        """Return the driver's handle for `kernel`, compiling and loading it on first use."""
        if kernel not in self._loaded_functions:
            cubin = compile_to_cubin(kernel, arguments, self._capability)
            module = _check_driver_result(driver.cuModuleLoadData(cubin.code))
            self._loaded_functions[kernel] = _check_driver_result(
                driver.cuModuleGetFunction(module, cubin.entry_name.encode())
            )
        return self._loaded_functions[kernel]

    def count_resident_blocks(self, kernel: Kernel, thread_count: int, *arguments: Any) -> int:
        """Return how many blocks of `kernel`, of `thread_count` threads each, can run at once."""
        result = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
            self._load_function(kernel, arguments), thread_count, _DYNAMIC_SHARED_BYTES
        )
        return self.multiprocessor_count * int(_check_driver_result(result))

    def _stage_host_array(self, array: Array) -> tuple[int, ...]:
        """Append `array` to the host staging buffer, and return its kernel parameters.

        Those point to the same offset in the device staging buffer. The caller must check that
        `array` fits, and queue the copy to the device.
        """
        staged_array = np.ndarray(array.shape, array.dtype, self._host_staging, self._staged_bytes)
        staged_array[...] = array
        device_address = self._device_staging.data.ptr + self._staged_bytes
        self._staged_bytes += -(-array.nbytes // _STAGING_ALIGNMENT) * _STAGING_ALIGNMENT
        return _describe_array(staged_array, device_address)

    def _marshal_arguments(self, arguments: tuple[Any, ...]) -> None:
        """Encode a kernel's `arguments` in `_parameter_words`, the 64-bit values of the launch.

        A scalar takes one word, and an array takes the fields of Numba's array layout. NumPy arrays
        go through the staging buffers, which grow if needed, in one asynchronous copy to the
        device.
        """
        required_bytes = sum(
            argument.nbytes + _STAGING_ALIGNMENT
            for argument in arguments
            if type(argument) is np.ndarray
        )
        if self._staged_bytes + required_bytes > len(self._host_staging):
            self._allocate_staging_buffers(2 * max(len(self._host_staging), required_bytes))
        first_byte = self._staged_bytes
        words: list[int] = []
        for argument in arguments:
            if isinstance(argument, float):
                float32_bits = int.from_bytes(struct.pack("<f", argument), "little")
                words.append(float32_bits)
            elif isinstance(argument, int):
                words.append(argument)
            elif type(argument) is np.ndarray:
                words += self._stage_host_array(argument)
            else:
                words += _describe_array(argument, argument.data.ptr)
        self._parameter_words[: len(words)] = words
        if self._staged_bytes > first_byte:
            result = driver.cuMemcpyHtoDAsync(
                self._device_staging.data.ptr + first_byte,
                self._host_staging.ctypes.data + first_byte,
                self._staged_bytes - first_byte,
                _DEFAULT_STREAM,
            )
            _check_driver_result(result)

    def launch_kernel(
        self,
        kernel: Kernel,
        grid: tuple[int, int],
        thread_count: int,
        *arguments: Any,
        cooperative: bool = False,
    ) -> None:
        """Queue `kernel` on a `grid` of blocks, each of `thread_count` threads.

        `arguments` are ints, floats, device arrays, or NumPy arrays that the kernel only reads.
        A cooperative launch runs all blocks at once, so that they can wait for each other.
        """
        function = self._load_function(kernel, arguments)
        self._marshal_arguments(arguments)
        grid_shape = *grid, 1
        block_shape = thread_count, 1, 1
        launch_arguments = (
            function,
            *grid_shape,
            *block_shape,
            _DYNAMIC_SHARED_BYTES,
            _DEFAULT_STREAM,
            self._parameter_pointers.ctypes.data,
        )
        if cooperative:
            result = driver.cuLaunchCooperativeKernel(*launch_arguments)
        else:
            result = driver.cuLaunchKernel(*launch_arguments, 0)  # 0: no extra options
        _check_driver_result(result)
