"""The microcode store: for each history, how often each token has followed it.

A `numba.typed.Dict` maps the 64-bit hash of a history to a *row*. A row heads a linked list of
*entries*, one for each successor, with the most recently counted first. After counting the
bigrams of "a b a c a b", the history "a" has:

    hash("a") -> row (total_count=3, distinct_count=2) -> entry (b, count=2) -> entry (c, count=1)

Rows and entries are indices into preallocated arrays, so other modules can keep more data about
each entry in parallel arrays.

The histories themselves are not stored, so two with the same hash would share a row. Among n
histories the probability of any such collision is about n² / 2⁶⁵: 1 in 37 million for a million.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.typed import Dict

from ..arrays import Array
from ..kernels.jit.decorators import cache_numba_type, jit_helper, jit_kernel

NONE = -1  # no row, no entry or no token; it also terminates a linked list
EMPTY_HISTORY_HASH = 0x243F6A8885A308D3

_ROW_DTYPE = np.dtype(
    [
        ("total_count", "i4"),  # the sum of the counts of the row's entries
        ("distinct_count", "i4"),  # the number of entries
        ("first_entry", "i4"),  # in a free row, the next free row
    ],
    align=True,
)
_ENTRY_DTYPE = np.dtype(
    [
        ("token", "i4"),
        ("count", "i4"),
        ("next_entry", "i4"),  # in the same row; in a free entry, the next free entry
        ("row", "i4"),
    ],
    align=True,
)
_ALLOCATOR_DTYPE = np.dtype(
    [("entry_count", "i8"), ("first_free_row", "i8"), ("first_free_entry", "i8")], align=True
)
_NUMBA_INT64 = types.int64


@cache_numba_type()
class Store(NamedTuple):
    """Successor counts by history. Kernels modify it; Python code only reads it and passes it on.

    Attributes:
        row_by_hash: A typed dict from a history's hash to its row.
        row_hashes: (capacity,) The inverse of `row_by_hash`.
        rows: (capacity,) records of `_ROW_DTYPE`.
        entries: (capacity,) records of `_ENTRY_DTYPE`.
        allocator: (1,) The number of entries in use, and the heads of the two free lists.
    """

    row_by_hash: Any
    row_hashes: Array
    rows: Array
    entries: Array
    allocator: Array


@jit_helper(inline=True)
def extend_hash(history_hash: int, token: int) -> int:
    """Return the hash of a history that has one more token at its older end.

    Histories grow backwards in time, so one pass yields the hashes of all the histories that end
    at a position, shortest first. The multipliers are those of the SplitMix64 generator.
    """
    bits = np.uint64(history_hash ^ token) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(29)))  # type: ignore[return-value]


@jit_kernel
def hash_history(tokens: Array) -> int:
    """Return the hash of the history `tokens`, which are in chronological order."""
    history_hash = EMPTY_HISTORY_HASH
    for token in tokens[::-1]:
        history_hash = extend_hash(history_hash, token)
    return history_hash


@jit_kernel
def create_store(capacity: int) -> Store:
    """Return an empty store for at most `capacity` entries.

    The arrays are left uninitialised, so unused capacity takes no physical memory.
    """
    allocator = np.empty(1, _ALLOCATOR_DTYPE)
    allocator[0]["entry_count"] = 0
    allocator[0]["first_free_row"] = NONE
    allocator[0]["first_free_entry"] = NONE
    return Store(
        row_by_hash=Dict.empty(_NUMBA_INT64, _NUMBA_INT64),
        row_hashes=np.empty(capacity, np.int64),
        rows=np.empty(capacity, _ROW_DTYPE),
        entries=np.empty(capacity, _ENTRY_DTYPE),
        allocator=allocator,
    )


@jit_helper(refcount=True)
def resize_store(store: Store, capacity: int, copy_dict: bool) -> Store:
    """Return a store with the contents of `store` and room for `capacity` entries.

    `capacity` must be at least that of `store`. Without `copy_dict` the result takes over the dict
    of `store`, which must not be used again.
    """
    resized = create_store(capacity)
    for index in range(len(store.entries)):
        resized.row_hashes[index] = store.row_hashes[index]
        resized.rows[index] = store.rows[index]
        resized.entries[index] = store.entries[index]
    resized.allocator[0] = store.allocator[0]
    row_by_hash = store.row_by_hash.copy() if copy_dict else store.row_by_hash
    return Store(row_by_hash, resized.row_hashes, resized.rows, resized.entries, resized.allocator)


# The typed dict's methods need reference counting. These three wrappers confine it, so that their
# callers can be compiled without.
@jit_helper(refcount=True)
def _get_dict_item(row_by_hash: Any, history_hash: int) -> int:
    """Return `row_by_hash[history_hash]`, or `NONE` if the key is absent."""
    return int(row_by_hash.get(history_hash, NONE) + 0)  # adding 0 unwraps Numba's Optional


@jit_helper(refcount=True)
def _set_dict_item(row_by_hash: Any, history_hash: int, row: int) -> None:
    row_by_hash[history_hash] = row


@jit_helper(refcount=True)
def _delete_dict_item(row_by_hash: Any, history_hash: int) -> None:
    del row_by_hash[history_hash]


@jit_helper(inline=True)
def get_entry_count(store: Store) -> int:
    """Return the number of entries in use."""
    return int(store.allocator[0]["entry_count"])


@jit_helper(inline=True)
def find_row(store: Store, history_hash: int) -> int:
    """Return the index in `store.rows` of a history, or `NONE` if it has no successors."""
    return _get_dict_item(store.row_by_hash, history_hash)


@jit_helper(inline=True)
def get_first_entry(store: Store, row: int) -> int:
    """Return the entry of a row's most recent successor, or `NONE` if `row` is `NONE`."""
    return NONE if row == NONE else store.rows[row]["first_entry"]


