"""Copying the operands of a matrix product into the layouts that the register tile reads.

The inner dimension is counted in *words*: one float or, with bf16, a pair of neighbours in the
space of one float32.

- The right operand is *packed*: each row of `packed` is a *panel* of two vectors' worth of columns,
  stored word after word and padded with zeros.
- The left operand is *staged* a block at a time, in rows `STAGED_ROW_STRIDE` apart. `scratch` has
  one row of `SCRATCH_SIZE` elements for each thread's block.
"""

from ...arrays import Array
from ..jit.decorators import jit_helper, jit_parallel_kernel
from .partition import count_blocks, partition_range
from .simd import (
    get_lane_count,
    load_vector,
    pack_bf16_pairs,
    prefetch_element,
    split_even_and_odd,
    store_vector,
)
from .tile import TILE_HEIGHT, VECTORS_PER_PANEL

# Sized so that a block of each operand and of the result together fit a 1 MB cache.
BLOCK_ROWS = 16 * TILE_HEIGHT
BLOCK_WORDS = 448
BLOCK_COLUMNS = 256
ROW_PADDING = 16  # keeps rows that would be a power of two apart out of the same cache sets
STAGED_ROW_STRIDE = BLOCK_WORDS + ROW_PADDING
SCRATCH_SIZE = BLOCK_ROWS * STAGED_ROW_STRIDE

NO_COLUMN_SUMS = -1
_TRANSPOSE_BLOCK_SIZE = 416  # elements; even, and no more than `BLOCK_WORDS`
_STAGING_PREFETCH_ROWS = 2
_PACKING_PREFETCH_ROWS = 4


@jit_helper(inline=True)
def get_word_size(use_bf16: bool) -> int:
    """Return the number of matrix elements in a word: one float, or a pair of bf16 values."""
    return 2 if use_bf16 else 1


@jit_helper(inline=True)
def count_words(element_count: int, use_bf16: bool) -> int:
    """Return the number of words that hold `element_count` elements of the inner dimension.

    A word is one float or, with `use_bf16`, two bf16 values in the space of one float32.
    """
    return (element_count + 1) // 2 if use_bf16 else element_count


@jit_helper
def stage_rows(
    scratch: Array,
    thread_index: int,
    a: Array,
    first_row: int,
    row_count: int,
    first_column: int,
    column_count: int,
    use_bf16: bool,
) -> None:
    """Copy a block of `a` into `scratch[thread_index]`, as rows of words `STAGED_ROW_STRIDE` apart.

    The block is `row_count` by `column_count`, and starts at `a[first_row, first_column]`.

    A word is one float or, with `use_bf16`, two adjacent elements of a row rounded to bf16.
    """
    lane_count = get_lane_count(a)
    for row_offset in range(row_count):
        row = first_row + row_offset
        for word in range(0, count_words(column_count, use_bf16), lane_count):
            column_offset = 2 * word if use_bf16 else word
            column = first_column + column_offset
            remaining = column_count - column_offset
            prefetch_element(a, row + _STAGING_PREFETCH_ROWS, column)
            words = load_vector(a, row, column, remaining)
            if use_bf16:
                prefetch_element(a, row + _STAGING_PREFETCH_ROWS, column + lane_count)
                following = load_vector(a, row, column + lane_count, remaining - lane_count)
                even, odd = split_even_and_odd(words, following)
                words = pack_bf16_pairs(even, odd)
            position = row_offset * STAGED_ROW_STRIDE + word
            store_vector(scratch, thread_index, position, lane_count, words)


