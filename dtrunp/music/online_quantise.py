"""Causal quantisation, for `surprise`: no note's grid position or duration depends on a later note.

`quantise.py` fits one interpretation to a whole piece. Here, each chord takes the *timing* that
best explains the onsets up to it, and is never revised:

    exact  The file's own times, for as long as all are on 64th notes or triplet 32nds.
    grid   The file's beat, with a phase, jitter and swing (`online_grid.py`).
    pulse  A steady pulse in milliseconds that is unrelated to that beat (`online_pulse.py`).
    free   A tracked beat, for playing without a click (`pulse.py`).
"""

import math
from dataclasses import replace
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .online_articulation import infer_durations_online
from .online_grid import GridTracker
from .online_pulse import MAX_PULSE_QUARTERS, MIN_PULSE_QUARTERS, PulseTracker
from .piece import Piece, group_rows_by_part
from .pulse import MAX_DISTINCT_TEMPOS, find_chord_start_indices, iter_beat_estimates
from .quantise import align_notation, align_to_grid
from .score import GridAlignment
from .swing import Swing
from .time import (
    COMMON_TIME,
    DEFAULT_TEMPO,
    TICKS_PER_QUARTER,
    build_bar_table,
    get_bar_bounds,
    merge_split_bars,
)

_EXACT_TOLERANCE_TICKS = 0.11  # just over one of a typical file's 480 ticks per quarter
_FIRST_INTERVAL_TOLERANCE_TICKS = 0.02  # tells a pulse of 333 ms from written triplets
_TICKS_PER_EIGHTH = TICKS_PER_QUARTER // 2
_MIN_CATCH_UP_TICKS = 3  # between chords, while they are ahead of a grid that has been refitted
# The grid's excess evidence, in nats, at which the timing becomes free, and stops being so.
_FREE_ENTRY_EVIDENCE = -1.0
_FREE_EXIT_EVIDENCE = 4.0
_OPENING_GRID_EVIDENCE = 6.0  # what the first two onsets, which only define a pulse, give a grid
_PULSE_PROBE_NOTE_COUNT = 32


class Timing(StrEnum):
    EXACT = "exact"
    GRID = "grid"
    PULSE = "pulse"
    FREE = "free"


class QuantisedOnset(NamedTuple):
    """One note's grid position, and the interpretation of the file that gave it.

    Attributes:
        tick: The position.
        timing: The kind of interpretation.
        quarters: The time in the file that the interpretation gives `tick`, without swing.
        ticks_per_quarter: Grid ticks per quarter of the file.
        swing: The swing that was removed, if any.
    """

    tick: int
    timing: Timing
    quarters: float
    ticks_per_quarter: float = TICKS_PER_QUARTER
    swing: Swing | None = None


class OnlineAlignment(NamedTuple):
    """The result of `align_online`.

    Attributes:
        grid: The notes' times. Its mapping to the file's time is that of the last note.
        inexact_onsets: The interpretation of each note after those with the timing "exact".
        ticks_per_quarter: (notes,) grid ticks per quarter of the file, at each note.
    """

    grid: GridAlignment
    inexact_onsets: list[QuantisedOnset]
    ticks_per_quarter: Array


def build_stated_bars(piece: Piece) -> Array:
    """Return the bar table of the file's time signatures, whatever the notes are.

    `Piece.bars` uses the notes to recognise a free performance and a shortened last bar. Here, the
    latter must complete the pickup, or end at a score's `end_marker`, which is a bar line.
    """
    if piece.is_notation and piece.metres:
        last_metre = piece.metres[-1]
        if piece.end_marker <= last_metre.start + last_metre.bar_quarters:
            return piece.bars
    stated = replace(piece, metres=piece.metres or piece.stated_metres)
    metres = merge_split_bars(stated.metres)
    if stated.pickup and len(metres) > 2:
        previous, last = metres[-2:]
        starts_on_bar_line = (last.start - previous.start) % previous.bar_quarters == 0
        if starts_on_bar_line and stated.pickup + last.bar_quarters == previous.bar_quarters:
            metres = metres[:-1]
    return build_bar_table(metres, stated.pickup)


def _is_on_file_grid(ticks: Array, tolerance: float = _EXACT_TOLERANCE_TICKS) -> Array:
    """Return which fractional `ticks` are on a 64th note (3 ticks) or a triplet 32nd (4 ticks)."""
    rounded = np.round(ticks)
    return np.asarray(
        (abs(ticks - rounded) < tolerance) & ((rounded % 3 == 0) | (rounded % 4 == 0))
    )


