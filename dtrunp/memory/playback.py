"""Reading sequences back out of a sparse ensemble: finding a cue, and continuing from it."""

import numpy as np

from ..arrays import Array, int64
from ..kernels.jit.decorators import jit_kernel
from .store import (
    EMPTY_HISTORY_HASH,
    NONE,
    Store,
    extend_hash,
    find_entry,
    find_row,
    get_first_entry,
    hash_history,
)
from .voting import MicrocodeTable, VoteBuffer, predict_token


@jit_kernel
def decode_greedily(
    tokens: Array,
    cue_length: int,
    votes: VoteBuffer,
    table: MicrocodeTable,
    fallback_token: int,
    end_token: int,
) -> int:
    """Fill `tokens[cue_length:]` with predictions, each made from all the tokens before it.

    `fallback_token` is used where no code matches. Returns the position at which `end_token` was
    predicted, which stops decoding, or else `len(tokens)`.
    """
    for position in range(cue_length, len(tokens)):
        token = predict_token(votes, table, tokens, position)
        tokens[position] = fallback_token if token == NONE else token
        if tokens[position] == end_token:
            return position
    return len(tokens)


@jit_kernel
def find_stored_prefixes(store: Store, first_token: int, max_length: int) -> tuple[Array, Array]:
    """Find the maximal sequences from `first_token` of which every prefix is a stored code.

    Those codes form a trie, which is searched depth first, to at most `max_length` tokens.
    Returns the sequences concatenated, and their offsets: 0, then the end of each.
    """
    path = np.empty(max_length, np.int64)
    concatenated = [0][:0]  # an empty list whose item type Numba can infer
    offsets = [0]
    stack = [(0, first_token)]
    while stack:
        position, token = stack.pop()
        path[position] = token
        length = position + 1
        entry = get_first_entry(store, find_row(store, hash_history(path[:length])))
        if entry == NONE or length == max_length:
            concatenated.extend(path[:length])
            offsets.append(len(concatenated))
            continue
        while entry != NONE:
            stack.append((length, int64(store.entries[entry]["token"])))
            entry = store.entries[entry]["next_entry"]
    return np.array(concatenated), np.array(offsets)


@jit_kernel
def update_longest_matches(
    match_ends: Array, match_lengths: Array, table: MicrocodeTable, tokens: Array
) -> None:
    """For each song, look in `tokens` for a code of that song longer than its `match_lengths`.

    Both outputs are by song. The longest such code is `tokens[end - length : end]`.
    """
    store = table.store
    for position in range(1, len(tokens)):
        history_hash = EMPTY_HISTORY_HASH
        for history_length in range(1, min(table.max_order - 1, position) + 1):
            history_hash = extend_hash(history_hash, tokens[position - history_length])
            entry = find_entry(store, find_row(store, history_hash), tokens[position])
            if entry == NONE:
                continue
            song_index = table.song_indices[entry]
            code_length = history_length + 1
            if code_length > match_lengths[song_index]:
                match_ends[song_index] = position + 1
                match_lengths[song_index] = code_length
