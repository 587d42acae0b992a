"""How the time loop of `recurrence.py` is divided between threads.

Threads take *bands* of whole sequences, and so need no barrier between steps. Where there are too
few sequences for that and the weight is large, they also take *strips* of units. They must then
synchronise after every step, which they do by running one step in each kernel call.
"""

from typing import NamedTuple

from ...arrays import Array
from .partition import count_blocks, split_thread_count
from .tile import TILE_HEIGHT

MAX_BAND_SIZE = 16 * TILE_HEIGHT
# Dividing a smaller weight between threads saves less time than synchronising them costs.
_MIN_STRIP_WEIGHT_BYTES = 2e6
_MIN_BAND_SIZE = 4  # with fewer sequences, a band's product waits for memory
_MIN_RAGGED_BAND_SIZE = 8 * _MIN_BAND_SIZE  # a ragged band shrinks as its sequences end
_RAGGED_BANDS_PER_THREAD = 4


class RecurrenceCall(NamedTuple):
    """The leading arguments of one call of a recurrence kernel."""

    band_size: int  # sequences in a band
    strip_count: int
    step_start: int
    step_stop: int


def schedule_calls(
    step_offsets: Array, thread_count: int, weight_bytes: int
) -> list[RecurrenceCall]:
    """Return the kernel calls of a forward pass, in order. The backward pass reverses them.

    `step_offsets` is that of a `SequencePacking`, and `weight_bytes` is the size of the packed
    recurrent weight.

    Threads divide the sequences into bands, and one call runs every step. If the weight is large
    and the sequences are few, threads also divide the units into strips, and each step is a
    separate call. A batch is ragged if its sequences differ in length.
    """
    step_count = len(step_offsets) - 1
    sequence_count = int(step_offsets[1])
    is_ragged = step_offsets[-1] < step_count * sequence_count

    if weight_bytes > _MIN_STRIP_WEIGHT_BYTES and step_count > 1:
        min_band_size = _MIN_RAGGED_BAND_SIZE if is_ragged else _MIN_BAND_SIZE
        band_count, strip_count = split_thread_count(thread_count, sequence_count // min_band_size)
        fits_one_band_per_thread = sequence_count <= band_count * MAX_BAND_SIZE
        are_bands_balanced = band_count == 1 or not is_ragged
        if strip_count > 1 and fits_one_band_per_thread and are_bands_balanced:
            band_size = count_blocks(sequence_count, band_count)
            # A first call of no steps reads the carried state before any strip can overwrite it.
            calls = [RecurrenceCall(band_size, strip_count, 0, 0)]
            for step in range(step_count):
                calls.append(RecurrenceCall(band_size, strip_count, step, step + 1))
            return calls

    if is_ragged:
        # Bands are assigned round-robin, and each thread needs several for the load to even out.
        band_size = count_blocks(sequence_count, _RAGGED_BANDS_PER_THREAD * thread_count)
        band_size = count_blocks(band_size, TILE_HEIGHT) * TILE_HEIGHT
    else:
        band_size = count_blocks(sequence_count, thread_count)
    return [RecurrenceCall(min(band_size, MAX_BAND_SIZE), 1, 0, step_count)]
