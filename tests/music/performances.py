"""One random piece in each of the timings that a quantiser must handle."""

from dataclasses import replace

import numpy as np

from dtrunp.music.piece import sort_notes

from ..support.midi import apply_swing, make_patterned_melody, round_trip_midi, shift_piece
from .free_performance import simulate_free_performance

STYLES = ("exact", "jittered", "shifted", "swung", "pulse", "free", "random")


def add_jitter(piece, rng, onset_quarters=0.025):
    """Return `piece` played loosely, with `onset_quarters` as the onsets' standard deviation."""
    notes = piece.notes.copy()
    notes["onset"] = np.maximum(notes["onset"] + rng.normal(0, onset_quarters, len(notes)), 0)
    notes["length"] *= rng.normal(0.88, 0.04, len(notes))
    return replace(piece, notes=sort_notes(notes))


def scale_time(piece, factor):
    notes = piece.notes.copy()
    notes["onset"] *= factor
    notes["length"] *= factor
    return replace(piece, notes=notes)


def make_performance(style, seed, pattern_count=24):
    """Return a melody over a bass, as it is read from a MIDI file, in one of `STYLES`."""
    rng = np.random.default_rng(seed)
    piece = make_patterned_melody(seed, pattern_count=pattern_count)
    if style == "jittered":
        piece = add_jitter(piece, rng)
    elif style == "shifted":
        piece = add_jitter(shift_piece(piece, quarters=rng.uniform(1, 2)), rng, 0.01)
    elif style == "swung":
        piece = add_jitter(apply_swing(piece, rng.uniform(0.56, 0.68)), rng, 0.01)
    elif style == "pulse":
        piece = scale_time(piece, rng.uniform(1.1, 1.9))
    elif style == "free":
        piece = simulate_free_performance(piece, rng)
    elif style == "random":
        piece = add_jitter(piece, rng, 0.3)
    return round_trip_midi(piece)


def truncate_piece(piece, note_count):
    return replace(piece, notes=piece.notes[:note_count])
