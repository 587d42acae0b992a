"""Continuing the primer's drums and sustain pedal, which the model does not generate."""

import numpy as np

from ..arrays import Array
from ..formats.midi.events import MIN_PEDAL_DOWN_VALUE
from ..music.score import GridAlignment
from ..music.time import TICKS_PER_QUARTER, get_bar_bounds, get_bar_numbers, get_bar_starts

_ANTICIPATION_TICKS = TICKS_PER_QUARTER // 12  # an event this early still belongs to the next beat
_CYCLE_BAR_COUNTS = (8, 4, 2)  # in order of preference
_MAX_CYCLE_BAR_COUNT = max(_CYCLE_BAR_COUNTS)
_MIN_ACTIVE_BAR_FRACTION = 0.7

PEDAL_LATENESS_QUARTERS = 0.1  # a pedal event this late still belongs to the bar line
_RECENT_PRESS_QUARTERS = 0.25  # a press at most this long before a bar line is for the new bar
_REPRESS_DELAY_QUARTERS = 0.2  # between an inserted release and the following press


def _list_metre_periods(bars: Array, first_bar: int) -> list[int]:
    """Return, longest first, the bar counts at which the metres from `first_bar` on alternate.

    The result is empty if the metre is constant, or does not repeat that of the earlier bars.

    `bars` is the bar table (see `Score.bars`). For example, alternating 3/4 and 4/4 bars give [8,
    6, 4, 2].
    """
    bar_numbers = first_bar + np.arange(-_MAX_CYCLE_BAR_COUNT, _MAX_CYCLE_BAR_COUNT + 1)
    earlier, following = np.split(np.diff(get_bar_starts(bar_numbers, bars)), 2)
    if (following == following[0]).all():
        return []
    # The primer's last bar may be irregular, so it is not compared.
    return [
        count
        for count in range(_MAX_CYCLE_BAR_COUNT, 1, -1)
        if (following[count:] == following[:-count]).all()
        and (earlier[-count:-1] == following[: count - 1]).all()
    ]


def _choose_cycle_bar_count(bars_ago: Array, metre_periods: list[int]) -> int:
    """Return how many of the primer's last bars of events to repeat.

    `bars_ago` is each event's age in bars, 0 for the last bar. `metre_periods` are the bar counts
    at which an alternating metre repeats, longest first; empty for a constant metre.

    The result is the longest of `metre_periods`, or else of `_CYCLE_BAR_COUNTS`, that the events
    reach back to, and in which most bars have an event. Failing that, it is the shortest period, or
    the last bar, or the last two if the last is empty.
    """
    for bar_count in metre_periods or _CYCLE_BAR_COUNTS:
        reaches_back = (bars_ago >= bar_count - 1).any()
        active_fraction = np.isin(np.arange(bar_count), bars_ago).mean()
        if reaches_back and active_fraction > _MIN_ACTIVE_BAR_FRACTION:
            return bar_count
    return min(metre_periods, default=1 if 0 in bars_ago else 2)


