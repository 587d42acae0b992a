"""The GPU backend: large matrix products go to cuBLAS, and the rest to this package's kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...arrays import Array
from ...errors import InputError
from ..backend import (
    FULL_SLICE,
    Backend,
    Matrix,
    RecurrenceParameters,
    SequencePacking,
    SoftmaxInputs,
    compute_dropout_threshold,
)
from ..cells import Cell
from ..sparse import SparseMatrix
from . import recurrence, rows
from .build import Kernel
from .threads import SIMULATED, THREADS_PER_BLOCK

# A sparse row with more entries than this is summed by several threads for each column.
_MAX_UNSHARED_ROW_LENGTH = 64
_SHARED_ROW_COLUMNS_PER_BLOCK = max(THREADS_PER_BLOCK // 16, 4)
_MAX_BLOCKS_PER_MULTIPROCESSOR = 8
_COUNTERS_PER_CACHE_LINE = 32

_MIN_UNITS_PER_BLOCK = 8
# (bands, maximum units per block), in order of preference. A batch of 32 fills four bands.
_RECURRENCE_GRID_OPTIONS = ((4, min(16, THREADS_PER_BLOCK)), (1, THREADS_PER_BLOCK))


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _open_device(precision: str, local_rank: int | None) -> Any:
    """Return the simulator or a real GPU. Only the latter needs CuPy to be installed."""
    if SIMULATED:
        from .simulator import SimulatedDevice

        return SimulatedDevice()
    from .device import Device

    return Device(precision, local_rank)


class CudaBackend(Backend):
    """`Backend`, whose methods are documented there, on one GPU.

    Args:
        precision: "fp32" or "bf16", for cuBLAS's products. Storage is always float32.
        device: An object with `device.Device`'s interface; by default one is opened.
        local_rank: Selects the GPU to open; None selects the current one.
    """

    def __init__(
        self, precision: str = "fp32", device: Any = None, local_rank: int | None = None
    ) -> None:
        super().__init__()
        self.precision = precision
        self._device = device or _open_device(precision, local_rank)
        self._max_resident_blocks = (
            _MAX_BLOCKS_PER_MULTIPROCESSOR * self._device.multiprocessor_count
        )
        # Each band of the recurrence kernels has a counter, alone on its cache line.
        self._barrier_counters = self._device.allocate_zeros(
            self._max_resident_blocks, _COUNTERS_PER_CACHE_LINE, np.int32
        )
        self._ones = self.allocate_zeros(1, 1)[:, :0]  # empty until `_get_ones` grows it

    def allocate_zeros(self, row_count: int, width: int) -> Matrix:
        return self._device.allocate_zeros(row_count, width)

    def upload_matrix(self, out: Matrix, host_array: Array) -> None:
        self._device.upload_matrix(out, host_array)

    def download_matrix(self, matrix: Matrix) -> Array:
        return np.asarray(self._device.download_matrix(matrix))

    def _launch_elementwise(
        self, operation: int, x: Matrix, y: Matrix, seed: int = 0, dropout_rate: float = 0
    ) -> None:
        """Apply one of `rows.apply_elementwise`'s operations to `x` in place.

        `y` is the bias for `BROADCAST_ROW`, the forward pass's output for `TANH_BACKWARD`, and
        otherwise `x` again. Only `DROPOUT` uses `seed` and `dropout_rate`.
        """
        threshold = compute_dropout_threshold(dropout_rate)
        scale = 1 / (1 - dropout_rate)
        arguments = operation, x, y, seed, threshold, scale
        grid = len(x), 1
        self._device.launch_kernel(rows.apply_elementwise, grid, THREADS_PER_BLOCK, *arguments)

    def dense_forward(
        self, out: Matrix, x: Matrix, weight: Matrix, bias: Matrix, columns: slice = FULL_SLICE
    ) -> None:
        """Set `columns` of `out` to `x @ weight + bias`: write the bias, then add the product."""
        self._launch_elementwise(rows.BROADCAST_ROW, out, bias)
        out = out[:, : weight.shape[1]]
        self._device.multiply_matrices(out[:, columns], x, weight[:, columns], accumulate=True)

    def compute_input_gradient(
        self, dx: Matrix, dout: Matrix, weight: Matrix, columns: slice = FULL_SLICE
    ) -> None:
        """Set `dx = dout[:, :W] @ weight.T`, summing over just the (K, W) weight's `columns`."""
        dout = dout[:, : weight.shape[1]]
        self._device.multiply_matrices(
            dx, dout[:, columns], weight[:, columns], transpose_right=True
        )

    def _get_ones(self, length: int) -> Matrix:
        """Return a (1, length) row of ones, whose product with a matrix sums its rows."""
        if self._ones.size < length:
            self._ones = self.copy_to_device(np.ones((1, 2 * length)))
        return self._ones[:, :length]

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
        """Set `columns` of the (K, W) `dweight` to `x[:, :K].T @ d`, or add if `accumulate`.

        `d` is the W columns of `dout` from `column_offset` on. `dbias`, if given, likewise receives
        the column sums of `d`.
        """
        input_size, output_size = dweight.shape
        dout = dout[:, column_offset : column_offset + output_size][:, columns]
        dweight = dweight[:, columns]
        if not len(x):
            if not accumulate:
                dweight.fill(0)
            return
        self._device.multiply_matrices(
            dweight, x[:, :input_size], dout, transpose_left=True, accumulate=accumulate
        )
        if dbias is not None:
            ones = self._get_ones(len(x))
            self._device.multiply_matrices(dbias[:, columns], ones, dout, accumulate=accumulate)

    def multiply_sparse(
        self, out: Matrix, table: Matrix, sparse: SparseMatrix, accumulate: bool = False
    ) -> None:
        """Set `out = sparse @ table`, or add to it if `accumulate`, in the columns both have.

        If `sparse` has long rows, a block takes fewer columns, so that several threads sum each.
        """
        has_long_rows = sparse.max_row_length > _MAX_UNSHARED_ROW_LENGTH
        columns_per_block = _SHARED_ROW_COLUMNS_PER_BLOCK if has_long_rows else THREADS_PER_BLOCK
        column_count = min(out.shape[1], table.shape[1])
        grid = len(sparse.row_spans), _divide_rounding_up(column_count, columns_per_block)
        arguments = out, table, *sparse.arrays, accumulate, columns_per_block
        self._device.launch_kernel(rows.multiply_sparse, grid, THREADS_PER_BLOCK, *arguments)

    def _choose_units_per_block(self, unit_count: int) -> int:
        """Return how many of a recurrent layer's `unit_count` units each thread block computes.

        It is the smallest allowed power of two that gives each block a multiprocessor to itself,
        with four bands if possible and otherwise one. A band is a set of blocks that covers all
        units. Raises `InputError` if even one band does not fit.
        """
        for band_count, max_units_per_block in _RECURRENCE_GRID_OPTIONS:
            units_per_block = _MIN_UNITS_PER_BLOCK
            while units_per_block <= max_units_per_block:
                block_count = band_count * _divide_rounding_up(unit_count, units_per_block)
                if block_count <= self._device.multiprocessor_count:
                    return units_per_block
                units_per_block *= 2
        raise InputError(f"`units` {unit_count} is too large for this GPU")

    def _launch_recurrence(
        self,
        build_kernel: Callable[[Cell, int, int], Kernel],
        leading_arguments: tuple[Any, ...],
        layer: RecurrenceParameters,
        packing: SequencePacking,
    ) -> None:
        """Launch a kernel of `recurrence.py`, with as many bands as are useful and fit at once.

        `leading_arguments` are those before `weight`, where the two kernels differ.

        A band is a set of blocks that covers all units, and a tile is a group of sequences that a
        band processes at once.
        """
        unit_count = len(layer.weight)
        units_per_block = self._choose_units_per_block(unit_count)
        kernel = build_kernel(layer.cell, unit_count, units_per_block)
        arguments = (
            *leading_arguments,
            layer.weight,
            packing.step_offsets,
            packing.row_flags,
            layer.clock_table,
            layer.is_linear,
            self._barrier_counters,
        )
        blocks_per_band = _divide_rounding_up(unit_count, units_per_block)
        sequence_count = int(packing.step_offsets[1])
        tile_height = recurrence.compute_tile_height(units_per_block)
        tile_count = _divide_rounding_up(sequence_count, tile_height)
        resident_blocks = self._device.count_resident_blocks(kernel, THREADS_PER_BLOCK, *arguments)
        band_count = min(tile_count, resident_blocks // blocks_per_band)
        self._barrier_counters.fill(0)
        grid = blocks_per_band, band_count
        self._device.launch_kernel(kernel, grid, THREADS_PER_BLOCK, *arguments, cooperative=True)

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
        is_state_carried = state is not None
        if state is None:
            state = previous_state  # never accessed, but the kernel's signature needs an array
        arguments = y, gates, previous_state, state, is_state_carried
        self._launch_recurrence(recurrence.build_forward_kernel, arguments, layer, packing)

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
        sequence_count = int(packing.step_offsets[1])
        dstate = self.get_buffer("dstate", sequence_count, previous_state.shape[1])
        arguments = dy, gates, previous_state, dstate, is_state_carried
        self._launch_recurrence(recurrence.build_backward_kernel, arguments, layer, packing)

    def tanh_forward(self, x: Matrix) -> None:
        self._launch_elementwise(rows.TANH_FORWARD, x, x)

    def tanh_backward(self, dy: Matrix, y: Matrix) -> None:
        self._launch_elementwise(rows.TANH_BACKWARD, dy, y)

    def apply_dropout(self, x: Matrix, seed: int, rate: float) -> None:
        self._launch_elementwise(rows.DROPOUT, x, x, seed, rate)

    def compute_softmax_loss(
        self, outputs: Matrix, losses: Matrix, inputs: SoftmaxInputs, gradient_scale: float
    ) -> None:
        """Write each row's negative log likelihood, in nats, to the (N, 1) `losses`.

        `outputs` is replaced by `gradient_scale` times the loss's gradient or, if `gradient_scale`
        is 0, by the tokens' probabilities.
        """
        arguments = outputs, losses, *inputs, float(gradient_scale)
        grid = len(outputs), 1
        self._device.launch_kernel(
            rows.compute_softmax_loss, grid, rows.SOFTMAX_THREADS_PER_BLOCK, *arguments
        )

    def apply_adam_update(self, arrays: tuple[Matrix, ...], coefficients: Array) -> Matrix:
        """Take one Adam step, and return numbers that sum to the gradient's squared norm.

        `arrays` is (values, gradient, mean, mean square, average of the values), each (1, P). All
        but the gradient are updated in place. `coefficients` holds `AdamCoefficients`' fields.
        """
        _, gradient, *_ = arrays
        partial_norms = self.get_buffer("partial norms", 1, rows.NORM_SHARD_COUNT)
        norm_grid = rows.NORM_SHARD_COUNT, 1
        self._device.launch_kernel(
            rows.sum_squares, norm_grid, THREADS_PER_BLOCK, partial_norms, gradient
        )
        arguments = *arrays, coefficients.astype(np.float32), partial_norms
        grid = self._max_resident_blocks, 1
        self._device.launch_kernel(rows.apply_adam_update, grid, THREADS_PER_BLOCK, *arguments)
        return partial_norms
