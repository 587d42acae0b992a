"""Applying `Conditioning` to each token: constraints that keep the fixed notes, and features.

A note is *fixed* if the current span does not generate its part, or if it starts after a span
whose later notes are fixed. Only fixed notes may be read from `Conditioning.fixed_notes`: in
training, the others are the targets. Times are in ticks.

At each step, `lookahead.py` updates the state fields and writes the encoder inputs.
"""

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper
from ..music.time import TICKS_PER_QUARTER
from ..tokenization.conditioning import (
    ALL_PARTS_MASK,
    QUARTER_NOTE_DENSITY_CLASS,
    SILENT_DENSITY_CLASS,
    Conditioning,
)
from ..tokenization.grammar import (
    Grammar,
    is_duration_token,
    is_note_end_token,
    is_pitch_token,
    is_time_shift_token,
)
from ..tokenization.tokenizer import PITCH_COUNT
from .blocks import LOGIT_BIASES, MAX_APPROACH_INTERVAL, SEMITONES_PER_REGISTER_CLASS, TOKEN_INPUTS
from .part_logits import add_parallel_motion_bias
from .parts import get_lowest_pitch
from .token_features import (
    NONE,
    TokenFeatures,
    add_logit_bias,
    add_token_input,
    compute_log2_bucket,
    mask_token,
)

STATE_FIELDS = [
    ("span_index", "i8"),
    ("next_note_index", "i8"),  # the first of `fixed_notes` that has not been encoded or passed
    ("next_fixed_onset", "i8"),  # no time shift may pass it; NONE if there is none
    ("current_fixed_pitch_classes", "i8"),  # a bit mask, of the fixed notes in this step
    ("upcoming_fixed_pitch_classes", "i8"),  # likewise, of those in the following quarter
]

_APPROACH_TICKS = 2 * TICKS_PER_QUARTER  # before the end of a span
_MAX_APPROACH_NOTES = 64
_MAX_REST_BUCKET = 5

_DENSITY_INPUT = TOKEN_INPUTS.get_offset("fixed_notes.density")
_CHORD_SIZE_INPUT = TOKEN_INPUTS.get_offset("fixed_notes.chord_size")
_REGISTER_INPUT = TOKEN_INPUTS.get_offset("fixed_notes.register")
_PENDING_DISTANT_INPUT = TOKEN_INPUTS.get_offset("fixed_notes.pending_part")
_PENDING_ADJACENT_INPUT = _PENDING_DISTANT_INPUT + 1

_DENSITY_BIAS = LOGIT_BIASES.get_offset("fixed_notes.density")
_RESTING_BIAS = LOGIT_BIASES.get_offset("fixed_notes.silence")
_SILENT_BIAS = _RESTING_BIAS + 1
_APPROACH_BIAS = LOGIT_BIASES.get_offset("fixed_notes.approach")


@jit_helper
def reset_state(state: Record) -> None:
    """Go back to the first span and the first fixed note, at the start of a piece."""
    state["span_index"] = 0
    state["next_note_index"] = 0


@jit_helper(inline=True)
def _is_fixed_part(span: Record, part: int) -> bool:
    """Return whether the conditioning `span` supplies the notes of `part`."""
    return not (span["generated_part_mask"] >> part) & 1


@jit_helper(inline=True)
def is_fixed_note(span: Record, note: Record) -> bool:
    """Return whether `note` is given in advance, not generated, while `span` is current."""
    if _is_fixed_part(span, note["part"]):
        return True
    return bool(span["is_fixed_after_stop"] and note["onset"] >= span["stop_tick"])


@jit_helper(inline=True)
def search_onset(notes: Array, low: int, tick: int) -> int:
    """Return the first index of `notes` from `low` on with an onset of at least `tick`.

    `notes` must be sorted by onset. The result is `len(notes)` if there is no such note.
    """
    high = len(notes)
    while low < high:
        middle = (low + high) // 2
        if notes[middle]["onset"] < tick:
            low = middle + 1
        else:
            high = middle
    return low


