"""The properties of one MusicXML <note>."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..shorthand import count_tremolo_strokes
from ..values import (
    STEP_SEMITONES,
    apply_dots,
    compute_natural_pitch,
    infer_drum_pitch,
    parse_number,
    parse_passes,
)
from ..written import ScoreNote
from ..xml_files import Element, extract_text

FIRST_STAFF = "1"
FIRST_VOICE = "1"

_NOTE_TYPES = (
    "maxima", "long", "breve", "whole", "half", "quarter", "eighth", "16th", "32nd", "64th",
    "128th", "256th", "512th", "1024th",
)  # fmt: skip
NOTE_TYPE_QUARTERS = {note_type: 32 / 2**index for index, note_type in enumerate(_NOTE_TYPES)}
_STEPS = list(STEP_SEMITONES)
_BOTTOM_LINE_STEP_COUNT = 4 * len(_STEPS) + _STEPS.index("e")  # percussion is read as if in G clef
_VERSE_NUMBER = re.compile(r"(\d{1,3})\D*$")  # as in "2" or "part1verse2"
_MAX_TREMOLO_SLASHES = 8


class Tremolo(NamedTuple):
    """A tremolo mark. `kind` is "single", or "start" or "stop" for one of two alternating notes."""

    kind: str
    stroke_count: int


def read_number(element: Element, child_tag: str, default: float = 0) -> float:
    """Return the finite number in a child element, or `default` if it is absent or empty."""
    text = element.findtext(child_tag)
    return parse_number(text, f"<{child_tag}>") if text else default


class NoteElement:
    """A <note>, whose children are indexed once because searching them dominates reading time.

    Attributes:
        staff_number: The staff on which it is drawn.
        voice: Its voice's name.
    """

    def __init__(self, element: Element) -> None:
        self._element = element
        self._children = {child.tag: child for child in element}
        self.staff_number = self._get_text("staff") or FIRST_STAFF
        self.voice = self._get_text("voice") or FIRST_VOICE

    def has_child(self, tag: str) -> bool:
        return tag in self._children

    def _get_text(self, tag: str) -> str:
        child = self._children.get(tag)
        return "" if child is None else (child.text or "").strip()

    @property
    def is_silent(self) -> bool:
        """Whether it is a rest, a cue, a slash that only marks a beat, or played at no volume."""
        if "rest" in self._children or "cue" in self._children:
            return True
        dynamics = self._element.get("dynamics")
        if dynamics and parse_number(dynamics, "dynamics") == 0:
            return True
        is_assigned_drum = "unpitched" in self._children and "instrument" in self._children
        return self._get_text("notehead") == "slash" and not is_assigned_drum

    def read_duration(self, divisions: float) -> float:
        """Return its quarters: 0 for a grace note, and the written value without a <duration>.

        `divisions` is the number of <duration> units per quarter.
        """
        if "grace" in self._children:
            return 0.0
        if text := self._get_text("duration"):
            return parse_number(text, "<duration>", minimum=0) / divisions
        undotted_quarters = NOTE_TYPE_QUARTERS.get(self._get_text("type"), 0.0)
        normal_count = read_number(self._element, "time-modification/normal-notes", 1)
        actual_count = read_number(self._element, "time-modification/actual-notes", 1)
        return apply_dots(undotted_quarters, self._count_dots()) * normal_count / actual_count

    def _count_dots(self) -> int:
        return len(self._element.findall("dot"))

    def read_written_pitch(self) -> float | None:
        """Return its MIDI pitch before transposition, fractional for a microtone, or None."""
        pitch = self._children.get("pitch")
        if pitch is None:
            return None
        texts = {child.tag: child.text or "" for child in pitch}
        octave = round(parse_number(texts.get("octave", ""), "<octave>"))
        alteration = parse_number(texts.get("alter") or "0", "<alter>")
        return compute_natural_pitch(texts.get("step", "").strip().lower(), octave) + alteration

    def read_drum_pitch(self, drum_pitches: dict[str | None, int]) -> int:
        """Return the MIDI pitch of this unpitched note; `drum_pitches` is by instrument id.

        It is that of the note's instrument, or of the part's only one if the note names none, or
        else the conventional drum for its staff position.
        """
        instrument = self._children.get("instrument")
        if instrument is None and len(drum_pitches) == 1:
            return next(iter(drum_pitches.values()))
        if instrument is not None and instrument.get("id") in drum_pitches:
            return drum_pitches[instrument.get("id")]
        step = self._element.findtext("unpitched/display-step", "").strip().lower()
        if step not in _STEPS:
            return infer_drum_pitch(None)
        octave = round(read_number(self._element, "unpitched/display-octave", 4))
        return infer_drum_pitch(octave * len(_STEPS) + _STEPS.index(step) - _BOTTOM_LINE_STEP_COUNT)

    def read_tremolo(self, duration: float) -> Tremolo | None:
        """Return its measured tremolo, if it has one. `duration` stands in for a missing <type>."""
        notations = self._children.get("notations")
        tremolo = None if notations is None else next(self._element.iter("tremolo"), None)
        if tremolo is None or tremolo.get("type") == "unmeasured" or not duration:
            return None
        kind = tremolo.get("type", "single")
        slash_count = round(parse_number(tremolo.text or "0", "<tremolo>", minimum=0))
        written_duration = duration if kind == "single" else 2 * duration
        undotted_quarters = NOTE_TYPE_QUARTERS.get(self._get_text("type"))
        stroke_count = count_tremolo_strokes(
            undotted_quarters or written_duration,
            self._count_dots() if undotted_quarters else 0,
            min(slash_count, _MAX_TREMOLO_SLASHES),
        )
        return Tremolo(kind, stroke_count)

    def iter_dynamics(self) -> Iterable[Element]:
        """Return the <dynamics> elements that are attached to it."""
        return self._element.iter("dynamics") if "notations" in self._children else ()

    def copy_details(self, note: ScoreNote) -> None:
        """Set the ties, passes and syllables of `note` from this element.

        Passes are the iterations of a repeat, from 1, on which the note or its tie is played.
        """
        if passes := self._element.get("time-only"):
            note.passes = parse_passes(passes)
        if "tie" in self._children or "notations" in self._children:
            for tie in self._element.iter("tie", "tied"):
                tie_type = tie.get("type")
                note.starts_tie |= tie_type in ("start", "continue")
                note.ends_tie |= tie_type in ("stop", "continue")
                if tie_type == "start" and (passes := tie.get("time-only")):
                    note.tie_passes = parse_passes(passes)
        if "lyric" in self._children:
            note.syllables = self._read_syllables()

    def _read_syllables(self) -> dict[int, str]:
        """Return the text of each <lyric> by verse, with a trailing space if it ends a word."""
        syllables: dict[int, str] = {}
        for position, lyric in enumerate(self._element.iterchildren("lyric"), 1):
            # Several texts are syllables that are elided on one note.
            text = " ".join(filter(None, map(extract_text, lyric.iterchildren("text"))))
            if not text:
                continue
            positions_in_word = [extract_text(child) for child in lyric.iterchildren("syllabic")]
            if positions_in_word[-1:] not in (["begin"], ["middle"]):
                text += " "
            match = _VERSE_NUMBER.search(lyric.get("number", ""))
            default_verse = int(match[1]) if match else position
            for verse in parse_passes(lyric.get("time-only", "")) or [default_verse]:
                syllables.setdefault(verse, text)
        return syllables
