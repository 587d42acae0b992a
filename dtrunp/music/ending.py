"""The end of a clip: the time, metre and tempo at which music that follows it starts."""

import math
from collections import Counter
from itertools import cycle

import numpy as np

from ..arrays import Array, build_record_array
from .piece import Piece
from .score import GridAlignment
from .time import (
    COMMON_TIME,
    DEFAULT_TEMPO,
    TEMPO_DTYPE,
    TICKS_PER_QUARTER,
    Metre,
    build_bar_table,
    get_bar_bounds,
    merge_split_bars,
)

_TOLERANCE_TICKS = 6  # by which a release or an end marker may miss its beat
_MAX_OVERHANG_TICKS = TICKS_PER_QUARTER - _TOLERANCE_TICKS  # of the last notes into the next bar
# An end marker after more empty bars than this marks the end of a project, not of the clip.
_MAX_EMPTY_BARS = 2
_RECENT_BAR_COUNT = 6  # the window for the prevailing metre and tempo
_STEADY_TEMPO_BAR_COUNT = 2  # a tempo that lasts longer is not part of a ritardando
_TEMPO_SAMPLE_COUNT = 256
_EPSILON_QUARTERS = 1e-4
_MAX_METRE_CYCLE_BARS = 8
_METRE_CYCLE_WINDOW_BARS = 3 * _MAX_METRE_CYCLE_BARS


def get_metre_at(piece: Piece, quarters: float) -> Metre | None:
    """Return the metre in force at a time, or None if it is unknown.

    A pickup belongs to the metre that follows it.
    """
    metres = piece.metres_after_pickup
    for metre in reversed(metres):
        if metre.start <= quarters:
            return metre
    return metres[0] if metres else None


def get_tempo_at(piece: Piece, quarters: float) -> float:
    """Return the tempo in force at a time, in microseconds per quarter."""
    earlier_tempos = piece.tempos["microseconds"][piece.tempos["start"] <= quarters]
    return float(earlier_tempos[-1] if len(earlier_tempos) else DEFAULT_TEMPO)


