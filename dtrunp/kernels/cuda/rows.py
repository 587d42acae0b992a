"""GPU kernels that treat each row, or each element, independently. They mirror `cpu/rows.py`.

No float is added atomically, so a run is reproducible bit for bit.
"""

import math
from typing import Any

from numba import float32

from ...arrays import Array
from ..maths import (
    ONE,
    ZERO,
    compute_adam_update,
    compute_clip_factor,
    exp,
    flush,
    is_kept_by_dropout,
    tanh,
    tanh_slope,
)
from .threads import SIMULATED, THREADS_PER_BLOCK, cuda

# The operations of `apply_elementwise`.
TANH_FORWARD = 0
TANH_BACKWARD = 1
DROPOUT = 2
BROADCAST_ROW = 3

SOFTMAX_THREADS_PER_BLOCK = 4 if SIMULATED else 64
NORM_SHARD_COUNT = 2 if SIMULATED else THREADS_PER_BLOCK  # at most one per thread of a block

_LOWEST_LOGIT = -1e30


@cuda.jit(device=True)
def _reduce_block(shared: Array, value: Any, use_maximum: bool) -> Any:
    """Return, in every thread, the sum or the maximum of all the block's values.

    Every thread must call this. `shared` is shared memory with an element per thread.
    """
    thread = cuda.threadIdx.x
    stride = cuda.blockDim.x // 2
    cuda.syncthreads()
    shared[thread] = value
    while stride:
        cuda.syncthreads()
        if thread < stride:
            other = shared[thread + stride]
            shared[thread] = max(shared[thread], other) if use_maximum else shared[thread] + other
        stride //= 2
    cuda.syncthreads()
    return shared[0]


def multiply_sparse(
    out: Array,
    table: Array,
    row_spans: Array,
    column_indices: Array,
    values: Array,
    accumulate: int,
    columns_per_block: int,
) -> None:
    """Write sparse @ table to `out`, or add it if `accumulate`, in the columns that both have.

    Block (row, i) computes the i-th group of `columns_per_block` columns, a power of two. If the
    block has more threads than that, the threads of one column divide the row's entries.
    """
    shared = cuda.shared.array(THREADS_PER_BLOCK, float32)
    thread = cuda.threadIdx.x
    row = cuda.blockIdx.x
    column_count = min(out.shape[1], table.shape[1])
    column = cuda.blockIdx.y * columns_per_block + (thread & (columns_per_block - 1))
    threads_per_column = THREADS_PER_BLOCK // columns_per_block
    total = ZERO
    if column < column_count:
        first_entry = row_spans[row, 0] + thread // columns_per_block
        for entry in range(first_entry, row_spans[row, 1], threads_per_column):
            total += values[entry] * table[column_indices[entry], column]
    if threads_per_column > 1:
        shared[thread] = total
        cuda.syncthreads()
        # The first thread of each column adds up the others' partial sums.
        stop_thread = THREADS_PER_BLOCK if thread < columns_per_block else 0
        for other_thread in range(thread + columns_per_block, stop_thread, columns_per_block):
            total += shared[other_thread]
    if thread < columns_per_block and column < column_count:
        out[row, column] = out[row, column] + total if accumulate else total


def apply_elementwise(
    operation: int, x: Array, y: Array, seed: int, threshold: int, scale: Any
) -> None:
    """Update `x` in place, a block per row. The operations share a kernel, to compile only once.

    BROADCAST_ROW   x = y[0], which writes a bias before its product is added
    TANH_FORWARD    x = tanh(x)
    TANH_BACKWARD   x *= 1 - y², where y is the forward pass's output
    DROPOUT         x *= `scale`, or 0 where a hash of `seed` and the index is below `threshold`
    """
    row = cuda.blockIdx.x
    column_count = y.shape[1]
    for column in range(cuda.threadIdx.x, column_count, THREADS_PER_BLOCK):
        if operation == BROADCAST_ROW:
            x[row, column] = y[0, column]
        elif operation == TANH_FORWARD:
            x[row, column] = tanh(x[row, column])
        elif operation == TANH_BACKWARD:
            x[row, column] *= tanh_slope(y[row, column])
        else:
            is_kept = is_kept_by_dropout(seed, row * column_count + column, threshold)
            x[row, column] = x[row, column] * scale if is_kept else ZERO


