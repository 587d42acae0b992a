"""The instruments, levels and tuning with which generated notes sound in a MIDI player."""

import io
from collections import Counter
from dataclasses import replace
from itertools import chain

import mido
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dtrunp
from dtrunp.formats.midi.write import encode_midi
from dtrunp.music.piece import Syllable, sort_notes

from ..support.midi import make_melody, make_piece
from ..support.player import list_timed_messages, play_midi, play_new_notes

FLUTE, CELLO, CHOIR, TRUMPET = 73, 42, 52, 56
GM_RESET = mido.Message("sysex", data=(0x7E, 0x7F, 0x09, 0x01))
GS_RESET = mido.Message("sysex", data=(0x41, 0x10, 0x42, 0x12, 0x40, 0x00, 0x7F, 0x00, 0x41))
GS_DRUMS_ON_11 = mido.Message("sysex", data=(0x41, 0x10, 0x42, 0x12, 0x40, 0x1A, 0x15, 2, 0x0F))


def make_control(controller, value, channel=0):
    return mido.Message("control_change", control=controller, value=value, channel=channel)


def make_program(program, channel=0):
    return mido.Message("program_change", program=program, channel=channel)


def make_bend(pitch):
    return mido.Message("pitchwheel", pitch=pitch)


def make_master_volume(value):
    return mido.Message("sysex", data=(0x7F, 0x7F, 0x04, 0x01, 0, value))


def make_rpn(number, value):
    return [make_control(101, 0), make_control(100, number), make_control(6, value)]


def make_tune(onsets=range(32), channel=0, lowest_pitch=60):
    """Return (quarter, message) pairs for a quarter note at each of `onsets`."""
    events = []
    for onset in onsets:
        pitch = lowest_pitch + (0, 2, 4, 5, 7, 5, 4, 2)[onset % 8]
        events.append((onset, mido.Message("note_on", note=pitch, channel=channel)))
        events.append((onset + 1, mido.Message("note_off", note=pitch, channel=channel)))
    return events


def make_file(*tracks, division=480):
    """Return a 4/4 file with a conductor track, and one for each list of (quarter, message)."""
    midi_file = mido.MidiFile(ticks_per_beat=division)
    for events in [(0, mido.MetaMessage("time_signature"))], *tracks:
        track = midi_file.add_track()
        previous_tick = 0
        for time, message in sorted(events, key=lambda event: event[0]):
            track.append(message.copy(time=round(time * division) - previous_tick))
            previous_tick = round(time * division)
    return midi_file


def encode_file(midi_file):
    stream = io.BytesIO()
    midi_file.save(file=stream)
    return stream.getvalue()


def schedule_messages(time, messages):
    return [(time, message) for message in messages]


def continue_file(primer, **options):
    return dtrunp.generate(primer=primer, **{"bars": 2, "seed": 0, "candidates": 1} | options)


def collect_values(notes, key):
    return {note.state[key] for note in notes}


LEVELS = st.integers(20, 127)
SETUP_MESSAGES = st.one_of(
    st.builds(
        make_control, st.sampled_from([0, 32, 1, 7, 10, 11, 67]), LEVELS.map(lambda x: x - 9)
    ),
    st.builds(make_control, st.sampled_from([6, 100, 101, 99, 121]), st.sampled_from([0, 2])),
    st.builds(make_program, st.integers(0, 127)),
    st.builds(make_bend, st.integers(-8192, 8191)),
    st.builds(make_master_volume, LEVELS),
    st.builds(mido.Message, st.just("aftertouch"), value=LEVELS),
    st.sampled_from([GM_RESET, GS_RESET]),
).map(lambda message: [message]) | st.builds(make_rpn, st.sampled_from([0, 2]), LEVELS)
MESSAGE_LISTS = st.lists(SETUP_MESSAGES, max_size=8).map(lambda lists: list(chain(*lists)))


