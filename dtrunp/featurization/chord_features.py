"""The chord network's inputs: the recent harmony, and evidence for each chord that could recur.

Chords are `ChordSequence` codes. An earlier chord's *match length* is the number of chords before
it that equal the chords before the one being predicted. The *match successor* is the latest of the
chords with the longest match, and so the natural prediction if the piece is repeating itself.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper, jit_kernel
from ..tokenization.chords import CHORD_SHAPE_BIT_COUNT, CHORD_SHAPE_COUNT
from .blocks import (
    CHORD_CANDIDATE_FEATURES,
    CHORD_DECAY_FACTORS,
    CHORD_HISTORY_LENGTHS,
    CHORD_INVARIANT_INPUTS,
    CHORD_MATCH_LENGTHS,
    CHORD_MATCH_STATISTIC_COUNT,
    CHORD_PROFILE_INPUTS,
    CHORD_PROFILE_SIZE,
    CHORD_RECENCY_DISTANCES,
    RECENT_CHORD_COUNT,
)

MAX_HISTORY_CHORDS = 128
MAX_CANDIDATE_CHORDS = 32
PROFILE_ROW_COUNT = CHORD_PROFILE_INPUTS.column_count // 12
INVARIANT_FEATURE_COUNT = CHORD_INVARIANT_INPUTS.column_count
CANDIDATE_FEATURE_COUNT = CHORD_CANDIDATE_FEATURES.column_count
_NO_CHORD = -1

_RECENT_PROFILE = CHORD_PROFILE_INPUTS.get_offset("profile.recent_chords") // CHORD_PROFILE_SIZE
_DECAYED_PROFILE = CHORD_PROFILE_INPUTS.get_offset("profile.decayed_averages") // CHORD_PROFILE_SIZE
_FIRST_PROFILE = CHORD_PROFILE_INPUTS.get_offset("profile.first_chord") // CHORD_PROFILE_SIZE
_MATCH_PROFILE = CHORD_PROFILE_INPUTS.get_offset("profile.match_successor") // CHORD_PROFILE_SIZE

_CONSTANT_INPUT = CHORD_INVARIANT_INPUTS.get_offset("constant")
_HISTORY_LENGTH_INPUT = CHORD_INVARIANT_INPUTS.get_offset("history_length")
_MATCH_LENGTH_INPUT = CHORD_INVARIANT_INPUTS.get_offset("match_length")
_PREVIOUS_SHAPE_INPUT = CHORD_INVARIANT_INPUTS.get_offset("previous_shape")
_MEAN_SHAPE_INPUT = CHORD_INVARIANT_INPUTS.get_offset("mean_shape")

_CONSTANT_FEATURE = CHORD_CANDIDATE_FEATURES.get_offset("constant")
_LOG_COUNT_FEATURE = CHORD_CANDIDATE_FEATURES.get_offset("log_count")
_SUCCESSOR_FEATURE = CHORD_CANDIDATE_FEATURES.get_offset("is_match_successor")
_RECENCY_FEATURE = CHORD_CANDIDATE_FEATURES.get_offset("recency")
_MATCH_FEATURE = CHORD_CANDIDATE_FEATURES.get_offset("match_statistics")


class ChordFeatures(NamedTuple):
    """The chord network's inputs for N predictions.

    Attributes:
        profiles: (N, `PROFILE_ROW_COUNT`, 12) weights by pitch class. Each profile is two rows: one
            for all of a chord's pitch classes, and one for its bass.
        invariant_features: (N, `INVARIANT_FEATURE_COUNT`) features that transposition leaves alone.
        candidate_codes: (N, `MAX_CANDIDATE_CHORDS`) the distinct earlier chords, latest first,
            padded with -1.
        candidate_features: (N, `MAX_CANDIDATE_CHORDS`, `CANDIDATE_FEATURE_COUNT`) how recently,
            how often and after what each candidate has occurred.
    """

    profiles: Array
    invariant_features: Array
    candidate_codes: Array
    candidate_features: Array


@jit_helper(inline=True)
def _add_to_profile(profiles: Array, profile: int, code: int, weight: float) -> None:
    """Add `weight` to a profile's entries for a chord's bass and for each of its pitch classes.

    `profiles` is (rows, 12). Profile number `profile` is two rows: all pitch classes, then the
    bass. `code` packs the bass pitch class with a bit mask of the intervals above it.
    """
    bass = code // CHORD_SHAPE_COUNT
    interval_mask = ((code % CHORD_SHAPE_COUNT) << 1) | 1  # bit 0 is the bass itself
    profiles[2 * profile + 1, bass] += weight
    for interval in range(12):
        profiles[2 * profile, (bass + interval) % 12] += weight * ((interval_mask >> interval) & 1)


@jit_helper(inline=True)
def _accumulate_harmony(
    profiles: Array, invariants: Array, code: int, distance: int, history_length: int
) -> None:
    """Add the chord from `distance` chords ago to the profiles and to the shape features.

    `profiles` and `invariants` are one row of `ChordFeatures`, updated in place. The *shape* of the
    chord `code` is its bit mask of intervals above the bass. `history_length` is the number of
    chords over which shapes are averaged.
    """
    if distance <= RECENT_CHORD_COUNT:
        _add_to_profile(profiles, _RECENT_PROFILE + distance - 1, code, 1.0)
    for index, decay in enumerate(CHORD_DECAY_FACTORS):
        weight = 2 * (1 - decay) * decay ** (distance - 1)
        _add_to_profile(profiles, _DECAYED_PROFILE + index, code, weight)
    shape = code % CHORD_SHAPE_COUNT
    for interval in range(CHORD_SHAPE_BIT_COUNT):
        bit = (shape >> interval) & 1
        if distance == 1:
            invariants[_PREVIOUS_SHAPE_INPUT + interval] = bit
        invariants[_MEAN_SHAPE_INPUT + interval] += bit / history_length


@jit_helper(inline=True)
def _count_occurrence(candidate: Array, distance: int, match_length: int) -> None:
    """Add one occurrence of a chord to `candidate`, its feature row, which holds raw counts.

    The occurrence is `distance` chords ago, and the `match_length` chords before it equal those
    before the predicted chord. Occurrences must be counted latest first, since the first one sets
    the recency.
    """
    if candidate[_CONSTANT_FEATURE] == 0:
        candidate[_CONSTANT_FEATURE] = 1
        for index, max_distance in enumerate(CHORD_RECENCY_DISTANCES):
            candidate[_RECENCY_FEATURE + index] = distance <= max_distance
    candidate[_LOG_COUNT_FEATURE] += 1
    for index, min_length in enumerate(CHORD_MATCH_LENGTHS):
        if match_length >= min_length:
            candidate[_MATCH_FEATURE + CHORD_MATCH_STATISTIC_COUNT * index] += 1


@jit_helper(inline=True)
def _finalize_candidates(features: Array, codes: Array, count: int, match_successor: int) -> None:
    """Convert the candidate chords' raw counts to their final features, in place.

    For each minimum match length, the number of occurrences whose preceding chords match the
    current context that far becomes three features: its log1p, its smoothed fraction of the total
    over all candidates, and whether it is positive. Then each candidate's occurrence count becomes
    its logarithm, and the match successor is flagged.

    Args:
        features: (candidates, features) as `_count_occurrence` accumulated them.
        codes: (candidates,) each candidate's chord code.
        count: The number of candidates in use; later rows are padding.
        match_successor: The code of the chord that followed the longest match, or `_NO_CHORD`.
    """
    for index in range(len(CHORD_MATCH_LENGTHS)):
        column = _MATCH_FEATURE + CHORD_MATCH_STATISTIC_COUNT * index
        total_matches = 0.0
        for candidate in range(count):
            total_matches += features[candidate, column]
        for candidate in range(count):
            match_count = features[candidate, column]
            features[candidate, column] = np.log1p(match_count)
            features[candidate, column + 1] = match_count / (total_matches + 0.5)
            features[candidate, column + 2] = match_count > 0
    for candidate in range(count):
        features[candidate, _LOG_COUNT_FEATURE] = np.log(features[candidate, _LOG_COUNT_FEATURE])
        features[candidate, _SUCCESSOR_FEATURE] = codes[candidate] == match_successor


@jit_kernel(refcount=False)
def _write_chord_features(
    features: ChordFeatures, codes: Array, context_starts: Array, positions: Array
) -> None:
    """Fill row i of `features` for predicting the chord at index `positions[i]` of `codes`.

    It scans the earlier chord codes, latest first, back to index `context_starts[i]` or for at most
    `MAX_HISTORY_CHORDS`. Each distinct chord becomes a candidate. A chord's *match length* is how
    many chords before it equal those before the predicted one. `features` must be zeroed, with
    `candidate_codes` set to `_NO_CHORD`.
    """
    for row, position in enumerate(positions):
        profiles = features.profiles[row]
        invariants = features.invariant_features[row]
        candidate_codes = features.candidate_codes[row]
        candidate_features = features.candidate_features[row]
        history_start = max(context_starts[row], position - MAX_HISTORY_CHORDS)
        history_length = position - history_start
        candidate_count = 0
        longest_match = 0
        match_successor = _NO_CHORD
        for earlier in range(position - 1, history_start - 1, -1):
            code = codes[earlier]
            distance = position - earlier
            _accumulate_harmony(profiles, invariants, code, distance, history_length)

            match_length = 0
            while match_length < min(earlier - history_start, CHORD_MATCH_LENGTHS[-1]):
                if codes[earlier - match_length - 1] != codes[position - match_length - 1]:
                    break
                match_length += 1
            if match_length > longest_match:
                longest_match = match_length
                match_successor = code

            candidate = 0
            while candidate < candidate_count and candidate_codes[candidate] != code:
                candidate += 1
            if candidate < MAX_CANDIDATE_CHORDS:
                candidate_codes[candidate] = code
                candidate_count = max(candidate_count, candidate + 1)
                _count_occurrence(candidate_features[candidate], distance, match_length)
        _finalize_candidates(candidate_features, candidate_codes, candidate_count, match_successor)

        invariants[_CONSTANT_INPUT] = 1
        for index, min_length in enumerate(CHORD_HISTORY_LENGTHS):
            invariants[_HISTORY_LENGTH_INPUT + index] = history_length >= min_length
        for index, min_length in enumerate(CHORD_MATCH_LENGTHS):
            invariants[_MATCH_LENGTH_INPUT + index] = longest_match >= min_length
        if history_length > 0:
            _add_to_profile(profiles, _FIRST_PROFILE, codes[context_starts[row]], 1.0)
        if match_successor != _NO_CHORD:
            _add_to_profile(profiles, _MATCH_PROFILE, match_successor, 1.0)


def compute_chord_features(codes: Array, context_starts: Array, positions: Array) -> ChordFeatures:
    """Return the features for predicting the chord at each of `positions` in `codes`.

    Row i depends only on `codes[context_starts[i] : positions[i]]`: on its first chord, and on its
    last `MAX_HISTORY_CHORDS`.
    """
    row_count = len(positions)
    candidate_shape = row_count, MAX_CANDIDATE_CHORDS
    features = ChordFeatures(
        profiles=np.zeros((row_count, PROFILE_ROW_COUNT, 12), np.float32),
        invariant_features=np.zeros((row_count, INVARIANT_FEATURE_COUNT), np.float32),
        candidate_codes=np.full(candidate_shape, _NO_CHORD),
        candidate_features=np.zeros((*candidate_shape, CANDIDATE_FEATURE_COUNT), np.float32),
    )
    _write_chord_features(features, codes, context_starts, positions)
    return features
