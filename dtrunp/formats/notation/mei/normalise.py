"""Rewriting native MEI in the subset that the other modules read.

verovio upgrades older versions, gives every element an id, and turns `tie` attributes into
elements. Whatever it would drop or misread is resolved before that.
"""

from lxml import etree

from ....errors import InputError
from ..toolkit import convert_to_mei
from ..values import parse_number, report_invalid_values
from ..xml_files import ID_ATTRIBUTE, Element
from .copies import expand_copies
from .elements import (
    DISTANCE_ATTRIBUTE,
    NOTE_COUNT_ATTRIBUTE,
    PART_INDEX_ATTRIBUTE,
    add_warning,
    count_bars,
    count_notes,
    describe_measure,
    find_ancestor,
    remove_element,
)

_XML_ID_ATTRIBUTE = "{http://www.w3.org/XML/1998/namespace}id"
_EDITORIAL_CHOICE_TAGS = ("app", "choice", "subst")
_PREFERRED_READING_TAGS = ("lem", "corr", "reg", "expan", "add")
_OSSIA_ALTERNATIVE_TAGS = ("oStaff", "oLayer")
_DOTTED_TAGS = ("note", "chord", "rest", "space")
_CONTROL_EVENT_TAGS = ("tie", "tupletSpan", "octave", "dir", "repeatMark", "dynam", "tempo")
_NON_BLANK_TAGS = ("note", "mRpt", "halfmRpt", "beatRpt", "multiRest")


def normalise_mei(root: Element) -> Element:
    """Return the document with copies expanded, and only one reading of each passage."""
    _strip_namespaces(root)
    expand_copies(root)
    _select_editorial_readings(root)
    _remove_ossias(root)
    _convert_dot_elements(root)
    _convert_parts_to_scores(root)
    _wrap_staff_definitions(root)
    _hoist_control_events(root)
    for score in root.iterfind("music//score"):
        _distribute_multi_measure_repeats(score.findall(".//measure"))

    note_count = 0
    staff_numbers = {definition.get("n") for definition in root.iterfind("music//staffDef")}
    for index, measure in enumerate(root.iterfind("music//measure")):
        with report_invalid_values(describe_measure(measure, index)):
            _check_measure(measure, staff_numbers)
        note_count += count_notes(measure)
        measure.set(NOTE_COUNT_ATTRIBUTE, str(note_count))
    if not note_count and root.find("music//note") is not None:
        raise InputError("its notes are not in measures; mensural notation is not supported")
    text = etree.tostring(root, encoding="unicode").replace(f" {ID_ATTRIBUTE}=", " xml:id=")
    return convert_to_mei(text, "mei")


def _check_measure(measure: Element, staff_numbers: set[str | None]) -> None:
    """Raise `ValueError` for the values on which verovio would crash without giving a reason.

    These are a negative or non-numeric octave, staff number or layer number, and a staff that is
    missing from `staff_numbers`, the defined ones, unless that set is empty.
    """
    for element in measure.iter("staff", "layer", "note"):
        attribute = "oct" if element.tag == "note" else "n"
        value = element.get(attribute)
        if value is None:
            continue
        parse_number(value, f"{attribute} of a <{element.tag}>", minimum=0)
        if element.tag == "staff" and staff_numbers and value not in staff_numbers:
            raise ValueError(f"staff {value} has no <staffDef>")


def _strip_namespaces(root: Element) -> None:
    """Give all elements plain tags, and rename any `xml:id` that the parser left."""
    for element in root.iter(etree.Element):
        element.tag = element.tag.rpartition("}")[2]
        if element_id := element.attrib.pop(_XML_ID_ATTRIBUTE, ""):
            element.set(ID_ATTRIBUTE, element_id)
    etree.cleanup_namespaces(root)


def _replace_element(element: Element, replacements: list[Element]) -> None:
    for replacement in replacements:
        element.addprevious(replacement)
    remove_element(element)


def _select_editorial_readings(root: Element) -> None:
    """Keep the editor's preferred reading of each choice, or else the first, and no deletions."""
    for choice in list(root.iter(*_EDITORIAL_CHOICE_TAGS)):
        readings = [child for child in choice if child.tag in _PREFERRED_READING_TAGS]
        choice[:] = (readings or list(choice))[:1]
    for deletion in list(root.iter("del")):
        is_restored = find_ancestor(deletion, "restore") is not None
        _replace_element(deletion, list(deletion) if is_restored else [])


def _remove_ossias(root: Element) -> None:
    """Replace each <ossia> by its main reading.

    From MEI 5 the alternative has a tag of its own. Before that, it is the one with no `n`.
    """
    for ossia in list(root.iter("ossia")):
        readings = [child for child in ossia if child.tag not in _OSSIA_ALTERNATIVE_TAGS]
        if len(readings) == len(ossia):
            readings = [child for child in readings if child.get("n")] or readings
            if len(readings) == len(ossia) > 1:
                add_warning(ossia, "an ossia does not mark its alternative, so the first is played")
                readings = readings[:1]
        _replace_element(ossia, readings)


