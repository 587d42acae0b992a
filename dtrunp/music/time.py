"""Musical time: the grid's resolution, tempos, metres and bars.

A *quarter* is the duration of a quarter note, and is the unit of time in a `Piece`. A *tick* is
1/48 of a quarter, and is the unit in a `Score`. A *bar table* is an array of `BAR_DTYPE`. The
functions that take one treat an empty table, which means an unknown metre, as 4/4.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError

TICKS_PER_QUARTER = 48
TICKS_PER_SIXTEENTH = TICKS_PER_QUARTER // 4
TICKS_PER_FRAME = TICKS_PER_QUARTER // 2  # a benchmark piano roll's frame is played as an eighth
DEFAULT_TEMPO = 500_000  # microseconds per quarter, which is 120 quarters per minute
MICROSECONDS_PER_MINUTE = 60e6
# A tempo change: from `start` (in quarters) on, a quarter lasts `microseconds`.
TEMPO_DTYPE = np.dtype([("start", "<f8"), ("microseconds", "<f8")])
# A metre change: `start` is a bar line, and the bars from there on last `length`. Both are ticks.
BAR_DTYPE = np.dtype([("start", "<i8"), ("length", "<i8")])

_SIXTY_FOURTHS_PER_QUARTER = 16


class Metre(NamedTuple):
    """A time signature, which holds until the next.

    Attributes:
        start: The time at which it takes effect, in quarters.
        beats: The numerator: 6 in 6/8.
        unit: The denominator: 8 in 6/8.
    """

    start: float
    beats: int
    unit: int

    @property
    def bar_quarters(self) -> float:
        """The duration of one bar, in quarters."""
        return 4 * self.beats / self.unit

    @property
    def signature(self) -> tuple[int, int]:
        """The pair (`beats`, `unit`)."""
        return self.beats, self.unit


COMMON_TIME = Metre(0.0, 4, 4)


def parse_metre(text: str) -> Metre:
    """Return the metre that `text`, such as "3/4", names. It starts at time 0."""
    match = re.fullmatch(r"\s*([1-9][0-9]?)\s*/\s*(1|2|4|8|16|32)\s*", text)
    if not match:
        raise InputError(f"invalid `metre` {text!r}: a metre looks like 3/4 or 6/8")
    return Metre(0.0, int(match[1]), int(match[2]))


def build_opening_metres(text: str | None, pickup: float = 0) -> tuple[Metre, ...]:
    """Return `Piece.metres` for the metre `text` (None: unknown) after `pickup` quarters.

    As in MIDI files, a pickup is a first bar in a metre of its own.
    """
    if text is None:
        if pickup:
            raise InputError(f"`pickup` needs a `metre` (got pickup={pickup})")
        return ()
    metre = parse_metre(text)._replace(start=float(pickup))
    if not pickup:
        return (metre,)
    check_pickup(pickup, metre)
    return build_pickup_metre(pickup), metre


def check_pickup(pickup: float, metre: Metre | None) -> None:
    """Raise `InputError` unless a first bar can last `pickup` quarters before any `metre`."""
    bar_quarters = metre.bar_quarters if metre else math.inf
    is_whole_sixty_fourths = float(pickup * _SIXTY_FOURTHS_PER_QUARTER).is_integer()
    if not (0 <= pickup < bar_quarters and is_whole_sixty_fourths):
        bar_length = f" ({bar_quarters:g} quarters)" if metre else ""
        raise InputError(
            f"`pickup` must be a multiple of 1/{_SIXTY_FOURTHS_PER_QUARTER} quarter, at least 0 "
            f"and less than a bar{bar_length}, not {pickup}"
        )


def build_pickup_metre(pickup: float) -> Metre:
    """Return the metre of a first bar that lasts `pickup` quarters, rounded up to 64th notes."""
    quarters = math.ceil(pickup * _SIXTY_FOURTHS_PER_QUARTER) / _SIXTY_FOURTHS_PER_QUARTER
    numerator, denominator = quarters.as_integer_ratio()
    return Metre(0.0, numerator, 4 * denominator)


def integrate_rate(starts: Array, rates: Array, positions: Array) -> Array:
    """Return the integral of a piecewise-constant rate from `starts[0]` to each of `positions`.

    The rate is `rates[i]` from `starts[i]` on, and `starts` is sorted.
    """
    integral_at_starts = np.r_[0.0, np.cumsum(np.diff(starts) * rates[:-1])]
    segment = np.searchsorted(starts, positions, side="right") - 1
    return np.asarray(integral_at_starts[segment] + (positions - starts[segment]) * rates[segment])


def merge_split_bars(metres: tuple[Metre, ...]) -> tuple[Metre, ...]:
    """Remove the metre changes that only split one bar in two, as a mid-bar repeat sign does."""
    merged = list(metres[:1])
    index = 1
    while index < len(metres):
        change_count = _count_split_bar_changes(merged[-1], metres[index : index + 3])
        if change_count:
            index += change_count
        else:
            merged.append(metres[index])
            index += 1
    return tuple(merged)


def _count_split_bar_changes(current: Metre, changes: Sequence[Metre]) -> int:
    """Return how many of `changes`, from the first, split one bar of `current` and then resume it.

    Equal halves take two changes (4/4, then 2/4 for two bars, 4/4), and unequal ones take three
    (4/4, then 3/4, 1/4, 4/4). The result is 0 if `changes` does not start with a split bar.
    """
    if len(changes) < 2:
        return 0
    first = changes[0]
    first_span = changes[1].start - first.start
    if first_span == 2 * first.bar_quarters:
        change_count = 2
    elif first_span == first.bar_quarters and len(changes) >= 3:
        change_count = 3
    else:
        return 0
    resumed = changes[change_count - 1]
    fills_one_bar = resumed.start - first.start == current.bar_quarters
    return change_count if fills_one_bar and resumed.signature == current.signature else 0


def build_bar_table(metres: tuple[Metre, ...], pickup: float = 0.0) -> Array:
    """Return the bar table (`Score.bars`) for `metres`.

    If `pickup` is not 0, the first metre is the pickup's and gets no row: the pickup counts as the
    end of a full bar that starts before the piece.
    """
    full_bar_metres = metres[1:] if pickup else metres
    rows = [
        (round(metre.start * TICKS_PER_QUARTER), round(metre.bar_quarters * TICKS_PER_QUARTER))
        for metre in full_bar_metres
    ]
    return np.array(rows, BAR_DTYPE)


def _replace_unknown_metre(bars: Array) -> Array:
    return bars if len(bars) else build_bar_table((COMMON_TIME,))


def get_last_bar_duration(bars: Array) -> int:
    """Return the duration, in ticks, of a bar in the bar table's last metre."""
    return int(_replace_unknown_metre(bars)["length"][-1])


