"""Integer arithmetic for dividing work into blocks and between threads."""

from ..jit.decorators import jit_helper


@jit_helper(inline=True)
def count_blocks(size: int, block_size: int) -> int:
    """Return how many blocks of `block_size` cover `size`: their quotient, rounded up."""
    return (size + block_size - 1) // block_size


@jit_helper(inline=True)
def partition_range(index: int, count: int, size: int, block_size: int) -> tuple[int, int]:
    """Return the start and stop of subrange `index`, when `range(size)` is cut into `count`.

    The cuts fall on multiples of `block_size`, so some subranges may be empty.
    """
    block_count = count_blocks(size, block_size)
    start = block_count * index // count * block_size
    stop = block_count * (index + 1) // count * block_size
    return min(start, size), min(stop, size)


@jit_helper(inline=True)
def split_thread_count(thread_count: int, max_first_factor: int) -> tuple[int, int]:
    """Return two factors of `thread_count`, the first as large as `max_first_factor` allows.

    The first is at least 1.
    """
    first_factor = max(min(thread_count, max_first_factor), 1)
    while thread_count % first_factor:
        first_factor -= 1
    return first_factor, thread_count // first_factor
