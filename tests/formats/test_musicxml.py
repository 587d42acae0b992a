"""MusicXML's own constructs: ties, parts, similes, slashes, tremolos, lyrics and numbers."""

import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrunp.errors import InputError
from dtrunp.formats.notation.read import parse_xml

from ..support.scores import (
    REPEAT_END,
    WHOLE_C,
    WHOLE_D,
    WHOLE_E,
    format_cursor_move,
    format_musicxml,
    format_musicxml_note,
    format_sound_direction,
    format_step_names,
    list_exact_notes,
    parse_as_musicxml,
)

BACK_TO_BAR_LINE = format_cursor_move("backup", 4)
TIE_START = '<tie type="start"/>'
TIE_STOP = '<tie type="stop"/>'


def format_voiced_note(pitch_name, duration, voice, staff, extra=""):
    suffix = f"{extra}<voice>{voice}</voice><staff>{staff}</staff>"
    return format_musicxml_note(pitch_name, duration, suffix=suffix)


def format_measure_style(content, attributes=""):
    return f"<attributes><measure-style {attributes}>{content}</measure-style></attributes>"


def format_tremolo(kind, slash_count):
    tremolo = f'<tremolo type="{kind}">{slash_count}</tremolo>'
    return f"<notations><ornaments>{tremolo}</ornaments></notations>"


def format_lyric(verse, text, position="single"):
    return f'<lyric number="{verse}"><syllabic>{position}</syllabic><text>{text}</text></lyric>'


def add_note_attributes(note, attributes):
    return note.replace("<note>", f"<note {attributes}>")


@settings(max_examples=30, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 2), st.integers(1, 4)), min_size=1, max_size=4))
def test_unison_ties_stay_in_their_own_voices(voices):
    first_measure = []
    second_measure = []
    for voice, (staff, tail_quarters) in enumerate(voices, 2):
        first_measure += [format_voiced_note("C4", 4, voice, staff, TIE_START), BACK_TO_BAR_LINE]
        tail = format_voiced_note("C4", tail_quarters, voice, staff, TIE_STOP)
        second_measure = [tail, format_cursor_move("backup", tail_quarters), *second_measure]
    piece = parse_as_musicxml([first_measure, second_measure])
    expected = sorted((0, staff, 4 + tail_quarters) for staff, tail_quarters in voices)
    assert sorted(piece.notes[["onset", "track", "length"]].tolist()) == expected


def test_tie_can_cross_staves_but_not_parts():
    start = format_voiced_note("C4", 4, 1, 1, TIE_START)
    stop = format_voiced_note("C4", 4, 5, 2, TIE_STOP)
    assert list_exact_notes(parse_as_musicxml([start, stop])) == [(0, 8, 60)]
    assert list_exact_notes(parse_as_musicxml([start, "r:4"], ["r:4", stop])) == [
        (0, 4, 60),
        (4, 4, 60),
    ]


def test_notes_and_ties_can_be_limited_to_one_pass():
    first_time = add_note_attributes(format_musicxml_note("C4", 2), 'time-only="1"')
    second_time = add_note_attributes(format_musicxml_note("E4", 2), 'time-only="2"')
    tied_second_time = format_musicxml_note("G4", 1, suffix='<tie type="start" time-only="2"/>')
    tie_end = format_musicxml_note("G4", 1, suffix=TIE_STOP)
    backup = format_cursor_move("backup", 2)
    piece = parse_as_musicxml(
        [[first_time, backup, second_time, tied_second_time, tie_end, REPEAT_END]]
    )
    assert list_exact_notes(piece) == [(0, 2, 60), (2, 1, 67), (3, 1, 67), (4, 2, 64), (6, 2, 67)]


@pytest.mark.parametrize("labels", [[1, 2, "X1"], [5, 6, 7], [1, 1, 1], [3, 2, 1]])
def test_parts_correspond_by_position_whatever_their_numbers(labels):
    document = format_musicxml(
        ["r:4"] * 3, [WHOLE_C, WHOLE_D, WHOLE_E], measure_labels=[[1, 2, 3], labels]
    )
    assert list_exact_notes(parse_xml(document.encode())) == [(0, 4, 60), (4, 4, 62), (8, 4, 64)]


