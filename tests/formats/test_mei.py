"""Native MEI's own constructs: copies, defaults, similes, ties, alternatives and tablature."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrunp.errors import InputError
from dtrunp.formats.notation.read import parse_xml

from ..support.scores import format_mei, format_mei_measure, format_step_names, list_exact_notes

COMPOUND_TIME = 'meter.count="6" meter.unit="8"'


def format_note(step, note_value=1, attributes=""):
    return f'<note pname="{step}" oct="4" dur="{note_value}" {attributes}/>'


def format_staff(number, *layers):
    content = "".join(
        f'<layer n="{index}">{layer}</layer>' for index, layer in enumerate(layers, 1)
    )
    return f'<staff n="{number}">{content}</staff>'


def format_measure(*staves):
    return f"<measure>{''.join(staves)}</measure>"


def parse_measures(*measures, **options):
    return parse_xml(format_mei("".join(measures), **options).encode())


def list_durations(piece):
    return piece.notes["length"].tolist()


@pytest.mark.parametrize("attribute", ["copyof", "sameas"])
@pytest.mark.parametrize("tag", ["measure", "staff", "layer", "tuplet", "beam", "chord", "note"])
def test_copy_of_any_element_sounds_like_its_original(tag, attribute):
    chord = '<chord dur="8" dots="1"><note pname="c" oct="4"/><note pname="e" oct="4"/></chord>'
    beam = f'<beam><note pname="g" oct="4" dur="16" accid="s"/>{chord}</beam>'
    measure = format_mei_measure(f'<tuplet num="3" numbase="2">{beam}</tuplet>')
    element_pattern = rf"<{tag}\b[^>]*/>|<{tag}\b.*</{tag}>"
    original = measure.replace(f"<{tag}", f'<{tag} xml:id="a"', 1)
    number = 'n="1"' if tag in ("staff", "layer") else ""
    copy = re.sub(element_pattern, f'<{tag} {number} {attribute}="#a"/>', measure, count=1)
    expected_notes = list_exact_notes(parse_measures(measure, measure))
    assert len(expected_notes) == 6
    assert list_exact_notes(parse_measures(original, copy)) == expected_notes
    assert list_exact_notes(parse_measures(copy, original)) == expected_notes


def test_copy_can_override_attributes_and_refer_to_a_later_copy():
    events = ['<note copyof="#b" oct="5"/>', '<note xml:id="b" copyof="#a" dur="4"/>']
    piece = parse_measures(format_mei_measure(*events, format_note("d", 2, 'xml:id="a"')))
    assert list_exact_notes(piece) == [(0, 1, 74), (1, 1, 62), (2, 2, 62)]


def test_copied_layer_keeps_the_ties_between_its_notes():
    notes = [format_note("c", 2, f'xml:id="{name}"') for name in "ab"]
    original = format_mei_measure(*notes, control_events='<tie startid="#a" endid="#b"/>')
    copy = '<measure><staff n="1"><layer n="1" copyof="#voice"/></staff></measure>'
    piece = parse_measures(original.replace("<layer", '<layer xml:id="voice"'), copy)
    assert list_exact_notes(piece) == [(0, 4, 60), (4, 4, 60)]


def test_note_shared_by_two_voices_sounds_once_and_takes_time_in_both():
    upper = format_note("c", 2, 'xml:id="a"') + format_note("g", 2)
    lower = '<note sameas="#a"/>' + format_note("e", 2)
    piece = parse_measures(format_measure(format_staff(1, upper, lower)))
    assert list_exact_notes(piece) == [(0, 2, 60), (2, 2, 64), (2, 2, 67)]


@pytest.mark.parametrize(
    ("change", "expected_pitches"),
    [
        ('<keySig sig="1s"/>', [65, 66, 71, 66]),
        (
            '<keySig><keyAccid pname="f" accid="s"/><keyAccid pname="b" accid="f"/></keySig>',
            [65, 66, 70, 66],
        ),
    ],
)
def test_key_signature_applies_from_its_position_in_every_voice(change, expected_pitches):
    upper = format_note("f", 2) + change + format_note("b", 2)
    lower = '<space dur="2"/>' + format_note("f", 2)
    measures = format_measure(format_staff(1, upper, lower)), format_mei_measure(format_note("f"))
    assert parse_measures(*measures).notes["pitch"].tolist() == expected_pitches


@pytest.mark.parametrize("level", ["scoreDef", "staffDef", "layerDef"])
def test_defaults_apply_from_each_level_of_definition(level):
    document = format_mei(
        format_mei_measure('<note pname="c"/><note pname="d"/>'),
        staff_definitions='<staffDef n="1" lines="5"><layerDef n="1"/></staffDef>',
    )
    defaults = 'oct.default="5" dur.default="2" trans.semi="-2"'
    piece = parse_xml(document.replace(f"<{level}", f"<{level} {defaults}").encode())
    assert list_exact_notes(piece) == [(0, 2, 70), (2, 2, 72)]


def test_omitted_octave_and_duration_are_those_of_the_previous_note():
    piece = parse_measures(format_mei_measure('<note pname="c" oct="3" dur="2"/><note pname="d"/>'))
    assert list_exact_notes(piece) == [(0, 2, 48), (2, 2, 50)]


@pytest.mark.parametrize("next_tag", ["<measure", "<staff ", "<layer"])
def test_staff_definition_applies_wherever_it_stands(next_tag):
    measure = format_mei_measure(format_note("f"))
    redefined_measure = measure.replace(next_tag, f'<staffDef n="1" keysig="1s"/>{next_tag}')
    assert parse_measures(measure, redefined_measure).notes["pitch"].tolist() == [65, 66]


def test_control_event_within_a_layer_applies():
    notes = [format_note("c", 2, f'xml:id="{name}"') for name in "ab"]
    piece = parse_measures(format_mei_measure(*notes, '<tie startid="#a" endid="#b"/>'))
    assert list_exact_notes(piece) == [(0, 4, 60)]


@pytest.mark.parametrize(
    ("attributes", "note_count", "expected_total"),
    [
        ('num="2"', 2, 1.5),
        ('num="3"', 3, 1),
        ('num="4"', 4, 1.5),
        ('num="5"', 5, 2),
        ('num="5" dur="4" dots="1"', 5, 1.5),
    ],
)
def test_tuplet_without_a_base_takes_its_conventional_time(attributes, note_count, expected_total):
    tuplet = f"<tuplet {attributes}>{format_note('c', 8) * note_count}</tuplet>"
    piece = parse_measures(format_mei_measure(tuplet), score_attributes=COMPOUND_TIME)
    assert list_durations(piece) == pytest.approx([expected_total / note_count] * note_count)


@pytest.mark.parametrize(
    "dotted_note",
    [
        '<note pname="c" oct="4" dur="2"><dot/></note>',
        format_note("c", 2) + "<dot/>",
        format_note("c", 2) + "<supplied><dot/></supplied>",
        format_note("c", 2, 'dots="1"') + "<dot/>",
    ],
)
def test_dot_element_lengthens_its_note_once(dotted_note):
    piece = parse_measures(format_mei_measure(dotted_note, format_note("d", 4)))
    assert list_exact_notes(piece) == [(0, 3, 60), (3, 1, 62)]


def test_space_without_a_duration_fills_its_bar():
    upper = "<space/>" + format_note("c", 8) + format_note("d", 2)
    piece = parse_measures(format_measure(format_staff(1, upper, format_note("g"))))
    assert list_exact_notes(piece) == [(0, 4, 67), (1.5, 0.5, 60), (2, 2, 62)]


@pytest.mark.parametrize(
    "tie",
    [
        '<tie startid="#a" endid="#b"/>',
        '<tie staff="1" tstamp="1" tstamp2="1m+1"/>',
        '<tie staff="1" startid="#a" tstamp2="1m+1"/>',
        '<tie staff="1" tstamp="1" endid="#b"/>',
    ],
)
def test_tie_joins_the_common_pitches_of_two_chords(tie):
    first = '<chord xml:id="a" dur="1"><note pname="c" oct="4" accid="s"/><note pname="e" oct="4"/>'
    second = '<chord xml:id="b" dur="1"><note pname="c" oct="4"/><note pname="g" oct="4"/>'
    piece = parse_measures(
        format_mei_measure(first, "</chord>", control_events=tie),
        format_mei_measure(second, "</chord>"),
    )
    assert list_exact_notes(piece) == [(0, 8, 61), (0, 4, 64), (4, 4, 67)]
    assert piece.warnings == ()


@settings(max_examples=25, derandomize=True)
@given(
    steps=st.text("cdefg", min_size=1, max_size=4),
    layout=st.sampled_from(["sign first", "sign last", "one measure"]),
    blank=st.sampled_from(["<mSpace/>", "<mRest/>", ""]),
)
def test_multi_measure_repeat_covers_its_bars_in_any_layout(steps, layout, blank):
    bar_count = len(steps)
    sign = {1: "<mRpt/>", 2: "<mRpt2/>"}.get(bar_count, f'<multiRpt num="{bar_count}"/>')
    blanks = [] if layout == "one measure" else [blank] * (bar_count - 1)
    repeated = [*blanks, sign] if layout == "sign last" else [sign, *blanks]
    events = [*map(format_note, steps), *repeated, format_note("a")]
    piece = parse_measures(*map(format_mei_measure, events))
    assert format_step_names(piece) == (steps * 2 + "a").upper()
    assert piece.notes["onset"].tolist() == list(range(0, 4 * (2 * bar_count + 1), 4))


def test_measure_repeat_has_all_voices_and_ties_of_its_staff():
    tied_notes = format_note("c", 2, 'tie="i"') + format_note("c", 2, 'tie="t"')
    first_measure = format_measure(format_staff(1, tied_notes, format_note("e")))
    piece = parse_measures(first_measure, format_mei_measure("<mRpt/>"))
    assert list_exact_notes(piece) == [(0, 4, 60), (0, 4, 64), (4, 4, 60), (4, 4, 64)]


def test_beat_repeat_in_compound_time_repeats_a_dotted_beat():
    measure = format_mei_measure(*(format_note(step, 8) for step in "cde"), "<beatRpt/>")
    assert format_step_names(parse_measures(measure, score_attributes=COMPOUND_TIME)) == "CDECDE"


def test_repeat_sign_within_a_measure_is_followed():
    events = format_note("c", 2), '<barLine form="rptend"/>', format_note("d", 2)
    assert format_step_names(parse_measures(format_mei_measure(*events))) == "CCD"


def test_multi_measure_rest_in_an_unsupported_metre_has_valid_bars():
    measures = map(format_mei_measure, ['<multiRest num="2"/>', format_note("c")])
    piece = parse_measures(*measures, score_attributes='meter.count="3" meter.unit="3"')
    assert [metre.bar_quarters for metre in piece.metres] == [4]
    assert list_exact_notes(piece) == [(8, 4, 60)]


@pytest.mark.parametrize(
    "measure_content",
    [
        '<ossia><staff><layer>{1}</layer></staff><staff n="1"><layer>{0}</layer></staff></ossia>',
        '<ossia><oStaff n="1"><layer>{1}</layer></oStaff><staff n="1"><layer>{0}</layer></staff>'
        "</ossia>",
        '<staff n="1"><ossia><layer n="1">{0}</layer><oLayer>{1}</oLayer></ossia></staff>',
        '<staff n="1"><layer><app><rdg>{1}</rdg><lem>{0}</lem></app></layer></staff>',
        '<staff n="1"><layer><del>{1}</del><restore><del>{0}</del></restore></layer></staff>',
    ],
)
def test_only_the_main_reading_is_played(measure_content):
    measure = format_measure(measure_content.format(format_note("c"), format_note("e")))
    piece = parse_measures(measure)
    assert list_exact_notes(piece) == [(0, 4, 60)]
    assert piece.warnings == ()


def test_separate_parts_sound_together_in_their_own_keys():
    def format_part(key_signature, *events):
        score_attributes = f'meter.count="4" meter.unit="4" keysig="{key_signature}"'
        document = format_mei("".join(map(format_mei_measure, events)), score_attributes)
        return f"<part>{re.search('<score>(.*)</score>', document)[1]}</part>"

    parts = format_part("0", *map(format_note, "fga"))
    parts += format_part("1s", '<multiRest num="2"/>', format_note("f"))
    document = re.sub("<score>.*</score>", f"<parts>{parts}</parts>", format_mei(""))
    notes = parse_xml(document.encode()).notes[["onset", "pitch", "track"]].tolist()
    assert notes == [(0, 65, 1), (4, 67, 1), (8, 66, 2), (8, 69, 1)]


@pytest.mark.parametrize(
    ("notation_type", "tuning", "expected_pitches"),
    [
        ("tab.guitar", "", [42, 64]),
        ("tab.guitar", '<tuning tuning.standard="guitar.drop.D"/>', [40, 64]),
        ("tab.lute.french", "", [45, 67]),
        (
            "tab.guitar",
            '<tuning><course n="1" pname="e" oct="4" accid="f"/><course n="6" pname="c" oct="2"/>'
            "</tuning>",
            [38, 63],
        ),
    ],
)
def test_tablature_follows_its_tuning(notation_type, tuning, expected_pitches):
    measure = format_mei_measure(
        '<tabGrp dur="2"><note tab.course="6" tab.fret="2"/></tabGrp>',
        '<tabGrp><note tab.course="1" tab.fret="0"/></tabGrp>',
    )
    definition = f'<staffDef n="1" lines="6" notationtype="{notation_type}">{tuning}</staffDef>'
    piece = parse_measures(measure, staff_definitions=definition)
    assert piece.notes["pitch"].tolist() == expected_pitches
    assert list_durations(piece) == [2, 2]


def test_verses_give_syllables():
    verse = '<verse n="1"><syl wordpos="i" con="d">A</syl></verse>'
    first_note = f'<note pname="c" oct="4" dur="2">{verse}</note>'
    piece = parse_measures(format_mei_measure(first_note, format_note("d", 2, 'syl="men"')))
    assert list(piece.syllables) == [(0, "A", 1), (2, "men ", 1)]


@pytest.mark.parametrize(
    ("event", "control_event", "expected_warning"),
    [
        ('<note copyof="#absent"/>', "", "its copyof has no target"),
        ('<note dur="1"/>', "", "a note without a pitch"),
        (format_note("c", 1, 'accid="1qs"'), "", "a microtone"),
        (format_note("c", 1, 'tuplet="i1"'), "", "a tuplet without a number"),
        (f"<unknown>{format_note('c')}</unknown>", "", "verovio could not read some notes"),
        ("<mSpace/>", '<cpMark staff="1" tstamp="1"/>', "copy another passage"),
        (format_note("c"), '<tie staff="1" tstamp="2" tstamp2="0m+3"/>', "no equal pitches"),
    ],
)
def test_unfollowed_construct_is_reported_with_its_bar(event, control_event, expected_warning):
    measure = format_mei_measure(event, control_events=control_event)
    piece = parse_measures(
        format_mei_measure(format_note("g")), measure.replace("<measure", '<measure n="12"')
    )
    assert any(re.match(f"bar 12: .*{expected_warning}", warning) for warning in piece.warnings)


def test_copies_that_multiply_beyond_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr("dtrunp.formats.notation.mei.copies._MAX_COPIED_ELEMENTS", 100)
    beams = [f'<beam xml:id="b0">{format_note("c", 8)}</beam>']
    for level in range(1, 10):
        copy = f'<beam copyof="#b{level - 1}"/>'
        beams.append(f'<beam xml:id="b{level}">{copy * 2}</beam>')
    with pytest.raises(InputError, match="its copies have more than 100 elements"):
        parse_measures(format_mei_measure(*beams))


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_cause"),
    [
        ('oct="4"', 'oct="x"', "oct of a <note> is 'x'"),
        ('<staff n="1"', '<staff n="2"', "staff 2 has no <staffDef>"),
    ],
)
def test_value_that_would_crash_verovio_is_refused_by_bar(valid_text, invalid_text, expected_cause):
    measure = format_mei_measure(format_note("c"))
    with pytest.raises(InputError, match=f"bar 2 .*{expected_cause}"):
        parse_measures(measure, measure.replace(valid_text, invalid_text))
