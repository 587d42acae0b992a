"""Adding songs to a memory file: capacity, duplicates, and keeping old songs whole."""

import json
from dataclasses import replace

import pytest

import dtrunp
from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.corpus.reading import read_piece

from ..support.midi import (
    list_notes,
    make_melody,
    make_piece,
    make_random_melody,
    save_midi,
    scale_durations,
    shift_piece,
)


@pytest.fixture
def memory_path(tmp_path):
    return tmp_path / "songs.memory"


def list_pitches(piece):
    return piece.notes["pitch"].tolist()


def get_demo_melody(name):
    return ReadOptions.from_arguments(1).apply_to(build_demo_pieces()[name])


def extract_excerpt(piece, start, stop=None):
    """Return the notes `start:stop` of a piece, moved to begin at time 0."""
    excerpt = replace(piece, notes=piece.notes[start:stop])
    return shift_piece(excerpt, quarters=-piece.notes["onset"][start])


def save_random_melodies(directory, seeds, note_count):
    return [
        save_midi(make_random_melody(seed, note_count), directory / f"{seed:02}.mid")
        for seed in seeds
    ]


def assert_songs_are_whole(paths, memory_path):
    for path in paths:
        recalled = dtrunp.complete(path, memory_path, cue=12).recalled
        assert list_pitches(recalled) == list_pitches(read_piece(path)), path.name


def test_songs_added_in_separate_calls_are_completed_in_any_key(cli, tmp_path, memory_path):
    for first_seed in 0, 4, 8:
        paths = save_random_melodies(tmp_path, range(first_seed, first_seed + 4), 60)
        result = json.loads(cli("memorize", *paths, paths[0], "-o", memory_path, "--json").stdout)
        assert result["songs"] == first_seed + 4
        for path in paths:
            path.unlink()

    for seed in range(12):
        song = shift_piece(make_random_melody(seed, 60), 5 * seed - 30)
        fragment = save_midi(extract_excerpt(song, 10, 22), tmp_path / "fragment.mid")
        result = cli(
            "recall", fragment, "--memory", memory_path, "-o", "out.mid", "--force", "--json"
        )
        assert json.loads(result.stdout)["song"] == f"{seed:02}.mid"
        assert list_notes(read_piece(tmp_path / "out.mid")) == list_notes(extract_excerpt(song, 10))

    unrelated = make_piece([(index / 3, 1 / 3, 60 + 11 * (index % 3)) for index in range(12)])
    path = save_midi(unrelated, tmp_path / "unrelated.mid")
    assert "matches none" in cli("recall", path, "--memory", memory_path, status=1).stderr


def test_new_song_does_not_corrupt_old_songs_that_it_quotes(tmp_path, memory_path):
    """The old songs share an opening. The new one quotes both, and continues differently."""
    first = list_pitches(make_random_melody(0, 60))
    second = first[:13] + [pitch + 12 for pitch in list_pitches(make_random_melody(1, 50))]
    quotations = [*first[20:34], 89, *second[20:34], 40]
    songs = [first, second, [90, 91, 92, *quotations * 3]]
    paths = [
        save_midi(make_melody(pitches), tmp_path / f"{index}.mid")
        for index, pitches in enumerate(songs)
    ]
    dtrunp.memorize(paths[:2], memory_path)
    dtrunp.memorize(paths[2], memory_path)
    for path, pitches in zip(paths, songs, strict=True):
        result = dtrunp.complete(path, memory_path, cue=18)
        assert result.song == path.name
        assert list_pitches(result.recalled) == pitches


def test_capacity_persists_and_cannot_drop_below_the_code_count(examples, tmp_path, memory_path):
    assert dtrunp.memorize(examples / "songs", memory_path, capacity=900).microcodes <= 900
    new_song = save_midi(make_random_melody(0), tmp_path / "new.mid")
    assert dtrunp.memorize(new_song, memory_path, force=True).microcodes <= 900
    with pytest.raises(dtrunp.InputError, match="would forget"):
        dtrunp.memorize(examples / "song.mid", memory_path, capacity=10)


