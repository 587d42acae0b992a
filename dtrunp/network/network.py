"""The encoder-decoder network, applied to whole batches on any backend.

The encoder is recurrent over time, and outputs a *context vector* at each step (an onset, or a
frame of a piano roll). The decoder is recurrent over that step's tokens: its input is the context
vector plus an embedding of the previous token and its features.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..arrays import Array
from ..kernels.backend import FULL_SLICE, Backend, Matrix
from ..kernels.cells import GATE_SLOT_COUNT, cell_named
from ..kernels.sparse import SparseMatrix
from ..nn.arena import ParameterArena
from ..nn.dropout import NO_DROPOUT, Dropout
from ..nn.layers import Dense, Embedding, OutputBlock, Recurrent, RecurrentStack
from .architecture import Architecture
from .batch import Batch, DecoderRows, EncoderRows
from .output_layer import build_output_layout, get_unpitched_columns

_ENCODER_FIRST_DROPOUT_SITE = 0
_DECODER_FIRST_DROPOUT_SITE = 64
_MICRO_BATCH_SEED_STRIDE = 0x85EBCA6B  # gives each micro-batch different dropout masks


class Network:
    """The encoder-decoder's layers, with their forward and backward passes.

    Construction only declares the parameters. Call `bind_storage` before any pass. Passes return
    the backend's buffers, which the next pass on that backend overwrites.

    Attributes:
        architecture: The layer sizes and the cell.
        feature_layout: The columns of the sparse inputs.
        output_layout: The columns of the output layer.
        arena: The parameters. Their order fixes the initial weights, and their names are the keys
            in model files.
        encoder_embedding: Embeds the encoder's sparse input. It is None if that input goes
            straight to the first recurrent layer.
        encoder: The recurrent layers over steps.
        context_layer: With a tanh, maps the encoder's output to the context vector.
        decoder_embedding: Embeds the decoder's sparse input.
        decoder: The recurrent layers over one step's tokens.
        output_layer: Maps the decoder's output to the columns of `output_layout`.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.feature_layout = architecture.feature_layout
        self.output_layout = build_output_layout(self.feature_layout)
        self.arena = ParameterArena()
        context_size = architecture.context_size

        self.encoder_embedding: Embedding | None = None
        if architecture.embedding_size:
            self.encoder_embedding = Embedding(
                self.arena,
                "hearing",
                self.feature_layout.encoder_input_count,
                architecture.embedding_size,
            )
        self.encoder = self._declare_encoder()
        self.context_layer = Dense(self.arena, "feature", architecture.encoder_units, context_size)
        self.decoder_embedding = Embedding(
            self.arena, "last_choice", self.feature_layout.decoder_input_count, context_size
        )
        self.decoder = self._declare_decoder()
        self.output_layer = Dense(
            self.arena, "head", architecture.decoder_units, self.output_layout.column_count
        )

    def _declare_encoder(self) -> RecurrentStack:
        """Return the recurrent layers that run once per time step, declared in `arena`."""
        architecture = self.architecture
        layers = []
        input_size = architecture.embedding_size or self.feature_layout.encoder_input_count
        for index in range(architecture.encoder_layers):
            layer = Recurrent(
                self.arena,
                f"encoder{index}",
                cell_named(architecture.cell),
                input_size,
                architecture.encoder_units,
                has_sparse_input=index == 0 and not architecture.embedding_size,
                linear=architecture.activation == "linear",
                clock_group_count=len(architecture.clock),
            )
            layers.append(layer)
            input_size = layer.units
        return RecurrentStack(layers, _ENCODER_FIRST_DROPOUT_SITE)

    def _declare_decoder(self) -> RecurrentStack:
        """Return the recurrent layers that run once per token, declared in `arena`."""
        architecture = self.architecture
        layers = []
        input_size = architecture.context_size
        for index in range(architecture.decoder_layers):
            layer = Recurrent(
                self.arena,
                f"decoder{index}",
                cell_named(architecture.cell),
                input_size,
                architecture.decoder_units,
                linear=architecture.activation == "linear",
            )
            layers.append(layer)
            input_size = layer.units
        return RecurrentStack(layers, _DECODER_FIRST_DROPOUT_SITE)

    def bind_storage(
        self, backend: Backend, values: Matrix, gradient: Matrix | None = None
    ) -> "Network":
        """Use these (1, arena.size) arrays on `backend` as weights and gradient, and return self.

        Only `compute_gradient` needs `gradient`.
        """
        self.backend = backend
        self.values = values
        self.gradient = gradient
        self.arena.bind_storage(values, gradient)
        backend.invalidate_weight_cache()
        return self

    def copy_weights(self) -> dict[str, Array]:
        """Return a NumPy copy of each weight matrix, by name."""
        return self.arena.unpack_weights(self.backend, self.values)

    def count_decoder_activations_per_row(self) -> int:
        """Return how many floats the decoder keeps for each token until its backward pass."""
        activation_count = self.architecture.context_size + self.output_layout.column_count
        for layer in self.decoder.layers:
            gate_count = GATE_SLOT_COUNT * layer.units
            activation_count += gate_count + layer.state_size + layer.units
        return activation_count

    def encode(
        self, rows: EncoderRows, state: Sequence[Matrix], dropout: Dropout = NO_DROPOUT
    ) -> Matrix:
        """Return a context vector for each row, and advance `state` to each batch slot's end.

        `state` comes from `encoder.create_state`, with a row per batch slot.
        """
        backend = self.backend
        row_count = len(rows.packing.row_flags)
        x: Matrix | SparseMatrix = rows.inputs
        if self.encoder_embedding:
            x = backend.get_buffer("encoder input", row_count, self.architecture.embedding_size)
            self.encoder_embedding.forward(backend, x, rows.inputs)
        y = self.encoder.forward(backend, x, rows.packing, state, dropout)
        context_vectors = backend.get_buffer("context", row_count, self.architecture.context_size)
        self.context_layer.forward(backend, context_vectors, y)
        backend.tanh_forward(context_vectors)
        return context_vectors

    def decode(
        self,
        context_vectors: Matrix,
        rows: DecoderRows,
        dropout: Dropout = NO_DROPOUT,
        loss_scale: float = 0.0,
        losses: Matrix | None = None,
    ) -> tuple[Matrix, Matrix]:
        """Run the teacher-forced decoder, and return its outputs and losses.

        Args:
            context_vectors: The result of `encode` for the same batch.
            rows: The decoder's inputs and targets, with N rows.
            dropout: The masks to apply.
            loss_scale: 0 to compute probabilities, or a positive number to compute a gradient.
            losses: Where to write the losses; by default, a buffer of the backend.

        Returns:
            The outputs (N, output_layout.column_count), and each target's negative log
            probability (N, 1) in nats, both in the row order of `rows.softmax_inputs`. If
            `loss_scale` is 0, the first `output_layout.token_count` outputs of a row are its
            probabilities. Otherwise the outputs hold the gradient of loss_scale * sum(losses).
        """
        backend = self.backend
        row_count = len(rows.packing.row_flags)
        x = backend.get_buffer("decoder input", row_count, self.architecture.context_size)
        self.decoder_embedding.forward(backend, x, rows.inputs)
        backend.multiply_sparse(x, context_vectors, rows.step_selector, accumulate=True)
        y = self.decoder.forward(backend, x, rows.packing, None, dropout)

        outputs = backend.get_buffer("outputs", row_count, self.output_layout.column_count)
        if losses is None:
            losses = backend.get_buffer("losses", row_count, 1)
        if rows.row_permutation is None:
            self.output_layer.forward(backend, outputs, y)
            backend.compute_softmax_loss(outputs, losses, rows.softmax_inputs, loss_scale)
        else:
            self._sorted_output_forward(outputs, losses, y, rows, loss_scale)
        return outputs, losses

    def _sorted_output_forward(
        self, outputs: Matrix, losses: Matrix, y: Matrix, rows: DecoderRows, loss_scale: float
    ) -> None:
        """Compute `outputs` and `losses` from the decoder's output `y`, skipping unneeded columns.

        `rows.row_permutation` puts the rows that can emit a pitch first. The others need neither
        the pitch logits nor the pitch-only logit factors (see `output_layer.py`).

        `outputs` and `losses` are in the permuted row order. `loss_scale` is as in `decode`: 0 for
        probabilities, else the gradient's factor. `_output_backward` later overwrites `y` with dy.
        """
        assert rows.row_permutation is not None
        backend = self.backend
        self._unsorted_y = y
        sorted_y = backend.get_buffer("sorted decoder output", *y.shape)
        backend.multiply_sparse(sorted_y, y, rows.row_permutation)

        pitched_rows = slice(rows.pitched_row_count)
        unpitched_rows = slice(rows.pitched_row_count, None)
        blocks = (
            OutputBlock(pitched_rows, FULL_SLICE),
            OutputBlock(unpitched_rows, slice(*get_unpitched_columns(self.output_layout))),
        )
        self.output_layer.forward(backend, outputs, sorted_y, blocks)

        factor_columns = rows.softmax_inputs.factor_columns
        for block_rows, factor_count in (
            (pitched_rows, len(factor_columns)),
            (unpitched_rows, self.output_layout.all_token_factor_count),
        ):
            softmax_inputs = rows.softmax_inputs.select_rows(block_rows)
            softmax_inputs = softmax_inputs._replace(factor_columns=factor_columns[:factor_count])
            backend.compute_softmax_loss(
                outputs[block_rows], losses[block_rows], softmax_inputs, loss_scale
            )

    def _output_backward(self, doutputs: Matrix, rows: DecoderRows, accumulate: bool) -> Matrix:
        """Backpropagate through the output layer, and return dy in the decoder's row order.

        If the rows were sorted, sorted_y = P @ y for a permutation P, so dy = P.T @ dsorted_y.
        """
        dy = self.output_layer.backward(self.backend, doutputs, accumulate)
        if rows.row_permutation is None:
            return dy
        self.backend.multiply_sparse(self._unsorted_y, dy, rows.row_permutation.get_transpose())
        return self._unsorted_y

    def compute_gradient(
        self,
        batch: Batch,
        state: Sequence[Matrix],
        loss_scale: float,
        dropout: Dropout = NO_DROPOUT,
    ) -> Matrix:
        """Set `gradient` to that of loss_scale * sum(losses), and return the losses (tokens, 1).

        This runs forward, advancing the encoder's `state`, and then through the layers in reverse.
        The decoder's sequences are independent, so it goes forward and backward one micro-batch
        at a time, which bounds its working set. With S the sparse matrix that selects each decoder
        row's step, the decoder's input is x = embedding + S @ context, so

            dcontext = S.T @ dx    (summed over the micro-batches)
        """
        backend = self.backend
        context_vectors = self.encode(batch.encoder, state, dropout)
        dcontext = backend.get_buffer("dcontext", *context_vectors.shape)
        losses = backend.get_buffer("losses", len(batch.token_indices), 1)

        first_row = 0
        for index, rows in enumerate(batch.micro_batches or [batch.decoder]):
            accumulate = index > 0
            stop_row = first_row + len(rows.packing.row_flags)
            decoder_dropout = replace(dropout, seed=dropout.seed + index * _MICRO_BATCH_SEED_STRIDE)
            doutputs, _ = self.decode(
                context_vectors, rows, decoder_dropout, loss_scale, losses[first_row:stop_row]
            )
            dy = self._output_backward(doutputs, rows, accumulate)
            dx = self.decoder.backward(backend, dy, decoder_dropout, accumulate)
            self.decoder_embedding.backward(backend, dx, accumulate)
            backend.multiply_sparse(dcontext, dx, rows.step_selector.get_transpose(), accumulate)
            first_row = stop_row

        backend.tanh_backward(dcontext, context_vectors)
        dencoder_output = self.context_layer.backward(backend, dcontext)
        dencoder_input = self.encoder.backward(backend, dencoder_output, dropout)
        if self.encoder_embedding:
            self.encoder_embedding.backward(backend, dencoder_input)
        return losses
