"""Finding the passages that `fill` regenerates, from bar numbers.

In a score the numbers are the printed ones. A repeated bar is generated once, and its new notes
are played on every pass, as if the score had been edited.
"""

from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..music.piece import PrintedBar
from ..music.time import get_bar_numbers, get_bar_starts
from ..progress import NoticeLog
from .input_file import InputFile

CONTEXT_BAR_COUNT = 4  # on each side of a gap; these bars are the reference


class Gap(NamedTuple):
    """Consecutive bars to replace, and the context bars around them, as half-open tick ranges."""

    start: int
    stop: int
    context_start: int
    context_stop: int
    bars_to_end: int  # the number of the piece's bars after the gap

    def is_inside(self, onsets: Array) -> Array:
        """Return the mask of the `onsets` in the gap."""
        return (onsets >= self.start) & (onsets < self.stop)

    def is_near(self, onsets: Array) -> Array:
        """Return the mask of the `onsets` in the gap or in its context bars."""
        return (onsets >= self.context_start) & (onsets < self.context_stop)


class Occurrence(NamedTuple):
    """A gap that receives the generated notes of a passage, moved later by `shift` ticks."""

    gap: Gap
    shift: int


class Passage(NamedTuple):
    """A gap to generate notes for, and all the gaps that play some of them, itself included."""

    gap: Gap
    occurrences: list[Occurrence]


def locate_passages(input_file: InputFile, bars: list[int], log: NoticeLog) -> list[Passage]:
    """Return the passages for `bars`: one bar number, or the first and the last.

    Raises `InputError` if they are not in order, or are outside the piece.
    """
    if len(bars) not in (1, 2) or bars[0] > bars[-1]:
        raise InputError(
            "`bars` must be one bar, or the first and the last, such as 9-10 "
            f"(got {'-'.join(map(str, bars))})"
        )
    if input_file.piece.printed_bars:
        measure_indices = _select_measures(input_file, bars, log)
        return _locate_printed_passages(input_file, measure_indices, log)

    first_note_bar, final_bar = _get_bar_range(input_file)
    opening_bar = min(first_note_bar, 1)  # 0 if there is a pickup
    if bars[0] < opening_bar or bars[-1] > final_bar:
        raise _make_range_error(input_file, bars, opening_bar, final_bar)
    bounds = get_bar_starts(np.array([bars[0], bars[-1] + 1]), input_file.piece.bars)
    gap = _create_gap(input_file, *bounds.clip(0).tolist())
    return [Passage(gap, [Occurrence(gap, 0)])]


def _make_range_error(input_file: InputFile, bars: list[int], first: int, last: int) -> InputError:
    """Return the error for requested `bars` outside the piece's bar numbers, `first` to `last`."""
    return InputError(
        f"`bars` lie outside {input_file.path}, which has bars {first} to {last} "
        f"(got {'-'.join(map(str, bars))})"
    )


def _get_bar_range(input_file: InputFile) -> list[int]:
    """Return the numbers, as played, of the first and the last bar in which a note sounds."""
    alignment = input_file.alignment
    last_sounding_tick = (alignment.onset + alignment.duration).max() - 1
    ticks = np.array([alignment.onset[0], max(last_sounding_tick, alignment.onset[-1])])
    return list(get_bar_numbers(ticks, input_file.piece.bars).tolist())


def _create_gap(input_file: InputFile, start: int, stop: int) -> Gap:
    """Return the gap from tick `start` to `stop`, with `CONTEXT_BAR_COUNT` bars on each side."""
    bar_table = input_file.piece.bars
    first_bar, last_bar = get_bar_numbers(np.array([start, stop - 1]), bar_table).tolist()
    context_bars = np.array([first_bar - CONTEXT_BAR_COUNT, last_bar + 1 + CONTEXT_BAR_COUNT])
    context_start, context_stop = get_bar_starts(context_bars, bar_table).clip(0).tolist()
    _, final_bar = _get_bar_range(input_file)
    return Gap(start, stop, context_start, context_stop, bars_to_end=final_bar - last_bar)


def _select_measures(input_file: InputFile, bars: list[int], log: NoticeLog) -> set[int]:
    """Return the indices of the measures whose printed numbers are in the range `bars`.

    Where the numbering restarts, the first section that has the whole range is used.
    """
    measures = sorted({(bar.measure_index, bar.number) for bar in input_file.piece.printed_bars})
    numbers = np.array([number for _, number in measures])
    section_starts = np.flatnonzero(np.diff(numbers) < 0) + 1
    selections = []
    for section in np.split(np.array(measures), section_starts):
        indices, section_numbers = section.T
        is_selected = (section_numbers >= bars[0]) & (section_numbers <= bars[-1])
        has_range = section_numbers[0] <= bars[0] and bars[-1] <= section_numbers[-1]
        if has_range and is_selected.any():
            selections.append(set(indices[is_selected].tolist()))
    if not selections:
        raise _make_range_error(input_file, bars, numbers.min(), numbers.max())
    if len(selections) > 1:
        log(
            f"{len(selections)} sections of {input_file.path} have these bar numbers; "
            "only the first is filled"
        )
    return selections[0]


def _split_into_runs(bars: list[PrintedBar]) -> list[list[PrintedBar]]:
    """Split `bars`, which are in playing order, into lists of bars that are played consecutively.

    A new list starts after a gap in time, and where a repeat jumps back in the score.
    """
    runs = [bars[:1]]
    for previous, bar in pairwise(bars):
        if bar.start == previous.end and bar.measure_index > previous.measure_index:
            runs[-1].append(bar)
        else:
            runs.append([bar])
    return runs


def _locate_printed_passages(
    input_file: InputFile, measure_indices: set[int], log: NoticeLog
) -> list[Passage]:
    """Group the score's measures at `measure_indices` into passages, each to be generated once.

    Repeats can play a measure several times. The longest run of consecutively played measures
    becomes a passage, and every pass through any of them becomes one of its occurrences, with its
    offset in ticks from that run. This is repeated for the remaining measures.
    """
    to_tick = input_file.alignment.snap_to_tick

    def create_gap(bars: list[PrintedBar]) -> Gap:
        return _create_gap(input_file, to_tick(bars[0].start), to_tick(bars[-1].end))

    played_bars = [
        bar for bar in input_file.piece.printed_bars if bar.measure_index in measure_indices
    ]
    if len(played_bars) > len(measure_indices):
        log("`bars` are the printed numbers; a repeated bar gets the same new notes on every pass")

    passages = []
    while played_bars:
        source_bars = max(_split_into_runs(played_bars), key=len)
        source_starts = {bar.measure_index: to_tick(bar.start) for bar in source_bars}
        shifted_bars = [
            (to_tick(bar.start) - source_starts[bar.measure_index], bar)
            for bar in played_bars
            if bar.measure_index in source_starts
        ]
        occurrences = [
            Occurrence(create_gap(run), shift)
            for shift, group in groupby(shifted_bars, key=lambda item: item[0])
            for run in _split_into_runs([bar for _, bar in group])
        ]
        passages.append(Passage(create_gap(source_bars), occurrences))
        played_bars = [bar for bar in played_bars if bar.measure_index not in source_starts]
    return passages
