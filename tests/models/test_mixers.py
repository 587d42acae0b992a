"""The mixers' gradients against central differences, and their distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.arrays import normalise_weights
from dtrunp.memory import short_term
from dtrunp.models.mixers import (
    EntropyMixer,
    ExpertPredictions,
    ProductInputs,
    ProductMixer,
    compute_product_loss,
)
from dtrunp.models.vote_mixer import VoteEvidence, VoteMixer
from dtrunp.tokenization.tokenizer import get_tokenizer

from ..inference.helpers import MIXER_WEIGHTS, repeat_score
from ..support.builders import estimate_directional_derivative, make_random_score

EXPERT_COUNT = 3
seeds = st.integers(0, 2**32 - 1)


def make_random_predictions(rng, note_count=30, token_count=7):
    """Return random experts' predictions. The outcomes are 0 or 1, which are always possible."""
    possible_mask = (rng.random((note_count, token_count)) < 0.8) | (np.arange(token_count) < 2)
    weights = rng.random((EXPERT_COUNT, note_count, token_count)) ** 4 * possible_mask
    return ExpertPredictions(
        distributions=list(normalise_weights(weights)),
        possible_mask=possible_mask,
        gating_features=[rng.integers(9, size=note_count)],
        outcomes=rng.integers(2, size=note_count),
    )


@given(seeds)
def test_product_gradient_matches_central_differences(seed):
    rng = np.random.default_rng(seed)
    predictions = make_random_predictions(rng)
    float32_inputs = ProductInputs.from_predictions(predictions)
    inputs = ProductInputs(*(array.astype(np.float64) for array in float32_inputs))
    shape = (inputs.features.shape[1], EXPERT_COUNT)
    coefficients, prior, direction = rng.normal(0, 0.05, (3, *shape))

    def compute_loss():
        loss, _ = compute_product_loss(coefficients, prior, inputs, predictions.outcomes)
        return loss

    _, gradient = compute_product_loss(coefficients, prior, inputs, predictions.outcomes)

    expected = estimate_directional_derivative(compute_loss, coefficients, direction)
    assert np.vdot(gradient, direction) == pytest.approx(expected, rel=1e-5, abs=1e-8)


@given(seeds, st.sampled_from(["default", "roll"]))
def test_vote_gradient_matches_central_differences(seed, tokenizer_name):
    rng = np.random.default_rng(seed)
    tokenizer = get_tokenizer(tokenizer_name)
    score = repeat_score(make_random_score(rng, onset_unit_ticks=24), 3)
    token_ids = tokenizer.encode(score).token_ids
    probabilities = normalise_weights(rng.random((len(token_ids), tokenizer.vocabulary_size)))
    mixer = VoteMixer(MIXER_WEIGHTS.astype(np.float64))
    direction = rng.normal(size=MIXER_WEIGHTS.shape)

    def create_evidence():
        model = short_term.create_short_term_model(1, tokenizer.grammar)
        short_term.start_slot(model, 0)
        return VoteEvidence(probabilities, token_ids, 0, tokenizer.grammar, model, 0)

    def compute_loss():
        joined = mixer.mix(create_evidence())
        return -np.log(joined[np.arange(len(token_ids)), token_ids]).sum()

    expected = estimate_directional_derivative(compute_loss, mixer.weights, direction)

    # With accumulators of 1e18, Adagrad is plain gradient descent with a step size of 1e-9.
    mixer.mix_and_update(create_evidence(), np.full(MIXER_WEIGHTS.shape, 1e18), learning_rate=1.0)
    gradient = (MIXER_WEIGHTS - mixer.weights) * 1e9
    assert np.vdot(gradient, direction) == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("mixer", [EntropyMixer(0), EntropyMixer(2), ProductMixer()])
def test_mixture_sums_to_one_over_possible_tokens_and_ignores_the_outcomes(mixer):
    rng = np.random.default_rng(0)
    mixer.fit(lambda: [make_random_predictions(rng)])
    predictions = make_random_predictions(rng)

    mixture = mixer.mix(predictions)

    np.testing.assert_allclose(mixture.sum(axis=1), 1)
    np.testing.assert_allclose((mixture * predictions.possible_mask).sum(axis=1), 1)
    np.testing.assert_array_equal(mixture, mixer.mix(predictions._replace(outcomes=None)))


def test_entropy_mixer_weights_by_relative_entropy_and_skips_abstaining_experts():
    uniform = [0.25, 0.25, 0.25, 0.25]  # relative entropy 1, so weight 1
    peaked = [0.5, 0.5, 0, 0]  # relative entropy 1/2, so weight 4
    abstention = [0, 0, 0, 0]
    distributions = np.array([[uniform, abstention, abstention], [peaked, peaked, abstention]])

    mixture, weights = EntropyMixer(bias=2).mix_with_weights(
        ExpertPredictions(list(distributions), np.ones((3, 4), bool))
    )

    np.testing.assert_allclose(weights.T, [[0.2, 0.8], [0, 1], [0.5, 0.5]])
    np.testing.assert_allclose(mixture, [[0.45, 0.45, 0.05, 0.05], peaked, uniform])
