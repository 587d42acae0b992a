"""`drums` and `pickup`: their effect on a piece, and where they are accepted and recorded."""

import inspect
import json
from dataclasses import replace

import mido
import pytest
from dtrunp_cli.main import main

import dtrunp
from dtrunp import InputError, Metre, Piece

from ..support.midi import make_piece, make_random_melody, save_midi


def make_band(second_track_name):
    """Return a melody on track 1, and a kick and snare pattern on track and channel 2."""
    melody = [(beat, 1, 60 + beat % 5 * 2, 1) for beat in range(16)]
    pattern = [(beat, 0.25, 36 + beat % 2 * 2, 2) for beat in range(16)]
    return make_piece(melody + pattern, track_names=("", "Lead", second_track_name))


@pytest.mark.parametrize("convert", [str, dtrunp.read, mido.MidiFile, lambda _: make_band("Loop")])
@pytest.mark.parametrize("selector", [2, "2:2", ["loop"]])
def test_drums_selects_a_part_in_every_type_of_source(tmp_path, convert, selector):
    source = convert(save_midi(make_band("Loop"), tmp_path / "band.mid"))
    piece = dtrunp.read(source, drums=selector)
    assert set(piece.notes["track"]) == {1}
    assert len(piece.drums) == 16


def test_drums_none_reads_a_file_that_would_be_only_drums(tmp_path):
    piece = replace(make_random_melody(0), track_names=("", "Drums"))
    path = save_midi(piece, tmp_path / "a.mid")
    assert "only drums" in dtrunp.inspect(path)[0].error
    assert dtrunp.inspect(path, drums="none")[0].note_count == len(piece.notes)


def test_unmatched_drums_selector_is_an_error():
    with pytest.raises(InputError, match="`drums` 'Tabla' matches no part"):
        dtrunp.read(make_band("Loop"), drums="Tabla")


@pytest.mark.parametrize(
    ("original_pickup", "keywords", "expected_metres"),
    [
        (0, {"pickup": 1}, [(0, 1, 4), (1, 4, 4)]),
        (1, {"pickup": 0}, [(0, 4, 4)]),
        (1, {"pickup": 0.5, "metre": "6/8"}, [(0, 1, 8), (0.5, 6, 8)]),
        (3, {"metre": "2/4"}, [(0, 1, 4), (1, 2, 4)]),
    ],
)
def test_pickup_and_metre_set_the_opening_metres(original_pickup, keywords, expected_metres):
    piece = Piece.from_notes([(beat, 1, 60) for beat in range(9)], pickup=original_pickup)
    assert list(dtrunp.read(piece, **keywords).metres) == expected_metres


def test_pickup_keeps_later_metre_changes_and_assumes_common_time_if_there_is_none():
    melody = make_random_melody(0)
    changing = replace(melody, metres=(Metre(0, 4, 4), Metre(9, 3, 4)))
    assert dtrunp.read(changing, pickup=1).metres == ((0, 1, 4), (1, 4, 4), (9, 3, 4))
    assert dtrunp.read(replace(melody, metres=()), pickup=1).metres == ((0, 1, 4), (1, 4, 4))


@pytest.mark.parametrize("pickup", [-1, 4, 0.3])
def test_invalid_pickup_is_an_error(pickup):
    with pytest.raises(InputError, match=f"`pickup` must be .* not {pickup}"):
        dtrunp.read(make_random_melody(0), pickup=pickup)


def test_pickup_gives_the_same_take_as_a_file_that_marks_it(tmp_path):
    notes = [(index / 2, 0.5, 60 + index % 5 * 2) for index in range(24)]
    marked = save_midi(Piece.from_notes(notes, "6/8", pickup=0.5), tmp_path / "marked.mid")
    unmarked = save_midi(Piece.from_notes(notes, "6/8"), tmp_path / "unmarked.mid")
    options = {"bars": 2, "ending": "cadence", "candidates": 1, "seed": 0}
    expected = dtrunp.read(dtrunp.generate(primer=marked, **options).takes[0])
    actual = dtrunp.read(dtrunp.generate(primer=unmarked, pickup=0.5, **options).takes[0])
    assert actual.metres == expected.metres
    assert actual.notes.tolist() == expected.notes.tolist()


def test_drums_and_pickup_are_accepted_wherever_track_is():
    for command in main.commands.values():
        names = {parameter.name for parameter in command.params}
        assert "track" not in names or {"drums", "pickup"} <= names
    for function in filter(inspect.isfunction, (getattr(dtrunp, name) for name in dir(dtrunp))):
        names = set(inspect.signature(function).parameters)
        if function is dtrunp.train:
            names |= set(dtrunp.TrainKeywords.__annotations__)
        assert "track" not in names or {"drums", "pickup"} <= names


def test_surprise_records_drums_and_pickup_of_stimuli_and_of_a_saved_corpus(cli):
    save_midi(make_band("Loop"), "band.mid")
    save_midi(make_random_melody(0), "tune.mid")
    corpus_options = ["--corpus", "band.mid", "--corpus-drums", "2", "--corpus-pickup", "2"]
    cli("surprise", *corpus_options, "--method", "ppm", "--save-model", "m.safetensors")
    stimulus_options = ["--drums", "none", "--pickup", "1", "--json"]
    result = cli("surprise", "tune.mid", "--model", "m.safetensors", *stimulus_options)
    expected = {"drums": ["none"], "pickup": 1, "corpus_drums": ["2"], "corpus_pickup": 2}
    assert expected.items() <= json.loads(result.stdout)["provenance"]["settings"].items()


def test_train_records_drums_and_pickup_and_refuses_to_resume_with_others(cli):
    save_midi(make_band("Loop"), "songs/band.mid")
    arguments = ["train", "--data", "songs", "-o", "m.safetensors", "--max-updates", "2"]
    result = cli(*arguments, "--units", "8", "--drums", "2", "--pickup", "1")
    assert "--drums 2 --pickup 1.0" in result.stdout
    recorded = dtrunp.load_model("m.safetensors").history["options"]
    assert (recorded["drums"], recorded["pickup"]) == (["2"], 1)
    assert "--pickup 1.0" in cli(*arguments, "--resume", "--pickup", "2", status=1).stderr
