"""Converting kern to MEI with verovio, and annotating that from the file's records."""

import re
from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from lxml import etree

from ....errors import InputError
from ..mei.elements import DURATION_ATTRIBUTE, NOTE_COUNT_ATTRIBUTE, ONSET_ATTRIBUTE, add_warning
from ..toolkit import VerovioError, convert_to_mei
from ..values import TIME_DECIMALS
from ..xml_files import ID_ATTRIBUTE, Element
from .records import KernRecord, KernScore, simplify_kern
from .tokens import parse_duration, simplify_kern_token

# verovio's ids contain the line, the column and the note in a chord, from 1: "note-L12F3S2".
_SOURCE_POSITION = re.compile(r"-L(\d+)(?:F(\d+))?(?:S(\d+))?")
_LINE_REFERENCE = re.compile(r"(?<=line )\d+")
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f\ufffe\uffff]")  # XML text cannot hold these


class _SourcePosition(NamedTuple):
    """Indices from 0, each of which is None if it is unknown."""

    record_index: int | None
    column: int | None
    subtoken_index: int | None


def convert_kern(data: bytes) -> Element:
    """Return the MEI for a kern file, with the times, bar numbers and words of its records."""
    kern = simplify_kern(data)
    if kern.is_truncated and not any(record.note_count for record in kern.records):
        raise InputError("truncated before any note")
    document = _run_verovio(kern.records)
    measures = document.findall("music//measure")
    if not measures:
        return document

    first_indices = [_get_source_position(measure).record_index or 0 for measure in measures]
    starts = [kern.records[index].time for index in first_indices]
    for measure, start, end in zip(measures, starts, [*starts[1:], kern.end_time], strict=True):
        measure.set(DURATION_ATTRIBUTE, repr(round(end - start, TIME_DECIMALS)))
        measure.attrib.pop("n", "")
        _annotate_notes(measure, start, kern.records)
    _annotate_measures(measures, first_indices, kern.records)
    if not any(token.startswith("*MM") for record in kern.records for token in record.tokens):
        etree.strip_attributes(document, "midi.bpm")  # without a metronome mark, verovio guesses
    if kern.section_order:
        _add_expansion(document, measures, starts, kern)
    if kern.is_truncated:
        warning = "truncated (no *- ends the spines); the notes that could be read are kept"
        add_warning(measures[-1], warning)
    return document


def _run_verovio(records: list[KernRecord]) -> Element:
    """Return the MEI for `records`. In an error message, line numbers are those of the file."""

    def get_original_line(match: re.Match[str]) -> str:
        """Convert a matched line number of verovio's input to that of the original file."""
        return str(records[min(int(match[0]), len(records)) - 1].line_number)

    try:
        return convert_to_mei(
            "".join("\t".join(record.tokens) + "\n" for record in records), "humdrum"
        )
    except VerovioError as error:
        raise InputError(_LINE_REFERENCE.sub(get_original_line, str(error))) from error


def _get_source_position(element: Element) -> _SourcePosition:
    """Return the position in the records that produced `element`, as far as its id gives it."""
    match = _SOURCE_POSITION.search(element.get(ID_ATTRIBUTE, ""))
    numbers = match.groups() if match else (None, None, None)
    return _SourcePosition(*(int(number) - 1 if number else None for number in numbers))


def _annotate_notes(measure: Element, start: float, records: list[KernRecord]) -> None:
    """Set the onset and duration attributes of a measure's notes and chords from `records`.

    `start` is the measure's time in quarters, and onsets are relative to it. Syllables are removed
    from their records and added as <verse> children.
    """
    for element in list(measure.iter("note", "chord")):
        record_index, column, subtoken_index = _get_source_position(element)
        if record_index is None or column is None:
            continue
        record = records[record_index]
        element.set(ONSET_ATTRIBUTE, repr(round(record.time - start, TIME_DECIMALS)))
        token = record.tokens[column]
        own_duration = parse_duration(token.split()[subtoken_index or 0])
        if duration := own_duration or simplify_kern_token(token).duration:
            element.set(DURATION_ATTRIBUTE, repr(duration))
        for verse, text in record.syllables.pop(column, {}).items():
            verse_element = etree.SubElement(element, "verse", n=str(verse))
            syllable = etree.SubElement(verse_element, "syl", con="s" if text[-1:] == " " else "d")
            syllable.text = _CONTROL_CHARACTER.sub("", text)


def _annotate_measures(
    measures: list[Element], first_indices: list[int], records: list[KernRecord]
) -> None:
    """Give each measure the number, words, warnings and note count of the records within it.

    `first_indices` has the index of each measure's first record, which is normally its bar line.
    """
    note_counts = [0] * len(measures)
    for record_index, record in enumerate(records):
        index = max(bisect_right(first_indices, record_index) - 1, 0)
        note_counts[index] += record.note_count
        is_at_start = record.time == records[first_indices[index]].time
        if record.bar_number is not None and is_at_start:
            measures[index].set("n", str(record.bar_number))
        for warning in record.warnings:
            add_warning(measures[index], warning)
        # Words before a bar line belong to the measure that it ends.
        ends_measure = is_at_start and record.tokens[0].startswith("=")
        for words in record.words:
            measure = measures[max(index - 1, 0) if ends_measure else index]
            etree.SubElement(measure, "dir").text = _CONTROL_CHARACTER.sub("", words)
    for measure, note_count in zip(measures, accumulate(note_counts), strict=True):
        measure.set(NOTE_COUNT_ATTRIBUTE, str(note_count))


def _add_expansion(
    document: Element, measures: list[Element], starts: list[float], kern: KernScore
) -> None:
    """Add an `expansion` element that lists the measures in the order of `kern.section_order`.

    Measures are assigned to sections by their `starts`, as verovio's sections miss some labels.
    """
    section_starts = [section.start for section in kern.sections]
    measure_ids_by_label = defaultdict(list)
    for measure, start in zip(measures, starts, strict=True):
        section = kern.sections[bisect_right(section_starts, start) - 1]
        measure_ids_by_label[section.label].append(measure.get(ID_ATTRIBUTE, ""))
    played_ids = [
        measure_id for label in kern.section_order for measure_id in measure_ids_by_label[label]
    ]
    if set(kern.section_order) - {section.label for section in kern.sections}:
        add_warning(measures[0], "the expansion list names a section that is missing")
    if played_ids:
        score = next(document.iter("score"))
        etree.SubElement(score, "expansion", plist=" ".join(played_ids))
