"""Local learning: how one song updates the counts and weights of the stored microcodes.

There are two weight rules: the paper's, and gradient descent on a softmax of the scores.
"""

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper, jit_kernel
from .store import EMPTY_HISTORY_HASH, NONE, add_count, extend_hash, find_entry, find_row
from .voting import (
    MicrocodeTable,
    VoteBuffer,
    can_have_codes,
    compute_code_probability,
    predict_token,
)


@jit_kernel
def count_recent_codes(table: MicrocodeTable, tokens: Array, cutoff_visit: int) -> None:
    """Add the occurrences in `tokens` to the counts of the codes inserted after `cutoff_visit`.

    A code is a stored history and successor. A visit is one training pass over one song, and visits
    are numbered consecutively.
    """
    store = table.store
    long_history_filter = table.long_history_filter
    for position in range(1, len(tokens)):
        token = tokens[position]
        history_hash = EMPTY_HISTORY_HASH
        for history_length in range(1, min(table.max_order - 1, position) + 1):
            history_hash = extend_hash(history_hash, tokens[position - history_length])
            if not can_have_codes(long_history_filter, history_hash, history_length):
                continue
            entry = find_entry(store, find_row(store, history_hash), token)
            if entry != NONE and table.insertion_visits[entry] > cutoff_visit:
                add_count(store, history_hash, token, 1)


@jit_kernel
def accumulate_paper_updates(
    weight_changes: Array,
    update_counts: Array,
    votes: VoteBuffer,
    table: MicrocodeTable,
    tokens: Array,
) -> None:
    """Apply the paper's local rule to one song.

    Each code σ that voted for the predicted token gains its length l(σ) if the prediction is
    correct, and loses it otherwise:

        w(σ) := w(σ) + (-1)^[prediction is wrong] * l(σ)

    The changes are summed into `weight_changes` and counted in `update_counts`, both by entry; the
    weights themselves are left for the caller to update.
    """
    for position in range(1, len(tokens)):
        predicted_token = predict_token(votes, table, tokens, position)
        sign = 1 if predicted_token == tokens[position] else -1
        for entry in votes.voters[: votes.voter_count[0]]:
            if table.store.entries[entry]["token"] == predicted_token:
                weight_changes[entry] += table.orders[entry] * sign
                update_counts[entry] += 1


@jit_helper
def apply_gradient_step(
    votes: VoteBuffer,
    table: MicrocodeTable,
    predicted_token: int,
    true_token: int,
    learning_rate: float,
) -> None:
    """Take a gradient step on the weights of the codes in `votes`, the latest prediction.

    The scores are treated as logits. "None of these tokens" is one more class, with score 0, so
    that a code without competitors still has a gradient:

        P(s) = exp(score(s)) / (1 + sum over the voted tokens t of exp(score(t)))
        loss = -log P(true token)

    A score is linear in its codes' weights, so for a code σ whose successor is s:

        dloss / dw(σ) = (P(s) - [s is the true token]) * p(σ_pred | σ_hist)

    The `ppm_score` tallies are overwritten with 0.
    """
    if predicted_token == NONE:
        return
    store = table.store
    voters = votes.voters[: votes.voter_count[0]]
    max_score = max(votes.tallies[predicted_token]["score"], 0)  # subtracted to avoid overflow

    normaliser = np.exp(-max_score)
    for entry in voters:
        tally = votes.tallies[store.entries[entry]["token"]]
        if tally["ppm_score"]:  # positive until it is cleared here, so each token is added once
            normaliser += np.exp(tally["score"] - max_score)
            tally["ppm_score"] = 0

    for entry in voters:
        token = store.entries[entry]["token"]
        target = 1.0 if token == true_token else 0.0
        error = target - np.exp(votes.tallies[token]["score"] - max_score) / normaliser
        table.weights[entry] += learning_rate * error * compute_code_probability(store, entry)


@jit_kernel
def train_weights(
    votes: VoteBuffer, table: MicrocodeTable, tokens: Array, learning_rate: float
) -> None:
    """Predict each token of a song after the first, and take a gradient step on each prediction."""
    for position in range(1, len(tokens)):
        predicted_token = predict_token(votes, table, tokens, position)
        apply_gradient_step(votes, table, predicted_token, tokens[position], learning_rate)
