"""Swing is removed, so that a swung performance gives the same score as a straight one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrunp.music.quantise import align_to_grid
from dtrunp.music.time import TICKS_PER_QUARTER, Metre

from ..support.midi import (
    apply_swing,
    make_patterned_melody,
    make_piece,
    quantise_after_round_trip,
    round_trip_midi,
    scale_durations,
    shift_piece,
)

seeds = st.integers(0, 999)
swing_ratios = st.floats(0.52, 0.70)
TRIPLET = (2 / 3,) * 3  # rhythmic patterns are durations in eighths


def get_quantised_onsets(piece):
    onsets, _, _ = quantise_after_round_trip(piece)
    return onsets


@settings(max_examples=100)
@given(
    seeds,
    swing_ratios,
    st.sampled_from([1.0, 0.5]),
    st.sampled_from(["swung", "kept"]),
    st.sampled_from([1, 0.9, 0.75]),
)
def test_swing_is_measured_and_removed(seed, ratio, pair_quarters, duration_mode, gate):
    straight = make_patterned_melody(seed, pair_quarters / 2)
    played = scale_durations(apply_swing(straight, ratio, pair_quarters, duration_mode), gate)
    assert quantise_after_round_trip(played) == quantise_after_round_trip(straight)
    swing = align_to_grid(round_trip_midi(played)).swing
    assert (swing.pair_duration, swing.ratio) == pytest.approx((pair_quarters, ratio), abs=0.005)


@given(seeds, st.floats(0.55, 0.70), st.floats(0, 0.04))
def test_swing_is_removed_despite_jitter_and_delay(seed, ratio, delay):
    straight = make_patterned_melody(seed, pattern_count=40)
    played = shift_piece(apply_swing(straight, ratio), quarters=1 + delay)
    played.notes["onset"] += np.random.default_rng(seed).normal(0, 0.012, len(played.notes))
    expected = quantise_after_round_trip(shift_piece(straight, quarters=1))
    assert quantise_after_round_trip(played) == expected


@given(seeds, swing_ratios)
def test_triplets_and_dotted_notes_are_preserved_in_swung_piece(seed, ratio):
    patterns = ((1, 1),) * 10 + (TRIPLET, (1.5, 0.5), (2,))
    straight = make_patterned_melody(seed, patterns=patterns, pattern_count=60)
    assert get_quantised_onsets(apply_swing(straight, ratio)) == get_quantised_onsets(straight)


WRITTEN_RHYTHMS = {
    "triplets": (TRIPLET, (2,)),
    "long-short amid triplets": (TRIPLET, (4 / 3, 2 / 3)),
    "long-short amid eighths": ((1, 1), (4 / 3, 2 / 3)),
    "quarter triplets": ((4 / 3,) * 3, (2,)),
    "short-long": ((2 / 3, 4 / 3), (2,)),
    "dotted eighth": ((1.5, 0.5), (2,)),
    "dotted sixteenth": ((0.75, 0.25, 1), (2,)),
}


@pytest.mark.parametrize("patterns", WRITTEN_RHYTHMS.values(), ids=list(WRITTEN_RHYTHMS))
@given(seeds)
def test_written_rhythms_are_not_detected_as_swing(patterns, seed):
    piece = make_patterned_melody(seed, patterns=patterns * 2 + patterns[:1], pattern_count=60)
    assert align_to_grid(round_trip_midi(piece)).swing is None
    expected = sorted(np.round(piece.notes["onset"] * TICKS_PER_QUARTER).tolist())
    assert get_quantised_onsets(piece) == expected


def test_swing_phase_follows_bar_line_after_pickup():
    def add_pickup(piece):
        metres = (Metre(0.0, 1, 8), Metre(0.5, 4, 4))
        return replace(shift_piece(piece, quarters=0.5), metres=metres)

    straight = make_patterned_melody(0)
    swung = add_pickup(apply_swing(straight, 2 / 3))
    assert quantise_after_round_trip(swung) == quantise_after_round_trip(add_pickup(straight))


def test_swing_ratio_is_estimated_per_part():
    def combine_parts(first, second):
        return replace(first, notes=np.r_[first.notes, second.notes])

    upper = make_patterned_melody(1)
    lower = shift_piece(make_patterned_melody(2), -24)
    lower.notes["track"] += 2
    swung = combine_parts(apply_swing(upper, 0.56), apply_swing(lower, 0.69))
    straight = combine_parts(upper, lower)
    assert quantise_after_round_trip(swung) == quantise_after_round_trip(straight)


def test_rolled_chords_are_not_detected_as_swing():
    melody = [(beat, 1, 72) for beat in range(32)]
    rolled_notes = [
        (beat + 0.5 + index / 16, 0.5 - index / 16, 50 + 5 * index)
        for beat in range(0, 32, 2)
        for index in (2, 3, 4)
    ]
    assert align_to_grid(make_piece(melody + rolled_notes)).swing is None
