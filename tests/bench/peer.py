"""dtrunp's encoder-decoder in PyTorch, as a skilled user would write it.

Every doubt is resolved in the peer's favour: its batches are on its device before timing starts,
and it does not reset a batch slot's state when a piece ends inside a window.

Importing this module must not import Numba, because the peer's memory use is measured.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dtrunp.arrays import Array, concatenate_ranges

from .peer_layers import LayerWeights, LibraryStack, LoopedStack

if TYPE_CHECKING:
    from dtrunp.kernels.backend import SoftmaxInputs
    from dtrunp.kernels.sparse import SparseMatrix
    from dtrunp.network.architecture import Architecture
    from dtrunp.network.batch import Batch, DecoderRows, EncoderRows
    from dtrunp.training.config import TrainingConfig

_AVERAGING_RATE = 0.01  # only the cost of averaging matters here, not its result


class Styles(NamedTuple):
    """How each half is implemented: "loop", "compiled", or (except for DTRU) "library"."""

    encoder: str
    decoder: str


_LOOP_STYLES = Styles("loop", "loop")


def list_styles(cell_name: str, include_compiled: bool) -> list[Styles]:
    """Return every implementation of this cell's network that might be the fastest."""
    looped_styles = ["loop", "compiled"] if include_compiled else ["loop"]
    if cell_name == "dtru":
        return [Styles(style, style) for style in looped_styles]
    return [Styles("library", decoder_style) for decoder_style in ["library", *looped_styles]]


class EmbeddingBags(NamedTuple):
    """A sparse matrix as `embedding_bag` takes it: `offsets` has each row's first entry."""

    indices: Tensor
    offsets: Tensor
    weights: Tensor


class LogitFactors(NamedTuple):
    """The logit factors of the legal tokens, as indices into flattened matrices.

    Attributes:
        logit_indices: (legal tokens,) into the (rows, tokens) logits.
        output_indices: (legal tokens * factors,) into the (rows, columns) outputs.
    """

    logit_indices: Tensor
    output_indices: Tensor


class LogitBiases(NamedTuple):
    """Logit biases. Each adds `gated_values * outputs[gate_indices] + constants` to one logit.

    Both kinds of index are into flattened matrices, as in `LogitFactors`.
    """

    logit_indices: Tensor
    gate_indices: Tensor
    gated_values: Tensor
    constants: Tensor


class EncoderTensors(NamedTuple):
    """`EncoderRows` on the peer's device. `inputs` is dense if there is no embedding."""

    inputs: EmbeddingBags | Tensor
    row_counts: list[int]


class DecoderTensors(NamedTuple):
    """`DecoderRows` on the peer's device. `step_indices` has each row's encoder row."""

    inputs: EmbeddingBags
    row_counts: list[int]
    step_indices: Tensor
    targets: Tensor
    is_illegal: Tensor
    factors: LogitFactors | None
    biases: LogitBiases | None


class PeerBatch(NamedTuple):
    encoder: EncoderTensors
    decoder: DecoderTensors


def _convert_to_bags(matrix: SparseMatrix, device: str) -> EmbeddingBags:
    row_starts, row_stops = matrix.row_spans.T
    row_lengths = row_stops - row_starts
    offsets = np.cumsum(row_lengths) - row_lengths
    entries = row_starts.repeat(row_lengths) + concatenate_ranges(row_lengths)
    return EmbeddingBags(
        indices=torch.tensor(matrix.column_indices[entries].astype(np.int64), device=device),
        offsets=torch.tensor(offsets.astype(np.int64), device=device),
        weights=torch.tensor(matrix.values[entries], device=device),
    )


def _embed_bags(table: Tensor, bags: EmbeddingBags) -> Tensor:
    return functional.embedding_bag(
        bags.indices, table, bags.offsets, mode="sum", per_sample_weights=bags.weights
    )


def _build_stack(
    cell_name: str,
    weights: Mapping[str, Array],
    prefix: str,
    layer_count: int,
    style: str,
    dropout: float,
) -> nn.Module:
    """Return the recurrent layers whose weights' names start with `prefix`."""
    layers = []
    for layer_index in range(layer_count):
        name = f"{prefix}{layer_index}"
        if f"{name}.input.table" in weights:  # a layer with sparse input, whose bias is a row of it
            input_weight = weights[f"{name}.input.table"]
        else:
            input_weight = weights[f"{name}.input.weight"]
        bias = weights.get(f"{name}.input.bias", np.zeros_like(input_weight[:1]))
        layers.append(LayerWeights(input_weight, bias, weights[f"{name}.state"]))
    if style == "library":
        return LibraryStack(cell_name, layers, dropout)
    return LoopedStack(cell_name, layers, dropout, is_compiled=style == "compiled")


