"""The decoder's sparse inputs, and the legal tokens, class maps and biases of each of its rows."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper, jit_kernel
from ..kernels.jit.references import pass_by_reference
from ..tokenization.grammar import Grammar, advance_grammar_state
from .blocks import MAX_ACTIVE_TOKEN_INPUTS
from .encoder_inputs import EncoderInputs
from .layout import FeatureLayout
from .token_features import NONE, TokenFeatures

# The position of one decoder row, which predicts one token.
DECODER_CURSOR = np.dtype(
    [
        ("step_row", "i4"),  # its step's row of `EncoderInputs.factor_map_rows`
        ("grammar_state", "i4"),
        ("previous_grammar_state", "i4"),  # before `previous_token`
        ("previous_token", "i4"),  # in the same step, or -1
        ("feature_row", "i4"),  # its row of `TokenFeatures`
    ]
)


@pass_by_reference
class DecoderInputs(NamedTuple):
    """A sparse input row for each token to predict, with what the softmax needs for that row.

    Attributes:
        spans: (rows, 2) each row's half-open range of `columns` and `values`.
        columns: Active decoder inputs.
        values: The values of those inputs.
        legal_ranges: (rows, 2) the half-open range of legal token ids.
        factor_map_rows: (rows, factors) rows of `EncoderInputs.class_maps`.
        bias_spans: (rows, 2) the half-open range of the bias arrays in `TokenFeatures`.
    """

    spans: Array
    columns: Array
    values: Array
    legal_ranges: Array
    factor_map_rows: Array
    bias_spans: Array

    @classmethod
    def allocate(cls, layout: FeatureLayout, row_count: int) -> "DecoderInputs":
        """Return buffers for `row_count` rows, whose bias spans are empty."""
        factor_count = len(layout.factor_columns)
        entries_per_row = 1 + factor_count
        if layout.uses_feature_state:
            entries_per_row += MAX_ACTIVE_TOKEN_INPUTS
        spans, legal_ranges, bias_spans = np.zeros((3, row_count, 2), np.int32)
        return cls(
            spans=spans,
            columns=np.empty(row_count * entries_per_row, np.int32),
            values=np.empty(row_count * entries_per_row, np.float32),
            legal_ranges=legal_ranges,
            factor_map_rows=np.empty((row_count, factor_count), np.int32),
            bias_spans=bias_spans,
        )


@jit_kernel(refcount=False)
def write_teacher_forced_cursors(
    cursors: Array,
    packed_offsets: Array,
    step_rows: Array,
    initial_states: Array,
    step_ends: Array,
    step_order: Array,
    token_ids: Array,
    grammar: Grammar,
) -> None:
    """Write a cursor for each token of some known steps, in the decoder's packed row order.

    Token number t of the step with rank r in `step_order` gets row `packed_offsets[t] + r`. Its
    `feature_row` is its index in `token_ids`.

    Args:
        cursors: (tokens,) `DECODER_CURSOR` records; the output.
        packed_offsets: The first row for each position within a step.
        step_rows: (steps,) each step's encoder row.
        initial_states: (steps,) the grammar state in which each step starts.
        step_ends: (steps,) the index in `token_ids` at which each step ends.
        step_order: The steps, longest first.
        token_ids: The tokens of all the steps, end to end.
        grammar: The tokenizer's tables.
    """
    for rank, step in enumerate(step_order):
        step_start = step_ends[step - 1] if step > 0 else 0
        state = initial_states[step]
        previous_state = 0
        previous_token = NONE
        for token_index in range(step_start, step_ends[step]):
            cursor = cursors[packed_offsets[token_index - step_start] + rank]
            cursor["step_row"] = step_rows[step]
            cursor["grammar_state"] = state
            cursor["previous_grammar_state"] = previous_state
            cursor["previous_token"] = previous_token
            cursor["feature_row"] = token_index
            previous_state = state
            previous_token = token_ids[token_index]
            state = advance_grammar_state(grammar, state, token_ids[token_index], 0)


@jit_helper(inline=True)
def _get_pitch_below(layout: FeatureLayout, grammar_state: int) -> int:
    """Return the chord's latest pitch token in `grammar_state`, or `pitch_token_count` if none.

    Chords ascend, so that pitch is just below the first legal token. The result is also the row of
    `layout.interval_maps` that classifies tokens by their interval from that pitch.
    """
    first_legal_token: int = layout.grammar.legal_ranges[grammar_state, 0]
    if 0 < first_legal_token <= layout.pitch_token_count:
        return first_legal_token - 1
    return layout.pitch_token_count


@jit_helper(inline=True)
def _write_factor_features(
    inputs: DecoderInputs,
    row: int,
    entry: int,
    cursor: Record,
    encoder_inputs: EncoderInputs,
    layout: FeatureLayout,
) -> int:
    """Set `inputs.factor_map_rows[row]` to the class maps for the token at `cursor`.

    A class map gives each token's class in one logit factor; these are the history and interval
    factors. If the previous token is a pitch, an input for its class in each factor is appended to
    `inputs.columns` from index `entry`. Returns the next free index.
    """
    map_rows = inputs.factor_map_rows[row]
    factor_inputs = layout.decoder_factor_inputs
    note_below_factor = len(factor_inputs) - 1  # the only one that changes within a step
    for factor in range(note_below_factor):
        map_rows[factor] = encoder_inputs.factor_map_rows[cursor["step_row"], factor]
    previous_token = cursor["previous_token"]
    if 0 <= previous_token < layout.pitch_token_count:
        map_rows[note_below_factor] = _get_pitch_below(layout, cursor["previous_grammar_state"])
        for factor in range(len(factor_inputs)):
            token_class = encoder_inputs.class_maps[map_rows[factor], previous_token]
            inputs.columns[entry + factor] = factor_inputs[factor] + token_class
        entry += len(factor_inputs)
    map_rows[note_below_factor] = _get_pitch_below(layout, cursor["grammar_state"])
    return entry


@jit_helper(inline=True)
def _copy_token_features(
    inputs: DecoderInputs,
    row: int,
    entry: int,
    features: TokenFeatures,
    feature_row: int,
    layout: FeatureLayout,
) -> int:
    """Merge row `feature_row` of `features` into row `row` of `inputs`.

    Its legal range replaces the grammar's. Its first class map replaces that of the note below,
    because the feature state can find that note in another part. Its sparse inputs are appended to
    `inputs.columns` and `inputs.values` from index `entry`. Returns the next free index.
    """
    for bound in range(2):
        inputs.legal_ranges[row, bound] = features.legal_ranges[feature_row, bound]
        inputs.bias_spans[row, bound] = features.bias_spans[feature_row, bound]
    note_below_factor = len(layout.decoder_factor_inputs) - 1
    for factor, map_row in enumerate(features.factor_map_rows[feature_row], note_below_factor):
        inputs.factor_map_rows[row, factor] = map_row
    for index in range(features.spans[feature_row, 0], features.spans[feature_row, 1]):
        inputs.columns[entry] = layout.first_token_input + features.columns[index]
        inputs.values[entry] = features.values[index]
        entry += 1
    return entry


@jit_kernel(refcount=False)
def write_decoder_inputs(
    inputs: DecoderInputs,
    cursors: Array,
    encoder_inputs: EncoderInputs,
    features: TokenFeatures,
    layout: FeatureLayout,
) -> int:
    """Write a row of `inputs` for each cursor, and return the number of entries written.

    Each of `cursors` is a `DECODER_CURSOR` record that locates one token to predict. An entry is
    one (column, value) pair of the sparse input. `encoder_inputs` supplies each step's class maps,
    and `features` is read only if the layout has a feature state.
    """
    legal_ranges = layout.grammar.legal_ranges
    entry = 0
    for row in range(len(cursors)):
        cursor = cursors[row]
        inputs.legal_ranges[row, 0] = legal_ranges[cursor["grammar_state"], 0]
        inputs.legal_ranges[row, 1] = legal_ranges[cursor["grammar_state"], 1]
        first_entry = entry
        inputs.columns[entry] = cursor["previous_token"] + 1  # input 0 starts a step
        entry += 1
        if layout.pitch_token_count:
            entry = _write_factor_features(inputs, row, entry, cursor, encoder_inputs, layout)
        inputs.values[first_entry:entry] = 1
        if layout.uses_feature_state:
            feature_row = cursor["feature_row"]
            entry = _copy_token_features(inputs, row, entry, features, feature_row, layout)
        inputs.spans[row, 0] = first_entry
        inputs.spans[row, 1] = entry
    return entry
