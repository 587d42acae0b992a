"""Operations on written measures: merging those of several parts, numbering and splitting."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import pairwise, zip_longest

from .values import TIME_TOLERANCE
from .written import Measure, Movement, Sign, WrittenScore

# These apply at the end of the music that precedes them, and the others at the start of what
# follows. A jump always waits for the end of its measure.
_CLOSING_SIGNS = (Sign.REPEAT_END, Sign.FINE, Sign.TO_CODA)
_JUMP_SIGNS = (Sign.DA_CAPO, Sign.DAL_SEGNO)


def merge_parts(parts: list[WrittenScore]) -> WrittenScore:
    """Return the score in which `parts` sound together. It reuses and modifies their measures."""
    if len(parts) == 1:
        return parts[0]
    staves = {}
    for part_index, part in enumerate(parts):
        prefix = f"{part_index}:"
        for staff_number, staff in part.staves.items():
            staves[prefix + staff_number] = staff._replace(part_index=part_index)
        for movement in part.movements:
            for measure in movement.measures:
                _prefix_staff_numbers(measure, prefix)
    simultaneous_movements = zip_longest(
        *(part.movements for part in parts), fillvalue=Movement([])
    )
    return WrittenScore(staves, list(map(_merge_movements, simultaneous_movements)))


def _prefix_staff_numbers(measure: Measure, prefix: str) -> None:
    """Prepend `prefix` to the staff number of each note, dynamic and simile, in place."""
    for note in measure.notes:
        note.staff_number = prefix + note.staff_number
    measure.dynamics = [
        dynamic._replace(staff_number=prefix + dynamic.staff_number) for dynamic in measure.dynamics
    ]
    measure.similes = [
        simile._replace(staff_number=prefix + simile.staff_number) for simile in measure.similes
    ]


def _merge_movements(movements: tuple[Movement, ...]) -> Movement:
    """Merge the parts of one movement into the first of those that have the most measures."""
    longest = max(movements, key=lambda movement: len(movement.measures))
    for movement in movements:
        if movement is not longest and movement.measures:
            targets = _align_measures(movement.measures, longest.measures)
            for measure, target in zip(movement.measures, targets, strict=False):
                _merge_measure(measure, target)
    return longest


def _align_measures(measures: list[Measure], all_measures: list[Measure]) -> list[Measure]:
    """Return the member of `all_measures` with which each of one part's `measures` sounds.

    Measures correspond by position, since parts may number them differently. Only a part that
    omits some is aligned by number, provided that the numbers identify the measures.

    Otherwise, a shorter part adds a warning to the member of `all_measures` at which it ends.
    Alignment by position returns all of `all_measures`.
    """
    if len(measures) == len(all_measures):
        return all_measures
    targets_by_number = {target.number: target for target in all_measures}
    numbers = {measure.number for measure in measures}
    are_unique = len(targets_by_number) == len(all_measures) and len(numbers) == len(measures)
    if are_unique and numbers <= targets_by_number.keys():
        targets = [targets_by_number[measure.number] for measure in measures]
        if all(
            measure.bar_quarters == target.bar_quarters
            for measure, target in zip(measures, targets, strict=True)
        ):
            return targets
    all_measures[len(measures) - 1].warnings.append(
        "a part ends here with fewer bars than the others, and may be misaligned with them"
    )
    return all_measures


def _merge_measure(measure: Measure, target: Measure) -> None:
    """Add the contents of `measure` to `target`, whose own settings take precedence."""
    target.duration = max(target.duration, measure.duration)
    target.time_signature = target.time_signature or measure.time_signature
    target.ending_passes = target.ending_passes or measure.ending_passes
    target.tempos = measure.tempos | target.tempos
    target.key_votes += measure.key_votes
    target.notes += measure.notes
    target.dynamics += measure.dynamics
    target.similes += measure.similes
    target.navigation_signs += measure.navigation_signs
    target.warnings += measure.warnings


def number_measures(measures: list[Measure]) -> None:
    """Number the measures that have no number, in place, as an engraver would count them.

    A pickup precedes bar 1, and a measure that completes a split bar shares that bar's number.
    """
    if not measures:
        return
    first = measures[0]
    if first.number is None:
        second_number = measures[1].number if len(measures) > 1 else None
        is_pickup = len(measures) > 1 and first.duration < first.bar_quarters - TIME_TOLERANCE
        first.number = max(second_number - 1, 0) if second_number else int(not is_pickup)
    for previous, measure in pairwise(measures):
        if measure.number is None:
            joint_duration = previous.duration + measure.duration
            completes_bar = abs(joint_duration - measure.bar_quarters) < TIME_TOLERANCE
            is_continuation = completes_bar and previous.number != 0
            measure.number = (previous.number or 0) + (0 if is_continuation else 1)


def restate_tempos(measures: list[Measure]) -> None:
    """State the current tempo at the start of each measure, so that a jump back restores it."""
    current_tempo = None
    for measure in measures:
        if current_tempo:
            measure.tempos.setdefault(0.0, current_tempo)
        if measure.tempos:
            current_tempo = measure.tempos[max(measure.tempos)]


def split_at_inner_repeats(measure: Measure) -> list[Measure]:
    """Return `measure`, or its segments if it has repeat signs between its bar lines."""
    split_times = {
        mark.time
        for mark in measure.navigation_signs
        if mark.sign in (Sign.REPEAT_START, Sign.REPEAT_END)
        and TIME_TOLERANCE < mark.time < measure.duration - TIME_TOLERANCE
    }
    return split_measure(measure, sorted(split_times))


def split_measure(measure: Measure, split_times: list[float]) -> list[Measure]:
    """Return the segments of `measure` between the sorted `split_times`, in quarters into it.

    Each has the measure's number, and times relative to its own start; the notes are modified in
    place. The measure's similes (signs that repeat earlier music) must repeat whole measures, and
    apply to every segment.
    """
    if not split_times:
        return [measure]
    starts = [0.0, *split_times]
    segments = [
        replace(
            measure, duration=end - start, notes=[], tempos={}, dynamics=[], navigation_signs=[]
        )
        for start, end in pairwise([*starts, measure.duration])
    ]
    for segment in segments:  # `merge_parts` extends these in place
        segment.key_votes = list(measure.key_votes)
        segment.similes = list(measure.similes)
    for segment in segments[1:]:
        segment.warnings = []

    def locate_time(time: float) -> tuple[Measure, float]:
        """Return the segment that contains `time`, and the quarters from that segment's start."""
        index = bisect_right(split_times, time + TIME_TOLERANCE)
        return segments[index], max(time - starts[index], 0.0)

    for note in measure.notes:
        segment, note.onset = locate_time(note.onset)
        segment.notes.append(note)
    for time, tempo in measure.tempos.items():
        segment, segment_time = locate_time(time)
        segment.tempos[segment_time] = tempo
    for dynamic in measure.dynamics:
        segment, segment_time = locate_time(dynamic.time)
        segment.dynamics.append(dynamic._replace(time=segment_time))
    for mark in measure.navigation_signs:
        if mark.sign in _JUMP_SIGNS:
            index = len(split_times)
        elif mark.sign in _CLOSING_SIGNS:
            index = bisect_left(split_times, mark.time - TIME_TOLERANCE)
        else:
            index = bisect_right(split_times, mark.time + TIME_TOLERANCE)
        segments[index].navigation_signs.append(mark._replace(time=mark.time - starts[index]))
    return segments
