"""MusicXML's marks between notes: tempos, dynamics, repeat bar lines and navigation signs."""

import re

from ..jumps import parse_navigation_words
from ..values import DYNAMIC_VELOCITIES, apply_dots, parse_number, parse_passes
from ..written import END_OF_MEASURE, Dynamic, Measure, NavigationSign, Sign
from ..xml_files import Element, extract_text
from .notes import FIRST_STAFF, NOTE_TYPE_QUARTERS

_SIGNS_BY_SOUND_ATTRIBUTE = {
    "dacapo": Sign.DA_CAPO,
    "dalsegno": Sign.DAL_SEGNO,
    "segno": Sign.SEGNO,
    "tocoda": Sign.TO_CODA,
    "coda": Sign.CODA,
    "fine": Sign.FINE,
}
_SIGNS_BY_SYMBOL = {"segno": Sign.SEGNO, "coda": Sign.CODA}
_DECIMAL_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def read_direction(direction: Element, time: float, measure: Measure) -> None:
    """Add the marks of a <direction> at `time` to `measure`.

    These are dynamics, tempos and navigation signs. `time` is in quarters into the measure.
    """
    texts = []
    symbols = []
    for element in direction.iterfind("direction-type/*"):
        if element.tag == "dynamics":
            staff_number = (direction.findtext("staff") or FIRST_STAFF).strip()
            read_dynamics(element, time, staff_number, measure)
        elif element.tag == "metronome":
            measure.add_tempo(time, _parse_metronome(element))
        elif element.tag in ("words", "rehearsal", "symbol"):
            texts.append(extract_text(element))
        elif element.tag in _SIGNS_BY_SYMBOL:
            symbols.append(element.tag)

    # A symbol may complete the words, as in "To" followed by the coda sign.
    text = " ".join(filter(None, texts + symbols))
    printed_navigation_signs = parse_navigation_words(text, time) if text else []
    if not printed_navigation_signs and len(texts + symbols) > 1:
        for fragment in texts + symbols:
            printed_navigation_signs += parse_navigation_words(fragment, time)
    sound = direction.find("sound")
    encoded_navigation_signs = [] if sound is None else read_sound(sound, time, measure)
    # The symbol beside an encoded jump only illustrates it.
    encoded_signs = {mark.sign for mark in encoded_navigation_signs}
    measure.navigation_signs += [
        mark for mark in printed_navigation_signs if not encoded_signs or mark.sign in encoded_signs
    ]


def read_dynamics(dynamics: Element, time: float, staff_number: str, measure: Measure) -> None:
    """Add a <dynamics> element to `measure` if it has a level from ppp to fff."""
    for level in dynamics:
        name = extract_text(level) if level.tag == "other-dynamics" else str(level.tag)
        if name in DYNAMIC_VELOCITIES:
            measure.dynamics.append(Dynamic(time, staff_number, DYNAMIC_VELOCITIES[name]))


def read_sound(sound: Element, time: float, measure: Measure) -> list[NavigationSign]:
    """Add the tempo and marks of a <sound> to `measure`, and return those marks."""
    if tempo := sound.get("tempo"):
        measure.add_tempo(time, parse_number(tempo, "tempo"))
    passes = parse_passes(sound.get("time-only", ""))
    navigation_signs = [
        NavigationSign(sign, time, label, passes=passes)
        for attribute, sign in _SIGNS_BY_SOUND_ATTRIBUTE.items()
        if (label := sound.get(attribute, "no")) != "no"
    ]
    if sound.get("forward-repeat") == "yes":
        navigation_signs.append(NavigationSign(Sign.REPEAT_START, time))
    measure.navigation_signs += navigation_signs
    return navigation_signs


def read_bar_line(bar_line: Element, cursor: float, measure: Measure) -> None:
    """Add the repeat sign, segno and coda of a <barline> that occurs at `cursor` to `measure`."""
    repeat = bar_line.find("repeat")
    starts_repeat = repeat is not None and repeat.get("direction") == "forward"
    # Some programs omit the location of an opening sign that precedes the measure's notes.
    default_location = "left" if starts_repeat and cursor == 0 else "right"
    location = bar_line.get("location", default_location)
    time = {"left": 0.0, "right": END_OF_MEASURE}.get(location, cursor)

    if starts_repeat:
        measure.navigation_signs.append(NavigationSign(Sign.REPEAT_START, time))
    elif repeat is not None:
        mark = NavigationSign(
            Sign.REPEAT_END, time, applies_after_jump=repeat.get("after-jump") == "yes"
        )
        if times := repeat.get("times"):
            mark = mark._replace(pass_count=round(parse_number(times, "times")))
        measure.navigation_signs.append(mark)
    for name, sign in _SIGNS_BY_SYMBOL.items():
        if name in bar_line.attrib or bar_line.find(name) is not None:
            measure.navigation_signs.append(NavigationSign(sign, time, bar_line.get(name, "")))


def _parse_metronome(metronome: Element) -> float:
    """Return the quarters per minute of a metronome mark, or 0 if it gives no number."""
    match = _DECIMAL_NUMBER.search(metronome.findtext("per-minute", ""))
    beat_quarters = NOTE_TYPE_QUARTERS.get(metronome.findtext("beat-unit", "").strip(), 1)
    dot_count = len(metronome.findall("beat-unit-dot"))
    return float(match[0]) * apply_dots(beat_quarters, dot_count) if match else 0.0
