"""Computing bar line times and metres from measures in playing order.

`bar_lines` always has one more entry than `measures`: measure i lasts from `bar_lines[i]` to
`bar_lines[i + 1]`, in quarters from the start of the piece.
"""

import math
from fractions import Fraction

import numpy as np

from ...music.time import Metre, merge_split_bars
from .written import DEFAULT_TIME_SIGNATURE, Measure, TimeSignature

# What a MIDI time signature can represent.
_SUPPORTED_UNITS = (1, 2, 4, 8, 16, 32, 64)
_MAX_BEATS = 255
# Replaces any other signature. It matches no bar, so the bar's duration determines its metre.
_UNSUPPORTED_TIME_SIGNATURE = TimeSignature(0, 4)

_SIXTY_FOURTHS_PER_QUARTER = 16
_EIGHTHS_PER_QUARTER = 2
_FULL_BAR_TOLERANCE = 0.04  # quarters; tuplets that do not add up leave a measure slightly off
_GRID_TOLERANCE = 1e-3  # quarters
_MAX_COMPENSATING_BARS = 7  # including the overlong bar


def compute_bar_lines(measures: list[Measure]) -> list[float]:
    """Return the time of every bar line, from 0 to the end of the last measure."""
    bar_lines: list[float] = np.cumsum([0, *map(_compute_bar_duration, measures)]).tolist()
    return bar_lines


def _compute_bar_duration(measure: Measure) -> float:
    """Return a measure's duration, adjusted to a whole number of 64th notes.

    A nearly full measure counts as full. Any other that is off that grid is padded to an eighth.
    """
    signature = measure.time_signature
    if signature and abs(measure.duration - signature.bar_quarters) < _FULL_BAR_TOLERANCE:
        return signature.bar_quarters
    sixty_fourth_count = round(measure.duration * _SIXTY_FOURTHS_PER_QUARTER)
    rounded_duration = sixty_fourth_count / _SIXTY_FOURTHS_PER_QUARTER
    if abs(rounded_duration - measure.duration) < _GRID_TOLERANCE:
        return rounded_duration
    return math.ceil(measure.duration * _EIGHTHS_PER_QUARTER) / _EIGHTHS_PER_QUARTER


def compute_measure_starts(measures: list[Measure], bar_lines: list[float]) -> list[float]:
    """Return the time at which each measure's contents start.

    This is its bar line, except that a pickup is padded at its front, to lead into the next bar.
    """
    starts = bar_lines[:-1]
    if len(measures) > 1:
        first_measure = measures[0]
        signature = first_measure.time_signature
        if signature and bar_lines[1] < signature.bar_quarters:
            starts[0] = max(bar_lines[1] - first_measure.duration, 0.0)
    return starts


def correct_late_bar_lines(measures: list[Measure], bar_lines: list[float]) -> list[float]:
    """Return `bar_lines` with those that kern delays moved back to their metrical position.

    A kern bar line has no time of its own, so if every voice holds a note across one, it appears
    only at the next onset. The symptom is an overlong bar for which the next bars compensate.
    """
    corrected = list(bar_lines)
    for index, measure in enumerate(measures):
        if measure.time_signature is None:
            continue
        bar_quarters = measure.time_signature.bar_quarters
        start = corrected[index]
        if corrected[index + 1] <= start + bar_quarters:
            continue
        later_bar_lines = corrected[index + 2 : index + _MAX_COMPENSATING_BARS + 1]
        is_compensated = any(
            bar_line == start + bar_count * bar_quarters
            for bar_count, bar_line in enumerate(later_bar_lines, 2)
        )
        if is_compensated:
            corrected[index + 1] = start + bar_quarters
    return corrected


def build_metres(measures: list[Measure], bar_lines: list[float]) -> tuple[Metre, ...]:
    """Return metres that reproduce `bar_lines`.

    A score with a single measure has no bar lines to reproduce, so its time signature applies.
    """
    if len(measures) == 1:
        signature = measures[0].time_signature
        return (Metre(0.0, *signature),) if signature and _is_supported(signature) else ()

    metres = []
    previous_signature = None
    for index, measure in enumerate(measures):
        start = bar_lines[index]
        duration = bar_lines[index + 1] - start
        is_last = index == len(measures) - 1
        signature = _choose_bar_signature(measure, duration, is_last, previous_signature)
        # With the maximum beat count the bar may be clamped, so its bar line is stated again.
        if signature != previous_signature or signature.beats == _MAX_BEATS:
            metres.append(Metre(start, *signature))
        previous_signature = signature
    return merge_split_bars(tuple(metres))


def _is_supported(signature: TimeSignature) -> bool:
    """Return whether a MIDI time signature event can represent `signature`."""
    return signature.unit in _SUPPORTED_UNITS and signature.beats <= _MAX_BEATS


def _choose_bar_signature(
    measure: Measure, duration: float, is_last: bool, previous_signature: TimeSignature | None
) -> TimeSignature:
    """Return the time signature for a bar of `duration` quarters.

    The written signature is kept if it matches, and for a short final bar. Otherwise the bar gets
    a signature of its own.

    `is_last` marks the final bar, which takes `previous_signature`, that of the bar before it, as
    its written signature if it has none.
    """
    signature = measure.time_signature
    if signature is None:
        signature = previous_signature if is_last and previous_signature else DEFAULT_TIME_SIGNATURE
    elif not _is_supported(signature):
        signature = _UNSUPPORTED_TIME_SIGNATURE

    is_short_final_bar = is_last and duration < signature.bar_quarters
    if duration == signature.bar_quarters or is_short_final_bar:
        return signature
    whole_notes = Fraction(duration) / 4
    unit = max(signature.unit, whole_notes.denominator)
    return TimeSignature(min(int(whole_notes * unit), _MAX_BEATS), unit)
