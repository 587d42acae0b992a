"""The sparse ensemble's prediction and learning rules, checked against their formulas."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.memory.ensemble import MicrocodeBatch, SparseEnsemble
from dtrunp.memory.learning import iter_gradient_epochs, iter_paper_epochs
from dtrunp.memory.rules import accumulate_paper_updates, train_weights
from dtrunp.memory.store import NONE

from .reference import MAX_ORDERS, SONG, SONGS, VOCABULARY_SIZE, count_ngrams_naively


def build_full_ensemble(songs, max_order):
    """Return an ensemble that stores every code of `songs`, each with weight 1."""
    codes = MicrocodeBatch.from_songs([np.array(song) for song in songs], max_order)
    ensemble = SparseEnsemble(codes.code_count, max_order, VOCABULARY_SIZE)
    ensemble.insert_codes(codes, weights=1.0, song_indices=0, insertion_visit=0)
    return ensemble


def get_stored_codes(ensemble):
    table = ensemble.table
    return MicrocodeBatch.from_entries(table.store, table.orders, ensemble.get_used_entries())


def list_code_keys(codes):
    return list(zip(codes.history_hashes, codes.tokens, strict=True))


@pytest.mark.parametrize("rule", ["gradient", "paper"])
@given(SONGS, MAX_ORDERS, st.integers(1, 60))
def test_training_stays_within_capacity_and_counts_each_song_once(rule, songs, max_order, capacity):
    all_codes = MicrocodeBatch.from_songs(songs, max_order)
    true_counts = dict(zip(list_code_keys(all_codes), all_codes.counts, strict=True))
    ensemble = SparseEnsemble(capacity, max_order, VOCABULARY_SIZE)
    ensemble.insert_random_codes(all_codes, capacity, song_index=0, insertion_visit=-len(songs))
    if rule == "paper":
        epochs = iter_paper_epochs(ensemble, songs, all_codes)
    else:
        epochs = iter_gradient_epochs(ensemble, songs)

    for epoch_index, _ in enumerate(islice(epochs, 5)):
        codes = get_stored_codes(ensemble)
        assert len(ensemble) == codes.code_count <= capacity
        expected_counts = np.array([true_counts[key] for key in list_code_keys(codes)])
        insertion_visits = ensemble.table.insertion_visits[ensemble.get_used_entries()]
        has_seen_all_songs = insertion_visits <= epoch_index * len(songs)
        assert (codes.counts <= expected_counts).all()
        assert (codes.counts == expected_counts)[has_seen_all_songs].all()


@given(SONGS, SONG, MAX_ORDERS, st.integers(0, 99))
def test_predictions_maximise_equation_3(songs, tokens, max_order, seed):
    weights_by_order = np.random.default_rng(seed).random(max_order + 1)
    ensemble = build_full_ensemble(songs, max_order)
    ensemble.table.weights[:] = weights_by_order[ensemble.table.orders]
    naive_counts = count_ngrams_naively(songs, max_order)

    for position, predicted_token in enumerate(ensemble.predict(tokens)):
        scores = Counter()
        for history_length in range(1, min(max_order, position + 1)):
            history = tuple(tokens[position - history_length : position])
            successors = naive_counts.get(history, Counter())
            for token, count in successors.items():
                probability = count / (successors.total() + len(successors))
                scores[token] += weights_by_order[history_length + 1] * probability
        if scores:
            assert scores[predicted_token] == pytest.approx(max(scores.values()))
        else:
            assert predicted_token == NONE


def test_paper_rule_changes_each_voters_weight_by_its_length():
    ensemble = build_full_ensemble([[0, 1, 2]], max_order=3)
    weight_changes = np.zeros(len(ensemble))
    update_counts = np.zeros(len(ensemble))
    song = np.array([0, 1, 3])  # 1 is predicted correctly; then 2 is predicted instead of 3
    accumulate_paper_updates(weight_changes, update_counts, ensemble.votes, ensemble.table, song)

    codes = get_stored_codes(ensemble)
    tokens_and_orders = zip(codes.tokens, codes.orders, strict=True)
    changes = dict(zip(tokens_and_orders, weight_changes, strict=True))
    assert changes == {(1, 2): 2, (2, 2): -2, (2, 3): -3}
    assert update_counts.tolist() == [1, 1, 1]


def test_gradient_step_matches_central_differences():
    ensemble = build_full_ensemble([[0, 1], [0, 1], [0, 2]], max_order=2)
    codes = get_stored_codes(ensemble)
    code_probabilities = codes.counts / (3 + 2)  # the history "0" has 3 occurrences of 2 successors
    true_token = 2

    def compute_loss(weights):
        scores = weights * code_probabilities
        return np.log(1 + np.exp(scores).sum()) - scores[codes.tokens == true_token].item()

    initial_weights = ensemble.table.weights.copy()
    step = 1e-6
    gradient = [
        (compute_loss(initial_weights + offset) - compute_loss(initial_weights - offset))
        / (2 * step)
        for offset in step * np.eye(2)
    ]
    learning_rate = 0.1
    train_weights(ensemble.votes, ensemble.table, np.array([0, true_token]), learning_rate)
    actual_gradient = (initial_weights - ensemble.table.weights) / learning_rate
    np.testing.assert_allclose(actual_gradient, gradient, rtol=1e-6)
