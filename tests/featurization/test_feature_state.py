"""The features for parts, lookback predictors and conditioning."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.featurization.blocks import (
    MAX_ACTIVE_LOGIT_BIASES,
    MAX_ACTIVE_STEP_INPUTS,
    MAX_ACTIVE_TOKEN_INPUTS,
)
from dtrunp.featurization.encoder_inputs import TOKEN_HISTORY
from dtrunp.featurization.feature_state import FEATURE_STATE
from dtrunp.music.score import Score, concatenate_scores
from dtrunp.network.batch import BatchBuilder, Segment
from dtrunp.tokenization.augmentation import Augmentation
from dtrunp.tokenization.conditioning import create_unconditioned_spans
from dtrunp.tokenization.grammar import is_pitch_token

from ..inference.helpers import NETWORK, compute_distributions, get_token_probabilities
from ..support.builders import make_random_network, make_random_score, make_tiny_architecture

ARCHITECTURE = make_tiny_architecture("parts")
TOKENIZER = ARCHITECTURE.tokenizer
LOWER_PART, UPPER_PART = 0, 1
MIN_UPPER_PITCH = 60


def build_batch(tokens):
    return BatchBuilder(ARCHITECTURE, 1).build_batch([Segment(0, tokens, 0, tokens.step_count)])


def get_softmax_inputs(batch):
    """Return the softmax inputs of a batch, with a row for each token in order."""
    return batch.decoder.softmax_inputs.select_rows(np.argsort(batch.token_indices))


def sum_bias_values(softmax_inputs, row):
    """Return, for each token, the sum of the values of its logit biases in `row`."""
    biases = slice(*softmax_inputs.bias_spans[row])
    token_ids = softmax_inputs.bias_token_ids[biases]
    return np.bincount(token_ids, softmax_inputs.bias_values[biases], TOKENIZER.vocabulary_size)


def measure_proposal_accuracy(score):
    """Return the fraction of pitches, in the last third, that have the largest sum of biases."""
    softmax_inputs = get_softmax_inputs(build_batch(TOKENIZER.encode(score)))
    pitch_rows = np.flatnonzero(is_pitch_token(TOKENIZER.grammar, softmax_inputs.targets))
    rows = pitch_rows[-len(score) // 3 :]
    proposed = [
        sum_bias_values(softmax_inputs, row)[: TOKENIZER.stop_token].argmax() for row in rows
    ]
    return np.mean(proposed == softmax_inputs.targets[rows])


def make_duet(beat_count):
    """Return random eighth notes in two parts, which `MIN_UPPER_PITCH` separates."""
    rng = np.random.default_rng(0)
    step_count = 2 * beat_count
    lower_pitches = rng.integers(36, 56, step_count)
    upper_pitches = rng.integers(MIN_UPPER_PITCH, 84, step_count)
    pitches = np.column_stack([lower_pitches, upper_pitches]).ravel()
    score = Score(24 * np.arange(step_count).repeat(2), np.full(len(pitches), 24), pitches)
    return score.assign_parts(np.tile([LOWER_PART, UPPER_PART], step_count), np.arange(2))[0]


def repeat_duet(beat_count, transpositions):
    duet = make_duet(beat_count)
    repeats = [
        duet.shift_onsets(48 * beat_count * index).transpose_pitches(semitones)
        for index, semitones in enumerate(transpositions)
    ]
    return concatenate_scores(*repeats)


@pytest.mark.parametrize(
    ("beat_count", "transpositions", "min_accuracy"),
    [
        pytest.param(8, [0] * 6, 0.95, id="exact"),
        pytest.param(8, [0, 2, 5, 1, 4, -2], 0.8, id="transposed"),
        pytest.param(7, [0] * 5, 0.95, id="not aligned with bars"),
    ],
)
def test_lookback_proposes_repeated_pitches(beat_count, transpositions, min_accuracy):
    assert measure_proposal_accuracy(repeat_duet(beat_count, transpositions)) > min_accuracy


def test_lookback_cannot_predict_random_pitches():
    assert measure_proposal_accuracy(make_duet(48)) < 0.2


def sample_conditioned_batch(seed, part_count):
    rng = np.random.default_rng(seed)
    augmentation = Augmentation(
        max_transposition=6,
        hidden_metre_probability=0.2,
        distortion_probability=0.2,
        regrouping_probability=0.3,
        conditioning_probability=1,
        excerpt_bar_count=8,
    )
    score = make_random_score(rng, note_count=150, part_count=part_count)
    return build_batch(augmentation.sample_example(score, TOKENIZER, rng))


@given(st.integers(0, 9999), st.integers(1, 20))
def test_conditioning_never_excludes_the_music_that_it_describes(seed, part_count):
    softmax_inputs = get_softmax_inputs(sample_conditioned_batch(seed, part_count))
    for row, target in enumerate(softmax_inputs.targets):
        assert softmax_inputs.legal_ranges[row, 0] <= target < softmax_inputs.legal_ranges[row, 1]
        assert sum_bias_values(softmax_inputs, row)[target] > -100  # it is not masked


@given(st.integers(0, 9999), st.integers(1, 20))
def test_features_stay_within_their_buffers_and_their_axes(seed, part_count):
    batch = sample_conditioned_batch(seed, part_count)
    layout = ARCHITECTURE.feature_layout
    for inputs, first_state_column, capacity in [
        (batch.encoder.inputs, layout.first_step_input, MAX_ACTIVE_STEP_INPUTS),
        (batch.decoder.inputs, layout.first_token_input, MAX_ACTIVE_TOKEN_INPUTS),
    ]:
        assert 0 <= inputs.column_indices.min() <= inputs.column_indices.max() < inputs.column_count
        for start, stop in inputs.row_spans:
            assert (inputs.column_indices[start:stop] >= first_state_column).sum() < capacity
    assert np.diff(batch.decoder.softmax_inputs.bias_spans).max() < MAX_ACTIVE_LOGIT_BIASES


def encode_with_fixed_upper_part(score, stop_tick, is_fixed_after_stop):
    spans = create_unconditioned_spans([stop_tick])
    spans["generated_part_mask"] = 1 << LOWER_PART
    spans["is_fixed_after_stop"][0] = is_fixed_after_stop
    conditioning = TOKENIZER.build_conditioning(spans, score)
    return TOKENIZER.encode(score)._replace(conditioning=conditioning)


def test_fixed_notes_have_probability_one_and_distributions_stay_normalised():
    tokens = encode_with_fixed_upper_part(make_duet(8), stop_tick=1000, is_fixed_after_stop=False)
    (distributions,) = compute_distributions(make_random_network(ARCHITECTURE), [tokens])
    probabilities = get_token_probabilities(distributions, tokens)[NETWORK]
    is_pitch = is_pitch_token(TOKENIZER.grammar, tokens.token_ids)
    is_fixed_pitch = is_pitch & (tokens.token_ids >= MIN_UPPER_PITCH)
    is_fixed_duration = np.roll(is_fixed_pitch, 1)

    np.testing.assert_allclose(probabilities[is_fixed_pitch | is_fixed_duration], 1)
    assert probabilities[is_pitch & ~is_fixed_pitch].max() < 0.5
    np.testing.assert_allclose(distributions[NETWORK].sum(1), 1, atol=1e-5)
    # No time shift passes the next fixed note, which is 24 ticks later.
    time_shift_rows = tokens.step_offsets[1:-1] - 1
    assert not distributions[
        NETWORK, time_shift_rows, TOKENIZER.first_time_shift_token + 24 :
    ].any()


@pytest.mark.parametrize("is_fixed_after_stop", [False, True])
def test_predictions_depend_on_later_notes_only_if_they_are_fixed(is_fixed_after_stop):
    network = make_random_network(ARCHITECTURE)
    score = make_duet(8)
    stop_tick = 192

    def predict_opening(is_transposed):
        edited = replace(score, pitch=score.pitch + is_transposed)
        tokens = encode_with_fixed_upper_part(edited, stop_tick, is_fixed_after_stop)
        return compute_distributions(network, [tokens])[0][NETWORK, :16]

    def is_visible(is_transposed):
        return not np.array_equal(predict_opening(is_transposed), predict_opening(False))

    assert is_visible((score.part == UPPER_PART) & (score.onset >= 96))
    assert not is_visible((score.part == LOWER_PART) & (score.onset == 96))
    is_lower_after_stop = (score.part == LOWER_PART) & (score.onset >= stop_tick)
    assert is_visible(is_lower_after_stop) == is_fixed_after_stop


def test_usage_classes_count_only_the_last_eight_steps():
    """Saved weights were trained with these classes, so they must not change."""
    pitches = np.array([50, 60, 60, 60, 70, 60, 60, 60, 72, 72, 40])
    tokens = TOKENIZER.encode(Score(48 * np.arange(11), np.full(11, 6), pitches))
    softmax_inputs = get_softmax_inputs(build_batch(tokens))
    usage_factor = 3
    last_step_row = tokens.step_offsets[-2]
    class_map = softmax_inputs.class_maps[
        softmax_inputs.factor_map_indices[last_step_row, usage_factor]
    ]
    assert class_map[[40, 70, 72, 50, 60]].tolist() == [0, 1, 2, 7, 7]


def test_state_records_have_the_sizes_that_checkpoints_store():
    """If this fails, change the checkpoint format too."""
    assert (TOKEN_HISTORY.itemsize, FEATURE_STATE.itemsize) == (4312, 59968)
