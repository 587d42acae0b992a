"""Reading a MusicXML document: its part list, and its parts merged into one score."""

from ....music.instruments import find_program_by_name
from ..measures import merge_parts
from ..values import is_valid_program
from ..written import Movement, Staff, WrittenScore
from ..xml_files import Element, extract_text
from .part import PartReader


def read_musicxml_document(root: Element) -> WrittenScore:
    """Return the score in a <score-partwise> or <score-timewise> element."""
    definitions = {part.get("id"): part for part in root.iterfind("part-list/score-part")}
    group_names = _read_group_names(root)
    parts = []
    for part_id, measure_sources in _group_measures_by_part(root).items():
        definition = definitions.get(part_id)
        reader = PartReader({} if definition is None else _read_drum_pitches(definition))
        measures = [reader.read_measure(content, label) for content, label in measure_sources]
        staff = Staff("", None)
        if definition is not None:
            name = extract_text(definition.find("part-name")) or group_names[part_id]
            staff = Staff(name, _read_program(definition))
        staves = dict.fromkeys(reader.list_staff_numbers(), staff)
        parts.append(WrittenScore(staves, [Movement(measures)]))

    score = merge_parts(parts)
    for movement in score.movements:
        for measure in movement.measures:
            measure.duration = measure.duration or measure.bar_quarters  # empty in every part
    return score


def _group_measures_by_part(root: Element) -> dict[str | None, list[tuple[Element, str]]]:
    """Return, by part id from the top down, each measure's content and its printed label."""
    part_ids = [part.get("id") for part in root.iterfind("part-list/score-part")]
    measures_by_part: dict[str | None, list[tuple[Element, str]]] = {key: [] for key in part_ids}
    for index, part in enumerate(root.iterfind("part")):
        part_id = part.get("id")
        if measures_by_part.get(part_id):  # a duplicate id must not replace the earlier part
            part_id = f"{part_id} {index}"
        measures_by_part[part_id] = [
            (measure, _get_measure_label(measure)) for measure in part.iterfind("measure")
        ]
    for measure in root.iterfind("measure"):  # timewise
        for part in measure.iterfind("part"):
            source = (part, _get_measure_label(measure))
            measures_by_part.setdefault(part.get("id"), []).append(source)
    return {part_id: sources for part_id, sources in measures_by_part.items() if sources}


def _get_measure_label(measure: Element) -> str:
    return measure.get("text") or measure.get("number", "")


def _read_group_names(root: Element) -> dict[str | None, str]:
    """Return, by part id, the name of the innermost named group around the part, or ""."""
    open_group_names: dict[str, str] = {}  # by group number
    names = {}
    for element in root.iterfind("part-list/*"):
        if element.tag == "score-part":
            names[element.get("id")] = next(filter(None, reversed(open_group_names.values())), "")
        elif element.get("type") == "start":
            open_group_names[element.get("number", "1")] = extract_text(element.find("group-name"))
        else:
            open_group_names.pop(element.get("number", "1"), None)
    return names


def _read_program(definition: Element) -> int | None:
    """Return a part's General MIDI program, from its number or else its <instrument-sound>."""
    number = (definition.findtext("midi-instrument/midi-program") or "").strip()
    if number.isdecimal() and is_valid_program(int(number) - 1):  # MusicXML counts from 1
        return int(number) - 1
    return find_program_by_name(definition.findtext(".//instrument-sound") or "")


def _read_drum_pitches(definition: Element) -> dict[str | None, int]:
    """Return the MIDI pitch of each unpitched instrument of a part, by instrument id."""
    drum_pitches = {}
    for instrument in definition.iterfind("midi-instrument"):
        key_number = instrument.findtext("midi-unpitched", "").strip()
        if key_number.isdecimal():
            drum_pitches[instrument.get("id")] = int(key_number) - 1  # MusicXML counts from 1
    return drum_pitches
