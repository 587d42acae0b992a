"""Matrix products: cache blocking and the division between threads, around the register tile.

`packing.py` defines words, panels and staging. Threads form a grid: a *band* is a range of the
result's rows, and a *strip* is a range of its columns. The inner dimension is never divided between
threads, so results do not depend on their number.
"""

from ...arrays import Array
from ..jit.decorators import jit_helper, jit_parallel_kernel
from .packing import (
    BLOCK_COLUMNS,
    BLOCK_ROWS,
    BLOCK_WORDS,
    NO_COLUMN_SUMS,
    STAGED_ROW_STRIDE,
    count_words,
    get_word_size,
    pack_block,
    stage_rows,
)
from .partition import count_blocks, partition_range, split_thread_count
from .simd import CACHE_LINE_BYTES, get_lane_count, prefetch_element
from .tile import TILE_HEIGHT, VECTORS_PER_PANEL, get_address, multiply_tile

# The values of `addend_mode`: what is added to a product.
ADD_NOTHING = 0
ADD_BIAS = 1
ADD_TO_OUTPUT = 2

NO_PREFETCH = -1
GRADIENT_BLOCK_WORDS = 208  # as `BLOCK_WORDS`, for `multiply_transposed`
_SHORT_PRODUCT_ROWS = 4 * TILE_HEIGHT  # up to this many rows, reading the panels dominates
_MIN_BAND_ROWS = 8 * TILE_HEIGHT
_MIN_STRIP_PANELS = 3


@jit_helper(inline=True)
def _prefetch_lines(
    array: Array, first_row: int, first_column: int, width: int, first_line: int, line_count: int
) -> None:
    """Prefetch `line_count` cache lines of `array[first_row:, first_column:][:, :width]`.

    The block's lines are numbered row by row, and these start at `first_line`. Called between
    tiles, this brings in what is needed next while the arithmetic continues.
    """
    line_size = CACHE_LINE_BYTES // array.itemsize
    row_offset, line_in_row = divmod(first_line, count_blocks(width, line_size))
    column_offset = line_in_row * line_size
    for _ in range(line_count):
        prefetch_element(array, first_row + row_offset, first_column + column_offset)
        column_offset += line_size
        if column_offset >= width:
            row_offset += 1
            column_offset = 0


