"""Playing order in scores: repeats, endings, jumps, and the ties and bars that cross them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrunp.formats.notation.read import parse_kern, parse_xml

from ..support.scores import (
    REPEAT_END,
    REPEAT_START,
    WHOLE_C,
    WHOLE_D,
    WHOLE_E,
    WHOLE_F,
    WHOLE_G,
    format_mei,
    format_mei_measure,
    format_musicxml,
    format_musicxml_note,
    format_sound_direction,
    format_step_names,
    list_bar_ends,
    list_exact_notes,
    parse_as_musicxml,
    parse_kern_spine,
)

REPEAT_END_THREE_TIMES = REPEAT_END.replace("/>", ' times="3"/>')
FINE = format_sound_direction('fine="yes"')
DA_CAPO = format_sound_direction('dacapo="yes"')
SEGNO = format_sound_direction('segno="s"')
DAL_SEGNO = format_sound_direction('dalsegno="s"')
CODA = format_sound_direction('coda="c"')
TO_CODA = format_sound_direction('tocoda="c"')


def make_ending(number, content, repeats=False):
    """Return a measure under an ending bracket, with a closing repeat sign if `repeats`."""
    repeat_sign = '<repeat direction="backward"/>' if repeats else ""
    return [
        f'<barline location="left"><ending number="{number}" type="start"/></barline>',
        content,
        f'<barline location="right"><ending number="{number}" type="stop"/>{repeat_sign}</barline>',
    ]


def format_tied_whole_note(pitch_name, *tie_types):
    ties = "".join(f'<tied type="{tie_type}"/>' for tie_type in tie_types)
    return format_musicxml_note(pitch_name, 4, suffix=f"<notations>{ties}</notations>")


def format_words(words):
    return f"<direction><direction-type><words>{words}</words></direction-type></direction>"


SEGNO_SYMBOL = "<direction><direction-type><segno/></direction-type></direction>"
CODA_SYMBOL = "<direction><direction-type><coda/></direction-type></direction>"
FIRST_ENDING_D = make_ending(1, WHOLE_D, repeats=True)
SECOND_ENDING_E = make_ending(2, WHOLE_E)
# By name: the measures, and the expected playing order.
NAVIGATION_CASES = {
    "repeat from the start": ([WHOLE_C, [WHOLE_D, REPEAT_END], WHOLE_E], "CDCDE"),
    "two explicit repeats": (
        [
            WHOLE_C,
            [REPEAT_START, WHOLE_D],
            [WHOLE_E, REPEAT_END],
            [REPEAT_START, WHOLE_F, REPEAT_END],
            WHOLE_G,
        ],
        "CDEDEFFG",
    ),
    "implicit second start": ([[WHOLE_C, REPEAT_END], [WHOLE_D, REPEAT_END]], "CCDD"),
    "three passes": ([WHOLE_C, [WHOLE_D, REPEAT_END_THREE_TIMES], WHOLE_E], "CDCDCDE"),
    "two endings": ([WHOLE_C, FIRST_ENDING_D, SECOND_ENDING_E, WHOLE_F], "CDCEF"),
    "ending for two passes": (
        [
            WHOLE_C,
            make_ending("1, 2", WHOLE_D, repeats=True),
            make_ending(3, WHOLE_E),
            [WHOLE_F, REPEAT_END],
        ],
        "CDCDCEFF",
    ),
    "three endings": (
        [WHOLE_C, FIRST_ENDING_D, make_ending(2, WHOLE_E, repeats=True), make_ending(3, WHOLE_F)],
        "CDCECF",
    ),
    "last ending starts a repeat": (
        [WHOLE_C, FIRST_ENDING_D, [REPEAT_START, *SECOND_ENDING_E], [WHOLE_F, REPEAT_END]],
        "CDCEFEF",
    ),
    "bracket shorter than its ending": (
        [WHOLE_C, make_ending(1, WHOLE_D), [WHOLE_E, REPEAT_END], make_ending(2, WHOLE_F), WHOLE_G],
        "CDECFG",
    ),
    "da capo al fine": ([[WHOLE_C, REPEAT_END], [WHOLE_D, FINE], [WHOLE_E, DA_CAPO]], "CCDECD"),
    "da capo skips the first ending": (
        [WHOLE_C, FIRST_ENDING_D, SECOND_ENDING_E, [WHOLE_F, DA_CAPO]],
        "CDCEFCEF",
    ),
    "dal segno al coda": (
        [WHOLE_C, [SEGNO, WHOLE_D], [WHOLE_E, TO_CODA], [WHOLE_F, DAL_SEGNO], [CODA, WHOLE_G]],
        "CDEFDEG",
    ),
    "nested repeats": (
        [[REPEAT_START, WHOLE_C], [REPEAT_START, WHOLE_D, REPEAT_END], [WHOLE_E, REPEAT_END]],
        "CDDECDDE",
    ),
    "endings within an outer repeat": (
        [
            [REPEAT_START, WHOLE_G],
            [REPEAT_START, WHOLE_C],
            FIRST_ENDING_D,
            SECOND_ENDING_E,
            [WHOLE_F, REPEAT_END],
        ],
        "GCDCEF" * 2,
    ),
    "repeat within a passage that has endings": (
        [
            [REPEAT_START, WHOLE_G],
            [REPEAT_START, WHOLE_C, REPEAT_END],
            FIRST_ENDING_D,
            SECOND_ENDING_E,
        ],
        "GCCDGCCE",
    ),
    "unnumbered endings": (
        [WHOLE_C, make_ending("", WHOLE_D, repeats=True), make_ending("", WHOLE_E)],
        "CDCE",
    ),
    "repeat start given only as a sound": (
        [WHOLE_C, ['<sound forward-repeat="yes"/>', WHOLE_D], [WHOLE_E, REPEAT_END]],
        "CDEDE",
    ),
    "repeat signs within measures": (
        [
            ["C4:3", REPEAT_START.replace("left", "middle"), "D4:1"],
            ["E4:3", REPEAT_END.replace("right", "middle"), "F4:1"],
        ],
        "CDEDEF",
    ),
    "repeat after the jump": (
        [
            [WHOLE_C, REPEAT_END.replace("/>", ' after-jump="yes"/>')],
            [WHOLE_D, FINE],
            [WHOLE_E, DA_CAPO],
        ],
        "CCDECCD",
    ),
    "to coda on a stated pass": (
        [
            [WHOLE_C, format_sound_direction('tocoda="c" time-only="3"')],
            [WHOLE_D, REPEAT_END_THREE_TIMES],
            [CODA, WHOLE_E],
        ],
        "CDCDCE",
    ),
    "da capo in a first ending": (
        [WHOLE_C, [*make_ending(1, WHOLE_D), DA_CAPO], SECOND_ENDING_E, WHOLE_F],
        "CDCEF",
    ),
    "printed da capo al fine": (
        [WHOLE_C, [WHOLE_D, format_words("Fine")], [WHOLE_E, format_words("D.C. al Fine")]],
        "CDECD",
    ),
    "printed dal segno al coda": (
        [
            WHOLE_C,
            [SEGNO_SYMBOL, WHOLE_D, format_words("To Coda")],
            [WHOLE_E, format_words("D.S. al Coda")],
            [CODA_SYMBOL, WHOLE_F],
        ],
        "CDEDF",
    ),
    "two coda symbols": (
        [
            [WHOLE_C, CODA_SYMBOL],
            [WHOLE_D, format_words("Da Capo al Coda")],
            [CODA_SYMBOL, WHOLE_E],
        ],
        "CDCE",
    ),
    "words beside an encoded jump": (
        [[WHOLE_C, FINE], [WHOLE_D, format_words("D.C. al Fine")], [WHOLE_E, DA_CAPO]],
        "CDEC",
    ),
    "words before the section's repeat sign": (
        [
            [WHOLE_C, format_words("Fine")],
            [REPEAT_START, WHOLE_D, format_words("Menuetto da capo")],
            [WHOLE_E, REPEAT_END],
        ],
        "CDEDEC",
    ),
    "expressive words are not a fine": (
        [[WHOLE_C, format_words("dim. al fine")], [WHOLE_D, format_words("D.C.")]],
        "CDCD",
    ),
}


@pytest.mark.parametrize("name", NAVIGATION_CASES)
def test_musicxml_repeats_endings_and_jumps_are_followed(name):
    measures, expected_order = NAVIGATION_CASES[name]
    piece = parse_as_musicxml(measures)
    assert format_step_names(piece) == expected_order
    assert piece.warnings == ()


@st.composite
def draw_passage(draw, depth=0):
    """Return the measures of a repeated passage with others nested in it, and its playing order."""
    first_step, last_step = draw(st.text("CDEFGAB", min_size=2, max_size=2))
    pass_count = draw(st.integers(2, 3))
    measures = [[REPEAT_START, f"{first_step}4:4"]]
    order = first_step
    for _ in range(draw(st.integers(0, 2 - depth))):
        inner_measures, inner_order = draw(draw_passage(depth + 1))
        measures += inner_measures
        order += inner_order
    measures.append([f"{last_step}4:4", REPEAT_END.replace("/>", f' times="{pass_count}"/>')])
    return measures, (order + last_step) * pass_count


@settings(max_examples=30, derandomize=True)
@given(draw_passage())
def test_nested_repeats_multiply(passage):
    measures, expected_order = passage
    assert format_step_names(parse_as_musicxml(measures)) == expected_order


def test_repeats_and_jumps_stay_within_their_movement():
    measures = [
        WHOLE_G,
        WHOLE_G,
        [WHOLE_C, REPEAT_END],
        [WHOLE_D, FINE],
        [WHOLE_E, DA_CAPO],
        WHOLE_F,
    ]
    document = format_musicxml(measures, measure_labels=[[1, 2, 1, 2, 3, 1]])
    assert format_step_names(parse_xml(document.encode())) == "GGCCDECDF"


@pytest.mark.parametrize(
    ("words", "expected_cause"),
    [
        ("D.S. al Fine", "no segno precedes it"),
        ("D.C. al Fine", "no Fine precedes it"),
        ("D.C. al Coda", "no coda sign precedes it"),
        ("Osanna da capo", "its target is unclear"),
    ],
)
def test_jump_that_cannot_be_followed_is_reported_with_its_bar(words, expected_cause):
    piece = parse_as_musicxml([WHOLE_C, [WHOLE_D, format_words(words)], WHOLE_E])
    assert format_step_names(piece) == "CDE"
    assert piece.warnings == (f'bar 2: "{words}" is not followed, because {expected_cause}',)


def test_unreachable_ending_is_reported_with_its_bar():
    piece = parse_as_musicxml([WHOLE_C, make_ending(1, WHOLE_D), SECOND_ENDING_E])
    assert piece.warnings == ("bar 3: never played, because no repeat sign or jump leads there",)


def test_kern_follows_printed_jumps():
    piece = parse_kern_spine("**kern *M4/4 1c !!LO:TX:t=Fine = !LO:TX:a:t=Da\\nCapo 1d == *-")
    assert format_step_names(piece) == "CDC"


@pytest.mark.parametrize(
    ("fine", "da_capo"),
    [
        ('<dir tstamp="4" staff="1">Fine</dir>', '<dir tstamp="4" staff="1">D.C. al Fine</dir>'),
        ('<repeatMark tstamp="4" func="fine"/>', '<repeatMark tstamp="4" func="daCapo"/>'),
    ],
)
def test_mei_follows_printed_and_encoded_jumps(fine, da_capo):
    measures = format_mei_measure('<note pname="c" oct="4" dur="1"/>', control_events=fine)
    measures += format_mei_measure('<note pname="d" oct="4" dur="1"/>', control_events=da_capo)
    assert format_step_names(parse_xml(format_mei(measures).encode())) == "CDC"


def test_printed_bars_follow_repeats_and_split_bars():
    measures = ["G4:1", "C5:3", ["D5:2", REPEAT_END], "E5:1", "F5:3"]
    document = format_musicxml(measures, metre=(3, 4), measure_labels=[[0, 1, 2, "X1", 3]])
    musicxml_piece = parse_xml(document.encode())
    kern_piece = parse_kern_spine("**kern *M3/4 4g =1 2.cc =2 2dd =:|! 4ee =3 2.ff == *-")
    for piece in musicxml_piece, kern_piece:
        starts, ends, numbers, indices = zip(*piece.printed_bars, strict=True)
        assert (*starts, ends[-1]) == (0, 1, 4, 6, 7, 10, 12, 13, 16)
        assert numbers == (0, 1, 2, 0, 1, 2, 2, 3)
        assert indices == (0, 1, 2, 0, 1, 2, 3, 4)


def test_kern_follows_its_default_expansion_list():
    piece = parse_kern_spine(
        "**kern *>[A,B1,A,B2] *>norep[A,B2] *M4/4 *>A 1c = *>B1 1d =:|! *>B2 1e == *-"
    )
    assert format_step_names(piece) == "CDCE"


def test_kern_section_can_start_within_a_bar():
    piece = parse_kern_spine("**kern *>[A,B,B] *M4/4 *>A 1c = 2d *>B 2e = 1f = 2g == *-")
    assert format_step_names(piece) == "CDEFGEFG"
    assert list_bar_ends(piece) == [4, 8, 12, 16, 20, 24]


def test_kern_without_expansion_list_follows_repeat_bar_lines():
    piece = parse_kern_spine("**kern *M4/4 1c =!|: 1d =:|!|: 1e =:|! *-")
    assert format_step_names(piece) == "CDDEE"


def test_repeat_sign_within_a_bar_does_not_move_bar_lines():
    measures = ["G4:1", "C5:3", ["D5:2", REPEAT_END], "E5:1", "F5:3", "G5:2"]
    piece = parse_as_musicxml(measures, metre=(3, 4))
    assert piece.pickup == 1
    assert len(piece.metres) == 2
    assert list_bar_ends(piece) == [1, 4, 7, 10, 13, 16, 19]


def test_musicxml_tie_chain_is_one_note():
    measures = [
        format_tied_whole_note("C4", "start"),
        format_tied_whole_note("C4", "stop", "start"),
        format_tied_whole_note("C4", "stop"),
        WHOLE_C,
    ]
    assert list_exact_notes(parse_as_musicxml(measures)) == [(0, 12, 60), (12, 4, 60)]


def test_tie_continues_into_both_endings():
    tie_end = format_tied_whole_note("D4", "stop")
    measures = [
        format_tied_whole_note("D4", "start"),
        make_ending(1, tie_end, repeats=True),
        make_ending(2, tie_end),
    ]
    assert list_exact_notes(parse_as_musicxml(measures)) == [(0, 8, 62), (8, 8, 62)]


def test_kern_chord_notes_are_tied_independently():
    piece = parse_kern(b"**kern\n[2c [2e\n=\n2c_ 2e]\n=\n4c]\n*-")
    assert list_exact_notes(piece) == [(0, 5, 60), (0, 4, 64)]
