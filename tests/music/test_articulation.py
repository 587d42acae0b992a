"""Uniform articulation is undone, and written rests are kept."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.music.time import TICKS_PER_QUARTER

from ..support.midi import make_piece, quantise_after_round_trip, scale_durations

demo_pieces = st.sampled_from(list(build_demo_pieces().values()))
gates = st.one_of(st.floats(0.7, 1.2), st.sampled_from([0.7, 0.75, 0.875]))


@settings(max_examples=100)
@given(demo_pieces, gates, st.booleans())
def test_score_is_invariant_to_uniform_gate(piece, gate, is_single_track):
    if is_single_track:
        piece = make_piece(piece.notes[["onset", "length", "pitch"]].tolist())
    played = scale_durations(piece, gate)
    assert quantise_after_round_trip(played) == quantise_after_round_trip(piece)


@given(demo_pieces, st.floats(-0.06, 0.12))
def test_score_is_invariant_to_uniform_release_offset(piece, offset):
    played = scale_durations(piece, offset=offset)
    assert quantise_after_round_trip(played) == quantise_after_round_trip(piece)


def test_overlapping_unisons_are_invariant_to_gate():
    quarter_notes = [(beat, 1, 60 + beat % 5) for beat in range(32)]
    whole_notes = [(beat, 4, 61 + beat % 5) for beat in range(0, 32, 4)]
    piece = make_piece(quarter_notes + whole_notes)
    played = scale_durations(piece, 0.8)
    assert quantise_after_round_trip(played) == quantise_after_round_trip(piece)


@pytest.mark.parametrize(
    "notes",
    [
        [(index, (1, 0.75, 0.5, 1)[index % 4], 60 + index % 7) for index in range(32)],
        [(index / 2, 0.25, 60 + index % 7) for index in range(32)],
    ],
    ids=["rests", "staccato"],
)
def test_written_rests_are_preserved(notes):
    _, durations, _ = quantise_after_round_trip(make_piece(notes))
    assert durations == [TICKS_PER_QUARTER * duration for _, duration, _ in notes]
