"""The short-term model: what has followed each context so far in the current piece.

Tokens come in *steps*, each closed by the stop token. A *viewpoint* describes the steps in one way:
exactly, by interval, by rhythm and so on. A *context* is a viewpoint and an order k. For each
context, the store counts which token followed the history (last k steps, current step so far). A
step is counted only once its stop token is observed, so no step is ever predicted from itself.

The model has one *slot* for each position that is being decoded. Its interface is `start_slot`,
`collect_votes`, `observe_token` and `fork_slot`; `models/vote_mixer.py` turns votes into logits.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.typed import List

from ..arrays import Array, Record
from ..kernels.jit.decorators import cache_numba_type, jit_helper, jit_kernel
from ..kernels.jit.references import pass_by_reference
from ..tokenization.grammar import Grammar, is_pitch_token
from ..tokenization.tokenizer import MAX_STEP_TOKENS
from .store import (
    EMPTY_HISTORY_HASH,
    NONE,
    Store,
    add_count,
    create_store,
    extend_hash,
    find_entry_and_predecessor,
    find_row,
    get_entry_count,
    get_first_entry,
    resize_store,
    undo_count,
)

_EXACT_VIEWPOINT = 0  # every token as it is
_INTERVAL_VIEWPOINT = 1  # each pitch relative to the previous one
_PITCH_VIEWPOINT = 2  # histories have only the pitches
_RHYTHM_VIEWPOINT = 3  # everything but the pitches
_TOP_NOTE_VIEWPOINT = 4  # each earlier step is reduced to its last pitch
_BASS_NOTE_VIEWPOINT = 5  # each earlier step is reduced to its first pitch
VIEWPOINT_COUNT = 6

CONTEXT_ORDERS = (0, 1, 2, 4, 8, 16, 32)  # in steps
_ORDER_COUNT = len(CONTEXT_ORDERS)
_MAX_ORDER = CONTEXT_ORDERS[-1]
CONTEXT_COUNT = VIEWPOINT_COUNT * _ORDER_COUNT  # index: viewpoint * _ORDER_COUNT + order's index

MAX_ENTRY_COUNT = 4_000_000  # for one piece; beyond it, only existing entries are counted
_INITIAL_ENTRY_COUNT = 1 << 13
_STORE_GROWTH_FACTOR = 3
_MAX_VOTE_COUNT = 64 * CONTEXT_COUNT
_ACCURACY_UPDATE_RATE = 0.1  # of an exponential moving average, for each token

# Successors that stand for a pitch token. Both are far above any token id.
_ANY_PITCH = 1 << 20  # in the rhythm viewpoint
_INTERVAL_OFFSET = 1 << 22  # in the interval viewpoint, added to the transposed token id

MODE_OFF = 0  # the slot ignores tokens, and has no votes
MODE_READ_ONLY = 1  # it follows the context, but counts nothing
MODE_COUNTING = 2  # it counts every step
MODE_TENTATIVE = 3  # it counts one step, which `undo_tentative_counts` reverts

_SLOT_DTYPE = np.dtype(
    [
        ("mode", "i8"),
        ("store_index", "i8"),
        # Hashes of the last steps that had notes, the latest first.
        ("past_step_hashes", "i8", (VIEWPOINT_COUNT, _MAX_ORDER)),
        ("context_hashes", "i8", CONTEXT_COUNT),  # of the last k of those steps
        ("step_hashes", "i8", VIEWPOINT_COUNT),  # of the current step so far
        ("last_pitch", "i8"),  # a pitch index, from which intervals are measured
        ("last_pitch_before_step", "i8"),
        ("silent_step_count", "i8"),  # since the last step that had notes
        ("accuracy_before_step", "f8", VIEWPOINT_COUNT),
        ("running_accuracy", "f8", VIEWPOINT_COUNT),  # of `predicted_tokens`
        # The most recent successor of each viewpoint's longest matching context.
        ("predicted_tokens", "i8", VIEWPOINT_COUNT),
        ("has_predictions", "i8"),  # whether `predicted_tokens` are for the next token
        ("step_length", "i8"),
        # The current step. In a longer one, each further token overwrites the last.
        ("step_tokens", "i4", MAX_STEP_TOKENS),
    ]
)

# The arguments of `undo_count` for each count that a tentative slot has added.
_UNDO_LOG_DTYPE = np.dtype(
    [
        ("length", "i4"),
        ("entries", "i4", MAX_STEP_TOKENS * CONTEXT_COUNT),
        ("predecessors", "i4", MAX_STEP_TOKENS * CONTEXT_COUNT),
    ]
)


class Vote(NamedTuple):
    """A legal token that has followed one context.

    Attributes:
        token_id: The token.
        sign: 1 for a vote in its favour. The rhythm viewpoint votes for "any pitch" by voting
            against the stop token, with -1.
        occurrence_count: How often it has followed the context.
        total_count: The sum of `occurrence_count` over the context's votes.
        context_index: The context, below `CONTEXT_COUNT`.
        is_most_recent: 1 if it followed the context more recently than its other votes, else 0.
        is_only_successor: 1 if it is the context's only vote, else 0.
    """

    token_id: int
    sign: int
    occurrence_count: int
    total_count: int
    context_index: int
    is_most_recent: int
    is_only_successor: int


_VOTE_DTYPE = np.dtype([(name, "i8") for name in Vote._fields])


@cache_numba_type()
@pass_by_reference
class ShortTermModel(NamedTuple):
    """The state of all slots, and the token tables that the viewpoints need.

    Attributes:
        stores: A typed list with one `Store` for each slot. A fork uses its source's store.
        slots: (slots,) records of `_SLOT_DTYPE`.
        votes: The result of the latest `collect_votes`, which `get_vote` reads.
        undo_log: (1,) A record of `_UNDO_LOG_DTYPE`, for one tentative slot at a time.
        pitch_indices: By token id, semitones above the lowest pitch; -1 if it is no pitch token.
        rhythm_codes: By token id, a value that is the same for tokens that differ only in pitch.
        stop_token: The token that closes a step. The pitch tokens are the ids below it.
        tokens_per_semitone: The difference in id between pitch tokens a semitone apart.
    """

    stores: Any
    slots: Array
    votes: Array
    undo_log: Array
    pitch_indices: Array
    rhythm_codes: Array
    stop_token: int
    tokens_per_semitone: int


@jit_kernel
def _create_empty_stores(count: int) -> Any:
    stores = List()
    for _ in range(count):
        stores.append(create_store(0))
    return stores


def create_short_term_model(slot_count: int, grammar: Grammar) -> ShortTermModel:
    """Return a model whose slots are all in `MODE_OFF` until `start_slot` is called."""
    token_ids = np.arange(len(grammar.token_pitches))
    is_pitch = is_pitch_token(grammar, token_ids)
    pitch_indices = np.where(is_pitch, grammar.token_pitches - grammar.token_pitches[0], -1)
    return ShortTermModel(
        stores=_create_empty_stores(slot_count),
        slots=np.zeros(slot_count, _SLOT_DTYPE),
        votes=np.empty(_MAX_VOTE_COUNT, _VOTE_DTYPE),
        undo_log=np.zeros(1, _UNDO_LOG_DTYPE),
        pitch_indices=pitch_indices,
        rhythm_codes=np.where(is_pitch, -1 - grammar.token_durations, token_ids),
        stop_token=grammar.stop_token,
        tokens_per_semitone=int(np.count_nonzero(pitch_indices == 0)),
    )


@jit_kernel
def copy_stores(target: ShortTermModel, source: ShortTermModel) -> None:
    """Replace the stores of `target` with independent copies of those of `source`."""
    for store_index in range(len(source.stores)):
        store = source.stores[store_index]
        target.stores[store_index] = resize_store(store, len(store.entries), True)


@jit_helper(inline=True)
def _encode_successor(model: ShortTermModel, viewpoint: int, token_id: int, last_pitch: int) -> int:
    """Return the value under which a viewpoint counts a token that comes after `last_pitch`.

    A viewpoint is one way of describing the music. For a pitch token, the interval viewpoint
    transposes the id down by `last_pitch` (semitones above the lowest pitch) and adds an offset,
    and the rhythm viewpoint uses `_ANY_PITCH`. In all other cases the value is `token_id`.
    """
    if model.pitch_indices[token_id] >= 0:
        if viewpoint == _INTERVAL_VIEWPOINT:
            return _INTERVAL_OFFSET + token_id - model.tokens_per_semitone * last_pitch
        if viewpoint == _RHYTHM_VIEWPOINT:
            return _ANY_PITCH
    return token_id


@jit_helper
def _extend_step_hashes(model: ShortTermModel, slot: Record, token_id: int) -> None:
    """Add a token to each viewpoint's hash of the current step, and update `last_pitch`.

    A step is the tokens up to a stop token, and a viewpoint is one way of describing them. The
    pitch viewpoint skips the tokens that have no pitch.
    """
    pitch = model.pitch_indices[token_id]
    step_hashes = slot["step_hashes"]
    for viewpoint in range(VIEWPOINT_COUNT):
        if viewpoint == _RHYTHM_VIEWPOINT:
            value = model.rhythm_codes[token_id]
        elif viewpoint != _PITCH_VIEWPOINT:
            value = _encode_successor(model, viewpoint, token_id, slot["last_pitch"])
        elif pitch >= 0:
            value = pitch
        else:
            continue
        step_hashes[viewpoint] = extend_hash(step_hashes[viewpoint], value)
    if pitch >= 0:
        slot["last_pitch"] = pitch


@jit_helper
def _reset_step_hashes(slot: Record) -> None:
    """Set the step hashes and `last_pitch` to their values before the step's first token."""
    slot["step_hashes"][:] = extend_hash(EMPTY_HISTORY_HASH, slot["silent_step_count"])
    slot["last_pitch"] = slot["last_pitch_before_step"]


