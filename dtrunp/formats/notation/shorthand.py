"""Writing out notation's shorthand: grace notes, tremolos, and repeated beats and measures."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TypeVar

from ...errors import InputError
from ..midi.contents import MAX_NOTES
from .values import TIME_TOLERANCE, apply_dots
from .written import Measure, ScoreNote, Simile

_Note = TypeVar("_Note", bound=ScoreNote)

_GRACE_NOTE_QUARTERS = 0.125
_MAX_GRACE_GROUP_QUARTERS = 0.5
_MAX_TREMOLO_STROKES = 256
_MAX_SIMILE_REPETITIONS = 256  # in one measure


def schedule_grace_chords(chords: Sequence[Sequence[ScoreNote]], main_onset: float) -> None:
    """Time a group of grace chords, in place, so that it ends at `main_onset`."""
    for index, chord in enumerate(chords):
        duration = min(_GRACE_NOTE_QUARTERS, _MAX_GRACE_GROUP_QUARTERS / len(chords))
        for note in chord:
            note.onset = main_onset
            note.duration = duration
            note.anticipation = (len(chords) - index) * duration


def count_tremolo_strokes(undotted_quarters: float, dot_count: int, slash_count: int) -> int:
    """Return the number of tremolo strokes in a note of `undotted_quarters` plus its dots.

    A stroke lasts the undotted value, but at most a quarter, halved once for each slash.
    """
    stroke_quarters = min(undotted_quarters, 1) / 2.0**slash_count
    return round(apply_dots(undotted_quarters, dot_count) / stroke_quarters)


def expand_tremolo(
    chords: Sequence[Sequence[_Note]], onset: float, duration: float, stroke_count: int
) -> list[_Note]:
    """Return the strokes of one repeated chord, or of two that alternate, over `duration`.

    The first stroke consists of the first chord's own notes, so it alone can end a tie.

    They are modified in place. `onset` and `duration` are in quarters, and `stroke_count` is
    clamped to between the number of chords and `_MAX_TREMOLO_STROKES`.
    """
    stroke_count = min(max(stroke_count, len(chords)), _MAX_TREMOLO_STROKES)
    strokes = []
    for index in range(stroke_count):
        for note in chords[index % len(chords)]:
            stroke = note if index == 0 else replace(note, ends_tie=False, syllables=None)
            stroke.onset = onset + index * duration / stroke_count
            stroke.duration = duration / stroke_count
            stroke.is_tremolo_stroke = stroke_count > 1
            strokes.append(stroke)
    return strokes


def expand_similes(measures: list[Measure]) -> None:
    """Replace each simile (beat or measure repeat sign) by copies of the notes that it repeats.

    `measures` are modified in place. Where a file also writes the repeated notes out, as MusicXML
    should, nothing is added.
    """
    starts = list(accumulate((measure.duration for measure in measures), initial=0.0))
    copied_count = 0
    for index, measure in enumerate(measures):
        for simile in measure.similes:
            for start, end, period in _list_repetitions(simile, index, starts):
                if _select_notes(measure, simile, start, end):
                    continue
                source_start = starts[index] + start - period
                if source_start < -TIME_TOLERANCE or period <= 0:
                    measure.warnings.append("a repeat sign has nothing before it to repeat")
                    continue
                first_index = max(bisect_left(starts, source_start + TIME_TOLERANCE) - 1, 0)
                for source_index in range(first_index, index + 1):
                    shift = starts[source_index] + period - starts[index]
                    source_end = min(end, start + period) - shift
                    notes = _select_notes(measures[source_index], simile, start - shift, source_end)
                    measure.notes += [
                        replace(note, onset=note.onset + shift, syllables=None) for note in notes
                    ]
                    copied_count += len(notes)
                if copied_count > MAX_NOTES:
                    raise InputError(f"more than {MAX_NOTES:,} notes")
        measure.similes = []


def _list_repetitions(
    simile: Simile, index: int, starts: list[float]
) -> list[tuple[float, float, float]]:
    """Return (start, end, period) for each repetition of a repeat sign in measure `index`.

    `start` and `end` are quarters into the measure, and `period` is how many quarters earlier the
    source is, or 0 if there is no source measure. `starts` has the time of every bar line.
    """
    measure_duration = starts[index + 1] - starts[index]
    if simile.measure_count:
        source_index = index - simile.measure_count
        period = starts[index] - starts[source_index] if source_index >= 0 else 0.0
        return [(0.0, measure_duration, period)]
    end = min(simile.end, measure_duration)
    repetition_starts = (
        simile.start + count * simile.period for count in range(_MAX_SIMILE_REPETITIONS)
    )
    return [
        (start, min(start + simile.period, end), simile.period)
        for start in repetition_starts
        if start < end - TIME_TOLERANCE
    ]


def _select_notes(measure: Measure, simile: Simile, start: float, end: float) -> list[ScoreNote]:
    """Return the notes of the simile's staff and voice with onsets from `start` up to `end`."""
    return [
        note
        for note in measure.notes
        if note.staff_number == simile.staff_number
        and simile.voice in (None, note.voice)
        and start <= note.onset + TIME_TOLERANCE < end
    ]
