"""The method "ppm": its viewpoints, and its agreement with published results."""

import json

import numpy as np
import pytest

import dtrunp
from dtrunp.music.key import KeySignature
from dtrunp.music.quantise import align_to_grid
from dtrunp.tokenization.note_sequence import NoteSequence
from dtrunp.viewpoints.viewpoints import VIEWPOINTS, Viewpoint

from ..support.midi import make_melody, make_piece, save_midi
from .helpers import get_information_content

VIEWPOINT_TOKEN_MODULUS = 2**31 - 1


def score_with_short_term_model(path, viewpoint):
    settings = dtrunp.PpmSettings(memory="stm", viewpoints=(viewpoint,))
    (scored,) = dtrunp.surprise(path, method="ppm", ppm=settings).files
    return scored


@pytest.mark.parametrize(
    "viewpoint",
    [*sorted(set(VIEWPOINTS) - {"onset"}), "cpint+ioi", "degree+contour+duration+place"],
)
def test_each_viewpoint_learns_repeated_pattern(viewpoint, tmp_path):
    durations = np.array([1, 0.5, 0.5, 2] * 12)
    onsets = durations.cumsum() - durations
    piece = make_piece(zip(onsets, durations, [60, 64, 67, 62] * 12, strict=True))
    scored = score_with_short_term_model(save_midi(piece, tmp_path / "a.mid"), viewpoint)
    bits = get_information_content(scored, Viewpoint(viewpoint).target)
    assert bits[-8:].mean() < bits[1:5].mean() - 0.5


def test_interval_viewpoint_learns_transposed_pattern_that_pitch_cannot(tmp_path):
    pitches = [40 + 5 * repeat + offset for repeat in range(10) for offset in (0, 2, 1, 9)]
    path = save_midi(make_melody(pitches), tmp_path / "a.mid")
    pitch_bits = score_with_short_term_model(path, "pitch").mean()
    interval_bits = score_with_short_term_model(path, "interval").mean()
    assert interval_bits < pitch_bits / 2


@pytest.mark.parametrize(
    ("viewpoint", "expected_values"),
    [
        ("pitch-class", [2, 6, 2, 9, 7, 2]),
        ("cpintfref", [0, 4, 0, 7, 8, 3]),
        ("place", [0, 48, 0, 24, 48, 0]),
        ("from-bar", [4, -5, -7]),
        ("ioi-ratio", [2**18, -(2**19), 0, 2**19]),  # the ratios 2, 1/4, 1 and 4
    ],
)
def test_derived_viewpoints_have_expected_tokens(viewpoint, expected_values):
    onsets = [0, 1, 3, 3.5, 4, 6]
    pitches = [62, 66, 74, 69, 67, 62]
    keys = (KeySignature(0, 2, False), KeySignature(4, 2, True))  # D major, then B minor
    piece = make_piece(zip(onsets, [0.5] * 6, pitches, strict=True), (3, 4), keys=keys)
    sequence = NoteSequence.from_aligned_piece(piece, align_to_grid(piece))
    expected_tokens = [value % VIEWPOINT_TOKEN_MODULUS for value in expected_values]
    assert Viewpoint(viewpoint).compute_tokens(sequence).tolist() == expected_tokens


@pytest.mark.parametrize(
    ("corpus_name", "ppm_model", "published_bits", "tolerance"),
    [
        ("chorales", "stm", 3.139, 0.03),
        ("chorales", "ltm", 2.444, 0.03),
        ("chorales", "both+", 2.347, 0.03),
        ("nova", "stm", 2.983, 0.05),
        ("nova", "ltm", 2.861, 0.03),
        ("nova", "both+", 2.468, 0.03),
    ],
)
def test_ppm_reproduces_pearce(data, corpus_name, ppm_model, published_bits, tolerance):
    directory = data("pearce-melodies")
    folds = json.loads((directory / "folds.json").read_bytes())[corpus_name]
    settings = dtrunp.PpmSettings(memory=ppm_model)
    result = dtrunp.surprise(directory / corpus_name, folds=folds, method="ppm", ppm=settings)
    assert result.bits_per_note() == pytest.approx(published_bits, abs=tolerance)