@jit_helper(inline=True)
def find_entry(store: Store, row: int, token: int) -> int:
    """Return the entry of `token` in a row, or `NONE`. `row` may itself be `NONE`."""
    entry = get_first_entry(store, row)
    while entry != NONE and store.entries[entry]["token"] != token:
        entry = store.entries[entry]["next_entry"]
    return entry


@jit_helper(inline=True)
def find_entry_and_predecessor(store: Store, row: int, token: int) -> tuple[int, int]:
    """Return the entry of `token` in a row, and the entry before it in the row's list.

    The predecessor of the first entry is `NONE`. If the token is absent, the result is `NONE` and
    the last entry.
    """
    predecessor = NONE
    entry = get_first_entry(store, row)
    while entry != NONE and store.entries[entry]["token"] != token:
        predecessor = entry
        entry = store.entries[entry]["next_entry"]
    return entry, predecessor


@jit_helper(inline=True)
def _allocate_row(store: Store, history_hash: int) -> int:
    """Return a new, empty row for a history."""
    allocator = store.allocator[0]
    row: int = allocator["first_free_row"]
    if row == NONE:
        row = len(store.row_by_hash)  # with no free rows, those in use are 0 to this, exclusive
    else:
        allocator["first_free_row"] = store.rows[row]["first_entry"]
    _set_dict_item(store.row_by_hash, history_hash, row)
    store.row_hashes[row] = history_hash
    store.rows[row]["total_count"] = 0
    store.rows[row]["distinct_count"] = 0
    store.rows[row]["first_entry"] = NONE
    return row


@jit_helper(inline=True)
def _allocate_entry(store: Store, row: int, token: int) -> int:
    """Return a new entry of `row` with a count of 0. The caller links it into the row's list."""
    allocator = store.allocator[0]
    entry: int = allocator["first_free_entry"]
    if entry == NONE:
        entry = allocator["entry_count"]
    else:
        allocator["first_free_entry"] = store.entries[entry]["next_entry"]
    store.entries[entry]["token"] = token
    store.entries[entry]["count"] = 0
    store.entries[entry]["row"] = row
    store.rows[row]["distinct_count"] += 1
    allocator["entry_count"] += 1
    return entry


