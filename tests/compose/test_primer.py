"""Where a continuation starts, and what it inherits from its primer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dtrunp
from dtrunp.formats.midi.read import parse_midi
from dtrunp.music.ending import find_clip_end, find_prevailing_metre, find_prevailing_tempo
from dtrunp.music.piece import sort_notes
from dtrunp.music.quantise import align_to_grid
from dtrunp.music.time import TICKS_PER_QUARTER, Metre

from ..support.midi import (
    XG_RESET,
    apply_swing,
    encode_bank_select,
    encode_event,
    encode_mpe_zone,
    encode_note,
    encode_port,
    encode_smf,
    make_patterned_melody,
    make_piece,
    round_trip_midi,
    save_midi,
    scale_durations,
)
from .helpers import encode_sustain, encode_time_signature, read_midi_tracks

TIME_SIGNATURES = st.sampled_from([(4, 4), (3, 4), (6, 8), (5, 4), (7, 8), (2, 2)])
MAIN_TEMPO = 4e5  # microseconds per quarter

PEDAL_CHANGE = encode_sustain(0) + encode_sustain(127)
# The events of six quarter notes, each with a release velocity, and followed by a pedal change.
PEDALLED_MELODY = b"".join(
    encode_event(0, 0x90, pitch, 70) + encode_event(480, 0x80, pitch, 9) + PEDAL_CHANGE
    for pitch in (60, 62, 64) * 2
)


def make_eighth_notes(end, metre=(4, 4), **fields):
    """Return a piece of continuous eighth notes up to quarter `end`."""
    notes = [(index / 2, 0.5, 60 + index % 7) for index in range(round(2 * end))]
    return make_piece(notes, metre, **fields)


def find_default_start(piece):
    """Return the quarter at which a continuation of the MIDI file of `piece` would start."""
    piece = round_trip_midi(piece)
    return find_clip_end(piece, align_to_grid(piece)) / TICKS_PER_QUARTER


def continue_primer(primer, directory, **options):
    """Save a piece or MIDI bytes as primer.mid, and return a take, by default of two bars."""
    path = directory / "primer.mid"
    if isinstance(primer, bytes):
        path.write_bytes(primer)
    else:
        save_midi(primer, path)
    return dtrunp.generate(primer=path, **{"bars": 2, "seed": 0} | options).takes[0]


@given(
    metre=TIME_SIGNATURES,
    bar_count=st.integers(3, 9),
    rest_eighths=st.integers(0, 9),
    gate_ratio=st.floats(0.7, 1.1),
    marker_error_ticks=st.sampled_from([-1, 0, 1]),
)
def test_default_start_is_the_bar_line_at_the_end_marker(
    metre, bar_count, rest_eighths, gate_ratio, marker_error_ticks
):
    end = bar_count * Metre(0, *metre).bar_quarters
    end_marker = end + marker_error_ticks / 480
    piece = make_eighth_notes(end - rest_eighths / 2, metre, end_marker=end_marker)
    assert find_default_start(scale_durations(piece, gate_ratio)) == end


@given(metre=TIME_SIGNATURES, overhang=st.floats(0, 0.8))
def test_overhanging_last_note_does_not_move_the_start(metre, overhang):
    end = 4 * Metre(0, *metre).bar_quarters
    piece = make_eighth_notes(end, metre)
    piece.notes["length"][-1] += overhang
    assert find_default_start(piece) == end


def test_drum_onsets_move_the_start_but_drum_durations_do_not():
    drums = sort_notes([(index / 2, 3, 42, 90, 2, 10) for index in range(32)])
    melody = make_eighth_notes(13)
    assert find_default_start(replace(melody, drums=drums[:-1], end_marker=16)) == 16
    drums["length"] = 0.1
    assert find_default_start(replace(melody, drums=drums)) == 16


@pytest.mark.parametrize(
    ("last_note_end", "metre", "end_marker", "expected_start"),
    [
        pytest.param(14, (4, 4), 0, 14, id="mid-bar"),
        pytest.param(13.5, (4, 4), 0, 14, id="mid-beat"),
        pytest.param(7.5, (6, 8), 0, 7.5, id="compound metre"),
        pytest.param(16, (4, 4), 17, 16, id="padded marker"),
        pytest.param(13, (4, 4), 400, 16, id="distant marker"),
    ],
)
def test_default_start_after_irregular_endings(last_note_end, metre, end_marker, expected_start):
    piece = make_eighth_notes(last_note_end, metre, end_marker=end_marker)
    assert find_default_start(piece) == expected_start


@pytest.mark.parametrize(
    ("change", "end", "expected"),
    [
        pytest.param(Metre(28, 3, 4), 31, Metre(31, 4, 4), id="short last bar"),
        pytest.param(Metre(28, 5, 4), 33, Metre(33, 4, 4), id="long last bar"),
        pytest.param(Metre(16, 3, 4), 28, Metre(16, 3, 4), id="lasting change"),
    ],
)
def test_prevailing_metre_ignores_an_irregular_last_bar(change, end, expected):
    piece = replace(make_eighth_notes(end), metres=(Metre(0, 4, 4), change))
    assert find_prevailing_metre(piece, end * TICKS_PER_QUARTER) == expected


def make_cyclic_piece(signatures, bar_count):
    """Return a piece with a kick on each bar line, and the metre of each of 40 bars."""
    metres = [Metre(0, *signatures[0])]
    for bar in range(1, 40):
        start = metres[-1].start + metres[-1].bar_quarters
        metres.append(Metre(start, *signatures[bar % len(signatures)]))
    kicks = sort_notes([(metre.start, 0.25, 36, 90, 2, 10) for metre in metres[:bar_count]])
    piece = make_eighth_notes(metres[bar_count].start, drums=kicks)
    return replace(piece, metres=tuple(metres[:bar_count])), metres


@settings(max_examples=20)
@given(
    signatures=st.sampled_from(
        [
            [(4, 4), (3, 4)],
            [(3, 4), (4, 4)],
            [(6, 8), (3, 4)],
            [(7, 8), (7, 8), (4, 4)],
            [(4, 4), (4, 4), (4, 4), (2, 4)],
            [(5, 4), (4, 4), (7, 8), (3, 4), (4, 4)],
        ]
    ),
    bar_count=st.integers(10, 16),
    has_next_signature=st.booleans(),
    keep_primer=st.booleans(),
)
def test_alternating_metres_and_their_drums_continue(
    signatures, bar_count, has_next_signature, keep_primer
):
    primer, metres = make_cyclic_piece(signatures, bar_count)
    primer = replace(primer, metres=tuple(metres[: bar_count + has_next_signature]))
    options = {"bars": 7, "seed": 0, "candidates": 1, "keep_primer": keep_primer}
    output = dtrunp.read(dtrunp.generate(primer=primer, **options).takes[0])

    expected = metres[bar_count : bar_count + 7]
    time_origin = 0 if keep_primer else expected[0].start
    for start, *signature in expected:
        in_force = [metre for metre in output.metres if metre.start <= start - time_origin][-1]
        assert in_force.signature == tuple(signature)
    kicks = output.drums["onset"] + time_origin
    assert kicks[kicks >= expected[0].start].tolist() == [metre.start for metre in expected]
    assert output.end_marker + time_origin == metres[bar_count + 7].start


def test_drums_stay_on_the_bar_lines_after_a_short_last_bar(tmp_path):
    kicks = sort_notes([(4 * bar, 0.25, 36, 90, 2, 10) for bar in range(8)])
    primer = replace(make_eighth_notes(31, drums=kicks), metres=(Metre(0, 4, 4), Metre(28, 3, 4)))
    assert continue_primer(primer, tmp_path).piece.drums["onset"][8:].tolist() == [31, 35]


@pytest.mark.parametrize(("keep_primer", "start"), [(True, 32), (False, 0)])
def test_take_follows_the_tempo_and_metre_set_at_and_after_the_clips_end(keep_primer, start):
    primer = make_eighth_notes(32, tempos=[(0, MAIN_TEMPO), (32, 6e5), (35, 3e5)])
    primer = replace(primer, metres=(*primer.metres, Metre(32, 3, 4), Metre(35, 5, 4)))
    result = dtrunp.generate(primer=primer, bars=2, seed=0, keep_primer=keep_primer)
    output = dtrunp.read(result.takes[0])
    assert output.tempos[-2:].tolist() == [(start, 6e5), (start + 3, 3e5)]
    assert output.metres[-2:] == ((start, 3, 4), (start + 3, 5, 4))
    assert output.end_marker == start + 8
    assert len(result.notices) == 1  # it names the default model


def test_closing_tempo_and_padding_metre_after_the_clip_are_removed_with_notices():
    primer = make_eighth_notes(32, tempos=[(0, MAIN_TEMPO), (31, 5e5), (32, 6e5)])
    primer = replace(primer, metres=(*primer.metres, Metre(32, 1, 8)))
    result = dtrunp.generate(primer=primer, bars=2, seed=0)
    output = dtrunp.read(result.takes[0])
    assert output.tempos[-1].tolist() == (32, MAIN_TEMPO)
    assert output.metres == ((0, 4, 4),)
    assert "100 quarters per minute at quarter 32" in result.notices[-2]
    assert "1/8 at quarter 32" in result.notices[-1]


@given(
    ritardando_quarters=st.integers(1, 16),
    step_quarters=st.sampled_from([0.25, 1, 2]),
    is_restored=st.booleans(),
)
def test_prevailing_tempo_ignores_a_closing_ritardando(
    ritardando_quarters, step_quarters, is_restored
):
    change_times = np.arange(32 - ritardando_quarters, 32, step_quarters)
    tempos = [(0, MAIN_TEMPO)]
    tempos += [(time, MAIN_TEMPO + 5e4 * step) for step, time in enumerate(change_times, 1)]
    if is_restored:
        tempos.append((32, MAIN_TEMPO))
    assert find_prevailing_tempo(make_eighth_notes(32, tempos=tempos), 32) == MAIN_TEMPO


def test_prevailing_tempo_follows_a_lasting_change():
    piece = make_eighth_notes(32, tempos=[(0, MAIN_TEMPO), (16, 7e5)])
    assert find_prevailing_tempo(piece, 32) == 7e5


def make_ritardando(times, offset=0):
    """Return tempo changes that slow down by `MAIN_TEMPO` at each of the quarters `times`."""
    return [(time, MAIN_TEMPO * (time - offset)) for time in times]


@pytest.mark.parametrize(
    ("tempos", "fermata_quarters"),
    [
        pytest.param([(0.02, MAIN_TEMPO)], 0, id="set late"),
        pytest.param([(1, MAIN_TEMPO)], 0, id="after a pickup"),
        pytest.param([(0, MAIN_TEMPO), *make_ritardando(range(8, 16), 6)], 12, id="held last note"),
        pytest.param(
            [(0, MAIN_TEMPO), *make_ritardando(range(4, 16)), (15.9, MAIN_TEMPO)],
            0,
            id="restored early",
        ),
        pytest.param(
            [(0, MAIN_TEMPO), *make_ritardando(range(4, 15)), (15, 50e5)], 0, id="not monotonic"
        ),
    ],
)
def test_prevailing_tempo_is_one_that_was_held(tempos, fermata_quarters):
    piece = make_eighth_notes(16, tempos=tempos)
    piece.notes["length"][-1] += fermata_quarters
    assert find_prevailing_tempo(piece, 16 + fermata_quarters) == MAIN_TEMPO


@pytest.mark.parametrize(("keep_primer", "start"), [(True, 31), (False, 0)])
def test_take_has_the_prevailing_metre_and_tempo_and_can_be_continued(tmp_path, keep_primer, start):
    primer = make_eighth_notes(31, tempos=[(0, MAIN_TEMPO), (29, 6e5), (30, 2e6)])
    primer = replace(primer, metres=(*primer.metres, Metre(28, 3, 4)))
    output = parse_midi(continue_primer(primer, tmp_path, keep_primer=keep_primer).midi_bytes())
    assert output.metres[-1] == (start, 4, 4)
    assert output.tempos[-1].tolist() == (start, MAIN_TEMPO)
    assert find_default_start(output) == start + 8


@pytest.mark.parametrize("start", [8, 19.5])
def test_start_option_sets_the_first_onset(tmp_path, start):
    take = continue_primer(make_eighth_notes(16), tmp_path, start=start)
    assert take.new_notes["onset"][0] == start


def test_start_inside_the_primer_gives_a_notice_and_start_before_it_an_error(cli):
    save_midi(make_eighth_notes(16), "primer.mid")
    command = ("generate", "--primer", "primer.mid", "--bars", 2)
    notices = cli(*command, "--start", 8, "-o", "out.mid").stderr
    assert "16 of the primer's notes come after" in notices
    error = cli(*command, "--start", 0, "-o", "other.mid", status=1).stderr
    assert "no notes before --start (quarter 0)" in error


def test_start_inside_a_ritardando_uses_the_tempo_before_it(tmp_path):
    primer = make_eighth_notes(16, tempos=[(0, MAIN_TEMPO), (12, 8e5), (14, 2e6)])
    take = continue_primer(primer, tmp_path, start=15, keep_primer=False)
    assert take.piece.tempos.tolist() == [(0, MAIN_TEMPO)]


def test_start_on_a_swung_note_may_be_given_as_played_or_as_written(tmp_path):
    primer = apply_swing(make_eighth_notes(16), 0.62)
    as_played = continue_primer(primer, tmp_path, start=14.62, seed=1)
    as_written = continue_primer(primer, tmp_path, start=14.5, seed=1)
    assert as_played.new_notes.tolist() == as_written.new_notes.tolist()


@pytest.mark.parametrize(("ratio", "pair_quarters"), [(0.54, 1), (2 / 3, 1), (0.62, 0.5)])
def test_take_inherits_the_swing_of_its_primer(tmp_path, ratio, pair_quarters):
    primer = make_patterned_melody(0, pair_quarters / 2, pattern_count=30)
    straight_take = continue_primer(primer, tmp_path, bars=4)
    swung_take = continue_primer(apply_swing(primer, ratio, pair_quarters), tmp_path, bars=4)
    straight_continuation = replace(primer, notes=straight_take.new_notes)
    expected = apply_swing(straight_continuation, ratio, pair_quarters).notes

    assert swung_take.start == straight_take.start
    assert (expected["onset"] != straight_take.new_notes["onset"]).any()
    for column in "onset", "length", "pitch":
        np.testing.assert_allclose(swung_take.new_notes[column], expected[column], atol=0.005)


@pytest.mark.parametrize("division", [96, 480, 1024])
@pytest.mark.parametrize("track_name", ["Flûte".encode("latin-1"), "旋律".encode("shift_jis")])
def test_take_contains_the_primers_events_byte_for_byte(tmp_path, division, track_name):
    sequencer_data = encode_event(0, 0xFF, 0x7F, 2, 1, 2)
    conductor = encode_time_signature(6, 8, clocks_per_click=36) + sequencer_data + XG_RESET
    name_event = encode_event(0, 0xFF, 3, len(track_name), *track_name)
    melody = encode_port(2) + name_event + PEDALLED_MELODY
    primer = encode_smf(conductor, melody, division=division)

    output = continue_primer(primer, tmp_path).midi_bytes()
    assert conductor in output
    # New events on the same tick may come between the last release and the last pedal change.
    assert melody.removesuffix(PEDAL_CHANGE) in output


@pytest.mark.parametrize("keep_primer", [True, False])
@pytest.mark.parametrize("other_channel_count", [0, 15])
def test_take_keeps_the_primers_bank_controllers_and_port(
    tmp_path, keep_primer, other_channel_count
):
    # (controller, value): volume, pan, and coarse tuning as a registered parameter.
    controllers = [(7, 45), (10, 10), (101, 0), (100, 2), (6, 62)]
    setup = encode_bank_select(0, 8)
    setup += b"".join(encode_event(0, 0xB0, *controller) for controller in controllers)
    other_tracks = [
        encode_port(1) + encode_note(50, channel=channel)
        for channel in range(1, 1 + other_channel_count)
    ]
    conductor = encode_time_signature(6, 8, clocks_per_click=12)
    primer = encode_smf(conductor, encode_port(1) + setup + PEDALLED_MELODY, *other_tracks)
    tracks = read_midi_tracks(continue_primer(primer, tmp_path, keep_primer=keep_primer))

    (channel,) = {message.channel for message in tracks[1] if message.type == "note_on"}
    sent_controllers = {
        (message.control, message.value)
        for track in tracks
        for message in track
        if message.type == "control_change" and message.channel == channel
    }
    assert sent_controllers >= {(0, 8), *controllers}
    assert [message.port for message in tracks[1] if message.type == "midi_port"] == [1]
    signatures = [message for message in tracks[0] if message.type == "time_signature"]
    assert [signature.clocks_per_click for signature in signatures] == [12]


def test_new_track_avoids_drum_channels_and_mpe_zones(tmp_path):
    zone_on_channels_1_to_4 = encode_mpe_zone(0, 3)
    xg_drums_on_channel_5 = encode_event(0, 0xF0, 8, 0x43, 0x10, 0x4C, 8, 4, 7, 1, 0xF7)
    primer = encode_smf(zone_on_channels_1_to_4 + xg_drums_on_channel_5 + PEDALLED_MELODY)
    take = continue_primer(primer, tmp_path, start=4)  # it overlaps, so it needs a new track
    assert set(take.new_notes["channel"]) == {6}


def test_unreleased_primer_note_is_released_before_the_continuation(tmp_path):
    unreleased_note = encode_event(0, 0x90, 40, 70)
    take = continue_primer(encode_smf(unreleased_note + PEDALLED_MELODY), tmp_path)
    output = parse_midi(take.midi_bytes())
    assert not output.warnings
    assert output.notes[["onset", "length", "pitch"]][0].tolist() == (0, 4, 40)