def test_part_that_omits_measures_is_aligned_by_number_or_reported():
    def parse_with_labels(labels):
        document = format_musicxml(
            [WHOLE_C, WHOLE_E], ["r:4"] * 3, measure_labels=[labels, [1, 2, 3]]
        )
        return parse_xml(document.encode())

    assert list_exact_notes(parse_with_labels([1, 3])) == [(0, 4, 60), (8, 4, 64)]
    (warning,) = parse_with_labels([8, 9]).warnings
    assert warning.startswith("bar 2: a part ends here")


def test_tied_tremolos_are_all_strokes():
    measures = [
        format_musicxml_note("C4", 4, suffix=tie + format_tremolo("single", 1))
        for tie in (TIE_START, TIE_STOP)
    ]
    strokes = [(index / 2, 0.5, 60) for index in range(16)]
    assert list_exact_notes(parse_as_musicxml(measures)) == strokes


def test_two_note_tremolo_alternates():
    notes = [
        format_musicxml_note(name, 1, suffix=format_tremolo(kind, 1)).replace("quarter", "half")
        for name, kind in (("C4", "start"), ("E4", "stop"))
    ]
    expected = [(0, 0.5, 60), (0.5, 0.5, 64), (1, 0.5, 60), (1.5, 0.5, 64), (2, 2, 67)]
    assert list_exact_notes(parse_as_musicxml([[*notes, "G4:2"]])) == expected


@settings(max_examples=30, derandomize=True)
@given(
    pattern=st.text("CDEFG", min_size=1, max_size=4),
    repeat_count=st.integers(1, 6),
    is_written_out=st.booleans(),
)
def test_measure_repeat_sounds_once_whether_or_not_it_is_written_out(
    pattern, repeat_count, is_written_out
):
    repeated_steps = (pattern * 6)[:repeat_count]
    repeated = [[f"{step}4:4" if is_written_out else "r:4"] for step in repeated_steps]
    start = format_measure_style(f'<measure-repeat type="start">{len(pattern)}</measure-repeat>')
    repeated[0].insert(0, start)
    last = [format_measure_style('<measure-repeat type="stop"/>'), "r:4"]
    piece = parse_as_musicxml([*(f"{step}4:4" for step in pattern), *repeated, last, "A4:4"])
    assert format_step_names(piece) == pattern + repeated_steps + "A"


def test_measure_repeat_applies_to_its_own_staff_and_keeps_ties():
    first_measure = [
        format_voiced_note("G4", 4, 1, 1),
        BACK_TO_BAR_LINE,
        format_voiced_note("C3", 2, 5, 2, TIE_START),
        format_voiced_note("C3", 1, 5, 2, TIE_STOP),
    ]
    start = format_measure_style('<measure-repeat type="start">1</measure-repeat>', 'number="2"')
    piece = parse_as_musicxml([first_measure, [start, "r:4"]])
    assert list_exact_notes(piece) == [(0, 3, 48), (0, 4, 67), (4, 3, 48)]


def test_beat_repeat_over_rests_continues_across_a_bar_line():
    start = format_measure_style('<beat-repeat type="start"/>')
    stop = format_measure_style('<beat-repeat type="stop"/>')
    measures = [["C4:1/2 D4:1/2", start, "r:1"], ["r:1", stop, "r:1"], "E4:2"]
    piece = parse_as_musicxml(measures, metre=(2, 4))
    assert piece.notes["onset"].tolist() == [0, 0.5, 1, 1.5, 2, 2.5, 4]
    assert format_step_names(piece) == "CDCDCDE"


def test_measure_repeat_with_nothing_before_it_is_reported():
    start = format_measure_style('<measure-repeat type="start">1</measure-repeat>')
    piece = parse_as_musicxml([[start, "r:4"], WHOLE_C])
    assert piece.warnings == ("bar 1: a repeat sign has nothing before it to repeat",)