def find_clip_end(piece: Piece, alignment: GridAlignment) -> int:
    """Return the tick at which the clip ends.

    That is the bar line that its end marker is on, or else the one that its notes or end marker
    reach. If the clip stops in mid-bar, or was played without a click, it is the next beat.

    The end marker is the time at which the file says that it ends. `alignment` is the quantisation
    of `piece`.
    """
    last_onset = int(alignment.onset.max())
    last_release = int((alignment.onset + alignment.duration).max())
    if len(piece.drums):  # only onsets count, because a cymbal's written duration is arbitrary
        drum_tick = float(alignment.to_ticks(piece.drums["onset"].max()))
        last_drum_onset = round(drum_tick + _TOLERANCE_TICKS / 2)
        last_onset = max(last_onset, last_drum_onset)
        last_release = max(last_release, last_drum_onset)
    bars = build_bar_table(piece.metres, piece.pickup)
    earliest_end = max(last_onset + 1, last_release - _TOLERANCE_TICKS)

    if not len(piece.pulse):
        last_sounding_tick = max(last_onset, last_release - _MAX_OVERHANG_TICKS - 1)
        _, last_bar_end = get_bar_bounds(bars, last_sounding_tick)
        marker = round(float(alignment.to_ticks(np.array(piece.end_marker))))
        marker_bar_start, marker_bar_end = get_bar_bounds(bars, marker + _TOLERANCE_TICKS)
        marker_is_on_bar_line = marker_bar_start >= marker - _TOLERANCE_TICKS
        max_silence = _MAX_EMPTY_BARS * (marker_bar_end - marker_bar_start)
        if marker_is_on_bar_line and 0 <= marker_bar_start - last_bar_end <= max_silence:
            return marker_bar_start
        if max(marker, last_release) + _TOLERANCE_TICKS >= last_bar_end:
            return last_bar_end
        earliest_end = max(earliest_end, marker - _TOLERANCE_TICKS)

    bar_start, _ = get_bar_bounds(bars, earliest_end - 1)
    metre = get_metre_at(piece, earliest_end / TICKS_PER_QUARTER) or COMMON_TIME
    beat_ticks = min(TICKS_PER_QUARTER, 4 * TICKS_PER_QUARTER // metre.unit)
    return bar_start + math.ceil((earliest_end - bar_start) / beat_ticks) * beat_ticks


def find_prevailing_metre(piece: Piece, end_tick: int) -> Metre | None:
    """Return the metre that covers the most time in the last bars before `end_tick`.

    If another metre is in force at the end, the result starts at the next bar line. It is None if
    the piece's metre is unknown.
    """
    if not piece.metres:
        return None
    bars = build_bar_table(piece.metres, piece.pickup)
    ticks_by_signature = Counter[tuple[int, int]]()
    bar_end = end_tick
    for _ in range(_RECENT_BAR_COUNT):  # backwards, so that the latest metre wins a tie
        bar_start, _ = get_bar_bounds(bars, bar_end - 1)
        bar_start = max(bar_start, 0)
        metre = get_metre_at(piece, bar_start / TICKS_PER_QUARTER) or COMMON_TIME
        ticks_by_signature[metre.signature] += bar_end - bar_start
        bar_end = bar_start
    signature, _ = ticks_by_signature.most_common(1)[0]
    last_metre = get_metre_at(piece, (end_tick - 1) / TICKS_PER_QUARTER)
    if last_metre and last_metre.signature == signature:
        return last_metre
    _, next_bar_line = get_bar_bounds(bars, end_tick - 1)
    return Metre(next_bar_line / TICKS_PER_QUARTER, *signature)


def extrapolate_metres(piece: Piece, end_tick: int, stop_tick: int) -> list[Metre]:
    """Return the metre changes that continue the bars before `end_tick`, up to `stop_tick`.

    Alternating metres go on alternating. Otherwise there is at most one change, which restores
    the prevailing metre.
    """
    prevailing_metre = find_prevailing_metre(piece, end_tick)
    if prevailing_metre is None:
        return []
    signatures = _list_recent_signatures(piece, end_tick)
    following_signatures = _find_signature_cycle(signatures)
    if not following_signatures:
        is_in_force = prevailing_metre.start * TICKS_PER_QUARTER < end_tick
        return [] if is_in_force else [prevailing_metre]

    _, bar_line = get_bar_bounds(build_bar_table(piece.metres, piece.pickup), end_tick - 1)
    start = bar_line / TICKS_PER_QUARTER
    previous_signature = signatures[-1]
    changes = []
    for signature in cycle(following_signatures):
        if start * TICKS_PER_QUARTER >= stop_tick:
            break
        metre = Metre(start, *signature)
        if signature != previous_signature:
            changes.append(metre)
        previous_signature = signature
        start += metre.bar_quarters
    return changes


def _list_recent_signatures(piece: Piece, end_tick: int) -> list[tuple[int, int]]:
    """Return the time signature of each of the last bars before `end_tick`, in time order."""
    metres = merge_split_bars(piece.metres)
    bars = build_bar_table(metres)
    signatures: list[tuple[int, int]] = []
    bar_start = end_tick
    while bar_start > bars["start"][0] and len(signatures) < _METRE_CYCLE_WINDOW_BARS:
        bar_start, _ = get_bar_bounds(bars, bar_start - 1)
        metre_index = int(bars["start"].searchsorted(bar_start, "right")) - 1
        signatures.insert(0, metres[metre_index].signature)
    return signatures


def _find_signature_cycle(signatures: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return one period of the bars that follow `signatures`, or nothing if they do not alternate.

    The period is the one that repeats over the longest stretch at the end, and it must occur at
    least twice. The last bar may be irregular.

    `signatures` has one (numerator, denominator) pair per bar, in time order.
    """
    best_cycle: list[tuple[int, int]] = []
    best_length = 0
    for skipped_count in 0, 1:
        bars = signatures[: len(signatures) - skipped_count]
        for period in range(1, _MAX_METRE_CYCLE_BARS + 1):
            length = period
            while length < len(bars) and bars[-length - 1] == bars[period - length - 1]:
                length += 1
            if length >= 2 * period and length > best_length:
                last_period = bars[-period:]
                best_cycle = last_period[skipped_count:] + last_period[:skipped_count]
                best_length = length
    return best_cycle if len(set(best_cycle)) > 1 else []


def find_prevailing_tempo(piece: Piece, end_quarters: float) -> float:
    """Return the median tempo of the last bars before `end_quarters`, in microseconds per quarter.

    A closing ritardando is excluded, and so is the last chord, which may be held for any time.
    """
    bar_quarters = (get_metre_at(piece, end_quarters) or COMMON_TIME).bar_quarters
    onsets = piece.notes["onset"][piece.notes["onset"] < end_quarters]
    start = onsets.min()
    end = onsets.max() + _EPSILON_QUARTERS
    tempos = piece.tempos[piece.tempos["start"] < end]
    # A first tempo within the opening bar is the initial tempo, set late. A later one is a change.
    if not len(tempos) or tempos["start"][0] >= start + bar_quarters:
        tempos = np.r_[build_record_array(TEMPO_DTYPE, 0, DEFAULT_TEMPO), tempos]

    end = _find_ritardando_start(tempos, start, end, bar_quarters)
    window_start = max(end - _RECENT_BAR_COUNT * bar_quarters, start)
    times = np.linspace(window_start, end, _TEMPO_SAMPLE_COUNT, endpoint=False)
    return float(np.quantile(_get_tempos_at(tempos, times), 0.5, method="lower"))


def _get_tempos_at(tempos: Array, times: Array) -> Array:
    """Return the microseconds per quarter at each time. The first tempo also applies before it."""
    rows = np.maximum(tempos["start"].searchsorted(times, "right") - 1, 0)
    return np.asarray(tempos["microseconds"][rows])


def _find_ritardando_start(tempos: Array, start: float, end: float, bar_quarters: float) -> float:
    """Return the time at which the music from `start` to `end` begins its closing slowdown.

    Sequencers write a ritardando as many small tempo changes, a few of which speed up. Going
    backwards, it extends to the first change that is a real speed-up or whose tempo lasts. The
    result is `end` if there is no ritardando. Times are in quarters.
    """
    steady_quarters = _STEADY_TEMPO_BAR_COUNT * bar_quarters
    change_times = np.unique(tempos["start"][tempos["start"] > start])
    for change_time in change_times[::-1]:
        times = np.maximum(change_time - np.array([0, _EPSILON_QUARTERS, steady_quarters]), start)
        new_period, previous_period, earlier_period = _get_tempos_at(tempos, times)
        speeds_up = new_period < previous_period and new_period <= earlier_period
        if speeds_up or end - change_time > steady_quarters:
            break
        end = change_time
    return end
