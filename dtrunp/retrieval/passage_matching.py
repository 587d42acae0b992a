"""Finding passages that two pieces have in common, in any key and at any tempo.

A *line* is one part or all parts together, taken whole or reduced to the top or bottom voice. A
*transition* leads from one of its onsets to the next, and has a hash that ignores key and rhythm.
The search is seed-and-extend, as for DNA: look up runs of `SEED_LENGTH` equal transitions, extend
each as far as the lines agree, and keep the matches that are unlikely to be coincidences.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..music.melody import extract_top_voice, select_highest_notes
from ..music.piece import Piece, group_rows_by_part
from ..music.quantise import quantise_piece
from ..music.score import MIDI_PITCH_COUNT, GridAlignment, Score
from ..music.time import TICKS_PER_QUARTER, get_bar_numbers

SEED_LENGTH = 7  # transitions
_MAX_SEED_OCCURRENCES = 64  # of a more frequent seed, only the first ones are extended

MIN_PASSAGE_NOTES = 12

# Distinct pairs of consecutive transitions. Scales and repeated figures have fewer than the first.
MIN_VARIETY = 7
_MIN_VARIETY_IN_ANY_RHYTHM = 14

# For variety, all steps up to this size in one direction are alike, as are all longer IOIs.
_MAX_STEP_SEMITONES = 2
_MAX_DISTINCT_IOI_TICKS = 2 * TICKS_PER_QUARTER
_INTERVAL_CODE_STRIDE = 256  # exceeds `_MAX_DISTINCT_IOI_TICKS`

# Two quantisations of loose playing differ, so only this fraction of the inter-onset intervals
# (IOIs) has to be in the same ratio, within a relative tolerance.
_MIN_RHYTHM_AGREEMENT = 0.75
_IOI_RATIO_TOLERANCE = 0.1

# Random coefficients for hashing: by semitones below a chord's top note, and by position in a seed.
_CHORD_NOTE_HASHES = np.random.default_rng(0).integers(1 << 55, size=MIDI_PITCH_COUNT)
_SEED_MULTIPLIERS = np.random.default_rng(1).integers(1 << 62, size=SEED_LENGTH) | 1

_PREFIX_GROWTH_FACTOR = 16


class Line:
    """A score as a sequence of onsets. The methods take a slice of those onsets.

    Attributes:
        score: The notes, sorted by onset and pitch.
        part: The label of the part, or "all".
        texture: "all voices", "top voice" or "bottom voice".
        note_offsets: (onsets + 1,) The index of each onset's first note, then the note count.
        onset_ticks: (onsets,) The time of each onset.
        top_pitches: (onsets,) The highest pitch at each onset.
        transition_hashes: (onsets - 1,) A hash of the shapes of two consecutive chords, and of the
            interval between their top notes.
        seed_hashes: A hash of the `SEED_LENGTH` transitions from each onset that has so many.
    """

    def __init__(self, score: Score, part: str, texture: str) -> None:
        self.score = score
        self.part = part
        self.texture = texture
        onset_gaps = score.onset[1:] - score.onset[:-1]
        self.note_offsets = np.flatnonzero(np.concatenate(([1], onset_gaps, [1])))
        self.onset_ticks = score.onset[self.note_offsets[:-1]]
        self.top_pitches = score.pitch[self.note_offsets[1:] - 1]

        semitones_below_top = np.repeat(self.top_pitches, np.diff(self.note_offsets)) - score.pitch
        note_hashes = _CHORD_NOTE_HASHES[semitones_below_top]
        chord_hashes = np.add.reduceat(note_hashes, self.note_offsets[:-1])
        # The factor makes the hash depend on the order of the two chords.
        self.transition_hashes = (
            chord_hashes[1:] + 3 * chord_hashes[:-1] + np.diff(self.top_pitches)
        )
        if len(self.transition_hashes) >= SEED_LENGTH:
            self.seed_hashes = np.correlate(self.transition_hashes, _SEED_MULTIPLIERS)
        else:
            self.seed_hashes = np.empty(0, np.int64)

    def get_note_keys(self, onsets: slice) -> Array:
        """Return onset * 128 + pitch for each note, which identifies it in all lines of a piece."""
        notes = slice(self.note_offsets[onsets.start], self.note_offsets[onsets.stop])
        return self.score.select_notes(notes).onset_pitch_keys

    def get_bar_range(self, onsets: slice) -> tuple[int, int]:
        """Return the bar numbers of the first and the last onset."""
        first_bar, last_bar = get_bar_numbers(self.onset_ticks[onsets][[0, -1]], self.score.bars)
        return int(first_bar), int(last_bar)

    def measure_variety(self, onsets: slice, use_rhythm: bool) -> int:
        """Return the number of distinct pairs of consecutive intervals between the top notes.

        Tones and semitones count as the same interval. With `use_rhythm`, intervals also differ by
        their IOI, except that all long IOIs are alike.
        """
        intervals = np.diff(self.top_pitches[onsets])
        is_step = abs(intervals) <= _MAX_STEP_SEMITONES
        codes = np.where(is_step, np.sign(intervals), intervals) * _INTERVAL_CODE_STRIDE
        if use_rhythm:
            codes = codes + np.minimum(np.diff(self.onset_ticks[onsets]), _MAX_DISTINCT_IOI_TICKS)
        return len(set(pairwise(codes.tolist())))


class Match(NamedTuple):
    """Equally many consecutive onsets of two lines, whose pitches agree up to a transposition.

    Attributes:
        line: A line of the piece that is being checked.
        onsets: The matching onsets of `line`.
        source_line: A line of a piece from the corpus.
        source_onsets: The matching onsets of `source_line`.
    """

    line: Line
    onsets: slice
    source_line: Line
    source_onsets: slice

    def slice_onsets(self, start: int, stop: int) -> "Match":
        """Return the part of this match from its onset `start` up to, but excluding, `stop`."""
        return self._replace(
            onsets=slice(self.onsets.start + start, self.onsets.start + stop),
            source_onsets=slice(self.source_onsets.start + start, self.source_onsets.start + stop),
        )


def extract_lines(piece: Piece, alignment: GridAlignment) -> list[Line]:
    """Return the distinct lines of a piece, quantised with `alignment`.

    Single parts come before "all", so that a passage is reported in the part that has it.

    A line is one part, or all parts together, either whole or reduced to its top or bottom voice.
    """
    labels = [part.label for part in piece.parts()]
    rows_by_label = dict(zip(labels, group_rows_by_part(piece.notes), strict=True))
    rows_by_label["all"] = np.arange(len(piece.notes))
    line_by_notes: dict[bytes, Line] = {}
    for label, rows in rows_by_label.items():
        score = quantise_piece(piece, alignment, rows)
        highest_notes = select_highest_notes(score)
        lowest_notes = score.select_notes(np.diff(score.onset, prepend=-1) > 0)
        reductions = (
            ("all voices", score),
            ("top voice", extract_top_voice(highest_notes)),
            ("top voice", highest_notes),
            ("bottom voice", lowest_notes),
        )
        for texture, reduction in reductions:
            notes = reduction.onset_pitch_keys.tobytes()
            if notes not in line_by_notes:
                line_by_notes[notes] = Line(reduction, label, texture)
    return list(line_by_notes.values())


def _measure_common_prefix(first: Array, second: Array) -> int:
    """Return how many leading items two arrays share, in time proportional to that number."""
    max_length = min(len(first), len(second))
    compared_length = min(1, max_length)
    while True:
        is_different = first[:compared_length] != second[:compared_length]
        if is_different.any():
            return int(is_different.argmax())
        if compared_length == max_length:
            return max_length
        compared_length = min(_PREFIX_GROWTH_FACTOR * compared_length, max_length)


class SeedIndex:
    """The positions of each seed in the lines of the piece that is being checked."""

    def __init__(self, lines: list[Line]) -> None:
        self._occurrences: dict[int, list[tuple[Line, int]]] = defaultdict(list)
        for line in lines:
            for position, seed_hash in enumerate(line.seed_hashes.tolist()):
                self._occurrences[seed_hash].append((line, position))
        self._sorted_hashes = np.sort(list(self._occurrences))

    def find_matches(self, source_line: Line) -> Iterator[Match]:
        """Yield each maximal match between `source_line` and any indexed line.

        A match is extended in both directions from a shared seed: a run of `SEED_LENGTH` equal
        transitions between consecutive onsets.
        """
        source_hashes = source_line.seed_hashes
        insertion_points = self._sorted_hashes.searchsorted(source_hashes)
        is_indexed = self._sorted_hashes.take(insertion_points, mode="clip") == source_hashes
        # For each line and offset between the two positions: where the latest match ended in the
        # source. Seeds before that would only find the same match again.
        match_ends: dict[tuple[Line, int], int] = {}
        for source_position in np.flatnonzero(is_indexed).tolist():
            occurrences = self._occurrences[int(source_hashes[source_position])]
            for line, position in occurrences[:_MAX_SEED_OCCURRENCES]:
                diagonal = (line, position - source_position)
                if source_position >= match_ends.get(diagonal, 0):
                    match = _extend_seed(line, position, source_line, source_position)
                    match_ends[diagonal] = match.source_onsets.stop - 1
                    yield match


def _extend_seed(line: Line, position: int, source_line: Line, source_position: int) -> Match:
    """Return the longest match in which two given onsets of two lines correspond.

    `position` and `source_position` are onset indices. The match grows in both directions while the
    hashes of the transitions between consecutive onsets are equal.
    """
    hashes = line.transition_hashes
    source_hashes = source_line.transition_hashes
    before = _measure_common_prefix(hashes[:position][::-1], source_hashes[:source_position][::-1])
    after = _measure_common_prefix(hashes[position:], source_hashes[source_position:])
    return Match(
        line=line,
        onsets=slice(position - before, position + after + 1),
        source_line=source_line,
        source_onsets=slice(source_position - before, source_position + after + 1),
    )


def select_significant_matches(match: Match) -> Iterator[Match]:
    """Yield `match`, or the parts of it, that a coincidence would not explain.

    A significant match is long and varied enough, and either has mostly the same rhythm or is so
    varied in pitch that rhythm does not matter. If only the rhythm fails, each part over which the
    tempo ratio is constant is tested instead.
    """
    line = match.line
    if len(line.get_note_keys(match.onsets)) < MIN_PASSAGE_NOTES:
        return
    if line.measure_variety(match.onsets, use_rhythm=True) < MIN_VARIETY:
        return

    source_iois = np.diff(match.source_line.onset_ticks[match.source_onsets])
    ioi_ratios = np.diff(line.onset_ticks[match.onsets]) / source_iois
    median_ratio = np.quantile(ioi_ratios, 0.5, method="lower")
    rhythm_agreement = (abs(ioi_ratios / median_ratio - 1) < _IOI_RATIO_TOLERANCE).mean()
    if (
        rhythm_agreement >= _MIN_RHYTHM_AGREEMENT
        or line.measure_variety(match.onsets, use_rhythm=False) >= _MIN_VARIETY_IN_ANY_RHYTHM
    ):
        yield match
        return

    ratio_changes = np.flatnonzero(np.diff(ioi_ratios)) + 1
    for start, stop in pairwise([0, *ratio_changes.tolist(), len(ioi_ratios)]):
        if stop - start >= SEED_LENGTH:
            yield from select_significant_matches(match.slice_onsets(start, stop + 1))
