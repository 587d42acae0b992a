"""The network, alone and joined, is an exact distribution that never depends on later tokens."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from dtrunp.music.score import Score
from dtrunp.network import architecture, scoring
from dtrunp.tokenization.grammar import advance_grammar_state
from dtrunp.tokenization.tokenizer import GridTokenizer
from dtrunp.training.train import fit_mixing_weights

from ..support.builders import make_random_network, make_random_score, make_tiny_architecture
from .helpers import (
    JOINED,
    NETWORK,
    TOKENIZER_NAMES,
    compute_distributions,
    get_test_tokenizer,
    get_token_probabilities,
    make_encodable_score,
    repeat_score,
)


@pytest.mark.parametrize(("pitch_count", "duration_count"), [(3, 1), (2, 2)])
def test_probabilities_of_all_pieces_of_a_tiny_vocabulary_sum_to_one(
    monkeypatch, pitch_count, duration_count
):
    step_count = 3
    step_ticks = 24
    tokenizer = GridTokenizer(60, 59 + pitch_count, step_ticks, duration_count)
    monkeypatch.setattr(architecture, "get_tokenizer", lambda _: tokenizer)
    is_roll = duration_count == 1
    network = make_random_network(
        make_tiny_architecture(
            f"tiny {duration_count}", uses_logit_factors=is_roll, uses_feature_state=is_roll
        )
    )

    # Each cell of a (steps, pitches) grid is 0, or the duration of a note that starts there.
    sequences = []
    for cells in itertools.product(range(duration_count + 1), repeat=step_count * pitch_count):
        grid = np.reshape(cells, (step_count, pitch_count))
        steps, pitch_indices = np.nonzero(grid)
        durations = grid[steps, pitch_indices] * step_ticks
        score = Score(
            steps * step_ticks, durations, pitch_indices + 60, end=step_count * step_ticks
        )
        sequences.append(tokenizer.encode(score))

    all_distributions = compute_distributions(network, sequences)
    totals = sum(
        get_token_probabilities(distributions, sequence).prod(axis=1)
        for distributions, sequence in zip(all_distributions, sequences, strict=True)
    )
    np.testing.assert_allclose(totals, [1, 1], atol=1e-5)


@pytest.mark.parametrize("tokenizer_name", TOKENIZER_NAMES)
def test_each_distribution_sums_to_one_over_its_legal_tokens(tokenizer_name):
    tokenizer = get_test_tokenizer(tokenizer_name)
    grammar = tokenizer.grammar
    score = make_encodable_score(tokenizer_name, np.random.default_rng(0))
    sequence = tokenizer.encode(repeat_score(score, 3))
    network = make_random_network(make_tiny_architecture(tokenizer_name))

    (distributions,) = compute_distributions(network, [sequence])

    assert not np.allclose(distributions[NETWORK], distributions[JOINED], atol=0.01)
    step_start_state = grammar.initial_states[len(sequence.programs)]
    state = step_start_state
    for token_index, token_id in enumerate(sequence.token_ids):
        low, high = grammar.legal_ranges[state]
        np.testing.assert_allclose(distributions[:, token_index].sum(axis=1), 1, atol=1e-5)
        np.testing.assert_allclose(distributions[:, token_index, low:high].sum(1), 1, atol=1e-5)
        state = advance_grammar_state(grammar, state, token_id, step_start_state)


@pytest.mark.parametrize("tokenizer_name", TOKENIZER_NAMES)
@pytest.mark.parametrize(
    ("seed", "onset_change", "duration_change", "pitch_change"),
    [(0, 0, 0, 5), (1, 0, 24, 1), (2, 48, 0, 0), (3, 24, 12, 20)],
)
def test_editing_later_notes_changes_no_earlier_prediction(
    tokenizer_name, seed, onset_change, duration_change, pitch_change
):
    tokenizer = get_test_tokenizer(tokenizer_name)
    network = make_random_network(make_tiny_architecture(tokenizer_name))
    score = repeat_score(make_encodable_score(tokenizer_name, np.random.default_rng(seed)), 3)
    is_edited = np.arange(len(score)) >= 20 + seed
    edited_score = replace(
        score,
        onset=score.onset + is_edited * onset_change,
        duration=score.duration + is_edited * duration_change,
        pitch=score.pitch + is_edited * pitch_change,
    ).sort_and_deduplicate()
    original = tokenizer.encode(score)
    edited = tokenizer.encode(edited_score)
    common_length = min(len(original.token_ids), len(edited.token_ids))
    differs = original.token_ids[:common_length] != edited.token_ids[:common_length]
    first_affected = np.flatnonzero(differs)[0] + 1

    (expected,) = compute_distributions(network, [original])
    (actual,) = compute_distributions(network, [edited])

    np.testing.assert_array_equal(actual[:, :first_affected], expected[:, :first_affected])
    assert not np.array_equal(actual[:, first_affected], expected[:, first_affected])


@pytest.mark.parametrize("tokenizer_name", TOKENIZER_NAMES)
def test_distributions_are_invariant_to_window_size_and_batch_composition(
    tokenizer_name, monkeypatch
):
    rng = np.random.default_rng(0)
    tokenizer = get_test_tokenizer(tokenizer_name)
    network = make_random_network(make_tiny_architecture(tokenizer_name, clock=(1, 2, 4)))
    sequences = [
        tokenizer.encode(make_encodable_score(tokenizer_name, rng, note_count))
        for note_count in (30, 5, 9, 14, 1)
    ]
    unbatched = [compute_distributions(network, [sequence])[0] for sequence in sequences]

    monkeypatch.setattr(scoring, "_STEPS_PER_BATCH", 7)
    batched = compute_distributions(network, sequences)

    for actual, expected in zip(batched, unbatched, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_fitted_mixer_predicts_a_repeat_even_if_it_is_transposed():
    rng = np.random.default_rng(0)
    network = make_random_network(make_tiny_architecture())

    def make_sequence_with_repeat(semitones):
        score = repeat_score(make_random_score(rng, 40), 2)
        is_repeat = np.arange(len(score)) >= len(score) // 2
        transposed = Score(score.onset, score.duration, score.pitch + semitones * is_repeat)
        return network.architecture.tokenizer.encode(transposed)

    training_sequences = [make_sequence_with_repeat(index % 5) for index in range(20)]
    mixer_weights = fit_mixing_weights(network, training_sequences)

    for semitones in (0, 7):
        sequence = make_sequence_with_repeat(semitones)
        (distributions,) = compute_distributions(network, [sequence], mixer_weights)
        final_probabilities = get_token_probabilities(distributions, sequence)[:, -60:]
        bits_per_token = -np.log2(final_probabilities).mean(axis=1)
        assert bits_per_token[JOINED] < 0.5
        assert bits_per_token[NETWORK] > 3
