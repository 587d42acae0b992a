"""The network's forward pass one token at a time, inside a kernel, for several slots at once.

`observe_token` only records a token. The decoder catches up in `predict_slots`, where all slots
share each pass over the weights. Tokens that are never predicted therefore cost only the encoder's
work. `incremental_state.py` defines the terms and the arrays.
"""

from ..arrays import Array
from ..featurization.decoder_inputs import write_decoder_inputs
from ..featurization.encoder_inputs import reset_token_history, write_step_inputs
from ..featurization.feature_state import consume_tokens, set_part_programs, write_token_features
from ..featurization.token_features import clear_token_features
from ..kernels.cpu.step_kernels import (
    apply_softmax,
    copy_elements,
    dense_forward,
    step_stack,
    tanh_forward,
)
from ..kernels.jit.decorators import jit_helper, jit_kernel
from ..network.output_layer import (
    get_common_modifier_columns,
    get_pitch_factor_columns,
    is_pitch_legal,
)
from ..tokenization.grammar import advance_grammar_state, is_step_end
from ..tokenization.tokenizer import MAX_STEP_TOKENS
from .incremental_state import IncrementalNetwork, SlotStates

_NO_TOKEN = -1


@jit_helper
def start_slot(
    network: IncrementalNetwork,
    slot: int,
    start_time: int,
    bar_range: tuple[int, int],
    programs: Array,
) -> None:
    """Begin a piece whose first step is at tick `start_time`, with a part for each of `programs`.

    `bar_range` is the half-open range of the piece's rows in `network.bars`.
    """
    slots = network.slots
    step_start_state = network.feature_layout.grammar.initial_states[len(programs)]
    position = slots.positions[slot]
    position["time"] = start_time
    position["bar_start"], position["bar_stop"] = bar_range
    position["token_count"] = 0
    position["is_encoded"] = False
    position["grammar_state"] = step_start_state
    position["step_start_state"] = step_start_state
    slots.grammar_states[slot, 0] = step_start_state
    reset_token_history(slots.token_histories[slot])  # which also resets the encoder's state
    set_part_programs(slots.feature_states[slot], programs)


@jit_kernel(refcount=False)
def fork_slot(slots: SlotStates, source: int, target: int, uses_feature_state: bool) -> None:
    """Copy slot `source`, the decoding state of one sequence, to slot `target`.

    If the encoder has run for the step in progress, the copy reads that result from its
    `encoding_slot`. It must finish the step before that slot encodes another.
    """
    slots.positions[target] = slots.positions[source]
    slots.token_histories[target] = slots.token_histories[source]
    if uses_feature_state:  # the record is large
        slots.feature_states[target] = slots.feature_states[source]
    state_count = slots.positions[source]["token_count"] + 1
    copy_elements(slots.step_token_ids[target], slots.step_token_ids[source, :state_count])
    copy_elements(slots.grammar_states[target], slots.grammar_states[source, :state_count])
    copy_elements(slots.encoder_states[target], slots.encoder_states[source])
    copy_elements(slots.decoder_states[target], slots.decoder_states[source])
    copy_elements(slots.probabilities[target], slots.probabilities[source])


@jit_helper(inline=True)
def _write_encoder_inputs(network: IncrementalNetwork, row_count: int) -> None:
    """Write each active slot's sparse encoder input, from the tokens of its previous step.

    Row i of `network.encoder_inputs` is for `network.active_slots[i]`, for i below `row_count`.
    This also moves each slot's token history and feature state to the new step.
    """
    slots = network.slots
    entry_count = 0
    for row in range(row_count):
        slot = network.active_slots[row]
        position = slots.positions[slot]
        previous_token_ids = slots.step_token_ids[slot, : position["token_count"]]
        bars = network.bars[position["bar_start"] : position["bar_stop"]]
        entry_count = write_step_inputs(
            network.encoder_inputs,
            entry_count,
            row,
            slot,
            (slots.token_histories[slot], slots.feature_states[slot]),
            network.feature_layout,
            previous_token_ids,
            position["time"],
            (bars, network.conditioning),
        )


@jit_helper(inline=True)
def _compute_projected_contexts(network: IncrementalNetwork, row_count: int) -> None:
    """Turn the encoder's output into each active slot's row of `network.projected_contexts`.

    For each of the first `row_count` active slots, a dense layer and tanh give the context vector.
    A pending `context_override` replaces it, which clears the slot's flag. The vector is then
    projected to the gates of the decoder's first layer.
    """
    encoder = network.encoder
    contexts = network.context_vectors
    context_size = contexts.shape[1]
    dense_forward(
        contexts, encoder.output, row_count, network.context_layer, 0, context_size, encoder.scratch
    )
    tanh_forward(contexts, row_count)
    for row in range(row_count):
        position = network.slots.positions[network.active_slots[row]]
        if position["has_context_override"]:
            copy_elements(contexts[row], network.context_override)
            position["has_context_override"] = False

    gates = network.decoder.gates  # free until the decoder runs
    gate_count = network.projected_contexts.shape[1]
    dense_forward(
        gates, contexts, row_count, network.context_projection, 0, gate_count, encoder.scratch
    )
    for row in range(row_count):
        copy_elements(
            network.projected_contexts[network.active_slots[row]], gates[row, :gate_count]
        )


