"""Parsing MIDI files: irregular and damaged input, note pairing, metadata and limits."""

import io
import json
import os
import struct
import time

import mido
import numpy as np
import pytest

import dtrunp
from dtrunp import InputError
from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.formats import MAX_MIDI_BYTES, read_file_bytes
from dtrunp.formats.midi.new_tracks import NewPart, add_part_tracks
from dtrunp.formats.midi.read import parse_midi
from dtrunp.formats.midi.splice import MidiEditor
from dtrunp.formats.midi.write import encode_midi
from dtrunp.music.quantise import quantise_piece
from dtrunp.music.time import Metre

from ..support.midi import (
    CONTROL_CHANGE,
    END_OF_TRACK,
    META_END_OF_TRACK,
    META_KEY_SIGNATURE,
    META_LYRIC,
    META_TEMPO,
    META_TIME_SIGNATURE,
    META_TRACK_NAME,
    NOTE_OFF,
    NOTE_ON,
    encode_chunk,
    encode_control_change,
    encode_event,
    encode_header,
    encode_meta_event,
    encode_note,
    encode_smf,
    encode_sysex,
    list_notes,
    round_trip_midi,
)

MAX_DELTA_TICKS = 2**28 - 1
VOLUME_CONTROLLER = 7
SUSTAIN_CONTROLLER = 64
ALL_NOTES_OFF_CONTROLLER = 123
UNKNOWN_META_TYPE = 0x08
TIMING_CLOCK = 0xF8
UNDEFINED_SYSTEM_MESSAGE = 0xF4
(SMPTE_MILLISECOND_DIVISION,) = struct.unpack(">h", struct.pack("bB", -25, 40))

NOTE_C = encode_note(60)
REST_AND_NOTE_E = encode_note(64, delta_ticks=480)
TWO_NOTES = NOTE_C + REST_AND_NOTE_E
TWO_NOTE_TRACK = TWO_NOTES + END_OF_TRACK
EXPECTED_NOTES = [(0, 1, 60), (2, 1, 64)]