def compute_softmax_loss(
    outputs: Array,
    losses: Array,
    legal_ranges: Array,
    targets: Array,
    factor_map_indices: Array,
    bias_spans: Array,
    factor_columns: Array,
    class_maps: Array,
    bias_token_ids: Array,
    bias_columns: Array,
    bias_values: Array,
    gradient_scale: Any,
) -> None:
    """Write each row's loss, and replace its outputs by probabilities or by their gradient.

    A block takes a row z of `outputs`. The arrays after `losses` are the fields of `SoftmaxInputs`.
    For each legal token:

        logit  = z[token]
               + the sum over factors of z[the factor's column for the token's class]
               + the sum over the token's biases of value * z[gate column], or value if ungated
        loss   = log(the sum of exp(logit)) - the target's logit
        dlogit = gradient_scale * (probability - [token is the target])

    If `gradient_scale` is 0, the tokens' columns receive the probabilities. Otherwise each column
    receives the sum of dlogit over the tokens that read it, times the value in the case of a bias.
    """
    shared = cuda.shared.array(SOFTMAX_THREADS_PER_BLOCK, float32)
    thread = cuda.threadIdx.x
    row = cuda.blockIdx.x
    factor_count = len(factor_columns)
    z = outputs[row]
    first_legal = legal_ranges[row, 0]
    stop_legal = legal_ranges[row, 1]
    target = targets[row]

    # Replace each legal token's output by its logit.
    max_logit = float32(_LOWEST_LOGIT)
    for token in range(first_legal + thread, stop_legal, SOFTMAX_THREADS_PER_BLOCK):
        logit = z[token]
        for factor in range(factor_count):
            logit += z[factor_columns[factor] + class_maps[factor_map_indices[row, factor], token]]
        for bias in range(bias_spans[row, 0], bias_spans[row, 1]):
            if bias_token_ids[bias] == token:
                gate = z[bias_columns[bias]] if bias_columns[bias] >= 0 else ONE
                logit += bias_values[bias] * gate
        z[token] = logit
        max_logit = max(max_logit, logit)
    max_logit = _reduce_block(shared, max_logit, True)

    # Normalise, with every logit shifted by the maximum so that exp cannot overflow.
    target_logit = z[max(target, first_legal)] - max_logit
    normaliser = ZERO
    for token in range(first_legal + thread, stop_legal, SOFTMAX_THREADS_PER_BLOCK):
        normaliser += exp(z[token] - max_logit)
    normaliser = _reduce_block(shared, normaliser, False)
    if thread == 0:
        losses[row, 0] = math.log(normaliser) - target_logit
    multiplier = (gradient_scale if gradient_scale > ZERO else ONE) / normaliser
    for column in range(thread, len(z), SOFTMAX_THREADS_PER_BLOCK):
        is_legal = first_legal <= column < stop_legal
        scaled_probability = flush(exp(z[column] - max_logit)) * multiplier if is_legal else ZERO
        z[column] = scaled_probability - gradient_scale if column == target else scaled_probability

    if factor_count and gradient_scale > ZERO:
        # Each thread gathers the gradient of its own columns, so that no atomic sum is needed.
        cuda.syncthreads()
        for column in range(factor_columns[0] + thread, len(z), SOFTMAX_THREADS_PER_BLOCK):
            factor = factor_count - 1
            while factor_columns[factor] > column:
                factor -= 1
            token_classes = class_maps[factor_map_indices[row, factor]]
            column_class = column - factor_columns[factor]
            gradient = ZERO
            for token in range(first_legal, stop_legal):
                if token_classes[token] == column_class:
                    gradient += z[token]
            z[column] = gradient
        token_count = class_maps.shape[1]  # the gates lie between the tokens and the factors
        for column in range(token_count + thread, factor_columns[0], SOFTMAX_THREADS_PER_BLOCK):
            gradient = ZERO
            for bias in range(bias_spans[row, 0], bias_spans[row, 1]):
                if bias_columns[bias] == column:
                    gradient += bias_values[bias] * z[bias_token_ids[bias]]
            z[column] = gradient


def sum_squares(partial_sums: Array, x: Array) -> None:
    """Write one number per block to partial_sums (1, blocks). They add up to |x|², for x (1, P)."""
    shared = cuda.shared.array(THREADS_PER_BLOCK, float32)
    total = ZERO
    for index in range(cuda.grid(1), x.shape[1], cuda.gridsize(1)):
        total += x[0, index] * x[0, index]
    total = _reduce_block(shared, total, False)
    if cuda.threadIdx.x == 0:
        partial_sums[0, cuda.blockIdx.x] = total


def apply_adam_update(
    values: Array,
    gradient: Array,
    first_moment: Array,
    second_moment: Array,
    averaged_values: Array,
    coefficients: Array,
    partial_norms: Array,
) -> None:
    """Clip the gradient, take one Adam step and update the weights' moving average.

    The first five arrays are (1, P). `coefficients` holds the fields of `AdamCoefficients`,
    and `partial_norms` is the result of `sum_squares` for the gradient.
    """
    shared = cuda.shared.array(THREADS_PER_BLOCK, float32)
    thread = cuda.threadIdx.x
    partial_norm = partial_norms[0, thread] if thread < NORM_SHARD_COUNT else ZERO
    squared_norm = _reduce_block(shared, partial_norm, False)
    update_rule = (
        coefficients[0],  # step size
        coefficients[1],  # 1 - beta1
        coefficients[2],  # 1 - beta2
        coefficients[3],  # epsilon
        coefficients[4],  # fraction of a value that remains after weight decay
    )
    max_gradient_norm = coefficients[5]
    clip_factor = compute_clip_factor(squared_norm, max_gradient_norm)
    averaging_rate = coefficients[6]
    for index in range(cuda.grid(1), values.shape[1], cuda.gridsize(1)):
        value, first_moment[0, index], second_moment[0, index] = compute_adam_update(
            values[0, index],
            flush(gradient[0, index] * clip_factor),
            first_moment[0, index],
            second_moment[0, index],
            update_rule,
        )
        values[0, index] = value
        if averaging_rate > ZERO:
            averaged_values[0, index] += averaging_rate * (value - averaged_values[0, index])
