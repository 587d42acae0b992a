"""The mixer that adds the short-term model's votes to the network's logits.

A *vote* is a token that has followed one of the short-term model's contexts earlier in the piece.
With p the network's distribution, the joined distribution is the softmax of

    logit(s) = t * log p(s) + sum over the votes for s of dot(weights, vote features)

The weights have the shape (decision types, 2 * contexts + 1, vote features), where the decision
type says whether a note, a duration or a time shift is being chosen. Context c has row 2c + 1 for a
vote that is its only successor, and row 2c for other votes. The last row starts with t - 1.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..arrays import Array, int64
from ..errors import InputError
from ..kernels.jit.decorators import jit_helper, jit_kernel
from ..memory import short_term
from ..memory.short_term import CONTEXT_COUNT, ShortTermModel, Vote
from ..tokenization.grammar import (
    DECISION_TYPE_COUNT,
    Grammar,
    advance_grammar_state,
    get_decision_type,
)
from .mixers import Mixer

_VOTE_FEATURE_COUNT = 6
_FREQUENCY_FEATURE = 1  # an index into the result of `_compute_vote_features`
_NETWORK_SCALE_ROW = 2 * CONTEXT_COUNT  # the row of the weights that holds t - 1
WEIGHTS_SHAPE = (DECISION_TYPE_COUNT, _NETWORK_SCALE_ROW + 1, _VOTE_FEATURE_COUNT)

FIT_EPOCH_COUNT = 3
_LEARNING_RATE = 0.03
_ADAGRAD_INITIAL_ACCUMULATOR = 1.0

_MIN_NETWORK_PROBABILITY = 1e-18  # keeps its logarithm finite
_MIN_RELATIVE_LOGIT = -60  # keeps every legal token's float32 probability above 0
_MAX_SURPRISAL_NATS = 12
_SURPRISAL_SCALE_NATS = 4
_HALF_LOG_TABLE = (np.log(np.arange(256).clip(1)) / 2).astype(np.float32)  # log(count) / 2


@jit_helper(inline=True)
def _get_weight_row(vote: Vote) -> int:
    """Return the row of a decision type's weights that applies to `vote`.

    Each context has two rows; the second is for a vote that is the context's only successor.
    """
    return 2 * vote.context_index + vote.is_only_successor


@jit_helper(inline=True)
def _compute_vote_features(
    vote: Vote, network_log_probabilities: Array, model: ShortTermModel, slot: int
) -> tuple[float, ...]:
    """Return the features of a vote from `slot`, each multiplied by the vote's sign.

    In order: 1; the token's relative frequency after the context; half the log of its count;
    whether it is the context's most recent successor; the frequency times the network's surprisal;
    and the frequency times the recent accuracy of the context's viewpoint, scaled to [-1, 1].
    """
    sign = float(vote.sign)
    count = vote.occurrence_count
    signed_frequency = sign * count / vote.total_count
    half_log_count = _HALF_LOG_TABLE[count] if count < len(_HALF_LOG_TABLE) else np.log(count) / 2
    log_probability = max(network_log_probabilities[vote.token_id], -_MAX_SURPRISAL_NATS)
    scaled_surprisal = log_probability / -_SURPRISAL_SCALE_NATS
    scaled_accuracy = 2 * short_term.get_context_accuracy(model, slot, vote.context_index) - 1
    return (
        sign,
        signed_frequency,
        sign * half_log_count,
        sign * vote.is_most_recent,
        signed_frequency * scaled_surprisal,
        signed_frequency * scaled_accuracy,
    )


@jit_helper(inline=True)
def _apply_softmax(logits: Array, low: int, high: int) -> None:
    """Replace `logits[low:high]` with their softmax."""
    max_logit = logits[low]
    for token_id in range(low, high):
        max_logit = max(max_logit, logits[token_id])
    total = 0.0
    for token_id in range(low, high):
        relative_logit = max(logits[token_id] - max_logit, np.float32(_MIN_RELATIVE_LOGIT))
        logits[token_id] = np.exp(relative_logit)
        total += logits[token_id]
    for token_id in range(low, high):
        logits[token_id] /= total


@jit_helper(shared=True)
def mix_votes(
    distribution: Array,
    network_log_probabilities: Array,
    grammar: Grammar,
    grammar_state: int,
    model: ShortTermModel,
    slot: int,
    weights: Array,
    vote_strength: float,
) -> int:
    """Turn the network's `distribution` into the joined one, in place, and return the vote count.

    Only the tokens that are legal in `grammar_state` are read and written. The logarithms of their
    original probabilities are left in `network_log_probabilities`, and the votes of `slot` in
    `model`. `vote_strength` multiplies every vote's contribution to its logit.

    A vote is a token that has followed one of the slot's contexts earlier in the piece. It adds the
    dot product of its features and a row of `weights` to that token's logit.
    """
    low, high = grammar.legal_ranges[grammar_state]
    decision_weights = weights[get_decision_type(grammar, grammar_state)]
    logits = distribution  # the same array holds the logits until the softmax

    network_scale = 1 + decision_weights[_NETWORK_SCALE_ROW, 0]
    for token_id in range(low, high):
        probability = max(distribution[token_id], np.float32(_MIN_NETWORK_PROBABILITY))
        network_log_probabilities[token_id] = np.log(probability)
        logits[token_id] = network_log_probabilities[token_id] * network_scale

    vote_count = short_term.collect_votes(model, slot, low, high)
    for vote_index in range(vote_count):
        vote = short_term.get_vote(model, vote_index)
        features = _compute_vote_features(vote, network_log_probabilities, model, slot)
        row = _get_weight_row(vote)
        logit_bias = 0.0
        for feature_index in range(_VOTE_FEATURE_COUNT):
            logit_bias += decision_weights[row, feature_index] * features[feature_index]
        logits[vote.token_id] += vote_strength * logit_bias

    _apply_softmax(logits, low, high)
    return vote_count


@jit_helper(inline=True)
def _apply_adagrad(
    weights: Array,
    accumulators: Array,
    index: tuple[int, int, int],
    gradient: float,
    learning_rate: float,
) -> None:
    """Update one weight, and its sum of squared gradients in `accumulators`."""
    accumulators[index] += gradient * gradient
    weights[index] -= learning_rate * gradient / np.sqrt(accumulators[index])


@jit_kernel
def _mix_sequence(
    distributions: Array,
    network_log_probabilities: Array,
    token_ids: Array,
    step_start_state: int,
    grammar: Grammar,
    model: ShortTermModel,
    slot: int,
    weights: Array,
    accumulators: Array,
    learning_rate: float,
) -> None:
    """Apply `mix_votes` to each row of `distributions`, and then observe that row's token.

    `network_log_probabilities` is a scratch row. Unless `learning_rate` is 0, `weights` take one
    Adagrad step for each token. With P the joined distribution and the loss -log P(target):

        dlogit(s) = P(s) - [s is the target]
        dt        = sum over s of dlogit(s) * log p(s)
        dweights  = dlogit(s) * features,  for each vote for s

    p is the network's distribution, and t the learned scale of its logarithm. `distributions` is
    (tokens, vocabulary size), and is overwritten with P. `accumulators` has Adagrad's sums of
    squared gradients, and `step_start_state` is the grammar state in which each step starts.
    """
    grammar_state = step_start_state
    for token_index, target in enumerate(token_ids):
        joined = distributions[token_index]
        low, high = grammar.legal_ranges[grammar_state]
        vote_count = mix_votes(
            joined, network_log_probabilities, grammar, grammar_state, model, slot, weights, 1.0
        )
        if learning_rate:
            decision_type = get_decision_type(grammar, grammar_state)
            scale_gradient = -network_log_probabilities[target]
            for token_id in range(low, high):
                scale_gradient += joined[token_id] * network_log_probabilities[token_id]
            scale_index = (decision_type, _NETWORK_SCALE_ROW, 0)
            _apply_adagrad(weights, accumulators, scale_index, scale_gradient, learning_rate)

            for vote_index in range(vote_count):
                vote = short_term.get_vote(model, vote_index)
                logit_gradient = joined[vote.token_id]
                if vote.token_id == target:
                    logit_gradient -= np.float32(1)  # a literal 1 would promote it to float64
                features = _compute_vote_features(vote, network_log_probabilities, model, slot)
                for feature_index in range(_VOTE_FEATURE_COUNT):
                    weight_index = (decision_type, _get_weight_row(vote), feature_index)
                    gradient = logit_gradient * features[feature_index]
                    _apply_adagrad(weights, accumulators, weight_index, gradient, learning_rate)

        short_term.observe_token(model, slot, int64(target), low, high)
        grammar_state = advance_grammar_state(grammar, grammar_state, target, step_start_state)


class VoteEvidence(NamedTuple):
    """The network's predictions of some whole steps, and the short-term model that votes on them.

    Attributes:
        probabilities: (tokens, vocabulary size) the network's distribution at each token.
        token_ids: (tokens,) the tokens that occurred.
        step_start_state: The grammar state in which each step starts.
        grammar: The tokenizer's grammar.
        short_term_model: A model that has observed the piece up to the first of `token_ids`.
        slot: The piece's slot in `short_term_model`.
    """

    probabilities: Array
    token_ids: Array
    step_start_state: int
    grammar: Grammar
    short_term_model: ShortTermModel
    slot: int


def _create_default_weights() -> Array:
    """Return weights that trust each context a little, and one with a single successor more."""
    weights = np.zeros(WEIGHTS_SHAPE, np.float32)
    weights[:, 0:_NETWORK_SCALE_ROW:2, _FREQUENCY_FEATURE] = 0.1
    weights[:, 1:_NETWORK_SCALE_ROW:2, _FREQUENCY_FEATURE] = 0.2
    return weights


class VoteMixer(Mixer[VoteEvidence]):
    """Joins the network with the short-term model. Without `weights`, it has untuned defaults."""

    def __init__(self, weights: Array | None = None) -> None:
        if weights is None:
            weights = _create_default_weights()
        if weights.shape != WEIGHTS_SHAPE:
            raise InputError(
                f"the model is damaged (its mixing weights have the shape {weights.shape}, "
                f"expected {WEIGHTS_SHAPE})"
            )
        self.weights = weights

    def mix(self, evidence: VoteEvidence) -> Array:
        """Return the network's distribution at each token, mixed with the short-term votes.

        This advances the evidence's slot of the short-term model past the tokens.
        """
        unused_accumulators = self.weights  # any array of this type will do
        return self.mix_and_update(evidence, unused_accumulators, learning_rate=0.0)

    def mix_and_update(
        self, evidence: VoteEvidence, accumulators: Array, learning_rate: float
    ) -> Array:
        """Do as `mix` does, and update `weights` by Adagrad after each token.

        `accumulators` holds the sums of squared gradients, and is updated in place.
        """
        distributions = evidence.probabilities.astype(self.weights.dtype)  # a copy
        _mix_sequence(
            distributions,
            np.empty_like(distributions[0]),
            evidence.token_ids,
            evidence.step_start_state,
            evidence.grammar,
            evidence.short_term_model,
            evidence.slot,
            self.weights,
            accumulators,
            learning_rate,
        )
        return distributions

    def fit(self, iter_evidence: Callable[[], Iterable[VoteEvidence]]) -> None:
        """Train for `FIT_EPOCH_COUNT` epochs, and keep the weights' average over the last one."""
        accumulators = np.full_like(self.weights, _ADAGRAD_INITIAL_ACCUMULATOR)
        for _ in range(FIT_EPOCH_COUNT):
            weight_sum = np.zeros(WEIGHTS_SHAPE)
            segment_count = 0
            for evidence in iter_evidence():
                self.mix_and_update(evidence, accumulators, _LEARNING_RATE)
                weight_sum += self.weights
                segment_count += 1
        self.weights = (weight_sum / segment_count).astype(np.float32)