# Every one of these files contains `EXPECTED_NOTES`.
IRREGULAR_FILES = {
    "well formed": encode_smf(TWO_NOTES),
    "RIFF wrapper": b"RIFF\0\0\0\0RMIDdata\0\0\0\0" + encode_smf(TWO_NOTES),
    "vendor chunk": (
        encode_header() + encode_chunk(b"MTrk in here", b"XFIH") + encode_chunk(TWO_NOTE_TRACK)
    ),
    "no end of track": encode_header() + encode_chunk(TWO_NOTES),
    "no end of track, then padding": encode_header() + encode_chunk(TWO_NOTES) + b"\x1a" * 7,
    "trailing bytes": encode_smf(TWO_NOTES) + b"\0\0\x1a",
    "chunk length too long": (
        encode_header(track_count=2)
        + encode_chunk(END_OF_TRACK, declared_length=8)
        + encode_chunk(TWO_NOTE_TRACK)
    ),
    "chunk length too short": encode_header() + encode_chunk(TWO_NOTE_TRACK, declared_length=5),
    "chunk length zero": encode_header() + encode_chunk(TWO_NOTE_TRACK, declared_length=0),
    "track count too high": encode_header(track_count=3) + encode_chunk(TWO_NOTE_TRACK),
    "track count too low": (
        encode_header(track_count=1)
        + encode_chunk(NOTE_C + END_OF_TRACK)
        + encode_chunk(encode_note(64, delta_ticks=960) + END_OF_TRACK)
    ),
    "unknown meta event with a delta time": encode_smf(
        NOTE_C + encode_meta_event(480, UNKNOWN_META_TYPE, 65) + encode_note(64)
    ),
    "key signature of 8 sharps": encode_smf(
        encode_meta_event(0, META_KEY_SIGNATURE, 8, 0) + TWO_NOTES
    ),
    "empty tempo": encode_smf(encode_meta_event(0, META_TEMPO) + TWO_NOTES),
    "running status across meta and sysex": encode_smf(
        encode_event(0, NOTE_ON, 60, 80)
        + encode_meta_event(0, META_LYRIC, 65)
        + encode_event(480, 60, 0)
        + encode_sysex(1)
        + encode_event(480, 64, 80)
        + encode_event(480, 64, 0)
    ),
    "data byte over 127": encode_smf(
        encode_control_change(0, VOLUME_CONTROLLER, 255)
        + encode_event(0, NOTE_ON, 60, 140)
        + encode_event(480, NOTE_OFF, 60, 0)
        + REST_AND_NOTE_E
    ),
    "system messages": encode_smf(
        NOTE_C
        + encode_event(240, TIMING_CLOCK)
        + encode_event(240, UNDEFINED_SYSTEM_MESSAGE)
        + encode_note(64)
    ),
    "SMPTE division": encode_smf(
        encode_note(60, 500) + encode_note(64, 500, delta_ticks=500),
        division=SMPTE_MILLISECOND_DIVISION,
    ),
    "format 2": (
        encode_header(track_count=2, file_format=2)
        + encode_chunk(NOTE_C + encode_meta_event(480, META_END_OF_TRACK))
        + encode_chunk(encode_note(64) + END_OF_TRACK)
    ),
    "drums": encode_smf(TWO_NOTES, encode_note(36, channel=9)),
    "sustain pedal": encode_smf(encode_control_change(0, SUSTAIN_CONTROLLER, 127) + TWO_NOTES),
    "zero-length note": encode_smf(NOTE_C + encode_note(70, duration_ticks=0) + REST_AND_NOTE_E),
    "zero-length note, note-off first": encode_smf(
        NOTE_C
        + encode_event(0, NOTE_OFF, 70, 0)
        + encode_event(0, NOTE_ON, 70, 9)
        + REST_AND_NOTE_E
    ),
    "note ended by all notes off": encode_smf(
        encode_event(0, NOTE_ON, 60, 80)
        + encode_event(480, CONTROL_CHANGE, ALL_NOTES_OFF_CONTROLLER, 0)
        + REST_AND_NOTE_E
    ),
    "distant end of track": (
        encode_header()
        + encode_chunk(TWO_NOTES + encode_meta_event(MAX_DELTA_TICKS, META_END_OF_TRACK))
    ),
    "Shift JIS track name": encode_smf(
        encode_meta_event(0, META_TRACK_NAME, *"旋律".encode("shift_jis")) + TWO_NOTES
    ),
}
# By a phrase of the expected error message.
UNUSABLE_FILES = {
    "empty file": b"",
    "not a MIDI file": b"<html></html>",
    "no notes": encode_smf(b""),
    "only drums": encode_smf(encode_note(36, channel=9)),
    "truncated": encode_smf(NOTE_C)[:24],
    "implausibly long": encode_smf(NOTE_C + encode_note(62, delta_ticks=MAX_DELTA_TICKS)),
    "invalid time division 0": encode_smf(NOTE_C, division=0),
}


def append_empty_track(data):
    """Return a file after passing it through `MidiEditor` without adding any notes."""
    piece = parse_midi(data)
    editor = MidiEditor(data)
    editor.set_tempos_and_metres(piece)
    add_part_tracks(editor, [NewPart("", piece.parts()[0])], piece.end, piece.end + 1)
    return editor.get_backing_events().encode_with_notes(piece.notes[:0], piece.end + 1)


def encode_quarter_time_signature(delta_ticks, beats):
    return encode_meta_event(delta_ticks, META_TIME_SIGNATURE, beats, 2, 24, 8)


@pytest.mark.parametrize("name", IRREGULAR_FILES)
def test_irregular_file_gives_expected_notes(name):
    assert list_notes(parse_midi(IRREGULAR_FILES[name])) == EXPECTED_NOTES


