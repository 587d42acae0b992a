"""The sparse ensemble's prediction: the stored microcodes that match the context vote.

This is equation 3 of the paper. D'(s) is the set of stored codes whose history is a suffix of the
tokens so far and whose successor is s:

    score(s)   = sum over σ in D'(s) of  w(σ) * p(σ_pred | σ_hist)
    prediction = the s with the highest score

The probability is PPM-C's estimate, over the stored codes with the same history:

    p(σ_pred | σ_hist) = count(σ) / (total count + number of distinct successors)
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, int64
from ..kernels.jit.decorators import cache_numba_type, jit_helper, jit_kernel
from ..kernels.jit.references import pass_by_reference
from .store import (
    EMPTY_HISTORY_HASH,
    NONE,
    Store,
    extend_hash,
    find_row,
    get_first_entry,
    hash_history,
)

MAX_SHORT_ORDER = 9  # codes up to this order are "short"; few of the longer ones are stored

# PPM-C's scale grows with each matching history, so it starts low and is capped below overflow.
_INITIAL_PPM_SCALE = 1e-150
_MAX_PPM_SCALE = 1e300

_TALLY_DTYPE = np.dtype(
    [
        ("score", "f8"),  # the sum in equation 3
        ("ppm_score", "f8"),  # proportional to the token's probability under PPM-C
    ],
    align=True,
)


@cache_numba_type()
@pass_by_reference
class MicrocodeTable(NamedTuple):
    """The paper's set T: a store with one entry for each microcode, and more columns by entry.

    Attributes:
        store: Each code's history, successor and count.
        weights: (capacity,) Each code's weight w(σ).
        orders: (capacity,) Each code's length l(σ); 0 for an unused entry.
        song_indices: (capacity,) The song for which each code was inserted.
        insertion_visits: (capacity,) The number of the training visit that inserted each code.
        long_history_filter: A Bloom filter with one hash function. It is true at the low bits of
            the history hash of every long code that was ever inserted.
        max_order: The length of the longest possible code.
        has_all_short_codes: Whether every short code of the songs is stored. If so, a history of
            the longest short length with only one successor predicts it without a vote.
    """

    store: Store
    weights: Array
    orders: Array
    song_indices: Array
    insertion_visits: Array
    long_history_filter: Array
    max_order: int
    has_all_short_codes: bool


class VoteBuffer(NamedTuple):
    """The votes of the latest prediction.

    Attributes:
        tallies: By token, records of `_TALLY_DTYPE`; zero for a token that has no votes.
        voters: The entries of the codes that voted, shortest first.
        voter_count: (1,) How many of `voters` are valid.
    """

    tallies: Array
    voters: Array
    voter_count: Array


def create_vote_buffer(table: MicrocodeTable, vocabulary_size: int) -> VoteBuffer:
    """Return an empty buffer for predictions from `table` of tokens below `vocabulary_size`."""
    max_voter_count = min(len(table.weights), vocabulary_size * table.max_order)
    return VoteBuffer(
        tallies=np.zeros(vocabulary_size, _TALLY_DTYPE),
        voters=np.zeros(max_voter_count, np.int64),
        voter_count=np.zeros(1, np.int64),
    )


@jit_helper(inline=True)
def can_have_codes(long_history_filter: Array, history_hash: int, history_length: int) -> bool:
    """Return False if a history certainly has no stored code, which saves most dict lookups.

    Short histories always pass. Long ones are tested against `long_history_filter`, a Bloom filter
    that is indexed by the low bits of `history_hash`.
    """
    is_short = history_length < MAX_SHORT_ORDER
    filter_index = history_hash & (len(long_history_filter) - 1)
    return is_short | long_history_filter[filter_index]  # type: ignore[no-any-return]


@jit_helper(inline=True)
def compute_code_probability(store: Store, entry: int) -> float:
    """Return PPM-C's estimate of P(successor | history) for the microcode at `entry`."""
    code = store.entries[entry]
    row = store.rows[code["row"]]
    return code["count"] / (row["total_count"] + row["distinct_count"])  # type: ignore[no-any-return]


