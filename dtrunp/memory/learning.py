"""The sparse ensemble's training loops.

As in the paper, an epoch is *local learning* from each song in turn, which changes the weights,
and *global learning*, which replaces codes. The two `iter_*_epochs` generators never end. They
yield between those two phases, so that a caller always measures weights that have been trained.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..arrays import Array
from .corrections import train_and_score_codes
from .counting import count_pruned_ngrams
from .ensemble import MIN_ORDER, MicrocodeBatch, SparseEnsemble
from .rules import accumulate_paper_updates, train_weights
from .store import get_entry_count

_PAPER_REPLACED_FRACTION = 0.025  # of the capacity, in each epoch
_PAPER_NEW_WEIGHT_QUANTILE = 0.2  # a new code starts at this quantile of the stored weights
_RESCALING_EPSILON = 1e-9

_FIRST_FREED_FRACTION = 0.5  # of the capacity, after epoch 1; after epoch n it is this / n
_UTILITY_DECAY = 0.5  # per epoch

_MEMORIZATION_LEARNING_RATE = 0.3


def iter_paper_epochs(
    ensemble: SparseEnsemble, songs: Sequence[Array], all_codes: MicrocodeBatch
) -> Iterator[None]:
    """Train by the paper's rule, yielding after each epoch.

    The paper does not say how weights are normalised. Here the changes are applied once an epoch:

        w := (w + sum of its changes) / (1 + number of its changes)

    and all weights are then rescaled to the range 0 to 1. Left as sums, they would let the most
    frequent short codes outvote all others. The codes of lowest weight are then replaced with a
    random sample of `all_codes`, whose counts must cover all the `songs`.
    """
    weights = ensemble.table.weights
    replaced_count = math.ceil(_PAPER_REPLACED_FRACTION * ensemble.capacity)
    while True:
        weight_changes = np.zeros(len(weights))
        update_counts = np.zeros(len(weights))
        for song in songs:
            accumulate_paper_updates(
                weight_changes, update_counts, ensemble.votes, ensemble.table, song
            )
        entries = ensemble.get_used_entries()
        averages = (weights[entries] + weight_changes[entries]) / (1 + update_counts[entries])
        weight_range = np.ptp(averages) + _RESCALING_EPSILON
        weights[entries] = (averages - averages.min() + _RESCALING_EPSILON) / weight_range
        yield
        ensemble.insert_random_codes(
            all_codes,
            replaced_count,
            song_index=0,
            insertion_visit=-len(songs),
            weight=np.quantile(weights[entries], _PAPER_NEW_WEIGHT_QUANTILE),
        )


def iter_gradient_epochs(ensemble: SparseEnsemble, songs: Sequence[Array]) -> Iterator[None]:
    """Train by the gradient rule, for prediction, yielding after each epoch.

    Each song trains the weights, and fills an equal part of the free capacity with the codes that
    would correct most of its errors. Between epochs the codes of lowest utility are evicted, fewer
    each time.

    A code's utility is a decaying count of the correct predictions that it decided, less the errors
    that it caused. The generator never ends.
    """
    utilities = np.zeros(ensemble.capacity)
    for epoch in itertools.count(1):
        for song_index, song in enumerate(songs):
            ensemble.begin_visit(song, len(songs))
            free_count = ensemble.capacity - len(ensemble)
            max_new_count = math.ceil(free_count / (len(songs) - song_index))
            _train_on_song(ensemble, utilities, song, song_index, max_new_count)
        yield
        target_free_count = int(_FIRST_FREED_FRACTION * ensemble.capacity / epoch)
        _evict_codes(ensemble, utilities, target_free_count)
        utilities *= _UTILITY_DECAY


def _train_on_song(
    ensemble: SparseEnsemble, utilities: Array, song: Array, song_index: int, max_new_count: int
) -> None:
    """Train the weights and `utilities` on a song, then insert up to `max_new_count` of its codes.

    The codes with the highest gain (the errors that they would correct) are inserted, the shortest
    first among equals. Their gain is their initial utility.

    `utilities` is indexed by entry of `ensemble.table`, and updated in place. A code's utility is
    the number of correct predictions that it decided, less the errors that it caused.
    """
    table = ensemble.table
    (song_store, orders), _ = count_pruned_ngrams(song, table.store, MIN_ORDER, table.max_order)
    gains = np.zeros(get_entry_count(song_store))
    margins = np.zeros_like(gains)
    train_and_score_codes(utilities, gains, margins, ensemble.votes, table, song, song_store)

    proposed = np.flatnonzero(gains)
    best_first = np.lexsort((orders[proposed], -gains[proposed]))
    selected = proposed[best_first[:max_new_count]]
    codes = MicrocodeBatch.from_entries(song_store, orders, selected)
    new_entries = ensemble.insert_corrections(codes, margins[selected], song_index)
    utilities[new_entries] = gains[selected]


def _evict_codes(ensemble: SparseEnsemble, utilities: Array, target_free_count: int) -> None:
    """Remove every code without positive utility, and more until `target_free_count` are free.

    `utilities` has, by entry, the correct predictions that each code decided less the errors that
    it caused. The lowest utility is evicted first, and the longest code among equals.
    """
    entries = ensemble.get_used_entries()
    free_count = ensemble.capacity - len(entries)
    useless_count = np.count_nonzero(utilities[entries] <= 0)
    evicted_count = max(target_free_count - free_count, int(useless_count))
    worst_first = np.lexsort((-ensemble.table.orders[entries], utilities[entries]))
    ensemble.remove_codes(entries[worst_first[:evicted_count]])


def train_memorization_epoch(ensemble: SparseEnsemble, songs: Mapping[int, Array]) -> None:
    """Train by the gradient rule, for exact replay, on `songs` (tokens by song index) once.

    Unlike `iter_gradient_epochs`, this uses whole histories only, proposes a correction for every
    error, and evicts by weight.
    """
    for song_index, song in songs.items():
        ensemble.begin_visit(song, len(songs))
        train_weights(ensemble.votes, ensemble.table, song, _MEMORIZATION_LEARNING_RATE)
        ensemble.correct_errors({song_index: song})
