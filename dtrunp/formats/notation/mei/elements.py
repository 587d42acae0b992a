"""Definitions shared by the modules that produce and interpret MEI."""

from ..values import apply_dots, parse_number
from ..xml_files import Element

# Non-standard attributes. Those from a kern file's records override verovio's values.
DURATION_ATTRIBUTE = "quarters"  # of a note, chord or measure
ONSET_ATTRIBUTE = "onset"  # of a note or chord, in quarters from the start of its measure
DUPLICATE_ATTRIBUTE = "duplicate"  # on a note that may be another voice's note, shown again
DISTANCE_ATTRIBUTE = "distance"  # on an <mRpt>: how many measures earlier its source is
PART_INDEX_ATTRIBUTE = "part-index"  # on an <mdiv> that holds one <part> of a movement
NOTE_COUNT_ATTRIBUTE = "note-count"  # on a measure: the source's notes up to its end
_WARNINGS_ATTRIBUTE = "warnings"  # on a measure
_WARNING_SEPARATOR = "|"

_LONG_NOTE_QUARTERS = {"maxima": 32.0, "long": 16.0, "breve": 8.0}


def get_referenced_id(element: Element, attribute: str) -> str:
    """Return the id in a reference such as `startid="#note1"`, or "" if the attribute is absent."""
    return element.get(attribute, "").removeprefix("#")


def list_referenced_ids(element: Element, attribute: str) -> list[str]:
    """Return the ids in a list of references such as `plist="#a #b"`."""
    return element.get(attribute, "").replace("#", " ").split()


def find_ancestor(element: Element, tag: str) -> Element | None:
    """Return `element` or its nearest ancestor with `tag`, or None."""
    return element if element.tag == tag else next(element.iterancestors(tag), None)


def remove_element(element: Element) -> None:
    parent = element.getparent()
    if parent is not None:
        parent.remove(element)


def add_warning(element: Element, warning: str) -> None:
    """Attach a warning to the measure that contains `element`, or else to the first within it."""
    measure = find_ancestor(element, "measure")
    if measure is None:
        measure = next(element.iter("measure"), None)
    if measure is not None:
        warnings = [*list_warnings(measure), warning]
        measure.set(_WARNINGS_ATTRIBUTE, _WARNING_SEPARATOR.join(dict.fromkeys(warnings)))


def list_warnings(measure: Element) -> list[str]:
    """Return the warnings that `add_warning` has stored in an attribute of a <measure>."""
    warnings = measure.get(_WARNINGS_ATTRIBUTE)
    return warnings.split(_WARNING_SEPARATOR) if warnings else []


def describe_measure(element: Element, index: int) -> str:
    """Return "bar N" for an error message, counting from 1 if the measure has no number."""
    return f"bar {element.get('n') or index + 1}"


def count_notes(element: Element) -> int:
    return sum(1 for _ in element.iter("note"))


def count_bars(sign: Element) -> int:
    """Return the number of bars that a <multiRest>, <multiRpt> or <mRpt2> stands for."""
    return 2 if sign.tag == "mRpt2" else round(parse_number(sign.get("num", "1"), "num", minimum=1))


def compute_note_duration(note_value: str, dots: str | None = None) -> float:
    """Return the quarters for MEI's `dur` and `dots` attributes: 0.75 for ("8", "1")."""
    undotted_quarters = _LONG_NOTE_QUARTERS.get(note_value)
    if undotted_quarters is None:
        undotted_quarters = 4 / parse_number(note_value, "dur", minimum=1)
    return apply_dots(undotted_quarters, int(dots or 0))


def compute_tuplet_ratio(element: Element) -> float:
    """Return the factor by which a tuplet scales durations: 2/3 for a triplet, 1 for no tuplet.

    `num` notes take the time of `numbase`. That defaults to the next lower power of two, except
    that a duplet, quadruplet or octuplet divides a dotted value: 2:3, 4:3 and 8:6.
    """
    count_text = element.get("num")
    if count_text is None:
        return 1.0
    note_count = round(parse_number(count_text, "num", minimum=1))
    default_base: float = 1 << max((note_count - 1).bit_length() - 1, 0)
    if note_count == 2 * default_base:
        default_base = max(note_count * 3 / 4, 3)
    return (
        parse_number(element.get("numbase", str(default_base)), "numbase", minimum=1) / note_count
    )
