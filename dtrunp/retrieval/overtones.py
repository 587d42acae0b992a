"""Recovering a sung line from an audio transcription that also has its overtones as notes.

A *ghost* is such a spurious note: a harmonic or a subharmonic of the note that sounds with it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..music.piece import PULSE_DTYPE, Piece
from ..music.pulse import detect_pulse

# Semitones from a fundamental to its harmonics 2 to 8.
_HARMONIC_INTERVALS = np.round(12 * np.log2(np.arange(2, 9)))
_NEIGHBOUR_COUNT = 12  # each note is compared with this many on either side, in onset order

# The fraction of a ghost's duration during which its source sounds. A legato overlap is less.
_MIN_COVERED_FRACTION = 0.5
_MIN_COVERED_FRACTION_IF_SOFT = 0.15
_MAX_SOFT_VELOCITY_RATIO = 0.65

# Of two harmonically related notes, the lower is the ghost if it is this much further from the
# line's median pitch. Being softer or shorter than the upper note adds to its distance.
_SUBHARMONIC_MARGIN_SEMITONES = 4
_SEMITONES_PER_VELOCITY_HALVING = 18
_SEMITONES_PER_DURATION_HALVING = 4

# Requirements for a piece to be one line with ghosts, and not polyphony.
_MIN_HARMONIC_GHOST_FRACTION = 0.6
_MAX_OVERLAPPED_NOTE_FRACTION = 0.15


class _Overlaps(NamedTuple):
    """Ordered pairs of notes that sound together. Every field has one value per pair.

    Attributes:
        rows: The first note's row.
        other_rows: The second note's row.
        fractions: The fraction of the first note's duration during which the second sounds.
    """

    rows: Array
    other_rows: Array
    fractions: Array

    @classmethod
    def from_notes(cls, notes: Array) -> "_Overlaps":
        offsets = np.r_[-_NEIGHBOUR_COUNT:0, 1 : _NEIGHBOUR_COUNT + 1]
        rows = np.repeat(np.arange(len(notes)), len(offsets))
        other_rows = rows + np.tile(offsets, len(notes))
        is_in_range = (other_rows >= 0) & (other_rows < len(notes))
        rows = rows[is_in_range]
        other_rows = other_rows[is_in_range]

        onsets = notes["onset"]
        ends = onsets + notes["length"]
        common_onsets = np.maximum(onsets[rows], onsets[other_rows])
        common_durations = np.minimum(ends[rows], ends[other_rows]) - common_onsets
        has_overlap = common_durations > 0
        rows = rows[has_overlap]
        fractions = common_durations[has_overlap] / notes["length"][rows]
        return cls(rows, other_rows[has_overlap], fractions)

    def find_covered_notes(self, is_source: Array, min_fraction: float, note_count: int) -> Array:
        """Return a mask of the notes that the pairs in `is_source` cover for `min_fraction`."""
        coverage = np.bincount(self.rows, self.fractions * is_source, note_count)
        return np.asarray(coverage >= min_fraction)


def find_ghosts(notes: Array) -> Array:
    """Return a mask of the ghosts in sorted `notes`. It is all False unless one line remains."""
    note_count = len(notes)
    overlaps = _Overlaps.from_notes(notes)
    rows, other_rows, _ = overlaps
    pitches = notes["pitch"]
    intervals = pitches[rows] - pitches[other_rows]
    velocity_ratios = notes["velocity"][rows] / notes["velocity"][other_rows]
    is_softer = velocity_ratios <= _MAX_SOFT_VELOCITY_RATIO

    def find_ghosts_of(is_source: Array) -> Array:
        is_covered = overlaps.find_covered_notes(is_source, _MIN_COVERED_FRACTION, note_count)
        is_soft = overlaps.find_covered_notes(
            is_source & is_softer, _MIN_COVERED_FRACTION_IF_SOFT, note_count
        )
        return np.asarray(is_covered | is_soft)

    is_harmonic = np.isin(intervals, _HARMONIC_INTERVALS)
    median_pitch = np.median(pitches[~find_ghosts_of(is_harmonic)])
    distances = abs(pitches - median_pitch)
    excess_distances = distances[rows] - distances[other_rows]
    excess_distances -= _SEMITONES_PER_VELOCITY_HALVING * np.log2(velocity_ratios)
    duration_ratios = notes["length"][rows] / notes["length"][other_rows]
    excess_distances -= _SEMITONES_PER_DURATION_HALVING * np.log2(duration_ratios)
    is_subharmonic = np.isin(-intervals, _HARMONIC_INTERVALS)
    is_ghost = find_ghosts_of(is_subharmonic & (excess_distances > _SUBHARMONIC_MARGIN_SEMITONES))
    is_ghost |= find_ghosts_of(is_harmonic & ~is_ghost[other_rows])
    harmonic_ghost_count = is_ghost.sum()

    # Vibrato and mistuned partials add a few soft notes at other intervals.
    is_louder_note = is_softer & ~is_ghost[other_rows]
    is_ghost |= overlaps.find_covered_notes(is_louder_note, _MIN_COVERED_FRACTION, note_count)

    is_remaining_pair = ~is_ghost[rows] & ~is_ghost[other_rows]
    is_overlapped = overlaps.find_covered_notes(
        is_remaining_pair, _MIN_COVERED_FRACTION, note_count
    )
    is_one_line = is_overlapped.sum() <= _MAX_OVERLAPPED_NOTE_FRACTION * (~is_ghost).sum()
    are_mostly_harmonic = harmonic_ghost_count >= _MIN_HARMONIC_GHOST_FRACTION * is_ghost.sum()
    return np.asarray(is_ghost & is_one_line & are_mostly_harmonic)


def remove_overtones(piece: Piece) -> Piece | None:
    """Return `piece` without its ghosts, or None if it is not a single line with ghosts.

    A line that is doubled throughout, at much the same velocity, is played in octaves. That and a
    score have no ghosts.
    """
    if piece.is_notation:
        return None
    is_ghost = find_ghosts(piece.notes)
    if is_ghost.all() or not is_ghost.any():
        return None
    line = piece.notes[~is_ghost]
    if _is_doubling(piece.notes[is_ghost], line):
        return None
    # The ghosts' onsets took part in the first detection of the pulse.
    return detect_pulse(replace(piece, notes=line, pulse=np.empty(0, PULSE_DTYPE)))


def _is_doubling(ghosts: Array, line: Array) -> bool:
    """Return whether `ghosts` are all of `line` at one interval, and not much softer."""
    if len(ghosts) != len(line) or np.ptp(ghosts["pitch"] - line["pitch"]):
        return False
    return bool(ghosts["velocity"].mean() > _MAX_SOFT_VELOCITY_RATIO * line["velocity"].mean())
