"""Reading an MEI document: its movements, its parts and its expansion lists."""

from collections import defaultdict
from collections.abc import Iterator

from ....errors import InputError
from ..measures import merge_parts, split_measure
from ..repeats import MAX_PLAYED_MEASURES, TOO_MANY_MEASURES_MESSAGE
from ..written import Measure, Movement, Staff, WrittenScore
from ..xml_files import ID_ATTRIBUTE, Element
from .control_events import apply_control_events
from .elements import (
    NOTE_COUNT_ATTRIBUTE,
    PART_INDEX_ATTRIBUTE,
    add_warning,
    count_bars,
    count_notes,
    list_referenced_ids,
)
from .measures import MeasureReader

_MAX_SECTION_DEPTH = 32
_MAX_EXPANSION_STEPS = 10 * MAX_PLAYED_MEASURES  # sections without measures also take a step
_EXPANSION_TARGET_TAGS = ("section", "ending", "lem", "rdg", "measure")
_MULTI_BAR_TAGS = ("multiRest", "multiRpt", "mRpt2")


def read_mei_document(document: Element, is_converted: bool) -> WrittenScore:
    """Return the score in a document from `normalise_mei`, or from kern if `is_converted`.

    Only native MEI leaves pitches implicit. Converted notes already state how they sound.
    """
    _check_note_counts(document)
    scores_by_part = defaultdict[int, dict[int, Element]](dict)  # then by movement index
    movement_count = 0
    for score in document.iterfind("music//score"):
        part_index = int(next(score.iterancestors()).get(PART_INDEX_ATTRIBUTE, 0))
        movement_count += part_index == 0
        scores_by_part[part_index][movement_count - 1] = score

    parts = []
    for scores in scores_by_part.values():
        reader = MeasureReader(infer_accidentals=not is_converted)
        movements = [
            _read_movement(scores[index], reader, is_converted) if index in scores else Movement([])
            for index in range(movement_count)
        ]
        staves = {
            number: Staff(staff.name, staff.program)
            for number, staff in reader.definitions.staves.items()
        }
        parts.append(WrittenScore(staves, movements))
    return merge_parts(parts)


def _check_note_counts(document: Element) -> None:
    """Warn of each measure at which verovio has dropped notes of the source.

    `NOTE_COUNT_ATTRIBUTE` holds the source's cumulative note count at the end of each measure.
    """
    note_count = 0
    for measure in document.iterfind("music//measure"):
        note_count += count_notes(measure)
        source_count = int(measure.get(NOTE_COUNT_ATTRIBUTE, note_count))
        if note_count < source_count:
            add_warning(measure, "verovio could not read some notes, which are left out")
        note_count = source_count


def _read_movement(score: Element, reader: MeasureReader, is_converted: bool) -> Movement:
    """Return the measures of a <score>, with one for each bar of a multi-bar rest or repeat.

    If the score has an <expansion>, the result also has the playing order that it lists.
    `is_converted` means converted from kern, where pitches already include octave lines.
    """
    contents = reader.read_score(score)
    apply_control_events(contents, applies_octave_lines=not is_converted)
    measures_by_element = {}
    all_measures: list[Measure] = []
    for element, measure in zip(contents.elements, contents.measures, strict=True):
        bar_count = max(map(count_bars, element.iter(*_MULTI_BAR_TAGS)), default=1)
        if len(all_measures) + bar_count > MAX_PLAYED_MEASURES:
            raise InputError(TOO_MANY_MEASURES_MESSAGE)
        measures_by_element[element] = _split_into_bars(measure, bar_count)
        all_measures += measures_by_element[element]

    if score.find(".//expansion") is None:
        return Movement(all_measures)
    targets_by_id = {
        element.get(ID_ATTRIBUTE, ""): element for element in score.iter(*_EXPANSION_TARGET_TAGS)
    }
    expansion: list[Measure] = []
    for step, element in enumerate(_iter_expanded_elements(score, targets_by_id, depth=0)):
        expansion += measures_by_element.get(element, ())
        if step > _MAX_EXPANSION_STEPS or len(expansion) > MAX_PLAYED_MEASURES:
            raise InputError(TOO_MANY_MEASURES_MESSAGE)
    for element in score.iter("expansion"):
        if all_measures and set(list_referenced_ids(element, "plist")) - targets_by_id.keys():
            all_measures[0].warnings.append("the expansion list names a section that is missing")
    return Movement(all_measures, expansion)


def _split_into_bars(measure: Measure, bar_count: int) -> list[Measure]:
    """Return `bar_count` equal, consecutively numbered segments of `measure`."""
    split_times = [measure.duration * index / bar_count for index in range(1, bar_count)]
    bars = split_measure(measure, split_times)
    if measure.number is not None:
        for number, bar in enumerate(bars, measure.number):
            bar.number = number
    return bars


def _iter_expanded_elements(
    element: Element, targets_by_id: dict[str, Element], depth: int
) -> Iterator[Element]:
    """Yield `element` and its descendants down to measures, following its first expansion list.

    An <expansion> child lists, in playing order, the ids in `targets_by_id` to visit instead of the
    children. `depth` is the recursion depth, which is limited to detect cycles.
    """
    if depth > _MAX_SECTION_DEPTH:
        raise InputError("an expansion list refers to a section that contains it")
    yield element
    if element.tag == "measure":
        return
    expansions = element.findall("expansion") + element.findall("choice//expansion")
    target_ids = list_referenced_ids(expansions[0], "plist") if expansions else []
    targets = [targets_by_id[target_id] for target_id in target_ids if target_id in targets_by_id]
    for child in targets or element:
        yield from _iter_expanded_elements(child, targets_by_id, depth + 1)