@pytest.mark.parametrize("name", IRREGULAR_FILES)
def test_editor_rewrites_irregular_file_as_valid_format_1(name):
    rewritten = append_empty_track(IRREGULAR_FILES[name])
    piece = parse_midi(rewritten)
    assert list_notes(piece) == EXPECTED_NOTES
    assert not piece.warnings
    assert mido.MidiFile(file=io.BytesIO(rewritten)).type == 1


@pytest.mark.parametrize("expected_message", UNUSABLE_FILES)
def test_unusable_file_raises_error_that_names_the_cause(expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_midi(UNUSABLE_FILES[expected_message])


def test_truncated_file_keeps_complete_notes_and_warns():
    piece = parse_midi(encode_smf(TWO_NOTES + encode_note(67))[:-11])
    assert list_notes(piece) == EXPECTED_NOTES
    assert piece.warnings == ("truncated; the notes that could be read are kept",)


@pytest.mark.parametrize(
    ("delta_status_pairs", "expected_times", "is_note_off_missing"),
    [
        pytest.param(
            [(0, NOTE_ON), (480, NOTE_ON), (30, NOTE_OFF), (450, NOTE_OFF)],
            [(0, 1.0625), (1, 1)],
            False,
            id="overlap",
        ),
        pytest.param(
            [(0, NOTE_ON), (480, NOTE_ON), (0, NOTE_OFF), (480, NOTE_OFF)],
            [(0, 1), (1, 1)],
            False,
            id="note-on before simultaneous note-off",
        ),
        pytest.param(
            [(0, NOTE_ON), (480, NOTE_ON), (240, NOTE_OFF), (240, NOTE_ON), (480, NOTE_OFF)],
            [(0, 1), (1, 0.5), (2, 1)],
            True,
            id="missing note-off",
        ),
        pytest.param(
            [(0, NOTE_ON), (4800, NOTE_ON), (480, NOTE_OFF)],
            [(0, 4), (10, 1)],
            True,
            id="unterminated note limited to four quarters",
        ),
    ],
)
def test_note_ons_are_paired_with_note_offs(
    delta_status_pairs, expected_times, is_note_off_missing
):
    events = [encode_event(delta, status, 60, 80) for delta, status in delta_status_pairs]
    piece = parse_midi(encode_smf(b"".join(events)))
    assert [(onset, duration) for onset, duration, _ in list_notes(piece)] == expected_times
    assert ("notes without a note-off: 1;" in "".join(piece.warnings)) == is_note_off_missing


@pytest.mark.parametrize(
    "conductor_track",
    [b"", encode_quarter_time_signature(0, 1), encode_quarter_time_signature(0, 0)],
    ids=["absent", "1/4", "0/4"],
)
def test_missing_or_placeholder_metre_is_unknown_until_specified(conductor_track):
    piece = parse_midi(encode_smf(conductor_track, NOTE_C))
    assert piece.metres == ()
    assert ReadOptions.from_arguments(metre="6/8").apply_to(piece).metres == (Metre(0, 6, 8),)


def test_pickup_and_tempo_map_survive_round_trip():
    conductor_track = (
        encode_quarter_time_signature(0, 1)
        + encode_quarter_time_signature(480, 3)
        + encode_meta_event(480, META_TEMPO, *(1_000_000).to_bytes(3))
    )
    piece = round_trip_midi(parse_midi(encode_smf(conductor_track, TWO_NOTES)))
    assert piece.pickup == 1
    assert quantise_piece(piece).bars.tolist() == [(48, 144)]
    assert piece.convert_to_seconds(np.array([1, 2, 3])).tolist() == [0.5, 1, 2]


@pytest.mark.parametrize("selector", ["2", "2:2", "accompaniment"])
def test_track_is_selected_by_number_label_or_name(selector):
    piece = ReadOptions.from_arguments(selector).apply_to(build_demo_pieces()["Ode to Joy"])
    assert [part.label for part in piece.parts()] == ["2:2"]


def test_selecting_unknown_track_lists_available_parts():
    with pytest.raises(InputError, match="1:1 Melody"):
        ReadOptions.from_arguments("7").apply_to(build_demo_pieces()["Ode to Joy"])


def test_oversized_file_is_rejected(tmp_path):
    path = tmp_path / "large.mid"
    with path.open("wb") as file:
        file.truncate(MAX_MIDI_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 8 MB"):
        read_file_bytes(path)


@pytest.mark.parametrize(
    ("limit_name", "track_bodies", "counted_items"),
    [
        ("MAX_NOTES", [NOTE_C * 11], "notes"),
        ("MAX_NOTE_OFFS", [NOTE_C + encode_event(0, NOTE_OFF, 1, 0) * 10], "note-off events"),
        (
            "MAX_META_EVENTS",
            [NOTE_C + encode_meta_event(0, META_TEMPO) * 11],
            "tempo, metre and text events",
        ),
        ("MAX_TRACKS", [NOTE_C] * 11, "tracks"),
    ],
    ids=["notes", "note-offs", "meta events", "tracks"],
)
def test_count_above_limit_is_rejected(limit_name, track_bodies, counted_items, monkeypatch):
    monkeypatch.setattr(f"dtrunp.formats.midi.contents.{limit_name}", 10)
    with pytest.raises(InputError, match=f"more than 10 {counted_items}"):
        parse_midi(encode_smf(*track_bodies))


def mutate_bytes(data, rng):
    """Return `data` with one to four spans of 0 to 2 bytes replaced by 0 to 2 random bytes."""
    mutated = bytearray(data)
    for _ in range(rng.integers(1, 5)):
        offset = rng.integers(len(mutated))
        mutated[offset : offset + rng.integers(3)] = rng.bytes(rng.integers(3))
    return bytes(mutated)


def test_mutated_files_give_valid_notes_or_input_error():
    """Set DTRUNP_MUTATIONS=100000 for a longer run."""
    rng = np.random.default_rng(0)
    demo_files = [encode_midi(piece)[:600] for piece in build_demo_pieces().values()]
    seed_files = [*IRREGULAR_FILES.values(), *demo_files]
    outcomes = set()
    for _ in range(int(os.environ.get("DTRUNP_MUTATIONS", 3000))):
        data = mutate_bytes(seed_files[rng.integers(len(seed_files))], rng)
        start_time = time.process_time()
        try:
            piece = parse_midi(data)
        except InputError:
            outcomes.add("rejected")
        else:
            score = quantise_piece(piece)
            assert score.onset.min() >= 0, data
            assert score.duration.min() >= 1, data
            assert append_empty_track(data).startswith(b"MThd")
            outcomes.add("parsed")
        assert time.process_time() - start_time < 20, f"parsing hung on {data}"
    assert outcomes == {"parsed", "rejected"}


def test_reference_cases_give_expected_notes_or_errors(data):
    directory = data("../midi-cases")
    expectations = json.loads((directory / "expected.json").read_bytes())
    for name, expected in expectations.get("files", expectations).items():
        if "error" in expected:
            with pytest.raises(InputError, match=expected["error"]):
                parse_midi(read_file_bytes(directory / name))
        else:
            notes = list_notes(parse_midi(read_file_bytes(directory / name)))
            by_onset_and_pitch = sorted(expected["notes"], key=lambda row: (row[0], row[2]))
            np.testing.assert_allclose(notes, by_onset_and_pitch, atol=1e-4, err_msg=name)


def test_smf_test_suite_gives_notes_or_known_errors(data):
    reports = dtrunp.inspect(data("smf-tests"))
    errors = {report.error for report in reports}
    assert errors == {None, "only drums", "no notes", "empty file", "not a MIDI file"}
    note_counts = {report.note_count for report in reports if "illegal" in report.path.name}
    assert note_counts == {8}