def test_oldest_songs_are_forgotten_only_with_force_and_can_be_relearned(tmp_path, memory_path):
    paths = save_random_melodies(tmp_path, range(16), 80)
    assert dtrunp.memorize(paths[:8], memory_path, capacity=1800).songs == 8

    original_bytes = memory_path.read_bytes()
    with pytest.raises(dtrunp.InputError, match=r"unchanged.*00\.mid.*`force`"):
        dtrunp.memorize(paths[8:], memory_path)
    assert memory_path.read_bytes() == original_bytes

    result = dtrunp.memorize(paths[8:], memory_path, force=True)
    forgotten_count = len(result.forgotten)
    assert result.songs == 16 - forgotten_count >= 8
    assert result.forgotten == [path.name for path in paths[:forgotten_count]]
    assert_songs_are_whole(paths[forgotten_count:], memory_path)

    assert dtrunp.memorize(paths, memory_path, capacity=20_000).songs == 16
    assert_songs_are_whole(paths, memory_path)


def test_partial_songs_are_reported_and_relearned_with_more_capacity(tmp_path, memory_path):
    paths = save_random_melodies(tmp_path, range(4), 80)
    result = dtrunp.memorize(paths, memory_path, capacity=100)
    assert result.songs == 0
    assert result.partial == [path.name for path in paths]
    assert "00.mid" in result.notices[-1]

    result = dtrunp.memorize(paths[:3], memory_path, capacity=5000)
    assert result.songs == 3
    assert result.partial == ["03.mid"]


@pytest.mark.parametrize(("semitones", "gate"), [(-14, 0.8), (-3, 0.8), (4, 0.3), (12, 0.3)])
def test_song_in_another_key_and_articulation_is_a_duplicate(
    tmp_path, memory_path, semitones, gate
):
    song = build_demo_pieces()["Minuet in G"]
    variant = scale_durations(shift_piece(song, semitones), gate)
    dtrunp.memorize(save_midi(song, tmp_path / "song.mid"), memory_path)
    result = dtrunp.memorize(save_midi(variant, tmp_path / "variant.mid"), memory_path)
    assert result.songs == 1
    assert result.added == []
    assert "already remembered, as song.mid" in result.notices[0]


def test_song_in_other_note_values_is_a_duplicate(memory_path):
    song = get_demo_melody("Silent Night")
    notes = list_notes(song)
    halved = make_piece([(onset / 2, duration / 2, pitch + 1) for onset, duration, pitch in notes])
    assert dtrunp.memorize([song, halved], memory_path).songs == 1

    staccato_opening = make_piece(
        [(onset / 2, duration / 8, pitch + 1) for onset, duration, pitch in notes[:20]]
    )
    assert dtrunp.memorize(staccato_opening, memory_path).songs == 1


@pytest.mark.parametrize(
    "names_by_call",
    [
        [["short"], ["full"]],
        [["full"], ["short"]],
        [["short", "full"]],
        [["short"], ["medium"], ["full"]],
        [["medium"], ["full", "short"]],
    ],
    ids=str,
)
def test_opening_of_a_song_is_stored_as_the_full_song(tmp_path, memory_path, names_by_call):
    notes = list_notes(get_demo_melody("Ode to Joy"))
    paths = {
        name: save_midi(make_piece(notes[:note_count]), tmp_path / f"{name}.mid")
        for name, note_count in {"short": 15, "medium": 30, "full": len(notes)}.items()
    }
    for names in names_by_call:
        result = dtrunp.memorize([paths[name] for name in names], memory_path)
    assert result.songs == 1
    assert result.partial == []
    assert result.forgotten == []
    assert "as full.mid" in dtrunp.memorize(paths["full"], memory_path).notices[0]