@pytest.mark.parametrize(
    "silent_measure",
    [
        [format_musicxml_note("B4", 4, suffix="<notehead>slash</notehead>")],
        [add_note_attributes(format_musicxml_note("B4", 4), 'dynamics="0.00"')],
        [
            format_measure_style('<slash type="start"/>'),
            "B4:4",
            format_measure_style('<slash type="stop"/>'),
        ],
        [
            '<attributes><staff-details number="2"><staff-type>ossia</staff-type></staff-details>'
            "</attributes>",
            format_voiced_note("B4", 4, 5, 2),
        ],
    ],
    ids=["slash notehead", "no volume", "slash style", "ossia"],
)
def test_placeholder_notes_take_time_but_are_silent(silent_measure):
    piece = parse_as_musicxml([WHOLE_C, silent_measure, WHOLE_D])
    assert list_exact_notes(piece) == [(0, 4, 60), (8, 4, 62)]


def test_part_can_be_doubled_an_octave_below():
    attributes = "<transpose><chromatic>0</chromatic><double/></transpose>"
    piece = parse_as_musicxml([WHOLE_C], part_attributes=[attributes])
    assert piece.notes["pitch"].tolist() == [48, 60]


def test_microtones_and_unplayable_pitches_are_reported_with_their_bars():
    microtone = format_musicxml_note("C4", 4).replace("<alter>0", "<alter>0.5")
    piece = parse_as_musicxml([microtone, "B9:4", microtone])
    assert piece.warnings == (
        "bars 1, 3: a microtone is rounded to a semitone",
        "bar 2: a note outside MIDI's range of pitches is left out",
    )


def test_dynamic_applies_when_words_accompany_it():
    direction = (
        "<direction><direction-type><dynamics><p/></dynamics></direction-type>"
        "<direction-type><words>dolce</words></direction-type></direction>"
    )
    assert parse_as_musicxml([["C4:2", direction, "D4:2"]]).notes["velocity"].tolist() == [80, 49]


def test_each_pass_sings_the_next_verse():
    verses = [
        format_musicxml_note(
            "C4", 2, suffix=format_lyric(1, "Ho", "begin") + format_lyric(2, "Oh")
        ),
        format_musicxml_note("D4", 2, suffix=format_lyric(1, "ly", "end")),
    ]
    refrain = [format_musicxml_note("E4", 4, suffix=format_lyric(1, "joy")), REPEAT_END]
    piece = parse_as_musicxml([verses, refrain])
    expected = [(0, "Ho", 1), (2, "ly ", 1), (4, "joy ", 1), (8, "Oh ", 1), (12, "joy ", 1)]
    assert list(piece.syllables) == expected
    assert piece.lyrics.tolist() == [0, 2, 4, 8, 12]


@pytest.mark.parametrize("value", ["NaN", "inf", "-inf", "1e308", "-1", "0", "0.5", "x", ""])
def test_any_invalid_number_gives_a_piece_or_an_input_error(value):
    tremolo_note = format_musicxml_note("D4", 2, suffix=format_tremolo("single", 2))
    measure_repeat = format_measure_style('<measure-repeat type="start">1</measure-repeat>')
    measures = [
        [format_sound_direction('tempo="60"'), "C4:2", format_cursor_move("forward", 1)],
        [tremolo_note, "E4+G4:2/3", REPEAT_END.replace("/>", ' times="3"/>')],
        [measure_repeat, "r:4"],
    ]
    transposition = "<staves>1</staves><transpose><chromatic>2</chromatic></transpose>"
    document = format_musicxml(measures, part_attributes=[transposition])
    for match in re.finditer(r'(?<=[>"])\d+(?=[<"])', document):
        damaged_document = document[: match.start()] + value + document[match.end() :]
        try:
            piece = parse_xml(damaged_document.encode())
        except InputError:
            continue
        assert 0 < piece.end <= piece.end_marker + 4 < 1000, match


def test_reading_time_is_linear_in_the_number_of_notes():
    def measure_cpu_seconds(measure_count):
        data = format_musicxml(*[["C4:1 D4:1 E4:1 G4:1"] * measure_count] * 2).encode()
        start = time.process_time()
        parse_xml(data)
        return time.process_time() - start

    small_seconds = max(measure_cpu_seconds(200) for _ in range(2))
    assert measure_cpu_seconds(3200) < 3 * 16 * small_seconds
