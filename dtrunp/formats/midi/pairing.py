"""Matching the note-ons and note-offs of one pitch on one channel."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, repeat

# These are plain tuples for speed: there is one per event, and one per note.
KeyEvent = tuple[int, int]  # (tick, velocity); velocity 0 is a note-off
PairedNote = tuple[int, int | None, int, bool]  # (start_tick, end_tick, velocity, has_note_off)


def pair_key_events(
    key_events: list[KeyEvent], all_notes_off_ticks: list[int]
) -> Iterable[PairedNote]:
    """Return one note for each note-on in `key_events`, which are in file order.

    `all_notes_off_ticks` holds the sorted times at which the channel is silenced. A note's
    `end_tick` is None if it has no note-off and nothing else ends it.
    """
    ticks, velocities = zip(*key_events, strict=True)
    is_strictly_alternating = (
        len(key_events) % 2 == 0 and all(velocities[::2]) and not any(velocities[1::2])
    )
    if is_strictly_alternating:
        return zip(ticks[::2], ticks[1::2], velocities[::2], repeat(True))
    return _pair_irregular_events(key_events, all_notes_off_ticks)


def _pair_irregular_events(
    key_events: list[KeyEvent], all_notes_off_ticks: list[int]
) -> Iterator[PairedNote]:
    """Pair events that include overlapping notes, or missing or unmatched note-offs.

    A note-off ends the oldest sounding note. With that rule alone, one missing note-off would
    lengthen every later note of the pitch. So when the remaining note-offs cannot account for a
    sounding note, that note ends at the next note-on or all-notes-off, whichever is earlier.
    """
    sounding_counts = _count_sounding_notes(key_events)
    min_future_counts = list(accumulate(reversed(sounding_counts), min))[::-1]
    sounding: deque[KeyEvent] = deque()
    unmatched_note_off_tick = -1

    def end_oldest_note(next_note_on_tick: int | None) -> PairedNote:
        """Remove and return the oldest sounding note, which has no later note-off."""
        start_tick, velocity = sounding.popleft()
        if start_tick == unmatched_note_off_tick:
            # A zero-length note whose note-off was written before its note-on.
            return start_tick, start_tick, velocity, True
        next_index = bisect_right(all_notes_off_ticks, start_tick)
        end_candidates = all_notes_off_ticks[next_index : next_index + 1]
        if next_note_on_tick is not None:
            end_candidates.append(next_note_on_tick)
        return start_tick, min(end_candidates, default=None), velocity, False

    for index, (tick, velocity) in enumerate(key_events):
        if velocity:
            count_never_falls_lower = min_future_counts[index] == sounding_counts[index]
            if sounding and count_never_falls_lower:
                yield end_oldest_note(tick)
            sounding.append((tick, velocity))
        elif sounding:
            start_tick, note_on_velocity = sounding.popleft()
            yield start_tick, tick, note_on_velocity, True
        else:
            unmatched_note_off_tick = tick
    while sounding:
        yield end_oldest_note(None)


def _count_sounding_notes(key_events: list[KeyEvent]) -> list[int]:
    """Return the number of note-ons awaiting a note-off before each event, and after the last."""
    count = 0
    counts = [count]
    for _, velocity in key_events:
        if velocity:
            count += 1
        elif count:
            count -= 1
        counts.append(count)
    return counts
