"""Score files through the public API: containers, encodings, instruments and errors."""

import re
from importlib import metadata

import numpy as np
import pytest

import dtrunp
from dtrunp.corpus import cache
from dtrunp.corpus.sources import IgnoredFilesNotice
from dtrunp.formats import MAX_XML_BYTES
from dtrunp.formats.notation.read import parse_xml
from dtrunp.music.quantise import align_to_grid
from dtrunp.music.time import Metre

from ..support.midi import save_midi
from ..support.scores import (
    REPEAT_END,
    format_kern,
    format_musicxml,
    format_musicxml_note,
    format_sound_direction,
    list_exact_notes,
    list_expected_notes,
    parse_as_musicxml,
    save_compressed_musicxml,
)

# In 3/4, with a one-quarter pickup and a short last bar.
WALTZ = ["G4:1", "C5:3/2 B4:1/2 C5:1", "E4+G4:2 F#4:1", "G4:1/3 A4:1/3 Bb4:1/3 r:1 D5:1", "C5:2"]


class RecordingProgress(dtrunp.Progress):
    """Records notices, and the amount completed at each report."""

    def __init__(self):
        self.notices = []
        self.completed_amounts = []

    def notice(self, message):
        self.notices.append(message)

    def advance(self, task, done, total, detail=""):
        self.completed_amounts.append(done)


def format_part_definition(name, channel, program, extra_settings=""):
    """Return the children of a <score-part>. `channel` and `program` count from 1."""
    return (
        f'<part-name>{name}</part-name><score-instrument id="I{channel}"><instrument-name/>'
        f'</score-instrument><midi-instrument id="I{channel}">'
        f"<midi-channel>{channel}</midi-channel><midi-program>{program}</midi-program>"
        f"{extra_settings}</midi-instrument>"
    )


@pytest.fixture
def trio_path(tmp_path):
    """A two-bar MusicXML file for two transposing instruments and a cowbell."""
    cowbell_note = (
        "<note><unpitched><display-step>E</display-step><display-octave>5</display-octave>"
        '</unpitched><duration>48</duration><instrument id="I10"/><type>whole</type></note>'
    )
    piano_mark = "<direction><direction-type><dynamics><p/></dynamics></direction-type></direction>"
    document = format_musicxml(
        [[format_sound_direction('tempo="72"'), "D4:4"], [piano_mark, "E4:4"]],
        ["A3:4", "G3:4"],
        [cowbell_note, cowbell_note],
        sharps=2,
        part_definitions=[
            format_part_definition("Klarnet w B♭", 1, 72),
            format_part_definition("Bass", 2, 44),
            format_part_definition("Cowbell", 10, 1, "<midi-unpitched>57</midi-unpitched>"),
        ],
        part_attributes=[
            "<transpose><diatonic>-1</diatonic><chromatic>-2</chromatic></transpose>",
            "<transpose><chromatic>0</chromatic><octave-change>-1</octave-change></transpose>",
            "",
        ],
    )
    path = tmp_path / "trio.musicxml"
    path.write_text(document, "utf-8")
    return path


def convert_to_timewise(partwise_document):
    """Return a one-part MusicXML document with the part nested inside each measure."""
    text = partwise_document.replace('<part id="P0">', "").replace("</part>", "")
    text = re.sub(r"(<measure [^>]*>)", r'\1<part id="P0">', text)
    return text.replace("</measure>", "</part></measure>").replace("partwise", "timewise")


def test_names_instruments_and_sounding_pitches_survive_cache_and_midi_export(trio_path, tmp_path):
    parsed_piece = dtrunp.read(trio_path)
    cached_piece = dtrunp.read(trio_path)
    exported_piece = dtrunp.read(save_midi(parsed_piece, tmp_path / "trio.mid"))
    for piece in parsed_piece, cached_piece, exported_piece:
        parts = [(part.name, part.instrument, part.lowest, part.highest) for part in piece.parts()]
        assert parts == [("Klarnet w B♭", "clarinet", 60, 62), ("Bass", "double bass", 43, 45)]
        assert piece.drums[["onset", "pitch"]].tolist() == [(0, 56), (4, 56)]
        assert piece.notes["velocity"][piece.notes["track"] == 1].tolist() == [80, 49]
        assert [key.sharps for key in piece.keys] == [2]
        assert piece.convert_to_seconds(np.array(72.0)) == pytest.approx(60)


