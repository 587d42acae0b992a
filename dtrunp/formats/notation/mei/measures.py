"""Reading the measures of an MEI score, in written order."""

from dataclasses import dataclass, field

from ..values import (
    MICROTONE_WARNING,
    TIME_DECIMALS,
    parse_leading_integer,
    parse_number,
    parse_passes,
    report_invalid_values,
)
from ..written import DEFAULT_TIME_SIGNATURE, END_OF_MEASURE, Measure
from ..xml_files import Element
from .definitions import ScoreDefinitions
from .elements import (
    DURATION_ATTRIBUTE,
    compute_tuplet_ratio,
    describe_measure,
    get_referenced_id,
    list_referenced_ids,
    list_warnings,
)
from .layers import LayerContext, LayerReader, LocatedEvent, TupletSpan, parse_bar_line
from .pitches import KeyChange, MeiNote, apply_accidentals


@dataclass
class ScoreContents:
    """The measures of a <score>, before control events are applied.

    Attributes:
        elements: The <measure> elements.
        measures: The measure for each element.
        notes: For each measure, its notes as `MeiNote`.
        events_by_id: The measure index and location of each note, chord and rest.
    """

    elements: list[Element] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)
    notes: list[list[MeiNote]] = field(default_factory=list)
    events_by_id: dict[str, tuple[int, LocatedEvent]] = field(default_factory=dict)