@jit_helper(inline=True)
def _find_pending_note(state: Record, conditioning: Conditioning, first_index: int) -> int:
    """Return the index of the current step's first fixed note from `first_index` on, or `NONE`."""
    span = conditioning.spans[state["span_index"]]
    notes = conditioning.fixed_notes
    for index in range(first_index, len(notes)):
        if notes[index]["onset"] != state["step_tick"]:
            break
        if is_fixed_note(span, notes[index]):
            return index
    return NONE


@jit_helper
def consume_token(
    state: Record, conditioning: Conditioning, grammar: Grammar, token_id: int
) -> None:
    """Move past the pending fixed note, if this token completes a note of a fixed part.

    The pending note is the first one that the conditioning fixes in this step and that has not been
    encoded. Only `state["next_note_index"]` changes.
    """
    span = conditioning.spans[state["span_index"]]
    if is_note_end_token(grammar, token_id) and _is_fixed_part(span, state["current_part"]):
        note_index = _find_pending_note(state, conditioning, state["next_note_index"])
        if note_index != NONE:
            state["next_note_index"] = note_index + 1


@jit_helper
def restrict_legal_tokens(
    features: TokenFeatures, row: int, state: Record, conditioning: Conditioning, grammar: Grammar
) -> None:
    """Narrow the legal range of `row`, and mask tokens in it, so that the fixed notes are kept.

    Fixed notes are forced, a fixed part plays nothing else, and no time shift passes a fixed onset.
    """
    legal_range = features.legal_ranges[row]
    if is_time_shift_token(grammar, legal_range[0]):
        max_shift = state["next_fixed_onset"] - state["tick"]
        if max_shift > 0:  # false if there is no fixed onset
            legal_range[1] = min(legal_range[1], grammar.first_time_shift_token + max_shift)
        return
    span = conditioning.spans[state["span_index"]]
    if span["generated_part_mask"] == ALL_PARTS_MASK:
        return

    part = state["current_part"]
    notes = conditioning.fixed_notes
    pending_index = _find_pending_note(state, conditioning, state["next_note_index"])
    pending_part = state["part_count"] if pending_index == NONE else notes[pending_index]["part"]
    if part != NONE and _is_fixed_part(span, part):
        if pending_part == part:
            note = notes[pending_index]
            needs_duration = is_duration_token(grammar, legal_range[0])
            legal_range[0] = note["duration_token"] if needs_duration else note["pitch"]
            legal_range[1] = legal_range[0] + 1
            return
        legal_range[0] = grammar.stop_token  # this part has no more notes in this step

    stop_token = grammar.stop_token
    can_leave_part = legal_range[1] > stop_token and not is_duration_token(grammar, legal_range[0])
    if can_leave_part:
        if pending_index != NONE:  # neither stop, nor skip the part that has a pending note
            legal_range[1] = stop_token + pending_part - part + 1
            mask_token(features, row, stop_token)
        for higher_part in range(part + 1, pending_part):
            if _is_fixed_part(span, higher_part):  # it has no note in this step
                mask_token(features, row, stop_token + higher_part - part)


@jit_helper(inline=True)
def _add_density_biases(
    features: TokenFeatures, row: int, state: Record, span: Record, grammar: Grammar
) -> None:
    """Add logit biases to `row` for the PART token of each part above the current one.

    If `span` specifies the part's density class (of onsets per quarter), one bias is that class,
    centred and scaled. A second marks a silent part, or else grows with the time since the part's
    latest onset.
    """
    current_part = state["current_part"]
    for part in range(current_part + 1, state["part_count"]):
        density = span["densities"][part]
        if density == 0:  # not specified
            continue
        token_id = grammar.stop_token + part - current_part
        centred_density = (density - QUARTER_NOTE_DENSITY_CLASS) / 3
        add_logit_bias(features, row, token_id, _DENSITY_BIAS, centred_density)
        if density == SILENT_DENSITY_CLASS:
            add_logit_bias(features, row, token_id, _SILENT_BIAS, 2.0)
        else:
            rest_quarters = (state["step_tick"] - state["part_onsets"][part]) // TICKS_PER_QUARTER
            rest_bucket = compute_log2_bucket(rest_quarters, _MAX_REST_BUCKET)
            add_logit_bias(features, row, token_id, _RESTING_BIAS, rest_bucket / 3)


