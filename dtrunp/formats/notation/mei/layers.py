"""Reading the events of an MEI layer: one voice on one staff in one measure."""

from typing import NamedTuple

from lxml import etree

from ..shorthand import count_tremolo_strokes, expand_tremolo, schedule_grace_chords
from ..values import parse_leading_integer, parse_number
from ..written import NavigationSign, Sign, Simile, TimeSignature
from ..xml_files import ID_ATTRIBUTE, Element, extract_text
from .definitions import StaffSettings, get_transposition
from .elements import (
    DISTANCE_ATTRIBUTE,
    DUPLICATE_ATTRIBUTE,
    DURATION_ATTRIBUTE,
    ONSET_ATTRIBUTE,
    compute_note_duration,
    compute_tuplet_ratio,
    count_bars,
)
from .pitches import MeiNote, read_pitch

_SOUNDING_TAGS = ("note", "chord", "tabGrp")
_TIMED_TAGS = (*_SOUNDING_TAGS, "rest", "space")
_SIMILE_TAGS = ("mRpt", "mRpt2", "multiRpt", "halfmRpt", "beatRpt")
_SIGNS_BY_BAR_LINE_FORM = {
    "rptstart": (Sign.REPEAT_START,),
    "rptend": (Sign.REPEAT_END,),
    "rptboth": (Sign.REPEAT_END, Sign.REPEAT_START),
}


def parse_bar_line(form: str | None, time: float) -> list[NavigationSign]:
    """Return the repeat signs of a bar line at `time`.

    `form` is MEI's bar line type, such as "rptend". `time` is in quarters into the measure.
    """
    return [NavigationSign(sign, time) for sign in _SIGNS_BY_BAR_LINE_FORM.get(form or "", ())]


class TupletSpan(NamedTuple):
    """A <tupletSpan>: the factor by which it scales durations, and the id of its last event."""

    ratio: float
    end_id: str


class LayerContext(NamedTuple):
    """What a layer's events depend on.

    Attributes:
        staff_number: The `n` attribute of the enclosing staff.
        staff: That staff's settings.
        is_only_layer: Whether the staff has no other layer, so that a simile repeats all voices.
        time_signature: Determines the durations of multi-measure rests and similes.
        tuplet_spans: The measure's tuplet spans, by the id of their first event.
    """

    staff_number: str
    staff: StaffSettings
    is_only_layer: bool
    time_signature: TimeSignature
    tuplet_spans: dict[str, TupletSpan]


class LocatedEvent(NamedTuple):
    """The time of a note, chord or rest, and the notes that it sounds."""

    time: float
    notes: list[MeiNote]


