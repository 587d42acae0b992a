import numpy as np
import pytest

from dtrunp.arrays import (
    build_record_array,
    compute_entropy,
    compute_softmax,
    concatenate_ranges,
    count_to_reach,
)


def test_build_record_array_broadcasts_scalars():
    dtype = np.dtype([("start", float), ("pitch", int)])
    assert build_record_array(dtype, [0.5, 1.5], 60).tolist() == [(0.5, 60), (1.5, 60)]


def test_concatenate_ranges_skips_zero_counts():
    assert concatenate_ranges(np.array([2, 0, 3])).tolist() == [0, 1, 0, 1, 2]


@pytest.mark.parametrize(("total", "expected"), [(0, 1), (3, 1), (4, 2), (12, 3), (13, 4)])
def test_count_to_reach_returns_shortest_prefix_length(total, expected):
    assert count_to_reach([3, 4, 5], total) == expected


def test_softmax_is_stable_and_never_zero():
    probabilities = compute_softmax(np.array([1000, 1000 + np.log(3), -np.inf]))
    np.testing.assert_allclose(probabilities, [0.25, 0.75, 0], atol=1e-12)
    assert probabilities[2] > 0


def test_entropy_is_in_bits_and_never_negative_zero():
    entropies = compute_entropy(np.array([[0.5, 0.25, 0.25], [1, 0, 0]]))
    assert entropies.tolist() == [1.5, 0]
    assert not np.signbit(entropies[1])
