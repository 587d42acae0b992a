"""Viewpoint values, linking, and the tokens of candidate notes."""

from dataclasses import replace

import numpy as np
import pytest

from dtrunp.errors import InputError
from dtrunp.music.score import Score
from dtrunp.music.time import BAR_DTYPE
from dtrunp.tokenization.note_sequence import TONIC_DTYPE, NoteSequence
from dtrunp.viewpoints.viewpoints import VIEWPOINTS, Viewpoint

# Two bars of 3/4 in G major: G4 B4 A4 | D5 D5.
MELODY = NoteSequence(
    Score(
        onset=np.array([0, 48, 120, 144, 240]),
        duration=np.array([48, 72, 24, 96, 48]),
        pitch=np.array([67, 71, 69, 74, 74]),
        bars=np.array([(0, 144)], BAR_DTYPE),
    ),
    has_chords=False,
    tonics=np.array([(0, 7)], TONIC_DTYPE),
)
UNDEFINED = None
TOKEN_MODULUS = 2**31 - 1


def replace_last_note(sequence, pitch, onset):
    pitches = np.r_[sequence.score.pitch[:-1], pitch]
    onsets = np.r_[sequence.score.onset[:-1], onset]
    return replace(sequence, score=replace(sequence.score, pitch=pitches, onset=onsets))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pitch", [67, 71, 69, 74, 74]),
        ("pitch-class", [7, 11, 9, 2, 2]),
        ("interval", [UNDEFINED, 4, -2, 5, 0]),
        ("contour", [UNDEFINED, 1, -1, 1, 0]),
        ("scale-degree", [0, 4, 2, 7, 7]),
        ("from-first", [UNDEFINED, 4, 2, 7, 7]),
        ("from-bar", [UNDEFINED, 4, 2, UNDEFINED, 0]),
        ("onset", [0, 48, 120, 144, 240]),
        ("ioi", [UNDEFINED, 48, 72, 24, 96]),
        ("ioi-ratio", [UNDEFINED, UNDEFINED, 153344, -415488, 2 * 2**18]),  # log2 × 2^18
        ("place", [0, 48, 120, 0, 96]),
        ("duration", [48, 72, 24, 96, 48]),
    ],
)
def test_a_viewpoint_has_the_expected_values(name, expected):
    viewpoint = Viewpoint(name)
    is_defined = [value is not UNDEFINED for value in expected]
    tokens = [value % TOKEN_MODULUS for value in expected if value is not UNDEFINED]
    assert viewpoint.compute_defined_mask(MELODY).tolist() == is_defined
    assert viewpoint.compute_tokens(MELODY).tolist() == tokens


def test_degree_uses_the_key_of_the_earlier_notes_and_not_the_signature():
    pitches = np.array([62, 66, 69, 74, 73, 71, 69, 67, 66, 64, 62, 69])  # D major
    score = Score(48 * np.arange(12), np.full(12, 48), pitches)
    sequence = replace(MELODY, score=score)
    assert Viewpoint("degree").compute_tokens(sequence)[-1] == 7
    assert Viewpoint("scale-degree").compute_tokens(sequence)[-1] == 2


@pytest.mark.parametrize("name", VIEWPOINTS)
def test_a_viewpoint_does_not_depend_on_later_notes(name):
    edited = replace_last_note(MELODY, pitch=61, onset=192)
    viewpoint = Viewpoint(name)
    original_tokens = viewpoint.compute_tokens(MELODY)
    assert viewpoint.compute_tokens(edited)[:-1].tolist() == original_tokens[:-1].tolist()


@pytest.mark.parametrize("name", [*VIEWPOINTS, "interval+ioi-ratio"])
def test_a_candidate_token_is_the_token_that_the_note_would_have(name):
    viewpoint = Viewpoint(name)
    pitches, intervals = np.array([60, 75, 75]), np.array([24, 24, 72])
    candidates = {"pitch": pitches, "onset": intervals}
    tokens = viewpoint.compute_candidate_tokens(MELODY, np.array([4]), candidates)
    expected = [
        viewpoint.compute_tokens(replace_last_note(MELODY, pitch, 144 + interval))[-1]
        for pitch, interval in zip(pitches, intervals, strict=True)
    ]
    assert np.broadcast_to(tokens, (1, 3)).tolist() == [expected]


def test_a_linked_viewpoint_combines_its_components():
    viewpoint = Viewpoint("ioi-ratio + cpint + interval")
    assert viewpoint.idyom_name == "ioi-ratio_cpint"
    assert viewpoint.sources == ["pitch", "onset"]
    assert viewpoint.target == "pitch"
    assert viewpoint.compute_defined_mask(MELODY).tolist() == [False, False, True, True, True]
    assert len(set(Viewpoint("pitch+duration").compute_tokens(MELODY))) == 5


def test_an_unknown_viewpoint_is_rejected():
    with pytest.raises(InputError, match=r"not 'pitch\+colour'"):
        Viewpoint("pitch+colour")
