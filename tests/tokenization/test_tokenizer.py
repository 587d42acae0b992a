"""Tokenizers and their grammar."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.errors import InputError
from dtrunp.music.score import Score
from dtrunp.tokenization.grammar import (
    DURATION_DECISION,
    NOTE_DECISION,
    TIME_SHIFT_DECISION,
    TokenType,
    advance_grammar_state,
    get_decision_type,
    is_duration_token,
    is_note_end_token,
    is_part_token,
    is_pitch_token,
    is_time_shift_token,
)
from dtrunp.tokenization.tokenizer import DURATION_CLASS_TICKS, classify_durations, get_tokenizer

for_each_tokenizer = pytest.mark.parametrize("name", ["default", "parts", "paper", "roll"])
note_rows = st.lists(
    st.tuples(
        st.integers(0, 200), st.integers(0, len(DURATION_CLASS_TICKS) - 1), st.integers(22, 108)
    ),
    min_size=1,
)


def make_exact_score(name, rows):
    """Return a score with up to 19 parts, whose times the tokenizer can encode without rounding."""
    gaps, duration_classes, pitches = np.array(rows).T
    step_ticks = get_tokenizer(name).step_ticks or 1
    if name == "paper":
        durations = step_ticks * (1 + duration_classes % 32)
    elif name == "roll":
        durations = np.full(len(rows), step_ticks)
    else:
        durations = DURATION_CLASS_TICKS[duration_classes]
    onsets = np.cumsum(np.where(gaps % 2, gaps, 0)) * step_ticks  # half the notes join a chord
    score = Score(onsets, durations, pitches)
    return score.assign_parts(pitches * duration_classes % 19, np.arange(19))[0]


@for_each_tokenizer
@given(note_rows)
def test_encoding_is_legal_and_decodes_to_the_same_notes(name, rows):
    tokenizer = get_tokenizer(name)
    score = make_exact_score(name, rows)
    tokens = tokenizer.encode(score)
    expected = tokenizer.filter_encodable_notes(score)

    initial_state = tokenizer.initial_states[len(expected.programs)]
    state = initial_state
    for index, token_id in enumerate(tokens.token_ids):
        if index in tokens.step_offsets:
            assert state == initial_state
        assert tokenizer.legal_ranges[state, 0] <= token_id < tokenizer.legal_ranges[state, 1]
        state = advance_grammar_state(tokenizer.grammar, state, token_id, initial_state)

    decoded = tokenizer.decode(tokens.token_ids, int(tokens.step_times[0]))
    for column in "onset", "duration", "pitch", "part":
        assert getattr(decoded, column).tolist() == getattr(expected, column).tolist()


def test_two_parts_encode_to_the_expected_tokens():
    score = Score(np.array([0, 0, 0, 72]), np.array([96, 48, 48, 24]), np.array([48, 64, 67, 72]))
    score, _ = score.assign_parts(np.array([0, 1, 1, 1]), np.array([32, 0]))
    tokens = get_tokenizer("parts").encode(score)

    stop, up_one_part, up_two_parts = 128, 129, 130
    eighth, quarter, half = 160, 166, 172
    shift_by_24_ticks, extend_shift = 206, 231
    first_step = [up_one_part, 48, half, up_one_part, 64, quarter, 67, quarter, stop]
    first_step += [extend_shift, shift_by_24_ticks]
    assert tokens.token_ids.tolist() == [*first_step, up_two_parts, 72, eighth, stop]
    assert tokens.step_offsets.tolist() == [0, 11, 15]
    assert tokens.step_times.tolist() == [0, 72]
    assert tokens.note_count == 4


@for_each_tokenizer
def test_token_types_agree_with_the_value_tables(name):
    grammar = get_tokenizer(name).grammar
    token_ids = np.arange(len(grammar.token_types))
    is_stop = token_ids == grammar.stop_token
    is_pitch = is_pitch_token(grammar, token_ids)
    assert (np.diff(grammar.token_types) >= 0).all()
    np.testing.assert_array_equal(grammar.token_types == TokenType.STOP, is_stop)
    np.testing.assert_array_equal(is_pitch, grammar.token_pitches >= 0)
    np.testing.assert_array_equal(is_part_token(grammar, token_ids), grammar.token_part_skips > 0)
    np.testing.assert_array_equal(
        is_duration_token(grammar, token_ids), is_note_end_token(grammar, token_ids) & ~is_pitch
    )
    np.testing.assert_array_equal(
        is_time_shift_token(grammar, token_ids), (grammar.token_time_shifts > 0) & ~is_stop
    )
    assert grammar.tokens_per_note == (2 if is_duration_token(grammar, token_ids).any() else 1)


def test_decision_types_follow_the_tokens_of_a_step():
    tokenizer = get_tokenizer("parts")
    score = Score(np.array([0]), np.array([48]), np.array([60]), end=60)
    state = tokenizer.initial_states[1]
    decision_types = []
    for token_id in tokenizer.encode(score).token_ids:
        decision_types.append(get_decision_type(tokenizer.grammar, state))
        state = advance_grammar_state(tokenizer.grammar, state, token_id, 0)
    note_decisions = [NOTE_DECISION, DURATION_DECISION, NOTE_DECISION]  # pitch, duration, stop
    assert decision_types == [*note_decisions, TIME_SHIFT_DECISION, TIME_SHIFT_DECISION]


def test_a_single_part_needs_no_part_tokens():
    score = Score(np.array([0, 0, 24]), np.full(3, 24), np.array([60, 64, 62]))
    token_counts = [
        len(get_tokenizer(name).encode(score).token_ids) for name in ("default", "parts")
    ]
    assert token_counts == [9, 9]


def test_parts_are_numbered_from_the_bass():
    score = Score(np.zeros(4, int), np.full(4, 24), np.array([70, 40, 55, 55]))
    score, parts = score.assign_parts(np.array([0, 1, 3, 0]), np.array([73, 32, 9, 41]))
    assert parts.tolist() == [2, 0, -1, 1]
    assert score.programs.tolist() == [32, 41, 73]
    assert score.pitch.tolist() == [40, 55, 55, 70]


def test_an_oversized_chord_merges_the_parts():
    score = Score(np.zeros(200, int), np.full(200, 24), np.arange(200) % 100)
    score, _ = score.assign_parts(np.arange(200) // 100, np.arange(2))
    assert get_tokenizer("parts").encode(score).note_count == 100


def test_durations_take_the_class_that_is_nearest_by_ratio():
    classes = classify_durations(np.array([1, 48, 470, 471, 5000]))
    assert DURATION_CLASS_TICKS[classes].tolist() == [1, 48, 384, 576, 768]


def test_a_roll_splits_a_note_into_frames():
    score = Score(np.array([0, 50]), np.array([48, 3]), np.array([60, 62]))
    frames = get_tokenizer("roll").split_notes_into_frames(score)
    assert frames.onset.tolist() == [0, 24, 48]
    assert frames.pitch.tolist() == [60, 60, 62]


def test_an_unknown_tokenizer_is_rejected():
    with pytest.raises(InputError, match="not 'remi'"):
        get_tokenizer("remi")