@settings(max_examples=30)
@given(
    setup=MESSAGE_LISTS,
    ending=MESSAGE_LISTS,
    ending_time=st.sampled_from([31.25, 32, 33.5]),
    ending_track=st.integers(0, 2),
    mode=st.sampled_from([{}, {"keep_primer": False}, {"start": 24}]),
)
def test_new_notes_sound_as_the_primer_did_whatever_follows_its_last_note(
    setup, ending, ending_time, ending_track, mode
):
    if "start" in mode:  # the overlapped primer plays on, so it keeps control of the whole port
        ending = [message for message in ending if message.type != "sysex" or message == GM_RESET]
        setup = [message for message in setup if message.type != "sysex"]
    tracks = [[], schedule_messages(0, setup) + make_tune(), []]
    tracks[ending_track] += schedule_messages(ending_time, ending)
    primer = make_file(*tracks)
    options = {"start": 32, "bars": 3} | mode
    (take,) = continue_file(primer, **options).takes

    primer_notes = play_midi(encode_file(primer))
    for note in play_new_notes(take):
        assert note.state == primer_notes[0].state
    if options.get("keep_primer", True):
        assert [
            note for note in play_midi(take.midi_bytes()) if note in primer_notes
        ] == primer_notes


@pytest.mark.parametrize("keep_primer", [True, False])
@pytest.mark.parametrize("fade_quarters", [1, 4, 16, 48])
@pytest.mark.parametrize("key", [7, 11, "master"])
def test_continuation_has_the_level_before_a_fade(key, fade_quarters, keep_primer):
    def make_level(value):
        return make_master_volume(value) if key == "master" else make_control(key, value)

    fade_times = np.linspace(64 - fade_quarters, 63.9, 22)
    fade = [(time, make_level(105 - 5 * step)) for step, time in enumerate(fade_times)]
    primer = make_file([(0, make_level(110)), *fade, *make_tune(range(64))])
    (take,) = continue_file(primer, keep_primer=keep_primer).takes
    assert collect_values(play_new_notes(take), key) == {110}


def test_lasting_change_of_level_and_instrument_prevails():
    changes = [(0, make_control(7, 110)), (20, make_control(7, 60)), (16, make_program(CELLO))]
    notes = play_new_notes(continue_file(make_file(changes + make_tune())).takes[0])
    assert collect_values(notes, 7) == {60}
    assert collect_values(notes, "patch") == {(0, 0, CELLO)}


def test_notes_that_swell_from_silence_are_continued_at_their_full_level():
    steps = [(0, 0), (0.25, 100), (0.9, 5)]
    swells = [
        (onset + delay, make_control(11, value)) for onset in range(32) for delay, value in steps
    ]
    (take,) = continue_file(make_file(swells + make_tune())).takes
    assert collect_values(play_new_notes(take), 11) == {100}


def test_bend_and_sostenuto_in_the_last_bars_do_not_continue():
    gestures = [(26.5, make_bend(8191)), (10, make_control(66, 127))]
    notes = play_new_notes(continue_file(make_file(gestures + make_tune())).takes[0])
    assert collect_values(notes, "bend") == collect_values(notes, 66) == {0}


def test_events_after_the_clip_are_moved_and_reported():
    primer = make_file(make_tune(), [(32, make_control(123, 0)), (32.5, make_control(7, 0))])
    result = continue_file(primer)
    controllers = [
        (time, message.control)
        for time, _, message in list_timed_messages(result.takes[0].midi_bytes())
        if message.type == "control_change"
    ]
    assert controllers == [(40, 123), (40, 7)]
    assert "2 controller, program or sysex event(s)" in result.notices[-1]


@pytest.mark.parametrize("keep_primer", [True, False])
def test_sysex_drum_setup_survives_a_late_start_and_a_closing_reset(keep_primer):
    setup = [(0, GS_RESET), (2, GS_DRUMS_ON_11), (31.5, GS_RESET)]
    drums = make_tune(range(4, 32), channel=10, lowest_pitch=36)
    primer = make_file(make_tune(range(4, 32)), setup, drums)
    (take,) = continue_file(primer, keep_primer=keep_primer).takes
    new_drums = dtrunp.read(take).drums["onset"] >= take.start
    assert new_drums.sum() == 8