@jit_helper
def pack_block(
    packed: Array,
    first_panel: int,
    first_word: int,
    b: Array,
    first_row: int,
    row_count: int,
    first_column: int,
    column_count: int,
    column_sums: Array,
    first_sum_column: int,
    use_bf16: bool,
) -> None:
    """Pack a block of `b` into the panels `packed[first_panel:]`, from word `first_word` on.

    The block is `row_count` by `column_count`, and starts at `b[first_row, first_column]`. Unless
    `first_sum_column` is `NO_COLUMN_SUMS`, the sums of its columns are added to
    `column_sums[0, first_sum_column:]`. That gives a bias's gradient without another pass over `b`.

    A panel is a row of `packed` that holds two vectors' worth of `b`'s columns, word after word and
    padded with zeros. A word is one row of `b` or, with `use_bf16`, two rows paired as bf16.
    """
    lane_count = get_lane_count(b)
    panel_width = VECTORS_PER_PANEL * lane_count
    padded_column_count = count_blocks(column_count, panel_width) * panel_width
    for word in range(count_words(row_count, use_bf16)):
        row_offset = 2 * word if use_bf16 else word
        row = first_row + row_offset
        for column_offset in range(0, padded_column_count, lane_count):
            column = first_column + column_offset
            remaining = column_count - column_offset
            prefetch_element(b, row + _PACKING_PREFETCH_ROWS, column)
            words = load_vector(b, row, column, remaining)
            sums = words
            if use_bf16:
                prefetch_element(b, row + _PACKING_PREFETCH_ROWS + 1, column)
                has_next_row = row_offset + 1 < row_count
                next_row = load_vector(b, row + 1, column, remaining if has_next_row else 0)
                sums = words + next_row
                words = pack_bf16_pairs(words, next_row)
            panel = first_panel + column_offset // panel_width
            column_in_panel = column_offset & (panel_width - 1)
            position = (first_word + word) * panel_width + column_in_panel
            store_vector(packed, panel, position, lane_count, words)
            if first_sum_column >= 0:
                sum_column = first_sum_column + column_offset
                sums = sums + load_vector(column_sums, 0, sum_column, remaining)
                store_vector(column_sums, 0, sum_column, remaining, sums)


@jit_parallel_kernel
def pack_matrix(
    thread_index: int, thread_count: int, packed: Array, b: Array, width: int, use_bf16: bool
) -> None:
    """Pack `b[:, :width]` into panels, as the right operand of a product.

    Each row of `packed` receives one panel: two vectors' worth of columns, stored contiguously.
    This thread packs its share of the rows of `b`.
    """
    # In pairs of rows, so that no bf16 word is divided between threads.
    row_start, row_stop = partition_range(thread_index, thread_count, len(b), 2)
    pack_block(
        packed,
        first_panel=0,
        first_word=count_words(row_start, use_bf16),
        b=b,
        first_row=row_start,
        row_count=row_stop - row_start,
        first_column=0,
        column_count=width,
        column_sums=b,  # unused
        first_sum_column=NO_COLUMN_SUMS,
        use_bf16=use_bf16,
    )


@jit_parallel_kernel
def pack_transposed_matrix(
    thread_index: int,
    thread_count: int,
    packed: Array,
    b: Array,
    column_start: int,
    column_stop: int,
    scratch: Array,
    use_bf16: bool,
) -> None:
    """Pack `b[:, column_start:column_stop].T` into `packed`, as the right operand of a product.

    Each row of `packed` receives one panel: two vectors' worth of the transpose's columns, which
    are rows of `b`. These are copied to `scratch[thread_index]` as words (floats, or bf16 pairs), a
    block of columns at a time, and then transposed word by word.
    """
    inner_size = column_stop - column_start
    panel_width = VECTORS_PER_PANEL * get_lane_count(b)
    row_start, row_stop = partition_range(thread_index, thread_count, len(b), panel_width)
    staged = scratch[thread_index]
    for first_row in range(row_start, row_stop, panel_width):
        row_count = min(panel_width, len(b) - first_row)
        panel = packed[first_row // panel_width]
        for inner_offset in range(0, inner_size, _TRANSPOSE_BLOCK_SIZE):
            block_size = min(_TRANSPOSE_BLOCK_SIZE, inner_size - inner_offset)
            first_column = column_start + inner_offset
            stage_rows(
                scratch, thread_index, b, first_row, row_count, first_column, block_size, use_bf16
            )
            first_word = count_words(inner_offset, use_bf16)
            for word in range(count_words(block_size, use_bf16)):
                target = panel[(first_word + word) * panel_width :]
                source = staged[word:]
                for row in range(panel_width):
                    target[row] = source[row * STAGED_ROW_STRIDE] if row < row_count else 0