@jit_helper
def _begin_step(slot: Record) -> None:
    """Prepare `slot` for a new step (the tokens up to the next stop token).

    For each viewpoint and each order k, this sets the context's hash to that of the last k steps
    that had notes. It also saves the viewpoints' running accuracy, and empties the current step.
    """
    for viewpoint in range(VIEWPOINT_COUNT):
        # All viewpoints share one store, so each starts from a different hash.
        context_hash = extend_hash(EMPTY_HISTORY_HASH, -1 - viewpoint)
        previous_order = 0
        for order_index, order in enumerate(CONTEXT_ORDERS):
            for age in range(previous_order, order):
                context_hash = extend_hash(context_hash, slot["past_step_hashes"][viewpoint, age])
            slot["context_hashes"][viewpoint * _ORDER_COUNT + order_index] = context_hash
            previous_order = order
        slot["accuracy_before_step"][viewpoint] = slot["running_accuracy"][viewpoint]
    slot["step_length"] = 0
    _reset_step_hashes(slot)


@jit_kernel
def start_slot(model: ShortTermModel, slot_index: int) -> None:
    """Start a new piece in a slot, in `MODE_COUNTING` and with an empty store.

    A slot is the state of one position that is being decoded; its store holds the piece's counts.
    """
    model.stores[slot_index] = create_store(_INITIAL_ENTRY_COUNT)
    slot = model.slots[slot_index]
    slot["mode"] = MODE_COUNTING
    slot["store_index"] = slot_index
    slot["past_step_hashes"][:] = 0
    slot["running_accuracy"][:] = 0
    slot["last_pitch_before_step"] = 0
    slot["silent_step_count"] = 0
    slot["has_predictions"] = False
    _begin_step(slot)


