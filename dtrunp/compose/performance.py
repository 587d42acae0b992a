"""Giving generated notes the velocities, articulation and tracks of similar notes in the input."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..music.quantise import render_notes
from ..music.score import GridAlignment, Score
from ..music.time import TICKS_PER_QUARTER, get_bar_numbers, get_bar_starts

# These two bound the size of the distance matrix between new notes and template notes.
_CHUNK_NOTE_COUNT = 1024
_MAX_TEMPLATE_NOTES_PER_PART = 1024

_MIN_GATE_RATIO = 0.3  # played duration / quantised duration

# Weights of the distance between two notes; a different position in the bar costs 1.
_OTHER_BAR_COST = 1.5
_COST_PER_DURATION_DOUBLING = 0.7
_TOP_NOTE_MISMATCH_COST = 2
_COST_PER_SEMITONE = 0.02
# A part that merges several tracks is divided between them again mainly by pitch.
_MERGED_PART_COST_PER_SEMITONE = 0.5


class _NoteFeatures(NamedTuple):
    """The properties by which notes are matched, each a float32 array with one value per note."""

    bar_index: Array  # in the template, whose bars repeat cyclically
    position_in_bar: Array  # ticks
    log2_duration: Array
    is_top_note: Array  # 1 for the last note at an onset, otherwise 0
    pitch: Array


def mark_top_notes(score: Score) -> Array:
    """Return the mask of each onset's last note: its highest, if `score` is sorted by pitch."""
    return np.asarray(np.diff(score.onset, append=-1) != 0)


def _compute_note_distances(
    new: _NoteFeatures, template: _NoteFeatures, cost_per_semitone: float
) -> Array:
    """Return the (new notes, template notes) matrix of weighted feature differences."""
    difference = _NoteFeatures(
        *(abs(rows[:, None] - columns) for rows, columns in zip(new, template, strict=True))
    )
    is_other_position_in_beat = difference.position_in_bar % TICKS_PER_QUARTER > 0
    metric_distance = (
        _OTHER_BAR_COST * (difference.bar_index > 0)
        + (difference.position_in_bar > 0)
        + is_other_position_in_beat
        + difference.position_in_bar / (4 * TICKS_PER_QUARTER)
    )
    note_distance = (
        _COST_PER_DURATION_DOUBLING * difference.log2_duration
        + _TOP_NOTE_MISMATCH_COST * difference.is_top_note
        + difference.pitch * cost_per_semitone
    )
    return np.asarray(metric_distance + note_distance)


@dataclass(frozen=True)
class PerformanceTemplate:
    """Some bars of the input, as an example of how each part is played.

    Attributes:
        score: The notes, quantised, and sorted by onset and pitch.
        played_notes: The same notes in the same order, as rows of `Piece.notes`.
        alignment: The mapping from ticks to the input's quarters.
    """

    score: Score
    played_notes: Array
    alignment: GridAlignment

    def render_performance(self, new_score: Score) -> Array:
        """Return the notes of `new_score` as rows of `Piece.notes`.

        Each note copies the velocity, track, channel and articulation of the most similar
        template note in its part.
        """
        notes = render_notes(new_score, self.alignment, 0)
        quantised_durations = render_notes(self.score, self.alignment, 0)["length"]
        gate_ratios = np.clip(self.played_notes["length"] / quantised_durations, _MIN_GATE_RATIO, 1)

        for part in np.unique(new_score.part):
            rows = np.flatnonzero(new_score.part == part)
            matches = self._find_similar_notes(new_score.select_notes(rows), part)
            for column in "velocity", "track", "channel":
                notes[column][rows] = self.played_notes[column][matches]
            # A note longer than its match is released early by the same time, not the same ratio.
            gated_durations = np.minimum(quantised_durations[matches], notes["length"][rows])
            notes["length"][rows] -= (1 - gate_ratios[matches]) * gated_durations
        return notes

    def _find_similar_notes(self, new_notes: Score, part: int) -> Array:
        """Return, for each of `new_notes`, the row of the most similar template note in `part`."""
        template_rows = np.flatnonzero(self.score.part == part)[-_MAX_TEMPLATE_NOTES_PER_PART:]
        template_features = self._compute_features(self.score.select_notes(template_rows))
        new_features = self._compute_features(new_notes)
        destinations = np.unique(self.played_notes[["track", "channel"]][template_rows])
        is_merged_part = len(destinations) > 1
        cost_per_semitone = _MERGED_PART_COST_PER_SEMITONE if is_merged_part else _COST_PER_SEMITONE

        matches = np.empty(len(new_notes), np.int64)
        for offset in range(0, len(new_notes), _CHUNK_NOTE_COUNT):
            chunk = slice(offset, offset + _CHUNK_NOTE_COUNT)
            chunk_features = _NoteFeatures(*(feature[chunk] for feature in new_features))
            distances = _compute_note_distances(
                chunk_features, template_features, cost_per_semitone
            )
            matches[chunk] = template_rows[distances.argmin(1)]
        return matches

    def _compute_features(self, notes: Score) -> _NoteFeatures:
        """Return the features of `notes`, with bars counted modulo the template's bar count."""
        template_bars = get_bar_numbers(self.score.onset, self.score.bars)
        first_bar = int(template_bars.min())
        bar_count = int(np.ptp(template_bars)) + 1

        bar_numbers = get_bar_numbers(notes.onset, notes.bars)
        features = _NoteFeatures(
            bar_index=(bar_numbers - first_bar) % bar_count,
            position_in_bar=notes.onset - get_bar_starts(bar_numbers, notes.bars),
            log2_duration=np.log2(notes.duration),
            is_top_note=mark_top_notes(notes),
            pitch=notes.pitch,
        )
        return _NoteFeatures(*(feature.astype(np.float32) for feature in features))