def _is_exact_first_interval(quarters: float) -> bool:
    """Return whether `quarters` is a multiple of 3 or 4 ticks, within a stricter tolerance."""
    ticks = np.array(quarters * TICKS_PER_QUARTER)
    return bool(_is_on_file_grid(ticks, _FIRST_INTERVAL_TOLERANCE_TICKS))


def _find_default_timing_end(piece: Piece) -> float:
    """Return the time, in quarters, up to which the tempo and metre are MIDI's defaults."""
    tempo_starts = piece.tempos["start"][piece.tempos["microseconds"] != DEFAULT_TEMPO]
    metres = piece.metres or piece.stated_metres
    metre_starts = [metre.start for metre in metres if metre.signature != COMMON_TIME.signature]
    return float(min([*tempo_starts[:1], *metre_starts], default=math.inf))


def _find_tempo_map_start(piece: Piece) -> float:
    """Return the time, in quarters, from which the file has had enough tempos for a tempo map."""
    _, first_indices = np.unique(piece.tempos["microseconds"], return_index=True)
    later_starts = piece.tempos["start"][np.sort(first_indices)[MAX_DISTINCT_TEMPOS:]]
    return float(later_starts.min(initial=math.inf))


class _OnsetQuantiser:
    """Quantises the onsets of a piece in order. Times in the file are in quarters."""

    def __init__(self, piece: Piece, chord_onsets: Array) -> None:
        """`chord_onsets` has the onset of the first note of each chord of `piece`, in quarters."""
        self._bars = build_stated_bars(piece)
        self._default_timing_end = _find_default_timing_end(piece)
        self._tempo_map_start = _find_tempo_map_start(piece)
        self._chord_onsets = chord_onsets.tolist()
        self._chord_index = -1
        self._previous = QuantisedOnset(-1, Timing.EXACT, 0)

        self._grid = GridTracker()
        self._grid_offset_ticks = 0  # whole bars that are added to the grid tracker's ticks
        self._pulse: PulseTracker | None = None
        # The beat tracker is slow, so it is advanced only when its estimate is needed.
        self._chord_seconds = piece.convert_to_seconds(chord_onsets)
        self._beat_estimates = iter_beat_estimates(self._chord_seconds)
        self._beat_tracker_index = 0

    def add_chord(self, onset: float, is_on_file_grid: bool, is_exact: bool) -> QuantisedOnset:
        """Quantise the first note of the next chord, at `onset` quarters, and update the trackers.

        `is_on_file_grid` says whether `onset` is on one of the file's 64th notes or triplet 32nds.
        `is_exact` forces the timing "exact", which only rounds `onset` to a tick.
        """
        self._chord_index += 1
        self._grid.update_fit(onset, is_on_file_grid)
        self._update_pulse(onset)
        grid_onset = self._snap_to_grid(onset)
        if is_exact:
            self._previous = QuantisedOnset(round(onset * TICKS_PER_QUARTER), Timing.EXACT, onset)
        elif self._chord_index == 0:  # nothing is known of the phase yet
            tick = _TICKS_PER_EIGHTH * round(onset * TICKS_PER_QUARTER / _TICKS_PER_EIGHTH)
            self._previous = QuantisedOnset(tick, Timing.GRID, onset)
        elif self._pulse and self._is_pulse_best(self._pulse):
            tick = self._previous.tick + max(self._pulse.interval_ticks, 1)
            self._previous = QuantisedOnset(
                tick, Timing.PULSE, onset, self._pulse.ticks_per_quarter
            )
        elif self._is_free(onset):
            self._previous = self._track_beat(onset)
        else:
            self._previous = self._join_grid(grid_onset, onset)
        return self._previous

    def add_chord_note(self, onset: float, is_exact: bool) -> QuantisedOnset:
        """Quantise a note that starts just after the previous one, in the same chord.

        On the file's beat, it has a later tick if the playing is precise enough to mean one.

        `onset` is in quarters. With `is_exact`, it is only rounded to a tick.
        """
        if is_exact:
            self._previous = QuantisedOnset(round(onset * TICKS_PER_QUARTER), Timing.EXACT, onset)
        elif self._previous.timing in (Timing.EXACT, Timing.GRID):
            grid_onset = self._snap_to_grid(onset)
            if self._chord_index > 0 and grid_onset.tick > self._previous.tick:
                self._previous = grid_onset
            else:
                self._previous = self._previous._replace(timing=Timing.GRID)
        return self._previous

    def _update_pulse(self, onset: float) -> None:
        """Pass the interval that ends at `onset` (quarters) to the steady-pulse tracker.

        The tracker is created only at the second chord, if the first interval is within the pulse
        range and the file still has MIDI's default tempo and metre.
        """
        if self._chord_index == 0:
            return
        interval = onset - self._chord_onsets[self._chord_index - 1]
        if self._pulse:
            self._pulse.add_interval(interval)
            return
        may_start_pulse = self._chord_index == 1 and onset < self._default_timing_end
        if may_start_pulse and MIN_PULSE_QUARTERS < interval < MAX_PULSE_QUARTERS:
            self._pulse = PulseTracker(interval, _is_exact_first_interval(interval))

    def _is_pulse_best(self, pulse: PulseTracker) -> bool:
        """Return whether the steady `pulse` explains the onsets so far better than the grid.

        It never does if it coincides with the file's sixteenths. Otherwise it always does at the
        second chord, which defines it.
        """
        if not pulse.is_off_grid:
            return False
        min_evidence = max(self._grid.evidence - _OPENING_GRID_EVIDENCE, 0)
        return self._chord_index == 1 or pulse.evidence > min_evidence

    def _is_free(self, onset: float) -> bool:
        """Return whether the chord at `onset` (quarters) counts as played without a click.

        That needs a poor grid fit and no tempo map so far. The threshold has hysteresis.
        """
        was_free = self._previous.timing is Timing.FREE
        threshold = _FREE_EXIT_EVIDENCE if was_free else _FREE_ENTRY_EVIDENCE
        return onset < self._tempo_map_start and self._grid.excess_evidence < threshold

    def _snap_to_grid(self, onset: float) -> QuantisedOnset:
        """Return the grid tracker's position for `onset` (quarters), plus `_grid_offset_ticks`.

        This also updates the tracker's statistics of beat divisions.
        """
        tick, phase_quarters, swing = self._grid.snap_onset(onset)
        return QuantisedOnset(
            tick=tick + self._grid_offset_ticks,
            timing=Timing.GRID,
            quarters=phase_quarters + tick / TICKS_PER_QUARTER,
            swing=swing._replace(phase=phase_quarters) if swing else None,
        )

    def _join_grid(self, grid_onset: QuantisedOnset, onset: float) -> QuantisedOnset:
        """Return `grid_onset`, moved if necessary to follow the previous note.

        After another timing, the grid moves by whole bars, so that it keeps its bar lines. A grid
        that is then behind the previous note catches up over the next notes.

        `grid_onset` is the result of `_snap_to_grid` for `onset`, which is in quarters. The shift
        by whole bars is added to `_grid_offset_ticks`.
        """
        tick = grid_onset.tick
        if self._previous.timing in (Timing.PULSE, Timing.FREE):
            bar_start, bar_end = get_bar_bounds(self._bars, tick - self._grid_offset_ticks)
            bar_ticks = bar_end - bar_start
            interval_ticks = (onset - self._previous.quarters) * TICKS_PER_QUARTER
            lag_ticks = self._previous.tick + interval_ticks - tick
            shift_ticks = bar_ticks * round(lag_ticks / bar_ticks)
            self._grid_offset_ticks += shift_ticks
            tick += shift_ticks
        if tick <= self._previous.tick:
            tick = self._previous.tick + _MIN_CATCH_UP_TICKS
        return grid_onset._replace(tick=tick)

    def _track_beat(self, onset: float) -> QuantisedOnset:
        """Advance the beat tracker to the current chord, at `onset` quarters, and quantise it.

        The tick has the tracker's position within the beat, in the beat nearest to the previous
        tick plus the tracked interval. If that is not after the previous tick, the sum itself is
        used.
        """
        index = self._chord_index
        estimate = next(islice(self._beat_estimates, index - self._beat_tracker_index - 1, None))
        self._beat_tracker_index = index
        expected_tick = self._previous.tick + round(estimate.interval_beats * TICKS_PER_QUARTER)
        position_tick = round(estimate.position_beats * TICKS_PER_QUARTER)
        beat = round((expected_tick - position_tick) / TICKS_PER_QUARTER)
        tick = beat * TICKS_PER_QUARTER + position_tick
        if tick <= self._previous.tick:
            tick = expected_tick
        interval_seconds = self._chord_seconds[index] - self._chord_seconds[index - 1]
        seconds_per_quarter = interval_seconds / (onset - self._chord_onsets[index - 1])
        ticks_per_quarter = TICKS_PER_QUARTER * seconds_per_quarter / estimate.period_seconds
        return QuantisedOnset(tick, Timing.FREE, onset, float(ticks_per_quarter))


