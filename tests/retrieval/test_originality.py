"""Finding the passages of a piece that are copied from a corpus."""

import json
from dataclasses import replace

import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtrunp
from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.corpus.reading import read_piece

from ..support.midi import (
    apply_swing,
    list_notes,
    make_melody,
    make_patterned_melody,
    make_piece,
    make_random_melody,
    save_midi,
    scale_durations,
    shift_piece,
)


def add_random_accompaniment(melody_notes, seed):
    """Return a piece with the melody on track 2, a descant on track 1 and chords on track 3."""
    rng = np.random.default_rng(seed)
    last_onset = melody_notes[-1][0]
    beats = range(int(last_onset) + 1)
    descant = [(beat + 0.25, 1, rng.integers(96, 104), 1) for beat in beats]
    melody = [(*note, 2) for note in melody_notes]
    chords = []
    for beat in beats:
        root = rng.integers(38, 44)
        chords += [(beat, 1, root, 3), (beat, 1, root + 4, 3)]
    return make_piece(descant + melody + chords)


@given(st.integers(0, 999), st.integers(-6, 6), st.sampled_from([0.5, 1, 2]), st.booleans())
def test_copied_melody_is_found_in_any_key_tempo_and_accompaniment(
    tmp_path_factory, seed, semitones, time_scale, is_accompanied
):
    directory = tmp_path_factory.mktemp("copy")
    notes = list_notes(make_random_melody(seed))
    source_path = save_midi(add_random_accompaniment(notes, seed), directory / "source.mid")
    copied_notes = [
        (onset * time_scale, duration * time_scale, pitch + semitones)
        for onset, duration, pitch in notes
    ]
    if is_accompanied:
        copy = add_random_accompaniment(copied_notes, seed + 1)
    else:
        copy = make_piece(copied_notes)

    result = dtrunp.originality(save_midi(copy, directory / "copy.mid"), source_path)
    (passage,) = result.passages
    assert passage.notes == len(notes)
    assert passage.transposition == semitones
    assert passage.source_part == "2:2"
    assert result.copied_share == len(notes) / result.notes


def test_copy_is_found_despite_swing_articulation_or_another_rhythm(tmp_path):
    source = ReadOptions.from_arguments(1).apply_to(make_patterned_melody(0, pattern_count=40))
    source_path = save_midi(source, tmp_path / "source.mid")
    swung_copy = scale_durations(apply_swing(source, 0.62), 0.8)
    even_copy = make_melody(source.notes["pitch"])
    for copy in swung_copy, even_copy:
        result = dtrunp.originality(save_midi(copy, tmp_path / "copy.mid"), source_path)
        assert result.copied_share == 1


def test_piece_shorter_than_a_passage_is_rejected(tmp_path):
    path = save_midi(make_random_melody(0, 9), tmp_path / "short.mid")
    with pytest.raises(dtrunp.InputError, match="too short"):
        dtrunp.originality(path, "demo")


def test_repeated_corpus_flags_are_all_searched(cli, tmp_path):
    first = make_random_melody(0)
    second = make_random_melody(1)
    save_midi(first, tmp_path / "first" / "song.mid")
    save_midi(second, tmp_path / "second" / "song.mid")
    medley = replace(first, notes=np.r_[first.notes, shift_piece(second, quarters=100).notes])
    path = save_midi(medley, tmp_path / "medley.mid")
    result = cli("originality", path, "--corpus", "first", "--corpus", "second", "--json")
    assert json.loads(result.stdout)["copied_share"] == 1


def test_pop909_melodies_match_their_own_songs_and_no_others(data, tmp_path):
    song_paths = sorted(data("pop909").glob("*/*.mid"))[20:32]
    copy_path = tmp_path / "copy.mid"
    for song_path in song_paths:
        melody = ReadOptions.from_arguments("MELODY").apply_to(read_piece(song_path))
        save_midi(shift_piece(melody, 2), copy_path)
        assert dtrunp.originality(copy_path, song_path).copied_share > 0.99
    # `copy_path` now has the last song's melody.
    assert dtrunp.originality(copy_path, song_paths[:-1]).copied_share < 0.05


@pytest.mark.parametrize("track", [(), 1], ids=["all voices", "melody only"])
def test_transposed_quotation_is_reported_with_its_bars_and_source(cli, examples, tmp_path, track):
    source = ReadOptions.from_arguments(track).apply_to(build_demo_pieces()["Oh! Susanna"])
    # The four bars after the source's one-beat pickup become bars 5 to 8: quarters 16 to 32.
    quotation = [
        (onset + 15, duration, pitch + 5)
        for onset, duration, pitch in list_notes(source)
        if 1 <= onset < 17
    ]
    surrounding_notes = [
        (onset - 1, duration, pitch)
        for onset, duration, pitch in list_notes(make_random_melody(1, 60))
        if onset >= 1 and (onset + duration <= 17 or onset >= 33)
    ]
    path = save_midi(make_piece(quotation + surrounding_notes), tmp_path / "new.mid")

    result = json.loads(cli("originality", path, "--corpus", examples / "songs", "--json").stdout)
    (passage,) = result["passages"]
    assert passage["source"].endswith("oh-susanna.mid")
    assert passage["transposition"] == 5
    assert (passage["first_bar"], passage["last_bar"]) == (5, 8)
    assert result["copied_share"] == pytest.approx(len(quotation) / result["notes"], abs=0.03)


def test_scale_is_not_reported_as_a_copy(tmp_path):
    ascending = [48 + 12 * octave + step for octave in range(3) for step in (0, 2, 4, 5, 7, 9, 11)]
    descending = ascending[::-1]
    corpus_directory = tmp_path / "corpus"
    save_midi(make_melody(ascending + descending + ascending, 0.5), corpus_directory / "scales.mid")
    path = save_midi(make_melody(ascending + descending, 0.5), tmp_path / "new.mid")
    result = dtrunp.originality(path, corpus_directory)
    assert result.passages == []
    assert result.copied_share == 0
    assert "so little variety" in result.notices[0]


def test_piece_is_compared_with_its_own_file_only_after_editing(tmp_path):
    path = save_midi(make_random_melody(0), tmp_path / "song.mid")
    save_midi(make_random_melody(1), tmp_path / "other.mid")
    midi_file = mido.MidiFile(path)
    assert dtrunp.originality(midi_file, tmp_path).copied_share == 0

    for track in midi_file.tracks:
        for message in track:
            if message.type.startswith("note"):
                message.note += 2
    assert dtrunp.originality(midi_file, tmp_path).copied_share == 1
