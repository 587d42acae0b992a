"""The method "idyom", against IDyOM's own output and against calculations by hand."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dtrunp

from ..support.midi import make_melody, make_piece, make_random_melody

# The flags that correspond to each recorded run of IDyOM.
FLAGS_BY_RUN = {
    "stm": "--ppm-model stm --viewpoint cpitch",
    "ltm": "--ppm-model ltm",
    "both-plus": "",
    "both-loo-order8": "--ppm-model both --ltm-order 8 --folds all",
}


def read_dat_columns(path):
    """Return the columns of a file in IDyOM's format, as lists of strings by name."""
    rows = map(shlex.split, Path(path).read_text().strip().splitlines())
    return {name: values for name, *values in zip(*rows, strict=True)}


def parse_numbers(cells):
    return [float(cell.replace("NA", "nan")) for cell in cells]


def score_like_idyom(pieces, corpus=None, **ppm_settings):
    settings = dtrunp.PpmSettings(**ppm_settings)
    return dtrunp.surprise(pieces, corpus=corpus, method="idyom", ppm=settings).files


@pytest.mark.parametrize("run_name", FLAGS_BY_RUN)
def test_every_column_matches_idyom_output(cli, data, run_name):
    directory = data("idyom-output") / run_name
    flags = ["--method", "idyom", *FLAGS_BY_RUN[run_name].split(), "-o", "actual.dat"]
    if run_name != "stm":
        flags += ["--corpus", directory / "corpus"]
    assert "other stimuli" in cli("surprise", directory / "stimuli", *flags).stderr

    expected = read_dat_columns(directory / "idyom.dat")
    actual = read_dat_columns("actual.dat")
    assert [name for name in actual if name in expected] == list(expected)
    assert actual["melody.name"] == expected["melody.name"]
    for name in set(expected) - {"dataset.id", "melody.name"}:
        assert_allclose(
            parse_numbers(actual[name]), parse_numbers(expected[name]), atol=2e-4, err_msg=name
        )


def test_short_term_model_matches_manual_calculation():
    """Three pitches. After one 60, escape X keeps 1/3 for it and spreads 2/3 over 3 + 1 - 1."""
    (scored,) = score_like_idyom(make_melody([60, 60, 62, 64]), memory="stm")
    assert_allclose(scored.columns["pitch_probability"][:3], [1 / 3, 5 / 9, 2 / 9])
    pitch_alphabet, _ = scored.alphabets["pitch"]
    assert pitch_alphabet.tolist() == [60, 62, 64]


def test_only_plus_model_learns_from_earlier_stimuli():
    corpus = [make_random_melody(seed) for seed in range(4)]
    identical_stimuli = [make_random_melody(9), make_random_melody(9)]
    first, second = score_like_idyom(identical_stimuli, corpus, memory="ltm+")
    assert second.mean() < first.mean() / 2
    first, second = score_like_idyom(identical_stimuli, corpus, memory="ltm")
    assert second.mean() == pytest.approx(first.mean(), abs=0.05)


def test_times_are_rounded_to_idyom_ticks_and_not_clipped():
    notes = [(0, 0.9, 60), (1, 20, 62), (21, 30, 60), (51, 1, 62)]
    (scored,) = score_like_idyom(make_piece(notes), memory="stm")
    onset_alphabet, _ = scored.alphabets["onset"]
    duration_alphabet, _ = scored.alphabets["duration"]
    assert onset_alphabet.tolist() == [0, 24, 480, 720]
    assert duration_alphabet.tolist() == [22, 24, 480, 720]
    assert scored.columns["duration_probability"][0] == pytest.approx(1 / 4)


def test_linked_viewpoint_ignores_onset_of_predicted_note():
    opening = [(index, 1, 60 + index % 2) for index in range(8)]
    pieces = [make_piece([*opening, (onset, 1, 60)]) for onset in (8, 9)]
    regular, delayed = score_like_idyom(pieces, memory="stm", viewpoints="cpint+ioi")
    probability = regular.columns["pitch_probability"][-1]
    assert delayed.columns["pitch_probability"][-1] == probability
    assert probability > 0.5


def test_viewpoints_combine_geometrically_and_undefined_one_has_zero_weight():
    def predict_pitches(viewpoints):
        (scored,) = score_like_idyom(make_random_melody(3), memory="stm", viewpoints=viewpoints)
        _, distributions = scored.alphabets["pitch"]
        return distributions

    experts = np.array([predict_pitches("pitch"), predict_pitches("interval")])
    _, _, alphabet_size = experts.shape  # (viewpoints, notes, pitches)
    relative_entropy = -(experts * np.log(experts)).sum(axis=2) / np.log(alphabet_size)
    weights = relative_entropy**-2
    weights[1, 0] = 0  # the first note has no interval
    weights /= weights.sum(axis=0)
    product = (experts ** weights[..., None]).prod(axis=0)
    expected = product / product.sum(axis=1, keepdims=True)
    assert_allclose(predict_pitches(("pitch", "interval")), expected, rtol=2e-3)
