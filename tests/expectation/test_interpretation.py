"""Which notes `surprise` scores, and what its provenance says about each stimulus."""

import json

import numpy as np
import pytest

import dtrunp
from dtrunp import Piece

from ..music.performances import make_performance
from ..support.midi import (
    apply_swing,
    encode_event,
    encode_note,
    encode_smf,
    make_melody,
    make_piece,
    save_midi,
)

NOTE_ON = 0x90


def get_interpretation(source, **keywords):
    result = dtrunp.surprise(source, **{"method": "ppm"} | keywords)
    (interpretation,) = json.loads(json.dumps(result.provenance))["interpretations"]
    return interpretation


def save_oddball_sequence(path, deviant_pitch):
    rows = [
        (index, 0.1, deviant_pitch) if index % 9 == 8 else (index, 0.4, 69) for index in range(45)
    ]
    return save_midi(Piece.from_notes(rows), path)


@pytest.mark.parametrize("deviant_pitch", [21, 30, 93, 108])
@pytest.mark.parametrize("keywords", [{}, {"method": "idyom"}, {"by": "chord"}, {"track": 1}])
def test_audible_deviants_are_scored(tmp_path, deviant_pitch, keywords):
    path = save_oddball_sequence(tmp_path / "oddball.mid", deviant_pitch)
    assert len(dtrunp.read(path).notes) == 40  # the reader takes them for keyswitches
    result = dtrunp.surprise([path, dtrunp.read(path)], **keywords)
    assert [len(scored.columns["onset"]) for scored in result.files] == [45, 45]
    assert not any("keyswitch" in notice for notice in result.notices)


def test_corpus_keeps_its_deviants(tmp_path):
    path = save_oddball_sequence(tmp_path / "oddball.mid", 93)
    result = dtrunp.surprise(make_melody([69, 93]), corpus=path, method="ppm")
    assert result.files[0].columns["pitch_probability"][1] > 0.01


@pytest.mark.parametrize(("pitch", "velocity"), [(12, 80), (120, 80), (24, 1)])
def test_keyswitches_are_dropped_and_recorded(tmp_path, pitch, velocity):
    melody = [(index, 1, 60 + index % 5, 80) for index in range(16)]
    keyswitches = [(onset, 0.5, pitch, velocity) for onset in (3.9, 7.9)]
    path = save_midi(Piece.from_notes(melody + keyswitches), tmp_path / "sampler.mid")
    result = dtrunp.surprise(path, method="ppm")
    assert result.notes == len(melody)
    assert any("keyswitches removed: 2" in notice for notice in result.notices)
    expected = [{"reason": "keyswitch", "count": 2, "pitches": [pitch]}]
    assert result.provenance["interpretations"][0]["dropped_notes"] == expected


@pytest.mark.parametrize("pitches", [[110, 112, 114], [10, 12, 14], [60, 62, 115]])
def test_melody_outside_piano_range_is_scored(pitches):
    assert dtrunp.surprise(make_melody(pitches), method="ppm").notes == len(pitches)


def test_drums_and_zero_length_notes_are_recorded(tmp_path):
    path = tmp_path / "a.mid"
    path.write_bytes(encode_smf(encode_note(60) + encode_note(62, 0), encode_note(36, channel=9)))
    interpretation = get_interpretation(path)
    assert interpretation["dropped_notes"] == [
        {"reason": "zero length", "count": 1, "pitches": [62]}
    ]
    assert interpretation["drums"] == [{"part": "1:10", "reason": "channel 10", "count": 1}]


def test_note_without_note_off_does_not_end_at_later_note(tmp_path):
    path = tmp_path / "a.mid"
    path.write_bytes(encode_smf(encode_event(0, NOTE_ON, 60, 80) + encode_note(60, 240, 1440)))
    (scored,) = dtrunp.surprise(path, method="ppm").files
    assert scored.columns["length"].tolist() == [1, 0.5]


def test_exact_file_records_only_its_duplicates_and_texture():
    interpretation = get_interpretation(
        make_piece([(0, 1, 60, 1), (0, 2, 60, 2), (0, 1, 64, 1), (1, 1, 62, 1)])
    )
    assert interpretation["timing"] == [{"first_note": 1, "last_note": 4, "kind": "exact"}]
    assert not any(interpretation["quantisation"].values())
    assert (interpretation["merged_duplicates"], interpretation["scored_as"]) == (1, "chords")


def test_pulse_swing_and_free_timing_are_recorded():
    pitches = 60 + np.arange(40) % 7
    pulse = get_interpretation(make_melody(pitches, 0.7))["timing"][-1]
    assert pulse == {"first_note": 2, "last_note": 40, "kind": "pulse", "beat_seconds": 0.35}
    swung = get_interpretation(apply_swing(make_melody(pitches, 0.5), 0.6))
    assert swung["timing"][-1]["swing"] == "60% on eighths"
    assert swung["quantisation"]["max_shift_seconds"] == pytest.approx(0.05)
    assert get_interpretation(make_performance("free", 0))["timing"][-1]["kind"] == "free"


def test_spread_chord_is_recorded():
    piece = make_piece([(0, 1, 60), (1, 1, 62), (2, 1, 67), (2.01, 1, 64)])
    quantisation = get_interpretation(piece)["quantisation"]
    assert (quantisation["shifted_onsets"], quantisation["reordered_chord_notes"]) == (1, 1)
    assert get_interpretation(piece, by="chord", method=None)["merged_onsets"] == 1
