"""`Score`, a table of quantised notes, and `GridAlignment`, which relates it to a file's time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .swing import Swing
from .time import BAR_DTYPE, TICKS_PER_QUARTER, TICKS_PER_SIXTEENTH

MAX_PARTS = 16
MIDI_PITCH_COUNT = 128
UNKNOWN_PROGRAM = -1
NO_PART = -1

# Selection, concatenation and serialisation work on `NOTE_COLUMNS` by name. To add a note
# attribute, declare a field in `Score` and give its default value here.
_OPTIONAL_COLUMN_DEFAULTS = {"part": 0}
NOTE_COLUMNS = ("onset", "duration", "pitch", *_OPTIONAL_COLUMN_DEFAULTS)
SCORE_ARRAY_NAMES = (*NOTE_COLUMNS, "programs", "bars")  # the keys of `Score.to_arrays`
_FLAT_NOTE_COLUMNS = ("onset", "duration", "pitch", "part")  # a file format: do not extend

_EXTRAPOLATION_WINDOW_TICKS = 24 * TICKS_PER_QUARTER
_SNAP_DISTANCE_TICKS = 3


@dataclass(frozen=True, eq=False)
class Score:
    """Quantised notes, as one int64 array per column.

    Notes are sorted by (onset, part, pitch), and no two have the same triple. Code that builds a
    score in another order restores this with `sort_and_deduplicate`.

    Attributes:
        onset: (notes,) start times in ticks.
        duration: (notes,) durations in ticks.
        pitch: (notes,) MIDI note numbers.
        bars: One `BAR_DTYPE` row per metre, or none if the metre is unknown.
        end: The tick at which the silence after the last note ends, or 0 if that is unknown.
        part: (notes,) part indices, counted from the bass up. By default all are 0.
        programs: (parts,) General MIDI programs, or `UNKNOWN_PROGRAM`.
    """

    onset: Array
    duration: Array
    pitch: Array
    bars: Array = field(default_factory=lambda: np.empty(0, BAR_DTYPE))
    end: int = 0
    part: Array = field(default_factory=lambda: np.empty(0, np.int64))
    programs: Array = field(default_factory=lambda: np.array([UNKNOWN_PROGRAM]))

    def __post_init__(self) -> None:
        """Fill each optional note column that is empty with its default value."""
        for name, default in _OPTIONAL_COLUMN_DEFAULTS.items():
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.full(len(self.pitch), default, np.int64))

    def __len__(self) -> int:
        return len(self.pitch)

    @property
    def onset_pitch_keys(self) -> Array:
        """One integer per note that identifies its (onset, pitch) pair and sorts like it."""
        return np.asarray(self.onset * MIDI_PITCH_COUNT + self.pitch)

    def select_notes(self, rows: Array | slice) -> "Score":
        """Return the notes that `rows` (indices, a mask or a slice) selects."""
        return replace(self, **{name: getattr(self, name)[rows] for name in NOTE_COLUMNS})

    def sort_and_deduplicate(self) -> "Score":
        """Return the notes sorted by (onset, part, pitch), with only the longest of duplicates."""
        sort_keys = (self.onset * MAX_PARTS + self.part) * MIDI_PITCH_COUNT + self.pitch
        if (sort_keys[1:] > sort_keys[:-1]).all():
            return self
        order = np.lexsort((-self.duration, sort_keys))
        is_first_with_key = np.diff(sort_keys[order], prepend=-1) != 0
        return self.select_notes(order[is_first_with_key])

    def merge_parts(self) -> "Score":
        """Return the score as one part, in which notes that parts double occur once."""
        if len(self.programs) == 1:
            return self
        merged = replace(self, part=np.zeros_like(self.part), programs=np.array([UNKNOWN_PROGRAM]))
        return merged.sort_and_deduplicate()

    def assign_parts(self, labels: Array, programs: Array) -> tuple["Score", Array]:
        """Make a part of each group of notes, numbering the parts by ascending mean pitch.

        `labels` (notes,) gives each note's group as an index into `programs` (groups,). If more
        than `MAX_PARTS` groups have notes, groups of neighbouring mean pitch share a part, which
        takes the program of the highest.

        Returns the new score and each group's part, which is `NO_PART` for a group without notes.
        """
        label_count = len(programs)
        note_counts = np.bincount(labels, minlength=label_count)
        mean_pitches = np.bincount(labels, self.pitch, label_count) / np.maximum(note_counts, 1)
        # Of groups with equal mean pitch, the later is the lower, as staves are listed top first.
        sorted_labels = np.lexsort((-np.arange(label_count), mean_pitches))
        used_labels = sorted_labels[note_counts[sorted_labels] > 0]
        used_count = len(used_labels)

        part_count = min(used_count, MAX_PARTS)
        part_by_label = np.full(label_count, NO_PART)
        part_by_label[used_labels] = np.arange(used_count) * part_count // max(used_count, 1)
        part_programs = np.full(max(part_count, 1), UNKNOWN_PROGRAM)
        part_programs[part_by_label[used_labels]] = programs[used_labels]
        score = replace(self, part=part_by_label[labels], programs=part_programs)
        return score.sort_and_deduplicate(), part_by_label

    def transpose_pitches(self, semitones: int) -> "Score":
        return replace(self, pitch=self.pitch + semitones)

    def make_legato(self) -> "Score":
        """Return this monophonic score with each note but the last ending at the next onset."""
        return replace(self, duration=np.append(np.diff(self.onset), self.duration[-1]))

    def shift_onsets(self, ticks: Array | int) -> "Score":
        """Return the score with its notes `ticks` later. The bar lines and `end` do not move."""
        return replace(self, onset=self.onset + ticks)

    def to_arrays(self) -> dict[str, Array]:
        """Return every field but `end` as a 1-D integer array, keyed by `SCORE_ARRAY_NAMES`."""
        arrays = {name: getattr(self, name) for name in SCORE_ARRAY_NAMES}
        arrays["bars"] = self.bars.view(np.int64)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Score":
        """Invert `to_arrays`. An optional column that `arrays` lacks takes its default."""
        fields: dict[str, Any] = dict(arrays)
        fields["bars"] = arrays["bars"].view(BAR_DTYPE)
        return cls(**fields)

    def to_flat_array(self) -> Array:
        """Return `_FLAT_NOTE_COLUMNS`, the programs and the bars, concatenated.

        Corpus-model files store this layout and hash it, so it ignores any newer note column.
        """
        arrays = self.to_arrays()
        return np.concatenate([arrays[name] for name in (*_FLAT_NOTE_COLUMNS, "programs", "bars")])

    @classmethod
    def from_flat(cls, values: Array, note_count: int, part_count: int) -> "Score":
        """Invert `to_flat_array`, given the numbers of notes and parts."""
        column_ends = note_count * np.arange(1, len(_FLAT_NOTE_COLUMNS) + 1)
        *columns, remainder = np.split(values, column_ends)
        arrays = dict(zip(_FLAT_NOTE_COLUMNS, columns, strict=True))
        arrays["programs"] = remainder[:part_count]
        arrays["bars"] = remainder[part_count:]
        return cls.from_arrays(arrays)


def concatenate_scores(first: Score, *others: Score) -> Score:
    """Return all the scores' notes, neither shifted nor sorted, with `first`'s other fields."""
    scores = (first, *others)
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(score, name) for score in scores]) for name in NOTE_COLUMNS
    }
    return replace(first, **columns)


class GridAlignment(NamedTuple):
    """A piece's quantised note times, and the mapping between grid ticks and the file's quarters.

    The mapping interpolates linearly between anchors, and extrapolates beyond them.

    Attributes:
        onset: (notes,) onsets in ticks, in the order of `Piece.notes`.
        duration: (notes,) written durations in ticks, in the same order.
        anchor_ticks: At least two increasing grid times, in ticks.
        anchor_quarters: The same times in the file, in quarters and without swing.
        swing: The swing that was removed from the piece, if any.
    """

    onset: Array
    duration: Array
    anchor_ticks: Array
    anchor_quarters: Array
    swing: Swing | None = None

    @property
    def _extrapolation_slope(self) -> float:
        """Quarters per tick beyond the anchors.

        It is the median over the last beats, so that a closing ritardando is not continued.
        """
        last_tick = self.anchor_ticks[-1]
        first_tick = max(self.anchor_ticks[0], last_tick - _EXTRAPOLATION_WINDOW_TICKS)
        beat_ticks = np.arange(last_tick, first_tick - 1, -TICKS_PER_QUARTER)
        if len(beat_ticks) < 2:
            beat_ticks = self.anchor_ticks[[-1, 0]]
        beat_quarters = np.interp(beat_ticks, self.anchor_ticks, self.anchor_quarters)
        return float(np.median(np.diff(beat_quarters) / np.diff(beat_ticks)))

    def to_quarters(self, ticks: Array) -> Array:
        """Convert grid ticks to the file's quarters, and apply the piece's swing."""
        excess_ticks = ticks - np.clip(ticks, self.anchor_ticks[0], self.anchor_ticks[-1])
        interpolated = np.interp(ticks, self.anchor_ticks, self.anchor_quarters)
        quarters = np.asarray(interpolated + self._extrapolation_slope * excess_ticks)
        return self.swing.apply_swing(quarters) if self.swing else quarters

    def to_ticks(self, quarters: Array) -> Array:
        """Convert the file's quarters to fractional grid ticks. Swing is not removed."""
        anchors = self.anchor_quarters
        excess_quarters = quarters - np.clip(quarters, anchors[0], anchors[-1])
        interpolated = np.interp(quarters, anchors, self.anchor_ticks)
        return np.asarray(interpolated + excess_quarters / self._extrapolation_slope)

    def snap_to_tick(self, quarters: float) -> int:
        """Return the grid tick for a time in the file, preferring a nearby sixteenth.

        A file's times may be slightly off the grid. A sixteenth counts as nearby if either its
        straight or its swung position is within `_SNAP_DISTANCE_TICKS`.
        """
        tick = float(self.to_ticks(np.array(quarters)))
        nearest_sixteenth = TICKS_PER_SIXTEENTH * round(tick / TICKS_PER_SIXTEENTH)
        straight_distance = abs(tick - nearest_sixteenth)
        candidates = nearest_sixteenth + TICKS_PER_SIXTEENTH * np.arange(-1, 2)
        swung_distances = abs(self.to_ticks(self.to_quarters(candidates)) - tick)
        if swung_distances.min() < min(_SNAP_DISTANCE_TICKS, straight_distance):
            return int(candidates[swung_distances.argmin()])
        if straight_distance < _SNAP_DISTANCE_TICKS:
            return nearest_sixteenth
        return round(tick)
