from dataclasses import fields

import numpy as np
import pytest

from dtrunp.corpus.score_store import ScoreStore
from dtrunp.music.score import NO_PART, SCORE_ARRAY_NAMES, Score, concatenate_scores
from dtrunp.music.time import BAR_DTYPE

SCORE = Score(
    onset=np.array([0, 0, 48]),
    duration=np.array([96, 48, 24]),
    pitch=np.array([48, 64, 67]),
    bars=np.array([(0, 144)], BAR_DTYPE),
    part=np.array([0, 1, 1]),
    programs=np.array([32, 40]),
)


def assert_scores_equal(actual, expected):
    for name in SCORE_ARRAY_NAMES:
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


def test_every_array_field_is_serialised():
    assert {field.name for field in fields(Score)} == {*SCORE_ARRAY_NAMES, "end"}


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_score_store_round_trips_scores(tmp_path, is_on_disk):
    store = ScoreStore(tmp_path / "scores" if is_on_disk else None)
    scores = [SCORE, SCORE.merge_parts().select_notes(slice(1))]
    loaders = [store.add_score(score) for score in scores]
    for load_score, expected in zip(loaders, scores, strict=True):
        assert_scores_equal(load_score(), expected)


def test_missing_optional_column_takes_its_default():
    arrays = SCORE.to_arrays()
    del arrays["part"]
    assert Score.from_arrays(arrays).part.tolist() == [0, 0, 0]


def test_flat_array_keeps_corpus_model_file_layout():
    values = SCORE.to_flat_array()
    assert values.tolist() == [0, 0, 48, 96, 48, 24, 48, 64, 67, 0, 1, 1, 32, 40, 0, 144]
    assert_scores_equal(Score.from_flat(values, note_count=3, part_count=2), SCORE)


def test_concatenation_inverts_selection():
    halves = [SCORE.select_notes(slice(2)), SCORE.select_notes(slice(2, None))]
    assert_scores_equal(concatenate_scores(*halves), SCORE)


def test_parts_are_numbered_by_ascending_mean_pitch():
    score, part_by_label = SCORE.assign_parts(np.array([2, 0, 0]), programs=np.array([40, 0, 32]))
    assert part_by_label.tolist() == [1, NO_PART, 0]
    assert_scores_equal(score, SCORE)
