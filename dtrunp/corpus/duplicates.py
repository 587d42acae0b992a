"""Detecting pieces that are the same melody, in any key.

A model that is scored on a duplicate of a training piece looks better than it is, so duplicates
are kept in one fold. Pieces are compared by their n-grams of pitch intervals.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ..music.score import Score

_NGRAM_LENGTH = 8  # intervals
_MIN_NOTE_COUNT = 12  # a shorter piece matches only as a whole
_MIN_DISTINCTIVE_NGRAM_COUNT = 12
_INTERVAL_DTYPE = np.dtype(np.int16)


def _extract_interval_ngrams(score: Score) -> set[bytes]:
    """Return the distinct n-grams of the score's pitch intervals, as bytes.

    A score of fewer than `_MIN_NOTE_COUNT` notes gives one key with all its intervals instead.
    """
    intervals = np.diff(score.pitch).astype(_INTERVAL_DTYPE).tobytes()
    if len(score) < _MIN_NOTE_COUNT:
        return {b"whole piece" + intervals}
    ngram_bytes = _NGRAM_LENGTH * _INTERVAL_DTYPE.itemsize
    offsets = range(0, len(intervals) - ngram_bytes + 1, _INTERVAL_DTYPE.itemsize)
    return {intervals[offset : offset + ngram_bytes] for offset in offsets}


def is_distinctive(score: Score) -> bool:
    """Return whether a part is varied enough to identify a piece. A drone or ostinato is not."""
    return len(_extract_interval_ngrams(score)) >= _MIN_DISTINCTIVE_NGRAM_COUNT


def compute_content_sort_key(score: Score) -> bytes:
    """Return a sort key that makes results independent of file names and their order."""
    return np.concatenate([score.pitch, score.onset, score.duration]).tobytes()


class DuplicateIndex:
    """An inverted index from interval n-grams to scores, which are identified by their indices.

    Two scores are duplicates if they share over half of the n-grams of the one that has fewer.
    """

    def __init__(self, scores: Sequence[Score]) -> None:
        self._scores = scores
        self._ngram_counts: list[int] = []
        self._indices_by_ngram: dict[bytes, list[int]] = defaultdict(list)
        for index, score in enumerate(scores):
            ngrams = _extract_interval_ngrams(score)
            self._ngram_counts.append(len(ngrams))
            for ngram in ngrams:
                self._indices_by_ngram[ngram].append(index)

    def find_duplicates(self, score: Score) -> tuple[int, ...]:
        """Return the sorted indices of the duplicates of `score`, including itself if indexed."""
        ngrams = _extract_interval_ngrams(score)
        shared_counts = Counter(
            index for ngram in ngrams for index in self._indices_by_ngram.get(ngram, ())
        )
        duplicate_indices = [
            index
            for index, shared_count in shared_counts.items()
            if 2 * shared_count > min(len(ngrams), self._ngram_counts[index])
        ]
        return tuple(sorted(duplicate_indices))

    def group_duplicates(self) -> list[list[int]]:
        """Return the connected components of the duplicate relation, as lists of score indices.

        They are sorted by their notes, so their order does not depend on that of the scores.
        """
        content_order = sorted(
            range(len(self._scores)),
            key=lambda index: compute_content_sort_key(self._scores[index]),
        )
        groups = []
        grouped_indices = set()
        for first_index in content_order:
            if first_index in grouped_indices:
                continue
            group = [first_index]
            grouped_indices.add(first_index)
            for member in group:  # a breadth-first search: the list grows during the loop
                for index in self.find_duplicates(self._scores[member]):
                    if index not in grouped_indices:
                        grouped_indices.add(index)
                        group.append(index)
            groups.append(group)
        return groups

    def assign_folds(self, fold_count: int, seed: int) -> list[list[int]]:
        """Return up to `fold_count` random folds of similar size, with duplicates together.

        Each fold is a list of score indices. Empty folds are omitted.
        """
        groups = self.group_duplicates()
        folds: list[list[int]] = [[] for _ in range(fold_count)]
        for group_index in np.random.default_rng(seed).permutation(len(groups)):
            smallest_fold = min(folds, key=len)
            smallest_fold.extend(groups[group_index])
        return [fold for fold in folds if fold]