class Peer(nn.Module):
    """The network, with a copy of `weights`, which are named as in model files."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Mapping[str, Array],
        styles: Styles = _LOOP_STYLES,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.input_count = architecture.feature_layout.encoder_input_count
        self.output_count = architecture.feature_layout.output_count
        self.token_count = architecture.tokenizer.vocabulary_size
        self.has_encoder_embedding = "hearing.table" in weights
        cell_name = architecture.cell
        self.encoder = _build_stack(
            cell_name, weights, "encoder", architecture.encoder_layers, styles.encoder, dropout
        )
        self.decoder = _build_stack(
            cell_name, weights, "decoder", architecture.decoder_layers, styles.decoder, dropout
        )
        # The embeddings ("hearing" for the encoder, "last_choice" for the decoder), the context
        # vector's layer ("feature") and the output layer ("head").
        self.other_weights = nn.ParameterDict(
            {
                name.replace(".", "_"): torch.tensor(array)
                for name, array in weights.items()
                if not name.startswith(("encoder", "decoder"))
            }
        )

    def prepare_batch(self, batch: Batch, device: str = "cpu") -> PeerBatch:
        """Convert a batch to tensors on `device`. Benchmarks do not time this."""
        return PeerBatch(
            self.prepare_encoder_rows(batch.encoder, device),
            self.prepare_decoder_rows(batch.decoder, device),
        )

    def prepare_encoder_rows(self, rows: EncoderRows, device: str = "cpu") -> EncoderTensors:
        bags = _convert_to_bags(rows.inputs, device)
        row_counts = np.diff(rows.packing.step_offsets).tolist()
        if self.has_encoder_embedding:
            return EncoderTensors(bags, row_counts)
        dense_inputs = _embed_bags(torch.eye(self.input_count, device=device), bags)
        return EncoderTensors(dense_inputs, row_counts)

    def prepare_decoder_rows(self, rows: DecoderRows, device: str = "cpu") -> DecoderTensors:
        softmax_inputs = rows.softmax_inputs
        token_ids = np.arange(self.token_count)
        legal_ranges = softmax_inputs.legal_ranges
        is_legal = (token_ids >= legal_ranges[:, :1]) & (token_ids < legal_ranges[:, 1:])
        step_selector = rows.step_selector
        step_indices = step_selector.column_indices[step_selector.row_spans[:, 0]]
        return DecoderTensors(
            inputs=_convert_to_bags(rows.inputs, device),
            row_counts=np.diff(rows.packing.step_offsets).tolist(),
            step_indices=torch.tensor(step_indices.astype(np.int64), device=device),
            targets=torch.tensor(softmax_inputs.targets.astype(np.int64), device=device),
            is_illegal=torch.tensor(~is_legal, device=device),
            factors=self._prepare_logit_factors(softmax_inputs, is_legal, device),
            biases=self._prepare_logit_biases(softmax_inputs, device),
        )

    def _prepare_logit_factors(
        self, inputs: SoftmaxInputs, is_legal: Array, device: str
    ) -> LogitFactors | None:
        if not len(inputs.factor_columns):
            return None
        rows, token_ids = np.nonzero(is_legal)
        classes = inputs.class_maps[inputs.factor_map_indices[rows], token_ids[:, None]]
        output_indices = inputs.factor_columns + classes + rows[:, None] * self.output_count
        return LogitFactors(
            logit_indices=torch.tensor(rows * self.token_count + token_ids, device=device),
            output_indices=torch.tensor(output_indices.ravel(), device=device),
        )

    def _prepare_logit_biases(self, inputs: SoftmaxInputs, device: str) -> LogitBiases | None:
        span_starts, span_stops = inputs.bias_spans.T
        bias_counts = span_stops - span_starts
        if not bias_counts.any():
            return None
        entries = span_starts.repeat(bias_counts) + concatenate_ranges(bias_counts)
        rows = np.arange(len(bias_counts)).repeat(bias_counts)
        token_ids = inputs.bias_token_ids[entries]
        gate_columns = inputs.bias_columns[entries]  # -1 for a constant bias
        gate_indices = rows * self.output_count + gate_columns.clip(0)
        values = inputs.bias_values[entries]
        return LogitBiases(
            logit_indices=torch.tensor(rows * self.token_count + token_ids, device=device),
            gate_indices=torch.tensor(gate_indices, device=device),
            gated_values=torch.tensor(np.where(gate_columns >= 0, values, 0), device=device),
            constants=torch.tensor(np.where(gate_columns < 0, values, 0), device=device),
        )

    def encode(self, rows: EncoderTensors, state: Any) -> tuple[Tensor, Any]:
        """Return each step's context vector, and the encoder's final state."""
        weights = self.other_weights
        inputs = rows.inputs
        if isinstance(inputs, EmbeddingBags):
            embedded = _embed_bags(weights["hearing_table"], inputs)
            inputs = functional.dropout(embedded, self.dropout, self.training)
        hidden, state = self.encoder(inputs, rows.row_counts, state)
        projected = torch.addmm(weights["feature_bias"], hidden, weights["feature_weight"])
        return torch.tanh(projected), state

    def decode(
        self, context_vectors: Tensor, rows: DecoderTensors, state: Any = None
    ) -> tuple[Tensor, Any]:
        """Return each row's logits, with -inf for illegal tokens, and the decoder's final state."""
        weights = self.other_weights
        inputs = context_vectors.index_select(0, rows.step_indices)
        inputs = inputs + _embed_bags(weights["last_choice_table"], rows.inputs)
        inputs = functional.dropout(inputs, self.dropout, self.training)
        hidden, state = self.decoder(inputs, rows.row_counts, state)
        outputs = torch.addmm(weights["head_bias"], hidden, weights["head_weight"])
        if rows.factors is not None:
            outputs = self._sum_logit_terms(outputs, rows.factors, rows.biases)
        return outputs.masked_fill_(rows.is_illegal, -torch.inf), state

    def _sum_logit_terms(
        self, outputs: Tensor, factors: LogitFactors, biases: LogitBiases | None
    ) -> Tensor:
        """Return (rows, tokens) logits: each token's own output, plus its factors and biases."""
        factor_terms = outputs.flatten().index_select(0, factors.output_indices)
        factor_sums = factor_terms.view(len(factors.logit_indices), -1).sum(1)
        logits = outputs[:, : self.token_count].flatten()
        logits = logits.index_add(0, factors.logit_indices, factor_sums)
        if biases is not None:
            gates = outputs.flatten().index_select(0, biases.gate_indices)
            bias_terms = gates * biases.gated_values + biases.constants
            logits = logits.index_add(0, biases.logit_indices, bias_terms.to(outputs.dtype))
        return logits.view(len(outputs), self.token_count)

    def forward(self, batch: PeerBatch, state: Any = None) -> tuple[Tensor, Any]:
        """Return the batch's total loss in nats, and the encoder's final state."""
        context_vectors, state = self.encode(batch.encoder, state)
        logits, _ = self.decode(context_vectors, batch.decoder)
        return functional.cross_entropy(logits, batch.decoder.targets, reduction="sum"), state

    @torch.inference_mode()
    def compute_total_loss(self, batches: Sequence[PeerBatch]) -> float:
        """Return the loss of consecutive batches in nats, with the state carried between them."""
        total_nats = 0.0
        state = None
        for batch in batches:
            loss, state = self(batch, state)
            total_nats += loss.item()
        return total_nats


