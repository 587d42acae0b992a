"""The sparse ensemble of Han, Kim and Zhang: a fixed number of weighted microcodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .corrections import propose_corrections
from .counting import count_all_ngrams, count_pruned_ngrams
from .playback import decode_greedily, find_stored_prefixes, update_longest_matches
from .rules import count_recent_codes
from .store import (
    NONE,
    Store,
    add_counts,
    create_store,
    find_entries,
    get_entry_count,
    hash_history,
    remove_entries,
)
from .voting import (
    MAX_SHORT_ORDER,
    MicrocodeTable,
    clear_votes,
    create_vote_buffer,
    predict_tokens,
)

MIN_ORDER = 2  # one token of history, and its successor
MAX_ORDER = 512
MAX_CAPACITY = 50_000_000  # microcodes
_MIN_FILTER_INDEX_BITS = 12


class MicrocodeBatch(NamedTuple):
    """Microcodes outside any store, as parallel arrays.

    Attributes:
        history_hashes: The hash of each code's history.
        tokens: Each code's successor.
        counts: How often each code has occurred.
        orders: Each code's length in tokens, successor included.
    """

    history_hashes: Array
    tokens: Array
    counts: Array
    orders: Array

    @classmethod
    def from_entries(cls, store: Store, orders: Array, entries: Array) -> "MicrocodeBatch":
        """Return the codes at some `entries` of a store. `orders` is indexed by entry."""
        return cls(
            history_hashes=store.row_hashes[store.entries["row"][entries]],
            tokens=store.entries["token"][entries].astype(np.int64),
            counts=store.entries["count"][entries].astype(np.int64),
            orders=orders[entries],
        )

    @classmethod
    def from_songs(cls, songs: Sequence[Array], max_order: int) -> "MicrocodeBatch":
        """Return each distinct code of up to `max_order` tokens that occurs in `songs`."""
        store, orders = count_all_ngrams(songs, MIN_ORDER, max_order)
        return cls.from_entries(store, orders, np.flatnonzero(orders))

    @property
    def code_count(self) -> int:
        return len(self.tokens)

    def select_codes(self, selection: Array | slice) -> "MicrocodeBatch":
        """Return the codes that an index array, a mask or a slice selects."""
        return MicrocodeBatch(*(column[selection] for column in self))


class SparseEnsemble:
    """At most `capacity` weighted microcodes, which predict tokens below `vocabulary_size`.

    It keeps no songs, only codes. Training is a series of *visits*, one to each song in each epoch.
    A code is counted once in each song: it is inserted with its count in the current song, and the
    other songs add theirs when they are next visited. For a code whose count is already final, give
    an `insertion_visit` that is at least one epoch in the past.

    Attributes:
        capacity: The maximum number of codes.
        table: The codes.
        votes: The votes of the latest prediction.
        visit_count: The number of visits so far, which is also the number of the current one.
    """

    def __init__(self, capacity: int, max_order: int, vocabulary_size: int, seed: int = 0) -> None:
        filter_index_bits = max(capacity.bit_length() - 1, _MIN_FILTER_INDEX_BITS)
        self.capacity = capacity
        self.table = MicrocodeTable(
            store=create_store(capacity),
            weights=np.zeros(capacity),
            orders=np.zeros(capacity, np.int32),
            song_indices=np.zeros(capacity, np.int32),
            insertion_visits=np.zeros(capacity, np.int32),
            long_history_filter=np.zeros(1 << filter_index_bits, bool),
            max_order=max_order,
            has_all_short_codes=False,
        )
        self.votes = create_vote_buffer(self.table, vocabulary_size)
        self.visit_count = 0
        self._rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return get_entry_count(self.table.store)

    def get_used_entries(self) -> Array:
        """Return the entries of `table` that hold a code, in ascending order."""
        return np.flatnonzero(self.table.orders)

    def count_codes_by_order(self) -> dict[int, int]:
        """Return the number of stored codes of each order (length in tokens, with successor)."""
        counts = np.bincount(self.table.orders, minlength=self.table.max_order + 1)
        return dict(enumerate(counts[MIN_ORDER:].tolist(), start=MIN_ORDER))

    def set_has_all_short_codes(self, has_all_short_codes: bool) -> None:
        """Set whether to assume that all the songs' short codes are stored, and skip most votes."""
        self.table = self.table._replace(has_all_short_codes=has_all_short_codes)

    def remove_codes(self, entries: Array) -> None:
        """Remove the codes at `entries` of `table`."""
        clear_votes(self.votes, self.table.store)  # while the voters' entries are still valid
        remove_entries(self.table.store, entries)
        self.table.orders[entries] = 0

    def insert_codes(
        self,
        codes: MicrocodeBatch,
        weights: Array | float,
        song_indices: Array | int,
        insertion_visit: int,
    ) -> Array:
        """Insert `codes`, which must not be stored yet, and return their entries.

        If they do not fit, the stored codes of lowest weight are evicted first.

        `weights` and `song_indices` have one value for each code, or one for all. `insertion_visit`
        is the training visit to record for them: `begin_visit` adds a song's occurrences to the
        codes whose visit is less than one epoch old.
        """
        table = self.table
        excess_count = len(self) + codes.code_count - self.capacity
        if excess_count > 0:
            used_entries = self.get_used_entries()
            lightest = np.argpartition(table.weights[used_entries], excess_count - 1)[:excess_count]
            self.remove_codes(used_entries[lightest])

        entries = np.empty(codes.code_count, np.int64)
        add_counts(entries, table.store, codes.history_hashes, codes.tokens, codes.counts)
        long_history_hashes = codes.history_hashes[codes.orders > MAX_SHORT_ORDER]
        table.long_history_filter[long_history_hashes & (len(table.long_history_filter) - 1)] = True
        table.weights[entries] = weights
        table.orders[entries] = codes.orders
        table.song_indices[entries] = song_indices
        table.insertion_visits[entries] = insertion_visit
        return entries

    def insert_random_codes(
        self,
        candidates: MicrocodeBatch,
        max_count: int,
        song_index: int,
        insertion_visit: int,
        weight: float = 1,
    ) -> None:
        """Insert a random sample of up to `max_count` of the `candidates` that are not stored.

        Each gets the initial `weight`, and is recorded as inserted for song `song_index` during
        training visit number `insertion_visit`. Codes of lowest weight are evicted if necessary.
        """
        entries = np.empty(candidates.code_count, np.int64)
        find_entries(entries, self.table.store, candidates.history_hashes, candidates.tokens)
        absent_indices = np.flatnonzero(entries == NONE)
        sample = self._rng.permutation(absent_indices)[: min(max_count, self.capacity)]
        self.insert_codes(candidates.select_codes(sample), weight, song_index, insertion_visit)

    def insert_prefix_codes(self, song: Array, max_length: int, song_index: int) -> None:
        """Store each prefix of `song`, up to `max_length` tokens, as a code.

        `find_stored_prefixes` can then recover the start of the song from its first token.
        """
        orders = np.arange(MIN_ORDER, min(max_length, len(song), self.table.max_order) + 1)
        codes = MicrocodeBatch(
            history_hashes=np.array(
                [hash_history(song[: order - 1]) for order in orders], np.int64
            ),
            tokens=song[orders - 1],
            counts=np.ones_like(orders),
            orders=orders,
        )
        self.insert_random_codes(codes, codes.code_count, song_index, -self.visit_count)

    def insert_corrections(self, codes: MicrocodeBatch, margins: Array, song_index: int) -> Array:
        """Insert `codes` with weights that make their votes equal `margins`; return their entries.

        A code that is its history's only successor votes weight * count / (count + 1).
        """
        weights = margins * (codes.counts + 1) / codes.counts
        return self.insert_codes(codes, weights, song_index, self.visit_count)

    def correct_errors(
        self, songs: Mapping[int, Array], other_songs: Iterable[Array] = (), force: bool = False
    ) -> None:
        """Insert the codes that would correct the mispredicted tokens of `songs`.

        Args:
            songs: Tokens by song index. One song may replace a quarter of the capacity, with its
                most frequent codes first.
            other_songs: The new codes are long enough to distinguish `songs` from each other, and
                from these.
            force: Whether to correct an error even if that makes another song wrong.
        """
        all_tokens = np.concatenate([*songs.values(), *other_songs])
        (song_store, orders), _ = count_pruned_ngrams(
            all_tokens, self.table.store, MIN_ORDER, self.table.max_order
        )
        max_code_count = max(self.capacity // 4, 1)
        for song_index, song in songs.items():
            margins = np.zeros(get_entry_count(song_store))
            propose_corrections(margins, self.votes, self.table, song, song_store, force)
            entries = np.flatnonzero(margins)
            by_descending_count = np.argsort(-song_store.entries["count"][entries], kind="stable")
            entries = entries[by_descending_count[:max_code_count]]
            codes = MicrocodeBatch.from_entries(song_store, orders, entries)
            self.insert_corrections(codes, margins[entries], song_index)

    def begin_visit(self, song: Array, song_count: int) -> None:
        """Start a visit (one training pass over one song), in an epoch of `song_count` songs.

        The occurrences in `song` are added to the counts of the codes that were inserted since its
        previous visit.
        """
        self.visit_count += 1
        count_recent_codes(self.table, song, self.visit_count - song_count)

    def predict(self, tokens: Array) -> Array:
        """Return each token's prediction from the tokens before it; `NONE` if no code matches."""
        predictions = np.empty(len(tokens), np.int64)
        predict_tokens(predictions, self.votes, self.table, tokens)
        return predictions

    def compute_hit_ratio(self, songs: Sequence[Array], start_indices: Sequence[int]) -> float:
        """Return the fraction of correct predictions, counting each song from its start index.

        Each token is predicted from the true tokens before it. Where no code matches, the
        prediction is the most frequent stored successor.
        """
        fallback_token = self._find_most_frequent_token()
        hits = []
        for song, start in zip(songs, start_indices, strict=True):
            predictions = self.predict(song)
            predictions[predictions == NONE] = fallback_token
            hits.append(predictions[start:] == song[start:])
        return float(np.concatenate(hits).mean())

    def decode_continuations(
        self, prompts: Iterable[Array], max_length: int, end_token: int = NONE
    ) -> Iterator[Array]:
        """Yield each prompt, continued with the ensemble's predictions to `max_length` tokens.

        A continuation stops early, before the first `end_token` that is predicted.
        """
        fallback_token = self._find_most_frequent_token()
        for prompt in prompts:
            tokens = np.zeros(max(max_length, len(prompt)), np.int64)
            tokens[: len(prompt)] = prompt
            length = decode_greedily(
                tokens, len(prompt), self.votes, self.table, fallback_token, end_token
            )
            yield tokens[:length].copy()

    def find_stored_prefixes(self, first_token: int) -> list[Array]:
        """Return the maximal sequences from `first_token` whose prefixes are all stored codes."""
        tokens, offsets = find_stored_prefixes(self.table.store, first_token, self.table.max_order)
        return np.split(tokens, offsets[1:-1])

    def find_longest_matches(self, sequences: Iterable[Array], song_count: int) -> list[Array]:
        """Return, for each song, the tokens of its longest code that occurs in any of `sequences`.

        A song with no such code gets an empty array.
        """
        matches = [np.empty(0, np.int64)] * song_count
        match_ends = np.zeros(song_count, np.int64)
        match_lengths = np.zeros(song_count, np.int64)
        for tokens in sequences:
            previous_lengths = match_lengths.copy()
            update_longest_matches(match_ends, match_lengths, self.table, tokens)
            for song_index in np.flatnonzero(match_lengths > previous_lengths):
                end = match_ends[song_index]
                matches[song_index] = tokens[end - match_lengths[song_index] : end]
        return matches

    def _find_most_frequent_token(self) -> int:
        """Return the successor with the highest total count: PPM-C's order 0 over stored codes."""
        entries = self.table.store.entries
        used_entries = self.get_used_entries()
        tokens = entries["token"][used_entries]
        counts = entries["count"][used_entries]
        return int(np.bincount(tokens, weights=counts, minlength=1).argmax())