@jit_helper(shared=True)
def multiply_rows(
    out: Array,
    out_row: int,
    a: Array,
    a_row: int,
    a_column: int,
    packed_b: Array,
    row_count: int,
    inner_size: int,
    column_start: int,
    column_stop: int,
    addend_mode: int,
    bias: Array,
    is_reversed: bool,
    prefetch_array: Array,
    prefetch_row: int,
    scratch: Array,
    thread_index: int,
    use_bf16: bool,
) -> None:
    """Compute `row_count` rows of `out[out_row:] = addend + a[a_row:, a_column:] @ b`, serially.

    Args:
        packed_b: The panels of `b`, which has `inner_size` rows. A panel is two vectors' worth of
            columns, stored contiguously in words: floats, or bf16 pairs if `use_bf16`.
        column_start: With `column_stop`, the columns to compute. Those from the start of this
            column's panel are written too.
        addend_mode: `ADD_NOTHING`, `ADD_BIAS` for `bias[0]`, or `ADD_TO_OUTPUT`.
        is_reversed: Whether to take the panels in reverse order. Alternating this lets a repeated
            product begin with the panels that are still cached.
        prefetch_array: An array that the caller reads next. Up to `row_count` of its rows, from
            `prefetch_row` on, are prefetched meanwhile, unless that is `NO_PREFETCH`.
        scratch: Row `thread_index` receives each block of `a` before it is multiplied.
    """
    out_stride = out.shape[1]
    panel_width = VECTORS_PER_PANEL * get_lane_count(out)
    column_start -= column_start % panel_width
    column_count = column_stop - column_start
    word_size = get_word_size(use_bf16)
    word_count = count_words(inner_size, use_bf16)
    words_per_block = count_blocks(word_count, count_blocks(word_count, BLOCK_WORDS))  # evenly
    # A short product takes one panel at a time, so that reading them overlaps the arithmetic.
    group_width = BLOCK_COLUMNS if row_count > _SHORT_PRODUCT_ROWS else panel_width
    group_count = count_blocks(column_count, group_width)

    # The prefetches are spread evenly over the tiles.
    tile_count = count_blocks(row_count, TILE_HEIGHT) * count_blocks(column_count, panel_width)
    tile_count *= count_blocks(word_count, words_per_block)
    prefetch_width = prefetch_array.shape[1]
    lines_per_row = count_blocks(prefetch_width * prefetch_array.itemsize, CACHE_LINE_BYTES)
    line_count = min(row_count, _SHORT_PRODUCT_ROWS) * lines_per_row
    lines_per_tile = count_blocks(line_count, max(tile_count, 1))
    next_line = 0

    for block_row in range(0, row_count, BLOCK_ROWS):
        block_height = min(BLOCK_ROWS, row_count - block_row)
        for first_word in range(0, word_count, words_per_block):
            block_words = min(words_per_block, word_count - first_word)
            inner_offset = first_word * word_size
            stage_rows(
                scratch,
                thread_index,
                a,
                first_row=a_row + block_row,
                row_count=block_height,
                first_column=a_column + inner_offset,
                column_count=min(block_words * word_size, inner_size - inner_offset),
                use_bf16=use_bf16,
            )
            mode = addend_mode if first_word == 0 else ADD_TO_OUTPUT
            panel_offset = first_word * panel_width
            panel_size = block_words * panel_width
            for group_index in range(group_count):
                group = group_count - 1 - group_index if is_reversed else group_index
                group_start = column_start + group * group_width
                group_stop = min(group_start + group_width, column_stop)
                row = 0
                while row < block_height:
                    tile_height = block_height - row  # until the first tile picks its shape
                    for column in range(group_start, group_stop, panel_width):
                        if prefetch_row >= 0:
                            _prefetch_lines(
                                prefetch_array, prefetch_row, 0, prefetch_width,
                                next_line, lines_per_tile,
                            )  # fmt: skip
                            next_line += lines_per_tile
                        width = min(panel_width, column_stop - column)
                        panel = column // panel_width
                        target = get_address(out, out_row + block_row + row, column, width)
                        addend = get_address(bias, 0, column, width) if mode == ADD_BIAS else target
                        staged_offset = row * STAGED_ROW_STRIDE
                        tile_height = multiply_tile(
                            out=target,
                            out_stride=out_stride,
                            a=get_address(scratch, thread_index, staged_offset, block_words),
                            a_row_stride=STAGED_ROW_STRIDE,
                            a_word_stride=1,
                            b_panel=get_address(packed_b, panel, panel_offset, panel_size),
                            word_count=block_words,
                            max_row_count=tile_height,
                            width=width,
                            addend=addend,
                            addend_stride=0 if mode == ADD_BIAS else out_stride,
                            addend_width=0 if mode == ADD_NOTHING else width,
                            use_bf16=use_bf16,
                        )
                    row += tile_height