@jit_kernel(refcount=False)
def fork_slot(slots: Array, source_index: int, target_index: int, mode: int) -> None:
    """Copy a slot of `ShortTermModel.slots`, and put the copy in `mode` unless the source is off.

    The fork shares its source's store, so it is invalid once the source counts another step.
    """
    slots[target_index] = slots[source_index]
    if slots[source_index]["mode"] != MODE_OFF:
        slots[target_index]["mode"] = mode


@jit_helper(inline=True)
def is_slot_enabled(model: ShortTermModel, slot_index: int) -> bool:
    """Return whether a slot's mode is other than `MODE_OFF`."""
    return model.slots[slot_index]["mode"] != MODE_OFF  # type: ignore[no-any-return]


@jit_helper(inline=True)
def disable_slot(model: ShortTermModel, slot_index: int) -> None:
    """Put a slot in `MODE_OFF` until `start_slot` or `fork_slot` enables it again."""
    model.slots[slot_index]["mode"] = MODE_OFF


@jit_helper
def _count_step(model: ShortTermModel, slot: Record, store: Store) -> None:
    """Count each token of the slot's finished step into `store`, after each of its contexts.

    A step is the tokens up to a stop token. It is replayed from its start, to recover the history
    that preceded each token. In `MODE_TENTATIVE` each count is also appended to `model.undo_log`,
    so that `undo_tentative_counts` can revert it.
    """
    is_tentative = slot["mode"] == MODE_TENTATIVE
    undo_log = model.undo_log[0]
    _reset_step_hashes(slot)
    for token_id in slot["step_tokens"][: slot["step_length"]]:
        for context_index in range(CONTEXT_COUNT):
            viewpoint = context_index // _ORDER_COUNT
            context_hash = slot["context_hashes"][context_index]
            history_hash = extend_hash(context_hash, slot["step_hashes"][viewpoint])
            successor = _encode_successor(model, viewpoint, token_id, slot["last_pitch"])
            predecessor = NONE
            if is_tentative:
                row = find_row(store, history_hash)
                _, predecessor = find_entry_and_predecessor(store, row, successor)
            entry = add_count(store, history_hash, successor, 1)
            if is_tentative and entry != NONE:
                undo_log["entries"][undo_log["length"]] = entry
                undo_log["predecessors"][undo_log["length"]] = predecessor
                undo_log["length"] += 1
        _extend_step_hashes(model, slot, token_id)


