"""The time loop, forward and backward, for any cell.

`recurrence_schedule.py` divides it into bands of sequences and strips of units. For N rows of B
sequences, and H units with S states each, the arrays are:

    step_offsets    (steps + 1,)  step t is rows step_offsets[t]:step_offsets[t + 1], with the
                                  longest sequence first, so the count never grows
    row_flags       (N,)          `KEEP_STATE_FLAG` (unset where a piece starts), and above it the
                                  index of a row of `clock_table`
    clock_table     (P, H)        1 for the units that update
    gates           (N, 4H)       arrives holding the input's product; the forward pass leaves what
                                  the cell saves, and the backward pass the gate slots' gradients
    previous_state  (N, SH)       the state that each row started from
    y, dy           (N, H)        the output and its gradient
    state           (B, SH)       carried from the previous window into the next; if it has no rows,
                                  every sequence starts from zero

`load_vector` with a count of 0 gives zeros without reading memory, which is how this module
supplies a zero state or an absent gate slot.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ...arrays import Array
from ..backend import CLOCK_ROW_SHIFT, KEEP_STATE_FLAG
from ..cells import GATE_SLOT_COUNT, Cell
from ..jit.decorators import jit_helper, jit_parallel_kernel, rename_closure
from ..maths import flush
from .gemm import ADD_NOTHING, ADD_TO_OUTPUT, NO_PREFETCH, multiply_rows
from .partition import partition_range
from .recurrence_schedule import MAX_BAND_SIZE
from .simd import get_lane_count, load_vector, prefetch_element, store_vector
from .tile import VECTORS_PER_PANEL


@jit_helper(inline=True)
def _keeps_state(row_flags: Array, row: int) -> bool:
    """Return whether `row` continues from its sequence's state, instead of starting a piece."""
    return bool(row_flags[row] & KEEP_STATE_FLAG)


@jit_helper(inline=True)
def _load_slots(
    array: Array, row: int, unit: int, count: int, unit_count: int, slot_start: int, slot_stop: int
) -> Any:
    """Return a vector for each of the four gate slots, of up to `count` units from `unit` on.

    `array[row]` holds just the slots `slot_start:slot_stop`, each `unit_count` wide. The other
    slots are returned as zeros.
    """
    column = unit - slot_start * unit_count
    return (
        load_vector(array, row, column, count if slot_start <= 0 < slot_stop else 0),
        load_vector(array, row, column + unit_count, count if slot_start <= 1 < slot_stop else 0),
        load_vector(
            array, row, column + 2 * unit_count, count if slot_start <= 2 < slot_stop else 0
        ),
        load_vector(
            array, row, column + 3 * unit_count, count if slot_start <= 3 < slot_stop else 0
        ),
    )


@jit_helper(inline=True)
def _store_slots(
    array: Array, row: int, unit: int, count: int, unit_count: int, slots: Any
) -> None:
    """Store up to `count` units of the four `slots` from `unit` on, and prefetch the next row's.

    `slots` has a vector for each gate slot, and `array[row]` holds the slots side by side, each
    `unit_count` wide. Negligible values are stored as zero.
    """
    store_vector(array, row, unit, count, flush(slots[0]))
    store_vector(array, row, unit + unit_count, count, flush(slots[1]))
    store_vector(array, row, unit + 2 * unit_count, count, flush(slots[2]))
    store_vector(array, row, unit + 3 * unit_count, count, flush(slots[3]))
    for slot in range(GATE_SLOT_COUNT):
        prefetch_element(array, row + 1, unit + slot * unit_count)


@jit_helper(inline=True)
def _load_state(
    array: Array, row: int, unit: int, count: int, unit_count: int, state_count: int
) -> Any:
    """Return the pair of states of up to `count` units from `unit` on; an absent second is zero.

    `array[row]` holds `state_count` (1 or 2) states side by side, each `unit_count` wide.
    """
    first = load_vector(array, row, unit, count)
    second = load_vector(array, row, unit + unit_count, count if state_count > 1 else 0)
    return first, second


@jit_helper(inline=True)
def _store_state(
    array: Array, row: int, unit: int, count: int, unit_count: int, state_count: int, pair: Any
) -> None:
    """Store the first `state_count` states of `pair`, for up to `count` units from `unit` on.

    `array[row]` holds the states side by side, each `unit_count` wide. Negligible values are stored
    as zero.
    """
    store_vector(array, row, unit, count, flush(pair[0]))
    store_vector(array, row, unit + unit_count, count if state_count > 1 else 0, flush(pair[1]))


