"""Sparse matrices, which are built on the host and multiplied by a backend."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array
from .jit.decorators import jit_kernel


@jit_kernel(refcount=False)
def _transpose_entries(
    row_spans: Array,
    column_indices: Array,
    values: Array,
    out_spans: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Write the transpose of a sparse matrix into the `out_*` arrays, by a counting sort.

    `out_spans` has a row for each column of the input, and must arrive filled with zeros.

    In both matrices, row r has the entries `range(*spans[r])` of the index and value arrays.
    """
    # Count each column's entries, in the end of its span.
    for row in range(len(row_spans)):
        for entry in range(row_spans[row, 0], row_spans[row, 1]):
            out_spans[column_indices[entry], 1] += 1
    # Turn the counts into empty spans at the right offsets.
    offset = 0
    for column in range(len(out_spans)):
        entry_count = out_spans[column, 1]
        out_spans[column, 0] = offset
        out_spans[column, 1] = offset
        offset += entry_count
    # Append each entry to its column's span.
    for row in range(len(row_spans)):
        for entry in range(row_spans[row, 0], row_spans[row, 1]):
            column = column_indices[entry]
            out_entry = out_spans[column, 1]
            out_indices[out_entry] = row
            out_values[out_entry] = values[entry]
            out_spans[column, 1] = out_entry + 1


@dataclass
class SparseMatrix:
    """A matrix in compressed sparse row form, except that each row has its own start and stop.

    Rows can therefore be selected or reordered without copying their entries.

    Attributes:
        row_spans: (rows, 2) int32. Row r consists of the entries `range(*row_spans[r])`.
        column_indices: (entries,) int32, the column of each entry.
        values: (entries,) the value of each entry.
        column_count: The width of the matrix.
    """

    row_spans: Array
    column_indices: Array
    values: Array
    column_count: int
    _transpose: "SparseMatrix | None" = None

    @classmethod
    def from_row_indices(cls, row_indices: Array, column_count: int) -> "SparseMatrix":
        """Return the matrix whose product with `table` is `table[row_indices]`.

        `column_count` is the number of rows in that table.
        """
        row_count = len(row_indices)
        row_spans = np.empty((row_count, 2), np.int32)
        row_spans[:, 0] = np.arange(row_count)
        row_spans[:, 1] = row_spans[:, 0] + 1
        values = np.ones(row_count, np.float32)
        return cls(row_spans, row_indices.astype(np.int32), values, column_count)

    def select_rows(self, rows: Array) -> "SparseMatrix":
        """Return the matrix of just these `rows`, sharing this one's entries."""
        row_spans = self.row_spans[rows]
        return SparseMatrix(row_spans, self.column_indices, self.values, self.column_count)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """`row_spans`, `column_indices` and `values`, in the order that kernels take them."""
        return self.row_spans, self.column_indices, self.values

    @cached_property
    def max_row_length(self) -> int:
        """The largest number of entries in a row."""
        return int((self.row_spans[:, 1] - self.row_spans[:, 0]).max())

    def get_transpose(self) -> "SparseMatrix":
        """Return the transpose, which is computed on the first call.

        Multiplying by it turns a backward pass's scatter into a gather, which needs no atomic sums
        on any device.
        """
        if self._transpose is None:
            transpose = SparseMatrix(
                row_spans=np.zeros((self.column_count, 2), np.int32),
                column_indices=np.empty_like(self.column_indices),
                values=np.empty_like(self.values),
                column_count=len(self.row_spans),
            )
            _transpose_entries(*self.arrays, *transpose.arrays)
            self._transpose = transpose
        return self._transpose
