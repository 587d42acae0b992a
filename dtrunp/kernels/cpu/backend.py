"""The CPU backend, which owns packed weights and working space, and calls the parallel kernels."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numba
import numpy as np

from ...arrays import Array
from ...errors import InputError, require_range
from ..backend import (
    FULL_SLICE,
    Backend,
    Matrix,
    RecurrenceParameters,
    SequencePacking,
    SoftmaxInputs,
    compute_dropout_threshold,
)
from ..cells import GATE_SLOT_COUNT
from ..sparse import SparseMatrix
from . import gemm, rows
from .packing import (
    BLOCK_COLUMNS,
    ROW_PADDING,
    SCRATCH_SIZE,
    count_words,
    get_word_size,
    pack_matrix,
    pack_transposed_matrix,
)
from .partition import count_blocks
from .recurrence import get_recurrence_kernels
from .recurrence_schedule import MAX_BAND_SIZE, schedule_calls
from .simd import CACHE_LINE_BYTES, HAS_BF16, VECTOR_BYTES
from .tile import VECTORS_PER_PANEL


class _PackedWeight(NamedTuple):
    """An entry of the cache of packed weights, whose key is `id(weight)`."""

    panels: Matrix
    weight: Matrix  # held so that no other array can take its id


class CpuBackend(Backend):
    """Runs the network on the host processor. Its matrices are NumPy arrays.

    Attributes:
        thread_count: The number of parts into which each kernel divides its work.
    """

    max_working_set_bytes = 56e6

    def __init__(self, precision: str = "fp32", threads: int | None = None) -> None:
        """Create a backend.

        Args:
            precision: "fp32"; "bf16", which rounds the operands of matrix products; or "fp64",
                which is for checking gradients.
            threads: The number of threads, by default all of Numba's.

        Raises:
            InputError: If `threads` is out of range, or the processor lacks bf16.
        """
        super().__init__()
        require_range("threads", threads, 1, numba.config.NUMBA_NUM_THREADS)
        if precision == "bf16" and not HAS_BF16:
            raise InputError(
                "`precision` bf16 requires AVX-512 BF16, which this processor lacks; use fp32"
            )
        self.precision = precision
        self.dtype = np.float64 if precision == "fp64" else np.float32
        self.set_thread_count(threads or numba.config.NUMBA_NUM_THREADS)
        self._use_bf16 = precision == "bf16"
        self._panel_width = VECTORS_PER_PANEL * VECTOR_BYTES // np.dtype(self.dtype).itemsize
        self._empty_matrix = self.allocate_zeros(0, 0)
        self._packed_weights: dict[int, _PackedWeight] = {}

    def set_thread_count(self, count: int) -> None:
        """Use `count` threads. This also sets Numba's thread count for the calling thread."""
        self.thread_count = count
        numba.set_num_threads(count)

    @property
    def _scratch(self) -> Matrix:
        """A row for each thread, in which it stages the left operand of a product."""
        return self.get_buffer("scratch", self.thread_count, SCRATCH_SIZE)

    def allocate_zeros(self, row_count: int, width: int) -> Matrix:
        """Return a new matrix of zeros that starts on a cache line."""
        byte_count = row_count * width * np.dtype(self.dtype).itemsize
        memory = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE_BYTES
        return memory[start : start + byte_count].view(self.dtype).reshape(row_count, width)

    def upload_matrix(self, out: Matrix, host_array: Array) -> None:
        out[...] = host_array

    def download_matrix(self, matrix: Matrix) -> Array:
        return np.asarray(matrix)

    def invalidate_weight_cache(self) -> None:
        self._packed_weights.clear()

    def _get_panel_buffer(self, name: Hashable, inner_size: int, width: int) -> Matrix:
        """Return working space for an (`inner_size`, `width`) matrix, packed one panel to a row.

        A panel is `_panel_width` adjacent columns, stored contiguously for the product kernels.
        Calls with the same `name` share memory.
        """
        panel_size = count_words(inner_size, self._use_bf16) * self._panel_width + ROW_PADDING
        return self.get_buffer(name, count_blocks(width, self._panel_width), panel_size)

    def get_packed_weight(self, weight: Matrix) -> Matrix:
        """Return `weight` packed into panels, which are cached until `invalidate_weight_cache`.

        Each row of the result is one panel: `_panel_width` adjacent columns of `weight`, in the
        layout that the product kernels read.
        """
        key = id(weight)
        if key not in self._packed_weights:
            inner_size, width = weight.shape
            buffer_name = "weight", len(self._packed_weights)
            panels = self._get_panel_buffer(buffer_name, inner_size, width)
            pack_matrix(self.thread_count, panels, weight, width, self._use_bf16)
            self._packed_weights[key] = _PackedWeight(panels, weight)
        return self._packed_weights[key].panels

    def _pack_transposed_weight(self, weight: Matrix, columns: slice = FULL_SLICE) -> Matrix:
        """Return `weight[:, columns].T` packed into panels (contiguous groups of columns).

        The next call overwrites the result: backward passes use each weight once, so they share one
        buffer.
        """
        start, stop, _ = columns.indices(weight.shape[1])
        panels = self._get_panel_buffer("transposed", stop - start, len(weight))
        pack_transposed_matrix(
            self.thread_count, panels, weight, start, stop, self._scratch, self._use_bf16
        )
        return panels

    def dense_forward(
        self, out: Matrix, x: Matrix, weight: Matrix, bias: Matrix, columns: slice = FULL_SLICE
    ) -> None:
        """Set at least `columns` of `out` to `x @ weight + bias`."""
        inner_size, width = weight.shape
        column_start, column_stop, _ = columns.indices(width)
        gemm.multiply_matrices(
            self.thread_count,
            out,
            x,
            0,  # a_column
            inner_size,
            self.get_packed_weight(weight),
            column_start,
            column_stop,
            gemm.ADD_BIAS,
            bias,
            self._scratch,
            self._use_bf16,
        )

    def compute_input_gradient(
        self, dx: Matrix, dout: Matrix, weight: Matrix, columns: slice = FULL_SLICE
    ) -> None:
        """Set `dx = dout[:, columns] @ weight[:, columns].T`."""
        input_size, width = weight.shape
        inner_start, inner_stop, _ = columns.indices(width)
        gemm.multiply_matrices(
            self.thread_count,
            dx,
            dout,
            inner_start,
            inner_stop - inner_start,
            self._pack_transposed_weight(weight, columns),
            0,  # column_start
            input_size,
            gemm.ADD_NOTHING,
            dx,  # bias, unused
            self._scratch,
            self._use_bf16,
        )

    def compute_weight_gradient(
        self,
        dweight: Matrix,
        dbias: Matrix | None,
        x: Matrix,
        dout: Matrix,
        column_offset: int = 0,
        accumulate: bool = False,
        columns: slice = FULL_SLICE,
    ) -> None:
        """Set or add to `columns` of `dweight = x.T @ d`, and of `dbias`, the column sums of `d`.

        `d` is `dout[:, column_offset:]`.
        """
        if len(x) == 0:
            if not accumulate:
                dweight[:, columns] = 0
            return
        input_size, width = dweight.shape
        packed_x = self._get_panel_buffer("packed_input", len(x), input_size)
        pack_matrix(self.thread_count, packed_x, x, input_size, self._use_bf16)
        block_rows = gemm.GRADIENT_BLOCK_WORDS * get_word_size(self._use_bf16)
        block_columns = self.thread_count * BLOCK_COLUMNS
        dout_panels = self._get_panel_buffer("packed_dout", block_rows, block_columns)
        column_start, column_stop, _ = columns.indices(width)
        has_bias = dbias is not None
        gemm.multiply_transposed(
            self.thread_count,
            dweight,
            column_start,
            column_stop,
            dbias if has_bias else dweight,  # unused without a bias
            has_bias,
            accumulate,
            packed_x,
            dout,
            column_offset,
            dout_panels,
            self._use_bf16,
        )

    def multiply_sparse(
        self, out: Matrix, table: Matrix, sparse: SparseMatrix, accumulate: bool = False
    ) -> None:
        """Set `out = sparse @ table`, or add to it if `accumulate`, in the columns both have."""
        rows.multiply_sparse(self.thread_count, out, table, *sparse.arrays, accumulate)

    def _get_common_recurrence_arguments(
        self, layer: RecurrenceParameters, packing: SequencePacking
    ) -> tuple[Any, ...]:
        """Return the arguments with which both the forward and the backward kernel end.

        `band_buffer` has a row for each sequence that a thread processes at once. It holds the
        state's product in the forward kernel, and the state's gradient in the backward kernel.
        """
        band_width = GATE_SLOT_COUNT * len(layer.weight) + ROW_PADDING
        band_buffer = self.get_buffer("band", self.thread_count * MAX_BAND_SIZE, band_width)
        return (
            packing.step_offsets,
            packing.row_flags,
            layer.clock_table,
            layer.is_linear,
            band_buffer,
            self._scratch,
            self._use_bf16,
        )

    def recurrence_forward(
        self,
        y: Matrix,
        gates: Matrix,
        previous_state: Matrix,
        state: Matrix | None,
        layer: RecurrenceParameters,
        packing: SequencePacking,
    ) -> None:
        """Run `layer` over the packed sequences, from `state` or, if that is None, from zero.

        Writes each row's output to `y` and its starting state to `previous_state`. `gates` arrives
        holding the input's product, and leaves holding what the cell saves for the backward pass.
        `state` is replaced by each sequence's final state.
        """
        kernel = get_recurrence_kernels(layer.cell).forward
        if state is None:
            state = self._empty_matrix
        panels = self.get_packed_weight(layer.weight)
        common = self._get_common_recurrence_arguments(layer, packing)
        for call in schedule_calls(packing.step_offsets, self.thread_count, panels.nbytes):
            kernel(self.thread_count, *call, y, gates, previous_state, state, panels, *common)

    def recurrence_backward(
        self,
        gates: Matrix,
        dy: Matrix,
        previous_state: Matrix,
        is_state_carried: bool,
        layer: RecurrenceParameters,
        packing: SequencePacking,
    ) -> None:
        """Backpropagate `dy` through time, replacing `gates` with the gate slots' gradients.

        `gates` and `previous_state` are as `recurrence_forward` left them, and `is_state_carried`
        tells whether it was given a `state`.
        """
        kernel = get_recurrence_kernels(layer.cell).backward
        panels = self._pack_transposed_weight(layer.weight)
        common = self._get_common_recurrence_arguments(layer, packing)
        operands = dy, gates, previous_state, is_state_carried, panels
        calls = schedule_calls(packing.step_offsets, self.thread_count, panels.nbytes)
        for call in reversed(calls):
            kernel(self.thread_count, *call, *operands, *common)

    def _apply_elementwise(
        self, operation: int, x: Matrix, y: Matrix, seed: int = 0, dropout_rate: float = 0
    ) -> None:
        """Apply `operation` (`rows.TANH`, `TANH_BACKWARD` or `DROPOUT`) to `x` in place.

        Only `TANH_BACKWARD` reads `y`, the forward pass's output. Only `DROPOUT` uses `seed` and
        `dropout_rate`.
        """
        threshold = compute_dropout_threshold(dropout_rate)
        scale = self.dtype(1 / (1 - dropout_rate))
        rows.apply_elementwise(
            self.thread_count, operation, x.reshape(1, -1), y.reshape(1, -1), seed, threshold, scale
        )

    def tanh_forward(self, x: Matrix) -> None:
        self._apply_elementwise(rows.TANH, x, x)

    def tanh_backward(self, dy: Matrix, y: Matrix) -> None:
        self._apply_elementwise(rows.TANH_BACKWARD, dy, y)

    def apply_dropout(self, x: Matrix, seed: int, rate: float) -> None:
        self._apply_elementwise(rows.DROPOUT, x, x, seed, rate)

    def compute_softmax_loss(
        self, outputs: Matrix, losses: Matrix, inputs: SoftmaxInputs, gradient_scale: float
    ) -> None:
        """Write each row's negative log likelihood, in nats, to the (N, 1) `losses`.

        `outputs` is replaced by `gradient_scale` times the loss's gradient or, if `gradient_scale`
        is 0, by the tokens' probabilities.
        """
        scale = float(gradient_scale)  # an int would compile the kernel again
        rows.compute_softmax_loss(self.thread_count, outputs, losses, *inputs, scale)

    def apply_adam_update(self, arrays: tuple[Matrix, ...], coefficients: Array) -> Matrix:
        """Take one Adam step, and return numbers that sum to the gradient's squared norm.

        `arrays` is (values, gradient, mean, mean square, average of the values), each (1, P). All
        but the gradient are updated in place. `coefficients` holds `AdamCoefficients`' fields.
        """
        _, gradient, *_ = arrays
        shard_sums = self.get_buffer("norm", 1, rows.NORM_SHARD_COUNT)
        rows.sum_squares(self.thread_count, shard_sums, gradient)
        coefficients = coefficients.astype(self.dtype)
        rows.apply_adam_update(self.thread_count, *arrays, coefficients, shard_sums.sum())
        self.invalidate_weight_cache()
        return shard_sums
