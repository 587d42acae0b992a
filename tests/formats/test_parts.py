"""Classifying MIDI content: drums, MPE zones, keyswitches and lyrics."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.errors import InputError
from dtrunp.formats.midi.read import parse_midi
from dtrunp.music.piece import sort_notes

from ..support.midi import (
    GM2_RESET,
    GM_RESET,
    GS_RESET,
    META_LYRIC,
    META_TEXT,
    META_TRACK_NAME,
    PROGRAM_CHANGE,
    XG_RESET,
    encode_bank_select,
    encode_control_change,
    encode_event,
    encode_meta_event,
    encode_mpe_zone,
    encode_note,
    encode_port,
    encode_smf,
    encode_sysex,
    list_notes,
    make_piece,
    make_random_melody,
    round_trip_midi,
)

# Channels count from 0 in the encoding functions, and from 1 in part labels.
GM_DRUM_CHANNEL = 9
GS_SAME_PORT_GROUP = 0x40
GS_OTHER_PORT_GROUP = 0x50


def encode_gs_rhythm_part(channel, mode, part_group=GS_SAME_PORT_GROUP):
    """Return the GS message "use for rhythm part"; `mode` 0 is off."""
    channels_by_block = [GM_DRUM_CHANNEL, *range(9), *range(10, 16)]
    body = [part_group, 0x10 + channels_by_block.index(channel), 0x15, mode]
    checksum = -sum(body) % 128
    return encode_sysex(0x41, 0x10, 0x42, 0x12, *body, checksum)


def encode_xg_part_mode(part_index, mode):
    """Return the XG message "part mode"; `mode` 0 is pitched."""
    return encode_sysex(0x43, 0x10, 0x4C, 0x08, part_index, 0x07, mode)


# Functions from a channel to set-up messages. `DRUM_SETUPS` is keyed by the expected reason.
DRUM_SETUPS = {
    "GM2 drum bank": lambda channel: GM2_RESET + encode_bank_select(channel, 120),
    "GS rhythm part": lambda channel: GS_RESET + encode_gs_rhythm_part(channel, 2),
    "XG drum bank": lambda channel: GM_RESET + XG_RESET + encode_bank_select(channel, 127),
    "XG drum part": lambda channel: XG_RESET + encode_xg_part_mode(channel, 1),
}
PITCHED_SETUPS = {
    "GM2 bank": lambda channel: encode_bank_select(channel, 121),
    "GS part": lambda channel: GS_RESET + encode_gs_rhythm_part(channel, 0),
    "XG bank": lambda channel: XG_RESET + encode_bank_select(channel, 0),
    "XG part": lambda channel: XG_RESET + encode_xg_part_mode(channel, 0),
}


def get_drum_reasons(*track_bodies):
    """Return the reason for each drum part by label, after adding a pitched note on channel 0."""
    piece = parse_midi(encode_smf(*track_bodies, encode_note(60)))
    return {part.label: part.why_drums for part in piece.parts(drums=True)}


@pytest.mark.parametrize("reason", DRUM_SETUPS)
@given(channel=st.integers(1, 15), port=st.integers(0, 3))
def test_drum_setup_applies_to_any_channel_on_its_port_only(reason, channel, port):
    setup_track = encode_port(port) + DRUM_SETUPS[reason](channel)
    note = encode_note(36, channel=channel)
    assert get_drum_reasons(setup_track, encode_port(port) + note) == {f"1:{channel + 1}": reason}

    default_reasons = {"1:10": "channel 10"} if channel == GM_DRUM_CHANNEL else {}
    assert get_drum_reasons(setup_track, encode_port(port + 1) + note) == default_reasons


@pytest.mark.parametrize("setup_name", PITCHED_SETUPS)
def test_channel_10_can_be_pitched_and_survives_round_trip(setup_name):
    setup_track = PITCHED_SETUPS[setup_name](GM_DRUM_CHANNEL)
    piece = parse_midi(encode_smf(setup_track, encode_note(60, channel=GM_DRUM_CHANNEL)))
    assert list_notes(piece) == [(0, 1, 60)]
    assert list_notes(round_trip_midi(piece)) == [(0, 1, 60)]


def test_xg_bank_numbers_do_not_apply_after_gm_or_gs_reset():
    xg_drum_note = encode_bank_select(2, 127) + encode_note(36, channel=2)
    assert get_drum_reasons(GS_RESET + xg_drum_note) == {}  # in GS, bank 127 has MT-32 sounds
    assert get_drum_reasons(GM_RESET + xg_drum_note) == {}  # GM has no banks

    xg_pitched_note = encode_bank_select(9, 0) + encode_note(36, channel=9)
    assert get_drum_reasons(GS_RESET + xg_pitched_note) == {"0:10": "channel 10"}


def test_gs_and_xg_messages_can_address_the_next_port():
    note_track = encode_port(1) + encode_note(36, channel=2)
    gs_track = encode_port(0) + encode_gs_rhythm_part(2, 1, GS_OTHER_PORT_GROUP)
    xg_track = encode_port(0) + encode_xg_part_mode(16 + 2, 2)
    assert get_drum_reasons(gs_track, note_track) == {"1:3": "GS rhythm part"}
    assert get_drum_reasons(xg_track, note_track) == {"1:3": "XG drum part"}


def test_channel_switches_to_drums_until_reset():
    track = (
        encode_note(50, channel=1)
        + encode_bank_select(1, 120)
        + encode_note(36, channel=1)
        + GM_RESET
        + encode_note(52, channel=1)
    )
    piece = parse_midi(encode_smf(track))
    assert piece.notes["pitch"].tolist() == [50, 52]
    assert piece.drums["pitch"].tolist() == [36]


@pytest.mark.parametrize(("channel", "bank"), [(GM_DRUM_CHANNEL, 0), (2, 127), (2, 120)])
def test_bank_select_applies_at_the_next_program_change(channel, bank):
    track = (
        XG_RESET
        + encode_control_change(channel, 0, bank)
        + encode_note(36, channel=channel)
        + encode_event(0, PROGRAM_CHANGE + channel, 0)
        + encode_note(38, channel=channel)
    )
    piece = parse_midi(encode_smf(track))
    expected = ([36], [38]) if channel == GM_DRUM_CHANNEL else ([38], [36])
    assert (piece.drums["pitch"].tolist(), piece.notes["pitch"].tolist()) == expected


def encode_gs_receive_channel(block, channel):
    body = [GS_SAME_PORT_GROUP, 0x10 + block, 0x02, channel]
    return encode_sysex(0x41, 0x10, 0x42, 0x12, *body, -sum(body) % 128)


@given(channel=st.integers(1, 8), is_xg=st.booleans())
def test_drums_follow_the_receive_channel_of_their_device_part(channel, is_xg):
    if is_xg:  # the drum part and a pitched part exchange channels
        setup = encode_sysex(0x43, 0x10, 0x4C, 0x08, GM_DRUM_CHANNEL, 0x04, channel)
        setup += encode_sysex(0x43, 0x10, 0x4C, 0x08, channel, 0x04, GM_DRUM_CHANNEL)
    else:
        setup = encode_gs_receive_channel(0, channel)
        setup += encode_gs_receive_channel(channel + 1, GM_DRUM_CHANNEL)
    notes = encode_note(36, channel=channel) + encode_note(50, channel=GM_DRUM_CHANNEL)
    assert list(get_drum_reasons(setup + notes)) == [f"0:{channel + 1}"]
    assert list(get_drum_reasons(setup + notes + GS_RESET + notes)) == [f"0:{channel + 1}", "0:10"]


def test_gs_rhythm_mode_applies_to_the_channel_that_the_part_receives():
    setup = encode_gs_rhythm_part(2, 1) + encode_gs_receive_channel(3, 5)
    notes = encode_note(50, channel=2) + encode_note(36, channel=5)
    assert get_drum_reasons(setup + notes) == {"0:6": "GS rhythm part"}


KIT_PITCHES = (36, 42, 38, 42)
MELODY_PITCHES = (60, 62, 64, 65)


def encode_named_track(name, pitches, program=None, channel=0):
    name = name if isinstance(name, bytes) else name.encode()
    track = encode_meta_event(0, META_TRACK_NAME, *name)
    if program is not None:
        track += encode_event(0, PROGRAM_CHANGE + channel, program)
    return track + b"".join(encode_note(pitch, channel=channel) for pitch in pitches)


@pytest.mark.parametrize(
    "name",
    [
        *("Drums", "DRUM KIT 2", "drum_loop", "808Kick", "Bass Drum", "Hi-Hat", "RockDrums"),
        *("Percussion", "Congas", "EZdrummer", "Schlagzeug", "Batterie", "Batería", "Ударные"),
        *("ドラム", "Batería".encode("latin-1")),
    ],
)
def test_track_named_as_drums_is_drums_whatever_its_pitches(name):
    assert get_drum_reasons(encode_named_track(name, MELODY_PITCHES)) == {"0:1": "track name"}


@pytest.mark.parametrize(
    "name",
    [
        *("Steel Drums", "SteelDrum", "Timpani", "Kettle Drums", "Tuned Percussion", "Eardrum"),
        *("Percussive Organ", "Drum & Bass", "Piano (no drums)", "Conundrum", "Bass"),
        *("Little Drummer Boy", "Tom's Diner", "Drum Major", "Drums of War"),
    ],
)
def test_pitched_instrument_is_not_drums_whatever_its_pitches(name):
    assert get_drum_reasons(encode_named_track(name, KIT_PITCHES)) == {}


def test_ambiguous_name_needs_a_program_that_could_be_a_kit():
    assert get_drum_reasons(encode_named_track("SoCal Drums", KIT_PITCHES, program=16))
    assert not get_drum_reasons(encode_named_track("SoCal Drums", KIT_PITCHES, program=73))
    assert not get_drum_reasons(encode_named_track("Tom", KIT_PITCHES, program=52))
    assert get_drum_reasons(encode_named_track("Drums", KIT_PITCHES, program=1))


@pytest.mark.parametrize("program", [12, 47, 114], ids=["marimba", "timpani", "steel drums"])
def test_tuned_percussion_program_is_pitched(program):
    assert get_drum_reasons(encode_named_track("Percussion", KIT_PITCHES, program)) == {}


def test_title_of_a_single_track_with_several_channels_is_ignored():
    track = encode_named_track("Drums", KIT_PITCHES) + encode_note(60, channel=1)
    assert get_drum_reasons(track) == {}


DAW_EXPORT = encode_smf(
    encode_named_track("Keys", MELODY_PITCHES),
    encode_named_track("Drums", KIT_PITCHES),
    encode_named_track("Groove", KIT_PITCHES),
    encode_named_track("Extra", KIT_PITCHES, channel=GM_DRUM_CHANNEL),
)


@pytest.mark.parametrize(
    ("drums", "expected"),
    [
        ((), {"1:1": "track name", "3:10": "channel 10"}),
        (("groove",), {"2:1": "selected", "3:10": "channel 10"}),
        (("1", "2:1"), {"1:1": "selected", "2:1": "selected", "3:10": "channel 10"}),
        (("3",), {"3:10": "channel 10"}),
        (("none",), {}),
        (("none", "2"), {"2:1": "selected"}),
    ],
)
def test_drum_selection_overrides_the_guess(drums, expected):
    piece = parse_midi(DAW_EXPORT, drums)
    assert {part.label: part.why_drums for part in piece.parts(drums=True)} == expected
    assert len(piece.notes) == 16 - 4 * len(expected)


@pytest.mark.parametrize(
    ("drums", "message"),
    [(("Kit",), "'Kit' matches no part.*2:1 Groove"), (("0", "1", "2"), "leaves no pitched notes")],
)
def test_invalid_drum_selection_is_rejected(drums, message):
    with pytest.raises(InputError, match=message):
        parse_midi(DAW_EXPORT, drums)


def test_error_for_a_lone_guessed_drum_track_names_the_remedy():
    data = encode_smf(encode_named_track("Drums", KIT_PITCHES))
    with pytest.raises(InputError, match="`drums` none"):
        parse_midi(data)
    assert len(parse_midi(data, ["none"]).notes) == 4


def test_inspect_reports_why_a_part_is_drums(cli, tmp_path):
    data = encode_smf(encode_gs_rhythm_part(10, 1) + encode_note(60), encode_note(36, channel=10))
    (tmp_path / "a.mid").write_bytes(data)
    assert "drums (GS rhythm part)" in cli("inspect", "a.mid").stdout
    (report,) = json.loads(cli("inspect", "a.mid", "--json").stdout)["files"]
    assert report["drum_parts"][0]["why_drums"] == "GS rhythm part"


@given(is_upper_zone=st.booleans(), member_count=st.integers(2, 15), is_multitrack=st.booleans())
def test_mpe_zone_is_one_part(is_upper_zone, member_count, is_multitrack):
    notes = []
    for index in range(20):
        member_index = index % member_count
        channel = 14 - member_index if is_upper_zone else 1 + member_index
        delta_ticks = 480 * index if is_multitrack else 0
        notes.append(encode_note(50 + index, delta_ticks=delta_ticks, channel=channel))
    setup = encode_mpe_zone(15 if is_upper_zone else 0, member_count)
    tracks = [setup, *notes] if is_multitrack else [setup + b"".join(notes)]

    piece = parse_midi(encode_smf(*tracks))
    assert list_notes(piece) == [(index, 1, 50 + index) for index in range(20)]
    assert [part.channel for part in piece.parts()] == [16 if is_upper_zone else 1]


@pytest.mark.parametrize("is_same_track", [True, False])
@pytest.mark.parametrize(
    ("off_quarter", "expected_channels"), [(0, [2, 3]), (1, [1, 3]), (2, [1, 1])]
)
def test_mpe_zone_ends_when_its_size_is_set_to_zero(is_same_track, off_quarter, expected_channels):
    zone_on = encode_mpe_zone(0, 15)
    zone_off = encode_meta_event(480 * off_quarter, META_TEXT) + encode_mpe_zone(0, 0)
    setup_tracks = [zone_on + zone_off] if is_same_track else [zone_on, zone_off]
    notes = encode_note(60, channel=1) + encode_note(62, channel=2)
    piece = parse_midi(encode_smf(*setup_tracks, notes))
    assert piece.notes["channel"].tolist() == expected_channels


def test_mpe_track_does_not_absorb_separate_drum_track():
    zone_notes = b"".join(encode_note(60, channel=channel) for channel in range(1, 16))
    drum_track = encode_note(36, channel=GM_DRUM_CHANNEL)
    piece = parse_midi(encode_smf(encode_mpe_zone(0, 15) + zone_notes, drum_track))
    assert len(piece.notes) == 15
    assert len(piece.drums) == 1


class KeyswitchStyle(NamedTuple):
    lowest_pitch: int
    velocity: int
    duration: float
    lead_quarters: float  # how long before its note a keyswitch starts


KEYSWITCH_STYLES = {
    "below the piano range": KeyswitchStyle(1, 100, 0.25, 0),
    "held": KeyswitchStyle(13, 100, 4, 0.1),
    "inaudible": KeyswitchStyle(25, 1, 1, 0),
    "very short": KeyswitchStyle(25, 90, 0.05, 0.05),
    "sixteenth notes on the beat": KeyswitchStyle(25, 100, 0.25, 0),
    "above the piano range": KeyswitchStyle(109, 100, 0.1, 0),
}


@pytest.mark.parametrize("style_name", KEYSWITCH_STYLES)
@given(seed=st.integers(0, 999))
def test_keyswitches_are_removed_with_a_warning(style_name, seed):
    lowest_pitch, velocity, duration, lead_quarters = KEYSWITCH_STYLES[style_name]
    melody = make_random_melody(seed)
    keyswitches = [
        (onset - lead_quarters, duration, lowest_pitch + index % 3, velocity, 1, 1)
        for index, onset in enumerate(melody.notes["onset"][1::9])
    ]
    piece = round_trip_midi(replace(melody, notes=np.r_[melody.notes, sort_notes(keyswitches)]))
    assert list_notes(piece) == list_notes(melody)
    pitch_list = f"{lowest_pitch}, {lowest_pitch + 1}, {lowest_pitch + 2}"
    assert piece.warnings[0] == f"keyswitches removed: 5, at MIDI pitches {pitch_list}"


def test_verbatim_reading_keeps_every_note_and_infers_no_duration():
    keyswitch = encode_note(1, duration_ticks=10)
    zero_length_note = encode_note(70, duration_ticks=0)
    unreleased_note = encode_event(0, 0x90, 55, 80)
    melody = b"".join(map(encode_note, MELODY_PITCHES))
    data = encode_smf(keyswitch, zero_length_note, unreleased_note + melody)
    assert list_notes(parse_midi(data))[:2] == [(0, 4, 55), (0, 1, 60)]
    piece = parse_midi(data, verbatim=True)
    assert list_notes(piece)[:4] == [(0, 0.0208, 1), (0, 1, 55), (0, 1, 60), (0, 0, 70)]
    assert piece.warnings == ("notes without a note-off: 1; each lasts at most 1 quarter",)


def test_bass_lines_and_outlying_melody_notes_are_not_keyswitches():
    melody = list_notes(make_random_melody(0))
    melody_with_outlier = list(melody)
    outlier_onset, outlier_duration, _ = melody[9]
    melody_with_outlier[9] = (outlier_onset, outlier_duration, 5)
    eighth_notes = [(index / 2, 0.5, 60 + index % 7) for index in range(32)]
    sustained_bass = [(4 * index, 2, 24 + 7 * (index % 2)) for index in range(8)]
    staccato_bass = [(2 * index, 0.25, 28 + index % 4) for index in range(8)]
    syncopated_bass = [(4 * index + 1.75, 2, 28 + index) for index in range(4)]
    pieces = [
        make_piece(melody + sustained_bass),
        make_piece(melody_with_outlier),
        make_piece(eighth_notes + staccato_bass),
        make_piece(eighth_notes + syncopated_bass),
        *build_demo_pieces().values(),
    ]
    for piece in pieces:
        assert len(round_trip_midi(piece).notes) == len(piece.notes)


@pytest.mark.parametrize("meta_type", [META_TEXT, META_LYRIC], ids=["text", "lyric"])
@pytest.mark.parametrize(
    ("words", "expected_syllable_onsets"),
    [
        ("C G7 Am7b5 F#m/A Bbmaj7 N.C. Dsus4 E7(#9) [H7] %Gm", []),
        ("Do Sol7 Lam Fa I IV V7 vi", []),
        ("La La La La", [0, 1, 2, 3]),
        ("A- C ma- zing G7 grace", [2, 3, 5]),
    ],
)
def test_chord_symbols_are_not_lyrics(meta_type, words, expected_syllable_onsets):
    track = b"".join(
        encode_meta_event(0, meta_type, *word.encode()) + encode_note(60) for word in words.split()
    )
    assert parse_midi(encode_smf(track)).lyrics.tolist() == expected_syllable_onsets