class LayerReader:
    """Converts the events of one layer to timed notes. The constructor reads the layer.

    Attributes:
        notes: The notes, without accidentals added to their pitches.
        events_by_id: The elements to which control events may refer.
        similes: The signs for repeated beats and measures.
        navigation_signs: The repeat signs of bar lines within the layer.
        key_signatures: The time and element of each <keySig>.
        warnings: What could not be followed.
        time: The layer's duration.
        flexible_space_count: The number of spaces that have no duration of their own.
    """

    def __init__(self, layer: Element, context: LayerContext, space_quarters: float = 0.0) -> None:
        """Read a <layer>, in which each space without a duration lasts `space_quarters`."""
        self.notes: list[MeiNote] = []
        self.events_by_id: dict[str, LocatedEvent] = {}
        self.similes: list[Simile] = []
        self.navigation_signs: list[NavigationSign] = []
        self.key_signatures: list[tuple[float, Element]] = []
        self.warnings: list[str] = []
        self.time = 0.0
        self.flexible_space_count = 0
        self._context = context
        self._space_quarters = space_quarters
        self._voice = layer.get("n", "1")
        self._defaults = context.staff.defaults | context.staff.layer_defaults.get(self._voice, {})
        self._transposition = get_transposition(self._defaults)
        # Without a declared default, an omitted value is that of the previous event.
        self._previous_note_value = "4"
        self._previous_octave = "4"
        self._active_tuplet_span: TupletSpan | None = None
        self._pending_grace_chords: list[list[MeiNote]] = []  # awaiting their main note

        self._read_events(layer, tuplet_ratio=1.0, is_in_grace_group=False)
        self._flush_grace_notes()
        if self._active_tuplet_span:
            self.warnings.append("a tuplet that does not end in its bar and voice is ended there")

    def _read_events(self, parent: Element, tuplet_ratio: float, is_in_grace_group: bool) -> None:
        """Read the children of `parent`, recursing into containers such as beams and tuplets.

        `tuplet_ratio` is the product of the ratios of all enclosing <tuplet> elements.
        """
        for event in parent:
            tag = event.tag
            self.time = float(event.get(ONSET_ATTRIBUTE, self.time))
            if tag in _SOUNDING_TAGS and (is_in_grace_group or event.get("grace")):
                self._pending_grace_chords.append(self._make_notes(event, duration=0))
            elif tag in _TIMED_TAGS:
                self._flush_grace_notes()
                duration = self._consume_duration(event, tuplet_ratio)
                self.notes += self._make_notes(event, duration)
                self.time += duration
            elif tag in ("bTrem", "fTrem") and event.find(".//*[@grace]") is None:
                self._flush_grace_notes()
                self._add_tremolo(event, tuplet_ratio)
            elif tag == "multiRest":
                self.time += self._context.time_signature.bar_quarters * count_bars(event)
            elif tag in _SIMILE_TAGS:
                self._add_simile(event)
            elif tag == "barLine":
                self.navigation_signs += parse_bar_line(event.get("form"), self.time)
            elif tag == "keySig":
                self.key_signatures.append((self.time, event))
            elif tag == "tuplet":
                child_ratio = tuplet_ratio * self._compute_group_ratio(event)
                self._read_events(event, child_ratio, is_in_grace_group)
            elif len(event):
                self._read_events(event, tuplet_ratio, is_in_grace_group or tag == "graceGrp")

    def _compute_group_ratio(self, tuplet: Element) -> float:
        """Return a <tuplet>'s ratio. Its total duration, if given, stands in for `numbase`."""
        total_value = tuplet.get("dur")
        if total_value and not tuplet.get("numbase"):
            events = [event for event in tuplet.iter(*_TIMED_TAGS) if _is_timed_event(event)]
            written_total = sum(map(_get_written_duration, events))
            if written_total:
                return compute_note_duration(total_value, tuplet.get("dots")) / written_total
        if not tuplet.get("num"):
            self.warnings.append("a tuplet without a number is played as plain notes")
        return compute_tuplet_ratio(tuplet)

    def _consume_duration(self, event: Element, tuplet_ratio: float) -> float:
        """Return an event's duration in quarters, given the ratio of its enclosing <tuplet>s.

        Call it once per event, in order: it updates the active tuplet span, the previous note
        value, and the count of spaces that have no duration.
        """
        tuplet_ratio *= self._consume_tuplet_span(event)
        if annotated_duration := event.get(DURATION_ATTRIBUTE):
            return float(annotated_duration)
        if event.tag == "chord" and not event.get("dur"):
            event = next(event.iter("note"), event)
        note_value = event.get("dur.ges") or event.get("dur")
        dots = event.get("dots.ges", event.get("dots"))
        if not note_value:
            if event.tag == "space" and "dur.default" not in self._defaults:
                self.flexible_space_count += 1
                return self._space_quarters
            note_value = self._defaults.get("dur.default", self._previous_note_value)
            tuplet_ratio *= self._compute_default_ratio()
        self._previous_note_value = note_value

        tuplet_ratio *= compute_tuplet_ratio(event)
        if event.get("tuplet") and tuplet_ratio == 1:
            self.warnings.append("a tuplet without a number is played as plain notes")
        return compute_note_duration(note_value, dots) * tuplet_ratio

    def _compute_default_ratio(self) -> float:
        """Return the tuplet ratio that accompanies the default duration."""
        attributes = {
            name: value
            for name in ("num", "numbase")
            if (value := self._defaults.get(f"{name}.default"))
        }
        return compute_tuplet_ratio(etree.Element("tuplet", attributes)) if attributes else 1.0

    def _consume_tuplet_span(self, event: Element) -> float:
        """Return the duration factor of the <tupletSpan> over `event`, or 1 if there is none.

        `_active_tuplet_span` is set at a span's first event and cleared at its last. A span may
        refer to `event` by the id of one of its notes.
        """
        spans = self._context.tuplet_spans
        if not spans:
            return 1.0
        event_ids = [element.get(ID_ATTRIBUTE, "") for element in event.iter("note", event.tag)]
        span = next((spans[key] for key in event_ids if key in spans), self._active_tuplet_span)
        self._active_tuplet_span = None if span is None or span.end_id in event_ids else span
        return span.ratio if span else 1.0

    def _make_notes(self, event: Element, duration: float) -> list[MeiNote]:
        """Return the sounding notes of an event at the current time, and record its location.

        A chord's note that has its own written value scales `duration`, so tuplets still apply.
        """
        notes = []
        for element in event.iter("note"):
            note = self._make_note(element, duration)
            if note is None:
                continue
            if annotated_duration := element.get(DURATION_ATTRIBUTE):
                note.duration = float(annotated_duration)
            elif element is not event and element.get("dur"):
                chord_duration = _get_written_duration(event)
                note.duration *= _get_written_duration(element) / chord_duration
            self.events_by_id[element.get(ID_ATTRIBUTE, "")] = LocatedEvent(self.time, [note])
            notes.append(note)
        self.events_by_id[event.get(ID_ATTRIBUTE, "")] = LocatedEvent(self.time, notes)
        if notes and (len(event) or event.get("syl")):
            notes[0].syllables = _read_syllables(event) or None
        return notes

    def _make_note(self, element: Element, duration: float) -> MeiNote | None:
        """Return the note for a <note>, or None if it is a slash, is muted or has no pitch.

        It starts at the current time, lasts `duration` quarters, and is transposed to sounding
        pitch but without its accidental. Its octave is stored for later notes that omit theirs.
        """
        if element.get("vel") == "0" or element.get("head.shape") == "slash":
            return None
        staff = self._context.staff
        note = MeiNote(self.time, duration, 0, self._context.staff_number, self._voice)
        default_octave = self._defaults.get("oct.default", self._previous_octave)
        if not read_pitch(element, note, default_octave, staff.tuning, staff.is_drum_staff):
            self.warnings.append("a note without a pitch is left out")
            return None
        self._previous_octave = element.get("oct", default_octave)
        if not note.is_drum:
            note.pitch += self._transposition
        note.is_duplicate = bool(element.get(DUPLICATE_ATTRIBUTE) or element.get("sameas"))
        return note

    def _flush_grace_notes(self) -> None:
        """Add the pending grace notes so that they end at the current time and delay nothing."""
        if self._pending_grace_chords:
            schedule_grace_chords(self._pending_grace_chords, self.time)
            for chord in self._pending_grace_chords:
                self.notes += chord
            self._pending_grace_chords = []

    def _add_tremolo(self, tremolo: Element, tuplet_ratio: float) -> None:
        """Add each stroke of a tremolo: one chord repeated (bTrem), or two alternating (fTrem)."""
        events = [event for event in tremolo.iter("chord", "note") if _is_timed_event(event)]
        if not events:
            return
        # Each of two alternating chords is written with the duration of the whole tremolo.
        duration, *_ = [self._consume_duration(event, tuplet_ratio) for event in events]
        self.time = float(events[0].get(ONSET_ATTRIBUTE, self.time))
        chords = [self._make_notes(event, duration) for event in events]
        stroke_count = _count_strokes(tremolo, events[0], self._previous_note_value)
        self.notes += expand_tremolo(chords, self.time, duration, stroke_count)
        self.time += duration

    def _add_simile(self, sign: Element) -> None:
        """Add a sign that repeats measures, a half measure (halfmRpt) or beats (beatRpt).

        It is appended to `similes` without copying any notes, and `time` advances past it.
        """
        signature = self._context.time_signature
        voice = None if self._context.is_only_layer else self._voice
        simile = Simile(self._context.staff_number, voice)
        if sign.tag == "mRpt":
            duration = signature.bar_quarters
            simile = simile._replace(measure_count=int(sign.get(DISTANCE_ATTRIBUTE, 1)))
        elif sign.tag in ("mRpt2", "multiRpt"):
            duration = signature.bar_quarters * count_bars(sign)
            simile = simile._replace(measure_count=count_bars(sign))
        else:
            if sign.tag == "halfmRpt":
                duration = signature.bar_quarters / 2
            elif beat_count := sign.get("beatdef"):
                duration = parse_number(beat_count, "beatdef", minimum=0) * 4 / signature.unit
            else:
                duration = signature.beat_quarters
            simile = simile._replace(start=self.time, end=self.time + duration, period=duration)
        self.similes.append(simile)
        self.time += duration


