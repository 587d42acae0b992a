"""A piece as a sequence of chords, each a bass and a set of pitch classes, in any voicing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..music.piece import Piece
from ..music.pulse import find_chord_start_indices
from ..music.score import Score

# A chord's *shape* has a bit for each of 1 to 11 semitones above the bass.
CHORD_SHAPE_BIT_COUNT = 11
CHORD_SHAPE_COUNT = 2**CHORD_SHAPE_BIT_COUNT

# A held note belongs to a new chord if it lasts for both of these fractions: of the chord's
# shortest note, and of the time since the previous chord. Anything less is legato overlap.
_MIN_OVERLAP_OF_SHORTEST_NOTE = 0.5
_MIN_OVERLAP_OF_INTERVAL = 0.3


def _find_sounding_pitches(piece: Piece) -> Array:
    """Return a (chords, 128) mask of the pitches that start in each chord or are held into it."""
    notes = piece.notes
    chord_starts = find_chord_start_indices(piece)
    chord_onsets = notes["onset"][chord_starts]
    shortest_durations = np.minimum.reduceat(notes["length"], chord_starts)
    inter_onset_intervals = np.diff(chord_onsets, prepend=chord_onsets[0])
    min_releases = chord_onsets + np.maximum(
        _MIN_OVERLAP_OF_SHORTEST_NOTE * shortest_durations,
        _MIN_OVERLAP_OF_INTERVAL * inter_onset_intervals,
    )

    note_chords = np.searchsorted(chord_starts, np.arange(len(notes)), "right") - 1
    releases = np.zeros((len(chord_starts), 128), np.float32)  # the latest so far, by pitch
    np.maximum.at(releases, (note_chords, notes["pitch"]), notes["onset"] + notes["length"])
    np.maximum.accumulate(releases, out=releases)
    is_sounding: Array = releases >= min_releases[:, None]
    is_sounding[note_chords, notes["pitch"]] = True
    return is_sounding


@dataclass(frozen=True, eq=False)
class ChordSequence:
    """The chords of a piece.

    Attributes:
        codes: For each chord, `bass_pitch_class * CHORD_SHAPE_COUNT + shape`.
    """

    codes: Array

    @classmethod
    def from_piece(cls, piece: Piece) -> "ChordSequence":
        """Return a sequence with a chord wherever notes start, including the notes still held.

        A chord's code combines its bass pitch class with its shape, which has a bit for each of 1
        to 11 semitones above the bass.
        """
        is_sounding = _find_sounding_pitches(piece)
        has_pitch_class = np.column_stack(
            [is_sounding[:, pitch_class::12].any(1) for pitch_class in range(12)]
        )
        basses = is_sounding.argmax(1) % 12
        classes_above_bass = (basses[:, None] + np.arange(1, 12)) % 12
        shape_bits = np.take_along_axis(has_pitch_class, classes_above_bass, 1)
        shapes = shape_bits @ 2 ** np.arange(CHORD_SHAPE_BIT_COUNT)
        return cls(basses * CHORD_SHAPE_COUNT + shapes)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def bass_pitch_classes(self) -> Array:
        return np.asarray(self.codes // CHORD_SHAPE_COUNT)

    def list_pitch_classes(self) -> list[list[int]]:
        """Return each chord's pitch classes in ascending order."""
        chords = []
        for code in self.codes.tolist():
            bass, shape = divmod(code, CHORD_SHAPE_COUNT)
            interval_mask = (shape << 1) | 1  # bit 0 is the bass itself
            intervals = [interval for interval in range(12) if (interval_mask >> interval) & 1]
            chords.append(sorted((bass + interval) % 12 for interval in intervals))
        return chords

    @cached_property
    def score(self) -> Score:
        """A stand-in melody for duplicate detection, which compares intervals.

        Each of its intervals encodes a chord's shape and the motion of the bass into that chord.
        """
        basses = self.bass_pitch_classes
        bass_motions = np.diff(basses, prepend=basses[0]) % 12
        intervals = bass_motions + 12 * (self.codes % CHORD_SHAPE_COUNT)
        return Score(np.arange(len(self)), np.ones(len(self), np.int64), intervals.cumsum())