def get_bar_bounds(bars: Array, tick: int) -> tuple[int, int]:
    """Return the start and end ticks of the bar that contains `tick`.

    A metre change in mid-bar ends that bar early.
    """
    bars = _replace_unknown_metre(bars)
    metre_index = bars["start"][1:].searchsorted(tick, "right")
    metre_start, bar_duration = bars[metre_index].tolist()
    bar_start = tick - (tick - metre_start) % bar_duration
    later_metre_starts = bars["start"][bars["start"] > tick]
    return bar_start, int(later_metre_starts.min(initial=bar_start + bar_duration))


def _count_preceding_bars(bars: Array) -> Array:
    """Return the number of bars before each row of a bar table. An incomplete bar counts as one."""
    bar_counts = -(-np.diff(bars["start"]) // bars["length"][:-1])  # division, rounded up
    return np.asarray(np.r_[0, np.cumsum(bar_counts)])


def get_bar_numbers(ticks: Array, bars: Array) -> Array:
    """Return the number of the bar that contains each tick. Bars count from 1; a pickup is 0."""
    bars = _replace_unknown_metre(bars)
    metre_index = np.maximum(np.searchsorted(bars["start"], ticks, "right") - 1, 0)
    index_in_metre = (ticks - bars["start"][metre_index]) // bars["length"][metre_index]
    return np.asarray(1 + _count_preceding_bars(bars)[metre_index] + index_in_metre)


def get_bar_starts(bar_numbers: Array, bars: Array) -> Array:
    """Return the first tick of each numbered bar. A pickup's bar, number 0, starts before 0."""
    bars = _replace_unknown_metre(bars)
    preceding_counts = _count_preceding_bars(bars)
    metre_index = np.maximum(np.searchsorted(preceding_counts, bar_numbers - 1, "right") - 1, 0)
    index_in_metre = bar_numbers - 1 - preceding_counts[metre_index]
    return np.asarray(bars["start"][metre_index] + index_in_metre * bars["length"][metre_index])
