"""A recurrent layer's whole time loop as one persistent kernel, forward and backward.

The work is divided as follows:

- A block owns `units_per_block` units. It keeps their recurrent weights in its threads' registers
  for all time steps, or in cached local memory if they do not fit.
- A *band* is a set of blocks that covers all units (grid axis x). Each block needs the others'
  results, so a band waits at a barrier once per time step.
- A *tile* is up to 8 consecutive sequences. Tiles are assigned round-robin to the bands (grid
  axis y), which are independent of each other.

The arrays are those of `cpu/recurrence.py`, for N rows, B sequences, H units and S states per unit:

    y, dy            (N, H)    the output and its gradient
    gates            (N, 4H)   the input's product; forward replaces it by what the cell saves, and
                               backward replaces that by the gate slots' gradients
    previous_states  (N, SH)   the state that each row started from
    state            (B, SH)   each sequence's initial state, which becomes its final state
    weight           (H, RH)   the recurrent weights, for a cell with R recurrent blocks
    step_offsets     (T + 1,)  time step t has rows step_offsets[t]:step_offsets[t + 1]
    row_flags        (N,)      bit 0: keep the state (0 starts a piece); higher bits: a clock row
    clock_table      (P, H)    1 for the units that update

The device functions must stay in this module. Numba's simulator swaps a module's `cuda` global
while one of its functions runs, which is only thread-safe for the module of the launched kernel.
"""

from functools import cache
from typing import Any, NamedTuple

from numba import float32, uint64

from ...arrays import Array
from ..backend import CLOCK_ROW_SHIFT, KEEP_STATE_FLAG
from ..cells import GATE_SLOT_COUNT, Cell
from ..jit.decorators import rename_closure
from ..maths import ZERO
from .build import Kernel
from .threads import SIMULATED, THREADS_PER_BLOCK, cuda

_MAX_TILE_HEIGHT = 8
_GROUP_WIDTH = 4  # columns of the product that one thread works on
_MAX_LOADS_PER_THREAD = 4  # from one input row, for one chunk
_MAX_CHUNK_SIZE = _MAX_LOADS_PER_THREAD * THREADS_PER_BLOCK
_PARTIAL_SUM_STRIDE = THREADS_PER_BLOCK + 4  # padded to avoid shared-memory bank conflicts
# Shared memory holds first a chunk of the input tile and then the partial sums, which are larger.
_SHARED_SIZE = _MAX_TILE_HEIGHT * _GROUP_WIDTH * _PARTIAL_SUM_STRIDE
_MAX_WEIGHTS_IN_REGISTERS = 160  # what fits beside everything else in a thread's 255 registers

_device_function = cuda.jit(device=True)
_inline_device_function = cuda.jit(device=True, **({} if SIMULATED else {"forceinline": True}))


