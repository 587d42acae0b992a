"""`harmonize`: adding parts to a piece."""

import json
from dataclasses import replace

import mido
import numpy as np
import pytest

import dtrunp

from ..support.midi import make_piece, save_midi
from .helpers import (
    AMAZING_GRACE,
    CONDITIONING_ERROR,
    count_messages,
    make_band_midi,
    select_sounding_notes,
)


def sample_chords(notes, end):
    """Return the notes that sound just after each sixteenth before `end`, skipping rests."""
    chords = [select_sounding_notes(notes, time) for time in np.arange(0.1, end, 0.25)]
    return [chord for chord in chords if len(chord)]


def test_choir_adds_three_lines_below_the_melody_and_ends_on_the_root(cli):
    save_midi(AMAZING_GRACE, "tune.mid")
    output = cli("harmonize", "tune.mid", "-o", "a.mid", "-o", "a.png", "--seed", 1, "--json")
    summary = json.loads(output.stdout)
    assert summary["files"] == ["a.mid", "a.png"]
    assert summary["seed"] == 1

    input_tracks = mido.MidiFile("tune.mid").tracks
    kept_tracks = mido.MidiFile("a.mid").tracks[:-3]
    assert list(map(count_messages, kept_tracks)) == list(map(count_messages, input_tracks))

    piece = dtrunp.read("a.mid")
    *_, alto, tenor, bass = piece.parts()
    assert [part.name for part in (alto, tenor, bass)] == ["Alto", "Tenor", "Bass"]
    assert {part.instrument for part in (alto, tenor, bass)} == {"choir"}
    assert len({part.channel for part in piece.parts()}) == 4
    assert bass.lowest >= 38
    assert alto.highest <= 74

    chords = sample_chords(piece.notes, AMAZING_GRACE.end)
    assert {len(chord) for chord in chords} == {4}
    lowest_tracks = np.array([chord["track"][chord["pitch"].argmin()] for chord in chords])
    assert np.mean(lowest_tracks == bass.track) > 0.9

    final_intervals = chords[-1]["pitch"] - AMAZING_GRACE.notes["pitch"][-1]
    assert final_intervals.min() % 12 == 0
    assert {0, 4} <= set(final_intervals % 12) <= {0, 4, 7}


def test_choir_rests_where_the_melody_rests():
    onsets = [0, 1, 2, 3, 6, 7, 8, 9]
    pitches = [67, 69, 71, 67] * 2
    melody = make_piece([(onset, 1, pitch) for onset, pitch in zip(onsets, pitches, strict=True)])
    notes = dtrunp.harmonize(melody, seed=0).takes[0].new_notes
    voice_counts = [len(select_sounding_notes(notes, time)) for time in (3.5, 4.5, 5.5, 6.1)]
    assert voice_counts == [3, 0, 0, 3]


@pytest.mark.parametrize(
    ("add", "track_count", "lowest", "highest"),
    [("bass", 1, 28, 55), ("melody", 1, 60, 86), ("piano", 2, 31, 76)],
)
def test_added_parts_stay_in_range_and_play_chord_tones(add, track_count, lowest, highest):
    chords = dtrunp.read(make_band_midi(), track="Keys")
    (take,) = dtrunp.harmonize(replace(chords, drums=chords.drums[:0]), add=add, seed=0).takes
    notes = take.new_notes
    assert len(set(notes["track"])) == track_count
    assert lowest <= notes["pitch"].min() <= notes["pitch"].max() <= highest

    def has_chord_tone(time):
        added_classes = select_sounding_notes(notes, time)["pitch"] % 12
        chord_classes = select_sounding_notes(chords.notes, time)["pitch"] % 12
        return np.isin(added_classes, chord_classes).any()

    assert np.mean([has_chord_tone(downbeat) for downbeat in np.arange(0.1, 32, 4)]) > 0.8


def test_fine_tuned_model_still_harmonizes(tmp_path):
    training = dtrunp.train("demo", tmp_path / "model", init="ensemble", max_updates=2, batch=2)
    (take,) = dtrunp.harmonize(AMAZING_GRACE, model=training.model, candidates=2, seed=0).takes
    assert len(take.new_notes) > 30

    chords = sample_chords(take.piece.notes, AMAZING_GRACE.end)
    assert {len(set(chord["track"])) for chord in chords} == {4}
    # Random pitches would make about one chord in ten consonant.
    semitones_and_tritones = (1, 6, 11)
    is_consonant = [
        not np.isin(
            np.subtract.outer(chord["pitch"], chord["pitch"]) % 12, semitones_and_tritones
        ).any()
        for chord in chords
    ]
    assert np.mean(is_consonant) > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune.mid --model piano", CONDITIONING_ERROR),
        ("note.mid", "nothing to accompany"),
        ("tune.mid --range 55-108", "--range 55-108 leaves less than an octave of the bass"),
        ("tune.mid -o tune.mid --force", "one of the inputs"),
    ],
)
def test_invalid_arguments_are_rejected(cli, arguments, message):
    save_midi(AMAZING_GRACE, "tune.mid")
    save_midi(make_piece([(0, 1, 60)]), "note.mid")
    assert message in cli("harmonize", *arguments.split(), "-o", "out.mid", status=1).stderr
