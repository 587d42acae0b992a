"""Small MusicXML, kern and MEI documents for tests, generated from one shorthand.

In the shorthand, a measure is a string of space-separated events, each "pitches:quarters". For
example, "C4:1 E4+G4:1/2 r:1/2" is a quarter note, an eighth-note chord and an eighth rest.
"""

import re
import zipfile
from fractions import Fraction
from typing import NamedTuple

from dtrunp.formats.notation.read import parse_kern, parse_xml
from dtrunp.music.time import TICKS_PER_QUARTER, get_bar_bounds

DIVISIONS = 12  # MusicXML duration units per quarter
REPEAT_START = '<barline location="left"><repeat direction="forward"/></barline>'
REPEAT_END = '<barline location="right"><repeat direction="backward"/></barline>'
# Measures of 4/4, each with one whole note.
WHOLE_C, WHOLE_D, WHOLE_E, WHOLE_F, WHOLE_G = (f"{step}4:4" for step in "CDEFG")

_NOTE_TYPES_BY_QUARTERS = {4: "whole", 2: "half", 1: "quarter", 0.5: "eighth", 0.25: "16th"}
_STEP_SEMITONES = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}
_DOT_RATIO = Fraction(3, 2)
_TRIPLET_RATIO = Fraction(2, 3)
_MUSICXML_PROLOG = (
    '<?xml version="1.0" encoding="UTF-8"?>\n'
    '<!DOCTYPE score-partwise PUBLIC "-//Recordare//DTD MusicXML 3.1 Partwise//EN" '
    '"partwise.dtd">\n'
)
_TRIPLET_MODIFICATION = (
    "<time-modification><actual-notes>3</actual-notes>"
    "<normal-notes>2</normal-notes></time-modification>"
)


class _SpelledPitch(NamedTuple):
    step: str
    alteration: int
    octave: int


def _parse_pitch_name(name):
    """Return the parts of a name such as "F#4" or "Bb3"."""
    step, accidentals, octave = re.fullmatch(r"([A-G])([#b]*)(\d)", name).groups()
    return _SpelledPitch(step, accidentals.count("#") - accidentals.count("b"), int(octave))


def _iter_events(shorthand):
    """Yield the pitch names and the duration of each event. A rest has the one name None."""
    for event in shorthand.split():
        names, duration = event.split(":")
        pitch_names = [None] if names == "r" else names.split("+")
        yield pitch_names, Fraction(duration)


def list_expected_notes(measures):
    """Return (onset, duration, MIDI pitch) for each note in shorthand, ordered as in a `Piece`."""
    notes = []
    onset = Fraction()
    for pitch_names, duration in _iter_events(" ".join(measures)):
        pitches = [
            12 * (octave + 1) + _STEP_SEMITONES[step] + alteration
            for step, alteration, octave in map(_parse_pitch_name, filter(None, pitch_names))
        ]
        notes += [(float(onset), float(duration), pitch) for pitch in sorted(pitches)]
        onset += duration
    return notes


def _format_note_type(duration):
    """Return the MusicXML elements for a plain, triplet or dotted note value."""
    for ratio, modifier in (1, ""), (_TRIPLET_RATIO, _TRIPLET_MODIFICATION), (_DOT_RATIO, "<dot/>"):
        note_type = _NOTE_TYPES_BY_QUARTERS.get(Fraction(duration) / ratio)
        if note_type:
            return f"<type>{note_type}</type>{modifier}"
    raise ValueError(f"no note value has duration={duration}")


def format_musicxml_note(pitch_name, duration, prefix="", suffix=""):
    """Return a <note>, or a rest if `pitch_name` is None, with extra first and last children."""
    content = "<rest/>"
    if pitch_name:
        step, alteration, octave = _parse_pitch_name(pitch_name)
        spelling = f"<step>{step}</step><alter>{alteration}</alter><octave>{octave}</octave>"
        content = f"<pitch>{spelling}</pitch>"
    if "grace" not in prefix:
        content += f"<duration>{int(duration * DIVISIONS)}</duration>"
    return f"<note>{prefix}{content}{_format_note_type(duration)}{suffix}</note>"


def format_cursor_move(tag, quarters):
    """Return a MusicXML <backup> or <forward>."""
    return f"<{tag}><duration>{round(DIVISIONS * quarters)}</duration></{tag}>"


def format_sound_direction(attributes):
    """Return a <direction> whose <sound> has `attributes`, such as 'dacapo="yes"'."""
    return f"<direction><direction-type><words/></direction-type><sound {attributes}/></direction>"


def _format_musicxml_content(measure):
    """Return the children of a <measure> from a string, or list of strings, of shorthand or XML."""
    fragments = [measure] if isinstance(measure, str) else measure
    elements = []
    for fragment in fragments:
        if fragment.startswith("<"):
            elements.append(fragment)
            continue
        for pitch_names, duration in _iter_events(fragment):
            for index, pitch_name in enumerate(pitch_names):
                prefix = "<chord/>" if index > 0 else ""
                elements.append(format_musicxml_note(pitch_name, duration, prefix))
    return "".join(elements)