def test_faded_drums_are_restored_too():
    drums = [(31.5, make_control(7, 0, channel=9)), *make_tune(channel=9, lowest_pitch=36)]
    (take,) = continue_file(make_file(make_tune(), drums)).takes
    notes = [
        note for note in play_midi(take.midi_bytes()) if note.channel == 9 and note.onset >= 32
    ]
    assert collect_values(notes, 7) == {100}


@settings(max_examples=20)
@given(
    template=MESSAGE_LISTS,
    template_time=st.sampled_from([0, 0.5, 3]),
    note_channel_count=st.sampled_from([1, 2, 13, 15]),
)
def test_added_parts_get_their_own_channel_and_change_no_other(
    template, template_time, note_channel_count
):
    template_events = [
        (template_time, message if message.type == "sysex" else message.copy(channel=channel))
        for message in template
        if message.type != "sysex" or message == GM_RESET
        for channel in range(1, 16)
    ]
    channels = [channel for channel in range(16) if channel != 9][:note_channel_count]
    other_tracks = [make_tune([0], channel, 48) for channel in channels[1:]]
    music = make_file(
        template_events, [(0, make_program(TRUMPET)), *make_tune(range(8))], *other_tracks
    )
    result = dtrunp.harmonize(music, seed=0, candidates=1)
    (take,) = result.takes

    old_notes = play_midi(encode_file(music))
    new_notes = play_new_notes(take)
    assert [note for note in play_midi(take.midi_bytes()) if note not in new_notes] == old_notes
    new_addresses = {(note.port, note.channel) for note in new_notes}
    assert len(new_addresses) == 3
    assert not new_addresses & {(note.port, note.channel) for note in old_notes}
    (default_note,) = play_midi(encode_file(make_file([(0, make_program(CHOIR)), *make_tune([0])])))
    assert all(note.state == default_note.state for note in new_notes)
    assert any("another MIDI port" in notice for notice in result.notices) == (len(channels) > 12)
    assert [part.program for part in dtrunp.read(take).parts()[-3:]] == [CHOIR] * 3


@pytest.mark.parametrize(("tuning", "expected"), [(62, 62), (52, 64)])
def test_added_parts_share_a_transposition_unless_it_is_by_octaves(tuning, expected):
    music = make_file(schedule_messages(0, make_rpn(2, tuning)) + make_tune(range(8)))
    (take,) = dtrunp.harmonize(music, seed=0, candidates=1).takes
    assert collect_values(play_new_notes(take), ("rpn", 0, 2)) == {expected}


@pytest.mark.parametrize(
    ("gestures", "onsets"),
    [
        pytest.param([(8.1, make_bend(8191)), (18, make_bend(0))], range(32), id="bend"),
        pytest.param(
            [(9, make_control(11, 0)), (15, make_control(11, 127))], range(32), id="dropout"
        ),
        pytest.param(
            [(7.9, make_control(7, 0)), (7.9, make_program(9)), (15.9, make_control(7, 90))],
            [*range(8), *range(16, 32)],
            id="muted rest",
        ),
    ],
)
def test_filled_notes_are_in_tune_and_audible_and_others_are_unchanged(gestures, onsets):
    music = make_file(gestures + make_tune(onsets))
    (take,) = dtrunp.fill(music, (3, 4), seed=0, candidates=1).takes
    old_notes = play_midi(encode_file(music))
    assert all(note.state == old_notes[0].state for note in play_new_notes(take))
    other_notes = [note for note in play_midi(take.midi_bytes()) if not 8 <= note.onset < 16]
    assert other_notes == [note for note in old_notes if not 8 <= note.onset < 16]


def test_fill_keeps_a_fade_out():
    fade = [(24 + step, make_control(7, 98 - 14 * step)) for step in range(8)]
    (take,) = dtrunp.fill(make_file(fade + make_tune()), (7, 8), seed=0, candidates=1).takes
    messages = list_timed_messages(take.midi_bytes())
    values = [message.value for _, _, message in messages if message.type == "control_change"]
    assert values == [message.value for _, message in fade]


def make_named_clip(name, program, events=(), **options):
    header = [(0, mido.MetaMessage("track_name", name=name)), (0, make_program(program))]
    return make_file([*header, *events, *make_tune(range(16))], **options)