def test_all_containers_and_encodings_give_the_same_piece(tmp_path):
    document = format_musicxml(WALTZ, metre=(3, 4))
    utf16_document = document.replace("UTF-8", "UTF-16").encode("utf-16")
    save_compressed_musicxml(tmp_path / "a.mxl", document)
    save_compressed_musicxml(tmp_path / "b.xml.MXL", utf16_document)
    (tmp_path / "c.xml").write_bytes(utf16_document)
    (tmp_path / "d.musicxml").write_text(document, "utf-8-sig")
    (tmp_path / "e.musicxml").write_text(convert_to_timewise(document), "utf-8")
    (tmp_path / "f.krn").write_bytes(format_kern(WALTZ, (3, 4)).encode("iso-8859-2"))
    save_midi(parse_as_musicxml(WALTZ, metre=(3, 4)), tmp_path / "g.mid")
    (tmp_path / "pom.xml").write_text("<project/>")
    (tmp_path / "tune.abc").write_text("X:1")

    progress = RecordingProgress()
    reports = dtrunp.inspect(tmp_path, notes=True, progress=progress)
    assert [report.path.name[0] for report in reports] == list("abcdefg")
    for report in reports:
        np.testing.assert_allclose(report.notes, list_expected_notes(WALTZ), atol=1e-6)
        assert report.metres == ["3/4"]
        assert report.pickup == 1
    assert progress.completed_amounts == list(range(1, 8))
    notice = progress.notices[0]
    assert isinstance(notice, IgnoredFilesNotice)
    assert re.search(r"\b2 .*file", notice)
    assert "abc2midi" in notice


def test_score_and_its_midi_export_have_equal_surprise(tmp_path):
    """The export imitates notation programs: shortened notes, and a metre for each short bar."""
    score_path = tmp_path / "waltz.musicxml"
    score_path.write_text(format_musicxml([*WALTZ[:-1], [WALTZ[-1], REPEAT_END]], metre=(3, 4)))
    shortened_notes = [
        (onset, 0.95 * duration, pitch) for onset, duration, pitch in list_expected_notes(WALTZ * 2)
    ]
    beats_by_start = {0: 1, 1: 3, 10: 2, 12: 1, 13: 3, 22: 2}
    metres = tuple(Metre(start, beats, 4) for start, beats in beats_by_start.items())
    export = dtrunp.Piece(dtrunp.Piece.from_notes(shortened_notes).notes, metres=metres)
    export_path = save_midi(export, tmp_path / "waltz.mid")

    score_columns = dtrunp.surprise(score_path).files[0].columns
    export_columns = dtrunp.surprise(export_path).files[0].columns
    assert any("information" in name for name in score_columns)
    for name in score_columns:
        if "information" in name or "entropy" in name or name == "bar":
            np.testing.assert_array_equal(score_columns[name], export_columns[name], name)