@jit_helper(inline=True)
def clear_votes(votes: VoteBuffer, store: Store) -> None:
    """Zero the tallies of the latest prediction. Its voters must still be in `store`."""
    for index in range(votes.voter_count[0]):
        tally = votes.tallies[store.entries[votes.voters[index]]["token"]]
        tally["score"] = 0
        tally["ppm_score"] = 0
    votes.voter_count[0] = 0


@jit_helper(inline=True)
def _cast_votes(votes: VoteBuffer, table: MicrocodeTable, tokens: Array, position: int) -> None:
    """Tally in the empty `votes` each code whose history is a suffix of `tokens[:position]`.

    A code (a stored history and successor) adds weight * P(successor | history) to its successor's
    `score`, and its PPM-C term to `ppm_score`, which breaks ties. Its entry is appended to
    `votes.voters`.
    """
    store = table.store
    voter_count = 0
    history_hash = EMPTY_HISTORY_HASH
    ppm_scale = _INITIAL_PPM_SCALE
    for history_length in range(1, min(table.max_order - 1, position) + 1):
        history_hash = extend_hash(history_hash, tokens[position - history_length])
        if not can_have_codes(table.long_history_filter, history_hash, history_length):
            continue
        row = find_row(store, history_hash)
        if row == NONE:
            continue
        distinct_count = store.rows[row]["distinct_count"]
        probability_per_count = 1 / (store.rows[row]["total_count"] + distinct_count)
        # PPM multiplies all shorter histories' terms by this one's escape probability. Dividing
        # this history's term by it gives the same ranking in one pass, from the shortest up.
        escape_probability = distinct_count * probability_per_count
        ppm_scale = min(ppm_scale / escape_probability, _MAX_PPM_SCALE)
        entry = get_first_entry(store, row)
        while entry != NONE:
            code = store.entries[entry]
            probability = code["count"] * probability_per_count
            tally = votes.tallies[code["token"]]
            tally["score"] += table.weights[entry] * probability
            tally["ppm_score"] += ppm_scale * probability
            votes.voters[voter_count] = entry
            voter_count += 1
            entry = code["next_entry"]
    votes.voter_count[0] = voter_count


@jit_helper(inline=True)
def _select_winner(votes: VoteBuffer, store: Store) -> int:
    """Return the token with the highest score, or `NONE` if there are no votes.

    Ties go to the higher PPM-C score, and then to the lower token.
    """
    winner = NONE
    for index in range(votes.voter_count[0]):
        token = store.entries[votes.voters[index]]["token"]
        if winner == NONE:
            winner = token
            continue
        tally = votes.tallies[token]
        best = votes.tallies[winner]
        if (tally["score"], tally["ppm_score"], -token) > (
            best["score"],
            best["ppm_score"],
            -winner,
        ):
            winner = token
    return winner


@jit_kernel
def predict_token(votes: VoteBuffer, table: MicrocodeTable, tokens: Array, position: int) -> int:
    """Return the token predicted after `tokens[:position]`, or `NONE` if no code matches.

    Each stored code whose history is a suffix of those tokens votes for its successor, and `votes`
    is overwritten with the tallies. If `table.has_all_short_codes` and the last `MAX_SHORT_ORDER` -
    1 tokens have only one stored successor, that is returned and `votes` is left empty.
    """
    store = table.store
    clear_votes(votes, store)
    if table.has_all_short_codes:
        longest_short_history = tokens[max(position + 1 - MAX_SHORT_ORDER, 0) : position]
        row = find_row(store, hash_history(longest_short_history))
        if row != NONE and store.rows[row]["distinct_count"] == 1:
            return int64(store.entries[get_first_entry(store, row)]["token"])  # type: ignore[no-any-return]
    _cast_votes(votes, table, tokens, position)
    return _select_winner(votes, store)


@jit_kernel
def predict_tokens(
    predictions: Array, votes: VoteBuffer, table: MicrocodeTable, tokens: Array
) -> None:
    """Write to `predictions` the prediction for each position of `tokens`, from those before it."""
    for position in range(len(tokens)):
        predictions[position] = predict_token(votes, table, tokens, position)