@jit_helper(refcount=True)
def _grow_store_and_count_step(model: ShortTermModel, slot: Record) -> None:
    """Grow the slot's store if the finished step might not fit, and count the step.

    Taking a store from the typed list needs reference counting, which `_count_step` does without.
    """
    store = model.stores[slot["store_index"]]
    max_new_count = slot["step_length"] * CONTEXT_COUNT
    required_count = min(get_entry_count(store) + max_new_count, MAX_ENTRY_COUNT)
    if required_count > len(store.entries):
        capacity = min(_STORE_GROWTH_FACTOR * required_count, MAX_ENTRY_COUNT)
        store = resize_store(store, capacity, False)
        model.stores[slot["store_index"]] = store
    _count_step(model, slot, store)


@jit_helper(refcount=True)
def undo_tentative_counts(model: ShortTermModel, slot_index: int) -> None:
    """Remove from its store the counts that a slot in `MODE_TENTATIVE` has added."""
    store = model.stores[model.slots[slot_index]["store_index"]]
    undo_log = model.undo_log[0]
    for index in range(undo_log["length"] - 1, -1, -1):
        undo_count(store, undo_log["entries"][index], undo_log["predecessors"][index])
    undo_log["length"] = 0


@jit_helper
def _finish_step(model: ShortTermModel, slot: Record) -> None:
    """Count the current step unless read-only, add it to the past steps, and begin the next.

    A step is the tokens up to a stop token, which `slot` has just observed.
    """
    if slot["mode"] != MODE_READ_ONLY:
        _grow_store_and_count_step(model, slot)

    first_pitch = -1
    for token_id in slot["step_tokens"][: slot["step_length"]]:
        if first_pitch < 0:
            first_pitch = model.pitch_indices[token_id]
    if first_pitch < 0:
        # A silent step does not enter the history. It becomes part of the next step's hashes.
        slot["silent_step_count"] += 1
    else:
        step_hashes = slot["step_hashes"]
        step_hashes[_TOP_NOTE_VIEWPOINT] = slot["last_pitch"]
        step_hashes[_BASS_NOTE_VIEWPOINT] = first_pitch
        past_step_hashes = slot["past_step_hashes"]
        for viewpoint in range(VIEWPOINT_COUNT):
            for age in range(_MAX_ORDER - 1, 0, -1):
                past_step_hashes[viewpoint, age] = past_step_hashes[viewpoint, age - 1]
            past_step_hashes[viewpoint, 0] = step_hashes[viewpoint]
        slot["silent_step_count"] = 0
        slot["last_pitch_before_step"] = slot["last_pitch"]
    _begin_step(slot)


@jit_helper(inline=True)
def _decode_successor(model: ShortTermModel, successor: int, last_pitch: int) -> tuple[int, int]:
    """Return the token id that a stored successor votes on, and the vote's sign (1 or -1).

    This inverts `_encode_successor`: an interval is transposed up by `last_pitch`, in semitones
    above the lowest pitch. The id is negative if that leads outside the range of pitches.
    """
    if successor == _ANY_PITCH:  # evidence for another note is evidence against stopping
        return model.stop_token, -1
    if successor > _ANY_PITCH:
        token_id = successor - _INTERVAL_OFFSET + model.tokens_per_semitone * last_pitch
        return (token_id if token_id < model.stop_token else NONE), 1
    return successor, 1


