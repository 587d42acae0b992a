"""The feature state: one record that follows a piece token by token.

It combines the fields of three trackers: `parts`, `lookback` and `fixed_notes`. It only reads
tokens that have already been chosen, and the notes that the conditioning fixes, so no feature can
leak its own target.

In these modules a *pitch* is a pitch token id. That is the MIDI pitch, except with a piano roll,
whose tokens count from its lowest key.
"""

import numpy as np

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper
from ..tokenization.conditioning import Conditioning
from ..tokenization.grammar import (
    NOTE_DECISION,
    Grammar,
    advance_grammar_state,
    get_decision_type,
    is_step_end,
)
from . import fixed_notes, lookahead, lookback, lookback_proposals, part_logits, parts
from .token_features import TokenFeatures

# Checkpoints store these records as bytes, so a change of layout needs a new checkpoint format.
FEATURE_STATE = np.dtype(
    [
        ("grammar_state", "i8"),
        ("consumed_token_count", "i8"),  # of the current step
        ("next_bar_tick", "i8"),
        *parts.STATE_FIELDS,
        *lookback.STATE_FIELDS,
        *fixed_notes.STATE_FIELDS,
    ],
    align=True,
)


@jit_helper
def set_part_programs(state: Record, programs: Array) -> None:
    """Set the number of parts and their General MIDI programs, before a piece begins."""
    state["part_count"] = len(programs)
    for part, program in enumerate(programs):
        state["programs"][part] = program


@jit_helper(inline=True)
def get_part_release_tick(state: Record, part: int) -> int:
    """Return the tick at which the shortest note of a part's latest chord ends, or -1."""
    release_tick: int = state["part_releases"][part]
    return release_tick


@jit_helper(shared=True)
def consume_tokens(
    state: Record,
    conditioning: Conditioning,
    grammar: Grammar,
    pitch_token_count: int,
    step_tokens: Array,
) -> int:
    """Update `state` with those of `step_tokens` that it has not seen; return the grammar state.

    `state` is a `FEATURE_STATE` record, and `step_tokens` are all the tokens of the current step so
    far. Token ids below `pitch_token_count` are pitches.
    """
    for token_id in step_tokens[state["consumed_token_count"] :]:
        # The first two trackers read the part fields as they were before this token.
        lookback_proposals.consume_token(state, grammar, token_id)
        fixed_notes.consume_token(state, conditioning, grammar, token_id)
        parts.consume_token(state, grammar, token_id)
        # At the end of a step the 0 is a placeholder, which `start_step` replaces.
        state["grammar_state"] = advance_grammar_state(grammar, state["grammar_state"], token_id, 0)
        state["consumed_token_count"] += 1
        if not is_step_end(grammar, token_id):
            lookback_proposals.update_proposals(state, grammar, pitch_token_count)
    return int(state["grammar_state"])


@jit_helper(shared=True)
def start_step(
    state: Record,
    conditioning: Conditioning,
    grammar: Grammar,
    pitch_token_count: int,
    is_first_step: bool,
    tick: int,
    next_bar_tick: int,
    bar_ticks: int,
    columns: Array,
    values: Array,
    entry: int,
    first_column: int,
) -> int:
    """Move `state` to a new step at `tick`, and write that step's `STEP_INPUTS`.

    `bar_ticks` is the length of the current bar. Active inputs go into `columns` and `values` from
    index `entry` on, with `first_column` added to their offsets. Returns the next free index.
    """
    if is_first_step:
        parts.reset_state(state)
        lookback.reset_state(state)
        fixed_notes.reset_state(state)
    state["grammar_state"] = grammar.initial_states[state["part_count"]]
    state["consumed_token_count"] = 0
    state["next_bar_tick"] = next_bar_tick

    first_entry = entry
    entry = parts.start_step(state, tick, columns, entry, first_column)
    entry = lookahead.start_step(state, conditioning, grammar, columns, entry, first_column)
    values[first_entry:entry] = 1
    entry = lookback.start_step(state, bar_ticks, columns, values, entry, first_column)
    lookback_proposals.update_proposals(state, grammar, pitch_token_count)
    return entry


@jit_helper(shared=True)
def write_token_features(
    state: Record,
    conditioning: Conditioning,
    grammar: Grammar,
    pitch_token_count: int,
    features: TokenFeatures,
    row: int,
    class_maps: Array,
) -> int:
    """Write the features for predicting the next token to row `row` of `features`.

    They are its legal range, decoder inputs, logit biases and choice of class maps (each token's
    class in a logit factor). New maps are written to `class_maps`, the array of `EncoderInputs`.
    `state` must have consumed every earlier token. Returns `row + 1`.
    """
    counts = features.counts[0]
    grammar_state = state["grammar_state"]
    features.spans[row, 0] = counts["inputs"]
    features.bias_spans[row, 0] = counts["biases"]
    features.factor_map_rows[row] = pitch_token_count  # the all-zero class map
    features.legal_ranges[row, 0] = grammar.legal_ranges[grammar_state, 0]
    features.legal_ranges[row, 1] = grammar.legal_ranges[grammar_state, 1]

    fixed_notes.restrict_legal_tokens(features, row, state, conditioning, grammar)
    parts.add_token_inputs(features, state, grammar)
    register, pitch_above = fixed_notes.add_token_features(
        features, row, state, conditioning, grammar
    )
    first_legal_token = features.legal_ranges[row, 0]
    legal_token_count = features.legal_ranges[row, 1] - first_legal_token
    if legal_token_count > 1:  # otherwise the token is forced, whatever its logit
        lookback_proposals.add_token_features(features, row, state)
        if get_decision_type(grammar, grammar_state) == NOTE_DECISION:
            part_logits.add_part_token_biases(features, row, state, grammar)
        else:
            part_logits.add_end_time_biases(features, row, state, grammar)
        if first_legal_token < pitch_token_count:
            part_logits.add_lower_part_motion_biases(features, row, state)
            part_logits.select_interval_maps(
                features, row, state, pitch_token_count, register, pitch_above
            )
            part_logits.add_harmony_features(features, row, state, class_maps, pitch_token_count)

    features.spans[row, 1] = counts["inputs"]
    features.bias_spans[row, 1] = counts["biases"]
    return row + 1