@settings(max_examples=25)
@given(
    setups=st.lists(MESSAGE_LISTS, min_size=2, max_size=3),
    ending=MESSAGE_LISTS,
    division=st.sampled_from([96, 480, 1024]),
)
def test_each_clip_in_a_list_sounds_as_it_does_alone(setups, ending, division):
    clips = [
        make_file(
            schedule_messages(0, setup) + make_tune(range(8)),
            schedule_messages(8, [make_control(64, 127), *ending]),
            division=division if index else 480,
        )
        for index, setup in enumerate(setups)
    ]
    (take,) = continue_file(clips).takes
    notes = [note for note in play_midi(take.midi_bytes()) if note.onset < take.start]
    expected = [note for clip in clips for note in play_midi(encode_file(clip))]
    assert [note.onset for note in notes] == list(range(8 * len(clips)))
    assert [note.state for note in notes] == [note.state for note in expected]


def test_clips_keep_their_instruments_pedal_and_lyrics():
    lyric = mido.MetaMessage("lyrics", text="word")
    extras = [(0, make_control(64, 127)), (4, make_control(64, 0)), (1, lyric)]
    clips = [make_named_clip("Flute", FLUTE, extras), make_named_clip("Cello", CELLO, [(2, lyric)])]
    result = continue_file(dtrunp.read(clips))
    (take,) = result.takes
    for piece in dtrunp.read(clips), dtrunp.read(take):
        instruments = [(part.name, part.instrument) for part in piece.parts()]
        assert instruments == [("Flute", "flute"), ("Cello", "cello")]
        assert piece.lyrics.tolist() == [1, 18]
    assert [note.state[64] for note in play_midi(take.midi_bytes())[:5]] == [127] * 4 + [0]
    assert collect_values(play_new_notes(take), "patch") == {(0, 0, CELLO)}
    assert "1:1 Flute does not continue" in result.notices[-1]


@pytest.mark.parametrize(("track", "program"), [(1, CELLO), ("Cello", CELLO), ("Flute", FLUTE)])
def test_track_selects_from_each_clip_of_a_list(track, program):
    clips = [make_named_clip("Flute", FLUTE), make_named_clip("Cello", CELLO)]
    (take,) = continue_file(clips, track=track).takes
    assert collect_values(play_new_notes(take), "patch") == {(0, 0, program)}


def test_clips_of_one_instrument_are_one_part_and_can_be_filled_and_saved():
    clips = [make_named_clip("A", FLUTE), make_named_clip("B", FLUTE), make_named_clip("C", CELLO)]
    piece = dtrunp.read(clips)
    assert [part.note_count for part in piece.parts()] == [32, 16]
    programs = [note.state["patch"][2] for note in play_midi(encode_midi(piece))]
    assert programs == [FLUTE] * 32 + [CELLO] * 16

    (take,) = dtrunp.fill(clips, 10, seed=0, candidates=1).takes
    assert len(dtrunp.read(take).notes) == 44 + len(take.new_notes)


def test_saved_parts_on_one_channel_keep_their_own_instruments():
    rows = [(onset, 1, 60 + track, 80, track, 1) for onset in range(4) for track in (1, 2)]
    piece = replace(
        make_piece([]),
        notes=sort_notes(rows),
        drums=sort_notes([(0, 1, 36, 80, 3, 1)]),
        programs={"1:1": FLUTE, "2:1": CELLO},
    )
    patches = Counter(note.state["patch"] for note in play_midi(encode_midi(piece)))
    assert patches == {(0, 0, FLUTE): 4, (0, 0, CELLO): 4, (120, 0, 0): 1}


def test_syllables_become_lyric_events_on_their_track():
    syllables = (Syllable(0, "Schö", 1), Syllable(1, "ne ", 1))
    melody = replace(make_melody([60, 62, 64, 60]), syllables=syllables)
    (take,) = dtrunp.harmonize([melody, melody], seed=0, candidates=1).takes
    lyrics = [
        (time, track, message.text.encode("latin-1").decode())
        for time, track, message in list_timed_messages(take.midi_bytes())
        if message.type == "lyrics"
    ]
    assert lyrics == [(0, 1, "Schö"), (1, 1, "ne "), (4, 1, "Schö"), (5, 1, "ne ")]
