"""The F-measure's task: at each step, predict the notes that start on it from the music before it.

A predicted note is correct if its onset, pitch and duration all match a note of the piece, on a
grid of 64th notes (or of frames, for a roll).

Each piece has a *reference slot*, which observes its true tokens. A *variant* is one way of
decoding: greedy or sampled, from the network alone or joined with the short-term model. While a
variant chooses the true tokens it uses the reference slot's predictions. Where it differs, it gets
a *fork* in which to finish its chord. A fork shares its source's encoded step and short-term
counts, so the reference slot waits for its forks before it observes a stop token.
"""

from collections.abc import Callable, Mapping

import numpy as np

from ..arrays import Array, int64
from ..inference.categorical import sample_categorical
from ..inference.network_predictor import NetworkPredictor
from ..inference.session_kernels import (
    SessionState,
    fork_slot,
    get_distributions,
    get_grammar,
    get_legal_range,
    get_step_token,
    get_step_token_count,
    get_time,
    observe_token,
    predict_slots,
    start_slot,
)
from ..kernels.cpu.step_kernels import copy_elements
from ..kernels.jit.decorators import jit_helper, jit_kernel
from ..memory.short_term import MODE_OFF, MODE_READ_ONLY
from ..memory.store import extend_hash
from ..music.score import Score
from ..tokenization.grammar import is_duration_token, is_note_end_token, is_time_shift_token
from ..tokenization.tokenizer import TICKS_PER_SIXTY_FOURTH
from .f_measure_state import (
    MAX_DURATION_STEPS,
    MatchingState,
    compute_completed_fraction,
    compute_note_key,
    create_matching_state,
    is_matching_finished,
)
from .greedy_decoding import NO_ONSET, count_grid_steps, predict_onset, select_greedy_token

# The variants. The greedy ones give the F-measure, and the sampled ones a roll's expected accuracy.
GREEDY_NETWORK = 0
GREEDY_JOINED = 1
SAMPLED_NETWORK = 2
SAMPLED_JOINED = 3
MAX_VARIANT_COUNT = 4

MIN_TOKEN_PROBABILITY = 1e-30  # keeps the loss finite
_ROUNDS_PER_CALL = 512  # between reports of progress
_UNIFORM_RESOLUTION = 1 << 53  # a float64 holds every integer below this


@jit_helper(inline=True)
def _is_joined(variant: int) -> bool:
    """Return whether `variant` uses the short-term model."""
    return variant % 2 == 1  # GREEDY_JOINED or SAMPLED_JOINED


@jit_helper
def _choose_token(state: SessionState, matching: MatchingState, slot: int, variant: int) -> int:
    """Return the token that `variant` chooses in a slot that has just been predicted.

    A variant is a decoding mode: greedy or sampled, from the network's distribution or from the one
    joined with the short-term model.
    """
    distributions = get_distributions(state, slot)
    probabilities = distributions.joined if _is_joined(variant) else distributions.network
    low, high = get_legal_range(state, slot)
    if variant < SAMPLED_NETWORK:
        return select_greedy_token(get_grammar(state), probabilities, low, high)

    # The random number is a hash of the token's position, so that scheduling cannot affect it.
    piece_id = matching.pieces[matching.slots[slot]["piece_index"]]["piece_id"]
    step_hash = extend_hash(extend_hash(matching.seed, piece_id), get_time(state, slot))
    draw_index = MAX_VARIANT_COUNT * get_step_token_count(state, slot) + variant
    random_bits = extend_hash(step_hash, draw_index) & (_UNIFORM_RESOLUTION - 1)
    return sample_categorical(probabilities, low, high, random_bits / _UNIFORM_RESOLUTION)


@jit_helper(inline=True)
def _contains_note(matching: MatchingState, piece_index: int, note_key: int) -> bool:
    """Return whether a piece has the note with `note_key`, by binary search."""
    low = matching.pieces[piece_index]["note_start"]
    high = matching.pieces[piece_index]["note_stop"]
    while high - low > 1:
        middle = (low + high) // 2
        if matching.note_keys[middle] <= note_key:
            low = middle
        else:
            high = middle
    return bool(low < high and matching.note_keys[low] == note_key)