def repeat_recent_events(
    events: Array, alignment: GridAlignment, bars: Array, start: int, stop: int
) -> Array:
    """Return copies of the last few bars of `events`, repeated from `start` to `stop`.

    `events` is a record array with an "onset" in the file's quarters; `start` and `stop` are in
    ticks. A copy keeps its position in the bar, and is omitted from a bar that is too short for
    it. The result is empty if the two bars before `start` have no events.
    """
    event_ticks = alignment.to_ticks(events["onset"])
    event_bars = get_bar_numbers(np.floor(event_ticks).astype(np.int64) + _ANTICIPATION_TICKS, bars)
    positions = event_ticks - get_bar_starts(event_bars, bars)
    first_bar, last_bar = get_bar_numbers(np.array([start, stop]), bars).tolist()
    first_bar_start, _ = get_bar_bounds(bars, start)
    is_later_in_bar = positions + _ANTICIPATION_TICKS >= start - first_bar_start
    # Whole bar lengths between each event and `start`; negative for an event at or after it.
    bars_ago = first_bar - event_bars - is_later_in_bar
    if not np.isin((0, 1), bars_ago).any():
        return events[:0]

    cycle_bar_count = _choose_cycle_bar_count(bars_ago, _list_metre_periods(bars, first_bar))
    is_in_cycle = (bars_ago >= 0) & (bars_ago < cycle_bar_count)
    repeat_count = (last_bar - first_bar) // cycle_bar_count + 1
    bar_shifts = np.arange(1, repeat_count + 1) * cycle_bar_count

    copies = np.tile(events[is_in_cycle], repeat_count)
    copy_bars = (event_bars[is_in_cycle] + bar_shifts[:, None]).ravel()
    copy_ticks = get_bar_starts(copy_bars, bars) + np.tile(positions[is_in_cycle], repeat_count)
    limits = np.minimum(get_bar_starts(copy_bars + 1, bars), stop)
    # `to_ticks` left the events' swing in, so it must not be applied again.
    copies["onset"] = alignment._replace(swing=None).to_quarters(copy_ticks)
    return np.asarray(copies[copy_ticks < limits - _ANTICIPATION_TICKS])


def _make_pedal_event(template: Array, onset: float, value: int) -> Array:
    """Return an array of one pedal event, on the track and channel of the event `template`."""
    event = np.array([template], template.dtype)
    event["onset"] = onset
    event["depth"] = value
    return event


def _release_at_boundaries(events: Array, boundaries: Array, is_in_use: bool) -> list[Array]:
    """Return the events that keep one pedal from being held across any of `boundaries`.

    `events` are all of that pedal's events, in order. `boundaries` are the continuation's start,
    its bar lines and its end, in quarters. If `is_in_use`, the pedal is pressed again after each
    release but the last; otherwise it is only released, at the start and the end.
    """
    start = boundaries[0]
    end = boundaries[-1]
    latest_indices = events["onset"].searchsorted(boundaries + PEDAL_LATENESS_QUARTERS) - 1
    added_events = []
    for time, latest_event in zip(boundaries, events[latest_indices], strict=True):
        if latest_event["depth"] < MIN_PEDAL_DOWN_VALUE:
            continue
        is_held_over = latest_event["onset"] < time - _RECENT_PRESS_QUARTERS
        needs_change = is_held_over and (is_in_use or time == start)
        if not needs_change and time != end:
            continue
        added_events.append(_make_pedal_event(latest_event, time, 0))
        if is_in_use and time < end:
            press_time = time + _REPRESS_DELAY_QUARTERS
            added_events.append(_make_pedal_event(latest_event, press_time, latest_event["depth"]))
    return added_events


def extend_sustain_pedal(
    events: Array, alignment: GridAlignment, bars: Array, start: int, stop: int
) -> Array:
    """Return the sustain pedal events to add between ticks `start` and `stop`.

    `events` are the primer's, from `MidiEditor.get_sustain_events`. The pedal of each track and
    channel repeats its recent bars. The harmony is new, so no pedal is held over a bar line.
    """
    first_bar, last_bar = get_bar_numbers(np.array([start, stop - 1]), bars)
    bar_lines = get_bar_starts(np.arange(first_bar + 1, last_bar + 1), bars)
    boundaries = alignment.to_quarters(np.r_[start, bar_lines, stop])

    added_events = [events[:0]]
    destinations = events[["track", "channel"]]
    for destination in np.unique(destinations):
        primer_events = events[destinations == destination]
        repeats = repeat_recent_events(primer_events, alignment, bars, start, stop)
        added_events.append(repeats[repeats["onset"] > primer_events["onset"].max()])
        added_events += _release_at_boundaries(
            np.r_[primer_events, repeats], boundaries, is_in_use=len(repeats) > 0
        )
    return np.concatenate(added_events)