def compute_tile_height(units_per_block: int) -> int:
    """Return the number of sequences in a tile, the group that a thread block processes at once.

    Each sequence needs a thread for each of the block's `units_per_block` units.
    """
    return min(_MAX_TILE_HEIGHT, THREADS_PER_BLOCK // units_per_block)


@_device_function
def _wait_at_barrier(barrier_counters: Array, barrier_number: int) -> None:
    """Wait until every block of this band has reached its `barrier_number`-th barrier (from 1).

    The band's counter starts at 0 and only increases. A cooperative launch guarantees that the
    other blocks are running.

    A band is the blocks with the same `blockIdx.y`, which is also its row of `barrier_counters`.
    """
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        cuda.threadfence()
        counter_index = cuda.blockIdx.y, 0
        arrival_count = cuda.atomic.add(barrier_counters, counter_index, 1) + 1
        while arrival_count < barrier_number * cuda.gridDim.x:
            arrival_count = cuda.atomic.add(barrier_counters, counter_index, 0)  # an atomic read
        cuda.threadfence()
    cuda.syncthreads()


@_device_function
def _get_thread_index() -> int:
    """Return threadIdx.x. The mask proves to the compiler that derived indices are not negative."""
    return int(cuda.threadIdx.x & (THREADS_PER_BLOCK - 1))


def _build_loop(body: Any, count: int, unroll: bool) -> Any:
    """Return a device function (first, arguments) that runs body(first + i, arguments), i < count.

    Registers cannot be indexed by a loop variable, and the compiler will not unroll this much by
    itself. With `unroll`, the calls are therefore written out, by recursive halving.
    """
    if count == 1:
        return body
    half_count = count // 2
    run_half = _build_loop(body, half_count, unroll) if unroll else body

    def run_unrolled(first: int, arguments: Any) -> None:
        """Call `body` for `count` indices from `first`: two halves, then any odd last index."""
        run_half(first, arguments)
        run_half(first + half_count, arguments)
        if count % 2:
            body(first + count - 1, arguments)

    def run_loop(first: int, arguments: Any) -> None:
        for offset in range(count):
            body(first + offset, arguments)

    return _inline_device_function(run_unrolled if unroll else run_loop)


class _TileProduct(NamedTuple):
    """Device functions with which a block multiplies a tile of rows by its weights.

    Attributes:
        multiply_tile: Leaves every thread's partial sums in shared memory.
        sum_partials: Then returns one element of the product.
        weight_rows_per_thread: How many rows of the weight matrix each thread holds part of.
    """

    multiply_tile: Any
    sum_partials: Any
    weight_rows_per_thread: int


def _build_tile_product(
    inner_size: int, group_count: int, columns_per_group: int, tile_height: int
) -> _TileProduct:
    """Build the product (tile_height, inner_size) @ (inner_size, group_count * columns_per_group).

    Thread `slice * group_count + group` works on one group of at most `_GROUP_WIDTH` columns, and
    on the weight rows k with k % slice_count == slice. The caller loads that thread's `weights`:

        weights[i * columns_per_group + column] = matrix[i * slice_count + slice, group, column]

    with zeros for rows past `inner_size`. The input is staged through shared memory in chunks.
    """
    slice_count = THREADS_PER_BLOCK // group_count
    chunk_count = -(-inner_size // _MAX_CHUNK_SIZE)
    terms_per_chunk = -(-inner_size // (chunk_count * slice_count))  # for each thread
    chunk_size = terms_per_chunk * slice_count
    loads_per_thread = -(-chunk_size // THREADS_PER_BLOCK)
    sum_count = _GROUP_WIDTH * tile_height
    staged_count = _MAX_LOADS_PER_THREAD * tile_height
    weight_rows_per_thread = chunk_count * terms_per_chunk
    unroll = weight_rows_per_thread * columns_per_group <= _MAX_WEIGHTS_IN_REGISTERS

    @_inline_device_function
    def accumulate_term(term: int, arguments: Any) -> None:
        """Add one staged input column, times one of this thread's weight rows, to its sums.

        `term` indexes this thread's weight rows within input chunk `chunk`, which is in `shared`.
        `sums` has `_GROUP_WIDTH` accumulators for each row of the tile.
        """
        sums, shared, weights, chunk = arguments
        for tile_row in range(tile_height):
            slice_index = _get_thread_index() // group_count
            value = shared[tile_row * _MAX_CHUNK_SIZE + term * slice_count + slice_index]
            for column in range(columns_per_group):
                weight = weights[(chunk * terms_per_chunk + term) * columns_per_group + column]
                sums[_GROUP_WIDTH * tile_row + column] += value * weight

    accumulate_all_terms = _build_loop(accumulate_term, terms_per_chunk, unroll)

    @_inline_device_function
    def accumulate_chunk(chunk: int, arguments: Any) -> None:
        """Copy one chunk of the input tile into shared memory, and add its terms to the sums.

        The tile is up to `row_count` rows of `inputs`, from [`first_row`, `first_column`] on, and
        `chunk` indexes its ranges of `chunk_size` columns. Every thread of the block must call
        this.
        """
        sums, shared, weights, inputs, first_row, row_count, first_column = arguments
        thread = _get_thread_index()
        # Loading into registers first puts every load in flight before any is waited for.
        # Indices are clamped: extra rows are never read back, and extra columns have zero weight.
        staged = cuda.local.array(staged_count, float32)
        for tile_row in range(tile_height):
            input_row = inputs[uint64(first_row + min(tile_row, row_count - 1))]
            for load in range(loads_per_thread):
                k = min(chunk * chunk_size + load * THREADS_PER_BLOCK + thread, inner_size - 1)
                value = input_row[uint64(first_column + k)]
                staged[_MAX_LOADS_PER_THREAD * tile_row + load] = value
        cuda.syncthreads()
        for tile_row in range(tile_height):
            for load in range(loads_per_thread):
                value = staged[_MAX_LOADS_PER_THREAD * tile_row + load]
                shared[tile_row * _MAX_CHUNK_SIZE + load * THREADS_PER_BLOCK + thread] = value
        cuda.syncthreads()
        accumulate_all_terms(0, (sums, shared, weights, chunk))

    accumulate_all_chunks = _build_loop(accumulate_chunk, chunk_count, unroll)

    @_inline_device_function
    def multiply_tile(
        shared: Array,
        weights: Array,
        inputs: Array,
        first_row: int,
        row_count: int,
        first_column: int,
    ) -> None:
        """Write the partial sums for inputs[first_row:][:row_count, first_column:] to `shared`.

        Every thread of the block must call this. Rows past `tile_height` are ignored.

        The product is that of those rows and the block's weight matrix, of which `weights` is this
        thread's part. `sum_partials` then adds up the threads' sums for one element.
        """
        thread = _get_thread_index()
        sums = cuda.local.array(sum_count, float32)
        for index in range(sum_count):
            sums[index] = ZERO
        accumulate_all_chunks(
            0, (sums, shared, weights, inputs, first_row, row_count, first_column)
        )
        cuda.syncthreads()
        for tile_row in range(tile_height):
            for column in range(columns_per_group):
                index = _GROUP_WIDTH * tile_row + column
                shared[index * _PARTIAL_SUM_STRIDE + thread] = sums[index]
        cuda.syncthreads()

    @_inline_device_function
    def sum_partials(shared: Array, tile_row: int, group: int, column: int) -> Any:
        """Return one element of the product: the sum of every slice's partial sum for it.

        The element is in row `tile_row`, and in column `column` of column group `group`. A slice is
        one thread's share of the inner dimension, whose sum `multiply_tile` left in `shared`.
        """
        offset = (_GROUP_WIDTH * tile_row + column) * _PARTIAL_SUM_STRIDE
        total = ZERO
        for slice_index in range(slice_count):
            total += shared[offset + slice_index * group_count + group]
        return total

    return _TileProduct(multiply_tile, sum_partials, weight_rows_per_thread)


@_device_function
def _load_gates(gates: Array, row: int, unit: int, unit_count: int, slot_count: int) -> Any:
    """Return a unit's four gate slots, with zero for all but the first `slot_count`.

    `gates[row]` holds the slots side by side, each `unit_count` wide.
    """
    return (
        gates[row, unit],
        gates[row, unit + unit_count] if slot_count > 1 else ZERO,
        gates[row, unit + 2 * unit_count] if slot_count > 2 else ZERO,
        gates[row, unit + 3 * unit_count] if slot_count > 3 else ZERO,
    )


@_device_function
def _store_gates(gates: Array, row: int, unit: int, unit_count: int, slots: Any) -> None:
    """Store a unit's four gate `slots` in `gates[row]`, where each slot is `unit_count` wide."""
    gates[row, unit] = slots[0]
    gates[row, unit + unit_count] = slots[1]
    gates[row, unit + 2 * unit_count] = slots[2]
    gates[row, unit + 3 * unit_count] = slots[3]


@_device_function
def _load_state(states: Array, row: int, unit: int, unit_count: int, state_count: int) -> Any:
    """Return a unit's pair of states, with zero for all but the first `state_count`.

    `states[row]` holds the states side by side, each `unit_count` wide.
    """
    return (
        states[row, unit] if state_count else ZERO,
        states[row, unit + unit_count] if state_count > 1 else ZERO,
    )


@_device_function
def _store_state(
    states: Array, row: int, unit: int, unit_count: int, state_count: int, pair: Any
) -> None:
    """Store a unit's first `state_count` (1 or 2) states of `pair`, `unit_count` columns apart."""
    states[row, unit] = pair[0]
    if state_count > 1:
        states[row, unit + unit_count] = pair[1]


@cache
def build_forward_kernel(cell: Cell, unit_count: int, units_per_block: int) -> Kernel:
    """Return the forward kernel for one cell and layer size. The module describes its arrays.

    In the tile product, each of the block's units is a group, whose columns are that unit's
    recurrent gate slots.
    """
    cell_forward = cell.forward
    input_blocks = cell.input_blocks
    recurrent_blocks = cell.recurrent_blocks
    state_count = cell.states
    first_recurrent_slot = GATE_SLOT_COUNT - recurrent_blocks
    tile_height = compute_tile_height(units_per_block)
    slice_count = THREADS_PER_BLOCK // units_per_block
    multiply_tile, sum_partials, weight_rows_per_thread = _build_tile_product(
        unit_count, units_per_block, recurrent_blocks, tile_height
    )
    weights_per_thread = weight_rows_per_thread * recurrent_blocks

    @_inline_device_function
    def get_recurrent_product(shared: Array, tile_row: int, group: int, slot: int) -> Any:
        """Return the state's product for one gate slot, or zero if the slot has none.

        `tile_row` and `group` index the sequence in the tile and the unit in the block. `shared`
        holds the partial sums that `multiply_tile` left.
        """
        if slot < first_recurrent_slot:
            return ZERO
        return sum_partials(shared, tile_row, group, slot - first_recurrent_slot)

    def recurrence_forward(
        y: Array,
        gates: Array,
        previous_states: Array,
        state: Array,
        is_state_carried: int,
        weight: Array,
        step_offsets: Array,
        row_flags: Array,
        clock_table: Array,
        is_linear: int,
        barrier_counters: Array,
    ) -> None:
        """Run every time step for this block's units and its share of the sequences.

        Grid axis x divides the units. Axis y divides the sequences, in tiles of `tile_height`; the
        blocks that share them form a band, and synchronise once per step on `barrier_counters`.

        Writes each row's output to `y` and its starting state to `previous_states`, and replaces
        the input's product in `gates` by the cell's saved values. If `is_state_carried`, `state`
        supplies each sequence's initial state and receives its final one.
        """
        shared = cuda.shared.array(_SHARED_SIZE, float32)
        weights = cuda.local.array(weights_per_thread, float32)
        # Every thread has a slice of the product. Those of the first slices also run the cell,
        # each for one row of the tile and one unit.
        slice_index = tile_row = _get_thread_index() // units_per_block
        group = _get_thread_index() % units_per_block
        unit = cuda.blockIdx.x * units_per_block + group
        step_count = len(step_offsets) - 1
        first_sequence = cuda.blockIdx.y * tile_height
        sequence_stride = cuda.gridDim.y * tile_height
        runs_cell = tile_row < tile_height and unit < unit_count

        for weight_row in range(weight_rows_per_thread):
            for block in range(recurrent_blocks):
                k = weight_row * slice_count + slice_index
                is_in_bounds = k < unit_count and unit < unit_count
                value = weight[k, block * unit_count + unit] if is_in_bounds else ZERO
                weights[weight_row * recurrent_blocks + block] = value

        if is_state_carried and runs_cell:
            for row in range(first_sequence + tile_row, step_offsets[1], sequence_stride):
                loaded_count = state_count if row_flags[row] & KEEP_STATE_FLAG else 0
                initial_state = _load_state(state, row, unit, unit_count, loaded_count)
                _store_state(previous_states, row, unit, unit_count, state_count, initial_state)

        for step in range(step_count):
            step_start = step_offsets[step]
            step_stop = step_offsets[step + 1]
            if step_start + first_sequence >= step_stop:
                return  # all of this band's sequences have ended
            # The sequences that have a row in the next step too.
            continuing_count = step_offsets[step + 2] - step_stop if step + 1 < step_count else 0
            has_previous_state = is_state_carried or step > 0
            _wait_at_barrier(barrier_counters, step + 1)
            for tile_start in range(first_sequence, step_stop - step_start, sequence_stride):
                row = step_start + tile_start + tile_row
                sequence = tile_start + tile_row
                is_active = runs_cell and row < step_stop
                input_product = ZERO, ZERO, ZERO, ZERO
                previous_state = ZERO, ZERO
                pulse = ZERO
                next_row_keeps_state = 0
                if is_active:  # these loads complete during the product
                    input_product = _load_gates(gates, row, unit, unit_count, input_blocks)
                    pulse = clock_table[row_flags[row] >> CLOCK_ROW_SHIFT, unit]
                    loaded_count = state_count if has_previous_state else 0
                    previous_state = _load_state(
                        previous_states, row, unit, unit_count, loaded_count
                    )
                    if sequence < continuing_count:
                        next_row_keeps_state = row_flags[step_stop + sequence] & KEEP_STATE_FLAG
                if has_previous_state:
                    first_row = step_start + tile_start
                    row_count = step_stop - step_start - tile_start
                    multiply_tile(shared, weights, previous_states, first_row, row_count, 0)
                if is_active:
                    recurrent_product = ZERO, ZERO, ZERO, ZERO
                    if has_previous_state:
                        recurrent_product = (
                            get_recurrent_product(shared, tile_row, group, 0),
                            get_recurrent_product(shared, tile_row, group, 1),
                            get_recurrent_product(shared, tile_row, group, 2),
                            get_recurrent_product(shared, tile_row, group, 3),
                        )
                    saved, next_state, y[row, unit] = cell_forward(
                        input_product, recurrent_product, previous_state, pulse, is_linear != 0
                    )
                    _store_gates(gates, row, unit, unit_count, saved)
                    if sequence < continuing_count:
                        next_state = next_state if next_row_keeps_state else (ZERO, ZERO)
                        next_row = step_stop + sequence
                        _store_state(
                            previous_states, next_row, unit, unit_count, state_count, next_state
                        )
                    elif is_state_carried:
                        _store_state(state, sequence, unit, unit_count, state_count, next_state)

    name = f"{cell.name}_forward_{unit_count}_{units_per_block}"
    return rename_closure(name, recurrence_forward)


@cache
def build_backward_kernel(cell: Cell, unit_count: int, units_per_block: int) -> Kernel:
    """Return the backward kernel for one cell and layer size. The module describes its arrays.

    Time runs in reverse. The gradient of the state that step t produced is

        dnext_state = (the cell's dprevious_state at t + 1) + dgates[t + 1] @ weight.T

    or zero where step t + 1 starts a new piece. The scratch array `dstate` (B, SH) carries the
    first term. The second is the tile product, in which a group is `_GROUP_WIDTH` adjacent units.
    """
    cell_backward = cell.backward
    state_count = cell.states
    inner_size = cell.recurrent_blocks * unit_count
    first_recurrent_column = GATE_SLOT_COUNT * unit_count - inner_size
    tile_height = compute_tile_height(units_per_block)
    group_count = units_per_block // _GROUP_WIDTH
    slice_count = THREADS_PER_BLOCK // group_count
    multiply_tile, sum_partials, weight_rows_per_thread = _build_tile_product(
        inner_size, group_count, _GROUP_WIDTH, tile_height
    )
    weights_per_thread = weight_rows_per_thread * _GROUP_WIDTH

    def recurrence_backward(
        dy: Array,
        gates: Array,
        previous_states: Array,
        dstate: Array,
        is_state_carried: int,
        weight: Array,
        step_offsets: Array,
        row_flags: Array,
        clock_table: Array,
        is_linear: int,
        barrier_counters: Array,
    ) -> None:
        """Backpropagate `dy` through time, for this block's units and its share of the sequences.

        Grid axis x divides the units. Axis y divides the sequences, in tiles of `tile_height`; the
        blocks that share them synchronise between steps on `barrier_counters`.

        Replaces the cell's saved values in `gates` by the gate slots' gradients. `dstate` is
        working space, with a row per sequence, for the state gradient that the cell returned at the
        following step. `is_state_carried` tells whether the forward pass had an initial state.
        """
        shared = cuda.shared.array(_SHARED_SIZE, float32)
        weights = cuda.local.array(weights_per_thread, float32)
        thread = _get_thread_index()
        first_unit = cuda.blockIdx.x * units_per_block
        tile_row = thread // units_per_block
        unit = first_unit + thread % units_per_block
        step_count = len(step_offsets) - 1
        first_sequence = cuda.blockIdx.y * tile_height
        sequence_stride = cuda.gridDim.y * tile_height
        runs_cell = tile_row < tile_height and unit < unit_count
        barrier_number = 0

        for weight_row in range(weight_rows_per_thread):
            for column in range(_GROUP_WIDTH):
                k = weight_row * slice_count + thread // group_count
                weight_unit = first_unit + _GROUP_WIDTH * (thread % group_count) + column
                is_in_bounds = k < inner_size and weight_unit < unit_count
                value = weight[weight_unit, k] if is_in_bounds else ZERO
                weights[_GROUP_WIDTH * weight_row + column] = value

        for step in range(step_count - 1, -1, -1):
            step_start = step_offsets[step]
            step_stop = step_offsets[step + 1]
            # The sequences that have a row in the next step too.
            continuing_count = step_offsets[step + 2] - step_stop if step + 1 < step_count else 0
            if first_sequence < continuing_count:
                barrier_number += 1
                _wait_at_barrier(barrier_counters, barrier_number)
            for tile_start in range(first_sequence, step_stop - step_start, sequence_stride):
                row = step_start + tile_start + tile_row
                sequence = tile_start + tile_row
                is_active = runs_cell and row < step_stop
                saved = ZERO, ZERO, ZERO, ZERO
                previous_state = ZERO, ZERO
                dnext_state = ZERO, ZERO
                pulse = ZERO
                doutput = ZERO
                next_row_keeps_state = 0
                if is_active:  # these loads complete during the product
                    saved = _load_gates(gates, row, unit, unit_count, GATE_SLOT_COUNT)
                    doutput = dy[row, unit]
                    loaded_count = state_count if is_state_carried or step else 0
                    previous_state = _load_state(
                        previous_states, row, unit, unit_count, loaded_count
                    )
                    pulse = clock_table[row_flags[row] >> CLOCK_ROW_SHIFT, unit]
                    if sequence < continuing_count:
                        next_row_keeps_state = row_flags[step_stop + sequence] & KEEP_STATE_FLAG
                        dnext_state = _load_state(dstate, sequence, unit, unit_count, state_count)
                if tile_start < continuing_count:
                    first_row = step_stop + tile_start
                    row_count = continuing_count - tile_start
                    multiply_tile(
                        shared, weights, gates, first_row, row_count, first_recurrent_column
                    )
                if is_active:
                    if next_row_keeps_state:
                        # Only the first state of the pair feeds the recurrent product.
                        group = thread % units_per_block // _GROUP_WIDTH
                        product = sum_partials(shared, tile_row, group, thread % _GROUP_WIDTH)
                        dnext_state = dnext_state[0] + product, dnext_state[1]
                    else:
                        dnext_state = ZERO, ZERO
                    dgates, dprevious_state = cell_backward(
                        saved, previous_state, doutput, dnext_state, pulse, is_linear != 0
                    )
                    _store_gates(gates, row, unit, unit_count, dgates)
                    _store_state(dstate, sequence, unit, unit_count, state_count, dprevious_state)

    name = f"{cell.name}_backward_{unit_count}_{units_per_block}"
    return rename_closure(name, recurrence_backward)