@jit_parallel_kernel
def multiply_matrices(
    thread_index: int,
    thread_count: int,
    out: Array,
    a: Array,
    a_column: int,
    inner_size: int,
    packed_b: Array,
    column_start: int,
    column_stop: int,
    addend_mode: int,
    bias: Array,
    scratch: Array,
    use_bf16: bool,
) -> None:
    """Compute columns `column_start:column_stop` of `out = addend + a[:, a_column:] @ b`.

    `packed_b` holds the panels of `b`, which has `inner_size` rows. The addend is zero, `bias[0]`
    or `out`, by `addend_mode`. Columns from the start of `column_start`'s panel are written too.
    Threads divide the rows into bands and, if there are few rows, also the columns into strips.
    A panel is two vectors' worth of columns, and `scratch` is working space with a row per thread.
    """
    panel_width = VECTORS_PER_PANEL * get_lane_count(out)
    column_start -= column_start % panel_width
    band_count, strip_count = split_thread_count(thread_count, len(a) // _MIN_BAND_ROWS)
    strip, band = divmod(thread_index, band_count)
    row_start, row_stop = partition_range(band, band_count, len(a), TILE_HEIGHT)
    column_count = column_stop - column_start
    strip_start, strip_stop = partition_range(strip, strip_count, column_count, panel_width)
    if strip_start == strip_stop:
        return
    multiply_rows(
        out,
        row_start,
        a,
        row_start,
        a_column,
        packed_b,
        row_count=row_stop - row_start,
        inner_size=inner_size,
        column_start=column_start + strip_start,
        column_stop=column_start + strip_stop,
        addend_mode=addend_mode,
        bias=bias,
        is_reversed=False,
        prefetch_array=a,
        prefetch_row=NO_PREFETCH,
        scratch=scratch,
        thread_index=thread_index,
        use_bf16=use_bf16,
    )


@jit_parallel_kernel
def multiply_transposed(
    thread_index: int,
    thread_count: int,
    out: Array,
    column_start: int,
    column_stop: int,
    column_sums: Array,
    should_sum_columns: bool,
    accumulate: bool,
    packed_a: Array,
    b: Array,
    b_column: int,
    b_panels: Array,
    use_bf16: bool,
) -> None:
    """Compute columns `column_start:column_stop` of `out = a.T @ b[:, b_column:]`.

    This is a weight's gradient: the inner dimension is the batch. Each thread computes one band
    (range of rows) and strip (range of columns) of `out`. A panel is two vectors' worth of a
    matrix's columns, stored contiguously in words: floats, or bf16 pairs if `use_bf16`.

    Args:
        column_sums: If `should_sum_columns`, its one row receives the sums of those columns of `b`.
        accumulate: Whether to add to `out` and `column_sums`, instead of replacing them.
        packed_a: The panels of `a`. Read across, they serve as the tile's left operand.
        b_panels: Working space of `BLOCK_COLUMNS` columns for each thread, into which `b` is
            packed one block at a time.
    """
    out_height, out_stride = out.shape
    panel_width = VECTORS_PER_PANEL * get_lane_count(out)
    column_count = column_stop - column_start
    max_strip_count = column_count // (_MIN_STRIP_PANELS * panel_width)
    strip_count, band_count = split_thread_count(thread_count, max_strip_count)
    band, strip = divmod(thread_index, strip_count)
    row_start, row_stop = partition_range(band, band_count, out_height, panel_width)
    start_offset, stop_offset = partition_range(strip, strip_count, column_count, panel_width)
    strip_start = column_start + start_offset
    strip_stop = column_start + stop_offset

    # The strip is cut evenly into groups of whole panels, of at most `BLOCK_COLUMNS` columns.
    strip_width = strip_stop - strip_start
    group_count = max(count_blocks(strip_width, BLOCK_COLUMNS), 1)
    panels_per_group = count_blocks(count_blocks(strip_width, group_count), panel_width)
    group_width = max(panels_per_group, 1) * panel_width
    first_b_panel = thread_index * (BLOCK_COLUMNS // panel_width)
    b_rows_per_block = GRADIENT_BLOCK_WORDS * get_word_size(use_bf16)

    is_summing = should_sum_columns and band == 0  # every band reads the same columns
    if is_summing and not accumulate:
        column_sums[0, strip_start:strip_stop] = 0
    for group_start in range(strip_start, strip_stop, group_width):
        group_stop = min(group_start + group_width, strip_stop)
        block_width = group_stop - group_start
        block_column = b_column + group_start
        # The prefetches of `b`'s next block are spread evenly over the tiles of this one.
        tile_count = count_blocks(row_stop - row_start, TILE_HEIGHT)
        tile_count *= count_blocks(block_width, panel_width)
        line_count = b_rows_per_block * count_blocks(block_width * b.itemsize, CACHE_LINE_BYTES)
        lines_per_tile = count_blocks(line_count, max(tile_count, 1))
        for b_row in range(0, len(b), b_rows_per_block):
            b_row_count = min(b_rows_per_block, len(b) - b_row)
            pack_block(
                b_panels,
                first_panel=first_b_panel,
                first_word=0,
                b=b,
                first_row=b_row,
                row_count=b_row_count,
                first_column=block_column,
                column_count=block_width,
                column_sums=column_sums,
                first_sum_column=group_start if is_summing else NO_COLUMN_SUMS,
                use_bf16=use_bf16,
            )
            block_words = count_words(b_row_count, use_bf16)
            panel_offset = count_words(b_row, use_bf16) * panel_width
            panel_size = block_words * panel_width
            is_adding = accumulate or b_row > 0
            next_b_row = b_row + b_rows_per_block
            next_line = 0
            row = row_start
            while row < row_stop:
                a_panel, lane = divmod(row, panel_width)
                tile_height = min(row_stop - row, panel_width - lane)  # within one panel of `a`
                for column in range(group_start, group_stop, panel_width):
                    _prefetch_lines(
                        b, next_b_row, block_column, block_width, next_line, lines_per_tile
                    )
                    next_line += lines_per_tile
                    width = min(panel_width, group_stop - column)
                    b_panel = first_b_panel + (column - group_start) // panel_width
                    target = get_address(out, row, column, width)
                    tile_height = multiply_tile(
                        out=target,
                        out_stride=out_stride,
                        a=get_address(packed_a, a_panel, panel_offset + lane, panel_size - lane),
                        a_row_stride=1,
                        a_word_stride=panel_width,
                        b_panel=get_address(b_panels, b_panel, 0, panel_size),
                        word_count=block_words,
                        max_row_count=tile_height,
                        width=width,
                        addend=target,
                        addend_stride=out_stride,
                        addend_width=width if is_adding else 0,
                        use_bf16=use_bf16,
                    )
                row += tile_height
