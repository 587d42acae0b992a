"""A simulated performance without a click."""

import numpy as np

from ..support.midi import make_piece

FILE_QUARTERS_PER_SECOND = 2  # a recording without a click has the default tempo


def simulate_free_performance(piece, rng, beat_seconds=0.62):
    """Return `piece` played with rubato and rolled chords."""
    notes = piece.notes
    sixteenths = np.arange(0, piece.end + 2, 0.25)
    rubato = 0.15 * np.sin(sixteenths / 3 + rng.uniform(0, 6))
    periods = beat_seconds * np.exp(rubato + rng.normal(0, 0.02, len(sixteenths)))
    sixteenth_seconds = np.cumsum(periods) / 4
    onsets = np.interp(notes["onset"], sixteenths, sixteenth_seconds)
    releases = np.interp(notes["onset"] + notes["length"], sixteenths, sixteenth_seconds)
    index_in_chord = np.arange(len(notes)) - np.searchsorted(notes["onset"], notes["onset"])
    onsets += index_in_chord * rng.uniform(0.012, 0.022, len(notes))
    durations = np.maximum(0.9 * (releases - onsets), 0.08)
    times = FILE_QUARTERS_PER_SECOND * np.array([onsets, durations])
    return make_piece(zip(*times, notes["pitch"], strict=True))
