"""Times, pitches and bars read from MusicXML, kern and MEI."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrunp.formats.notation.read import parse_kern, parse_xml
from dtrunp.music.quantise import quantise_piece
from dtrunp.music.time import TICKS_PER_QUARTER, Metre

from ..support.scores import (
    DIVISIONS,
    WHOLE_C,
    WHOLE_F,
    WHOLE_G,
    format_cursor_move,
    format_kern,
    format_mei,
    format_mei_measure,
    format_musicxml_note,
    list_bar_ends,
    list_exact_notes,
    list_expected_notes,
    parse_as_musicxml,
    parse_kern_spine,
)

BEAT_RHYTHMS = st.sampled_from(["1", "1/2 1/2", "3/4 1/4", "1/3 1/3 1/3", "2/3 1/3", "1/4 1/4 1/2"])
PITCH_NAMES = st.sampled_from(["C4", "F#4", "F4", "Bb3", "B3", "G5", "C3+Eb4+G4", "E#4", "r"])
SIX_LINE_STAFF = "<staff-details><staff-lines>6</staff-lines></staff-details>"


@st.composite
def draw_score(draw):
    """Return measures in shorthand, the quarters per bar, and the quarters in the pickup."""
    beats = draw(st.integers(2, 4))
    first_measure_beats = draw(st.integers(1, beats))
    full_measure_count = draw(st.integers(1, 3))
    measures = []
    for beat_count in [first_measure_beats] + [beats] * full_measure_count:
        events = [
            f"{draw(PITCH_NAMES)}:{duration}"
            for _ in range(beat_count)
            for duration in draw(BEAT_RHYTHMS).split()
        ]
        measures.append(" ".join(events))
    return [*measures, f"C4:{beats}"], beats, first_measure_beats % beats


def format_transposition(semitones):
    return f"<attributes><transpose><chromatic>{semitones}</chromatic></transpose></attributes>"


def format_mei_quarter_note(step, attributes=""):
    return f'<note pname="{step}" oct="4" dur="4" {attributes}/>'


@settings(max_examples=25)
@given(draw_score())
def test_musicxml_and_kern_give_the_written_notes_and_bars(generated_score):
    measures, beats, pickup = generated_score
    expected_notes = list_expected_notes(measures)
    expected_onsets, expected_durations, _ = np.array(expected_notes).T
    musicxml_piece = parse_as_musicxml(measures, metre=(beats, 4))
    kern_piece = parse_kern(format_kern(measures, (beats, 4)).encode())
    for piece in musicxml_piece, kern_piece:
        np.testing.assert_allclose(list_exact_notes(piece), expected_notes, atol=1e-6)
        assert piece.pickup == pickup
        assert set(np.diff(list_bar_ends(piece))) == {beats}
        score = quantise_piece(piece)
        np.testing.assert_array_equal(score.onset, np.round(expected_onsets * TICKS_PER_QUARTER))
        np.testing.assert_array_equal(
            score.duration, np.round(expected_durations * TICKS_PER_QUARTER)
        )


def test_overfull_measure_moves_later_bar_lines():
    piece = parse_as_musicxml([WHOLE_C, "D4:4 E4:2", WHOLE_F, WHOLE_G])
    assert list_bar_ends(piece) == [4, 10, 14, 18]


def test_multi_measure_rest_does_not_change_the_metre():
    piece = parse_kern_spine("**kern *M2/4 2c " + "= 2r " * 5 + "= 2d")
    assert list_exact_notes(piece) == [(0, 2, 60), (12, 2, 62)]
    assert piece.metres == (Metre(0, 2, 4),)
    assert [bar.number for bar in piece.printed_bars] == list(range(1, 8))


def test_kern_note_can_cross_a_bar_line_without_a_tie():
    piece = parse_kern_spine("**kern *M2/2 = 2c 2.d = . 4e 2f = 1g == *- ")
    assert list_exact_notes(piece) == [(0, 2, 60), (2, 3, 62), (5, 1, 64), (6, 2, 65), (8, 4, 67)]
    assert list_bar_ends(piece) == [4, 8, 12]


def test_kern_without_bar_lines_or_tempo_keeps_its_metre_and_has_no_tempo():
    piece = parse_kern(b"**kern\n*M3/2\n" + b"2c 1e\n2d\n" * 20 + b"*-")
    assert len(piece.tempos) == 0
    assert piece.metres == (Metre(0, 3, 2),)
    assert list_exact_notes(piece)[:2] == [(0, 2, 60), (0, 4, 64)]


def test_grace_note_precedes_its_beat_and_cue_note_is_silent():
    grace_note = format_musicxml_note("D4", 1, prefix="<grace/>")
    cue_note = format_musicxml_note("D4", 1, prefix="<cue/>")
    # The first grace note would start before the piece, so it is dropped.
    musicxml_piece = parse_as_musicxml([[grace_note, "C4:2", grace_note, "E4:1", cue_note]])
    expected_notes = [(0, 2, 60), (1.875, 0.125, 62), (2, 1, 64)]
    assert list_exact_notes(musicxml_piece) == expected_notes
    assert list_exact_notes(parse_kern_spine("**kern 2c 8qd 4e *-")) == expected_notes


def test_tremolo_is_expanded_into_strokes():
    tremolo = '<notations><ornaments><tremolo type="single">1</tremolo></ornaments></notations>'
    piece = parse_as_musicxml([[format_musicxml_note("C4", 2, suffix=tremolo), "D4:2"]])
    strokes = [(index / 2, 0.5, 60) for index in range(4)]
    assert list_exact_notes(piece) == [*strokes, (2, 2, 62)]


def test_musicxml_times_follow_durations_instead_of_printed_values():
    late_second_voice = [
        WHOLE_C,
        format_cursor_move("backup", 4),
        format_cursor_move("forward", 1 / 3),
        "E4:1/3",
    ]
    rest_without_type = [
        "D4:1",
        f"<note><rest/><duration>{DIVISIONS}</duration></note>",
        "E4:1",
        format_cursor_move("forward", 1),
    ]
    doubled_divisions = [
        f"<attributes><divisions>{2 * DIVISIONS}</divisions></attributes>",
        WHOLE_F,
        WHOLE_G,
    ]
    piece = parse_as_musicxml([late_second_voice, rest_without_type, doubled_divisions])
    expected = [(0, 4, 60), (1 / 3, 1 / 3, 64), (4, 1, 62), (6, 1, 64), (8, 2, 65), (10, 2, 67)]
    np.testing.assert_allclose(list_exact_notes(piece), expected, atol=1e-6)
    assert list_bar_ends(piece) == [4, 8, 12]


def test_transposition_can_change_within_a_part():
    measures = [[format_transposition(-2), WHOLE_C], [format_transposition(-3), WHOLE_C]]
    assert parse_as_musicxml(measures).notes["pitch"].tolist() == [58, 57]


def test_tablature_that_duplicates_a_staff_is_not_played():
    clefs = (
        '<staves>2</staves><clef number="1"><sign>G</sign></clef>'
        '<clef number="2"><sign>TAB</sign></clef>'
    )
    tablature_note = format_musicxml_note("C4", 4, suffix="<voice>5</voice><staff>2</staff>")
    measure = [WHOLE_C, format_cursor_move("backup", 4), tablature_note]
    piece = parse_as_musicxml([measure], part_attributes=[clefs + SIX_LINE_STAFF])
    assert list_exact_notes(piece) == [(0, 4, 60)]
    assert len(piece.drums) == 0


def test_tablature_alone_is_played_as_pitched_notes():
    attributes = "<clef><sign>TAB</sign></clef>" + SIX_LINE_STAFF
    piece = parse_as_musicxml([WHOLE_C], part_attributes=[attributes])
    assert list_exact_notes(piece) == [(0, 4, 60)]
    assert len(piece.drums) == 0


def test_kern_staves_are_parts_at_sounding_pitch_with_key_and_lyrics():
    records = [
        "**kern **fing **kern **text",
        '*I"Corno * *I"Canto *',
        "*Icor * *Isoprn *",
        "*ITrd4c7 * * *",
        "*k[b-] * *k[b-] *",
        "*d: * *d: *",
        "*M2/4 * *M2/4 *",
        "*^ * *^ *",
        "2D 2A 1 4f 2d la",
        ". . . 4g . .",
        "*v *v * *v *v *",
        "= = =- =",
        "2AA . 2a la",
    ]
    piece = parse_kern("\r\n".join(records).replace(" ", "\t").encode("utf-8-sig"))
    pitch_ranges = [(part.name, part.lowest, part.highest) for part in piece.parts()]
    assert pitch_ranges == [("Canto", 62, 69), ("Corno", 45, 57)]
    assert piece.parts()[1].instrument == "horn"
    assert (piece.keys[0].sharps, piece.keys[0].minor) == (-1, True)
    assert piece.lyrics.tolist() == [0, 2]
    assert list_bar_ends(piece) == [2, 4]


def test_mei_applies_key_accidentals_octave_lines_corrections_and_repeat_signs():
    accidentals_measure = format_mei_measure(
        format_mei_quarter_note("f"),
        format_mei_quarter_note("f", 'accid="n"'),
        format_mei_quarter_note("f"),
        format_mei_quarter_note("c", 'accid="s" tie="i"'),
    )
    correction = (
        f"<choice><sic>{format_mei_quarter_note('d')}</sic>"
        f"<corr>{format_mei_quarter_note('e')}</corr></choice>"
    )
    octave_measure = format_mei_measure(
        format_mei_quarter_note("c", 'tie="t"'),
        format_mei_quarter_note("f", 'xml:id="a"'),
        correction,
        format_mei_quarter_note("g"),
        control_events='<octave staff="1" startid="#a" tstamp2="0m+3" dis="8" dis.place="above"/>',
    )
    repeated_measures = format_mei_measure(
        format_mei_quarter_note("a"), "<beatRpt/>", "<halfmRpt/>"
    ) + format_mei_measure("<mRpt/>")
    document = format_mei(
        accidentals_measure + octave_measure + repeated_measures,
        score_attributes='meter.count="4" meter.unit="4" keysig="1s"',
    )

    piece = parse_xml(document.encode())
    assert piece.notes["pitch"].tolist() == [66, 65, 65, 61, 78, 76, 67, *[69] * 8]
    assert piece.notes["length"][3] == 2  # the tied C sharp
    assert piece.end == 16
