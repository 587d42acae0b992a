"""The evidence for global learning: which microcodes are worth keeping, and which are missing.

The paper replaces the codes of lowest weight with random ones. The gradient rule instead measures:

    utility  of a stored code: the correct predictions that it decided, less the errors it caused
    gain     of a missing code: the errors that it would have corrected
    margin   of a missing code: the score that its vote needs, to correct the worst of those errors

Missing codes are entries of a *song store*, which counts the n-grams of the song being learned.
"""

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper, jit_kernel
from .rules import apply_gradient_step
from .store import EMPTY_HISTORY_HASH, NONE, Store, extend_hash, find_entry, find_row
from .voting import MicrocodeTable, VoteBuffer, compute_code_probability, predict_token

_LEARNING_RATE = 0.5
_MAX_TRUNCATED_LENGTH = 3  # tokens of history
_TRUNCATED_EXAMPLE_WEIGHT = 0.03  # a prediction from the whole history has weight 1
_MIN_FALLBACK_PROBABILITY = 1 / 3


@jit_helper(inline=True)
def _compute_margin(votes: VoteBuffer, predicted_token: int, true_token: int) -> float:
    """Return the extra score with which `true_token` would lead the latest prediction by 1."""
    if predicted_token == NONE:
        return 1.0
    deficit: float = votes.tallies[predicted_token]["score"] - votes.tallies[true_token]["score"]
    return 1 + max(deficit, 0)


@jit_helper
def _accumulate_utilities(
    utilities: Array,
    votes: VoteBuffer,
    table: MicrocodeTable,
    predicted_token: int,
    true_token: int,
    example_weight: float,
) -> None:
    """Credit the codes that decided the latest prediction, in `utilities` (by entry).

    Without those codes the runner-up would have won. So they gain `example_weight` if the
    prediction is correct, and lose it if the runner-up is. A code for the predicted token is
    decisive if that token would not lead without it, or if it is the shortest code that gives the
    token the lead together with the shorter ones alone.
    """
    store = table.store
    tallies = votes.tallies
    voters = votes.voters[: votes.voter_count[0]]

    runner_up = NONE
    runner_up_score = -np.inf
    for entry in voters:
        token = store.entries[entry]["token"]
        score = tallies[token]["score"]
        if token != predicted_token and (runner_up == NONE or score > runner_up_score):
            runner_up = token
            runner_up_score = score

    if predicted_token == true_token:
        credit = example_weight
    elif runner_up == true_token:
        credit = -example_weight
    else:
        return

    cumulative_score = 0.0
    has_lead = False
    for entry in voters:  # shortest first
        if store.entries[entry]["token"] == predicted_token:
            contribution = table.weights[entry] * compute_code_probability(store, entry)
            cumulative_score += contribution
            takes_lead = not has_lead and cumulative_score > runner_up_score
            if takes_lead or tallies[predicted_token]["score"] - contribution <= runner_up_score:
                utilities[entry] += credit
            if takes_lead:
                has_lead = True


@jit_helper
def _find_majority_code(
    table: MicrocodeTable, tokens: Array, position: int, song_store: Store
) -> int:
    """Return the entry in `song_store` of a code to insert for `tokens[position]`, or `NONE`.

    The code must be absent from `table`, and correct for over half of its history's occurrences in
    the song. The shortest whose history has no stored code is preferred, as it contradicts none;
    failing that, the longest is taken.

    A code is a history that ends before `position`, with that token as its successor. `song_store`
    has the n-gram counts of the song.
    """
    store = table.store
    token = tokens[position]
    fallback_entry = NONE
    history_hash = EMPTY_HISTORY_HASH
    for history_length in range(1, min(table.max_order - 1, position) + 1):
        history_hash = extend_hash(history_hash, tokens[position - history_length])
        song_row = find_row(song_store, history_hash)
        song_entry = find_entry(song_store, song_row, token)
        if song_entry == NONE:
            break
        if 2 * song_store.entries[song_entry]["count"] > song_store.rows[song_row]["total_count"]:
            row = find_row(store, history_hash)
            if row == NONE:
                return song_entry
            if find_entry(store, row, token) == NONE:
                fallback_entry = song_entry
    return fallback_entry