class MeasureReader:
    """Traverses the scores of one part in order. `definitions` carry over between movements."""

    def __init__(self, infer_accidentals: bool) -> None:
        """With `infer_accidentals`, notes follow earlier accidentals and the key signature."""
        self.definitions = ScoreDefinitions()
        self._infer_accidentals = infer_accidentals
        self._contents = ScoreContents()
        self._next_measure = Measure()  # collects what definitions say before the measure is read

    def read_score(self, score: Element) -> ScoreContents:
        """Return the contents of a <score>."""
        self._contents = ScoreContents()
        self._read_children(score, ending_passes=frozenset())
        return self._contents

    def _read_children(self, parent: Element, ending_passes: frozenset[int]) -> None:
        """Read the definitions and measures at any depth under `parent`.

        `ending_passes` has the repeat passes, from 1, of the enclosing <ending>, or is empty.
        """
        for element in parent:
            if element.tag == "measure":
                measure = self._next_measure
                self._next_measure = Measure()
                measure.ending_passes = ending_passes
                with report_invalid_values(describe_measure(element, len(self._contents.measures))):
                    self._read_measure(element, measure)
            elif element.tag == "ending":
                self._read_children(element, self._parse_ending_passes(element))
            elif element.tag == "staffDef":
                self.definitions.apply_staff_definition(element)
            else:
                if element.tag == "scoreDef":
                    tempo = parse_number(element.get("midi.bpm", "0"), "midi.bpm")
                    self._next_measure.add_tempo(0.0, tempo)
                    self.definitions.apply_score_definition(element)
                self._read_children(element, ending_passes)

    def _parse_ending_passes(self, ending: Element) -> frozenset[int]:
        """Return an <ending>'s numbers. One without any is for the pass after its predecessor's."""
        measures = self._contents.measures
        next_pass = max(measures[-1].ending_passes if measures else (), default=0) + 1
        passes = parse_passes(ending.get("n", "")) or parse_passes(ending.get("label", ""))
        return passes or frozenset([next_pass])

    def _read_measure(self, element: Element, measure: Measure) -> None:
        """Fill in `measure` from a <measure> element, and append it to `_contents`.

        Without an annotated duration, it lasts as long as its longest layer (voice). If all layers
        are empty or hold only measure rests, it lasts a full bar.
        """
        for time_signature_change in element.iter("meterSig"):
            self.definitions.apply_time_signature(time_signature_change)
        measure.time_signature = self.definitions.time_signature
        measure.number = parse_leading_integer(element.get("label") or element.get("n", ""))
        measure.warnings += list_warnings(element)
        measure.navigation_signs += parse_bar_line(element.get("left"), 0.0)
        measure.navigation_signs += parse_bar_line(element.get("right"), END_OF_MEASURE)

        notes = []
        content_duration = 0.0
        for staff_number, readers in self._read_layers(element, measure).items():
            notes += self._resolve_staff_notes(staff_number, readers)
            for reader in readers:
                content_duration = max(content_duration, reader.time)
                measure.similes += reader.similes
                measure.navigation_signs += reader.navigation_signs
                measure.warnings += reader.warnings
                for element_id, event in reader.events_by_id.items():
                    self._contents.events_by_id[element_id] = (len(self._contents.measures), event)
        if any(note.is_microtonal for note in notes):
            measure.warnings.append(MICROTONE_WARNING)
        measure.notes += notes
        measure.key_votes = self.definitions.list_key_votes()
        default_duration = content_duration or measure.bar_quarters
        measure.duration = float(element.get(DURATION_ATTRIBUTE, default_duration))
        self._contents.elements.append(element)
        self._contents.measures.append(measure)
        self._contents.notes.append(notes)

    def _read_layers(self, element: Element, measure: Measure) -> dict[str, list[LayerReader]]:
        """Return the layers of each staff, by staff number.

        Spaces without a duration share the time by which their layer falls short of the others.
        """
        time_signature = measure.time_signature or DEFAULT_TIME_SIGNATURE
        tuplet_spans = _find_tuplet_spans(element, measure)
        sources = []
        for position, staff_element in enumerate(element.iter("staff"), 1):
            staff_number = staff_element.get("n", str(position))
            staff = self.definitions.get_or_add_staff(staff_number)
            layers = list(staff_element.iter("layer"))
            is_only_layer = len(layers) == 1
            context = LayerContext(staff_number, staff, is_only_layer, time_signature, tuplet_spans)
            sources += [(layer, context, LayerReader(layer, context)) for layer in layers]

        fixed_durations = [
            reader.time for _, _, reader in sources if not reader.flexible_space_count
        ]
        full_duration = max(fixed_durations, default=0.0) or measure.bar_quarters
        readers_by_staff: dict[str, list[LayerReader]] = {}
        for layer, context, reader in sources:
            if reader.flexible_space_count:
                space_quarters = max(full_duration - reader.time, 0) / reader.flexible_space_count
                reader = LayerReader(layer, context, space_quarters)
            readers_by_staff.setdefault(context.staff_number, []).append(reader)
        return readers_by_staff

    def _resolve_staff_notes(self, staff_number: str, readers: list[LayerReader]) -> list[MeiNote]:
        """Return a staff's notes with their accidentals applied, and without duplicates.

        `readers` has the staff's layers (voices) in one measure. Their key signature changes are
        also applied to the staff's settings, for later measures.
        """
        staff = self.definitions.staves[staff_number]
        key_changes = [KeyChange(0.0, staff.key_alterations)]
        key_signatures = [entry for reader in readers for entry in reader.key_signatures]
        for time, key_signature in sorted(key_signatures, key=lambda entry: entry[0]):
            staff.apply_key_signature(key_signature)
            key_changes.append(KeyChange(time, staff.key_alterations))
        notes = [note for reader in readers for note in reader.notes]
        apply_accidentals(notes, key_changes if self._infer_accidentals else None)
        return _remove_duplicates(notes) if len(readers) > 1 else notes


def _remove_duplicates(notes: list[MeiNote]) -> list[MeiNote]:
    """Return `notes` without those that are marked as duplicates and coincide with another."""

    def get_position(note: MeiNote) -> tuple[float, int]:
        return round(note.onset, TIME_DECIMALS), note.pitch

    originals = {get_position(note) for note in notes if not note.is_duplicate}
    return [note for note in notes if not (note.is_duplicate and get_position(note) in originals)]


def _find_tuplet_spans(element: Element, measure: Measure) -> dict[str, TupletSpan]:
    """Return a measure's <tupletSpan> elements, by the id of their first event.

    `element` is the <measure>. A span that names no first event adds a warning to `measure`.
    """
    spans = {}
    for span in element.iter("tupletSpan"):
        member_ids = list_referenced_ids(span, "plist") or [""]
        start_id = get_referenced_id(span, "startid") or member_ids[0]
        end_id = get_referenced_id(span, "endid") or member_ids[-1]
        if start_id:
            spans[start_id] = TupletSpan(compute_tuplet_ratio(span), end_id)
        else:
            measure.warnings.append("a tuplet that names no notes is played as plain notes")
    return spans
