"""Constraints on sampling, beyond those of the grammar and the conditioning."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, Record
from ..kernels.cpu.step_kernels import copy_elements
from ..kernels.jit.decorators import jit_helper
from ..kernels.jit.references import pass_by_reference
from ..tokenization.grammar import (
    Grammar,
    is_part_token,
    is_pitch_token,
    is_step_end,
    is_time_shift_token,
)
from ..tokenization.tokenizer import MAX_STEP_NOTES
from .session_kernels import (
    SessionState,
    get_grammar,
    get_legal_range,
    get_part_release_time,
    get_time,
)

_NO_PART = -1
_NO_TIME_LIMIT = 1 << 60

# What the constraints need to know about a slot's open step.
STEP_CURSOR = np.dtype(
    [
        ("part", "i8"),  # the part whose notes are being sampled, or `_NO_PART` before the first
        ("part_note_count", "i8"),  # that part's notes in this step
        ("step_note_count", "i8"),  # all parts' notes in this step
    ]
)


@pass_by_reference
class SamplingConstraints(NamedTuple):
    """What a `TokenSampler` may sample. Times are in ticks.

    At a token where the constraints allow nothing that has a positive probability, they are
    ignored.

    Attributes:
        token_weights: (parts, vocabulary size) multipliers of the probabilities within each part.
            0 forbids a token.
        max_chord_sizes: (parts,) the maximum number of notes that each part starts at once.
        no_rest_part_mask: A bit for each part that must be one continuous line: it starts a note
            exactly when its previous note ends.
        earliest_start_time: The earliest time of the first sampled step.
        latest_start_time: The latest time of the first sampled step.
        time_shift_limit: No time shift is extended once it has reached this time.
    """

    token_weights: Array
    max_chord_sizes: Array
    no_rest_part_mask: int
    earliest_start_time: int
    latest_start_time: int
    time_shift_limit: int


@jit_helper(inline=True)
def reset_step_cursor(cursor: Record, constraints: SamplingConstraints) -> None:
    """Put `cursor` at the start of a step. A piece with only one part has no part tokens."""
    part_count = len(constraints.token_weights)
    cursor["part"] = _NO_PART if part_count > 1 else 0
    cursor["part_note_count"] = 0
    cursor["step_note_count"] = 0


@jit_helper(inline=True)
def advance_step_cursor(
    cursor: Record, constraints: SamplingConstraints, grammar: Grammar, token_id: int
) -> None:
    """Update a `STEP_CURSOR` record for a token that has been sampled."""
    if is_step_end(grammar, token_id):
        reset_step_cursor(cursor, constraints)
    elif is_pitch_token(grammar, token_id):
        cursor["part_note_count"] += 1
        cursor["step_note_count"] += 1
    elif is_part_token(grammar, token_id):
        cursor["part"] += grammar.token_part_skips[token_id]
        cursor["part_note_count"] = 0


@jit_helper(inline=True)
def _is_no_rest_part(constraints: SamplingConstraints, part: int) -> bool:
    """Return whether `part` must be one continuous line."""
    return (constraints.no_rest_part_mask >> part) & 1 == 1


@jit_helper(inline=True)
def _mask_time_shifts(
    weights: Array, constraints: SamplingConstraints, state: SessionState, slot: int
) -> None:
    """Zero the `weights` of the time shifts that would put the next step too early or too late.

    `weights` has a multiplier for each token of `slot`. The first sampled step must be within the
    constraints' start times, no step may come after the pending release of a part that cannot rest,
    and no shift is extended from `time_shift_limit` on.
    """
    grammar = get_grammar(state)
    time = get_time(state, slot)
    earliest_time = 0
    latest_time = _NO_TIME_LIMIT
    if time < constraints.earliest_start_time:  # the next step is the first sampled one
        earliest_time = constraints.earliest_start_time
        latest_time = constraints.latest_start_time
    for part in range(len(constraints.token_weights)):
        release_time = get_part_release_time(state, slot, part)
        if _is_no_rest_part(constraints, part) and release_time > time:
            latest_time = min(latest_time, release_time)

    extension_token = grammar.shift_extension_token
    for token_id in range(grammar.first_time_shift_token, extension_token):
        if not earliest_time <= time + grammar.token_time_shifts[token_id] <= latest_time:
            weights[token_id] = 0
    # An extension must leave at least one tick for the time shift that ends the step.
    extended_time = time + grammar.token_time_shifts[extension_token]
    if extended_time >= latest_time or time >= constraints.time_shift_limit:
        weights[extension_token] = 0


@jit_helper(inline=True)
def _mask_note_tokens(
    weights: Array, constraints: SamplingConstraints, cursor: Record, state: SessionState, slot: int
) -> None:
    """Zero the `weights` of the pitch, part and stop tokens that would break a constraint.

    The constraints are the maximum notes in a chord and in a step, and that a part which cannot
    rest starts a note exactly when its last one ends. `cursor` is the slot's `STEP_CURSOR` record,
    with the current part and the note counts.
    """
    grammar = get_grammar(state)
    stop_token = grammar.stop_token
    part = cursor["part"]
    is_step_full = cursor["step_note_count"] >= MAX_STEP_NOTES
    if part != _NO_PART:
        is_chord_full = cursor["part_note_count"] >= constraints.max_chord_sizes[part]
        if is_chord_full or is_step_full:
            weights[:stop_token] = 0  # all pitches

    for higher_part in range(part + 1, len(constraints.token_weights)):
        part_token = stop_token + higher_part - part  # part tokens follow the stop token
        if is_step_full:
            weights[part_token] = 0
        elif _is_no_rest_part(constraints, higher_part):
            if get_part_release_time(state, slot, higher_part) > get_time(state, slot):
                weights[part_token] = 0  # its note is still sounding
            else:  # it must start a note now, so the step can neither stop nor skip over it
                weights[stop_token] = 0
                weights[part_token + 1 : grammar.first_duration_token] = 0
                break


@jit_helper
def write_token_weights(
    weights: Array, constraints: SamplingConstraints, cursor: Record, state: SessionState, slot: int
) -> None:
    """Fill `weights` with each token's multiplier at the slot's next token; 0 forbids a token.

    The slot must just have been predicted, and `cursor` is its `STEP_CURSOR` record.
    """
    copy_elements(weights, constraints.token_weights[max(cursor["part"], 0)])
    first_legal_token, _ = get_legal_range(state, slot)
    if is_time_shift_token(get_grammar(state), first_legal_token):
        _mask_time_shifts(weights, constraints, state, slot)
    else:
        _mask_note_tokens(weights, constraints, cursor, state, slot)
