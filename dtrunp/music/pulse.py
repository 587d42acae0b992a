"""Beat tracking, for music that was played without a click, whose file times are only clock time.

The tracker is a hidden Markov model. Its state at each onset is a position within the beat and a
beat period, and its costs are negative log probabilities, in nats.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Array, build_record_array
from .onset_grid import is_on_grid
from .piece import PULSE_DTYPE, Piece
from .swing import find_swing

MAX_CHORD_GAP_SECONDS = 0.05  # between successive notes of a chord
MAX_CHORD_SPAN_SECONDS = 0.15  # from its first note to its last

_POSITIONS_PER_BEAT = 24
# The intervals between onsets that are considered, in 24ths of a beat.
_NOTE_VALUES = np.array([2, 3, 4, 6, 8, 12, 16, 18, 24, 30, 36, 42, 48, 60, 72, 84, 96])
_PERIODS = np.geomspace(0.3, 1.2, 36)  # seconds per beat
_PERIOD_DRIFTS = np.arange(-3, 4)  # changes of index in `_PERIODS`, from one onset to the next
_DRIFT_COST = 0.7  # per squared change of index
_TYPICAL_PERIOD = 0.55  # seconds
_PERIOD_COST = 1.5  # per squared log ratio to the typical period
# The cost of an onset by its position's denominator: 1 on the beat, 2 halfway, 3 on a triplet.
_COST_BY_DENOMINATOR = {1: 0.0, 2: 0.7, 4: 1.6, 3: 3.0, 8: 3.5, 6: 4.5, 12: 6.0, 24: 6.0}
_POSITION_COSTS = np.array(
    [
        _COST_BY_DENOMINATOR[_POSITIONS_PER_BEAT // np.gcd(position, _POSITIONS_PER_BEAT)]
        for position in range(_POSITIONS_PER_BEAT)
    ]
)
# The timing noise of an interval has a relative and an absolute part. Both are standard deviations.
_RELATIVE_NOISE = 0.06
_ABSOLUTE_NOISE_SECONDS = 0.02
_MIN_INTERVAL_SECONDS = 0.01
_MIN_PAUSE_SECONDS = 4  # an interval this long says nothing about the tempo

MAX_DISTINCT_TEMPOS = 2  # more than this is a tempo map, which has been drawn to fit the beats
_MIN_CHORD_COUNT = 5
# The evidence, in nats, that swing needs: with its free ratio, it fits a few loose onsets anyway.
_MIN_SWING_EVIDENCE = 5.0
_MIN_SWING_EVIDENCE_PER_CHORD = 0.25


def find_chord_starts(onset_seconds: Array, release_seconds: Array) -> Array:
    """Return the index of each chord's first note, for notes sorted by onset.

    A note joins a chord if it starts soon enough and while a note of the chord is still held, so a
    fast run is not a chord.
    """
    onsets = onset_seconds.tolist()
    releases = release_seconds.tolist()
    chord_starts = [0]
    for index in range(1, len(onsets)):
        onset = onsets[index]
        chord_start = chord_starts[-1]
        joins_chord = (
            onset - onsets[index - 1] <= MAX_CHORD_GAP_SECONDS
            and onset - onsets[chord_start] <= MAX_CHORD_SPAN_SECONDS
            and max(releases[chord_start:index]) > onset
        )
        if not joins_chord:
            chord_starts.append(index)
    return np.array(chord_starts)


def find_chord_start_indices(piece: Piece) -> Array:
    """Return the index of the first note of each chord, allowing for loosely played chords."""
    onsets = piece.notes["onset"]
    releases = onsets + piece.notes["length"]
    return find_chord_starts(piece.convert_to_seconds(onsets), piece.convert_to_seconds(releases))


# (drifts, periods) and (note values, positions): the state that each transition comes from.
_PREVIOUS_PERIODS = np.clip(
    np.arange(len(_PERIODS)) + _PERIOD_DRIFTS[:, None], 0, len(_PERIODS) - 1
)
_PREVIOUS_POSITIONS = (np.arange(_POSITIONS_PER_BEAT) - _NOTE_VALUES[:, None]) % _POSITIONS_PER_BEAT


class _ViterbiStep(NamedTuple):
    """The forward pass over one inter-onset interval. The arrays are (positions, periods)."""

    interval_seconds: float
    best_state: tuple[int, int]  # the most probable position and period index after the interval
    value_indices: Array  # per state after the interval: the best index in `_NOTE_VALUES`
    # Per position before the interval and period during it: the best index in `_PERIOD_DRIFTS`.
    drift_indices: Array

    def get_interval_beats(self, position: int, period_index: int) -> float:
        """Return the interval's duration in beats, on the best path to the given state.

        That state is after the interval: `position` is within the beat, in 24ths, and
        `period_index` indexes `_PERIODS` (seconds per beat).
        """
        beats = int(_NOTE_VALUES[self.value_indices[position, period_index]]) / _POSITIONS_PER_BEAT
        if self.interval_seconds >= _MIN_PAUSE_SECONDS:  # fill the rest of a pause with whole beats
            beats += round(max(self.interval_seconds / _PERIODS[period_index] - beats, 0))
        return beats


def _iter_viterbi_steps(onset_seconds: Array) -> Iterator[_ViterbiStep]:
    """Run the Viterbi forward pass, and yield a step for each onset after the first.

    An interval should be close to a note value times the period, the period should drift slowly,
    and onsets should fall on simple positions.
    """
    log_expected_intervals = np.log(_NOTE_VALUES[:, None] / _POSITIONS_PER_BEAT * _PERIODS)
    period_costs = _PERIOD_COST * np.log(_PERIODS / _TYPICAL_PERIOD) ** 2
    state_costs = _POSITION_COSTS[:, None] + period_costs
    drift_costs = _DRIFT_COST * _PERIOD_DRIFTS[:, None] ** 2

    costs = state_costs
    for interval in np.maximum(np.diff(onset_seconds), _MIN_INTERVAL_SECONDS):
        costs_by_drift = costs[:, _PREVIOUS_PERIODS] + drift_costs
        costs_by_value = costs_by_drift.min(1)[_PREVIOUS_POSITIONS]
        if interval < _MIN_PAUSE_SECONDS:
            variance = _RELATIVE_NOISE**2 + (_ABSOLUTE_NOISE_SECONDS / interval) ** 2
            timing_costs = (np.log(interval) - log_expected_intervals) ** 2 / (2 * variance)
            costs_by_value += timing_costs[:, None]
        costs = costs_by_value.min(0) + state_costs
        yield _ViterbiStep(
            interval,
            best_state=divmod(int(costs.argmin()), len(_PERIODS)),
            value_indices=costs_by_value.argmin(0).astype(np.int8),
            drift_indices=costs_by_drift.argmin(1).astype(np.int8),
        )


def track_beats(onset_seconds: Array) -> Array:
    """Return the positions in beats of two or more onsets, on the model's most probable path."""
    steps = list(_iter_viterbi_steps(onset_seconds))
    position, period_index = steps[-1].best_state
    interval_beats = []
    for step in reversed(steps):
        interval_beats.append(step.get_interval_beats(position, period_index))
        note_value = _NOTE_VALUES[step.value_indices[position, period_index]]
        position = (position - note_value) % _POSITIONS_PER_BEAT
        period_index = _PREVIOUS_PERIODS[step.drift_indices[position, period_index], period_index]
    return np.asarray(position / _POSITIONS_PER_BEAT + np.r_[0, np.cumsum(interval_beats[::-1])])


