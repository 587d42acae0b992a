"""The microcode store, checked against Python dictionaries."""

from collections import Counter

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.memory.counting import count_all_ngrams
from dtrunp.memory.store import (
    NONE,
    add_count,
    create_store,
    find_entry,
    find_entry_and_predecessor,
    find_row,
    get_entry_count,
    hash_history,
    remove_entry,
    undo_count,
)

from .reference import MAX_ORDERS, SONGS, VOCABULARY_SIZE, count_ngrams_naively

HISTORY_HASHES = st.integers(0, 4)
TOKENS = st.integers(0, VOCABULARY_SIZE - 1)


@numba.njit
def add_token(store, history_hash, token):
    """Count a token once, and return the arguments with which `undo_count` reverts that."""
    _, predecessor = find_entry_and_predecessor(store, find_row(store, history_hash), token)
    return add_count(store, history_hash, token, 1), predecessor


@numba.njit
def remove_token(store, history_hash, token):
    entry = find_entry(store, find_row(store, history_hash), token)
    if entry != NONE:
        remove_entry(store, entry)


@numba.njit
def undo_token(store, entry, predecessor):
    undo_count(store, entry, predecessor)


def list_successors(store, history_hash):
    """Return a history's (token, count) pairs in list order, after checking its row's totals."""
    if history_hash not in store.row_by_hash:
        return []
    row = store.rows[store.row_by_hash[history_hash]]
    successors = []
    entry = row["first_entry"]
    while entry != NONE:
        record = store.entries[entry]
        successors.append((int(record["token"]), int(record["count"])))
        entry = record["next_entry"]
    assert row["total_count"] == sum(count for _, count in successors)
    assert row["distinct_count"] == len(successors) > 0
    return successors


@given(SONGS, MAX_ORDERS)
def test_ngram_counts_equal_naive_counts(songs, max_order):
    store = count_all_ngrams(songs, 1, max_order).store
    expected = count_ngrams_naively(songs, max_order)
    assert get_entry_count(store) == sum(len(successors) for successors in expected.values())
    for history, successors in expected.items():
        history_hash = hash_history(np.array(history, np.int64))
        assert dict(list_successors(store, history_hash)) == successors


@given(st.integers(0, 8), st.lists(st.tuples(st.booleans(), HISTORY_HASHES, TOKENS), min_size=60))
def test_adding_and_removing_match_a_dict_within_the_capacity(capacity, operations):
    store = create_store(capacity)
    expected_counts = Counter()
    for is_addition, history_hash, token in operations:
        if is_addition:
            add_token(store, history_hash, token)
            if (history_hash, token) in expected_counts or len(expected_counts) < capacity:
                expected_counts[history_hash, token] += 1
        else:
            remove_token(store, history_hash, token)
            del expected_counts[history_hash, token]
        expected_successors = [
            (successor, count)
            for (history, successor), count in expected_counts.items()
            if history == history_hash
        ]
        assert sorted(list_successors(store, history_hash)) == sorted(expected_successors)
        assert get_entry_count(store) == len(expected_counts) <= capacity


def test_successors_are_listed_most_recent_first():
    store = create_store(3)
    for token in 1, 2, 3, 2:
        add_token(store, 0, token)
    assert list_successors(store, 0) == [(2, 2), (3, 1), (1, 1)]


@given(st.lists(TOKENS), st.lists(TOKENS))
def test_undoing_counts_restores_the_counts_and_their_order(kept_tokens, undone_tokens):
    store = create_store(VOCABULARY_SIZE)
    for token in kept_tokens:
        add_token(store, 0, token)
    expected = list_successors(store, 0)
    undo_log = [add_token(store, 0, token) for token in undone_tokens]
    for entry, predecessor in reversed(undo_log):
        undo_token(store, entry, predecessor)
    assert list_successors(store, 0) == expected