def _create_forward_body(cell: Cell) -> Callable[..., None]:
    """Return one thread's part of the forward pass, with `cell`'s maths and sizes as constants."""
    cell_forward = cell.forward
    input_slot_count = cell.input_blocks
    recurrent_slot_count = cell.recurrent_blocks
    first_recurrent_slot = GATE_SLOT_COUNT - recurrent_slot_count
    state_count = cell.states

    def forward(
        thread_index: int,
        thread_count: int,
        band_size: int,
        strip_count: int,
        step_start: int,
        step_stop: int,
        y: Array,
        gates: Array,
        previous_state: Array,
        state: Array,
        packed_weight: Array,
        step_offsets: Array,
        row_flags: Array,
        clock_table: Array,
        is_linear: bool,
        product: Array,
        scratch: Array,
        use_bf16: bool,
    ) -> None:
        """Run steps `step_start:step_stop` for this thread's bands and strip.

        Each step multiplies the band's previous states by the recurrent weight, into this thread's
        `MAX_BAND_SIZE` rows of `product`, and then applies the cell to each row.

        A band is `band_size` consecutive sequences, and a strip is one of `strip_count` ranges of
        units. The cell's output goes to `y`, and its saved values replace the input's product in
        `gates`. Its new state goes to the sequence's next row of `previous_state` or, after the
        last step, to `state`. That also supplies the initial state, unless it has no rows.
        """
        unit_count = y.shape[1]
        lane_count = get_lane_count(y)
        step_count = len(step_offsets) - 1
        sequence_count = step_offsets[1]
        is_state_carried = len(state) > 0
        first_product_row = thread_index * MAX_BAND_SIZE
        first_band, strip = divmod(thread_index, strip_count)
        band_stride = thread_count // strip_count * band_size
        panel_width = VECTORS_PER_PANEL * lane_count
        unit_start, unit_stop = partition_range(strip, strip_count, unit_count, panel_width)
        # A strip's columns are a separate range in each slot; without strips they are one range.
        range_count = 1 if strip_count == 1 else recurrent_slot_count
        range_width = unit_stop - unit_start
        if strip_count == 1:
            range_width = recurrent_slot_count * unit_count

        for band_start in range(first_band * band_size, sequence_count, band_stride):
            has_initial_state = False
            if is_state_carried and step_start == 0:
                for row in range(band_start, min(band_start + band_size, sequence_count)):
                    keeps_state = _keeps_state(row_flags, row)
                    has_initial_state |= keeps_state
                    # Strips copy the state in a call of no steps, before any can overwrite it.
                    if strip_count == 1 or step_stop == 0:
                        for column in range(0, state_count * unit_count, lane_count):
                            count = state_count * unit_count - column
                            values = load_vector(state, row, column, count if keeps_state else 0)
                            store_vector(previous_state, row, column, count, values)

            for step in range(step_start, step_stop):
                first_row = step_offsets[step] + band_start
                row_count = min(band_size, step_offsets[step + 1] - first_row)
                if row_count <= 0 or unit_start == unit_stop:
                    break
                next_first_row = step_offsets[step + 1] + band_start
                continuing_count = 0
                if step + 1 < step_count:
                    continuing_count = step_offsets[step + 2] - next_first_row

                has_state = has_initial_state or step > 0  # a zero state needs no product
                is_reversed = step % 2 == 1  # begin with the weights that are still cached
                for index in range(range_count if has_state else 0):
                    slot = range_count - 1 - index if is_reversed else index
                    column_start = slot * unit_count + unit_start
                    multiply_rows(
                        product,
                        first_product_row,
                        previous_state,
                        first_row,
                        0,
                        packed_weight,
                        row_count=row_count,
                        inner_size=unit_count,
                        column_start=column_start,
                        column_stop=column_start + range_width,
                        addend_mode=ADD_NOTHING,
                        bias=product,  # unused
                        is_reversed=is_reversed,
                        prefetch_array=gates,
                        prefetch_row=first_row if strip_count == 1 else NO_PREFETCH,
                        scratch=scratch,
                        thread_index=thread_index,
                        use_bf16=use_bf16,
                    )

                for offset in range(row_count):
                    row = first_row + offset
                    next_row = next_first_row + offset
                    product_row = first_product_row + offset
                    clock_row = row_flags[row] >> CLOCK_ROW_SHIFT
                    for unit in range(unit_start, unit_stop, lane_count):
                        count = unit_stop - unit
                        nonzero_count = count if has_state else 0
                        x = _load_slots(gates, row, unit, count, unit_count, 0, input_slot_count)
                        g = _load_slots(
                            product, product_row, unit, nonzero_count, unit_count,
                            first_recurrent_slot, GATE_SLOT_COUNT,
                        )  # fmt: skip
                        before = _load_state(
                            previous_state, row, unit, nonzero_count, unit_count, state_count
                        )
                        pulse = load_vector(clock_table, clock_row, unit, count)
                        saved, after, output = cell_forward(x, g, before, pulse, is_linear)
                        _store_slots(gates, row, unit, count, unit_count, saved)
                        store_vector(y, row, unit, count, output)
                        prefetch_element(y, row + 1, unit)
                        if offset < continuing_count:
                            if not _keeps_state(row_flags, next_row):
                                zeros = load_vector(previous_state, row, unit, 0)
                                after = zeros, zeros
                            _store_state(
                                previous_state,
                                next_row,
                                unit,
                                count,
                                unit_count,
                                state_count,
                                after,
                            )
                        elif is_state_carried:
                            sequence = band_start + offset
                            _store_state(
                                state, sequence, unit, count, unit_count, state_count, after
                            )

    return rename_closure(f"{cell.name}_forward", forward)