@jit_helper
def _count_predicted_note(
    state: SessionState, matching: MatchingState, slot: int, variant: int, token_id: int
) -> None:
    """Count the note that `token_id` would complete as the slot's next token, if there is one.

    This increments `predicted_count` in `matching.note_counts`, for the slot's piece and the
    decoding `variant`. It also increments `correct_count` if the piece has a note with the same
    quantised onset, pitch and duration.
    """
    grammar = get_grammar(state)
    if not is_note_end_token(grammar, token_id):
        return
    pitch = grammar.token_pitches[token_id]  # a grid tokenizer's token is a whole note
    if is_duration_token(grammar, token_id):
        pitch_index = get_step_token_count(state, slot) - 1
        pitch_token = get_step_token(state, slot, pitch_index)
        for earlier_index in range(pitch_index):
            if get_step_token(state, slot, earlier_index) == pitch_token:
                return  # parts in unison count as one note
        pitch = grammar.token_pitches[pitch_token]

    step_ticks = grammar.step_ticks or TICKS_PER_SIXTY_FOURTH
    onset_step = (get_time(state, slot) + step_ticks // 2) // step_ticks
    duration_steps = (grammar.token_durations[token_id] + step_ticks // 2) // step_ticks
    duration_steps = min(max(duration_steps, 1), MAX_DURATION_STEPS)

    piece_index = matching.slots[slot]["piece_index"]
    counts = matching.note_counts[piece_index, variant]
    counts["predicted_count"] += 1
    if _contains_note(matching, piece_index, compute_note_key(onset_step, pitch, duration_steps)):
        counts["correct_count"] += 1


@jit_helper
def _advance_forks(state: SessionState, matching: MatchingState) -> None:
    """Advance each active fork by one token, using the predictions just made for it.

    A fork is a slot in which one decoding variant finishes a chord that differs from the true one.
    It observes the token that its variant chooses, and any completed note is counted. At a stop
    token it is freed instead.
    """
    schedule = matching.schedule[0]
    fork_slots = matching.fork_slots
    for index in range(schedule["active_fork_count"] - 1, -1, -1):  # backwards, to allow removal
        slot = fork_slots[index]
        fork = matching.slots[slot]
        token_id = _choose_token(state, matching, slot, fork["variant"])
        if token_id == get_grammar(state).stop_token:
            matching.slots[fork["reference_slot"]]["fork_count"] -= 1
            schedule["active_fork_count"] -= 1
            last_index = schedule["active_fork_count"]
            fork_slots[index], fork_slots[last_index] = fork_slots[last_index], slot
        else:
            _count_predicted_note(state, matching, slot, fork["variant"], token_id)
            observe_token(state, slot, token_id)


@jit_helper(inline=True)
def _start_fork(
    state: SessionState, matching: MatchingState, reference_slot: int, variant: int, token_id: int
) -> None:
    """Copy `reference_slot`, which follows the true tokens, to a fork that observes `token_id`.

    The decoding `variant` finishes its chord in that fork. If no fork slot is free, the active
    forks are advanced until one ends.
    """
    schedule = matching.schedule[0]
    while schedule["active_fork_count"] == len(matching.fork_slots):  # until a fork slot is free
        predict_slots(state, matching.fork_slots)
        _advance_forks(state, matching)
    slot = matching.fork_slots[schedule["active_fork_count"]]
    schedule["active_fork_count"] += 1

    reference = matching.slots[reference_slot]
    reference["fork_count"] += 1
    fork = matching.slots[slot]
    fork["piece_index"] = reference["piece_index"]
    fork["variant"] = variant
    fork["reference_slot"] = reference_slot
    fork_slot(state, reference_slot, slot, MODE_READ_ONLY if _is_joined(variant) else MODE_OFF)
    observe_token(state, slot, token_id)


@jit_helper
def _apply_variant_token(
    state: SessionState, matching: MatchingState, slot: int, variant: int, token_id: int
) -> None:
    """Count any note that a decoding `variant` completes by choosing `token_id` in `slot`.

    `slot` is a reference slot, which follows the piece's true tokens. A stop token ends the
    variant's chord. After the true token, the variant is marked to choose again in `slot`; after
    any other it continues in a fork (a copy of the slot).
    """
    _count_predicted_note(state, matching, slot, variant, token_id)
    if token_id == get_grammar(state).stop_token:
        return
    reference = matching.slots[slot]
    if token_id == matching.token_ids[reference["token_index"]]:
        reference["matching_variant_mask"] |= 1 << variant
    else:
        _start_fork(state, matching, slot, variant, token_id)


@jit_helper(inline=True)
def _predict_onsets(
    state: SessionState, matching: MatchingState, slot: int, variant: int, probabilities: Array
) -> None:
    """Start a chord of `variant` at each onset that it predicts within the true time shift.

    The reference slot's next token is that shift, and `probabilities` is the variant's distribution
    for it. The model is not told when the next onset is, so each 64th note up to the true one is a
    separate decision, and an early onset's notes count as errors.
    """
    grammar = get_grammar(state)
    true_token = matching.token_ids[matching.slots[slot]["token_index"]]
    true_shift = grammar.token_time_shifts[true_token]
    if true_token == grammar.shift_extension_token:
        true_shift += 1  # the onset is at least one tick later still
    time = get_time(state, slot)
    shift_probabilities = probabilities[grammar.first_time_shift_token :]
    for grid_step in range(count_grid_steps(time, true_shift)):
        shift = predict_onset(shift_probabilities, time, grid_step)
        if shift != NO_ONSET:
            shift_token = grammar.first_time_shift_token + shift - 1
            _apply_variant_token(state, matching, slot, variant, shift_token)


@jit_helper
def _decode_variants(state: SessionState, matching: MatchingState, slot: int) -> None:
    """Add each variant's loss at a reference slot's next token, and let it choose one if it can.

    A variant chooses where it has matched every true token since the onset that it predicted. With
    a grid tokenizer, every step counts as such an onset.

    A variant is a decoding mode (greedy or sampled, network or joined), and a reference slot
    follows a piece's true tokens. Losses, in nats, and note counts go to `matching.note_counts`.
    """
    grammar = get_grammar(state)
    reference = matching.slots[slot]
    true_token = matching.token_ids[reference["token_index"]]
    matching_variant_mask = reference["matching_variant_mask"]
    reference["matching_variant_mask"] = 0
    is_grid_step_start = grammar.step_ticks > 0 and get_step_token_count(state, slot) == 0
    distributions = get_distributions(state, slot)
    for variant in range(matching.variant_count):
        probabilities = distributions.joined if _is_joined(variant) else distributions.network
        counts = matching.note_counts[reference["piece_index"], variant]
        counts["nats"] -= np.log(max(probabilities[true_token], MIN_TOKEN_PROBABILITY))
        if is_time_shift_token(grammar, true_token):
            _predict_onsets(state, matching, slot, variant, probabilities)
        elif is_grid_step_start or (matching_variant_mask >> variant) & 1:
            token_id = _choose_token(state, matching, slot, variant)
            _apply_variant_token(state, matching, slot, variant, token_id)


@jit_helper(inline=True)
def _start_pieces(state: SessionState, matching: MatchingState) -> None:
    """Start the next piece in each free reference slot, while there are pieces left.

    A reference slot is a slot of the decoding session that follows one piece's true tokens.
    """
    schedule = matching.schedule[0]
    free_slot_count = len(matching.reference_slots) - schedule["active_reference_count"]
    waiting_piece_count = len(matching.pieces) - schedule["started_piece_count"]
    uses_short_term_model = matching.variant_count > GREEDY_JOINED
    for _ in range(min(free_slot_count, waiting_piece_count)):
        slot = matching.reference_slots[schedule["active_reference_count"]]
        piece = matching.pieces[schedule["started_piece_count"]]
        reference = matching.slots[slot]
        reference["piece_index"] = schedule["started_piece_count"]
        reference["token_index"] = piece["token_start"]
        reference["matching_variant_mask"] = 0
        bar_range = (piece["bar_start"], piece["bar_stop"])
        programs = matching.programs[piece["program_start"] : piece["program_stop"]]
        start_slot(state, slot, piece["start_time"], bar_range, programs, uses_short_term_model)
        schedule["active_reference_count"] += 1
        schedule["started_piece_count"] += 1


@jit_helper(inline=True)
def _predict_active_slots(state: SessionState, matching: MatchingState) -> None:
    """Predict all active forks, and the reference slots that are not waiting, as one batch.

    A reference slot follows a piece's true tokens, and its forks decode chords that differ from
    them. One that is waiting for its forks to end already has its prediction.
    """
    schedule = matching.schedule[0]
    batch_size = schedule["active_fork_count"]
    copy_elements(matching.batch_slots, matching.fork_slots[:batch_size])
    for slot in matching.reference_slots[: schedule["active_reference_count"]]:
        if not matching.slots[slot]["is_waiting"]:
            matching.batch_slots[batch_size] = slot
            batch_size += 1
    predict_slots(state, matching.batch_slots[:batch_size])


@jit_helper(inline=True)
def _advance_references(state: SessionState, matching: MatchingState) -> None:
    """Score each active reference slot's next true token, and have the slot observe it.

    A reference slot follows one piece, and is freed after the piece's last token. Its forks, which
    decode chords that differ from the true one, share its state. So before a stop token or the last
    token, it waits until they have all ended.
    """
    schedule = matching.schedule[0]
    reference_slots = matching.reference_slots
    for index in range(schedule["active_reference_count"] - 1, -1, -1):  # to allow removal
        slot = reference_slots[index]
        reference = matching.slots[slot]
        if not reference["is_waiting"]:
            _decode_variants(state, matching, slot)

        true_token = int64(matching.token_ids[reference["token_index"]])
        token_stop = matching.pieces[reference["piece_index"]]["token_stop"]
        is_last_token = reference["token_index"] + 1 == token_stop
        invalidates_forks = is_last_token or true_token == get_grammar(state).stop_token
        reference["is_waiting"] = invalidates_forks and reference["fork_count"] > 0
        if reference["is_waiting"]:
            continue

        observe_token(state, slot, true_token)
        reference["token_index"] += 1
        if is_last_token:
            schedule["active_reference_count"] -= 1
            last_index = schedule["active_reference_count"]
            reference_slots[index], reference_slots[last_index] = reference_slots[last_index], slot


@jit_kernel(refcount=False, typed_containers=True)
def _run_matching_rounds(state: SessionState, matching: MatchingState, round_count: int) -> None:
    """Run `round_count` rounds, each of which advances every active slot by at most one token."""
    for _ in range(round_count):
        _start_pieces(state, matching)
        _predict_active_slots(state, matching)
        _advance_forks(state, matching)
        _advance_references(state, matching)


def count_note_matches(
    predictor: NetworkPredictor,
    scores: Mapping[int, Score],
    variant_count: int,
    seed: int,
    report_fraction: Callable[[float], None],
) -> Array:
    """Return a (pieces, variants) array of `NOTE_COUNTS` records, computed on the calling thread.

    Args:
        predictor: The model.
        scores: The pieces, keyed by an id that does not depend on how a corpus is divided.
        variant_count: How many variants to count, starting from `GREEDY_NETWORK`.
        seed: The seed of the sampled variants.
        report_fraction: Called now and then with the fraction of the work that is complete.
    """
    matching = create_matching_state(predictor.tokenizer, scores, variant_count, seed)
    session = predictor.create_session(len(matching.slots), matching.bars)
    while not is_matching_finished(matching):
        _run_matching_rounds(session.kernel_state, matching, _ROUNDS_PER_CALL)
        report_fraction(compute_completed_fraction(matching))
    return matching.note_counts