@jit_helper
def _collect_slot_votes(
    model: ShortTermModel, slot: Record, store: Store, legal_start: int, legal_stop: int
) -> int:
    """Write a vote for each legal successor of each context to `model.votes`; return how many.

    Legal tokens are those from `legal_start` up to, but excluding, `legal_stop`. This also sets
    the slot's `predicted_tokens`, by which the viewpoints' accuracy is measured.
    """
    votes = model.votes
    last_pitch = slot["last_pitch"]
    vote_count = 0
    for viewpoint in range(VIEWPOINT_COUNT):
        slot["predicted_tokens"][viewpoint] = NONE
        for context_index in range(viewpoint * _ORDER_COUNT, (viewpoint + 1) * _ORDER_COUNT):
            context_hash = slot["context_hashes"][context_index]
            history_hash = extend_hash(context_hash, slot["step_hashes"][viewpoint])
            first_index = vote_count
            total_count = 0
            entry = get_first_entry(store, find_row(store, history_hash))
            while entry != NONE:
                successor = store.entries[entry]
                token_id, sign = _decode_successor(model, successor["token"], last_pitch)
                if legal_start <= token_id < legal_stop and vote_count < len(votes):
                    votes[vote_count]["token_id"] = token_id
                    votes[vote_count]["sign"] = sign
                    votes[vote_count]["occurrence_count"] = successor["count"]
                    total_count += successor["count"]
                    vote_count += 1
                entry = successor["next_entry"]
            if vote_count == first_index:
                break  # the viewpoint's longer contexts cannot have legal successors either

            latest = votes[first_index]
            predicted_token = latest["token_id"] if latest["sign"] > 0 else _ANY_PITCH
            slot["predicted_tokens"][viewpoint] = predicted_token
            for index in range(first_index, vote_count):
                votes[index]["total_count"] = total_count
                votes[index]["context_index"] = context_index
                votes[index]["is_most_recent"] = index == first_index
                votes[index]["is_only_successor"] = vote_count - first_index == 1
    slot["has_predictions"] = True
    return vote_count


@jit_helper(refcount=True)
def collect_votes(model: ShortTermModel, slot_index: int, legal_start: int, legal_stop: int) -> int:
    """Collect the votes on a slot's next token, and return how many `get_vote` can then read.

    A vote is a token that has followed one of the slot's current contexts earlier in the piece.
    Only tokens in `range(legal_start, legal_stop)` receive votes. This overwrites `model.votes`.
    """
    slot = model.slots[slot_index]
    store = model.stores[slot["store_index"]]
    return _collect_slot_votes(model, slot, store, legal_start, legal_stop)


@jit_helper(inline=True)
def get_vote(model: ShortTermModel, vote_index: int) -> Vote:
    """Return one of the votes from the latest call of `collect_votes`."""
    vote = model.votes[vote_index]
    return Vote(
        vote["token_id"],
        vote["sign"],
        vote["occurrence_count"],
        vote["total_count"],
        vote["context_index"],
        vote["is_most_recent"],
        vote["is_only_successor"],
    )


@jit_helper(inline=True)
def get_context_accuracy(model: ShortTermModel, slot_index: int, context_index: int) -> float:
    """Return the recent accuracy (0 to 1) of a context's viewpoint, as of the step's start."""
    viewpoint = context_index // _ORDER_COUNT
    return model.slots[slot_index]["accuracy_before_step"][viewpoint]  # type: ignore[no-any-return]


@jit_helper(shared=True)
def observe_token(
    model: ShortTermModel, slot_index: int, token_id: int, legal_start: int, legal_stop: int
) -> None:
    """Advance a slot by one token, chosen from the ids `legal_start` to `legal_stop`, exclusive.

    Unless the slot is read-only, this updates each viewpoint's accuracy, and a stop token has the
    step counted. It may overwrite the model's votes.
    """
    slot = model.slots[slot_index]
    if slot["mode"] == MODE_OFF:
        return
    if slot["mode"] != MODE_READ_ONLY:
        if not slot["has_predictions"]:
            collect_votes(model, slot_index, legal_start, legal_stop)
        is_pitch = model.pitch_indices[token_id] >= 0
        accuracy = slot["running_accuracy"]
        for viewpoint, predicted in enumerate(slot["predicted_tokens"]):
            is_correct = predicted == token_id or (predicted == _ANY_PITCH and is_pitch)
            outcome = 1.0 if is_correct else 0.0
            accuracy[viewpoint] += _ACCURACY_UPDATE_RATE * (outcome - accuracy[viewpoint])
    slot["has_predictions"] = False
    slot["step_length"] = min(slot["step_length"] + 1, MAX_STEP_TOKENS)
    slot["step_tokens"][slot["step_length"] - 1] = token_id
    _extend_step_hashes(model, slot, token_id)
    if token_id == model.stop_token:
        _finish_step(model, slot)
