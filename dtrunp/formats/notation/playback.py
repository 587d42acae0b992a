"""Converting measures in playing order to sounding notes and syllables, with ties joined."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

from ...music.piece import Syllable
from ..midi.events import CHANNEL_COUNT, GM_DRUM_CHANNEL
from .repeats import PlayedMeasure
from .values import TIME_DECIMALS, TIME_TOLERANCE
from .written import Measure, ScoreNote, Staff

_DEFAULT_VELOCITY = 80  # mezzo-forte
_PITCH_COUNT = 128
_PITCHED_CHANNELS = [
    channel for channel in range(1, CHANNEL_COUNT + 1) if channel != GM_DRUM_CHANNEL
]


class StaffAddress(NamedTuple):
    """The track of a staff's notes, and the channel of its pitched ones. Both count from 1."""

    track: int
    channel: int


@dataclass(slots=True)
class PlayedNote:
    """A sounding note, timed in quarters from the start of the piece. Ties extend `duration`."""

    onset: float
    duration: float
    pitch: int
    velocity: int
    track: int
    channel: int
    is_drum: bool


def assign_staff_addresses(staves: dict[str, Staff]) -> dict[str, StaffAddress]:
    """Return a track and a channel for each staff number.

    Each staff has its own track. If there are more staves than channels, those with the same
    program share a channel; if that is not enough, channels are reused cyclically.
    """
    has_enough_channels = len(staves) <= len(_PITCHED_CHANNELS)
    group_indices: dict[str | int | None, int] = {}
    addresses = {}
    for track, (staff_number, staff) in enumerate(staves.items(), 1):
        group = staff_number if has_enough_channels else staff.program
        group_index = group_indices.setdefault(group, len(group_indices))
        channel = _PITCHED_CHANNELS[group_index % len(_PITCHED_CHANNELS)]
        addresses[staff_number] = StaffAddress(track, channel)
    return addresses


class Performance(NamedTuple):
    """The sounding notes, in no particular order, and the sorted syllables."""

    notes: list[PlayedNote]
    syllables: list[Syllable]


def render_measures(
    staves: dict[str, Staff], played_measures: list[PlayedMeasure], measure_starts: list[float]
) -> Performance:
    """Return what sounds in `played_measures`, which start at `measure_starts` quarters."""
    renderer = _NoteRenderer(staves)
    for (measure, pass_number), start in zip(played_measures, measure_starts, strict=True):
        renderer.render_measure(measure, pass_number, start)
    return Performance(renderer.played_notes, sorted(renderer.syllables.values()))


def _choose_verses(notes: list[ScoreNote], pass_number: int) -> dict[str, int]:
    """Return, by staff number, the last verse up to `pass_number`, or else the first verse."""
    verses_by_staff = defaultdict[str, set[int]](set)
    for note in notes:
        if note.syllables:
            verses_by_staff[note.staff_number].update(note.syllables)
    return {
        staff_number: max((verse for verse in verses if verse <= pass_number), default=min(verses))
        for staff_number, verses in verses_by_staff.items()
    }


class _OpenTie(NamedTuple):
    """A tie that has not ended: the written note on which it starts, and the note that sounds."""

    start_note: ScoreNote
    played_note: PlayedNote

    def compute_gap(self, onset: float) -> float:
        """Return the quarters from the end of the sounding note to `onset`."""
        return onset - self.played_note.onset - self.played_note.duration