@jit_helper(shared=True)
def add_count(store: Store, history_hash: int, token: int, count: int) -> int:
    """Add `count` occurrences of `token` after a history, and move its entry to the row's front.

    Returns the entry, or `NONE` if a new entry is needed and the store is full.
    """
    rows = store.rows
    entries = store.entries
    row = find_row(store, history_hash)
    entry, predecessor = find_entry_and_predecessor(store, row, token)
    if entry == NONE:
        if get_entry_count(store) == len(entries):
            return NONE
        if row == NONE:
            row = _allocate_row(store, history_hash)
        entry = _allocate_entry(store, row, token)
    elif predecessor != NONE:
        entries[predecessor]["next_entry"] = entries[entry]["next_entry"]
    if rows[row]["first_entry"] != entry:
        entries[entry]["next_entry"] = rows[row]["first_entry"]
        rows[row]["first_entry"] = entry
    entries[entry]["count"] += count
    rows[row]["total_count"] += count
    return entry


@jit_helper(shared=True)
def remove_entry(store: Store, entry: int) -> None:
    """Remove an entry with its whole count, and its row too if that becomes empty."""
    rows = store.rows
    entries = store.entries
    allocator = store.allocator[0]
    row = entries[entry]["row"]

    if rows[row]["first_entry"] == entry:
        rows[row]["first_entry"] = entries[entry]["next_entry"]
    else:
        predecessor = rows[row]["first_entry"]
        while entries[predecessor]["next_entry"] != entry:
            predecessor = entries[predecessor]["next_entry"]
        entries[predecessor]["next_entry"] = entries[entry]["next_entry"]
    rows[row]["total_count"] -= entries[entry]["count"]
    rows[row]["distinct_count"] -= 1

    entries[entry]["next_entry"] = allocator["first_free_entry"]
    allocator["first_free_entry"] = entry
    allocator["entry_count"] -= 1
    if rows[row]["distinct_count"] == 0:
        _delete_dict_item(store.row_by_hash, store.row_hashes[row])
        rows[row]["first_entry"] = allocator["first_free_row"]
        allocator["first_free_row"] = row


@jit_helper(inline=True)
def undo_count(store: Store, entry: int, predecessor: int) -> None:
    """Undo the latest `add_count` that is not yet undone, which must have had a count of 1.

    `entry` is what that call returned. `predecessor` is what `find_entry_and_predecessor` gave
    before the call; it restores the order of the row's list.
    """
    entries = store.entries
    row = entries[entry]["row"]
    if entries[entry]["count"] == 1:
        remove_entry(store, entry)
        return
    entries[entry]["count"] -= 1
    store.rows[row]["total_count"] -= 1
    if predecessor != NONE:
        store.rows[row]["first_entry"] = entries[entry]["next_entry"]
        entries[entry]["next_entry"] = entries[predecessor]["next_entry"]
        entries[predecessor]["next_entry"] = entry


@jit_kernel
def find_entries(entries: Array, store: Store, history_hashes: Array, tokens: Array) -> None:
    """Write to `entries` the entry of each (history, token) pair, or `NONE` if it is absent."""
    for index in range(len(entries)):
        row = find_row(store, history_hashes[index])
        entries[index] = find_entry(store, row, tokens[index])


@jit_kernel
def add_counts(
    entries: Array, store: Store, history_hashes: Array, tokens: Array, counts: Array
) -> None:
    """Call `add_count` for each (history, token, count), and write the results to `entries`."""
    for index in range(len(entries)):
        entries[index] = add_count(store, history_hashes[index], tokens[index], counts[index])


@jit_kernel
def remove_entries(store: Store, entries: Array) -> None:
    """Call `remove_entry` for each of `entries`."""
    for entry in entries:
        remove_entry(store, entry)
