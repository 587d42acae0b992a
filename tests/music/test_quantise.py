import numpy as np
import pytest

from dtrunp.music.quantise import quantise_piece
from dtrunp.music.time import TICKS_PER_QUARTER

from ..support.midi import make_piece, round_trip_midi, shift_piece

# In ticks.
DURATIONS = np.array([48, 24, 24, 16, 16, 16, 48, 36, 12, 96, 12, 12, 24, 384] * 4)
ONSETS = np.cumsum(DURATIONS) - DURATIONS


def make_piece_from_ticks(onsets, durations):
    pitches = 60 + np.arange(len(onsets)) % 7
    return make_piece(
        zip(onsets / TICKS_PER_QUARTER, durations / TICKS_PER_QUARTER, pitches, strict=True)
    )


@pytest.mark.parametrize("phase_quarters", [0, 0.083, 0.31, 0.527, 0.9])
@pytest.mark.parametrize("jitter_ticks", [0, 1.5])
def test_rhythm_is_invariant_to_phase_and_jitter(phase_quarters, jitter_ticks):
    rng = np.random.default_rng(0)
    onset_noise, duration_noise = rng.uniform(-jitter_ticks, jitter_ticks, (2, len(ONSETS)))
    piece = make_piece_from_ticks(ONSETS + onset_noise, DURATIONS + duration_noise)
    score = quantise_piece(round_trip_midi(shift_piece(piece, quarters=1 + phase_quarters)))
    assert (score.onset - score.onset[0]).tolist() == ONSETS.tolist()
    assert score.onset[0] % TICKS_PER_QUARTER == 0
    assert score.duration.tolist() == DURATIONS.tolist()


def test_exact_piece_keeps_64ths_and_triplet_32nds():
    sixty_fourths = ONSETS[-1] + 48 + np.arange(16) * 3
    triplets = ONSETS[-1] + 144 + np.arange(12) * 4
    onsets = np.r_[ONSETS, sixty_fourths, triplets]
    piece = make_piece_from_ticks(onsets, np.full_like(onsets, 3))
    assert quantise_piece(piece).onset.tolist() == onsets.tolist()


def test_exact_off_beats_are_not_shifted_onto_beats():
    onsets = 24 + 48 * np.arange(40)
    piece = make_piece_from_ticks(onsets, np.full_like(onsets, 24))
    assert quantise_piece(piece).onset.tolist() == onsets.tolist()


def test_early_releases_from_notation_programs_are_not_rests():
    piece = make_piece_from_ticks(ONSETS, DURATIONS * 0.95 - 0.1)
    assert quantise_piece(piece).duration.tolist() == DURATIONS.tolist()


def test_doubled_notes_merge_into_longest():
    score = quantise_piece(make_piece([(0, 1, 60, 1), (0, 2, 60, 2), (0, 1, 64, 1)]))
    assert score.pitch.tolist() == [60, 64]
    assert score.duration.tolist() == [96, 48]