def _convert_dot_elements(root: Element) -> None:
    """Turn each <dot> within or after an event into `dots`, unless the event already has that."""
    dot_counts: dict[Element, int] = {}
    for dot in list(root.iter("dot")):
        event = next(dot.iterancestors(*_DOTTED_TAGS), None)
        if event is None:
            event = _find_preceding_event(dot)
        if event is not None and dot.get("form") != "div":
            dot_counts[event] = dot_counts.get(event, 0) + 1
        remove_element(dot)
    for event, dot_count in dot_counts.items():
        chord = find_ancestor(event, "chord")
        owner = event if chord is None or event.get("dur") else chord
        if not owner.get("dots"):
            owner.set("dots", str(dot_count))


def _find_preceding_event(element: Element) -> Element | None:
    """Return the last note, chord, rest or space before `element` in its layer, or None."""
    for ancestor in element, *element.iterancestors():
        if ancestor.tag == "layer":
            break
        for sibling in ancestor.itersiblings(preceding=True):
            if sibling.tag in _DOTTED_TAGS:
                return sibling
            if events := list(sibling.iter(*_DOTTED_TAGS)):
                return events[-1]
    return None


def _wrap_staff_definitions(root: Element) -> None:
    """Put each <staffDef> that is outside a <scoreDef> in one, since verovio would drop it.

    One that is within a measure moves to just before that measure.
    """
    for definition in root.findall("music//staffDef"):
        if find_ancestor(definition, "scoreDef") is not None:
            continue
        staff = find_ancestor(definition, "staff")
        if staff is not None:
            staff_number = definition.get("n") or staff.get("n", "1")
            definition.set("n", staff_number)
            staff.set("n", staff.get("n") or staff_number)
        measure = find_ancestor(definition, "measure")
        score_definition = etree.Element("scoreDef")
        (definition if measure is None else measure).addprevious(score_definition)
        etree.SubElement(score_definition, "staffGrp").append(definition)


def _hoist_control_events(root: Element) -> None:
    """Move each control event within a staff to its measure, since verovio would drop it."""
    for event in list(root.iter(*_CONTROL_EVENT_TAGS)):
        staff = find_ancestor(event, "staff")
        measure = find_ancestor(event, "measure")
        if staff is not None and measure is not None:
            event.set("staff", event.get("staff") or staff.get("n", "1"))
            measure.append(event)


def _convert_parts_to_scores(root: Element) -> None:
    """Make each <part> a <score> in an <mdiv> of its own, unless the movement has a score."""
    for parts in list(root.iter("parts")):
        movement = parts.getparent()
        if movement is None or movement.find("score") is not None:
            remove_element(parts)
            continue
        divisions = []
        for index, part in enumerate(parts.findall("part")):
            part.tag = "score"
            if part.find("scoreDef") is None:
                score_definition = etree.Element("scoreDef")
                etree.SubElement(score_definition, "staffGrp").extend(part.findall("staffDef"))
                part.insert(0, score_definition)
            division = etree.Element("mdiv", {PART_INDEX_ATTRIBUTE: str(index)})
            division.append(part)
            divisions.append(division)
        _replace_element(parts, divisions)


def _distribute_multi_measure_repeats(measures: list[Element]) -> None:
    """Replace each <mRpt2> or <multiRpt> by an <mRpt> in every measure that it covers.

    These are the sign's measure and the blank ones after it, or else before it. A sign with too
    few blank neighbours remains, and its one measure then stands for all of its bars.
    """
    for index, measure in enumerate(measures):
        for sign in list(measure.iter("mRpt2", "multiRpt")):
            staff = find_ancestor(sign, "staff")
            layer = find_ancestor(sign, "layer")
            if staff is None or layer is None:
                continue
            staff_number = staff.get("n", "1")
            bar_count = count_bars(sign)
            following = measures[index + 1 : index + bar_count]
            preceding = measures[max(index + 1 - bar_count, 0) : index]
            for neighbours in following, preceding:
                are_blank = all(_is_blank(neighbour, staff_number) for neighbour in neighbours)
                if len(neighbours) == bar_count - 1 and are_blank:
                    break
            else:
                if not count_notes(measure):
                    continue
                add_warning(measure, "a sign that repeats several bars has room for only one")
                neighbours = []
            for covered_measure in measure, *neighbours:
                target = _get_or_add_child(covered_measure, "staff", staff_number)
                target = _get_or_add_child(target, "layer", layer.get("n", "1"))
                target[:] = [etree.Element("mRpt", {DISTANCE_ATTRIBUTE: str(bar_count)})]


def _is_blank(measure: Element, staff_number: str) -> bool:
    """Return whether a staff of `measure` has neither notes nor signs that stand for them."""
    staves = (staff for staff in measure.iter("staff") if staff.get("n", "1") == staff_number)
    return all(next(staff.iter(*_NON_BLANK_TAGS), None) is None for staff in staves)


def _get_or_add_child(parent: Element, tag: str, number: str) -> Element:
    """Return the descendant with this tag and `n`, or else a new child."""
    for element in parent.iter(tag):
        if element.get("n", "1") == number:
            return element
    return etree.SubElement(parent, tag, n=number)
