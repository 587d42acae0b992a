"""The pitches of MEI notes: note names, accidentals, key signatures, tablature and drums.

Attributes that end in ".ges" (gestural) give the performed value where it differs from the written.
"""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from ..values import (
    SEMITONES_PER_OCTAVE,
    STEP_SEMITONES,
    TIME_TOLERANCE,
    compute_natural_pitch,
    infer_drum_pitch,
)
from ..written import ScoreNote
from ..xml_files import Element

_ACCIDENTAL_SEMITONES = {
    "n": 0, "s": 1, "f": -1, "ss": 2, "x": 2, "ff": -2, "xs": 3, "sx": 3, "ts": 3, "tf": -3,
    "ns": 1, "nf": -1,
}  # fmt: skip
_ORDER_OF_SHARPS = [STEP_SEMITONES[step] for step in "fcgdaeb"]
_ORDER_OF_FLATS = _ORDER_OF_SHARPS[::-1]
# The open strings of each `tuning.standard`, from the first course.
_STANDARD_TUNINGS = {
    "guitar.standard": (64, 59, 55, 50, 45, 40),
    "guitar.drop.D": (64, 59, 55, 50, 45, 38),
    "guitar.open.D": (62, 57, 54, 50, 45, 38),
    "guitar.open.G": (62, 59, 55, 50, 43, 38),
    "guitar.open.A": (64, 61, 57, 52, 45, 40),
    "lute.renaissance.6": (67, 62, 57, 53, 48, 43),
    "lute.baroque.d.major": (66, 62, 57, 54, 50, 45, 43, 42, 40, 38, 37, 35, 33),
    "lute.baroque.d.minor": (65, 62, 57, 53, 50, 45, 43, 41, 40, 38, 36, 34, 33),
}


@dataclass(slots=True)
class MeiNote(ScoreNote):
    """A note, with what is needed to infer its pitch. `pitch` is final after `apply_accidentals`.

    Attributes:
        natural_pitch: The written pitch without accidentals, or None if it has no note name.
        alteration: The accidental in semitones, or None if the note does not specify one.
        has_printed_accidental: Whether its accidental is printed, and so applies to later notes.
        has_sounding_octave: Whether it specifies its sounding octave, overriding octave lines.
        is_microtonal: Whether its accidental is a fraction of a semitone.
        is_duplicate: Whether it is silent if another voice of its staff has the same note.
    """

    natural_pitch: int | None = None
    alteration: int | None = None
    has_printed_accidental: bool = False
    has_sounding_octave: bool = False
    is_microtonal: bool = False
    is_duplicate: bool = False


class KeyChange(NamedTuple):
    """A key signature from `time` in a measure: the semitones that it adds to each pitch class."""

    time: float
    alterations: dict[int, int]


def build_key_alterations(sharps: int) -> dict[int, int]:
    """Return the semitones by natural pitch class for `sharps` sharps, or flats if negative."""
    if sharps > 0:
        return dict.fromkeys(_ORDER_OF_SHARPS[:sharps], 1)
    return dict.fromkeys(_ORDER_OF_FLATS[:-sharps], -1)


def convert_accidental(name: str) -> int:
    """Return the semitones of an accidental. A microtonal one counts as its nearest plain sign."""
    return _ACCIDENTAL_SEMITONES.get(name, name.count("s") - name.count("f"))


def parse_tuning(tuning: Element | None, notation_type: str) -> dict[int, int]:
    """Return the pitch of each open course, from 1, for a tablature staff's <tuning>."""
    default_name = "lute.renaissance.6" if "lute" in notation_type else "guitar.standard"
    name = default_name if tuning is None else tuning.get("tuning.standard", default_name)
    open_pitches = dict(enumerate(_STANDARD_TUNINGS.get(name, ()), 1))
    for position, course in enumerate(() if tuning is None else tuning.iter("course"), 1):
        pitch = compute_natural_pitch(course.get("pname", ""), int(course.get("oct", "")))
        pitch += convert_accidental(course.get("accid", "n"))
        open_pitches[int(course.get("n", position))] = pitch
    return open_pitches


def read_pitch(
    element: Element,
    note: MeiNote,
    default_octave: str,
    tuning: dict[int, int],
    is_drum_staff: bool,
) -> bool:
    """Set the pitch fields of `note` from a <note>, and return whether it has a pitch or a drum.

    A MIDI pitch (`pnum`) overrides the note name, and that overrides a tablature position.

    `default_octave` applies if the element has none, and `tuning` has the MIDI pitch of each open
    course (string), from 1. An accidental is recorded, but not yet added to `note.pitch`.
    """
    step = element.get("pname.ges") or element.get("pname") or ""
    sounding_octave = element.get("oct.ges")
    note.has_sounding_octave = sounding_octave is not None
    if midi_pitch := element.get("pnum"):
        note.pitch = int(midi_pitch)
    elif step in STEP_SEMITONES:
        octave = int(sounding_octave or element.get("oct", default_octave))
        note.pitch = note.natural_pitch = compute_natural_pitch(step, octave)
        _read_accidental(element, note)
    elif course := element.get("tab.course") or element.get("tab.string"):
        if int(course) not in tuning:
            return False
        note.pitch = tuning[int(course)] + int(element.get("tab.fret", 0))
    else:
        position = element.get("loc")
        note.pitch = infer_drum_pitch(None if position is None else int(position))
        note.is_drum = True
        return is_drum_staff or position is not None
    return True


def _read_accidental(element: Element, note: MeiNote) -> None:
    """Set the accidental of `note`, from attributes of `element` or of an <accid> within it."""
    accidental = next(element.iter("accid"), element) if len(element) else element
    printed_name = accidental.get("accid")
    sounding_name = element.get("accid.ges") or accidental.get("accid.ges") or printed_name
    if sounding_name:
        note.alteration = convert_accidental(sounding_name)
        note.has_printed_accidental = bool(printed_name)
        note.is_microtonal = sounding_name not in _ACCIDENTAL_SEMITONES


def apply_accidentals(notes: list[MeiNote], key_changes: list[KeyChange] | None) -> None:
    """Add the accidentals to the pitches of one staff's notes in one measure.

    A note that specifies none takes the latest printed accidental in the same octave, or else
    follows `key_changes`, which are sorted and start at time 0. If that is None, it is natural.
    """
    pending_changes = list(reversed(key_changes or []))
    key_alterations: dict[int, int] = {}
    printed_alterations: dict[int, int] = {}  # by natural pitch
    for note in sorted(notes, key=attrgetter("onset")):
        while pending_changes and pending_changes[-1].time <= note.onset + TIME_TOLERANCE:
            key_alterations = pending_changes.pop().alterations
            printed_alterations = {}
        if note.natural_pitch is None:
            continue
        if note.alteration is not None:
            note.pitch += note.alteration
            if note.has_printed_accidental:
                printed_alterations[note.natural_pitch] = note.alteration
        elif key_changes is not None:
            key_alteration = key_alterations.get(note.natural_pitch % SEMITONES_PER_OCTAVE, 0)
            note.pitch += printed_alterations.get(note.natural_pitch, key_alteration)
