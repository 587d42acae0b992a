"""The operations that the network asks of a device. Layers do no array arithmetic themselves.

Throughout, `dv` is the gradient of the loss with respect to `v`, and has its shape.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .cells import Cell
from .sparse import SparseMatrix

Matrix = Any  # two-dimensional and contiguous, on the backend's device
FULL_SLICE = slice(None)

# The layout of `SequencePacking.row_flags`.
KEEP_STATE_FLAG = 1
CLOCK_ROW_SHIFT = 1

_BUFFER_HEADROOM_DIVISOR = 8  # a buffer is allocated an eighth larger than requested


class SequencePacking(NamedTuple):
    """How a batch of sequences is laid out in the N rows of a matrix.

    Rows are ordered by time step and, within a step, by sequence. Sequences are sorted longest
    first, so a step never has more rows than the one before.

    Attributes:
        step_offsets: (steps + 1,). Step t occupies rows `step_offsets[t]:step_offsets[t + 1]`.
        row_flags: (N,). A row with `KEEP_STATE_FLAG` continues from its sequence's state; one
            without starts a piece, from a zero state. `flags >> CLOCK_ROW_SHIFT` is the row of
            `RecurrenceParameters.clock_table` that applies.
    """

    step_offsets: Array
    row_flags: Array


class SoftmaxInputs(NamedTuple):
    """How each of N rows of network outputs becomes a distribution over V tokens.

    Output columns `:V` belong to the tokens, and later columns are shared. A token's logit is its
    own column, plus one shared column for each of K logit factors, plus its logit biases.

    Attributes:
        legal_ranges: (N, 2) the half-open range of token ids that each row may take.
        targets: (N,) the token id whose loss is computed.
        factor_map_indices: (N, K) the row of `class_maps` that each logit factor uses.
        bias_spans: (N, 2) each row's half-open range of entries in the three `bias_*` arrays.
        factor_columns: (K,) the output column of each logit factor's class 0.
        class_maps: (maps, V) the class of each token.
        bias_token_ids: The token to whose logit each bias is added.
        bias_columns: The output column that multiplies each bias, or -1 for a constant 1.
        bias_values: The size of each bias.
    """

    legal_ranges: Array
    targets: Array
    factor_map_indices: Array
    bias_spans: Array
    factor_columns: Array
    class_maps: Array
    bias_token_ids: Array
    bias_columns: Array
    bias_values: Array

    def select_rows(self, rows: Array | slice) -> "SoftmaxInputs":
        """Return the inputs of just these `rows`, sharing the arrays that are not per row."""
        return self._replace(
            legal_ranges=self.legal_ranges[rows],
            targets=self.targets[rows],
            factor_map_indices=self.factor_map_indices[rows],
            bias_spans=self.bias_spans[rows],
        )


@dataclass(frozen=True)
class RecurrenceParameters:
    """What the time loop needs to know about a recurrent layer of H units.

    Attributes:
        cell: The maths of one unit at one step.
        weight: (H, `cell.recurrent_blocks` * H), which multiplies the previous state.
        clock_table: (patterns, H), with 1 for the units that update and 0 for the others.
        is_linear: Whether the cell's candidates go without their activation.
    """

    cell: Cell
    weight: Matrix
    clock_table: Matrix
    is_linear: bool


class AdamCoefficients(NamedTuple):
    """The scalars of one Adam step. Backends take them as `np.array(coefficients)`.

    Attributes:
        step_size: The learning rate, times both bias corrections.
        mean_rate: 1 - beta1.
        square_rate: 1 - beta2.
        epsilon: Adam's epsilon, times the bias correction of the root mean square.
        decay_factor: The fraction of each value that remains after weight decay.
        max_gradient_norm: The norm to which a larger gradient is scaled down.
        averaging_rate: How far the running average moves to the new values; 0 skips averaging.
    """

    step_size: float
    mean_rate: float
    square_rate: float
    epsilon: float
    decay_factor: float
    max_gradient_norm: float
    averaging_rate: float


class Backend(ABC):
    """A device's memory and arithmetic.

    Methods take their outputs first. A `Matrix` lives on the device. Small index arrays are NumPy
    arrays, which the backend moves itself.

    Attributes:
        dtype: The type of every matrix's elements.
        precision: The arithmetic of matrix products, such as "fp32" or "bf16".
        max_working_set_bytes: About how much of the decoder's activations to hold at once.
    """

    dtype: type[np.floating[Any]] = np.float32
    precision: str
    max_working_set_bytes = math.inf

    def __init__(self) -> None:
        self._allocations: dict[Hashable, Matrix] = {}  # each is one long row
        self._buffers: dict[Hashable, Matrix] = {}  # the latest view of each allocation

    def get_buffer(self, name: Hashable, row_count: int, width: int) -> Matrix:
        """Return a matrix of working space, with stale contents.

        Calls with the same `name` share memory, which is reallocated only when it is too small.
        """
        buffer = self._buffers.get(name)
        if buffer is not None and buffer.shape == (row_count, width):
            return buffer
        size = row_count * width
        allocation = self._allocations.get(name)
        if allocation is None or allocation.size < size:
            # Drop every reference first, so that the old and new memory are not held together.
            self._allocations[name] = self._buffers[name] = allocation = buffer = None
            allocation = self.allocate_zeros(1, size + size // _BUFFER_HEADROOM_DIVISOR)
            self._allocations[name] = allocation
        self._buffers[name] = allocation[0, :size].reshape(row_count, width)
        return self._buffers[name]

    def copy_to_device(self, host_array: Array) -> Matrix:
        """Return a new matrix with the values of the two-dimensional `host_array`."""
        matrix = self.allocate_zeros(*host_array.shape)
        self.upload_matrix(matrix, host_array)
        return matrix

    def invalidate_weight_cache(self) -> None:  # noqa: B027
        """Discard whatever was derived from the weights. Call this after changing them."""

    @abstractmethod
    def allocate_zeros(self, row_count: int, width: int) -> Matrix:
        """Return a new matrix of zeros."""

    @abstractmethod
    def upload_matrix(self, out: Matrix, host_array: Array) -> None:
        """Copy `host_array` into `out`."""

    @abstractmethod
    def download_matrix(self, matrix: Matrix) -> Array:
        """Return the values once all queued work is done. They may share memory with `matrix`."""

    @abstractmethod
    def dense_forward(
        self, out: Matrix, x: Matrix, weight: Matrix, bias: Matrix, columns: slice = FULL_SLICE
    ) -> None:
        """Set `out[:, :W] = x @ weight + bias`, for a `weight` of shape (K, W).

        Only the weight's `columns` have to be computed; the others may be too.
        """

    @abstractmethod
    def compute_input_gradient(
        self, dx: Matrix, dout: Matrix, weight: Matrix, columns: slice = FULL_SLICE
    ) -> None:
        """Set `dx = dout[:, :W] @ weight.T`, summing over just the (K, W) weight's `columns`."""

    @abstractmethod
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
        """Compute the gradients of a (K, W) weight and of its bias, if any, in just `columns`.

        With `d = dout[:, column_offset : column_offset + W]`, `dweight` is `x[:, :K].T @ d` and
        `dbias` is the column sums of `d`. If `accumulate`, these are added to the old contents.
        """

    @abstractmethod
    def multiply_sparse(
        self, out: Matrix, table: Matrix, sparse: SparseMatrix, accumulate: bool = False
    ) -> None:
        """Set `out[:, :W] = sparse @ table[:, :W]`, or add to it if `accumulate`.

        W is the smaller of the widths of `out` and `table`.
        """

    @abstractmethod
    def recurrence_forward(
        self,
        y: Matrix,
        gates: Matrix,
        previous_state: Matrix,
        state: Matrix | None,
        layer: RecurrenceParameters,
        packing: SequencePacking,
    ) -> None:
        """Run a layer of H units, each with S states, over the N rows that `packing` describes.

        Args:
            y: (N, H), which receives the output.
            gates: (N, 4H). It arrives holding the input's product, and leaves holding what the
                cell saves for the backward pass.
            previous_state: (N, SH), which receives the state that each row started from.
            state: (sequences, SH), read as the initial state and replaced by the final one. With
                None, every sequence starts from zero.
            layer: The cell and its weight.
            packing: The layout of the rows.
        """

    @abstractmethod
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

        `dy` (N, H) is the gradient of the output. The (N, 4H) result is the gradient of both the
        input's product and the state's; the caller derives the weights' gradients from it.
        """

    @abstractmethod
    def tanh_forward(self, x: Matrix) -> None:
        """Replace `x` with its hyperbolic tangent."""

    @abstractmethod
    def tanh_backward(self, dy: Matrix, y: Matrix) -> None:
        """Multiply `dy` in place by `1 - y**2`, where `y` is the output of `tanh_forward`."""

    @abstractmethod
    def apply_dropout(self, x: Matrix, seed: int, rate: float) -> None:
        """Zero a fraction `rate` of `x` in place, and divide the rest by `1 - rate`.

        The mask depends only on `seed`, so the same call on a gradient is the backward pass.
        """

    @abstractmethod
    def compute_softmax_loss(
        self, outputs: Matrix, losses: Matrix, inputs: SoftmaxInputs, gradient_scale: float
    ) -> None:
        """Write each row's negative log likelihood, in nats, to the (N, 1) `losses`.

        `outputs` is replaced by `gradient_scale` times the loss's gradient or, if `gradient_scale`
        is 0, by the tokens' probabilities.
        """

    @abstractmethod
    def apply_adam_update(self, arrays: tuple[Matrix, ...], coefficients: Array) -> Matrix:
        """Take one Adam step, and return numbers that sum to the gradient's squared norm.

        `arrays` holds five matrices of one row each: the parameters' values, their gradient, the
        running mean and mean square of the gradient, and the running average of the values.
        `coefficients` holds the fields of `AdamCoefficients`.
        """


def compute_dropout_threshold(rate: float) -> int:
    """Return the value below which a fraction `rate` of all 32-bit hashes fall."""
    return int(rate * 2**32)
