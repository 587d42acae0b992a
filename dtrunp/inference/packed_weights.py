"""A network's weights in the layout of the incremental decoder.

The first matrix product of the encoder, and that of the decoder, is linear in a sparse input. So
(embedding table @ weight) is computed in advance, and an input only selects rows of the result. The
context vector's part of the decoder's product is computed once for each step. With one slot, this
nearly halves the weights that are read for a token.
"""

import numpy as np

from ..arrays import Array
from ..featurization.decoder_inputs import DECODER_CURSOR, DecoderInputs
from ..featurization.encoder_inputs import TOKEN_HISTORY, EncoderInputs
from ..featurization.feature_state import FEATURE_STATE
from ..kernels.cpu.backend import CpuBackend
from ..kernels.cpu.step_kernels import PackedDense, StackWeights, allocate_stack, create_cell_tag
from ..network.network import Network
from ..nn.layers import Dense, Embedding, Recurrent, build_clock_table
from ..tokenization.conditioning import Conditioning
from ..tokenization.tokenizer import MAX_STEP_TOKENS
from .incremental_state import SLOT_POSITION, IncrementalNetwork, SlotStates

_ALWAYS_ON_INPUT = 0  # the encoder input that is 1 at every step


def _pack_dense(backend: CpuBackend, layer: Dense) -> PackedDense:
    """Return `layer` with its weight in the layout that the matrix kernels read."""
    return PackedDense(backend.get_packed_weight(layer.weight.value), layer.bias.value)


def _fold_embedding(backend: CpuBackend, embedding: Embedding, layer: Dense) -> Array:
    """Return the table of `embedding` multiplied by the weight of `layer`, without its bias."""
    table = embedding.table.value
    folded_table: Array = backend.allocate_zeros(len(table), layer.weight.shape[1])
    zero_bias = backend.allocate_zeros(*layer.bias.shape)
    backend.dense_forward(folded_table, table, layer.weight.value, zero_bias)
    return folded_table


def _build_encoder_input_table(backend: CpuBackend, network: Network) -> Array:
    """Return the table from the encoder's sparse inputs to its first gates, bias included."""
    first_layer = network.encoder.layers[0]
    if not network.encoder_embedding:  # the first layer reads the sparse inputs directly
        assert isinstance(first_layer.input_layer, Embedding)
        direct_table: Array = first_layer.input_layer.table.value
        return direct_table
    table = _fold_embedding(backend, network.encoder_embedding, first_layer.dense_input_layer)
    table[_ALWAYS_ON_INPUT] += first_layer.dense_input_layer.bias.value[0]
    return table


def _stack_matrices(backend: CpuBackend, matrices: list[Array]) -> Array:
    """Do as `np.stack` does, in the backend's aligned memory, and also for an empty list."""
    row_count, column_count = matrices[0].shape if matrices else (0, 0)
    storage = backend.allocate_zeros(len(matrices) * row_count, column_count)
    stack: Array = storage.reshape(len(matrices), row_count, column_count)
    for index, matrix in enumerate(matrices):
        stack[index] = matrix
    return stack


def _pack_stack(backend: CpuBackend, layers: list[Recurrent], input_table: Array) -> StackWeights:
    """Return the weights of recurrent `layers`, whose first takes its input from `input_table`."""
    first_layer = layers[0]
    interlayer = [_pack_dense(backend, layer.dense_input_layer) for layer in layers[1:]]
    recurrent_weights = [backend.get_packed_weight(layer.weight.value) for layer in layers]
    clock_table = build_clock_table(first_layer.clock_group_count, first_layer.units)
    return StackWeights(
        cell_tag=create_cell_tag(first_layer.cell),
        input_table=input_table,
        interlayer_weights=_stack_matrices(backend, [dense.packed_weight for dense in interlayer]),
        interlayer_biases=_stack_matrices(backend, [dense.bias for dense in interlayer]),
        recurrent_weights=_stack_matrices(backend, recurrent_weights),
        clock_table=backend.copy_to_device(clock_table),
        is_linear=first_layer.linear,
    )


class PackedWeights:
    """Read-only weights, which any number of `IncrementalNetwork`s and threads can share."""

    def __init__(self, network: Network, backend: CpuBackend) -> None:
        self._architecture = network.architecture
        self._output_layout = network.output_layout
        self._backend = backend

        encoder_table = _build_encoder_input_table(backend, network)
        self._encoder = _pack_stack(backend, network.encoder.layers, encoder_table)
        self._context_layer = _pack_dense(backend, network.context_layer)
        # This layer's input is the context vector plus the token's embedding. It is applied to the
        # two separately, and its bias goes with the context.
        decoder_input_layer = network.decoder.layers[0].dense_input_layer
        self._context_projection = _pack_dense(backend, decoder_input_layer)
        decoder_table = _fold_embedding(backend, network.decoder_embedding, decoder_input_layer)
        self._decoder = _pack_stack(backend, network.decoder.layers, decoder_table)
        self._output_layer = _pack_dense(backend, network.output_layer)

    def allocate_network(
        self, slot_count: int, bars: Array, conditioning: Conditioning
    ) -> IncrementalNetwork:
        """Return a network with `slot_count` slots. Each must be started, or forked to, first.

        A slot holds the decoding state of one sequence. `bars` is the bar tables of all their
        pieces, concatenated, and `conditioning` applies to every slot.
        """
        allocate_zeros = self._backend.allocate_zeros
        layout = self._architecture.feature_layout
        context_size = self._architecture.context_size
        encoder = allocate_stack(self._encoder, slot_count, allocate_zeros)
        decoder = allocate_stack(self._decoder, slot_count, allocate_zeros)
        slots = SlotStates(
            positions=np.zeros(slot_count, SLOT_POSITION),
            token_histories=np.zeros(slot_count, TOKEN_HISTORY),
            feature_states=np.zeros(slot_count, FEATURE_STATE),
            step_token_ids=np.zeros((slot_count, MAX_STEP_TOKENS), np.int32),
            grammar_states=np.zeros((slot_count, MAX_STEP_TOKENS + 1), np.int32),
            encoder_states=allocate_zeros(slot_count, encoder.state[:, 0].size),
            decoder_states=allocate_zeros(slot_count, decoder.state[:, 0].size),
            probabilities=allocate_zeros(slot_count, self._output_layout.token_count),
        )
        clock_periods = np.array(self._architecture.clock)
        encoder_inputs = EncoderInputs.allocate(
            layout, clock_periods, slot_count, slot_count * MAX_STEP_TOKENS, slot_count
        )
        return IncrementalNetwork(
            feature_layout=layout,
            output_layout=self._output_layout,
            bars=bars,
            conditioning=conditioning,
            context_override=np.zeros(context_size),
            slots=slots,
            encoder=encoder,
            context_layer=self._context_layer,
            context_projection=self._context_projection,
            decoder=decoder,
            output_layer=self._output_layer,
            encoder_inputs=encoder_inputs,
            projected_contexts=allocate_zeros(slot_count, self._decoder.input_table.shape[1]),
            active_slots=np.zeros(slot_count, np.int64),
            context_vectors=allocate_zeros(slot_count, context_size),
            cursors=np.zeros(slot_count, DECODER_CURSOR),
            token_features=encoder_inputs.allocate_token_features(layout, slot_count),
            decoder_inputs=DecoderInputs.allocate(layout, slot_count),
            outputs=allocate_zeros(slot_count, self._output_layout.column_count),
            losses=allocate_zeros(slot_count, 1),
        )
