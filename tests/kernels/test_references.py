"""Named tuples that helpers receive by address."""

import sys
from typing import NamedTuple

import numpy as np
import pytest

from dtrunp.kernels.jit.decorators import cache_numba_type, jit_helper, jit_kernel
from dtrunp.kernels.jit.references import pass_by_reference


@pass_by_reference
class Inner(NamedTuple):
    is_enabled: bool
    table: np.ndarray
    scale: np.float32


class Outer(NamedTuple):
    row_count: int
    inner: Inner
    offsets: tuple
    out: np.ndarray


@pass_by_reference
class CopiedByKernel(Outer):
    """A kernel receives it by value, and copies it to its stack frame for a helper."""


@cache_numba_type()
@pass_by_reference
class UnboxedToFrame(Outer):
    """A kernel receives it by address too."""


@jit_helper
def get_scaled_value(inner, row):
    return inner.table[row, 1] * inner.scale if inner.is_enabled else -1.0


@jit_helper(refcount=True)
def fill_output(outer):
    for row in range(outer.row_count):
        outer.out[row] = get_scaled_value(outer.inner, row) + outer.offsets[1]
    return outer.out


@pytest.mark.parametrize("tuple_class", [CopiedByKernel, UnboxedToFrame])
def test_helpers_read_every_field_without_leaking_references(tuple_class):
    kernel = jit_kernel(lambda outer: fill_output(outer))
    table = np.arange(6.0).reshape(3, 2)
    out = np.zeros(3)
    for is_enabled, expected in (True, [12, 16, 0]), (False, [9, 9, 0]):
        inner = Inner(is_enabled, table, scale=np.float32(2))
        outer = tuple_class(row_count=2, inner=inner, offsets=(1, 10), out=out)
        assert kernel(outer).tolist() == expected
        assert out.tolist() == expected

    reference_counts = sys.getrefcount(table), sys.getrefcount(out)
    kernel(outer)
    assert (sys.getrefcount(table), sys.getrefcount(out)) == reference_counts
    assert len(kernel.signatures) == 1
