"""A `State` that observes one note at a time gives the same predictions as scoring the piece."""

import numpy as np
import pytest

import dtrunp
from dtrunp.corpus.demo import build_demo_pieces
from dtrunp.corpus.read_options import ReadOptions

from ..support.midi import list_notes

SONG = build_demo_pieces()["Amazing Grace"]
MELODY = ReadOptions.from_arguments(1).apply_to(SONG)
CHORD_START_PROBABILITY = 1 / 256  # which `surprise` reserves at each note of a melody

for_melody_and_chords = pytest.mark.parametrize("piece", [MELODY, SONG], ids=["melody", "chords"])


@pytest.fixture(scope="module")
def model():
    return dtrunp.load_model("piano")


def observe_notes(state, notes):
    """Return `state` after it has observed each (onset, length, pitch) of `notes`."""
    for note in notes:
        state.observe(*note)
    return state


def assert_same_prediction(actual_state, expected_state):
    actual = actual_state.predict()
    expected = expected_state.predict()
    np.testing.assert_array_equal(actual.pitch, expected.pitch)
    np.testing.assert_array_equal(actual.wait, expected.wait)


@pytest.mark.parametrize("joined", [True, False])
@for_melody_and_chords
def test_predictions_equal_those_of_surprise(model, piece, joined):
    is_melody = piece is MELODY
    method = "joined" if joined else "network"
    (expected,) = dtrunp.surprise(
        piece, model=model, method=method, distributions=True, next_onset=piece.end
    ).files
    state = model.start(metre="3/4", pickup=1, chords=not is_melody, joined=joined)

    previous_onset = 0
    for row, (onset, length, pitch) in enumerate(list_notes(piece)):
        state.predict(onset + 0.75)  # a prediction must not change the state
        prediction = state.predict(onset)
        onset_probability = prediction.wait[round(48 * (onset - previous_onset))]
        if is_melody and row > 0:
            onset_probability *= 1 - CHORD_START_PROBABILITY
        # The song starts with a single note, so `surprise` scores its first notes as a melody.
        if expected.columns["melody"][row] == is_melody:
            np.testing.assert_allclose(prediction.pitch, expected.pitch_distributions[row], 1e-9)
            expected_probability = expected.columns["onset_probability"][row]
            assert onset_probability == pytest.approx(expected_probability, rel=1e-9)
        state.observe(onset, length, pitch)
        previous_onset = onset
    np.testing.assert_allclose(state.predict(piece.end).pitch, expected.next_pitch, rtol=1e-9)


def test_notes_of_a_chord_may_be_unordered_and_duplicated(model):
    notes = list_notes(SONG)[:60]
    shuffled = sorted(notes + notes[::3], key=lambda note: (note[0], note[2] * 7 % 11))
    assert_same_prediction(
        observe_notes(model.start(chords=True), shuffled),
        observe_notes(model.start(chords=True), notes),
    )


@for_melody_and_chords
def test_primer_is_equivalent_to_observing_its_notes(model, piece):
    notes = list_notes(piece)
    primed = model.start(dtrunp.Piece.from_notes(notes[:20], "3/4", pickup=1))
    unprimed = model.start(metre="3/4", pickup=1, chords=primed.chords)
    assert_same_prediction(observe_notes(primed, notes[20:30]), observe_notes(unprimed, notes[:30]))


@for_melody_and_chords
def test_fork_and_its_source_are_independent(model, piece):
    has_chords = piece is SONG
    notes = list_notes(piece)
    fork_notes = [(onset + 0.5, length, pitch + 1) for onset, length, pitch in notes[15:]]
    state = observe_notes(model.start(chords=has_chords), notes[:15])

    fork = state.fork()
    for note, fork_note in zip(notes[15:], fork_notes, strict=True):
        state.observe(*note)
        fork.observe(*fork_note)

    assert_same_prediction(state, observe_notes(model.start(chords=has_chords), notes))
    expected_fork = observe_notes(model.start(chords=has_chords), notes[:15] + fork_notes)
    assert_same_prediction(fork, expected_fork)


def test_silence_that_overflows_the_step_buffer_matches_surprise(model):
    notes = [(0, 1, 60), (0, 1, 64), (900, 1, 62), (901, 1, 65)]
    (expected,) = dtrunp.surprise(dtrunp.Piece.from_notes(notes), next_note=True).files
    state = observe_notes(model.start(metre="4/4", chords=True), notes)
    np.testing.assert_allclose(state.predict().pitch, expected.next_pitch)


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ((0.5, 1, 60), "before the last"),
        ((1, 1, 64), "`chords`"),
        ((2, 0, 60), "length"),
        ((2, 1, 128), "pitch"),
        ((np.nan, 1, 60), "onset"),
    ],
)
def test_invalid_note_raises_and_leaves_the_state_unchanged(model, note, message):
    state = observe_notes(model.start(), [(1, 1, 60)])
    with pytest.raises(dtrunp.InputError, match=message):
        state.observe(*note)
    assert_same_prediction(state, observe_notes(model.start(), [(1, 1, 60)]))


def test_prediction_within_a_chord_covers_only_higher_pitches(model):
    state = observe_notes(model.start(chords=True), [(0, 1, 60)])
    pitch = state.predict(0).pitch
    assert not pitch[:61].any()
    assert pitch[61:].sum() == pytest.approx(1)

    state.observe(0, 1, 127)
    with pytest.raises(dtrunp.InputError, match="no pitch is left"):
        state.predict(0)