def _is_timed_event(event: Element) -> bool:
    """Return whether a note, chord or rest takes time: it is no grace note, nor part of a chord."""
    return not event.get("grace") and next(event.iterancestors("chord", "tabGrp"), None) is None


def _get_written_duration(event: Element) -> float:
    """Return the duration, ignoring tuplets, of `event` or its first note that has one; else 0."""
    for element in event.iter(event.tag, "note"):
        if note_value := element.get("dur"):
            return compute_note_duration(note_value, element.get("dots"))
    return 0.0


def _count_strokes(tremolo: Element, event: Element, default_note_value: str) -> int:
    """Return the number of strokes in `tremolo`, from `unitdur` or else its slashes or beams.

    `event` is its first note or chord, and `default_note_value` applies if that has no `dur`.
    """
    undotted_quarters = compute_note_duration(event.get("dur", default_note_value))
    dot_count = int(event.get("dots", 0))
    if stroke_value := tremolo.get("unitdur"):
        written_quarters = compute_note_duration(
            event.get("dur", default_note_value), str(dot_count)
        )
        return round(written_quarters / compute_note_duration(stroke_value))
    # `stem.mod` is "1slash" to "6slash", or else "none", "sprech" or "z", which have none.
    first_character = (tremolo.get("beams") or event.get("stem.mod") or "0")[0]
    if first_character not in "123456":
        return 1
    return count_tremolo_strokes(undotted_quarters, dot_count, int(first_character))


def _read_syllables(event: Element) -> dict[int, str]:
    """Return the syllables of a note or chord by verse, with a space after the end of a word."""
    syllables: dict[int, str] = {}
    if text := event.get("syl"):
        syllables[1] = text.removesuffix("-") if text.endswith("-") else f"{text} "
    for syllable in event.iter("syl"):
        if text := extract_text(syllable):
            verse = next(syllable.iterancestors("verse"), syllable)
            number = parse_leading_integer(verse.get("n", "")) or 1
            continues_word = syllable.get("wordpos") in ("i", "m") or syllable.get("con") == "d"
            syllables[number] = syllables.get(number, "") + text + ("" if continues_word else " ")
    return syllables
