"""Saved audio has each note's pitch, timing and loudness."""

import numpy as np
import pytest

import dtrunp

from .decoding import estimate_pitch, read_wav, select_samples

RELEASE_SECONDS = 0.12


def render_audio(directory, notes, tempo=120):
    piece = dtrunp.Piece.from_notes(notes, tempo=tempo)
    return read_wav(dtrunp.save_piece(piece, directory / "piece.wav"))


@pytest.mark.parametrize("tempo", [60, 100])
def test_each_note_sounds_at_its_pitch_from_its_onset_to_its_release(tmp_path, tempo):
    notes = [(1, 1, 45), (3, 0.5, 69), (4.5, 2, 60), (8, 1, 88)]
    samples, sample_rate = render_audio(tmp_path, notes, tempo)
    assert sample_rate == 22_050
    assert abs(samples).max() == pytest.approx(29_000, abs=1)

    # The rests are digital silence, so long gaps between non-zero samples separate the notes.
    sounding_seconds = np.flatnonzero(samples) / sample_rate
    gap_indices = np.flatnonzero(np.diff(sounding_seconds) > 0.1)
    bursts = np.split(sounding_seconds, gap_indices + 1)
    seconds_per_quarter = 60 / tempo
    for burst, (onset, duration, pitch) in zip(bursts, notes, strict=True):
        start = onset * seconds_per_quarter
        end = (onset + duration) * seconds_per_quarter
        assert burst[0] == pytest.approx(start, abs=0.002)
        assert burst[-1] == pytest.approx(end + RELEASE_SECONDS, abs=0.005)
        assert estimate_pitch(samples, sample_rate, start, start + 0.25) == pitch


def test_amplitude_is_proportional_to_the_square_of_velocity(tmp_path):
    samples, sample_rate = render_audio(tmp_path, [(0, 1, 60, 120), (2, 1, 60, 60)])
    loud_peak = abs(select_samples(samples, sample_rate, 0, 0.5)).max()
    soft_peak = abs(select_samples(samples, sample_rate, 1, 1.5)).max()
    assert loud_peak / soft_peak == pytest.approx(4, rel=0.01)


def test_audio_longer_than_three_hours_is_rejected(tmp_path):
    with pytest.raises(dtrunp.InputError, match="limited to 3 hours"):
        render_audio(tmp_path, [(0, 1, 60), (11_000, 1, 60)], tempo=60)
    assert not (tmp_path / "piece.wav").exists()
