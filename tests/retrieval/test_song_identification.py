"""Identifying a memorized song from a fragment, and continuing it."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import dtrunp
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.corpus.reading import read_piece
from dtrunp.memory.song_index import START_TOKEN, SongIndex
from dtrunp.memory.store import hash_history
from dtrunp.tokenization.melody import MELODY_VOCABULARY_SIZE

from ..support.humming import SINGING_ERRORS, simulate_humming, simulate_transcription
from ..support.midi import (
    list_notes,
    make_melody,
    make_piece,
    make_random_melody,
    save_midi,
    shift_piece,
)

NOTES_PER_SONG = 60
SONGS = [make_random_melody(seed, NOTES_PER_SONG) for seed in range(30)]


@pytest.fixture(scope="module")
def shared_memory(tmp_path_factory):
    """The path of a memory of `SONGS`, which are named "piece 1", "piece 2" and so on."""
    return dtrunp.memorize(SONGS, tmp_path_factory.mktemp("memory") / "songs.memory").memory


def make_hummed_fragment(song, rng, time_scale=1.0, **humming_options):
    pitches, onsets = simulate_humming(
        song.notes["pitch"].astype(int), song.notes["onset"], rng, **humming_options
    )
    durations = 0.8 * np.diff(onsets, append=onsets[-1] + 0.5)
    return make_piece(zip(onsets * time_scale, durations * time_scale, pitches, strict=True))


@pytest.mark.parametrize("rhythm", ["exact", "loose", "even"])
@pytest.mark.parametrize("error", [None, *SINGING_ERRORS])
def test_hummed_fragment_is_identified_and_located(shared_memory, tmp_path, rhythm, error):
    rng = np.random.default_rng(0)
    note_count = 14
    for song_index, time_scale, start in (3, 0.5, 0), (11, 0.83, 20), (27, 1.7, 41):
        fragment = make_hummed_fragment(
            SONGS[song_index],
            rng,
            time_scale,
            rhythm=rhythm,
            error=error,
            start=start,
            note_count=note_count,
        )
        result = dtrunp.complete(save_midi(fragment, tmp_path / "fragment.mid"), shared_memory)
        assert result.song == f"piece {song_index + 1}"
        assert len(result.candidates) == 3
        assert result.candidates[0].confidence > 0.9
        assert result.candidates[0].note == pytest.approx(start + 1, abs=1)
        assert result.added_notes == pytest.approx(NOTES_PER_SONG - start - note_count, abs=1)


def test_continuation_keeps_key_and_tempo_after_a_wrong_last_note(shared_memory):
    notes = [
        (onset / 2, duration / 2, pitch + 3) for onset, duration, pitch in list_notes(SONGS[5])
    ]
    onset, duration, pitch = notes[13]
    notes[13] = (onset, duration, pitch + 1)
    result = dtrunp.complete(make_piece(notes[:14]), shared_memory)
    assert list_notes(result.recalled) == notes


def test_pause_in_the_fragment_does_not_slow_the_continuation(shared_memory):
    notes = list_notes(SONGS[7])
    notes[10:] = [(onset + 8, duration, pitch) for onset, duration, pitch in notes[10:]]
    result = dtrunp.complete(make_piece(notes[:20]), shared_memory)
    assert list_notes(result.recalled)[20:] == notes[20:]


def test_unknown_melodies_are_rejected(shared_memory):
    rng = np.random.default_rng(0)
    for seed in range(100, 120):
        whole_melody = make_random_melody(seed, NOTES_PER_SONG)
        fragment = make_hummed_fragment(make_random_melody(seed), rng, rhythm="exact")
        for query in whole_melody, fragment:
            with pytest.raises(dtrunp.NotRecognised):
                dtrunp.complete(query, shared_memory)


def test_command_lists_candidates_for_an_unknown_melody(shared_memory, cli):
    path = save_midi(make_random_melody(100), "unknown.mid")
    arguments = ("recall", path, "--memory", shared_memory)
    result = json.loads(cli(*arguments, "--json", status=1).stdout)
    assert result["song"] is None
    assert len(result["candidates"]) == 3
    confidences = [candidate["confidence"] for candidate in result["candidates"]]
    assert confidences == sorted(confidences, reverse=True)

    table = cli(*arguments, status=1).stdout
    assert "confidence" in table
    assert all(candidate["song"] in table for candidate in result["candidates"])


def test_one_wrong_note_is_tolerated_but_six_shared_notes_are_no_match(tmp_path):
    pitches = SONGS[0].notes["pitch"].tolist()
    memory_path = tmp_path / "song.memory"
    dtrunp.memorize(save_midi(make_melody(pitches), tmp_path / "song.mid"), memory_path)

    with_wrong_note = make_melody([*pitches[:6], 90, *pitches[7:14]])
    result = dtrunp.complete(save_midi(with_wrong_note, tmp_path / "wrong.mid"), memory_path)
    assert result.song == "song.mid"

    unrelated = make_melody([*pitches[:6], *range(80, 95)])
    with pytest.raises(dtrunp.InputError, match="matches none"):
        dtrunp.complete(save_midi(unrelated, tmp_path / "unrelated.mid"), memory_path)


def test_passage_shared_by_two_songs_is_ambiguous(tmp_path):
    first = make_random_melody(1).notes["pitch"].tolist()
    second = make_random_melody(2).notes["pitch"].tolist()[:20] + first[20:]
    memory_path = tmp_path / "songs.memory"
    dtrunp.memorize([make_melody(first), make_melody(second)], memory_path)
    with pytest.raises(dtrunp.NotRecognised, match=r"could be piece \d or piece \d"):
        dtrunp.complete(make_melody(first[22:38]), memory_path)
    assert dtrunp.complete(make_melody(first[14:30]), memory_path).song == "piece 1"


def test_partial_song_is_identified_without_a_position(tmp_path):
    memory_path = tmp_path / "songs.memory"
    dtrunp.memorize(SONGS[:2], memory_path)
    # Without the codes that follow the start token, no song can be replayed from its start.
    index = SongIndex.load(memory_path, MELODY_VOCABULARY_SIZE)
    is_kept = index.codes.history_hashes != hash_history(np.array([START_TOKEN]))
    index.codes = index.codes.select_codes(is_kept)
    index.weights = index.weights[is_kept]
    index.code_song_indices = index.code_song_indices[is_kept]
    index.save(memory_path)

    result = dtrunp.complete(make_piece(list_notes(SONGS[1])[20:34]), memory_path)
    assert result.song == "piece 2"
    assert result.candidates[0].note is None
    assert "only parts" in result.notices[0]


def test_pop909_songs_are_identified_from_twelve_notes(data, tmp_path):
    paths = sorted(data("pop909").glob("*/*.mid"))
    memory_path = tmp_path / "pop909.memory"
    for batch in np.array_split(paths, 3):
        dtrunp.memorize(list(batch), memory_path)

    rng = np.random.default_rng(0)
    query_paths = paths[::3]
    correct_count = 0
    for path in query_paths:
        melody = ReadOptions.from_arguments("MELODY").apply_to(read_piece(path))
        start = rng.integers(len(melody.notes) - 12)
        fragment = replace(melody, notes=melody.notes[start : start + 12])
        fragment_path = save_midi(shift_piece(fragment, rng.integers(-18, 19)), tmp_path / "a.mid")
        with suppress(dtrunp.InputError):
            if dtrunp.complete(fragment_path, memory_path).song == path.name:
                correct_count += 1
    assert correct_count >= 0.95 * len(query_paths)


@pytest.mark.parametrize(("ghost_rate", "has_dynamics"), [(0.3, True), (1, True), (0.4, False)])
def test_overtones_do_not_change_the_completion(shared_memory, ghost_rate, has_dynamics):
    for song_index in 3, 11, 27:
        rng = np.random.default_rng(song_index)
        notes = SONGS[song_index].notes
        pitches, onsets = simulate_humming(notes["pitch"], notes["onset"], rng, note_count=16)
        rows = simulate_transcription(pitches, onsets, rng, ghost_rate, has_dynamics)
        result = dtrunp.complete(dtrunp.Piece.from_notes(rows), shared_memory)
        assert result.song == f"piece {song_index + 1}"
        assert result.original.notes["pitch"].tolist() == pitches.tolist()
        assert "overtones" in result.notices[-1]


@pytest.mark.parametrize("intervals", [(12,), (12, 19, 24), (15, 16, 12, 9)])
def test_melody_above_a_real_lower_voice_is_not_taken_for_overtones(shared_memory, intervals):
    melody = list_notes(SONGS[3])[:16]
    shifts = np.random.default_rng(0).choice(intervals, len(melody))
    lower_voice = [
        (onset, duration, pitch - shift)
        for (onset, duration, pitch), shift in zip(melody, shifts, strict=True)
    ]
    result = dtrunp.complete(dtrunp.Piece.from_notes(melody + lower_voice), shared_memory)
    assert result.song == "piece 4"
    assert result.original.notes["pitch"].tolist() == [pitch for _, _, pitch in melody]
