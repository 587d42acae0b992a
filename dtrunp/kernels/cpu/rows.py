"""Kernels that treat each row, or each element, independently of the others."""

import math
from typing import Any

from numba import uint64

from ...arrays import Array
from ..jit.decorators import jit_helper, jit_parallel_kernel
from ..maths import (
    compute_adam_update,
    compute_clip_factor,
    exp,
    flush,
    is_kept_by_dropout,
    tanh,
    tanh_slope,
)
from .partition import partition_range
from .simd import (
    get_lane_count,
    load_vector,
    pad_lanes,
    prefetch_element,
    reduce_max,
    reduce_sum,
    select_larger,
    store_vector,
)

# The values of `operation` in `apply_elementwise`.
TANH = 0
TANH_BACKWARD = 1
DROPOUT = 2

NORM_SHARD_COUNT = 256
_CHUNK_ROWS = 8  # where the cost of rows varies, threads take this many at a time, round-robin
_MAX_TABLE_STREAMS = 12  # reading more rows side by side would defeat the hardware's prefetching


@jit_parallel_kernel
def multiply_sparse(
    thread_index: int,
    thread_count: int,
    out: Array,
    table: Array,
    row_spans: Array,
    column_indices: Array,
    values: Array,
    accumulate: bool,
) -> None:
    """Set `out = sparse @ table`, or add to it if `accumulate`, in the columns that both have.

    Row r of the result is the sum of `values[e] * table[column_indices[e]]` over the entries e in
    `range(*row_spans[r])`. Four vectors of it are summed in registers at a time.
    """
    width = min(out.shape[1], table.shape[1])
    lanes = get_lane_count(table)
    row_count = len(row_spans)
    for chunk_start in range(thread_index * _CHUNK_ROWS, row_count, thread_count * _CHUNK_ROWS):
        for row in range(chunk_start, min(chunk_start + _CHUNK_ROWS, row_count)):
            entry_start = row_spans[row, 0]
            entry_stop = row_spans[row, 1]
            # An empty row still takes one pass, which writes its zeros.
            for pass_start in range(
                entry_start, max(entry_stop, entry_start + 1), _MAX_TABLE_STREAMS
            ):
                pass_stop = min(pass_start + _MAX_TABLE_STREAMS, entry_stop)
                for column in range(0, width, 4 * lanes):
                    count = width - column
                    for prefetch_column in range(column, column + 4 * lanes, lanes):
                        prefetch_element(out, row + 1, prefetch_column)
                    # Loading no elements starts the sums from zero.
                    old_count = count if accumulate or pass_start > entry_start else 0
                    sum_0 = load_vector(out, row, column, old_count)
                    sum_1 = load_vector(out, row, column + lanes, old_count - lanes)
                    sum_2 = load_vector(out, row, column + 2 * lanes, old_count - 2 * lanes)
                    sum_3 = load_vector(out, row, column + 3 * lanes, old_count - 3 * lanes)
                    for entry in range(pass_start, pass_stop):
                        index = column_indices[entry]
                        value = values[entry]
                        vector = load_vector(table, index, column, count)
                        sum_0 = sum_0 + value * vector
                        vector = load_vector(table, index, column + lanes, count - lanes)
                        sum_1 = sum_1 + value * vector
                        vector = load_vector(table, index, column + 2 * lanes, count - 2 * lanes)
                        sum_2 = sum_2 + value * vector
                        vector = load_vector(table, index, column + 3 * lanes, count - 3 * lanes)
                        sum_3 = sum_3 + value * vector
                    store_vector(out, row, column, count, sum_0)
                    store_vector(out, row, column + lanes, count - lanes, sum_1)
                    store_vector(out, row, column + 2 * lanes, count - 2 * lanes, sum_2)
                    store_vector(out, row, column + 3 * lanes, count - 3 * lanes, sum_3)


