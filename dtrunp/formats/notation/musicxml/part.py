"""Reading the measures of one MusicXML part.

Times follow <duration>, <backup> and <forward>, and not the printed note values.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..shorthand import expand_tremolo, schedule_grace_chords
from ..values import (
    MICROTONE_WARNING,
    SEMITONES_PER_OCTAVE,
    TIME_DECIMALS,
    apply_dots,
    parse_leading_integer,
    parse_number,
    parse_passes,
    report_invalid_values,
)
from ..written import (
    DEFAULT_TIME_SIGNATURE,
    END_OF_MEASURE,
    KeyVote,
    Measure,
    ScoreNote,
    Simile,
    TimeSignature,
)
from ..xml_files import Element, extract_text
from .directions import read_bar_line, read_direction, read_dynamics, read_sound
from .notes import FIRST_STAFF, FIRST_VOICE, NOTE_TYPE_QUARTERS, NoteElement, Tremolo, read_number

_MAX_STAVES_PER_PART = 64
_UNPLAYED_STAFF_TYPES = ("ossia", "cue", "alternate")


@dataclass
class _StaffState:
    """The current settings of one staff.

    Attributes:
        transposition: Semitones from written to sounding pitch.
        doubling: Semitones from each note to the one that doubles it at the octave, or 0.
        sharps: The written key signature, negative for flats, or None.
        mode: The key's mode, or None.
        is_played: False for an ossia, a staff of cues, or tablature that duplicates a staff.
        unslashed_voices: None outside slash notation; within it, the voices that still sound.
        simile: The beat or measure repeat sign in effect, with its start in the current measure.
    """

    transposition: int = 0
    doubling: int = 0
    sharps: int | None = None
    mode: str | None = None
    is_played: bool = True
    unslashed_voices: set[str] | None = None
    simile: Simile | None = None


class _TremoloStart(NamedTuple):
    """The first of two alternating chords."""

    notes: list[ScoreNote]
    onset: float
    stroke_count: int


class PartReader:
    """Reads the measures of one part in order, tracking the state that carries between them."""

    def __init__(self, drum_pitches: dict[str | None, int]) -> None:
        """`drum_pitches` has the MIDI pitch of each unpitched instrument, by instrument id."""
        self._drum_pitches = drum_pitches
        self._divisions = 1.0  # <duration> units per quarter
        self._time_signature: TimeSignature | None = None
        self._staves = {FIRST_STAFF: _StaffState()}
        self._ending_passes = frozenset[int]()  # of an ending that has not stopped
        self._measure = Measure()
        self._cursor = 0.0  # the time at which the next note starts
        self._voice_staves: dict[str, str] = {}  # the staff on which each voice last started
        self._grace_chords: list[list[ScoreNote]] = []  # awaiting their main note
        self._tremolo_start: _TremoloStart | None = None

    def list_staff_numbers(self) -> list[str]:
        """Return the staves that have occurred, from the top down."""
        return sorted(self._staves, key=lambda number: (len(number), number))

    def read_measure(self, content: Element, label: str) -> Measure:
        """Return the measure whose notes and marks are the children of `content`.

        A `label` that is not a number, such as "X1", excludes the measure from the count.
        """
        previous_measure = self._measure
        number = parse_leading_integer(label)
        if number is None and label:
            number = previous_measure.number
        measure = self._measure = Measure(number=number, ending_passes=self._ending_passes)
        self._move_cursor(0.0)
        self._voice_staves = {}
        if content.findtext("note/voice") == FIRST_VOICE and content.find("backup") is not None:
            self._voice_staves[FIRST_VOICE] = FIRST_STAFF  # even if it starts on a lower one
        with report_invalid_values(f"bar {label or '?'}"):
            for event in _list_events(content):
                if isinstance(event, list):
                    self._read_chord(event)
                else:
                    self._read_mark(event, previous_measure)
        self._finish_measure()
        return measure

    def _read_mark(self, element: Element, previous_measure: Measure) -> None:
        """Apply a child of a measure that is not a note.

        `previous_measure` is used only to number an ending (volta) that has no number.
        """
        tag = element.tag
        if tag in ("backup", "forward"):
            duration = read_number(element, "duration") / self._divisions
            self._flush_pending_notes()
            self._move_cursor(self._cursor + (duration if tag == "forward" else -duration))
        elif tag == "attributes":
            self._apply_attributes(element)
        elif tag == "direction":
            offset = read_number(element, "offset") / self._divisions
            read_direction(element, max(self._cursor + offset, 0.0), self._measure)
        elif tag == "sound":
            read_sound(element, self._cursor, self._measure)
        elif tag == "barline":
            read_bar_line(element, self._cursor, self._measure)
            for ending in element.iterfind("ending"):
                self._apply_ending(ending, previous_measure)

    def _move_cursor(self, time: float) -> None:
        """Set the next onset to `time` quarters into the measure, and extend the measure to it.

        Moving back clears `_voice_staves`, so that each voice may restart on any staff.
        """
        if time < self._cursor:
            self._voice_staves = {}
        self._cursor = max(round(time, TIME_DECIMALS), 0.0)
        self._measure.duration = max(self._measure.duration, self._cursor)

    def _finish_measure(self) -> None:
        """Add the pending notes, time signature, staff keys and active similes to the measure.

        A simile (beat or measure repeat sign) continues from the start of the next measure.
        """
        self._flush_pending_notes()
        measure = self._measure
        measure.time_signature = self._time_signature
        for staff in self._staves.values():
            if staff.sharps is not None:
                vote = KeyVote.from_signature(staff.sharps, staff.mode, staff.transposition)
                measure.key_votes.append(vote)
            if staff.simile:
                measure.similes.append(staff.simile)
                staff.simile = staff.simile._replace(start=0.0)

    def _apply_ending(self, ending: Element, previous_measure: Measure) -> None:
        """Start or stop an ending. One without a number is for the pass after its predecessor's."""
        if ending.get("type") != "start":
            self._ending_passes = frozenset()
            return
        next_pass = max(previous_measure.ending_passes, default=0) + 1
        passes = parse_passes(ending.get("number", "")) or parse_passes(extract_text(ending))
        self._ending_passes = self._measure.ending_passes = passes or frozenset([next_pass])

    def _get_staff(self, staff_number: str) -> _StaffState:
        """Return a staff's state. A staff that was not declared starts with that of the first."""
        if staff_number not in self._staves:
            first = self._staves[FIRST_STAFF]
            self._staves[staff_number] = replace(first, is_played=True, simile=None)
        return self._staves[staff_number]

    def _select_staves(self, setting: Element) -> dict[str, _StaffState]:
        """Return the staff that a setting's `number` names, or else all staves, by number."""
        number = setting.get("number")
        return {number: self._get_staff(number)} if number else self._staves

    def _apply_attributes(self, attributes: Element) -> None:
        """Update the time unit, time signature and staff settings from an <attributes> element."""
        self._divisions = read_number(attributes, "divisions", self._divisions)
        if self._divisions <= 0:
            raise ValueError(f"<divisions> is {self._divisions:g}")
        staff_count = min(round(read_number(attributes, "staves")), _MAX_STAVES_PER_PART)
        for number in range(1, staff_count + 1):
            self._get_staff(str(number))

        for setting in attributes:
            if setting.tag == "time":
                self._time_signature = _parse_time_signature(setting)
            elif setting.tag == "key":
                fifths = setting.findtext("fifths")
                for staff in self._select_staves(setting).values():
                    staff.sharps = round(parse_number(fifths, "<fifths>")) if fifths else None
                    staff.mode = extract_text(setting.find("mode"))
            elif setting.tag == "transpose":
                self._apply_transposition(setting)
            elif setting.tag == "staff-details" and setting.find("staff-type") is not None:
                staff = self._get_staff(setting.get("number", FIRST_STAFF))
                staff.is_played = setting.findtext("staff-type") not in _UNPLAYED_STAFF_TYPES
            elif setting.tag == "measure-style":
                for staff_number, staff in self._select_staves(setting).items():
                    self._apply_measure_style(setting, staff_number, staff)
        self._detect_duplicate_tablature(attributes)

    def _apply_transposition(self, transpose: Element) -> None:
        """Set the written-to-sounding semitones and octave doubling of a <transpose>'s staves."""
        octaves = read_number(transpose, "octave-change")
        semitones = read_number(transpose, "chromatic") + SEMITONES_PER_OCTAVE * octaves
        doubling = 0
        for double in transpose.iterfind("double"):
            doubling = SEMITONES_PER_OCTAVE * (1 if double.get("above") == "yes" else -1)
        for staff in self._select_staves(transpose).values():
            staff.transposition = round(semitones)
            staff.doubling = doubling

    def _detect_duplicate_tablature(self, attributes: Element) -> None:
        """Silence a tablature staff if the part also has a normal one."""
        clef_signs = {
            clef.get("number", FIRST_STAFF): clef.findtext("sign")
            for clef in attributes.iter("clef")
        }
        tablature_staves = [staff for staff, sign in clef_signs.items() if sign == "TAB"]
        if 0 < len(tablature_staves) < len(clef_signs):
            self._get_staff(tablature_staves[0]).is_played = False

    def _apply_measure_style(self, style: Element, staff_number: str, staff: _StaffState) -> None:
        """Start or stop slash notation, or the repetition of a beat or of measures."""
        for element in style.iterchildren("slash", "measure-repeat", "beat-repeat"):
            is_start = element.get("type") == "start"
            if element.tag == "slash":
                voices = {extract_text(voice) for voice in element.iterfind("except-voice")}
                staff.unslashed_voices = voices if is_start else None
                continue

            if staff.simile and self._cursor > staff.simile.start:
                self._measure.similes.append(staff.simile._replace(end=self._cursor))
            staff.simile = None
            if is_start and element.tag == "measure-repeat":
                count = parse_number(extract_text(element) or "1", "<measure-repeat>", minimum=1)
                staff.simile = Simile(staff_number, None, round(count))
            elif is_start:
                period = self._compute_beat_repeat_period(element)
                staff.simile = Simile(staff_number, None, 0, self._cursor, END_OF_MEASURE, period)

    def _compute_beat_repeat_period(self, beat_repeat: Element) -> float:
        """Return the quarters of the value that a <beat-repeat> names, or else of a beat."""
        undotted_quarters = NOTE_TYPE_QUARTERS.get(extract_text(beat_repeat.find("slash-type")))
        if undotted_quarters is None:
            return (self._time_signature or DEFAULT_TIME_SIGNATURE).beat_quarters
        return apply_dots(undotted_quarters, len(beat_repeat.findall("slash-dot")))

    def _read_chord(self, elements: list[NoteElement]) -> None:
        """Add the notes of a chord, note or rest, and advance by its first element's duration."""
        first = elements[0]
        onset = self._cursor
        duration = first.read_duration(self._divisions)
        self._voice_staves.setdefault(first.voice, first.staff_number)
        notes = [
            note for element in elements for note in self._make_notes(element, first, duration)
        ]
        if first.has_child("grace"):
            self._grace_chords.append(notes)
            return

        self._flush_grace_chords()
        self._move_cursor(onset + duration)
        tremolo = next(filter(None, (element.read_tremolo(duration) for element in elements)), None)
        self._add_timed_notes(notes, onset, tremolo)

    def _make_notes(
        self, element: NoteElement, chord_start: NoteElement, chord_duration: float
    ) -> list[ScoreNote]:
        """Return the note for `element` and any that doubles it, or none if it is silent.

        `chord_start` is the chord's first element, which gives the voice; `chord_duration`, in
        quarters, applies if `element` has none. Attached dynamics are added to the measure.
        """
        staff_number = self._voice_staves[chord_start.voice]
        self._get_staff(staff_number)
        for dynamics in element.iter_dynamics():
            read_dynamics(dynamics, self._cursor, staff_number, self._measure)
        staff = self._get_staff(element.staff_number)
        unslashed_voices = staff.unslashed_voices
        is_slashed = unslashed_voices is not None and element.voice not in unslashed_voices
        if element.is_silent or is_slashed or not staff.is_played:
            return []

        duration = chord_duration
        if element is not chord_start:
            duration = element.read_duration(self._divisions) or chord_duration
        written_pitch = element.read_written_pitch()
        if written_pitch is None:
            pitch = element.read_drum_pitch(self._drum_pitches)
        else:
            pitch = round(written_pitch) + staff.transposition
            if written_pitch % 1:
                self._measure.warnings.append(MICROTONE_WARNING)
        is_drum = written_pitch is None
        note = ScoreNote(self._cursor, duration, pitch, staff_number, chord_start.voice, is_drum)
        element.copy_details(note)
        if staff.doubling and not is_drum:
            return [note, replace(note, pitch=pitch + staff.doubling)]
        return [note]

    def _add_timed_notes(
        self, notes: list[ScoreNote], onset: float, tremolo: Tremolo | None
    ) -> None:
        """Add a chord that lasts from `onset` to the cursor, as strokes if it has a tremolo.

        The first chord of an alternating tremolo is kept in `_tremolo_start` until the second
        arrives.
        """
        start = self._tremolo_start
        if start and tremolo and tremolo.kind == "stop":
            self._tremolo_start = None
            chords = [start.notes, notes]
            duration = self._cursor - start.onset
            self._measure.notes += expand_tremolo(chords, start.onset, duration, start.stroke_count)
            return
        self._flush_pending_notes()
        if tremolo and tremolo.kind == "start":
            self._tremolo_start = _TremoloStart(notes, onset, tremolo.stroke_count)
        elif tremolo and tremolo.kind == "single":
            duration = self._cursor - onset
            self._measure.notes += expand_tremolo([notes], onset, duration, tremolo.stroke_count)
        else:
            self._measure.notes += notes

    def _flush_grace_chords(self) -> None:
        """Move the pending grace chords to the measure, timed to end at the cursor."""
        schedule_grace_chords(self._grace_chords, self._cursor)
        for chord in self._grace_chords:
            self._measure.notes += chord
        self._grace_chords = []

    def _flush_pending_notes(self) -> None:
        """Add any grace notes, and any first half of a tremolo whose second half is missing."""
        self._flush_grace_chords()
        if self._tremolo_start:
            self._measure.notes += self._tremolo_start.notes
            self._measure.warnings.append("a tremolo without its second note is played as written")
            self._tremolo_start = None


def _list_events(content: Element) -> list[Element | list[NoteElement]]:
    """Return a measure's children, with the notes of each chord gathered into one list."""
    events: list[Element | list[NoteElement]] = []
    chord: list[NoteElement] = []
    for element in content:
        if element.tag != "note":
            events.append(element)
            continue
        note = NoteElement(element)
        if not (chord and note.has_child("chord")):
            chord = []
            events.append(chord)
        chord.append(note)
    return events


def _parse_time_signature(time: Element) -> TimeSignature | None:
    """Return the sum of a signature's terms, as 7/8 for 3/8 + 2/4, or None if it has none."""
    terms = [
        TimeSignature(sum(map(int, re.findall(r"\d+", beats.text or ""))), int(unit.text or 0))
        for beats, unit in zip(time.iterfind("beats"), time.iterfind("beat-type"), strict=False)
    ]
    terms = [term for term in terms if term.beats > 0 and term.unit > 0]
    if not terms:
        return None
    unit = max(term.unit for term in terms)
    return TimeSignature(round(sum(term.beats * unit / term.unit for term in terms)), unit)