@jit_helper(shared=True)
def _encode_steps(network: IncrementalNetwork, row_count: int) -> None:
    """Run the encoder for the step that each slot's next token begins.

    The slots are `network.active_slots[:row_count]`. This advances their feature and encoder
    states, stores their projected contexts and class maps, discards the previous step's tokens, and
    marks each as encoded, with one decoder step pending.
    """
    active_slots = network.active_slots[:row_count]
    inputs = network.encoder_inputs
    _write_encoder_inputs(network, row_count)
    sparse_inputs = (inputs.spans, inputs.columns, inputs.values)
    gates_are_preloaded = False
    step_stack(
        network.encoder,
        network.slots.encoder_states,
        active_slots,
        sparse_inputs,
        inputs.pulse,
        gates_are_preloaded,
    )
    _compute_projected_contexts(network, row_count)
    for slot in active_slots:
        position = network.slots.positions[slot]
        position["token_count"] = 0
        position["is_encoded"] = True
        position["encoding_slot"] = slot
        position["pending_decoder_steps"] = 1


@jit_helper(inline=True)
def _prepare_decoder_row(network: IncrementalNetwork, row: int, token_index: int) -> None:
    """Write row `row` of `network.cursors` and `network.token_features`, to predict one token.

    The token is number `token_index` in the current step of slot `network.active_slots[row]`. The
    slot's feature state, if there is one, first consumes the tokens before it.
    """
    slots = network.slots
    slot = network.active_slots[row]
    cursor = network.cursors[row]
    cursor["step_row"] = slots.positions[slot]["encoding_slot"]
    cursor["grammar_state"] = slots.grammar_states[slot, token_index]
    cursor["previous_grammar_state"] = slots.grammar_states[slot, max(token_index - 1, 0)]
    if token_index > 0:
        cursor["previous_token"] = slots.step_token_ids[slot, token_index - 1]
    else:
        cursor["previous_token"] = _NO_TOKEN

    layout = network.feature_layout
    if layout.uses_feature_state:
        cursor["feature_row"] = row
        feature_state = slots.feature_states[slot]
        consume_tokens(
            feature_state,
            network.conditioning,
            layout.grammar,
            layout.pitch_token_count,
            slots.step_token_ids[slot, :token_index],
        )
        write_token_features(
            feature_state,
            network.conditioning,
            layout.grammar,
            layout.pitch_token_count,
            network.token_features,
            row,
            network.encoder_inputs.class_maps,
        )


@jit_helper(inline=True)
def _step_decoder(network: IncrementalNetwork, row_count: int) -> None:
    """Run the earliest pending decoder step of each of the first `row_count` active slots.

    A slot has a pending step for each token position, up to its next token's, that the decoder has
    not processed. This decrements that count, updates the slot's decoder state, and overwrites
    `network.decoder_inputs`, `network.token_features` and `network.decoder.output`.
    """
    active_slots = network.active_slots[:row_count]
    row_flags = network.encoder_inputs.pulse  # free once the encoder has run
    clear_token_features(network.token_features)
    for row, slot in enumerate(active_slots):
        position = network.slots.positions[slot]
        position["pending_decoder_steps"] -= 1
        token_index = position["token_count"] - position["pending_decoder_steps"]
        _prepare_decoder_row(network, row, token_index)
        row_flags[row] = token_index > 0  # 0 resets the decoder's state, as each step begins
        projected_context = network.projected_contexts[position["encoding_slot"]]
        copy_elements(network.decoder.gates[row], projected_context)

    inputs = network.decoder_inputs
    write_decoder_inputs(
        inputs,
        network.cursors[:row_count],
        network.encoder_inputs,
        network.token_features,
        network.feature_layout,
    )
    sparse_inputs = (inputs.spans, inputs.columns, inputs.values)
    gates_are_preloaded = True
    step_stack(
        network.decoder,
        network.slots.decoder_states,
        active_slots,
        sparse_inputs,
        row_flags,
        gates_are_preloaded,
    )


@jit_helper(inline=True)
def _select_unencoded_slots(network: IncrementalNetwork, slots: Array) -> int:
    """Fill `network.active_slots` with those of `slots` that need the encoder; return the count.

    A slot needs it if its next token begins a step that has not been encoded yet.
    """
    row_count = 0
    for slot in slots:
        if not network.slots.positions[slot]["is_encoded"]:
            network.active_slots[row_count] = slot
            row_count += 1
    return row_count


@jit_helper(inline=True)
def _select_pending_slots(network: IncrementalNetwork, slots: Array, min_step_count: int) -> int:
    """Fill `network.active_slots` with those of `slots` that need the decoder; return the count.

    They are those with at least `min_step_count` decoder steps to run before their next token can
    be predicted. Those whose next token may be a pitch come first, so that the output columns which
    only they need are computed for a prefix of the rows.
    """
    legal_ranges = network.feature_layout.grammar.legal_ranges
    row_count = 0
    for is_selecting_pitched in (True, False):
        for slot in slots:
            position = network.slots.positions[slot]
            first_legal_token = legal_ranges[position["grammar_state"], 0]
            is_pitched = is_pitch_legal(network.output_layout, first_legal_token)
            is_pending = position["pending_decoder_steps"] >= min_step_count
            if is_pending and is_pitched == is_selecting_pitched:
                network.active_slots[row_count] = slot
                row_count += 1
    return row_count