def test_score_can_be_a_primer(trio_path):
    (take,) = dtrunp.generate(primer=trio_path, bars=2, seed=1).takes
    assert take.start == 8
    assert len(take.new_notes) > 0
    assert 8 <= take.new_notes["onset"].min() <= take.new_notes["onset"].max() < 16
    output = dtrunp.read(take)
    assert [part.instrument for part in output.parts()[:2]] == ["clarinet", "double bass"]
    assert list_exact_notes(output)[:4] == list_exact_notes(dtrunp.read(trio_path))
    assert output.keys[0].sharps == 2


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("a.musicxml", format_musicxml(WALTZ)[:-40], "damaged XML"),
        ("a.xml", "<project/>", "neither MusicXML nor MEI"),
        ("a.mxl", "PK\3\4 and no more", "damaged zip"),
        ("a.krn", "X:1\nK:C\nCDEF", "not a kern file"),
        ("a.krn", "**kern\t**kern\n4c\n", "line 2 has 1 spines, not 2"),
        ("a.krn", "**kern\n4c\n*-\n**kern\n4d\n*-", "a second piece starts at line 4"),
        ("a.musicxml", format_musicxml(["r:4"]), "no notes"),
        (
            "a.musicxml",
            format_musicxml(WALTZ).replace(">18<", ">NaN<"),
            "bar 2 .*<duration> is 'NaN'",
        ),
        ("a.krn", "**kern\t**kern\n*x\t*\n4c\t4d", r"line 2 has an unpaired \*x"),
        ("a.mei", "<mei><music><body/></music></mei>", "verovio could not read it: No <mdiv>"),
        ("a.abc", "X:1\nK:C\nCDEF", "abc2midi"),
    ],
    ids=lambda value: value[:24],
)
def test_unreadable_score_error_names_file_and_cause(
    tmp_path, file_name, content, expected_message
):
    path = tmp_path / file_name
    path.write_text(content, "utf-8")
    with pytest.raises(dtrunp.InputError, match=f"{file_name}: .*{expected_message}"):
        dtrunp.read(path)


def test_syllables_and_printed_bars_survive_the_cache(tmp_path):
    lyric = "<lyric><syllabic>single</syllabic><text>żal</text></lyric>"
    path = tmp_path / "song.musicxml"
    measure = [format_musicxml_note("C4", 4, suffix=lyric), REPEAT_END]
    path.write_text(format_musicxml([measure], measure_labels=[[7]]), "utf-8")
    for piece in dtrunp.read(path), dtrunp.read(path):
        assert [(word.onset, word.text) for word in piece.syllables] == [(0, "żal "), (4, "żal ")]
        assert [(bar.start, bar.number) for bar in piece.printed_bars] == [(0, 7), (4, 7)]


def test_unexpected_parser_error_skips_only_that_file(tmp_path, monkeypatch):
    def align_or_fail(piece):
        if piece.notes["pitch"][0] == 61:
            raise KeyError("unforeseen")
        return align_to_grid(piece)

    for pitch in 60, 61, 62:
        save_midi(dtrunp.Piece.from_notes([(0, 1.375, pitch)]), tmp_path / f"{pitch}.mid")
    monkeypatch.setattr(cache, "align_to_grid", align_or_fail)
    errors = [report.error for report in dtrunp.inspect(tmp_path)]
    assert errors == [None, "cannot be parsed (KeyError: 'unforeseen')", None]


def test_archive_that_decompresses_beyond_the_limit_is_rejected(tmp_path):
    path = save_compressed_musicxml(tmp_path / "a.mxl", b" " * (MAX_XML_BYTES + 1))
    with pytest.raises(dtrunp.InputError, match="unpacks to more than the limit of 64 MB"):
        dtrunp.read(path)


def test_external_xml_entities_are_not_resolved(tmp_path):
    entity_path = tmp_path / "entity.txt"
    entity_path.write_text("external content")
    document = format_musicxml(WALTZ, part_definitions=["<part-name>a&e;</part-name>"])
    declaration = f'<!ENTITY e SYSTEM "{entity_path.as_uri()}">'
    document = document.replace('"partwise.dtd">', f'"partwise.dtd" [{declaration}]>')
    assert "external content" not in parse_xml(document.encode()).track_names[1]


def test_missing_scores_extra_error_gives_the_install_command(tmp_path, monkeypatch):
    def raise_package_not_found(name):
        raise metadata.PackageNotFoundError(name)

    path = tmp_path / "a.krn"
    path.write_text(format_kern(WALTZ), "utf-8")
    monkeypatch.setattr(metadata, "version", raise_package_not_found)
    cache._compute_parser_hash.cache_clear()
    with pytest.raises(dtrunp.InputError, match=r'pip install "dtrunp\[scores\]"'):
        dtrunp.read(path)