def _count_exact_notes(piece: Piece) -> int:
    """Return the number of leading notes whose onsets are on 64th notes or triplet 32nds.

    Under MIDI's default tempo and metre, the first interval must also meet a stricter tolerance.
    """
    onsets = piece.notes["onset"]
    is_exact = _is_on_file_grid(onsets * TICKS_PER_QUARTER)
    second_index = int(onsets.searchsorted(onsets[0], "right"))
    if second_index < len(onsets) and onsets[second_index] < _find_default_timing_end(piece):
        is_exact[second_index] &= _is_exact_first_interval(onsets[second_index] - onsets[0])
    return int(np.r_[is_exact, False].argmin())


def _quantise_onsets(piece: Piece, exact_count: int) -> list[QuantisedOnset]:
    """Return the quantised onset of each note. The first `exact_count` are only rounded."""
    onsets = piece.notes["onset"]
    is_new_onset = np.diff(onsets, prepend=-1) > 0
    starts_chord = np.zeros(len(onsets), bool)
    starts_chord[find_chord_start_indices(piece)] = True
    starts_chord &= is_new_onset
    is_on_file_grid = _is_on_file_grid(onsets * TICKS_PER_QUARTER).tolist()
    quantiser = _OnsetQuantiser(piece, onsets[starts_chord])
    results: list[QuantisedOnset] = []
    for index, onset in enumerate(onsets.tolist()):
        is_exact = index < exact_count
        if starts_chord[index]:
            results.append(quantiser.add_chord(onset, is_on_file_grid[index], is_exact))
        elif is_new_onset[index]:
            results.append(quantiser.add_chord_note(onset, is_exact))
        else:
            results.append(results[-1])
    return results


