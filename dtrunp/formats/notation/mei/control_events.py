"""Applying MEI control events, which attach to notes or beats.

These are tempos, dynamics, navigation signs, octave lines and ties.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..jumps import parse_navigation_words
from ..values import DYNAMIC_VELOCITIES, parse_number, report_invalid_values
from ..written import DEFAULT_TIME_SIGNATURE, Dynamic, NavigationSign, Sign
from ..xml_files import Element, extract_text
from .elements import compute_note_duration, describe_measure, get_referenced_id
from .measures import ScoreContents
from .pitches import MeiNote

_OCTAVE_LINE_SEMITONES = {"8": 12, "15": 24, "22": 36}  # by the `dis` attribute
_SIGNS_BY_FUNCTION = {
    "segno": Sign.SEGNO,
    "coda": Sign.CODA,
    "daCapo": Sign.DA_CAPO,
    "dalSegno": Sign.DAL_SEGNO,
    "fine": Sign.FINE,
}
_TIMESTAMP_TOLERANCE = 0.02  # quarters; a triplet's beat is often written as 1.33


_EventHandler = Callable[[Element, ScoreContents, int], None]


class _ScorePosition(NamedTuple):
    """A measure's index in written order, and quarters from its start. Compares in time order."""

    measure_index: int
    time: float


class _Anchor(NamedTuple):
    """The attributes that locate one end of a control event: by element, or else by beat."""

    reference_attribute: str
    timestamp_attribute: str


_START = _Anchor("startid", "tstamp")
_END = _Anchor("endid", "tstamp2")


def apply_control_events(contents: ScoreContents, applies_octave_lines: bool) -> None:
    """Apply the control events of a score to its measures and notes, in place.

    These are tempos, dynamics, navigation signs and ties, and with `applies_octave_lines` also
    octave lines such as 8va.
    """
    # Ties come last, because the end of a tie takes the final pitch of its start.
    steps: list[tuple[_EventHandler, list[str]]] = [
        (_apply_mark, ["tempo", "dynam", "dir", "repeatMark", "cpMark"])
    ]
    if applies_octave_lines:
        steps.append((_apply_octave_line, ["octave"]))
    steps.append((_apply_tie, ["tie"]))
    for apply_event, tags in steps:
        for index, element in enumerate(contents.elements):
            for event in element.iter(*tags):
                with report_invalid_values(describe_measure(element, index)):
                    apply_event(event, contents, index)


def _apply_mark(event: Element, contents: ScoreContents, index: int) -> None:
    """Add a tempo, dynamic or navigation sign to measure `index`."""
    measure = contents.measures[index]
    position = _locate_event(event, _START, contents, index)
    time = min(max(position.time, 0.0), measure.duration)
    text = extract_text(event)
    if event.tag == "cpMark":
        measure.warnings.append("a sign to copy another passage or part is not followed")
    elif event.tag == "dynam":
        if text in DYNAMIC_VELOCITIES:
            for staff_number in event.get("staff", "").split():
                measure.dynamics.append(Dynamic(time, staff_number, DYNAMIC_VELOCITIES[text]))
    else:
        navigation_signs = parse_navigation_words(text, time) if text else []
        sign = _SIGNS_BY_FUNCTION.get(event.get("func", "")) if event.tag == "repeatMark" else None
        # MEI has no function for "to coda", so only the words tell that from the coda itself.
        if sign and not any(mark.sign is Sign.TO_CODA for mark in navigation_signs):
            navigation_signs.append(NavigationSign(sign, time))
        measure.navigation_signs += navigation_signs
    if event.tag == "tempo":
        measure.add_tempo(time, _parse_tempo(event))


def _parse_tempo(event: Element) -> float:
    """Return the quarters per minute of a <tempo>, or 0 if it gives no number."""
    beat_quarters = compute_note_duration(event.get("mm.unit", "4"), event.get("mm.dots"))
    tempo = parse_number(event.get("midi.bpm", "0"), "midi.bpm")
    return tempo or parse_number(event.get("mm", "0"), "mm") * beat_quarters


