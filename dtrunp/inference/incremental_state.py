"""The arrays of the incremental decoder, which `incremental.py` advances.

A *slot* holds one position in one piece. A *step* is the tokens of one onset, or of one frame: the
encoder runs once for each step, and the decoder once for each token. A slot's *open step* is the
one that its next token belongs to.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..featurization.decoder_inputs import DecoderInputs
from ..featurization.encoder_inputs import EncoderInputs
from ..featurization.layout import FeatureLayout
from ..featurization.token_features import TokenFeatures
from ..kernels.cpu.step_kernels import PackedDense, RecurrentStack
from ..kernels.jit.references import pass_by_reference
from ..network.output_layer import OutputLayout
from ..tokenization.conditioning import Conditioning

SLOT_POSITION = np.dtype(
    [
        # The open step's tick, plus the time shifts that have been observed in it.
        ("time", "i8"),
        # The piece's rows of `IncrementalNetwork.bars`, as a half-open range.
        ("bar_start", "i8"),
        ("bar_stop", "i8"),
        # The tokens observed in the open step or, until that is encoded, in the previous step.
        ("token_count", "i8"),
        # Whether the encoder has run for the open step.
        ("is_encoded", "?"),
        # Whether `IncrementalNetwork.context_override` is to replace the encoder's next output.
        ("has_context_override", "?"),
        # The slot that encoded the open step, and so holds its projected context and its logit
        # factor maps. It is another slot if this one was forked within the step.
        ("encoding_slot", "i8"),
        # How many times the decoder must run before the next token can be predicted.
        ("pending_decoder_steps", "i8"),
        # The grammar state at the next token, and the one in which each step starts.
        ("grammar_state", "i8"),
        ("step_start_state", "i8"),
    ],
    align=True,
)


@pass_by_reference
class SlotStates(NamedTuple):
    """Everything that a fork copies. Each array has a row for each slot.

    Attributes:
        positions: `SLOT_POSITION` records.
        token_histories: `TOKEN_HISTORY` records, from which the encoder's inputs are computed.
        feature_states: `FEATURE_STATE` records: the parts, lookback predictors and conditioning.
        step_token_ids: The step's tokens, of which a position's `token_count` are valid.
        grammar_states: The grammar state before each of those tokens, and after the last.
        encoder_states: The recurrent states of all the encoder's layers, concatenated.
        decoder_states: Likewise for the decoder.
        probabilities: The distribution of the next token, once it has been predicted.
    """

    positions: Array
    token_histories: Array
    feature_states: Array
    step_token_ids: Array
    grammar_states: Array
    encoder_states: Array
    decoder_states: Array
    probabilities: Array


@pass_by_reference
class IncrementalNetwork(NamedTuple):
    """A network's weights, the state of its slots, and its scratch buffers.

    Attributes:
        feature_layout: The network's input columns, and its grammar.
        output_layout: The network's output columns.
        bars: The bar tables of all the pieces, concatenated.
        conditioning: What every slot is told about the music ahead.
        context_override: A context vector to use in place of the encoder's, once.
        slots: The state of each slot.
        encoder: The encoder's layers.
        context_layer: From the encoder's output to the context vector, before its tanh.
        context_projection: From the context vector to the gates of the decoder's first layer.
        decoder: The decoder's layers.
        output_layer: From the decoder's output to the columns of `output_layout`.
        encoder_inputs: The encoder's sparse inputs, and each slot's logit factor maps.
        projected_contexts: By slot, the result of `context_projection` for the step it encoded.
        active_slots: Scratch: the slots in the current batch. The remaining fields are also
            scratch, and their row i belongs to `active_slots[i]`.
    """

    feature_layout: FeatureLayout
    output_layout: OutputLayout
    bars: Array
    conditioning: Conditioning
    context_override: Array
    slots: SlotStates
    encoder: RecurrentStack
    context_layer: PackedDense
    context_projection: PackedDense
    decoder: RecurrentStack
    output_layer: PackedDense
    encoder_inputs: EncoderInputs
    projected_contexts: Array
    active_slots: Array
    context_vectors: Array
    cursors: Array
    token_features: TokenFeatures
    decoder_inputs: DecoderInputs
    outputs: Array
    losses: Array


def copy_network_state(target: IncrementalNetwork, source: IncrementalNetwork) -> None:
    """Make every slot of `target` equal to that of `source`, which has the same shapes."""
    for target_array, source_array in zip(target.slots, source.slots, strict=True):
        target_array[...] = source_array
    target.context_override[...] = source.context_override
    target.projected_contexts[...] = source.projected_contexts
    target.encoder_inputs.factor_map_rows[...] = source.encoder_inputs.factor_map_rows
    target.encoder_inputs.class_maps[...] = source.encoder_inputs.class_maps
