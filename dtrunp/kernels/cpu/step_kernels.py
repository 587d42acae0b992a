"""Layers that another kernel runs one time step at a time, on that kernel's own thread.

With only a row or two, a step's time goes on reading weights and on getting from one kernel to the
next. So these helpers call the bodies of the parallel kernels directly, with no Python in between.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from ...arrays import Array, int64
from ..cells import GATE_SLOT_COUNT, Cell, cell_named
from ..jit.decorators import NO_REFCOUNT_OPTIONS, get_thread_body, jit_helper, rename_closure
from ..jit.references import pass_by_reference
from ..maths import ONE
from . import rows
from .gemm import ADD_BIAS, NO_PREFETCH, multiply_rows
from .packing import ROW_PADDING, SCRATCH_SIZE
from .recurrence import get_recurrence_kernels

_multiply_sparse = get_thread_body(rows.multiply_sparse)
_compute_softmax_loss = get_thread_body(rows.compute_softmax_loss)
_apply_elementwise = get_thread_body(rows.apply_elementwise)
_THREAD_INDEX = 0
_THREAD_COUNT = 1
_USE_BF16 = False


class PackedDense(NamedTuple):
    """A dense layer: its weight from `CpuBackend.get_packed_weight`, and its (1, W) bias."""

    packed_weight: Array
    bias: Array


@pass_by_reference
class StackWeights(NamedTuple):
    """The weights of L recurrent layers of H units. G is `cell.input_blocks` * H.

    Attributes:
        cell_tag: The result of `create_cell_tag`.
        input_table: (inputs, G), which maps a sparse input to the first layer's gates.
        interlayer_weights: (L - 1, ...) the packed weight from each layer to the next.
        interlayer_biases: (L - 1, 1, G) their biases.
        recurrent_weights: (L, ...) the packed weight of each layer's state.
        clock_table: (patterns, H), with 1 for the units that update.
        is_linear: Whether the cell's candidates go without their activation.
    """

    cell_tag: Array
    input_table: Array
    interlayer_weights: Array
    interlayer_biases: Array
    recurrent_weights: Array
    clock_table: Array
    is_linear: bool


@pass_by_reference
class RecurrentStack(NamedTuple):
    """L layers of H units with S states each, and working space to step up to R rows.

    Attributes:
        weights: The layers' weights.
        state: (L, R, SH) the states of the rows that are being stepped.
        gates: (R, 4H) the current layer's gate slots.
        output: (R, H) the last layer's output, once `step_stack` returns.
        previous_state: (R, SH) the current layer's state before the step.
        step_offsets: (2,) the packing of a single step: 0, and the number of rows.
        recurrent_product: (R, 4H + padding) the previous state times the recurrent weight.
        scratch: (1, `SCRATCH_SIZE`) for staging the left operand of a product.
    """

    weights: StackWeights
    state: Array
    gates: Array
    output: Array
    previous_state: Array
    step_offsets: Array
    recurrent_product: Array
    scratch: Array


def create_cell_tag(cell: Cell) -> Array:
    """Return an empty array whose dtype names `cell`.

    The name is thereby part of a Numba type, so a kernel is compiled once for each cell.
    """
    return np.zeros(0, [(cell.name, np.int8)])


def allocate_stack(
    weights: StackWeights, max_row_count: int, allocate_zeros: Callable[[int, int], Array]
) -> RecurrentStack:
    """Return `weights` with working space for `max_row_count` rows, from a backend's allocator."""
    (cell_name,) = weights.cell_tag.dtype.names or ()
    layer_count = len(weights.recurrent_weights)
    unit_count = weights.clock_table.shape[1]
    state_size = cell_named(cell_name).states * unit_count
    state = allocate_zeros(layer_count * max_row_count, state_size)
    return RecurrentStack(
        weights,
        state=state.reshape(layer_count, max_row_count, state_size),
        gates=allocate_zeros(max_row_count, GATE_SLOT_COUNT * unit_count),
        output=allocate_zeros(max_row_count, unit_count),
        previous_state=allocate_zeros(max_row_count, state_size),
        step_offsets=np.zeros(2, np.int32),
        recurrent_product=allocate_zeros(max_row_count, GATE_SLOT_COUNT * unit_count + ROW_PADDING),
        scratch=allocate_zeros(1, SCRATCH_SIZE),
    )


def _recurrence_forward(cell_tag: Array, *args: Any) -> None:
    """Call, with `args`, the forward body in `recurrence.py` for the cell that `cell_tag` names."""
    raise NotImplementedError("_recurrence_forward can be called only from a compiled kernel")


