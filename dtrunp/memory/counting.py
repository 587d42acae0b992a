"""Counting the n-grams of token sequences into a store.

An n-gram of length n is stored as one entry: its last token, after the history of its first n - 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..kernels.jit.decorators import jit_kernel
from .store import EMPTY_HISTORY_HASH, NONE, Store, add_count, create_store, extend_hash, find_row

MAX_NGRAM_COUNT = 60_000_000  # in one store


class NgramCounts(NamedTuple):
    """A store of n-grams.

    Attributes:
        store: The counts.
        entry_lengths: (capacity,) The length of each entry's n-gram; 0 for an unused entry.
    """

    store: Store
    entry_lengths: Array


@jit_kernel
def count_ngrams(
    store: Store, tokens: Array, min_length: int, max_length: int, entry_lengths: Array
) -> None:
    """Count every n-gram of `min_length` to `max_length` tokens, and record each entry's length."""
    for position in range(len(tokens)):
        history_hash = EMPTY_HISTORY_HASH
        for length in range(1, min(max_length, position + 1) + 1):
            if length > 1:
                history_hash = extend_hash(history_hash, tokens[position - length + 1])
            if length >= min_length:
                entry = add_count(store, history_hash, tokens[position], 1)
                if entry != NONE:
                    entry_lengths[entry] = length


@jit_kernel
def _count_ngrams_until_deterministic(
    store: Store,
    other_store: Store,
    tokens: Array,
    min_length: int,
    max_length: int,
    entry_lengths: Array,
) -> Array:
    """Count n-grams one length at a time, extending only those whose history is ambiguous.

    A history is ambiguous if it has several successors in `store`, or any in `other_store`. All
    occurrences of a history are extended together, so every count that is stored is complete.
    Records each entry's length in `entry_lengths`, and returns the length of the longest n-gram
    that ends at each position.
    """
    active_positions = np.arange(len(tokens))
    active_count = len(tokens)
    history_hashes = np.full(len(tokens), EMPTY_HISTORY_HASH)
    longest_lengths = np.zeros(len(tokens), np.int64)
    for length in range(1, max_length + 1):
        for position in active_positions[:active_count]:
            if length > 1:
                oldest_token = tokens[position - length + 1]
                history_hashes[position] = extend_hash(history_hashes[position], oldest_token)
            if length >= min_length:
                entry = add_count(store, history_hashes[position], tokens[position], 1)
                if entry != NONE:
                    entry_lengths[entry] = length
            longest_lengths[position] = length

        kept_count = 0
        for position in active_positions[:active_count]:
            if position < length:  # the n-gram already starts at the first token
                continue
            row = find_row(store, history_hashes[position])
            if (
                length < min_length
                or (row != NONE and store.rows[row]["distinct_count"] > 1)
                or find_row(other_store, history_hashes[position]) != NONE
            ):
                active_positions[kept_count] = position
                kept_count += 1
        active_count = kept_count
    return longest_lengths


def count_all_ngrams(sequences: Sequence[Array], min_length: int, max_length: int) -> NgramCounts:
    """Return the counts of every n-gram of `min_length` to `max_length` tokens in `sequences`.

    Raises:
        InputError: If there may be more than `MAX_NGRAM_COUNT` n-grams.
    """
    capacity = sum(len(tokens) * min(max_length, len(tokens)) for tokens in sequences)
    if capacity > MAX_NGRAM_COUNT:
        raise InputError(
            f"the music has up to {capacity:,} n-grams of at most {max_length} tokens, and the "
            f"limit is {MAX_NGRAM_COUNT:,}; lower the maximum order or use less music"
        )
    counts = NgramCounts(create_store(capacity), np.zeros(capacity, np.int32))
    for tokens in sequences:
        count_ngrams(counts.store, tokens, min_length, max_length, counts.entry_lengths)
    return counts


def count_pruned_ngrams(
    tokens: Array, other_store: Store, min_length: int, max_length: int
) -> tuple[NgramCounts, Array]:
    """Count the n-grams of `tokens`, omitting those that extend an unambiguous history.

    A history is unambiguous if it has one successor in `tokens` and none in `other_store`; a longer
    history would predict the same token. N-grams beyond `MAX_NGRAM_COUNT` are dropped.

    Returns:
        The counts, and the length of the longest n-gram that ends at each position.
    """
    capacity = min(len(tokens) * min(max_length, len(tokens)), MAX_NGRAM_COUNT)
    counts = NgramCounts(create_store(capacity), np.zeros(capacity, np.int32))
    longest_lengths = _count_ngrams_until_deterministic(
        counts.store, other_store, tokens, min_length, max_length, counts.entry_lengths
    )
    return counts, longest_lengths