def align_online(piece: Piece) -> OnlineAlignment:
    """Return the quantised onset and duration of each note, given only the notes up to it."""
    grid = align_notation(piece)  # rounds every time
    notes = piece.notes
    ticks_per_quarter = np.full(len(notes), float(TICKS_PER_QUARTER))
    if piece.is_notation:
        return OnlineAlignment(grid, [], ticks_per_quarter)

    exact_count = _count_exact_notes(piece)
    inexact_onsets = []
    if exact_count < len(notes):
        inexact_onsets = _quantise_onsets(piece, exact_count)[exact_count:]
        grid.onset[exact_count:] = [onset.tick for onset in inexact_onsets]
        ticks_per_quarter[exact_count:] = [onset.ticks_per_quarter for onset in inexact_onsets]
        last = inexact_onsets[-1]
        grid = grid._replace(
            anchor_ticks=last.tick + np.array([0, last.ticks_per_quarter]),
            anchor_quarters=last.quarters + np.array([0.0, 1.0]),
            swing=last.swing,
        )
    played_ticks = notes["length"] * ticks_per_quarter
    for rows in group_rows_by_part(notes):
        grid.duration[rows] = infer_durations_online(grid.onset[rows], played_ticks[rows])
    return OnlineAlignment(grid, inexact_onsets, ticks_per_quarter)


def align_corpus_piece(piece: Piece) -> GridAlignment:
    """Return the alignment of a piece from which a model of `surprise` learns.

    An exact piece or a steady pulse is aligned as a stimulus would be, so that both have the same
    note values. Any other has the whole-piece alignment, which is more accurate and is cached.
    """
    if _count_exact_notes(piece) < len(piece.notes) and not _has_opening_pulse(piece):
        return align_to_grid(piece)
    return align_online(piece).grid


def _has_opening_pulse(piece: Piece) -> bool:
    """Return whether the first notes follow a steady pulse unrelated to the file's beat."""
    if piece.notes["onset"][0] >= _find_default_timing_end(piece):
        return False
    opening = replace(piece, notes=piece.notes[:_PULSE_PROBE_NOTE_COUNT])
    return _quantise_onsets(opening, _count_exact_notes(opening))[-1].timing is Timing.PULSE
