"""Choosing the melody that recall learns from a piece, and estimating its key."""

from dataclasses import replace

import numpy as np
import pytest

from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.corpus.read_options import ReadOptions
from dtrunp.corpus.reading import read_piece
from dtrunp.music.key import Key, estimate_key, parse_key
from dtrunp.music.melody import extract_melody, select_melody_part

from ..support.midi import list_notes, make_piece, shift_piece

# Parts, as lists of (onset, duration, pitch).
MELODY = list_notes(ReadOptions.from_arguments(1).apply_to(build_demo_pieces()["Ode to Joy"]))
DESCANT = [(index / 2, 0.5, (84, 79, 88, 79)[index % 4]) for index in range(128)]
BASS = [(beat, 1, (36, 38, 40, 41)[beat % 4]) for beat in range(64)]
CHORDS = [(4 * bar, 4, pitch) for bar in range(16) for pitch in (72, 76, 79)]

PITCH_CLASS_BY_LETTER = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}


def make_multitrack_piece(*parts, **fields):
    """Return a piece with each of `parts` on its own track, numbered from 1."""
    notes = [(*note, track) for track, part in enumerate(parts, start=1) for note in part]
    return make_piece(notes, **fields)


def add_parallel_voices(notes, intervals):
    """Return `notes` together with a copy transposed by each of `intervals`, in semitones."""
    return notes + [
        (onset, duration, pitch + interval)
        for onset, duration, pitch in notes
        for interval in intervals
    ]


def get_melody_track(piece):
    """Return the track of the part that is selected as the melody, or None if no part is."""
    selection = select_melody_part(piece)
    return selection[0].track if selection else None


def read_annotated_major_tonic(directory):
    """Return the pitch class of a POP909 song's annotated key, or of its relative major."""
    name, mode = (directory / "analyzed_key.txt").read_text().split()[0].split(":")
    tonic = PITCH_CLASS_BY_LETTER[name[0]] + name.count("#") - name.count("b")
    return (tonic + 3 if mode == "min" else tonic) % 12


@pytest.mark.parametrize("doublings", [(), (12,)], ids=["single", "in octaves"])
def test_melody_is_selected_below_higher_parts(doublings):
    piece = make_multitrack_piece(DESCANT, BASS, add_parallel_voices(MELODY, doublings), CHORDS)
    assert get_melody_track(piece) == 3


def test_track_names_override_contour_and_lyrics_override_track_names():
    track_names = ("", "Lead Vocal", "Backing vocal")
    assert get_melody_track(make_multitrack_piece(DESCANT, MELODY, track_names=track_names)) == 1

    lyric_times = np.array([onset - 0.05 for onset, _, _ in MELODY])
    piece = make_multitrack_piece(DESCANT, MELODY, track_names=track_names, lyrics=lyric_times)
    assert extract_melody(piece).source.startswith("track 2:2 Backing vocal (it follows the lyrics")


def test_melody_of_a_single_polyphonic_part_is_its_top_voice():
    melody = extract_melody(make_multitrack_piece(add_parallel_voices(MELODY, (-15, -20))))
    assert melody.source == "the top voice"
    assert melody.score.pitch.tolist() == [pitch for _, _, pitch in MELODY]


def test_smoother_lower_voice_is_not_selected():
    lower_voice = [(beat, 1, (55, 57, 55, 53, 52, 53)[beat % 6]) for beat in range(64)]
    harmonised = make_multitrack_piece(add_parallel_voices(MELODY, (-5,)), lower_voice)
    assert extract_melody(harmonised).source == "the top voice"
    assert get_melody_track(make_multitrack_piece(lower_voice, MELODY, BASS)) == 2


@pytest.mark.parametrize("has_track_names", [True, False])
def test_left_hand_of_piano_pieces_is_not_selected(data, has_track_names):
    wrong_count = 0
    for path in sorted(data("piano-midi/test").glob("*.mid")):
        piece = read_piece(path)
        right_hand_track = piece.parts()[0].track
        if not has_track_names:
            piece = replace(piece, track_names=())
        if get_melody_track(piece) not in (None, right_hand_track):
            wrong_count += 1
    assert wrong_count <= 1


def test_pop909_melodies_and_keys_match_the_annotations(data):
    is_track_correct = []
    is_key_correct = []
    for directory in sorted(data("pop909").glob("[0-9]*")):
        piece = read_piece(directory / f"{directory.name}.mid")
        track = get_melody_track(replace(piece, track_names=()))
        is_track_correct.append(track is not None and piece.track_names[track] == "MELODY")
        tonic = extract_melody(piece).key.relative_major_tonic
        is_key_correct.append(tonic == read_annotated_major_tonic(directory))
    assert np.mean(is_track_correct) >= 0.94
    assert np.mean(is_key_correct) >= 0.9


@pytest.mark.parametrize("semitones", range(12))
def test_normalising_shift_transposes_any_key_to_c_major(semitones):
    notes = shift_piece(build_demo_pieces()["Ode to Joy"], semitones).notes
    key = estimate_key(notes["pitch"], notes["length"])
    assert (key.normalising_shift + semitones) % 12 == 0


def test_key_names_use_conventional_accidentals_and_round_trip():
    assert [str(Key(tonic, True)) for tonic in (1, 3, 8)] == ["C# minor", "Eb minor", "G# minor"]
    keys = [Key(tonic, is_minor) for tonic in range(12) for is_minor in (False, True)]
    assert [parse_key(str(key)) for key in keys] == keys