@jit_helper(inline=True)
def _add_pending_note_features(
    features: TokenFeatures, row: int, state: Record, conditioning: Conditioning
) -> int:
    """Add features to `row` for the fixed notes that higher parts have yet to play in this step.

    A decoder input says whether the first of them is in the adjacent part. For each such part, a
    logit bias marks the pitch that would move in parallel with it. Returns the lowest pending pitch
    of the part directly above the current one, or `NONE`.
    """
    notes = conditioning.fixed_notes
    index = _find_pending_note(state, conditioning, state["next_note_index"])
    if index == NONE:
        return NONE
    is_adjacent = notes[index]["part"] == state["current_part"] + 1
    add_token_input(features, _PENDING_ADJACENT_INPUT if is_adjacent else _PENDING_DISTANT_INPUT, 1)
    pitch_above = notes[index]["pitch"] if is_adjacent else NONE

    part = NONE
    while index != NONE:
        if notes[index]["part"] != part:  # this is the lowest note of the next part
            part = notes[index]["part"]
            from_pitch = get_lowest_pitch(state, part)
            add_parallel_motion_bias(features, row, state, from_pitch, notes[index]["pitch"])
        index = _find_pending_note(state, conditioning, index + 1)
    return pitch_above


@jit_helper(inline=True)
def _add_approach_biases(
    features: TokenFeatures, row: int, state: Record, span: Record, notes: Array
) -> None:
    """Bias the pitches near the one on which the current part must arrive after the span.

    That is the pitch of the part's first note in `notes` from the span's stop tick on. Each pitch
    within `MAX_APPROACH_INTERVAL` semitones of it gets a logit bias in `row`.
    """
    first_index = search_onset(notes, state["next_note_index"], span["stop_tick"])
    for note in notes[first_index : first_index + _MAX_APPROACH_NOTES]:
        if note["part"] == state["current_part"]:
            for interval in range(-MAX_APPROACH_INTERVAL, MAX_APPROACH_INTERVAL + 1):
                pitch = note["pitch"] + interval
                if 0 <= pitch < PITCH_COUNT:
                    add_logit_bias(features, row, pitch, _APPROACH_BIAS + abs(interval), 1)
            return


@jit_helper
def add_token_features(
    features: TokenFeatures, row: int, state: Record, conditioning: Conditioning, grammar: Grammar
) -> tuple[int, int]:
    """Add the decoder inputs and logit biases that come from the conditioning.

    Returns two reference pitches for the interval factors, either of which may be `NONE`: the
    current part's specified register, and the fixed pitch that the part above is about to play.
    """
    span = conditioning.spans[state["span_index"]]
    part = state["current_part"]
    _add_density_biases(features, row, state, span, grammar)
    if part == NONE:
        return NONE, NONE

    register = span["registers"][part]
    if span["densities"][part]:  # the texture is specified
        add_token_input(features, _DENSITY_INPUT + span["densities"][part], 1)
        add_token_input(features, _CHORD_SIZE_INPUT + span["chord_sizes"][part], 1)
        add_token_input(features, _REGISTER_INPUT + register // SEMITONES_PER_REGISTER_CLASS, 1)

    pitch_above = NONE
    if is_pitch_token(grammar, features.legal_ranges[row, 0]) and not _is_fixed_part(span, part):
        if span["generated_part_mask"] != ALL_PARTS_MASK:
            pitch_above = _add_pending_note_features(features, row, state, conditioning)
        is_near_stop = span["stop_tick"] - state["tick"] <= _APPROACH_TICKS
        if span["is_fixed_after_stop"] and is_near_stop and state["current_chord_size"] == 0:
            _add_approach_biases(features, row, state, span, conditioning.fixed_notes)
    return (register if register else NONE), pitch_above
