"""Packing sequences of different lengths into the rows of one matrix, without padding.

Sequences are sorted by decreasing length and stored time step by time step. Step t of sequence s is
row `step_offsets[t] + s`, so lengths (3, 1) give the offsets (0, 2, 3, 4).
"""

import numpy as np

from ..arrays import Array


def compute_packed_offsets(lengths: Array) -> Array:
    """Return each time step's first row, and then the row count, for sequences of these lengths."""
    sequences_by_length = np.bincount(lengths)
    # Step t has a row for each sequence that is longer than t.
    rows_per_step = np.cumsum(sequences_by_length[:0:-1])[::-1]
    return np.concatenate(([0], np.cumsum(rows_per_step))).astype(np.int32)