class _NoteRenderer:
    """Accumulates notes and syllables, carrying dynamics and open ties from measure to measure.

    Attributes:
        played_notes: The notes so far.
        syllables: By (onset, track), since the voices of a staff often repeat each other's words.
    """

    def __init__(self, staves: dict[str, Staff]) -> None:
        self.played_notes: list[PlayedNote] = []
        self.syllables: dict[tuple[float, int], Syllable] = {}
        self._staves = staves
        self._addresses = assign_staff_addresses(staves)
        self._velocities: dict[str, int] = {}  # by staff number
        self._open_ties: dict[tuple[int, int], list[_OpenTie]] = {}  # by (part index, pitch)

    def render_measure(self, measure: Measure, pass_number: int, start: float) -> None:
        """Add one pass of a measure that starts at `start` quarters."""
        notes = [note for note in measure.notes if not note.passes or pass_number in note.passes]
        # Of simultaneous notes, those that are marked as the end of a tie have first claim to it.
        notes.sort(key=lambda note: (note.onset - note.anticipation, not note.ends_tie))
        verses = _choose_verses(notes, pass_number)
        pending_dynamics = deque(sorted(measure.dynamics))
        for note in notes:
            time = note.onset - note.anticipation
            while pending_dynamics and pending_dynamics[0].time <= time + TIME_TOLERANCE:
                dynamic = pending_dynamics.popleft()
                self._velocities[dynamic.staff_number] = dynamic.velocity
            onset = round(start + time, TIME_DECIMALS)
            if onset < 0:  # a grace note before the start of the piece
                continue
            if not 0 <= note.pitch < _PITCH_COUNT:
                measure.warnings.append("a note outside MIDI's range of pitches is left out")
            elif note.duration <= 0:
                measure.warnings.append("a note without a duration is left out")
            else:
                self._render_note(note, onset, pass_number, measure.duration)
            if note.syllables and (text := note.syllables.get(verses[note.staff_number])):
                track = self._addresses[note.staff_number].track
                self.syllables.setdefault((onset, track), Syllable(onset, text, track))
        for dynamic in pending_dynamics:
            self._velocities[dynamic.staff_number] = dynamic.velocity

    def _render_note(
        self, note: ScoreNote, onset: float, pass_number: int, measure_duration: float
    ) -> None:
        """Extend the played note that is tied to `note`, or else start one at `onset` quarters.

        If `note` starts a tie on `pass_number`, the iteration of its repeat, that tie is added to
        `_open_ties`. `measure_duration` limits the gap that a tie may span.
        """
        tie_key = (self._staves[note.staff_number].part_index, note.pitch)
        open_ties = self._open_ties.setdefault(tie_key, [])
        played_note = _close_tie(open_ties, note, onset, measure_duration) if open_ties else None
        if played_note is None:
            played_note = self._start_note(note, onset)
        else:
            played_note.duration = onset + note.duration - played_note.onset

        is_tied_on_this_pass = not note.tie_passes or pass_number in note.tie_passes
        if note.starts_tie and is_tied_on_this_pass and not note.is_tremolo_stroke:
            open_ties.append(_OpenTie(note, played_note))

    def _start_note(self, note: ScoreNote, onset: float) -> PlayedNote:
        """Append and return a note at `onset` quarters, with its staff's current velocity."""
        track, channel = self._addresses[note.staff_number]
        if note.is_drum:
            channel = GM_DRUM_CHANNEL
        velocity = self._velocities.get(note.staff_number, _DEFAULT_VELOCITY)
        played_note = PlayedNote(
            onset, note.duration, note.pitch, velocity, track, channel, note.is_drum
        )
        self.played_notes.append(played_note)
        return played_note


def _close_tie(
    open_ties: list[_OpenTie], note: ScoreNote, onset: float, measure_duration: float
) -> PlayedNote | None:
    """Remove the tie of the same pitch that ends on `note`, and return its played note, or None.

    A note that is marked as a tie's end may follow a gap shorter than the measure, and prefers a
    tie in its own staff and voice. After a repeat or a jump, a tie leads to a note without that
    mark. So an unmarked note also ends a tie if there is no gap, and if it is in the tie's voice,
    or on its staff at the start of a measure. Ties that can no longer end are also removed.
    """
    open_ties[:] = [tie for tie in open_ties if tie.compute_gap(onset) < measure_duration]
    ranks_by_index = {}
    for index, tie in enumerate(open_ties):
        gap = tie.compute_gap(onset)
        has_gap = gap >= TIME_TOLERANCE
        is_same_staff = tie.start_note.staff_number == note.staff_number
        is_same_voice = is_same_staff and tie.start_note.voice == note.voice
        is_successor = is_same_voice or (is_same_staff and note.onset < TIME_TOLERANCE)
        is_implied_end = is_successor and not has_gap and not note.anticipation
        if gap > -TIME_TOLERANCE and (note.ends_tie or is_implied_end):
            ranks_by_index[index] = (has_gap, not is_same_staff, not is_same_voice, gap)
    if not ranks_by_index:
        return None
    return open_ties.pop(min(ranks_by_index, key=ranks_by_index.__getitem__)).played_note
