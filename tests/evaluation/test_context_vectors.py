"""`features` returns one causal vector for each step."""

import numpy as np

import dtrunp
from dtrunp.evaluation.context_vectors import features
from dtrunp.network import scoring

# Five distinct onsets, with a chord at the third.
NOTES = [(0, 1, 60), (1, 1, 62), (2, 1, 60), (2, 1, 64), (3, 1, 65), (4, 1, 67)]


def test_each_step_has_a_vector_that_depends_on_earlier_notes_only(monkeypatch):
    model = dtrunp.load_model("melody")
    edited_notes = [*NOTES[:3], (2, 1, 69), *NOTES[4:]]

    original = features(model, dtrunp.Piece.from_notes(NOTES))
    monkeypatch.setattr(scoring, "_STEPS_PER_BATCH", 2)  # the batches must not overwrite each other
    edited = features(model, dtrunp.Piece.from_notes(edited_notes))

    assert original.shape == (5, model.architecture.context_size)
    assert original.dtype == np.float32
    assert (original != edited).any(axis=1).tolist() == [False, False, False, True, True]
