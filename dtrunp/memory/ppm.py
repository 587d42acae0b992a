"""Interpolated PPM over integer tokens: a model of a corpus, and a scorer for one sequence.

    model = PpmModel(corpus, Smoothing(escape="c", order=3), is_adaptive=True)
    distributions, _ = PpmScorer(model, tokens).predict(candidate_tokens, is_allowed)

`ppm_smoothing` has the formula, and `ppm_kernels` the loops. Unbounded order is exact up to
`MAX_DEPTH`: the stores start shallow, and are rebuilt twice as deep whenever a prediction needs it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, concatenate_ranges
from ..errors import InputError
from .counting import MAX_NGRAM_COUNT, count_pruned_ngrams
from .ppm_kernels import (
    CORPUS_STORE_TOO_SHALLOW,
    END_TOKEN,
    IDYOM_NORMALISATION_THRESHOLD,
    LOCAL_STORE_TOO_SHALLOW,
    MAX_DEPTH,
    KernelSettings,
    ScoredSequence,
    count_sequence_end,
    count_tokens,
    predict_events,
)
from .ppm_smoothing import ESCAPE_METHODS
from .store import NONE, Store, create_store, get_entry_count, resize_store

__all__ = ["IDYOM_NORMALISATION_THRESHOLD", "PpmModel", "PpmScorer", "Smoothing"]

_INITIAL_UNBOUNDED_DEPTH = 16


@dataclass(frozen=True)
class Smoothing:
    """The variant of PPM.

    Attributes:
        escape: The escape method: "a", "b", "c", "d" or "x".
        exclusion: Whether a context's total count omits the tokens that a longer one predicted.
        update_exclusion: Whether a token is counted after a context only if it had never followed
            the next longer one.
        order: The longest context, in tokens. None is unbounded (PPM*): prediction starts from the
            shortest context that has only one distinct successor.
        as_idyom: Whether to choose contexts as IDyOM's suffix tree does, and like IDyOM to leave a
            distribution unnormalised if its sum is just under 1.
    """

    escape: str = "c"
    exclusion: bool = True
    update_exclusion: bool = False
    order: int | None = None
    as_idyom: bool = False

    @property
    def initial_depth(self) -> int:
        """The length of the longest history that a new store must count."""
        if self.order is None:
            return _INITIAL_UNBOUNDED_DEPTH
        # IDyOM also tests whether a context beyond its order bound has occurred.
        depth = self.order + 1 if self.as_idyom else self.order
        return min(depth, MAX_DEPTH)


def _count_max_entries(depths: Array, update_exclusion: bool) -> int:
    """Return an upper bound on the store entries needed to count a sequence.

    Token i is counted after its contexts of 0 to `depths[i]` tokens, and `update_exclusion` keeps a
    second count for each.
    """
    rows_per_context = 2 if update_exclusion else 1
    return int((depths + 1).sum()) * rows_per_context


def _check_entry_count(entry_count: int) -> None:
    """Raise `InputError` if a store of `entry_count` entries would be too large."""
    if entry_count >= MAX_NGRAM_COUNT:
        raise InputError(
            f"PPM would need up to {entry_count:,} contexts for this music, and the limit is "
            f"{MAX_NGRAM_COUNT:,}; bound the context length with `order`"
        )


def _build_store(
    tokens: Array, depths: Array, capacity: int, other_store: Store, update_exclusion: bool
) -> Store:
    """Return a new store that has counted the first `len(depths)` tokens, each to its depth.

    Under `update_exclusion`, a token that follows a context in `other_store` is not new to it.
    """
    _check_entry_count(capacity)
    store = create_store(capacity)
    count_tokens(store, other_store, tokens, depths, update_exclusion)
    return store


class PpmModel:
    """PPM's counts of a corpus, which is the long-term model in IDyOM's terms.

    Attributes:
        smoothing: The variant of PPM.
        is_adaptive: Whether a scorer also counts the sequence that it is predicting. With an empty
            corpus, that makes a short-term model.
        depth: The length of the longest history in `store`.
        store: The counts.
    """

    def __init__(self, corpus: Sequence[Array], smoothing: Smoothing, is_adaptive: bool) -> None:
        self.smoothing = smoothing
        self.is_adaptive = is_adaptive
        self._corpus = list(corpus)
        self._added_sequences: list[Array] = []
        self.build_store(smoothing.initial_depth)

    def build_store(self, depth: int) -> None:
        """Count the corpus and the added sequences anew, with histories of up to `depth` tokens."""
        self.depth = depth
        update_exclusion = self.smoothing.update_exclusion
        tokens, depths = self._concatenate_sequences(self._corpus)
        capacity = _count_max_entries(depths, update_exclusion)
        self.store = _build_store(tokens, depths, capacity, create_store(0), update_exclusion)
        for sequence in self._added_sequences:
            self._count_sequence(sequence)

    def add_sequence(self, sequence: Array) -> None:
        """Keep a sequence that has been scored, as IDyOM does.

        An adaptive model counts all of it. Any other model only counts where it ended.
        """
        self._count_sequence(sequence)
        self._added_sequences.append(sequence)

    def _concatenate_sequences(self, sequences: Sequence[Array]) -> tuple[Array, Array]:
        """Return all the tokens, and for each a history length that stays within its sequence.

        The length is at most `self.depth`. With `as_idyom`, each sequence gains an `END_TOKEN`.
        """
        if self.smoothing.as_idyom:
            sequences = [np.append(sequence, END_TOKEN) for sequence in sequences]
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        tokens = np.concatenate([np.empty(0, np.int64), *sequences])
        return tokens, np.minimum(concatenate_ranges(lengths), self.depth)

    def _count_sequence(self, sequence: Array) -> None:
        """Count a sequence, or only its end if the model is not adaptive, into the store."""
        if self.is_adaptive:
            update_exclusion = self.smoothing.update_exclusion
            tokens, depths = self._concatenate_sequences([sequence])
            self._reserve_entries(_count_max_entries(depths, update_exclusion))
            count_tokens(self.store, create_store(0), tokens, depths, update_exclusion)
        else:
            self._reserve_entries(self.depth + 1)
            count_sequence_end(self.store, sequence, self.depth)

    def _reserve_entries(self, new_entry_count: int) -> None:
        """Grow the store, if necessary, so that `new_entry_count` more entries fit."""
        required_count = get_entry_count(self.store) + new_entry_count
        _check_entry_count(required_count)
        if required_count > len(self.store.entries):
            self.store = resize_store(self.store, 2 * required_count, copy_dict=False)


class PpmScorer:
    """Predicts one sequence of `tokens` from its start, a block of events at a time."""

    def __init__(self, model: PpmModel, tokens: Array) -> None:
        self._model = model
        self._tokens = tokens
        self._predicted_count = 0
        self._local_depth = model.smoothing.initial_depth
        self._build_local_store()

    def predict(self, candidate_tokens: Array, is_allowed: Array) -> tuple[Array, Array]:
        """Predict the next block of events.

        Args:
            candidate_tokens: (events, candidates) The token that each candidate would produce.
                Candidates with the same token divide its probability equally.
            is_allowed: (events, candidates) Candidates that are not allowed get probability 0.

        Returns:
            The (events, candidates) probabilities, and for each event the number of orders that
            were interpolated.
        """
        model = self._model
        distributions = np.empty(candidate_tokens.shape)
        order_counts = np.empty(len(candidate_tokens))
        while True:
            depth_flags = predict_events(
                distributions,
                order_counts,
                (model.store, self._local_store),
                ScoredSequence(self._tokens, self._depths, self._predicted_count),
                candidate_tokens,
                is_allowed,
                self._get_kernel_settings(),
            )
            if depth_flags & CORPUS_STORE_TOO_SHALLOW and model.depth < MAX_DEPTH:
                model.build_store(2 * model.depth)
            elif depth_flags & LOCAL_STORE_TOO_SHALLOW and self._local_depth < MAX_DEPTH:
                self._local_depth *= 2
            else:
                self._predicted_count += len(candidate_tokens)
                return distributions, order_counts
            self._build_local_store()  # this also discards the counts of the failed attempt

    def _get_kernel_settings(self) -> KernelSettings:
        smoothing = self._model.smoothing
        return KernelSettings(
            corpus_depth=self._model.depth,
            local_depth=self._local_depth,
            is_adaptive=self._model.is_adaptive,
            max_order=NONE if smoothing.order is None else smoothing.order,
            as_idyom=smoothing.as_idyom,
            escape_method=ESCAPE_METHODS.index(smoothing.escape),
            exclusion=bool(smoothing.exclusion),
            update_exclusion=bool(smoothing.update_exclusion),
        )

    def _build_local_store(self) -> None:
        """Rebuild the store of this sequence's own counts, from the tokens predicted so far.

        This also sets `_depths`: for each token, the length of the longest history after which it
        is counted. The store has capacity for the whole sequence, and stays empty unless the model
        is adaptive.
        """
        model = self._model
        smoothing = model.smoothing
        # Plain PPM* never reads past a deterministic context, so longer ones need not be counted.
        can_prune = smoothing.order is None and not (
            smoothing.update_exclusion or smoothing.as_idyom
        )
        if model.is_adaptive and can_prune:
            counts, longest_lengths = count_pruned_ngrams(
                self._tokens, model.store, 1, self._local_depth + 1
            )
            self._depths = longest_lengths - 1
            capacity = get_entry_count(counts.store)
        else:
            max_depth = self._local_depth if model.is_adaptive else 0
            self._depths = np.minimum(np.arange(len(self._tokens)), max_depth)
            capacity = _count_max_entries(self._depths, smoothing.update_exclusion)
        counted_length = self._predicted_count if model.is_adaptive else 0
        self._local_store = _build_store(
            self._tokens,
            self._depths[:counted_length],
            capacity,
            model.store,
            smoothing.update_exclusion,
        )
