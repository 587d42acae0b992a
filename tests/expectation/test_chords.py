"""`surprise` by chord."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dtrunp
from dtrunp.models.chord_predictor import ChordPredictor
from dtrunp.models.corpus_model import SHIPPED_CHORD_MODEL_PATH, CorpusModel
from dtrunp.tokenization.chords import ChordSequence

from ..support.midi import make_piece, save_midi, shift_piece

# MIDI pitches, from the bass up.
C_MAJOR = (48, 64, 67)
F_MAJOR = (53, 60, 69)
F_MAJOR_OVER_A = (57, 60, 65)
G_MAJOR = (55, 62, 71)
A_MINOR = (57, 60, 64)
CLUSTER = (50, 51, 52)


def make_chord_piece(chords, gate=1.0, interval=2):
    """Return a piece with a chord every `interval` quarters, held for `gate` times that."""
    return make_piece(
        [
            (interval * index, interval * gate, pitch)
            for index, chord in enumerate(chords)
            for pitch in chord
        ]
    )


def compute_chord_bits(pieces, **keywords):
    """Return an array for each piece, with the information content of each of its chords."""
    files = dtrunp.surprise(pieces, by="chord", **keywords).files
    return [scored.columns["information_content"] for scored in files]


def test_values_depend_only_on_bass_and_pitch_classes():
    chords = [C_MAJOR, F_MAJOR, G_MAJOR, C_MAJOR, A_MINOR, F_MAJOR]
    revoiced = [(bass - 12, bass, middle + 12, top, top + 24) for bass, middle, top in chords]
    arpeggiated_notes = []
    sustained_bass_notes = []
    for index, chord in enumerate(chords):
        for voice, pitch in enumerate(chord):
            arpeggiated_notes.append((index * 0.666 + voice / 100, 0.6, pitch))
            sustained_bass_notes.append((2 * index, 2.3 if voice == 0 else 0.4, pitch))
    original = make_chord_piece(chords)
    equivalents = [
        make_chord_piece(revoiced),
        make_chord_piece(chords, gate=0.3),
        make_chord_piece(chords, gate=1.15),
        make_chord_piece(chords, interval=0.5),
        make_piece(arpeggiated_notes),
        make_piece(sustained_bass_notes),
        shift_piece(original, 5),
    ]
    inverted = make_chord_piece([C_MAJOR, F_MAJOR_OVER_A, *chords[2:]])

    expected, *equivalent_bits, inverted_bits = compute_chord_bits(
        [original, *equivalents, inverted]
    )
    assert_allclose(equivalent_bits, [expected] * len(equivalents), atol=1e-4)
    assert abs(inverted_bits[1] - expected[1]) > 0.1


def test_sustained_note_belongs_to_next_chord(cli):
    notes = [(0, 4, 48), (0, 2, 64), (0, 2, 67), (2, 2, 65), (2, 2, 69), (4, 1, 62)]
    path = save_midi(make_piece(notes), "a.mid")
    output_flags = ["-o", "a.csv", "-o", "a.png", "-o", "a.mat", "--sample-rate", 10]
    summary = json.loads(cli("surprise", path, "--by", "chord", *output_flags, "--json").stdout)
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert [(row["chord"], row["bass"], row["pitch_classes"]) for row in rows] == [
        ("1", "0", "0 4 7"),
        ("2", "0", "0 5 9"),
        ("3", "2", "2"),
    ]
    mean_bits = np.mean([float(row["information_content"]) for row in rows])
    assert summary["bits_per_chord"] == pytest.approx(mean_bits)


def test_distributions_sum_to_one_and_ignore_later_chords():
    predictor = ChordPredictor(CorpusModel.load(SHIPPED_CHORD_MODEL_PATH).networks)

    def predict_with_ending(ending):
        sequence = ChordSequence.from_piece(
            make_chord_piece([C_MAJOR, F_MAJOR, G_MAJOR] * 12 + ending)
        )
        return np.concatenate(list(predictor.score_sequence(sequence)))

    regular = predict_with_ending([C_MAJOR, F_MAJOR])
    irregular = predict_with_ending([A_MINOR, CLUSTER])
    assert_allclose(regular.sum(axis=1), 1, rtol=1e-4)
    assert_allclose(regular[:37], irregular[:37], rtol=1e-4)  # including the first that differs


def test_deceptive_cadence_is_more_surprising_unless_corpus_prefers_it():
    opening = [C_MAJOR, F_MAJOR, C_MAJOR, F_MAJOR, G_MAJOR]
    cadences = [make_chord_piece([*opening, final]) for final in (C_MAJOR, A_MINOR)]
    perfect, deceptive = compute_chord_bits(cadences)
    assert deceptive[-1] > perfect[-1] + 1

    deceptive_corpus = [
        shift_piece(
            make_chord_piece([C_MAJOR, F_MAJOR] * count + [G_MAJOR, A_MINOR]), semitones=count
        )
        for count in (1, 3, 4, 5)
    ]
    perfect, deceptive = compute_chord_bits(cadences, corpus=deceptive_corpus)
    assert perfect[-1] > deceptive[-1] + 1