class PeerTrainer:
    """Cycles through `batches` with fused Adam, and `config`'s clipping, decay and averaging.

    It holds no object of a dtrunp class, so unpickling it does not import Numba.
    """

    def __init__(
        self,
        peer: Peer,
        config: TrainingConfig,
        batches: Sequence[Batch],
        device: str = "cpu",
        precision: str = "fp32",
    ) -> None:
        self.peer = peer.to(device)
        self.completed_updates = 0
        self._device = device
        self._uses_bf16 = precision == "bf16"
        self._max_gradient_norm = config.max_gradient_norm
        self._batches = [peer.prepare_batch(batch, device) for batch in batches]
        self._parameters = list(peer.parameters())
        self.optimizer = torch.optim.AdamW(
            self._parameters,
            config.learning_rate,
            weight_decay=config.weight_decay,
            fused=True,
            capturable=device == "cuda",
        )
        self._averaged_parameters = []
        if config.averaging_fraction:
            self._averaged_parameters = [tensor.detach().clone() for tensor in self._parameters]
        self._encoder_state = None

    def run_update(self) -> Tensor:
        """Take one optimizer step, and return the batch's total loss without waiting for a GPU."""
        batch = self._batches[self.completed_updates % len(self._batches)]
        self.completed_updates += 1
        with torch.autocast(self._device, torch.bfloat16, enabled=self._uses_bf16):
            loss, self._encoder_state = self.peer(batch, self._encoder_state)
        self.optimizer.zero_grad()
        step_count = sum(batch.encoder.row_counts)
        (loss / step_count).backward()
        if self._max_gradient_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._max_gradient_norm, foreach=True)
        self.optimizer.step()
        if self._averaged_parameters:
            with torch.no_grad():
                torch._foreach_lerp_(self._averaged_parameters, self._parameters, _AVERAGING_RATE)
        return loss.detach()
