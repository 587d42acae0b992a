"""PPM's compiled loops: counting tokens, choosing the highest order, and predicting events.

Counts are in two stores, which are summed as they are read: the *corpus store*, and the *local
store* of the sequence that is being predicted. Scoring one sequence therefore has no effect on the
next. A store's *depth* is the length of the longest history that it counts.

An event has several *candidates*, such as pitches, and a viewpoint maps each to a token, such as
a contour. Candidates with the same token form a *class*. PPM predicts the class, and its members
divide that probability equally.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper, jit_kernel
from .ppm_smoothing import interpolate_order
from .store import (
    EMPTY_HISTORY_HASH,
    NONE,
    Store,
    add_count,
    extend_hash,
    find_entry,
    find_row,
    get_first_entry,
)

MAX_DEPTH = 1024
END_TOKEN = -1  # follows the last token of a sequence; no viewpoint produces it

# IDyOM does not normalise a distribution whose sum is between this and 1.
IDYOM_NORMALISATION_THRESHOLD = 0.999

# Bit flags: the search for a deterministic context reached the depth of that store.
CORPUS_STORE_TOO_SHALLOW = 1
LOCAL_STORE_TOO_SHALLOW = 2

# Under update exclusion a history has a second row of counts, at its hash XOR this.
_UPDATE_EXCLUSION_SALT = 0x5851F42D4C957F2D

# A bucket of the hash table from token to class. It is occupied only if its stamp is that of the
# current event, so the table is never cleared.
_BUCKET_DTYPE = np.dtype([("stamp", "i8"), ("token", "i8"), ("class_index", "i8")])


class ScoredSequence(NamedTuple):
    """The sequence that `predict_events` scores.

    Attributes:
        tokens: The whole sequence.
        depths: For each token, the longest history after which the local store counts it.
        start: The position of the first event to predict.
    """

    tokens: Array
    depths: Array
    start: int


class KernelSettings(NamedTuple):
    """The settings of `predict_events`. `ppm.Smoothing` explains the last five.

    Attributes:
        corpus_depth: The depth of the corpus store.
        local_depth: The upper bound of `ScoredSequence.depths`.
        is_adaptive: Whether each event is counted into the local store after it is predicted.
        max_order: The order bound, or `NONE` for unbounded order (PPM*).
        as_idyom: Whether to reproduce IDyOM's choice of contexts and its normalisation.
        escape_method: An index into `ESCAPE_METHODS`.
        exclusion: Whether to apply exclusion.
        update_exclusion: Whether to apply update exclusion.
    """

    corpus_depth: int
    local_depth: int
    is_adaptive: bool
    max_order: int
    as_idyom: bool
    escape_method: int
    exclusion: bool
    update_exclusion: bool


@jit_helper
def _hash_contexts(context_hashes: Array, tokens: Array, position: int, depth: int) -> int:
    """Set `context_hashes[k]` to the hash of the k tokens before `position`, for k up to `depth`.

    Returns the highest k, which is lower than `depth` near the start of the sequence.
    """
    highest_order = min(depth, position)
    context_hashes[0] = EMPTY_HISTORY_HASH
    for order in range(1, highest_order + 1):
        context_hashes[order] = extend_hash(context_hashes[order - 1], tokens[position - order])
    return highest_order


@jit_helper
def _count_token(
    store: Store,
    other_store: Store,
    context_hashes: Array,
    highest_order: int,
    token: int,
    update_exclusion: bool,
) -> None:
    """Count `token` into `store` after each context, from `highest_order` down to order 0.

    With `update_exclusion` it is also counted in each context's second row, but only down to the
    first context that it had already followed, in `store` or in `other_store`.

    `context_hashes[k]` is the hash of the k tokens before `token`. The second row holds the counts
    that update exclusion uses, under a salted hash of the context.
    """
    needs_second_count = update_exclusion
    for order in range(highest_order, -1, -1):
        context_hash = context_hashes[order]
        entry = add_count(store, context_hash, token, 1)
        if needs_second_count and entry != NONE:
            add_count(store, context_hash ^ _UPDATE_EXCLUSION_SALT, token, 1)
            other_entry = find_entry(other_store, find_row(other_store, context_hash), token)
            needs_second_count = other_entry == NONE and store.entries[entry]["count"] == 1


@jit_kernel
def count_tokens(
    store: Store, other_store: Store, tokens: Array, depths: Array, update_exclusion: bool
) -> None:
    """Count the first `len(depths)` tokens into `store`, each after contexts up to its depth.

    `other_store` is only read, to tell whether a token is new to a context for update exclusion.
    """
    context_hashes = np.empty(MAX_DEPTH + 1, np.int64)
    for position, depth in enumerate(depths):
        highest_order = _hash_contexts(context_hashes, tokens, position, depth)
        token = tokens[position]
        _count_token(store, other_store, context_hashes, highest_order, token, update_exclusion)


@jit_kernel
def count_sequence_end(store: Store, tokens: Array, depth: int) -> None:
    """Count `END_TOKEN` after each suffix of `tokens`, up to `depth` long, that `store` has."""
    context_hashes = np.empty(MAX_DEPTH + 1, np.int64)
    highest_order = _hash_contexts(context_hashes, tokens, len(tokens), depth)
    for context_hash in context_hashes[: highest_order + 1]:
        if find_row(store, context_hash) != NONE:
            add_count(store, context_hash, END_TOKEN, 1)


@jit_helper(inline=True)
def _find_bucket(buckets: Array, token: int, stamp: int) -> int:
    """Return the index of the bucket that holds `token`, or of the free one where it belongs.

    The table uses linear probing, and its length is a power of two.

    A bucket is occupied only if it has the current event's `stamp`; others are stale.
    """
    mask = len(buckets) - 1
    index = extend_hash(0, token) & mask
    while buckets[index]["stamp"] == stamp and buckets[index]["token"] != token:
        index = (index + 1) & mask
    return index


@jit_helper(inline=True)
def _group_candidates(
    candidate_classes: Array,
    class_sizes: Array,
    buckets: Array,
    stamp: int,
    candidate_tokens: Array,
    is_allowed: Array,
) -> int:
    """Group one event's allowed candidates by token, and return the number of classes.

    Writes each allowed candidate's class to `candidate_classes`, each class's number of members to
    `class_sizes`, and each token's class to the hash table `buckets`, under a new `stamp`.
    """
    class_count = 0
    for candidate in range(len(candidate_tokens)):
        if is_allowed[candidate]:
            token = candidate_tokens[candidate]
            bucket = buckets[_find_bucket(buckets, token, stamp)]
            if bucket["stamp"] != stamp:
                bucket["stamp"] = stamp
                bucket["token"] = token
                bucket["class_index"] = class_count
                class_sizes[class_count] = 0
                class_count += 1
            candidate_classes[candidate] = bucket["class_index"]
            class_sizes[bucket["class_index"]] += 1
    return class_count


@jit_helper
def _gather_counts(
    counts: Array, stores: tuple[Store, Store], context_hash: int, buckets: Array, stamp: int
) -> tuple[int, bool]:
    """Set `counts`, by class, to a context's successor counts in the corpus and local `stores`.

    Successors that are not in the hash table `buckets` under `stamp` are no candidates, and are
    ignored. Returns the number of classes with a count, and whether the corpus has the context.

    A class is a group of the event's candidates that have the same token.
    """
    counts[:] = 0
    distinct_count = 0
    is_in_corpus = False
    for store_index, store in enumerate(stores):
        entry = get_first_entry(store, find_row(store, context_hash))
        if store_index == 0:
            is_in_corpus = entry != NONE
        while entry != NONE:
            successor = store.entries[entry]
            bucket = buckets[_find_bucket(buckets, successor["token"], stamp)]
            if bucket["stamp"] == stamp:
                if counts[bucket["class_index"]] == 0:
                    distinct_count += 1
                counts[bucket["class_index"]] += successor["count"]
            entry = successor["next_entry"]
    return distinct_count, is_in_corpus


@jit_helper
def _count_branches(stores: tuple[Store, Store], context_hash: int) -> int:
    """Return 0, 1 or 2 for a context with no, one or several distinct successors in `stores`.

    As in IDyOM's suffix tree, `END_TOKEN` and other tokens that are no candidates count too.
    """
    branch_count = 0
    previous_token = 0
    for store in stores:
        row = find_row(store, context_hash)
        if row != NONE:
            token = store.entries[get_first_entry(store, row)]["token"]
            if branch_count > 0 and token == previous_token:
                branch_count -= 1  # both stores have this successor
            branch_count += store.rows[row]["distinct_count"]
            previous_token = token
    return min(branch_count, 2)


@jit_helper(inline=True)
def _select_top_order(
    counts: Array,
    stores: tuple[Store, Store],
    context_hashes: Array,
    buckets: Array,
    stamp: int,
    position: int,
    settings: KernelSettings,
) -> tuple[int, bool, int]:
    """Choose the order from which interpolation starts, for the event at `position`.

    With an order bound, that is the longest context within the bound that has occurred. Without
    one (PPM*), it is the shortest deterministic context, which has exactly one distinct successor;
    if there is none, it is the longest that has occurred. `context_hashes` has the contexts to try,
    by order. `counts` is scratch space, and `buckets` and `stamp` identify the candidates.

    Returns:
        The order, or -1 if no context has occurred; whether a longer context has occurred too; and
        the `*_TOO_SHALLOW` flags of the stores whose depth the search reached.
    """
    is_bounded = settings.max_order != NONE
    top_order = -1
    is_selected = False
    depth_flags = 0
    for order in range(len(context_hashes)):
        context_hash = context_hashes[order]
        distinct_count, is_in_corpus = _gather_counts(counts, stores, context_hash, buckets, stamp)
        if settings.as_idyom:
            distinct_count = _count_branches(stores, context_hash)
        if is_selected or distinct_count == 0:
            return top_order, distinct_count > 0, depth_flags
        top_order = order
        if is_bounded:
            is_selected = order == settings.max_order
            continue
        # IDyOM never treats the empty context as deterministic.
        is_selected = distinct_count == 1 and (order > 0 or not settings.as_idyom)
        if order < position:
            if order == settings.corpus_depth and is_in_corpus:
                depth_flags |= CORPUS_STORE_TOO_SHALLOW
            if order == settings.local_depth and settings.is_adaptive:
                depth_flags |= LOCAL_STORE_TOO_SHALLOW
    return top_order, False, depth_flags


@jit_helper(inline=True)
def _compute_normalisation(
    probabilities: Array, is_predicted: Array, remaining_mass: float, as_idyom: bool
) -> tuple[float, float]:
    """Return what order -1 adds to each class's probability, and the total to divide by.

    `probabilities` and `is_predicted` are by class, and `remaining_mass` has escaped from order 0.

    Order -1 is the uniform base distribution, and a class is a group of candidates with the same
    token. With `as_idyom`, a total just under 1 is returned as 1.
    """
    assigned_mass = 0.0
    unpredicted_count = 0
    for class_index in range(len(probabilities)):
        assigned_mass += probabilities[class_index]
        if not is_predicted[class_index]:
            unpredicted_count += 1
    base_probability = remaining_mass / (unpredicted_count + 1)
    total_mass = assigned_mass + len(probabilities) * base_probability
    if as_idyom and IDYOM_NORMALISATION_THRESHOLD < total_mass < 1:
        total_mass = 1.0
    return base_probability, total_mass


@jit_kernel
def predict_events(
    distributions: Array,
    order_counts: Array,
    stores: tuple[Store, Store],
    sequence: ScoredSequence,
    candidate_tokens: Array,
    is_allowed: Array,
    settings: KernelSettings,
) -> int:
    """Predict consecutive events from `sequence.start`; if adaptive, count each one afterwards.

    Args:
        distributions: (events, candidates) Output: the probability of each candidate.
        order_counts: (events,) Output: the number of orders that were interpolated.
        stores: The corpus store and the local store.
        sequence: The tokens that actually occur.
        candidate_tokens: (events, candidates) The token that each candidate would produce.
        is_allowed: (events, candidates) Candidates that are not allowed get probability 0.
        settings: The smoothing and the stores' depths.

    Returns:
        The `*_TOO_SHALLOW` flags. If any is set, a deeper store could change the distributions.
    """
    corpus_store, local_store = stores
    candidate_count = candidate_tokens.shape[1]
    context_hashes = np.empty(MAX_DEPTH + 1, np.int64)
    buckets = np.zeros(4 << int(np.log2(candidate_count)), _BUCKET_DTYPE)  # under half full
    candidate_classes = np.empty(candidate_count, np.int64)
    class_sizes = np.empty(candidate_count)
    count_buffer = np.empty(candidate_count)
    probability_buffer = np.empty(candidate_count)
    is_predicted_buffer = np.empty(candidate_count, np.bool_)

    all_depth_flags = 0
    for event in range(len(distributions)):
        position = sequence.start + event
        stamp = position + 1
        class_count = _group_candidates(
            candidate_classes,
            class_sizes,
            buckets,
            stamp,
            candidate_tokens[event],
            is_allowed[event],
        )
        counts = count_buffer[:class_count]
        probabilities = probability_buffer[:class_count]
        is_predicted = is_predicted_buffer[:class_count]
        for class_index in range(class_count):
            probabilities[class_index] = 0
            is_predicted[class_index] = False

        local_depth = sequence.depths[position]
        depth = max(local_depth, settings.corpus_depth)
        highest_order = _hash_contexts(context_hashes, sequence.tokens, position, depth)
        top_order, has_longer_context, depth_flags = _select_top_order(
            counts, stores, context_hashes[: highest_order + 1], buckets, stamp, position, settings
        )
        all_depth_flags |= depth_flags
        order_counts[event] = top_order + 1

        remaining_mass = 1.0
        for order in range(top_order, -1, -1):
            context_hash = context_hashes[order]
            # Update exclusion leaves part of a context's counts to the longer contexts. If those
            # are skipped, the top order needs its full counts.
            if settings.update_exclusion and not (order == top_order and has_longer_context):
                context_hash ^= _UPDATE_EXCLUSION_SALT
            _gather_counts(counts, stores, context_hash, buckets, stamp)
            remaining_mass = interpolate_order(
                probabilities,
                is_predicted,
                counts,
                remaining_mass,
                settings.escape_method,
                settings.exclusion,
            )

        base_probability, total_mass = _compute_normalisation(
            probabilities, is_predicted, remaining_mass, settings.as_idyom
        )
        for candidate in range(candidate_count):
            if is_allowed[event, candidate]:
                class_index = candidate_classes[candidate]
                class_mass = probabilities[class_index] + base_probability
                distributions[event, candidate] = class_mass / (
                    total_mass * class_sizes[class_index]
                )
            else:
                distributions[event, candidate] = 0

        if settings.is_adaptive:
            token = sequence.tokens[position]
            _count_token(
                local_store,
                corpus_store,
                context_hashes,
                local_depth,
                token,
                settings.update_exclusion,
            )
    return all_depth_flags