@jit_kernel
def train_and_score_codes(
    utilities: Array,
    gains: Array,
    margins: Array,
    votes: VoteBuffer,
    table: MicrocodeTable,
    tokens: Array,
    song_store: Store,
) -> None:
    """Train the weights on one song, and accumulate the evidence for replacing codes.

    Each token is predicted from its whole history, and then from its last three, two and one
    tokens alone. The truncated histories imitate what matches just after a variation in the melody,
    and have a low weight. Every prediction takes a gradient step.

    Args:
        utilities: By entry of `table`. Each prediction credits the codes that decided it.
        gains: By entry of `song_store`. Each error adds its weight to a code that would correct it.
        margins: By entry of `song_store`: the highest score that such a code needs.
        votes: Scratch space.
        table: The stored codes.
        tokens: The song.
        song_store: The n-gram counts of the song.
    """
    for position in range(1, len(tokens)):
        true_token = tokens[position]
        # The first iteration stands for the whole history, however long that is.
        first_length = min(_MAX_TRUNCATED_LENGTH + 1, position)
        for length in range(first_length, 0, -1):
            is_truncated = length < first_length
            history_length = length if is_truncated else position
            example_weight = _TRUNCATED_EXAMPLE_WEIGHT if is_truncated else 1.0
            window = tokens[position - history_length :]

            predicted_token = predict_token(votes, table, window, history_length)
            _accumulate_utilities(
                utilities, votes, table, predicted_token, true_token, example_weight
            )
            if predicted_token != true_token:
                song_entry = _find_majority_code(table, window, history_length, song_store)
                if song_entry != NONE:
                    margin = _compute_margin(votes, predicted_token, true_token)
                    gains[song_entry] += example_weight
                    margins[song_entry] = max(margins[song_entry], margin)
            learning_rate = _LEARNING_RATE * example_weight
            apply_gradient_step(votes, table, predicted_token, true_token, learning_rate)


@jit_helper(inline=True)
def _correct_error(
    table: MicrocodeTable,
    tokens: Array,
    position: int,
    song_store: Store,
    margin: float,
    force: bool,
) -> int:
    """Return the entry in `song_store` of a code to insert for `tokens[position]`, or `NONE`.

    That is the shortest unambiguous code: its history has no other successor in `song_store`, and
    none in `table`. Failing that, it is the longest absent code that occurs more than once and has
    a probability over 1/3 in the song. With `force`, a code of the maximum order is accepted
    although another song continues differently from its history.

    No history extends beyond the start of the song or the maximum order. If the longest possible
    code is stored already, and is unambiguous or forced, its vote is raised by `margin` instead.

    `song_store` has the n-gram counts of the songs being learned, and `margin` is the score that
    the true token needs to gain. Raising a vote modifies `table.weights` in place.
    """
    store = table.store
    token = tokens[position]
    fallback_entry = NONE
    history_hash = EMPTY_HISTORY_HASH
    for history_length in range(1, min(table.max_order - 1, position) + 1):
        history_hash = extend_hash(history_hash, tokens[position - history_length])
        song_row = find_row(song_store, history_hash)
        song_entry = find_entry(song_store, song_row, token)
        if song_entry == NONE:  # `song_store` has no longer code for this position
            break
        row = find_row(store, history_hash)
        stored_entry = find_entry(store, row, token)
        is_forced = force and history_length == table.max_order - 1

        if stored_entry != NONE:
            reaches_start = history_length == position
            if is_forced or (reaches_start and store.rows[row]["distinct_count"] == 1):
                table.weights[stored_entry] += margin / compute_code_probability(
                    store, stored_entry
                )
        elif is_forced or (row == NONE and song_store.rows[song_row]["distinct_count"] == 1):
            return song_entry
        elif (
            song_store.entries[song_entry]["count"] > 1
            and compute_code_probability(song_store, song_entry) > _MIN_FALLBACK_PROBABILITY
        ):
            fallback_entry = song_entry
    return fallback_entry


@jit_kernel
def propose_corrections(
    margins: Array,
    votes: VoteBuffer,
    table: MicrocodeTable,
    tokens: Array,
    song_store: Store,
    force: bool,
) -> None:
    """For each mispredicted token of a song, propose a code to insert or raise a stored weight.

    Args:
        margins: By entry of `song_store`. It becomes the score that a proposed code needs, and
            stays 0 for the other codes.
        votes: Scratch space.
        table: The stored codes.
        tokens: The song.
        song_store: The n-gram counts of this song, and of any that must be distinguished from it.
        force: Whether to correct an error even if that makes another song wrong.
    """
    for position in range(1, len(tokens)):
        predicted_token = predict_token(votes, table, tokens, position)
        if predicted_token != tokens[position]:
            margin = _compute_margin(votes, predicted_token, tokens[position])
            song_entry = _correct_error(table, tokens, position, song_store, margin, force)
            if song_entry != NONE:
                margins[song_entry] = max(margins[song_entry], margin)