class BeatEstimate(NamedTuple):
    """What the beat tracker infers about an onset from the onsets up to it."""

    interval_beats: float  # since the previous onset
    position_beats: float  # since the latest beat
    period_seconds: float


def iter_beat_estimates(onset_seconds: Array) -> Iterator[BeatEstimate]:
    """Yield an estimate for each onset after the first. None depends on a later onset."""
    for step in _iter_viterbi_steps(onset_seconds):
        position, period_index = step.best_state
        yield BeatEstimate(
            interval_beats=step.get_interval_beats(position, period_index),
            position_beats=position / _POSITIONS_PER_BEAT,
            period_seconds=float(_PERIODS[period_index]),
        )


def detect_pulse(piece: Piece) -> Piece:
    """Track the beats of a piece that was played without a click; return any other unchanged.

    A piece counts as such if it has no tempo map, and neither a straight nor a swung grid fits its
    onsets. It then gets a `pulse` and a warning, and its metre becomes unknown.
    """
    onsets = piece.notes["onset"]
    if not (onsets % 0.5).any():  # all on eighths
        return piece
    has_tempo_map = len(np.unique(piece.tempos["microseconds"])) > MAX_DISTINCT_TEMPOS
    if has_tempo_map or is_on_grid(np.unique(onsets)):
        return piece

    onset_seconds = piece.convert_to_seconds(onsets)
    release_seconds = piece.convert_to_seconds(onsets + piece.notes["length"])
    chord_starts = find_chord_starts(onset_seconds, release_seconds)
    chord_onsets = onsets[chord_starts]
    if len(chord_onsets) < _MIN_CHORD_COUNT or is_on_grid(chord_onsets):
        return piece
    swing = find_swing([chord_onsets], [metre.start for metre in piece.metres[:2]])
    min_evidence = _MIN_SWING_EVIDENCE + _MIN_SWING_EVIDENCE_PER_CHORD * len(chord_onsets)
    if swing and swing.evidence > min_evidence:
        return piece

    chord_seconds = onset_seconds[chord_starts]
    beats = track_beats(chord_seconds)
    beats_per_minute = 60 * (beats[-1] - beats[0]) / (chord_seconds[-1] - chord_seconds[0])
    warning = (
        "played without a click; near-simultaneous notes are merged into chords, and the tracked "
        f"tempo is about {beats_per_minute:.0f} beats per minute"
    )
    pulse = build_record_array(PULSE_DTYPE, chord_onsets, beats)
    warnings = (*piece.warnings, warning)
    return replace(piece, pulse=pulse, metres=(), stated_metres=piece.metres, warnings=warnings)
