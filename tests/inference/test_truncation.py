"""Token weights, temperature and top-p, against plain NumPy and worked examples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.inference.categorical import sample_categorical
from dtrunp.inference.truncation import Truncation, apply_top_p, sample_token

PROBABILITIES = np.array([0.4, 0.2, 0.4])  # two pitches and a stop token


@given(size=st.integers(1, 200), tail_fraction=st.floats(1e-6, 0.999), seed=st.integers(0, 999))
def test_top_p_keeps_the_smallest_set_that_reaches_the_fraction(size, tail_fraction, seed):
    weights = np.random.default_rng(seed).random(size) ** 12
    ascending = np.sort(weights)
    dropped_count = (ascending.cumsum() <= tail_fraction * ascending.sum()).sum()
    expected = np.where(weights >= ascending[dropped_count], weights, 0)

    apply_top_p(weights, 1 - tail_fraction)

    assert weights.tolist() == expected.tolist()


@pytest.mark.parametrize(("uniform", "expected"), [(0, 2), (0.24, 2), (0.25, 4), (1 - 1e-16, 4)])
def test_categorical_sample_is_in_range_and_has_positive_weight(uniform, expected):
    assert sample_categorical(np.array([9, 0, 1, 0, 3, 0, 9.0]), 1, 6, uniform) == expected


@pytest.mark.parametrize(
    ("token_weights", "temperature", "top_p", "expected"),
    [
        ([1, 1, 1], 1, 1, [0.4, 0.2, 0.4]),
        ([0, 1, 1], 1, 1, [0, 0.6, 0.4]),  # the other pitch gains, and the stop token does not
        ([0, 0.25, 1], 1, 1, [0, 1 / 3, 2 / 3]),  # but it is scaled by at most 4
        ([0, 0, 0], 1, 1, [0.4, 0.2, 0.4]),  # weights that forbid everything are ignored
        ([1, 1, 1], 0.5, 1, [4 / 9, 1 / 9, 4 / 9]),
        ([0, 1, 1], 1, 0.5, [0, 1, 0]),
    ],
)
def test_sampled_frequencies_follow_the_settings(token_weights, temperature, top_p, expected):
    truncation = Truncation(np.array([True, True, False]), temperature, top_p, np.empty(3))
    uniforms = (np.arange(180) + 0.5) / 180
    token_ids = [
        sample_token(PROBABILITIES, np.array(token_weights), 0, 3, truncation, uniform)
        for uniform in uniforms
    ]
    assert np.bincount(token_ids, minlength=3) / len(uniforms) == pytest.approx(expected)
