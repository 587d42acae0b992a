"""A score as a sequence of notes, which is how `surprise` predicts it.

A *target* is a note attribute that is predicted: "pitch", "onset" (the ticks since the previous
note) or "duration". A target's token is its value, with times clipped to `MAX_TIME_TOKEN`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..arrays import Array, build_record_array
from ..music.online_quantise import build_stated_bars
from ..music.piece import Piece
from ..music.quantise import quantise_piece
from ..music.score import GridAlignment, Score, concatenate_scores
from ..music.time import TICKS_PER_QUARTER
from .tokenizer import PITCH_COUNT

MAX_TIME_TOKEN = 6 * TICKS_PER_QUARTER + 1  # stands for this many ticks or more
TARGET_VOCABULARY_SIZES = {
    "pitch": PITCH_COUNT,
    "onset": MAX_TIME_TOKEN + 1,
    "duration": MAX_TIME_TOKEN + 1,
}
NOTES_PER_BLOCK = 1024  # the notes whose distributions are in memory at once
IDYOM_TICKS_PER_QUARTER = 24  # IDyOM's usual timebase is 96 for a whole note
# The tonic pitch class of a key signature, which applies from the tick `start`.
TONIC_DTYPE = np.dtype([("start", "<i8"), ("tonic", "<i8")])

# A sequence stops being a melody once so many notes, among so many recent ones, are in chords.
_POLYPHONY_NOTE_COUNT = 3
_POLYPHONY_WINDOW = 24
OPENING_CHORD_NOTE_COUNT = 2  # or once its first two notes start together
_MAX_RHYTHM_CONTEXT = 16  # inter-onset intervals


@dataclass(frozen=True, eq=False)
class NoteSequence:
    """The notes of a score in order, with each chord read from the bottom up.

    Attributes:
        score: The notes.
        has_chords: Whether notes may share an onset. If not, it is known to be a melody.
        tonics: `TONIC_DTYPE` records for the key signatures.
        has_unclipped_times: Whether times beyond `MAX_TIME_TOKEN` keep their own tokens.
        grid_alignment: How the original piece was quantised, if it was.
    """

    score: Score
    has_chords: bool
    tonics: Array = field(default_factory=lambda: np.empty(0, TONIC_DTYPE))
    has_unclipped_times: bool = False
    grid_alignment: GridAlignment | None = None

    @classmethod
    def from_score(cls, score: Score) -> "NoteSequence":
        """Return the sequence of a score, which has chords if any two notes share an onset."""
        return cls(score, has_chords=not np.diff(score.onset).all())

    @classmethod
    def from_aligned_piece(cls, piece: Piece, alignment: GridAlignment) -> "NoteSequence":
        """Return the sequence of `piece` as `alignment` quantises it, with its key signatures."""
        score = replace(quantise_piece(piece, alignment), bars=build_stated_bars(piece))
        sequence = cls.from_score(score)
        tonics = _build_tonic_table(piece, alignment.onset)
        return replace(sequence, tonics=tonics, grid_alignment=alignment)

    @classmethod
    def import_like_idyom(cls, piece: Piece, min_interval: int = 1) -> "NoteSequence":
        """Return the sequence that IDyOM would import from the same file.

        Times are only rounded to IDyOM's timebase. Successive notes, including those of a chord,
        are at least `min_interval` of its ticks apart. IDyOM starts a MIDI file, and so its bars,
        at the first note.
        """
        notes = piece.notes
        intervals = np.round(np.diff(notes["onset"]) * IDYOM_TICKS_PER_QUARTER)
        intervals = np.maximum(intervals, min_interval)
        idyom_onsets = np.r_[0, intervals].cumsum().astype(np.int64)
        idyom_durations = np.round(notes["length"] * IDYOM_TICKS_PER_QUARTER).astype(np.int64)
        bars = build_stated_bars(piece)
        if piece.is_notation:
            idyom_onsets += round(notes["onset"][0] * IDYOM_TICKS_PER_QUARTER)
        else:
            bars["start"] -= bars["start"] % bars["length"]
        tick_scale = TICKS_PER_QUARTER // IDYOM_TICKS_PER_QUARTER
        onsets = tick_scale * idyom_onsets
        score = Score(onsets, tick_scale * idyom_durations, notes["pitch"].astype(np.int64), bars)
        tonics = _build_tonic_table(piece, onsets)
        return cls(score, has_chords=False, tonics=tonics, has_unclipped_times=True)

    def __len__(self) -> int:
        return len(self.score.pitch)

    def get_block_slices(self) -> list[slice]:
        """Return consecutive slices of at most `NOTES_PER_BLOCK` notes that cover the sequence."""
        starts = range(0, len(self), NOTES_PER_BLOCK)
        return [slice(start, min(start + NOTES_PER_BLOCK, len(self))) for start in starts]

    @cached_property
    def inter_onset_intervals(self) -> Array:
        """Each note's ticks since the previous note; 0 for the first."""
        return np.append(0, self.score.onset[1:] - self.score.onset[:-1])

    def get_target_values(self, target: str) -> Array:
        """Return each note's value of `target`: a MIDI pitch, or ticks."""
        values_by_target = {
            "pitch": self.score.pitch,
            "onset": self.inter_onset_intervals,
            "duration": self.score.duration,
        }
        return values_by_target[target]

    def get_target_tokens(self, target: str) -> Array:
        """Return each note's token for `target` ("pitch", "onset" or "duration").

        A token is the value itself, clipped to `MAX_TIME_TOKEN` unless `has_unclipped_times`.
        """
        values = self.get_target_values(target)
        return values if self.has_unclipped_times else np.minimum(values, MAX_TIME_TOKEN)

    def compute_legal_mask(self, target: str, rows: slice) -> Array:
        """Return a (rows, tokens) mask of what each note could be, given what is known before it.

        A note's onset is known before its pitch. The first note's onset is given.

        `target` is "pitch", "onset" (the ticks since the previous note) or "duration". `rows` is a
        slice of note indices with an explicit start and stop.
        """
        token_ids = np.arange(TARGET_VOCABULARY_SIZES[target])
        note_indices = np.arange(rows.start, rows.stop)
        is_first_note = note_indices[:, None] == 0
        if target == "pitch":  # within a chord, pitches ascend
            starts_chord = is_first_note | (self.inter_onset_intervals[rows, None] > 0)
            previous_pitches = self.score.pitch[note_indices - 1, None]
            return np.asarray(starts_chord | (token_ids > previous_pitches))
        if target == "onset":
            min_interval = 0 if self.has_chords else 1
            return np.where(is_first_note, token_ids == 0, token_ids >= min_interval)
        return np.tile(token_ids > 0, (len(note_indices), 1))

    @cached_property
    def monophonic_prefix_length(self) -> int:
        """How many notes count as a melody, before enough chords have shown that it is not one.

        The decision for each note depends only on earlier notes. An opening chord is enough, but
        is known only once its second note has been scored.
        """
        continues_chord = np.r_[False, self.inter_onset_intervals[1:] == 0]
        if continues_chord[1:2].any():
            return OPENING_CHORD_NOTE_COUNT
        recent_counts = np.convolve(continues_chord, np.ones(_POLYPHONY_WINDOW))[: len(self) - 1]
        is_last_melody_note = np.r_[recent_counts >= _POLYPHONY_NOTE_COUNT, True]
        return int(is_last_melody_note.argmax()) + 1

    def extract_melody(self) -> "NoteSequence":
        """Return the monophonic prefix, keeping only the first note at each onset.

        The prefix is the leading notes that count as a melody, which may include a few chords.
        """
        intervals = self.inter_onset_intervals[1 : self.monophonic_prefix_length]
        note_indices = np.flatnonzero(np.r_[True, intervals > 0])
        return replace(self, score=self.score.select_notes(note_indices), has_chords=False)

    def estimate_next_onset(self) -> int:
        """Return the tick of the next onset, assuming that the rhythm repeats.

        It reuses the inter-onset interval that most recently followed the longest match for the
        final intervals.
        """
        onsets = np.unique(self.score.onset)
        intervals = np.diff(onsets) if len(onsets) > 1 else np.array([TICKS_PER_QUARTER])
        candidates = np.arange(len(intervals))  # the indices of the intervals that could recur
        for depth in range(1, min(_MAX_RHYTHM_CONTEXT, len(intervals)) + 1):
            is_match = (candidates >= depth) & (intervals[candidates - depth] == intervals[-depth])
            if not is_match.any():
                break
            candidates = candidates[is_match]
        return int(onsets[-1] + intervals[candidates[-1]])

    def append_probe_note(self, onset: int) -> "NoteSequence":
        """Return a copy with a dummy note at tick `onset`, to obtain the prediction there."""
        last_note = self.score.select_notes(slice(-1, None))
        probe_note = replace(last_note, onset=np.array([onset]))
        return replace(self, score=concatenate_scores(self.score, probe_note))


def _build_tonic_table(piece: Piece, onset_ticks: Array) -> Array:
    """Return `TONIC_DTYPE` records, each starting at the first note under its key signature.

    `onset_ticks` has the quantised onset of each note of `piece`. A signature that names no mode
    counts as major, and one that comes after the last note is dropped.
    """
    first_notes = np.searchsorted(piece.notes["onset"], [key.start for key in piece.keys])
    # Each sharp raises the tonic by a fifth, and the relative minor is a major sixth higher.
    tonics = [(7 * key.sharps + (9 if key.minor else 0)) % 12 for key in piece.keys]
    start_ticks = onset_ticks[np.minimum(first_notes, len(onset_ticks) - 1)]
    table = build_record_array(TONIC_DTYPE, start_ticks, np.array(tonics, np.int64))
    return table[first_notes < len(onset_ticks)]
