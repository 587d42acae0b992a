import numpy as np

import dtrunp
from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.music.quantise import align_to_grid, quantise_piece

from ..support.midi import round_trip_midi
from .free_performance import simulate_free_performance


def list_chords(score):
    return [score.pitch[score.onset == onset].tolist() for onset in np.unique(score.onset)]


def test_free_performance_recovers_chords_and_rhythm():
    rng = np.random.default_rng(0)
    chord_matches = []
    rhythm_matches = []
    for original in build_demo_pieces().values():
        piece = round_trip_midi(simulate_free_performance(original, rng))
        assert "without a click" in piece.warnings[0]
        assert piece.metres == ()

        actual = quantise_piece(piece)
        expected = quantise_piece(original)
        chord_pairs = zip(list_chords(actual), list_chords(expected), strict=True)
        chord_matches += [first == second for first, second in chord_pairs]
        # The tracked beat may be half or twice the true one, so only the ratio must be constant.
        ratios = np.diff(np.unique(actual.onset)) / np.diff(np.unique(expected.onset))
        rhythm_matches += list(ratios == np.median(ratios))

        alignment = align_to_grid(piece)
        assert abs(alignment.to_quarters(alignment.onset) - piece.notes["onset"]).max() < 0.3
    assert np.mean(chord_matches) >= 0.9
    assert np.mean(rhythm_matches) >= 0.85


def test_sequenced_corpora_are_not_detected_as_free_performances(data):
    reports = dtrunp.inspect([data("piano-midi/test"), data("pop909")])
    is_free = [any("click" in warning for warning in report.warnings) for report in reports]
    assert np.mean(is_free) < 0.01
