"""Determining the order in which a movement's measures are played.

The order comes from an expansion list, which names sections in playing order, or else from signs:
repeat bar lines, numbered endings, and jumps.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ...errors import InputError
from .jumps import JumpTable, starts_new_movement
from .measures import split_at_inner_repeats
from .values import TIME_TOLERANCE
from .written import Measure, Movement, NavigationSign, Sign

MAX_PLAYED_MEASURES = 100_000
TOO_MANY_MEASURES_MESSAGE = f"more than {MAX_PLAYED_MEASURES:,} bars, including repeats"


class PlayedMeasure(NamedTuple):
    """One playing of a measure. `pass_number`, from 1, selects verses and one-time notes."""

    measure: Measure
    pass_number: int


def list_played_measures(movement: Movement) -> tuple[list[Measure], list[PlayedMeasure]]:
    """Return the measures in written order, split at any inner repeat signs, and as played.

    An expansion list takes precedence over signs.

    Raises:
        InputError: If more than `MAX_PLAYED_MEASURES` are played.
    """
    measures = movement.measures
    if movement.expansion is not None:
        played_measures = _number_passes(movement.expansion)
    else:
        measures = [segment for measure in measures for segment in split_at_inner_repeats(measure)]
        played_measures = _SignNavigator(measures).iter_played_measures()
    played_list = list(islice(played_measures, MAX_PLAYED_MEASURES + 1))
    if len(played_list) > MAX_PLAYED_MEASURES:
        raise InputError(TOO_MANY_MEASURES_MESSAGE)
    return measures, played_list


def _number_passes(measures: list[Measure]) -> Iterator[PlayedMeasure]:
    """Yield each of `measures`, which are in playing order, with its repeat pass number.

    That counts the measure's occurrences from 1, or from the lowest number of its ending (volta).
    """
    visit_counts = Counter[Measure]()
    for measure in measures:
        visit_counts[measure] += 1
        first_pass = min(measure.ending_passes, default=1)
        yield PlayedMeasure(measure, first_pass + visit_counts[measure] - 1)


@dataclass(eq=False)
class _Passage:
    """A passage that may be repeated.

    Attributes:
        start: The index of its first measure.
        pass_number: The current pass, from 1.
        repeats_after_jump: Whether it is also repeated in a reprise.
    """

    start: int
    pass_number: int = 1
    repeats_after_jump: bool = False


@dataclass
class _MeasureSigns:
    """The repeat signs of one measure.

    Attributes:
        ending_passes: The passes, from 1, on which its ending is played; empty outside endings.
        passage: The innermost passage that contains it.
        starts_repeat: Whether a repeated passage starts at its left bar line.
        repeat_end: The repeat sign at its right bar line, if there is one.
        ended_passage: The passage that this sign repeats.
        ending_passage: The passage whose pass decides whether its ending is played.
    """

    ending_passes: frozenset[int]
    passage: _Passage
    starts_repeat: bool = False
    repeat_end: NavigationSign | None = None
    ended_passage: _Passage | None = None
    ending_passage: _Passage | None = None


def _collect_repeat_signs(measures: list[Measure]) -> list[_MeasureSigns]:
    """Return the signs of consecutive measures. Either neighbour may encode a shared bar line."""
    signs = [_MeasureSigns(measure.ending_passes, _Passage(0)) for measure in measures]
    for index, measure in enumerate(measures):
        for mark in measure.navigation_signs:
            is_at_start = mark.time <= TIME_TOLERANCE
            following_index = index if is_at_start else index + 1
            if mark.sign is Sign.REPEAT_START and following_index < len(signs):
                signs[following_index].starts_repeat = True
            elif mark.sign is Sign.REPEAT_END and following_index > 0:
                preceding = signs[following_index - 1]
                if (
                    preceding.repeat_end is None
                    or mark.pass_count > preceding.repeat_end.pass_count
                ):
                    preceding.repeat_end = mark
    return signs


def _extend_short_endings(signs: list[_MeasureSigns]) -> None:
    """Extend an ending up to its repeat sign, in place, if a higher-numbered ending follows that.

    The bracket of a long first ending often covers only its first measures.
    """
    for repeat_end in range(len(signs) - 1):
        next_passes = signs[repeat_end + 1].ending_passes
        if not (signs[repeat_end].repeat_end and next_passes):
            continue
        bracket_end = repeat_end
        while bracket_end > 0:
            if signs[bracket_end].ending_passes or signs[bracket_end].starts_repeat:
                break
            bracket_end -= 1
        passes = signs[bracket_end].ending_passes
        if passes and max(passes) < min(next_passes):
            for uncovered_measure in signs[bracket_end + 1 : repeat_end + 1]:
                uncovered_measure.ending_passes = passes


def _continues_endings(previous: _MeasureSigns, current: _MeasureSigns) -> bool:
    """Return whether two consecutive measures are in endings of the same passage."""
    if not (previous.ending_passes and current.ending_passes):
        return False
    return current.ending_passes == previous.ending_passes or 1 not in current.ending_passes


def _assign_passages(measures: list[Measure], signs: list[_MeasureSigns]) -> None:
    """Match repeat signs like nested brackets, and set the passages in `signs`.

    A repeat sign with no opening sign returns to the end of the previous repeated passage, or to
    the start of the movement.

    `signs` has one entry per measure. Each gets its innermost repeated `passage`, the
    `ended_passage` that its closing sign repeats, and the `ending_passage` to which its ending
    (volta) belongs.
    """
    open_passages: list[_Passage] = []
    implicit_passage = _Passage(0)
    ending_passage = None
    endings_start = 0
    for index, current in enumerate(signs):
        if ending_passage and not _continues_endings(signs[index - 1], current):
            ending_passage = None
            implicit_passage = _Passage(index)
        if not current.ending_passes and starts_new_movement(measures, index):
            open_passages = []
            implicit_passage = _Passage(index)
        if current.ending_passes and not ending_passage:
            ending_passage = open_passages.pop() if open_passages else implicit_passage
            endings_start = index
        current.ending_passage = ending_passage
        if current.starts_repeat:
            open_passages.append(_Passage(index))
        current.passage = ending_passage or (open_passages or [implicit_passage])[-1]
        if current.repeat_end is None:
            continue

        next_passes = signs[index + 1].ending_passes if index + 1 < len(signs) else None
        precedes_next_ending = next_passes and next_passes != current.ending_passes
        has_inner_passage = open_passages and open_passages[-1].start >= endings_start
        if ending_passage and (precedes_next_ending or not has_inner_passage):
            current.ended_passage = ending_passage
        else:
            current.ended_passage = open_passages.pop() if open_passages else implicit_passage
            implicit_passage = _Passage(index + 1)
        current.ended_passage.repeats_after_jump |= current.repeat_end.applies_after_jump


class _SignNavigator:
    """Follows repeat bar lines, endings and jumps as a performer would.

    A jump is taken once. During its reprise, repeats are not taken, only final endings are played,
    and exits apply. After the reprise, play continues with whatever follows the jump.
    """

    def __init__(self, measures: list[Measure]) -> None:
        self._measures = measures
        self._signs = _collect_repeat_signs(measures)
        _extend_short_endings(self._signs)
        _assign_passages(measures, self._signs)
        self._jump_table = JumpTable(measures)
        self._visit_counts = [0] * len(measures)
        self._taken_jumps: set[int] = set()  # measure indices
        self._active_jump: int | None = None  # the index of the jump whose reprise this is

    def iter_played_measures(self) -> Iterator[PlayedMeasure]:
        """Yield the measures in playing order, then warn of those not reached. Call it once."""
        index = 0
        while index < len(self._measures):
            if self._has_passed_jump(index):
                self._active_jump = None
            if self._should_skip_measure(index):
                index += 1
                continue
            self._visit_counts[index] += 1
            yield PlayedMeasure(self._measures[index], self._get_pass_number(index))
            index = self._advance_from_measure(index)

        for measure, visit_count in zip(self._measures, self._visit_counts, strict=True):
            if measure.notes and not visit_count:
                measure.warnings.append("never played, because no repeat sign or jump leads there")

    def _has_passed_jump(self, index: int) -> bool:
        """Return whether `index` is beyond the active jump, and beyond any endings around it.

        The active jump is the da capo or dal segno whose repetition is being played, if any.
        """
        if self._active_jump is None or index <= self._active_jump:
            return False
        ending_passage = self._signs[index].ending_passage
        return (
            not ending_passage
            or ending_passage is not self._signs[self._active_jump].ending_passage
        )

    def _takes_repeats(self, passage: _Passage) -> bool:
        """Return whether `passage` repeats now: after a da capo or dal segno, only if so marked."""
        return self._active_jump is None or passage.repeats_after_jump

    def _get_pass_number(self, index: int) -> int:
        """Return the current iteration, from 1, of the repeated passage with measure `index`.

        After a da capo or dal segno that skips its repeat, this is its last pass, but at least 2.
        """
        passage = self._signs[index].passage
        return passage.pass_number if self._takes_repeats(passage) else max(passage.pass_number, 2)

    def _should_skip_measure(self, index: int) -> bool:
        """Return whether measure `index` is in an ending that is not played on this pass."""
        signs = self._signs[index]
        if signs.ending_passage is None:
            return False
        if self._takes_repeats(signs.ending_passage):
            return signs.ending_passage.pass_number not in signs.ending_passes
        return self._is_non_final_ending(index)

    def _is_non_final_ending(self, index: int) -> bool:
        """Return whether the ending at `index` leads back, by a repeat sign or the active jump."""
        passes = self._signs[index].ending_passes
        for end_index in range(index, len(self._signs) - 1):
            next_passes = self._signs[end_index + 1].ending_passes
            if self._signs[end_index].repeat_end:
                return True
            if next_passes != passes:
                return end_index == self._active_jump and bool(next_passes)
        return False

    def _advance_from_measure(self, index: int) -> int:
        """Apply the signs at the end of measure `index`, and return the next measure's index."""
        for take_sign in self._take_exit, self._take_repeat, self._take_jump:
            target = take_sign(index)
            if target is not None:
                return target
        return index + 1

    def _take_exit(self, index: int) -> int | None:
        """Return the next measure index if a "fine" or "to coda" in measure `index` applies now.

        Otherwise return None. Taking one clears `_active_jump`, the da capo or dal segno being
        played. Without a coda, play resumes after that jump, or ends if there was none.
        """
        jump_index = self._active_jump
        for mark, target in self._jump_table.exits.get(index, ()):
            if mark.passes:
                applies = self._visit_counts[index] in mark.passes
            elif jump_index is None:
                applies = False
            else:
                applies = self._jump_table.jumps[jump_index].mark.until in (None, mark.sign)
            if applies:
                self._active_jump = None
                if target is not None:
                    return target
                return len(self._measures) if jump_index is None else max(index, jump_index) + 1
        return None

    def _take_repeat(self, index: int) -> int | None:
        """Return the start of the passage that ends at `index`, if it has a pass left.

        Otherwise return None. Repeating increments the passage's `pass_number`, and resets that of
        each passage nested in it to 1.
        """
        signs = self._signs[index]
        passage = signs.ended_passage
        if passage is None or signs.repeat_end is None or not self._takes_repeats(passage):
            return None
        pass_count = signs.repeat_end.pass_count
        if passage is signs.ending_passage:  # there is then a pass for the next ending
            pass_count = max(pass_count, max(signs.ending_passes) + 1)
        if passage.pass_number >= pass_count:
            return None
        passage.pass_number += 1
        for inner_signs in self._signs[passage.start : index]:
            inner_passage = inner_signs.ended_passage
            if (
                inner_passage
                and inner_passage is not passage
                and inner_passage.start >= passage.start
            ):
                inner_passage.pass_number = 1
        return passage.start

    def _take_jump(self, index: int) -> int | None:
        """Return the target of the da capo or dal segno at `index`, if it applies now.

        Otherwise return None. The jump is recorded as taken and active, and the passages that also
        repeat after a jump restart at pass 1. Both `index` and the target are measure indices.
        """
        jump = self._jump_table.jumps.get(index)
        if jump is None:
            return None
        passes = jump.mark.passes
        applies = self._visit_counts[index] in passes if passes else index not in self._taken_jumps
        if not applies:
            return None
        self._taken_jumps.add(index)
        self._active_jump = index
        for signs in self._signs[jump.target : index + 1]:
            if signs.ended_passage and signs.ended_passage.repeats_after_jump:
                signs.ended_passage.pass_number = 1
        return jump.target
