"""Filling in MEI elements that refer to another for their content, by `copyof` or `sameas`."""

from collections import defaultdict
from copy import deepcopy

from lxml import etree

from ....errors import InputError
from ...midi.contents import MAX_NOTES
from ..xml_files import ID_ATTRIBUTE, Element
from .elements import DUPLICATE_ATTRIBUTE, add_warning, find_ancestor, get_referenced_id

_REFERENCE_ATTRIBUTES = ("copyof", "sameas")
# These identify the copy, or place it, so they are not inherited.
_OWN_ATTRIBUTES = (ID_ATTRIBUTE, "n", "label", *_REFERENCE_ATTRIBUTES)
_LINK_ATTRIBUTES = ("startid", "endid", "plist")
# Control events that are outside the layer whose notes they change.
_LINKING_TAGS = ("tie", "tupletSpan")
_MAX_COPIED_ELEMENTS = 4 * MAX_NOTES
_MAX_REFERENCE_DEPTH = 200


def expand_copies(root: Element) -> None:
    """Give each copy the attributes that it lacks and, if it is empty, its original's children.

    A copy is an element with `copyof` or `sameas`. `root` is modified in place.
    """
    copies = [
        element
        for music in root.iterfind("music")
        for element in music.iter(etree.Element)
        if _get_reference_attribute(element)
    ]
    if copies:
        expander = _CopyExpander(root)
        for copy in copies:
            expander.expand_copy(copy, depth=0)


def _get_reference_attribute(element: Element) -> str | None:
    """Return "copyof" or "sameas" if `element` has that attribute, or else None."""
    return next((name for name in _REFERENCE_ATTRIBUTES if element.get(name)), None)


class _CopyExpander:
    """Expands copies, each after any on which its original depends."""

    def __init__(self, root: Element) -> None:
        self._elements_by_id = {
            element.get(ID_ATTRIBUTE): element for element in root.iter(etree.Element)
        }
        self._links_by_start_id = defaultdict[str, list[Element]](list)
        for link in root.iter(*_LINKING_TAGS):
            self._links_by_start_id[get_referenced_id(link, "startid")].append(link)
        self._copied_count = 0

    def expand_copy(self, copy: Element, depth: int) -> None:
        """Fill in `copy`, in place, from the original that its `copyof` or `sameas` names, if any.

        It gets the attributes that it lacks and, if it is empty, the original's children. Notes
        obtained by `sameas` are marked as duplicates. The reference is removed first, so that a
        cycle terminates. `depth` is the recursion depth, from 0.
        """
        attribute = _get_reference_attribute(copy)
        if attribute is None:
            return
        if depth > _MAX_REFERENCE_DEPTH:
            raise InputError(f"copies refer to other copies more than {_MAX_REFERENCE_DEPTH} deep")
        original = self._elements_by_id.get(get_referenced_id(copy, attribute))
        for name in _REFERENCE_ATTRIBUTES:
            copy.attrib.pop(name, "")
        if original is None or original is copy or original in copy.iterancestors():
            if len(copy) == 0 and not copy.get("pname"):
                add_warning(copy, f"a <{copy.tag}> is left empty: its {attribute} has no target")
            return

        for element in list(original.iter(etree.Element)):
            self.expand_copy(element, depth + 1)
        for key, value in original.items():
            if key not in _OWN_ATTRIBUTES and key not in copy.attrib:
                copy.set(key, value)
        if len(copy) == 0:
            self._copy_children(original, copy)
        elif copy.tag != "note":
            return
        if attribute == "sameas":
            for note in copy.iter("note"):
                note.set(DUPLICATE_ATTRIBUTE, "true")

    def _copy_children(self, original: Element, copy: Element) -> None:
        """Copy the children under new ids, with the ties and tuplet spans between their notes."""
        copy.extend(map(deepcopy, original))
        new_ids = {}
        for element in copy.iterdescendants(etree.Element):
            self._copied_count += 1
            if old_id := element.get(ID_ATTRIBUTE):
                new_ids[old_id] = f"copy-{self._copied_count}"
                element.set(ID_ATTRIBUTE, new_ids[old_id])
        if self._copied_count > _MAX_COPIED_ELEMENTS:
            raise InputError(f"its copies have more than {_MAX_COPIED_ELEMENTS:,} elements")

        links = [element for element in copy.iter(etree.Element) if element is not copy]
        measure = find_ancestor(copy, "measure")
        if measure is not None and measure is not copy:
            outer_links = [
                deepcopy(link)
                for old_id in new_ids
                for link in self._links_by_start_id.get(old_id, ())
                if get_referenced_id(link, "endid") in new_ids
            ]
            measure.extend(outer_links)
            links += outer_links
        for link in links:
            _redirect_links(link, new_ids)
            if link.tag in _LINKING_TAGS:
                link.attrib.pop(ID_ATTRIBUTE, "")
                self._links_by_start_id[get_referenced_id(link, "startid")].append(link)


def _redirect_links(element: Element, new_ids: dict[str, str]) -> None:
    """Replace each id to which `element` refers by its entry in `new_ids`, if it has one."""
    for attribute in _LINK_ATTRIBUTES:
        if references := element.get(attribute):
            old_ids = references.replace("#", " ").split()
            element.set(attribute, " ".join(f"#{new_ids.get(key, key)}" for key in old_ids))
