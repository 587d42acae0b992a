"""PPM, checked against a naive implementation, worked examples and IDyOM's distributions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.memory import ppm
from dtrunp.memory.baselines import compute_baseline_hit_ratios
from dtrunp.memory.counting import count_all_ngrams
from dtrunp.memory.ppm import PpmModel, PpmScorer, Smoothing
from dtrunp.memory.ppm_smoothing import ESCAPE_METHODS

from .reference import (
    MAX_ORDERS,
    SONG,
    SONGS,
    VOCABULARY_SIZE,
    count_ngrams_naively,
    predict_ppm_c_naively,
)


def predict_distributions(model, tokens, vocabulary_size=VOCABULARY_SIZE):
    """Return the distribution before each token. Three blocks are used, to test resuming."""
    scorer = PpmScorer(model, np.array(tokens))
    candidate_tokens = np.tile(np.arange(vocabulary_size), (len(tokens), 1))
    blocks = np.array_split(candidate_tokens, 3)
    return np.concatenate(
        [scorer.predict(block, np.ones(block.shape, bool))[0] for block in blocks]
    )


def count_without_pruning(tokens, *_):
    """Replace `count_pruned_ngrams` with a count of all n-grams of every length."""
    return count_all_ngrams([tokens], 1, len(tokens)), np.arange(len(tokens)) + 1


@given(SONGS, SONG, MAX_ORDERS)
def test_ppm_c_equals_the_naive_version_and_sums_to_one(corpus, tokens, max_order):
    naive_counts = count_ngrams_naively(corpus, max_order)
    smoothing = Smoothing("c", exclusion=False, order=max_order - 1)
    model = PpmModel(corpus, smoothing, is_adaptive=False)
    for position, actual in enumerate(predict_distributions(model, [*tokens, 0])):
        expected = predict_ppm_c_naively(naive_counts, list(tokens[:position]), max_order)
        assert actual.sum() == pytest.approx(1)
        # The base distributions differ, so the two are equal up to an offset and a scale.
        np.testing.assert_allclose(
            (actual - actual.min()) * np.ptp(expected),
            (expected - expected.min()) * np.ptp(actual),
            atol=1e-12,
        )


@pytest.mark.parametrize(
    ("escape", "discounted_counts", "escape_count"),
    [
        ("a", [3, 1, 1, 0], 1),
        ("b", [2, 0, 0, 0], 3),
        ("c", [3, 1, 1, 0], 3),
        ("d", [2.5, 0.5, 0.5, 0], 1.5),
        ("x", [3, 1, 1, 0], 3),
    ],
)
def test_escape_methods_follow_the_documented_table(escape, discounted_counts, escape_count):
    model = PpmModel([np.array([0, 0, 0, 1, 2])], Smoothing(escape, order=0), is_adaptive=False)
    base_probability = 1 / (VOCABULARY_SIZE + 1 - 3)
    expected = np.array(discounted_counts) + escape_count * base_probability
    np.testing.assert_allclose(predict_distributions(model, [0])[0], expected / expected.sum())


def test_ppm_star_matches_idyom(data):
    reference = json.loads(data("ppm-reference.json").read_bytes())
    tokens = [reference["alphabet"].index(letter) for letter in reference["sequence"]]
    assert len(reference["cases"]) == 10
    for case in reference["cases"]:
        escape = case["escape"][-1]  # method "x" is called "ax" there
        smoothing = Smoothing(escape, exclusion=True, update_exclusion=case["update_exclusion"])
        actual = predict_distributions(PpmModel([], smoothing, is_adaptive=True), tokens, 5)
        np.testing.assert_allclose(actual, case["distributions"], atol=1e-5, rtol=0)


def test_ppm_star_matches_a_worked_example():
    """Predict the token after "a b a", from the alphabet a, b, c."""
    model = PpmModel([], Smoothing(), is_adaptive=True)
    actual = predict_distributions(model, [0, 1, 0, 1], 3)[3]
    order_1 = np.array([0, 1 / 2, 0])  # the context "a" is deterministic, and 1/2 escapes
    order_0 = 1 / 2 * np.array([2 / 4, 1 / 4, 0])  # the denominator excludes b, and 1/4 escapes
    base = 1 / 4 / (3 + 1 - 2)
    expected = order_1 + order_0 + base
    np.testing.assert_allclose(actual, expected / expected.sum())


@given(SONGS, SONG, st.sampled_from(ESCAPE_METHODS), st.booleans(), st.booleans(), st.booleans())
def test_deepening_on_demand_equals_an_initially_deep_store(
    corpus, middle, escape, exclusion, update_exclusion, is_adaptive
):
    tokens = np.r_[corpus[0], middle, corpus[0]]
    smoothing = Smoothing(escape, exclusion, update_exclusion)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ppm, "_INITIAL_UNBOUNDED_DEPTH", 1)
        actual = predict_distributions(PpmModel(corpus, smoothing, is_adaptive), tokens)
        patch.setattr(ppm, "_INITIAL_UNBOUNDED_DEPTH", 256)
        patch.setattr(ppm, "count_pruned_ngrams", count_without_pruning)
        expected = predict_distributions(PpmModel(corpus, smoothing, is_adaptive), tokens)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    np.testing.assert_allclose(actual.sum(axis=1), 1)


def test_a_long_run_of_one_token_needs_few_contexts(monkeypatch):
    monkeypatch.setattr(ppm, "MAX_NGRAM_COUNT", 5000)
    tokens = [0] * 3000 + [1] + [0] * 200
    distributions = predict_distributions(PpmModel([], Smoothing(), is_adaptive=True), tokens)
    assert distributions[2999, 0] > 0.99
    assert distributions[-1, 0] > 0.9


@pytest.mark.parametrize(("order", "ignores_first_token"), [(1, True), (2, False)])
def test_tokens_beyond_the_order_bound_are_ignored(order, ignores_first_token):
    corpus = [np.array([0, 1, 2]), np.array([3, 1, 0])]
    model = PpmModel(corpus, Smoothing(order=order), is_adaptive=False)
    after_0_1 = predict_distributions(model, [0, 1, 2])[2]
    after_3_1 = predict_distributions(model, [3, 1, 2])[2]
    assert np.array_equal(after_0_1, after_3_1) == ignores_first_token


def test_baseline_hit_ratios_match_a_worked_example():
    song = np.array([5, 7, 5, 7, 5, 7, 5, 9])
    train, test = compute_baseline_hit_ratios([song], split_indices=[5], max_order=2)
    assert train.ppm == 1
    assert train.ngrams.tolist() == [0.5, 1]
    assert test.ppm == 2 / 3
    assert test.ngrams.tolist() == [1 / 3, 2 / 3]