def _apply_octave_line(line: Element, contents: ScoreContents, first_index: int) -> None:
    """Transpose or double the notes under an <octave>, unless they give a sounding octave.

    `line` is in the measure at `first_index`. Doubling ("coll'ottava") applies to every note.
    """
    if not (line.get("endid") or line.get("tstamp2")):
        contents.measures[first_index].warnings.append("an octave line without an end is ignored")
        return
    start = _locate_event(line, _START, contents, first_index)
    end = _locate_event(line, _END, contents, first_index)
    semitones = _OCTAVE_LINE_SEMITONES.get(line.get("dis", ""), 0)
    if line.get("dis.place") == "below":
        semitones = -semitones
    for index in range(first_index, min(end.measure_index + 1, len(contents.measures))):
        first_time = start.time if index == start.measure_index else 0.0
        last_time = end.time if index == end.measure_index else contents.measures[index].duration
        for note in _select_notes(line, contents.notes[index], first_time, last_time):
            if line.get("coll"):
                doubling_note = replace(note, pitch=note.pitch + semitones, syllables=None)
                contents.measures[index].notes.append(doubling_note)
            elif not (note.has_sounding_octave or note.is_drum):
                note.pitch += semitones


def _apply_tie(tie: Element, contents: ScoreContents, index: int) -> None:
    """Mark the notes of equal pitch at the two ends of a <tie>, which may be notes or chords.

    `tie` is in measure `index`, which gets a warning if it cannot be applied. An end note with the
    start's written pitch and no printed accidental takes the start's sounding pitch.
    """
    start_notes = _find_notes(tie, _START, contents, index)
    end_notes = _find_notes(tie, _END, contents, index)
    is_tied = False
    for start_note in start_notes:
        for end_note in end_notes:
            # After a bar line, a tied note keeps its accidental without restating it.
            is_same_line = end_note.natural_pitch == start_note.natural_pitch is not None
            if is_same_line and not end_note.has_printed_accidental:
                end_note.pitch = start_note.pitch
            if end_note.pitch == start_note.pitch and end_note is not start_note:
                start_note.starts_tie = end_note.ends_tie = is_tied = True
    if is_tied:
        return
    # A tie across a repeat sign or into an ending names a note at only one end.
    if tie.get("startid") and start_notes and not (tie.get("endid") and end_notes):
        for note in start_notes:
            note.starts_tie = True
    elif tie.get("endid") and end_notes and not (tie.get("startid") and start_notes):
        for note in end_notes:
            note.ends_tie = True
    else:
        contents.measures[index].warnings.append("a tie that joins no equal pitches is ignored")


def _find_notes(
    event: Element, anchor: _Anchor, contents: ScoreContents, index: int
) -> list[MeiNote]:
    """Return the notes at one end of a control event that is in measure `index`.

    `anchor` names that end's id and timestamp attributes. The id takes precedence; a timestamp
    selects no grace notes.
    """
    target_id = get_referenced_id(event, anchor.reference_attribute)
    if target_id and target_id in contents.events_by_id:
        _, located_event = contents.events_by_id[target_id]
        return located_event.notes
    if not event.get(anchor.timestamp_attribute):
        return []
    measure_index, time = _locate_event(event, anchor, contents, index)
    if measure_index >= len(contents.notes):
        return []
    notes = _select_notes(event, contents.notes[measure_index], time, time)
    return [note for note in notes if not note.anticipation]


def _select_notes(
    event: Element, notes: list[MeiNote], first_time: float, last_time: float
) -> list[MeiNote]:
    """Return the notes in a closed range of onsets, on the staves and layers that `event` names."""
    staff_numbers = event.get("staff", "").split()
    voices = event.get("layer", "").split()
    return [
        note
        for note in notes
        if first_time - _TIMESTAMP_TOLERANCE <= note.onset <= last_time + _TIMESTAMP_TOLERANCE
        and (not staff_numbers or note.staff_number in staff_numbers)
        and (not voices or note.voice in voices)
    ]


def _locate_event(
    event: Element, anchor: _Anchor, contents: ScoreContents, index: int
) -> _ScorePosition:
    """Return the position of one end of a control event that is in measure `index`.

    This is the onset of the element that it names. Otherwise it comes from its timestamp, a beat
    counted from 1 with an optional measure offset: "2m+3" is beat 3, two measures later.
    """
    target_id = get_referenced_id(event, anchor.reference_attribute)
    if target_id and target_id in contents.events_by_id:
        target_index, located_event = contents.events_by_id[target_id]
        return _ScorePosition(target_index, located_event.time)
    timestamp = event.get(anchor.timestamp_attribute, "1").replace(" ", "")
    measure_offset, _, beat = timestamp.rpartition("m+")
    target_index = index + abs(int(measure_offset or 0))
    measure = contents.measures[min(target_index, len(contents.measures) - 1)]
    unit = (measure.time_signature or DEFAULT_TIME_SIGNATURE).unit
    beat_number = parse_number(beat, anchor.timestamp_attribute)
    return _ScorePosition(target_index, (beat_number - 1) * 4 / unit)