def format_musicxml(
    *parts, metre=(4, 4), sharps=0, part_definitions=(), part_attributes=(), measure_labels=()
):
    """Return a partwise MusicXML document. Each part is a list of measures.

    If given, `part_definitions` has the children of each <score-part>, `part_attributes` has
    extra children for each part's first <attributes>, and `measure_labels` has each part's
    measure numbers.
    """
    beats, unit = metre
    common_attributes = (
        f"<divisions>{DIVISIONS}</divisions><key><fifths>{sharps}</fifths></key>"
        f"<time><beats>{beats}</beats><beat-type>{unit}</beat-type></time>"
    )
    part_list = ""
    body = ""
    for index, measures in enumerate(parts):
        default_definition = f"<part-name>Part {index + 1}</part-name>"
        definition = part_definitions[index] if part_definitions else default_definition
        part_list += f'<score-part id="P{index}">{definition}</score-part>'

        extra_attributes = part_attributes[index] if part_attributes else ""
        contents = [_format_musicxml_content(measure) for measure in measures]
        contents[0] = f"<attributes>{common_attributes}{extra_attributes}</attributes>{contents[0]}"
        body += f'<part id="P{index}">'
        labels = measure_labels[index] if measure_labels else range(1, len(contents) + 1)
        for number, content in zip(labels, contents, strict=True):
            body += f'<measure number="{number}">{content}</measure>'
        body += "</part>"
    root = f"<score-partwise><part-list>{part_list}</part-list>{body}</score-partwise>"
    return _MUSICXML_PROLOG + root


def save_compressed_musicxml(path, content):
    """Write `content` as the root file of an .mxl archive, and return `path`."""
    container = '<container><rootfiles><rootfile full-path="score.xml"/></rootfiles></container>'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("META-INF/container.xml", container)
        archive.writestr("score.xml", content)
    return path


def _format_kern_note(pitch_name, duration):
    """Return a kern token such as "8.cc#", or a rest if `pitch_name` is None."""
    undotted_duration = duration / _DOT_RATIO
    if undotted_duration in _NOTE_TYPES_BY_QUARTERS:
        note_value = f"{int(4 / undotted_duration)}."
    else:
        note_value = f"{int(4 / duration)}"
    if pitch_name is None:
        return f"{note_value}r"
    step, alteration, octave = _parse_pitch_name(pitch_name)
    letters = step.lower() * (octave - 3) if octave > 3 else step * (4 - octave)
    accidentals = "#" * alteration if alteration > 0 else "-" * -alteration
    return note_value + letters + accidentals


def format_kern(measures, metre=(4, 4)):
    """Return a one-spine kern file. Its title is not ASCII, to exercise text encodings."""
    beats, unit = metre
    records = ["!!!OTL: Zażółć", "**kern", f"*M{beats}/{unit}"]
    for measure in measures:
        for pitch_names, duration in _iter_events(measure):
            records.append(" ".join(_format_kern_note(name, duration) for name in pitch_names))
        records.append("=")
    return "\n".join([*records, "*-", ""])


def format_mei_measure(*events, control_events=""):
    """Return a <measure> with one staff, whose one layer has `events`."""
    layer = f'<layer n="1">{"".join(events)}</layer>'
    return f'<measure><staff n="1">{layer}</staff>{control_events}</measure>'


def format_mei(
    section_content,
    score_attributes='meter.count="4" meter.unit="4"',
    staff_definitions='<staffDef n="1" lines="5"/>',
):
    """Return an MEI document, given the XML of its measures."""
    return (
        '<mei xmlns="http://www.music-encoding.org/ns/mei" meiversion="5.0"><music><body><mdiv>'
        f"<score><scoreDef {score_attributes}><staffGrp>{staff_definitions}</staffGrp>"
        f"</scoreDef><section>{section_content}</section></score></mdiv></body></music></mei>"
    )


def parse_as_musicxml(*parts, **options):
    """Return the piece that is read from `format_musicxml(*parts, **options)`."""
    return parse_xml(format_musicxml(*parts, **options).encode())


def parse_kern_spine(tokens):
    """Return the piece that is read from one spine, given as space-separated tokens."""
    return parse_kern(tokens.replace(" ", "\n").encode())


def list_exact_notes(piece):
    """Return (onset, duration, pitch) for each pitched note, without rounding."""
    return piece.notes[["onset", "length", "pitch"]].tolist()


def format_step_names(piece):
    """Return the letter of each note, for a piece without accidentals."""
    return "".join("C.D.EF.G.A.B"[pitch % 12] for pitch in piece.notes["pitch"])


def list_bar_ends(piece):
    """Return the end of each bar in quarters, up to the end of the last note."""
    bar_ends = []
    tick = 0
    while tick < piece.end * TICKS_PER_QUARTER:
        _, tick = get_bar_bounds(piece.bars, tick)
        bar_ends.append(tick / TICKS_PER_QUARTER)
    return bar_ends
