"""Dense, embedding and recurrent layers, each with a hand-derived backward pass.

Conventions:

- N is the number of rows, and dv is dL/dv for the loss L.
- `backward` differentiates the layer's most recent `forward`, which keeps what it needs.
- A layer's input is not needed once its weight gradient is known, so `backward` writes the input's
  gradient over the input.
- `backward` replaces the parameters' gradients, or adds to them if `accumulate` is true.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.backend import FULL_SLICE, Backend, Matrix, RecurrenceParameters, SequencePacking
from ..kernels.cells import GATE_SLOT_COUNT, Cell
from ..kernels.sparse import SparseMatrix
from .arena import ParameterArena, Shape, make_block_initializer, make_uniform_initializer
from .dropout import Dropout

_EMBEDDING_INITIAL_BOUND = 0.2


class OutputBlock(NamedTuple):
    """A range of rows, and the output columns that those rows need."""

    rows: slice
    columns: slice


_WHOLE_OUTPUT = (OutputBlock(FULL_SLICE, FULL_SLICE),)


class Dense:
    """A fully connected layer with no activation.

    Args:
        arena: Receives the parameters `{name}.weight` and `{name}.bias`.
        name: Prefix of the parameters' names.
        input_size: K, the number of input columns.
        output_size: W, the number of output columns.
        initial_bias: The bias starts as equally wide blocks of these values.
    """

    def __init__(
        self,
        arena: ParameterArena,
        name: str,
        input_size: int,
        output_size: int,
        initial_bias: tuple[float, ...] = (0,),
    ) -> None:
        bound = (3 / input_size) ** 0.5  # gives the weights a variance of 1 / input_size
        self.weight = arena.declare_parameter(
            f"{name}.weight", input_size, output_size, make_uniform_initializer(bound)
        )
        self.bias = arena.declare_parameter(
            f"{name}.bias", 1, output_size, make_block_initializer(initial_bias)
        )

    def forward(
        self,
        backend: Backend,
        out: Matrix,
        x: Matrix,
        blocks: Sequence[OutputBlock] = _WHOLE_OUTPUT,
    ) -> None:
        """Compute out (N, W) = x (N, K) @ weight (K, W) + bias.

        `blocks` restricts the work to the outputs that are needed, and leaves the rest of `out`
        undefined. The blocks must cover every row, and the first must have every column, because
        it initializes the parameters' gradients in `backward`.
        """
        self._x = x
        self._blocks = blocks
        for rows, columns in blocks:
            backend.dense_forward(out[rows], x[rows], self.weight.value, self.bias.value, columns)

    def backward(self, backend: Backend, dout: Matrix, accumulate: bool = False) -> Matrix:
        """Compute the parameters' gradients, and return dx, which overwrites x.

        From out = x @ weight + bias:

            dweight = x.T @ dout
            dbias   = the sum of dout's rows
            dx      = dout @ weight.T
        """
        for block_index, (rows, columns) in enumerate(self._blocks):
            block_x = self._x[rows]
            block_dout = dout[rows]
            backend.compute_weight_gradient(
                self.weight.gradient,
                self.bias.gradient,
                block_x,
                block_dout,
                accumulate=accumulate or block_index > 0,
                columns=columns,
            )
            backend.compute_input_gradient(block_x, block_dout, self.weight.value, columns)
        return self._x


class Embedding:
    """A linear layer for a sparse input: each output row is a weighted sum of table rows.

    Args:
        arena: Receives the parameter `{name}.table`.
        name: Prefix of the parameter's name.
        input_size: K, the number of input columns and of table rows.
        output_size: W, the number of output columns.
        initial_bias: Table row 0 starts as equally wide blocks of these values. That row acts as
            a bias wherever input column 0 is always 1.
    """

    def __init__(
        self,
        arena: ParameterArena,
        name: str,
        input_size: int,
        output_size: int,
        initial_bias: tuple[float, ...] = (0,),
    ) -> None:
        def initialize_table(rng: np.random.Generator, shape: Shape) -> Array:
            """Return a uniformly random table whose row 0 is equal blocks of `initial_bias`."""
            table = make_uniform_initializer(_EMBEDDING_INITIAL_BOUND)(rng, shape)
            table[:1] = make_block_initializer(initial_bias)(rng, shape)
            return table

        self.table = arena.declare_parameter(
            f"{name}.table", input_size, output_size, initialize_table
        )

    def forward(self, backend: Backend, out: Matrix, x: SparseMatrix) -> None:
        """Compute out (N, W) = x (N, K) @ table (K, W)."""
        self._x = x
        backend.multiply_sparse(out, self.table.value, x)

    def backward(self, backend: Backend, dout: Matrix, accumulate: bool = False) -> None:
        """Compute dtable = x.T @ dout. A sparse input has no gradient."""
        backend.multiply_sparse(self.table.gradient, dout, self._x.get_transpose(), accumulate)


def build_clock_table(group_count: int, unit_count: int) -> Array:
    """Return the (2^group_count, unit_count) table of clock pulses.

    The units are divided into `group_count` consecutive groups. Bit g of a row's index says that
    group g holds its state: the row has 0 for those units, and 1 for the units that update.
    """
    group_of_unit = np.arange(unit_count) * group_count // unit_count
    held_group_masks = np.arange(1 << group_count)[:, None]
    is_held = (held_group_masks >> group_of_unit) & 1
    return 1.0 - is_held


class Recurrent:
    """One recurrent layer of any cell, over packed sequences (see `packing.py`).

    A cell has four gate slots per unit. The input's product fills the first `cell.input_blocks`
    of them, and the previous state's product the last `cell.recurrent_blocks`.

    Args:
        arena: Receives the input layer's parameters and the recurrent weight, `{name}.state`.
        name: Prefix of the parameters' names. It also names the layer's buffers on the backend,
            so it must be unique within a model.
        cell: The cell's equations.
        input_size: Number of input columns.
        units: H, the number of units.
        has_sparse_input: Whether the input is a `SparseMatrix`.
        linear: Whether the cell's candidates have no activation function (DTRU only).
        clock_group_count: Number of groups of units that have their own clock (DTRU only).
    """

    def __init__(
        self,
        arena: ParameterArena,
        name: str,
        cell: Cell,
        input_size: int,
        units: int,
        *,
        has_sparse_input: bool = False,
        linear: bool = False,
        clock_group_count: int = 1,
    ) -> None:
        self.name = name
        self.cell = cell
        self.units = units
        self.linear = linear
        self.clock_group_count = clock_group_count
        input_layer_type = Embedding if has_sparse_input else Dense
        self.input_layer = input_layer_type(
            arena, f"{name}.input", input_size, cell.input_blocks * units, cell.initial_bias
        )
        self.weight = arena.declare_parameter(
            f"{name}.state",
            units,
            cell.recurrent_blocks * units,
            make_uniform_initializer(units**-0.5),
        )
        self._clock_table: Matrix | None = None  # copied to the device on first use

    @property
    def dense_input_layer(self) -> Dense:
        """`input_layer`, for callers that know that the input is not sparse."""
        assert isinstance(self.input_layer, Dense)
        return self.input_layer

    @property
    def state_size(self) -> int:
        """Columns of state per sequence: H, or 2H for a cell with two states."""
        return self.cell.states * self.units

    def create_state(self, backend: Backend, sequence_count: int) -> Matrix:
        """Return an all-zero (sequence_count, state_size) state for `forward`."""
        return backend.allocate_zeros(sequence_count, self.state_size)

    def _get_recurrence_parameters(self, backend: Backend) -> RecurrenceParameters:
        """Return what the backend's time loop needs, uploading the clock table on the first call.

        That table has a row for each pattern of held unit groups, with 1 for the units that update.
        """
        if self._clock_table is None:
            clock_table = build_clock_table(self.clock_group_count, self.units)
            self._clock_table = backend.copy_to_device(clock_table)
        return RecurrenceParameters(self.cell, self.weight.value, self._clock_table, self.linear)

    def forward(
        self,
        backend: Backend,
        x: Matrix | SparseMatrix,
        packing: SequencePacking,
        state: Matrix | None,
    ) -> Matrix:
        """Return the outputs y (N, H), in a buffer that the next call overwrites.

        Each sequence starts from its row of `state`, which is replaced by its final state. If
        `state` is None, sequences start from zero. The input's product is computed for all time
        steps at once, so only the state's product stays in the time loop.
        """
        row_count = len(packing.row_flags)
        self._packing = packing
        self._is_state_carried = state is not None
        self._gates = backend.get_buffer(
            (self.name, "gates"), row_count, GATE_SLOT_COUNT * self.units
        )
        self._previous_states = backend.get_buffer(
            (self.name, "previous states"), row_count, self.state_size
        )
        y = backend.get_buffer((self.name, "y"), row_count, self.units)
        self.input_layer.forward(backend, self._gates, x)
        parameters = self._get_recurrence_parameters(backend)
        backend.recurrence_forward(
            y, self._gates, self._previous_states, state, parameters, packing
        )
        return y

    def backward(self, backend: Backend, dy: Matrix, accumulate: bool = False) -> Matrix | None:
        """Compute the parameters' gradients, and return dx, or None for a sparse input.

        Backpropagation through time replaces the saved gates by their gradients, dgates. Then

            dweight = previous_states.T @ dgates[:, recurrent slots]

        and dgates[:, input slots] goes back through the input layer. No gradient flows into the
        initial state.
        """
        dgates = self._gates
        backend.recurrence_backward(
            dgates,
            dy,
            self._previous_states,
            self._is_state_carried,
            self._get_recurrence_parameters(backend),
            self._packing,
        )
        # If the first time step started from zero, its rows add nothing to dweight.
        first_row = 0 if self._is_state_carried else int(self._packing.step_offsets[1])
        first_recurrent_column = (GATE_SLOT_COUNT - self.cell.recurrent_blocks) * self.units
        backend.compute_weight_gradient(
            self.weight.gradient,
            None,  # the input layer has the only bias
            self._previous_states[first_row:],
            dgates[first_row:],
            first_recurrent_column,
            accumulate,
        )
        return self.input_layer.backward(backend, dgates, accumulate)


class RecurrentStack:
    """Recurrent layers in series, with dropout on a dense input and on each layer's output.

    The stack uses the `len(layers) + 1` dropout sites from `first_dropout_site` on.
    """

    def __init__(self, layers: list[Recurrent], first_dropout_site: int) -> None:
        self.layers = layers
        self._input_site = first_dropout_site

    def create_state(self, backend: Backend, sequence_count: int) -> list[Matrix]:
        """Return an all-zero state for each layer."""
        return [layer.create_state(backend, sequence_count) for layer in self.layers]

    def forward(
        self,
        backend: Backend,
        x: Matrix | SparseMatrix,
        packing: SequencePacking,
        state: Sequence[Matrix] | None,
        dropout: Dropout,
    ) -> Matrix:
        """Return the last layer's outputs. Dropout modifies a dense `x` in place.

        `state` has one matrix per layer, which is advanced to the end of the sequences. If it is
        None, sequences start from zero.
        """
        if not isinstance(x, SparseMatrix):
            dropout.apply_mask(backend, x, self._input_site)
        for index, layer in enumerate(self.layers):
            layer_state = None if state is None else state[index]
            x = layer.forward(backend, x, packing, layer_state)
            dropout.apply_mask(backend, x, self._input_site + index + 1)
        return x

    def backward(
        self, backend: Backend, dy: Matrix, dropout: Dropout, accumulate: bool = False
    ) -> Matrix | None:
        """Compute the layers' gradients, and return dx, or None for a sparse input.

        `dy` is the gradient of `forward`'s result, and dropout modifies it in place. `dropout` must
        be the one given to `forward`. If `accumulate`, the parameters' gradients are added to.
        """
        gradient = dy
        for index, layer in reversed(list(enumerate(self.layers))):
            dropout.apply_mask(backend, gradient, self._input_site + index + 1)
            gradient = layer.backward(backend, gradient, accumulate)
        if gradient is not None:
            dropout.apply_mask(backend, gradient, self._input_site)
        return gradient