@overload(_recurrence_forward, jit_options=NO_REFCOUNT_OPTIONS, strict=False)
def _select_recurrence_forward(cell_tag: Any, *args: Any) -> Any:
    """Return the implementation of `_recurrence_forward` for the Numba type `cell_tag`."""
    (cell_name,) = cell_tag.dtype.fields
    forward = get_thread_body(get_recurrence_kernels(cell_named(cell_name)).forward)
    return rename_closure(f"{cell_name}_step", lambda cell_tag, *args: forward(*args))


@jit_helper
def dense_forward(
    out: Array,
    x: Array,
    row_count: int,
    layer: PackedDense,
    column_start: int,
    column_stop: int,
    scratch: Array,
) -> None:
    """Set columns `column_start:column_stop` of `out[:row_count]` to `x @ weight + bias`.

    The weight and bias are `layer`'s. A few columns before `column_start` may be written too.
    `scratch` is (1, `SCRATCH_SIZE`) working space, such as a `RecurrentStack`'s.
    """
    multiply_rows(
        out,
        0,
        x,
        0,
        0,
        layer.packed_weight,
        row_count=row_count,
        inner_size=x.shape[1],
        column_start=int64(column_start),
        column_stop=int64(column_stop),
        addend_mode=ADD_BIAS,
        bias=layer.bias,
        is_reversed=False,
        prefetch_array=x,
        prefetch_row=NO_PREFETCH,
        scratch=scratch,
        thread_index=_THREAD_INDEX,
        use_bf16=_USE_BF16,
    )


@jit_helper(inline=True)
def copy_elements(target: Array, source: Array) -> None:
    """Copy the one-dimensional `source` to the start of `target`.

    Assigning to a slice would need an allocation, since Numba allows for the two to overlap.
    """
    for index in range(len(source)):
        target[index] = source[index]


@jit_helper(shared=True)
def step_stack(
    stack: RecurrentStack,
    states: Array,
    slots: Array,
    sparse_input: tuple[Array, Array, Array],
    row_flags: Array,
    accumulate: bool,
) -> None:
    """Advance the batch slots `slots` by one step, leaving a row for each in `stack.output`.

    Args:
        stack: The layers.
        states: For each batch slot, a row with the states of all layers in turn. It is updated.
        slots: The rows of `states` to advance.
        sparse_input: The `arrays` of a `SparseMatrix`, with a row for each of `slots`.
        row_flags: For each of `slots`, flags as in a `SequencePacking`.
        accumulate: Whether `stack.gates` already holds a term of the first layer's input product.
    """
    weights = stack.weights
    gates = stack.gates
    output = stack.output
    row_count = len(slots)
    state_size = stack.state.shape[2]
    gate_count = weights.input_table.shape[1]
    stack.step_offsets[1] = row_count

    row_spans, column_indices, values = sparse_input
    _multiply_sparse(
        _THREAD_INDEX,
        _THREAD_COUNT,
        gates,
        weights.input_table,
        row_spans[:row_count],
        column_indices,
        values,
        accumulate,
    )
    for layer, layer_state in enumerate(stack.state):
        if layer > 0:
            dense = PackedDense(
                weights.interlayer_weights[layer - 1], weights.interlayer_biases[layer - 1]
            )
            dense_forward(gates, output, row_count, dense, 0, gate_count, stack.scratch)
        state_start = layer * state_size
        for row, slot in enumerate(slots):
            copy_elements(layer_state[row], states[slot, state_start : state_start + state_size])
        _recurrence_forward(
            weights.cell_tag,
            _THREAD_INDEX,
            _THREAD_COUNT,
            row_count,  # band_size
            1,  # strip_count
            0,  # step_start
            1,  # step_stop
            output,
            gates,
            stack.previous_state,
            layer_state,
            weights.recurrent_weights[layer],
            stack.step_offsets,
            row_flags,
            weights.clock_table,
            weights.is_linear,
            stack.recurrent_product,
            stack.scratch,
            _USE_BF16,
        )
        for row, slot in enumerate(slots):
            copy_elements(states[slot, state_start:], layer_state[row])


@jit_helper
def tanh_forward(x: Array, row_count: int) -> None:
    """Replace `x[:row_count]` with its hyperbolic tangent."""
    for row in range(row_count):
        one_row = x[row : row + 1]
        _apply_elementwise(
            _THREAD_INDEX,
            _THREAD_COUNT,
            rows.TANH,
            one_row,
            one_row,
            seed=0,
            threshold=0,
            scale=ONE,
        )


@jit_helper
def apply_softmax(outputs: Array, row_count: int, losses: Array, *softmax_inputs: Array) -> None:
    """Replace `outputs[:row_count]` with probabilities, and write each row's loss to `losses`.

    `softmax_inputs` are the fields of a `SoftmaxInputs`, in order.
    """
    gradient_scale = 0.0
    _compute_softmax_loss(
        _THREAD_INDEX, _THREAD_COUNT, outputs[:row_count], losses, *softmax_inputs, gradient_scale
    )