@jit_parallel_kernel
def apply_elementwise(
    thread_index: int,
    thread_count: int,
    operation: int,
    x: Array,
    y: Array,
    seed: int,
    threshold: int,
    scale: Any,
) -> None:
    """Apply `operation` in place to `x`. Both `x` and `y` are one long row.

    - `TANH`: `x = tanh(x)`.
    - `TANH_BACKWARD`: `x *= 1 - y**2`, where `y` is the forward pass's output.
    - `DROPOUT`: `x *= scale` where the hash of `seed` and the index reaches `threshold`, and 0
      elsewhere. With the same `seed`, this is also the backward pass.

    The three share a kernel so that only one has to be compiled.
    """
    lane_count = get_lane_count(x)
    start, stop = partition_range(thread_index, thread_count, x.shape[1], lane_count)
    if operation == DROPOUT:
        zero = scale - scale  # of the array's type
        elements = x[0, start:stop]
        for offset in range(len(elements)):
            is_kept = is_kept_by_dropout(seed, start + offset, threshold)
            elements[offset] = elements[offset] * scale if is_kept else zero
        return
    for column in range(start, stop, lane_count):
        count = stop - column
        vector = load_vector(x, 0, column, count)
        if operation == TANH:
            vector = tanh(vector)
        else:
            vector = vector * tanh_slope(load_vector(y, 0, column, count))
        store_vector(x, 0, column, count, vector)


@jit_helper(inline=True)
def _exponentiate_logits(
    outputs: Array, row: int, token_start: int, token_stop: int, target: int
) -> tuple[Any, Any]:
    """Replace each logit in `outputs[row, token_start:token_stop]` by `exp(logit - max_logit)`.

    Returns their sum, and `logit - max_logit` for the token `target`.
    """
    lane_count = get_lane_count(outputs)
    first_logit = outputs[row, token_start]  # as padding, it cannot change the maximum
    maxima = pad_lanes(load_vector(outputs, row, token_start, 0), 0, first_logit)
    for column in range(token_start, token_stop, lane_count):
        count = token_stop - column
        logits = load_vector(outputs, row, column, count)
        maxima = select_larger(maxima, pad_lanes(logits, count, first_logit))
    max_logit = reduce_max(maxima)
    shifted_target_logit = outputs[row, target] - max_logit

    sums = maxima - maxima  # a vector of zeros
    for column in range(token_start, token_stop, lane_count):
        count = token_stop - column
        logits = load_vector(outputs, row, column, count)
        weights = pad_lanes(flush(exp(logits - max_logit)), count, 0)
        store_vector(outputs, row, column, count, weights)
        sums = sums + weights
    return reduce_sum(sums), shifted_target_logit


@jit_parallel_kernel
def compute_softmax_loss(
    thread_index: int,
    thread_count: int,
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
    gradient_scale: float,
) -> None:
    """Write each row's loss in nats, and replace `outputs` with its gradient or probabilities.

    `outputs` is (N, C) and `losses` is (N, 1); the arrays after them are a `SoftmaxInputs`. With z
    a row of `outputs`, the logit of a legal token t is its own column, plus one shared column for
    each logit factor k, plus each of the row's biases b that names it (whose column -1 reads 1):

        logit[t] = z[t] + sum of z[factor_columns[k] + class_maps[factor_map_indices[k], t]]
                        + sum of bias_values[b] * z[bias_columns[b]]
        loss     = log(sum of exp(logit)) - logit[target]
        dlogit   = gradient_scale * (p - [t is the target])

    Each column's gradient is the sum of dlogit over the tokens that read it, for a bias times its
    value. If `gradient_scale` is 0, z becomes p instead, with 0 outside the legal tokens.
    """
    # Indices are cast to `uint64` to skip Numba's test for negative ones.
    row_count = len(outputs)
    lane_count = get_lane_count(outputs)
    for chunk_start in range(thread_index * _CHUNK_ROWS, row_count, thread_count * _CHUNK_ROWS):
        for row in range(chunk_start, min(chunk_start + _CHUNK_ROWS, row_count)):
            z = outputs[row]
            token_start = legal_ranges[row, 0]
            token_stop = legal_ranges[row, 1]
            target = targets[row]

            # Turn the tokens' own columns into logits.
            for factor in range(len(factor_columns)):
                token_classes = class_maps[factor_map_indices[row, factor]]
                class_logits = z[factor_columns[factor] :]
                for token in range(token_start, token_stop):
                    z[uint64(token)] += class_logits[token_classes[uint64(token)]]
            for bias in range(bias_spans[row, 0], bias_spans[row, 1]):
                gate_column = bias_columns[bias]
                value = bias_values[bias]
                token_column = uint64(bias_token_ids[bias])
                z[token_column] += value * z[uint64(gate_column)] if gate_column >= 0 else value

            # Turn the logits into p, times `gradient_scale` unless that is 0. A caller that ignores
            # the losses may pass a placeholder target below the legal range.
            total, shifted_target_logit = _exponentiate_logits(
                outputs, row, token_start, token_stop, max(target, token_start)
            )
            losses[row, 0] = math.log(total) - shifted_target_logit
            multiplier = (gradient_scale if gradient_scale else 1.0) / total
            for column in range(token_start, token_stop, lane_count):
                count = token_stop - column
                weights = load_vector(outputs, row, column, count)
                store_vector(outputs, row, column, count, weights * multiplier)
            z[:token_start] = 0
            z[token_stop:] = 0
            if not gradient_scale:
                continue

            # Complete dlogit, and add it to the shared columns. Factors are the inner loop, since
            # consecutive additions to the column of one class would stall.
            z[target] -= gradient_scale
            for token in range(token_start, token_stop):
                for factor in range(len(factor_columns)):
                    token_class = class_maps[uint64(factor_map_indices[row, factor]), uint64(token)]
                    z[uint64(factor_columns[factor] + token_class)] += z[uint64(token)]
            for bias in range(bias_spans[row, 0], bias_spans[row, 1]):
                if bias_columns[bias] >= 0:
                    dlogit = z[uint64(bias_token_ids[bias])]
                    z[uint64(bias_columns[bias])] += bias_values[bias] * dlogit


