"""The online quantiser never looks ahead, and still recovers the written music."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.music.online_quantise import (
    Timing,
    align_corpus_piece,
    align_online,
    build_stated_bars,
)
from dtrunp.music.piece import Piece
from dtrunp.music.quantise import align_to_grid
from dtrunp.music.time import TICKS_PER_QUARTER, Metre

from ..support.midi import (
    apply_swing,
    make_melody,
    make_patterned_melody,
    make_random_melody,
    round_trip_midi,
    scale_durations,
    shift_piece,
)
from .free_performance import simulate_free_performance
from .performances import STYLES, add_jitter, make_performance, truncate_piece

seeds = st.integers(0, 999)
SETTLING_NOTE_COUNT = 16  # from which a phase, swing or gate is first estimated


def get_written_ticks(piece, column):
    return np.round(piece.notes[column] * TICKS_PER_QUARTER).astype(int)


def compute_interval_accuracy(played, written):
    """Return the fraction of a melody's intervals, after the first few, that are recovered."""
    intervals = np.diff(align_online(played).grid.onset)
    return (intervals == np.diff(get_written_ticks(written, "onset")))[SETTLING_NOTE_COUNT:].mean()


@pytest.mark.parametrize("style", STYLES)
@settings(max_examples=10)
@given(seeds, st.floats(0, 1))
def test_truncation_at_any_note_changes_no_earlier_time(style, seed, fraction):
    piece = make_performance(style, seed)
    note_count = 1 + int(fraction * (len(piece.notes) - 1))
    full = align_online(piece).grid
    prefix = align_online(truncate_piece(piece, note_count)).grid
    assert_array_equal(prefix.onset, full.onset[:note_count])
    assert_array_equal(prefix.duration, full.duration[:note_count])
    assert (np.diff(full.onset, prepend=0) >= 0).all()
    assert (full.duration > 0).all()


@given(st.lists(st.sampled_from([(48,), (36, 12), (16,) * 3, (32, 16), (3, 45), (4, 44), (72,)])))
def test_exact_file_keeps_every_onset_and_duration(patterns):
    durations = np.concatenate([*patterns, [48]])
    onsets = durations.cumsum() - durations
    rows = np.column_stack([onsets / 48, durations / 48, 60 + np.arange(len(onsets)) % 7])
    alignment = align_online(round_trip_midi(Piece.from_notes(rows)))
    assert_array_equal(alignment.grid.onset, onsets)
    assert_array_equal(alignment.grid.duration, durations)
    assert not alignment.inexact_onsets


@pytest.mark.parametrize("phase_quarters", [1, 1.083, 1.31, 1.9])
@pytest.mark.parametrize("ratio", [0.5, 0.57, 0.6, 0.64])
def test_phase_jitter_and_swing_are_removed(phase_quarters, ratio):
    written = make_random_melody(3, 120)
    played = shift_piece(apply_swing(written, ratio), quarters=phase_quarters)
    played = add_jitter(played, np.random.default_rng(0), 0.012)
    assert compute_interval_accuracy(played, written) > 0.95


def test_loosely_played_off_beats_are_not_moved_onto_beats():
    onsets = np.array([0, 0.5, 1.5, 3, 3.5, 4.5, 5.5, 7, 7.5, 8.5])
    played = Piece.from_notes([(onset + 0.02, 0.4, 60) for onset in onsets])
    assert_array_equal(align_online(played).grid.onset, onsets * TICKS_PER_QUARTER)


def test_bar_lines_are_kept_after_swing_is_mistaken_for_pulse():
    written = make_melody(60 + np.arange(40) % 7, 0.5)
    alignment = align_online(apply_swing(written, 0.6))
    assert alignment.inexact_onsets[0].timing is Timing.PULSE
    assert_array_equal(alignment.grid.onset[20:], get_written_ticks(written, "onset")[20:])


@pytest.mark.parametrize("milliseconds", [137, 300, 333, 351, 375, 490, 611, 750, 1100])
def test_pulse_in_milliseconds_has_one_note_value_in_stimulus_and_corpus(milliseconds):
    piece = round_trip_midi(make_melody(60 + np.arange(300) % 5, milliseconds / 500))
    onsets = align_online(piece).grid.onset
    assert len(set(np.diff(onsets))) == 1
    assert_array_equal(align_corpus_piece(piece).onset, onsets)


@pytest.mark.parametrize("pulse_quarters", [1, 0.7])
def test_timing_deviant_is_kept(pulse_quarters):
    piece = make_melody([60] * 30, pulse_quarters)
    piece.notes["onset"][20] += pulse_quarters / 8
    expected = [48] * 19 + [54, 42] + [48] * 8
    assert np.diff(align_online(piece).grid.onset).tolist() == expected


def test_free_performance_recovers_rhythm():
    rng = np.random.default_rng(0)
    matches = []
    for written in build_demo_pieces().values():
        alignment = align_online(simulate_free_performance(written, rng))
        assert alignment.inexact_onsets[-1].timing is Timing.FREE
        chord_onsets, chord_starts = np.unique(written.notes["onset"], return_index=True)
        # The tracked beat may be half or twice the true one, so only the ratio must be constant.
        ratios = np.diff(alignment.grid.onset[chord_starts]) / np.diff(chord_onsets)
        matches += list(ratios == np.median(ratios))
    assert np.mean(matches) > 0.8


@pytest.mark.parametrize("gate", [0.72, 0.8, 0.95, 1.1])
def test_uniform_gate_is_undone(gate):
    written = make_patterned_melody(0, pattern_count=40)
    durations = align_online(scale_durations(written, gate)).grid.duration
    expected = get_written_ticks(written, "length")
    assert_array_equal(durations[SETTLING_NOTE_COUNT:], expected[SETTLING_NOTE_COUNT:])


def test_played_corpus_piece_has_whole_piece_alignment():
    piece = make_performance("free", 0)
    expected = align_to_grid(piece).onset
    assert_array_equal(align_corpus_piece(piece).onset, expected)
    assert not np.array_equal(align_online(piece).grid.onset, expected)


@pytest.mark.parametrize("is_notation", [False, True])
def test_bars_do_not_depend_on_where_notes_end(is_notation):
    metres = (Metre(0.0, 4, 4), Metre(8.0, 3, 4))
    piece = replace(make_melody([60] * 14), metres=metres, end_marker=14, is_notation=is_notation)
    assert build_stated_bars(truncate_piece(piece, 10)).tolist() == [(0, 192), (384, 144)]


def test_free_performance_keeps_stated_metre():
    piece = make_performance("free", 0)
    assert piece.metres == ()
    assert build_stated_bars(piece).tolist() == [(0, 192)]