def _create_backward_body(cell: Cell) -> Callable[..., None]:
    """Return one thread's part of the backward pass, with `cell`'s maths and sizes as constants."""
    cell_backward = cell.backward
    recurrent_slot_count = cell.recurrent_blocks
    first_recurrent_slot = GATE_SLOT_COUNT - recurrent_slot_count
    state_count = cell.states

    def backward(
        thread_index: int,
        thread_count: int,
        band_size: int,
        strip_count: int,
        step_start: int,
        step_stop: int,
        dy: Array,
        gates: Array,
        previous_state: Array,
        is_state_carried: bool,
        packed_transposed_weight: Array,
        step_offsets: Array,
        row_flags: Array,
        clock_table: Array,
        is_linear: bool,
        dstate: Array,
        scratch: Array,
        use_bf16: bool,
    ) -> None:
        """Backpropagate through steps `step_start:step_stop` for this thread's bands and strip.

        Going backwards, this thread's `MAX_BAND_SIZE` rows of `dstate` hold the gradient of the
        state that the current step passed to the next:

            dslots, dbefore = cell.backward(saved, before, dy, dstate)
            dstate = dbefore + dslots[recurrent slots] @ weight.T

        It is zero where a sequence ends or a new piece starts, and is not passed to the previous
        window. The weights' gradients are large products, which the caller takes afterwards.

        A band is `band_size` consecutive sequences, and a strip is one of `strip_count` ranges of
        units. `gates` arrives holding the cell's saved values, which dslots replaces.
        """
        unit_count = dy.shape[1]
        lane_count = get_lane_count(dy)
        step_count = len(step_offsets) - 1
        sequence_count = step_offsets[1]
        first_dstate_row = thread_index * MAX_BAND_SIZE
        first_band, strip = divmod(thread_index, strip_count)
        band_stride = thread_count // strip_count * band_size
        panel_width = VECTORS_PER_PANEL * lane_count
        unit_start, unit_stop = partition_range(strip, strip_count, unit_count, panel_width)

        for band_start in range(first_band * band_size, sequence_count, band_stride):
            for step in range(step_stop - 1, step_start - 1, -1):
                first_row = step_offsets[step] + band_start
                row_count = min(band_size, step_offsets[step + 1] - first_row)
                next_first_row = step_offsets[step + 1] + band_start
                continuing_count = 0
                if step + 1 < step_count:
                    continuing_count = min(band_size, step_offsets[step + 2] - next_first_row)

                # Complete `dstate` with the path through the next step's product.
                if continuing_count > 0 and unit_start < unit_stop:
                    multiply_rows(
                        dstate,
                        first_dstate_row,
                        gates,
                        next_first_row,
                        first_recurrent_slot * unit_count,
                        packed_transposed_weight,
                        row_count=continuing_count,
                        inner_size=recurrent_slot_count * unit_count,
                        column_start=unit_start,
                        column_stop=unit_stop,
                        addend_mode=ADD_TO_OUTPUT,
                        bias=dstate,  # unused
                        is_reversed=step % 2 == 0,
                        prefetch_array=gates,
                        prefetch_row=first_row if strip_count == 1 else NO_PREFETCH,
                        scratch=scratch,
                        thread_index=thread_index,
                        use_bf16=use_bf16,
                    )

                has_state = is_state_carried or step > 0
                for offset in range(row_count):
                    row = first_row + offset
                    next_row = next_first_row + offset
                    dstate_row = first_dstate_row + offset
                    clock_row = row_flags[row] >> CLOCK_ROW_SHIFT
                    has_dstate = offset < continuing_count and _keeps_state(row_flags, next_row)
                    for unit in range(unit_start, unit_stop, lane_count):
                        count = unit_stop - unit
                        before_count = count if has_state else 0
                        dafter_count = count if has_dstate else 0
                        saved = _load_slots(gates, row, unit, count, unit_count, 0, GATE_SLOT_COUNT)
                        before = _load_state(
                            previous_state, row, unit, before_count, unit_count, state_count
                        )
                        doutput = load_vector(dy, row, unit, count)
                        dafter = _load_state(
                            dstate, dstate_row, unit, dafter_count, unit_count, state_count
                        )
                        pulse = load_vector(clock_table, clock_row, unit, count)
                        dslots, dbefore = cell_backward(
                            saved, before, doutput, dafter, pulse, is_linear
                        )
                        _store_slots(gates, row, unit, count, unit_count, dslots)
                        _store_state(
                            dstate, dstate_row, unit, count, unit_count, state_count, dbefore
                        )

    return rename_closure(f"{cell.name}_backward", backward)


class RecurrenceKernels(NamedTuple):
    """The parallel kernels of one cell."""

    forward: Callable[..., None]
    backward: Callable[..., None]


@cache
def get_recurrence_kernels(cell: Cell) -> RecurrenceKernels:
    """Return the time loops around `cell`, each of which is compiled when it is first called."""
    return RecurrenceKernels(
        forward=jit_parallel_kernel(_create_forward_body(cell)),
        backward=jit_parallel_kernel(_create_backward_body(cell)),
    )