@jit_parallel_kernel
def sum_squares(thread_index: int, thread_count: int, shard_sums: Array, x: Array) -> None:
    """Write the sum of squares of each of `NORM_SHARD_COUNT` shards of `x[0]` to `shard_sums[0]`.

    The number of shards is fixed, so that their total does not depend on `thread_count`.
    """
    lane_count = get_lane_count(x)
    for shard in range(thread_index, NORM_SHARD_COUNT, thread_count):
        start, stop = partition_range(shard, NORM_SHARD_COUNT, x.shape[1], lane_count)
        sums = load_vector(x, 0, 0, 0)  # a vector of zeros
        for column in range(start, stop, lane_count):
            vector = load_vector(x, 0, column, stop - column)
            sums = sums + vector * vector
        shard_sums[0, shard] = reduce_sum(sums)


@jit_parallel_kernel
def apply_adam_update(
    thread_index: int,
    thread_count: int,
    values: Array,
    gradient: Array,
    mean: Array,
    mean_square: Array,
    average: Array,
    coefficients: Array,
    squared_norm: Any,
) -> None:
    """Clip the gradient, take an Adam step and update the values' running `average`, in one pass.

    The five matrices are one long row each. `mean` and `mean_square` are Adam's running averages of
    the gradient, `coefficients` holds the fields of `AdamCoefficients`, and `squared_norm` is that
    of the whole gradient.
    """
    step_size, mean_rate, square_rate, epsilon, decay_factor, max_norm, averaging_rate = (
        coefficients
    )
    step_coefficients = step_size, mean_rate, square_rate, epsilon, decay_factor
    clip_factor = compute_clip_factor(squared_norm, max_norm)
    lane_count = get_lane_count(values)
    start, stop = partition_range(thread_index, thread_count, values.shape[1], lane_count)
    for column in range(start, stop, lane_count):
        count = stop - column
        new_values, new_mean, new_mean_square = compute_adam_update(
            load_vector(values, 0, column, count),
            flush(load_vector(gradient, 0, column, count) * clip_factor),
            load_vector(mean, 0, column, count),
            load_vector(mean_square, 0, column, count),
            step_coefficients,
        )
        store_vector(values, 0, column, count, new_values)
        store_vector(mean, 0, column, count, new_mean)
        store_vector(mean_square, 0, column, count, new_mean_square)
        if averaging_rate:
            old_average = load_vector(average, 0, column, count)
            new_average = old_average + averaging_rate * (new_values - old_average)
            store_vector(average, 0, column, count, new_average)
