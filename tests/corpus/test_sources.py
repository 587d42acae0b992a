"""Every public call accepts music as a path or as an object."""

import mido
import numpy as np
import pytest

import dtrunp
from dtrunp.music.quantise import quantise_piece

from ..support.midi import (
    list_notes,
    make_piece,
    make_random_melody,
    round_trip_midi,
    save_midi,
    shift_piece,
)

OBJECT_LOADERS = {
    "piece": dtrunp.read,
    "notes": lambda path: dtrunp.Piece.from_notes(list_notes(dtrunp.read(path)), "4/4"),
    "mido": mido.MidiFile,
    "list": lambda path: [dtrunp.read(path)],
}


@pytest.mark.parametrize("source_type", OBJECT_LOADERS)
def test_object_gives_same_results_as_its_file(source_type, small_model, tmp_path):
    load_object = OBJECT_LOADERS[source_type]
    paths = [save_midi(make_random_melody(seed), tmp_path / f"{seed}.mid") for seed in range(4)]

    def run_every_call(music, corpus, output_name):
        memory_path = tmp_path / f"{output_name}.memory"
        model_path = tmp_path / output_name
        return [
            dtrunp.inspect(music, notes=True)[0].notes,
            dtrunp.generate(primer=music, bars=1, seed=0).takes[0].new_notes.tolist(),
            dtrunp.features(small_model, music).tolist(),
            dtrunp.surprise(music, corpus=corpus, method="ppm").bits_per_note(),
            dtrunp.originality(music, corpus).copied_share,
            dtrunp.recall(corpus).test_hit_ratio,
            dtrunp.memorize(corpus, memory_path).microcodes,
            dtrunp.complete(load_object(paths[1]), memory_path, cue=9).added_notes,
            dtrunp.evaluate(small_model, corpus, split="all").joined,
            dtrunp.train(corpus, model_path, units=8, max_updates=2).valid_bits_per_note,
        ]

    music, *corpus = (load_object(path) for path in paths)
    if source_type == "list":  # lists cannot be nested
        corpus = [piece for (piece,) in corpus]
    assert run_every_call(music, corpus, "objects") == run_every_call(paths[0], paths[1:], "files")


def test_take_is_accepted_as_music_and_list_is_concatenated(tmp_path):
    phrase = dtrunp.Piece.from_notes([(0, 1, 60), (1, 1, 62, 100), (2, 2, 64)], tempo=90)
    take = dtrunp.generate(primer=phrase, bars=1, keep_primer=False, seed=0).takes[0]
    assert list_notes(dtrunp.read([phrase, take, phrase])) == [
        *list_notes(phrase),
        *list_notes(shift_piece(take.piece, quarters=4)),
        *list_notes(shift_piece(phrase, quarters=8)),
    ]
    assert dtrunp.generate(primer=[phrase, take], bars=1).takes[0].start == 8
    assert dtrunp.surprise(take).notes == len(take.new_notes)
    assert dtrunp.inspect(dtrunp.save_piece(phrase, tmp_path / "a.mid"))[0].tempo == 90


def test_piece_protects_its_source_file_and_is_read_only(tmp_path):
    path = save_midi(make_random_melody(0), tmp_path / "a.mid")
    piece = dtrunp.read(path)
    take = dtrunp.generate(primer=piece, bars=1).takes[0]
    with pytest.raises(dtrunp.InputError, match="one of the inputs"):
        dtrunp.save_take(take, path, force=True)
    with pytest.raises(ValueError, match="read-only"):
        piece.notes["pitch"] += 1


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ([], "`notes`.*empty"),
        ([(0, 1)], r"`notes`.*not \(0, 1\)"),
        ([(0, 0, 60)], "length.*not 0"),
        ([(-1, 1, 60)], "onset.*not -1"),
        ([(0, 1, 60.5)], "pitch.*not 60.5"),
        ([(0, np.inf, 60)], "length.*not inf"),
        ([(0, 1, 60, 0)], "velocity.*not 0"),
    ],
)
def test_from_notes_rejects_invalid_notes(notes, message):
    with pytest.raises(dtrunp.InputError, match=message):
        dtrunp.Piece.from_notes(notes)


def test_errors_name_arguments_in_library_and_flags_on_command_line(cli):
    with pytest.raises(dtrunp.InputError, match="`top_p` must be"):
        dtrunp.generate(top_p=2)
    assert "--top-p must be" in cli("generate", "--top-p", 2, "-o", "a.mid", status=1).stderr


@pytest.mark.parametrize(
    "load_primer",
    [
        mido.MidiFile,
        lambda path: dtrunp.read(path, track=1),
        lambda path: dtrunp.read(path, metre="3/4"),
    ],
    ids=["mido", "track", "metre"],
)
def test_take_cannot_overwrite_its_primer_and_can_be_corpus(tmp_path, load_primer):
    path = save_midi(make_random_melody(0), tmp_path / "primer.mid")
    take = dtrunp.generate(primer=load_primer(path), bars=1).takes[0]
    with pytest.raises(dtrunp.InputError, match="never replaced"):
        dtrunp.save_take(take, path, force=True)
    assert dtrunp.read(take).metres == dtrunp.read(load_primer(path)).metres
    assert dtrunp.originality(path, take).copied_share == 1


@pytest.mark.parametrize("timings", ["free free", "free strict", "strict free"])
def test_concatenation_preserves_notes_of_free_performances(timings):
    onsets = np.cumsum(np.random.default_rng(0).normal(0.77, 0.05, 24))
    notes = [(onset, 0.6, 60 + index % 12) for index, onset in enumerate(onsets)]
    piece_by_timing = {"free": round_trip_midi(make_piece(notes)), "strict": make_random_melody(0)}
    assert len(piece_by_timing["free"].pulse)

    pieces = [piece_by_timing[timing] for timing in timings.split()]
    first, second = map(quantise_piece, pieces)
    combined = quantise_piece(dtrunp.read(pieces))
    assert combined.pitch.tolist() == [*first.pitch, *second.pitch]
    assert np.diff(combined.onset[len(first) :]).tolist() == np.diff(second.onset).tolist()
