"""Naive implementations to check the kernels against, and strategies for random songs."""

from collections import Counter, defaultdict

import numpy as np
from hypothesis import strategies as st

VOCABULARY_SIZE = 4
SONG = st.lists(st.integers(0, VOCABULARY_SIZE - 1), min_size=2, max_size=40).map(np.array)
SONGS = st.lists(SONG, min_size=1, max_size=4)
MAX_ORDERS = st.integers(2, 6)


def count_ngrams_naively(songs, max_order):
    """Return a `Counter` of successors for each history tuple of fewer than `max_order` tokens."""
    successors_by_history = defaultdict(Counter)
    for song in songs:
        tokens = list(song)
        for position, token in enumerate(tokens):
            for history_length in range(min(max_order, position + 1)):
                history = tuple(tokens[position - history_length : position])
                successors_by_history[history][token] += 1
    return dict(successors_by_history)


def predict_ppm_c_naively(successors_by_history, history, max_order):
    """Return the distribution of interpolated PPM-C without exclusion, over a uniform base."""
    probabilities = np.full(VOCABULARY_SIZE, 1 / VOCABULARY_SIZE)
    for history_length in range(min(max_order, len(history) + 1)):
        successors = successors_by_history.get(tuple(history[len(history) - history_length :]))
        if successors:
            counts = np.array([successors[token] for token in range(VOCABULARY_SIZE)])
            escape_count = len(successors)
            probabilities = (counts + escape_count * probabilities) / (counts.sum() + escape_count)
    return probabilities