@jit_helper(inline=True)
def _compute_output_columns(
    network: IncrementalNetwork, row_count: int, start: int, stop: int
) -> None:
    """Apply the output layer to the decoder's output, for `outputs[:row_count, start:stop]`."""
    decoder = network.decoder
    dense_forward(
        network.outputs,
        decoder.output,
        row_count,
        network.output_layer,
        start,
        stop,
        decoder.scratch,
    )


@jit_helper(inline=True)
def _compute_outputs(network: IncrementalNetwork, row_count: int) -> None:
    """Compute those columns of `network.outputs` that affect a legal token's probability.

    For the first `row_count` rows, those are the legal tokens' logits, the modifiers common to all
    tokens and, where a pitch is legal, the logit factors that apply only to pitches.
    """
    layout = network.output_layout
    legal_ranges = network.decoder_inputs.legal_ranges
    low = layout.token_count
    high = 0
    pitched_row_count = 0  # up to and including the last row in which a pitch is legal
    for row in range(row_count):
        low = min(low, legal_ranges[row, 0])
        high = max(high, legal_ranges[row, 1])
        if is_pitch_legal(layout, legal_ranges[row, 0]):
            pitched_row_count = row + 1
    _compute_output_columns(network, row_count, low, high)
    if layout.all_token_factor_count == 0:  # the network has only token logits
        return

    start, stop = get_common_modifier_columns(layout)
    _compute_output_columns(network, row_count, start, stop)
    start, stop = get_pitch_factor_columns(layout)
    _compute_output_columns(network, pitched_row_count, start, stop)
    # The softmax still adds these columns. Zeros make a row's rounding independent of the batch.
    for row in range(row_count):
        if not is_pitch_legal(layout, legal_ranges[row, 0]):
            network.outputs[row, start:stop] = 0


@jit_helper(inline=True)
def _store_probabilities(network: IncrementalNetwork, row_count: int) -> None:
    """Apply the softmax to `network.outputs`, and copy each row's result to its active slot."""
    inputs = network.decoder_inputs
    features = network.token_features
    unused_targets = network.encoder_inputs.pulse  # any token ids will do: the losses are not read
    apply_softmax(
        network.outputs,
        row_count,
        network.losses,
        inputs.legal_ranges,
        unused_targets,
        inputs.factor_map_rows,
        inputs.bias_spans,
        network.feature_layout.factor_columns,
        network.encoder_inputs.class_maps,
        features.bias_tokens,
        features.bias_columns,
        features.bias_values,
    )
    token_count = network.output_layout.token_count
    for row in range(row_count):
        slot = network.active_slots[row]
        copy_elements(network.slots.probabilities[slot], network.outputs[row, :token_count])


@jit_helper
def predict_slots(network: IncrementalNetwork, slots: Array) -> None:
    """Compute the next token's distribution for each of `slots`, in `network.slots.probabilities`.

    The encoder and the decoder first process, in batches, whatever those slots have observed since
    they last ran. A slot that is already predicted is left unchanged.
    """
    row_count = _select_unencoded_slots(network, slots)
    if row_count:
        _encode_steps(network, row_count)

    max_step_count = 0
    for slot in slots:
        max_step_count = max(max_step_count, network.slots.positions[slot]["pending_decoder_steps"])
    if max_step_count == 0:
        return
    # A slot with fewer pending steps joins later, so that every slot's last is in the final batch.
    for remaining_count in range(max_step_count, 0, -1):
        row_count = _select_pending_slots(network, slots, remaining_count)
        _step_decoder(network, row_count)
    _compute_outputs(network, row_count)
    _store_probabilities(network, row_count)


@jit_helper
def observe_token(network: IncrementalNetwork, slot: int, token_id: int) -> None:
    """Append a legal token to `slot`. The encoder runs first if this token begins a step."""
    slots = network.slots
    grammar = network.feature_layout.grammar
    position = slots.positions[slot]
    if not position["is_encoded"]:
        network.active_slots[0] = slot
        _encode_steps(network, 1)

    # Only a very long time shift fills the buffer. Its tokens are alike, so the last is replaced.
    token_count = min(position["token_count"] + 1, MAX_STEP_TOKENS)
    grammar_state = advance_grammar_state(
        grammar, position["grammar_state"], token_id, position["step_start_state"]
    )
    slots.step_token_ids[slot, token_count - 1] = token_id
    slots.grammar_states[slot, token_count] = grammar_state
    position["token_count"] = token_count
    position["grammar_state"] = grammar_state
    position["time"] += grammar.token_time_shifts[token_id]
    position["pending_decoder_steps"] = min(position["pending_decoder_steps"], token_count) + 1
    position["is_encoded"] = not is_step_end(grammar, token_id)
