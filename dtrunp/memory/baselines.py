"""The baselines for the sparse ensemble: PPM-C and n-gram models that store every n-gram."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_kernel
from .ppm import PpmModel, PpmScorer, Smoothing
from .store import EMPTY_HISTORY_HASH, NONE, Store, extend_hash, find_row, get_first_entry

_EVENTS_PER_BLOCK = 1024


class BaselineHitRatios(NamedTuple):
    """The fraction of tokens that each baseline predicts correctly.

    Attributes:
        ppm: That of PPM-C.
        ngrams: (max_order,) That of the n-gram model, at index n - 1.
    """

    ppm: float
    ngrams: Array


@jit_kernel
def _count_ngram_hits(hit_counts: Array, store: Store, tokens: Array, start: int) -> None:
    """Add to `hit_counts[k]` the correct predictions of `tokens[start:]` from k tokens of history.

    This is equation 1 of the paper: predict the history's most frequent successor in `store`.
    Ties go to the most recent one, and an unknown history is a miss.
    """
    for position in range(start, len(tokens)):
        history_hash = EMPTY_HISTORY_HASH
        for history_length in range(min(len(hit_counts), position + 1)):
            if history_length > 0:
                history_hash = extend_hash(history_hash, tokens[position - history_length])
            predicted_token = NONE
            max_count = 0
            entry = get_first_entry(store, find_row(store, history_hash))
            while entry != NONE:
                successor = store.entries[entry]
                if successor["count"] > max_count:
                    predicted_token = successor["token"]
                    max_count = successor["count"]
                entry = successor["next_entry"]
            if predicted_token == tokens[position]:
                hit_counts[history_length] += 1


def _predict_with_ppm(model: PpmModel, song: Array, candidate_tokens: Array) -> Array:
    """Return the most probable token at each position of `song`.

    Every row of `candidate_tokens` is the alphabet; its number of rows is the block size.
    """
    scorer = PpmScorer(model, song)
    predictions = []
    for start in range(0, len(song), len(candidate_tokens)):
        block = candidate_tokens[: len(song) - start]
        distributions, _ = scorer.predict(block, np.ones(block.shape, bool))
        predictions.append(block[0, distributions.argmax(axis=1)])
    return np.concatenate(predictions)


def compute_baseline_hit_ratios(
    songs: Sequence[Array], split_indices: Sequence[int], max_order: int
) -> tuple[BaselineHitRatios, BaselineHitRatios]:
    """Train on each song before its split index, and return the training and the test hit ratios.

    `max_order` is the longest n-gram, in tokens. A song's first token has no history, and is not
    scored.
    """
    training_songs = [song[:split] for song, split in zip(songs, split_indices, strict=True)]
    smoothing = Smoothing("c", exclusion=False, order=max_order - 1)
    model = PpmModel(training_songs, smoothing, is_adaptive=False)
    alphabet = np.unique(np.concatenate(songs))
    candidate_tokens = np.tile(alphabet, (_EVENTS_PER_BLOCK, 1))
    ppm_predictions = [_predict_with_ppm(model, song, candidate_tokens) for song in songs]

    def score_spans(spans: list[tuple[int, int]]) -> BaselineHitRatios:
        """Return the hit ratios over one (start, stop) span of each song."""
        token_count = 0
        ppm_hit_count = 0
        ngram_hit_counts = np.zeros(max_order)
        for song, predicted, (start, stop) in zip(songs, ppm_predictions, spans, strict=True):
            token_count += stop - start
            ppm_hit_count += int(np.count_nonzero(predicted[start:stop] == song[start:stop]))
            _count_ngram_hits(ngram_hit_counts, model.store, song[:stop], start)
        return BaselineHitRatios(ppm_hit_count / token_count, ngram_hit_counts / token_count)

    training_spans = [(1, split) for split in split_indices]
    test_spans = [(split, len(song)) for song, split in zip(songs, split_indices, strict=True)]
    return score_spans(training_spans), score_spans(test_spans)
