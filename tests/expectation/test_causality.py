"""No value depends on a later note, and no note reveals itself to its own distribution."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dtrunp
from dtrunp.models.options import PpmSettings
from dtrunp.music.pulse import find_chord_start_indices
from dtrunp.viewpoints.viewpoints import VIEWPOINTS

from ..music.performances import STYLES, make_performance, truncate_piece
from ..support.midi import make_piece, round_trip_midi, save_midi
from .helpers import get_information_content

TOLERANCES = {"rtol": 1e-4, "atol": 1e-5}  # float32 sums depend on the batch size


@pytest.fixture(params=["joined", "network", "ppm", "saved", "chord"])
def method_keywords(request):
    if request.param == "saved":
        return request.getfixturevalue("saved_model_keywords")
    if request.param == "ppm":
        return {"method": "ppm", "ppm": PpmSettings(viewpoints=tuple(VIEWPOINTS))}
    return {"by": "chord"} if request.param == "chord" else {"method": request.param}


def assert_rows_are_prefix(prefix, full):
    for name, values in prefix.columns.items():
        if values.dtype != object:
            assert_allclose(values, full.columns[name][: len(values)], **TOLERANCES, err_msg=name)


@pytest.mark.parametrize("style", STYLES)
def test_truncating_file_between_chords_changes_no_value(method_keywords, style, tmp_path):
    piece = make_performance(style, seed=1)
    piece = replace(piece, metres=piece.metres or piece.stated_metres)
    note_counts = [len(piece.notes), *find_chord_start_indices(piece)[[1, 2, 3, 5, 12, 25]]]
    paths = [
        save_midi(truncate_piece(piece, note_count), tmp_path / f"{note_count}.mid")
        for note_count in note_counts
    ]
    full, *prefixes = dtrunp.surprise(paths, **method_keywords).files
    for prefix in prefixes:
        assert_rows_are_prefix(prefix, full)


@pytest.mark.parametrize("style", STYLES)
def test_last_note_changes_no_earlier_value_nor_its_own_distributions(model_keywords, style):
    opening = make_performance(style, seed=2, pattern_count=10)

    def append_note(delay, duration, pitch):
        ending = opening.notes[-1:].copy()
        ending["onset"] += delay
        ending["length"] = duration
        ending["pitch"] = pitch
        return replace(opening, notes=np.r_[opening.notes, ending])

    endings = [(1, 1, 60), (1, 0.07, 100), (0.5, 1, 60), (1.37, 3, 60)]
    pieces = [opening, *(append_note(*ending) for ending in endings)]
    prefix, *variants = dtrunp.surprise(pieces, distributions=True, **model_keywords).files
    for variant in variants:
        assert_rows_are_prefix(prefix, variant)
    assert np.ptp([variant.columns["onset_entropy"][-1] for variant in variants]) < 1e-4
    first, second = (variant.pitch_distributions[-1] for variant in variants[:2])
    assert_allclose(first, second, **TOLERANCES)


def test_opening_chord_is_not_known_in_advance(model_keywords):
    pieces = [make_piece([(0, 1, 60), (onset, 1, 64), (2, 1, 65)]) for onset in (0, 1)]
    chord, melody = dtrunp.surprise(pieces, **model_keywords).files
    assert (chord.scored_as, melody.scored_as) == ("chords", "melody")
    assert chord.columns["pitch_entropy"][0] == pytest.approx(melody.columns["pitch_entropy"][0])
    assert chord.columns["onset_entropy"][1] == pytest.approx(melody.columns["onset_entropy"][1])


def test_information_content_is_not_below_true_entropy(model_keywords):
    """Each dyad has 1 bit of timing and 6 of pitch, and durations that say nothing of either."""
    rng = np.random.default_rng(0)
    chord_count = 300
    onsets = rng.choice([3, 3.5], chord_count).cumsum()
    durations = rng.uniform(2.4, 2.95, chord_count)
    notes = [
        (onset, duration, lowest_pitch + rng.integers(8))
        for onset, duration in zip(onsets, durations, strict=True)
        for lowest_pitch in (48, 64)
    ]
    (scored,) = dtrunp.surprise(round_trip_midi(make_piece(notes)), **model_keywords).files
    assert get_information_content(scored, "onset")[chord_count:].mean() * 2 > 0.97
    assert get_information_content(scored, "pitch")[chord_count:].mean() * 2 > 5.8


def test_later_rhythm_does_not_change_pulse(model_keywords):
    opening = [(index * 2 / 3, 0.6, 60 + index % 5) for index in range(24)]
    endings = [(16, 16 + 2 / 3, 16 + 4 / 3), (16, 16.5, 17)]
    pieces = [make_piece(opening + [(onset, 0.4, 64) for onset in ending]) for ending in endings]
    prefix, *variants = dtrunp.surprise([make_piece(opening), *pieces], **model_keywords).files
    for variant in variants:
        assert_rows_are_prefix(prefix, variant)


@pytest.mark.parametrize("name", ["pop909/032/032.mid", "piano-midi/valid/deb_clai.mid"])
def test_truncating_real_file_changes_no_value(data, name):
    directory, _, relative_path = name.partition("/")
    piece = dtrunp.read(data(directory) / relative_path)
    note_counts = find_chord_start_indices(piece)[[200, 160, 7]]
    full, *prefixes = dtrunp.surprise([truncate_piece(piece, count) for count in note_counts]).files
    for prefix in prefixes:
        assert_rows_are_prefix(prefix, full)
