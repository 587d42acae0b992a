"""Building the encoder's and the decoder's input rows from segments of tokenized pieces.

Both halves take packed sequences (see `nn/packing.py`). The encoder has a sequence per batch slot
and a row per step. The decoder has a sequence per step and a row per token, so its sequences are
short, numerous and independent of each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..arrays import Array, concatenate_ranges
from ..featurization.decoder_inputs import (
    DECODER_CURSOR,
    DecoderInputs,
    write_decoder_inputs,
    write_teacher_forced_cursors,
)
from ..featurization.encoder_inputs import TOKEN_HISTORY, EncoderInputs, write_segment_inputs
from ..featurization.feature_state import FEATURE_STATE
from ..featurization.layout import FeatureLayout
from ..featurization.token_features import TokenFeatures
from ..kernels.backend import KEEP_STATE_FLAG, SequencePacking, SoftmaxInputs
from ..kernels.sparse import SparseMatrix
from ..nn.packing import compute_packed_offsets
from ..tokenization.tokenizer import TokenSequence
from .architecture import Architecture
from .output_layer import build_output_layout, is_pitch_legal


class Segment(NamedTuple):
    """Steps `start:stop` of a piece, assigned to a batch slot (a row of the encoder's state)."""

    slot: int
    tokens: TokenSequence
    start: int
    stop: int

    @property
    def step_count(self) -> int:
        """The number of time steps (onsets, or frames of a piano roll) in the segment."""
        return self.stop - self.start

    @property
    def token_ids(self) -> Array:
        """The ids of all tokens in the piece's time steps `start:stop`, in order, as a view."""
        offsets = self.tokens.step_offsets
        return self.tokens.token_ids[offsets[self.start] : offsets[self.stop]]

    @property
    def tokens_per_step(self) -> Array:
        """The number of tokens in each of the piece's time steps `start:stop`."""
        offsets = self.tokens.step_offsets[self.start : self.stop + 1]
        return offsets[1:] - offsets[:-1]

    @property
    def preceding_token_count(self) -> int:
        """Tokens in the step before `start`, which are the first step's input; 0 if none."""
        offsets = self.tokens.step_offsets
        return int(offsets[self.start] - offsets[max(self.start - 1, 0)])


@dataclass(frozen=True)
class EncoderRows:
    """The encoder's sparse `inputs`, with a row per step, and how its rows form sequences."""

    packing: SequencePacking
    inputs: SparseMatrix


@dataclass(frozen=True)
class DecoderRows:
    """The teacher-forced decoder's inputs and targets, with a row per token.

    Attributes:
        packing: How the rows form sequences, one for each step.
        step_selector: (rows, encoder rows). Its product with the context vectors gives each row
            the context vector of its step.
        inputs: The previous token and its features.
        softmax_inputs: Each row's target, legal tokens, logit factors and logit biases.
        row_permutation: If set, it reorders the rows before the output layer, and
            `softmax_inputs` is already in that order.
        pitched_row_count: With `row_permutation`, how many leading rows can emit a pitch.
    """

    packing: SequencePacking
    step_selector: SparseMatrix
    inputs: SparseMatrix
    softmax_inputs: SoftmaxInputs
    row_permutation: SparseMatrix | None = None
    pitched_row_count: int = 0

    def sort_pitched_rows_first(self, feature_layout: FeatureLayout) -> "DecoderRows":
        """Return these rows with a permutation that puts those that can emit a pitch first.

        The output layer can then skip most columns for the other rows (see `output_layer.py`).
        Sort last: `select_sequences` and `split_into_micro_batches` need unsorted rows.
        """
        first_legal_tokens = self.softmax_inputs.legal_ranges[:, 0]
        is_pitched = is_pitch_legal(build_output_layout(feature_layout), first_legal_tokens)
        if is_pitched.all() or not is_pitched.any():
            return self
        order = np.argsort(~is_pitched, kind="stable")
        permutation = SparseMatrix.from_row_indices(order, len(order))
        permutation.get_transpose()  # cached now, on the prefetch thread, for the backward pass
        return replace(
            self,
            softmax_inputs=self.softmax_inputs.select_rows(order),
            row_permutation=permutation,
            pitched_row_count=int(is_pitched.sum()),
        )

    def select_sequences(self, start: int, stop: int) -> "DecoderRows":
        """Return the rows of sequences `start:stop`, packed on their own.

        A decoder sequence is the tokens of one time step. Sequences are numbered longest first.
        """
        offsets = self.packing.step_offsets
        # At each position in a sequence, how many of the selected sequences have a row.
        row_counts = np.minimum(np.diff(offsets), stop) - start
        row_counts = row_counts[row_counts > 0]
        first_rows = offsets[: len(row_counts)] + start
        rows = first_rows.repeat(row_counts) + concatenate_ranges(row_counts)
        selected_offsets = np.r_[0, row_counts.cumsum()].astype(np.int32)
        return DecoderRows(
            packing=SequencePacking(selected_offsets, self.packing.row_flags[rows]),
            step_selector=self.step_selector.select_rows(rows),
            inputs=self.inputs.select_rows(rows),
            softmax_inputs=self.softmax_inputs.select_rows(rows),
        )

    def split_into_micro_batches(self, max_count: int) -> list["DecoderRows"]:
        """Return up to `max_count` groups of whole sequences, with about as many rows in each.

        A decoder sequence is the tokens of one time step, with a row for each token.
        """
        if max_count <= 1:
            return [self]
        sequence_of_row = concatenate_ranges(np.diff(self.packing.step_offsets))
        cumulative_rows = np.bincount(sequence_of_row).cumsum()
        target_rows = cumulative_rows[-1] * np.arange(1, max_count + 1) // max_count
        # Each group ends with the first sequence that reaches its target.
        group_stops = cumulative_rows.searchsorted(target_rows) + 1
        boundaries = np.unique(np.r_[0, group_stops]).tolist()
        return [self.select_sequences(start, stop) for start, stop in pairwise(boundaries)]


@dataclass(frozen=True)
class Batch:
    """Everything that the network needs for one forward and backward pass.

    Attributes:
        encoder: A row per step.
        decoder: A row per token.
        token_indices: For each decoder row, its target's index in the segments' concatenated
            tokens. Sorting the rows by it restores the segments' order.
        micro_batches: If not empty, `Network.compute_gradient` processes these groups of the
            decoder's rows one at a time, instead of `decoder`.
    """

    encoder: EncoderRows
    decoder: DecoderRows
    token_indices: Array
    micro_batches: Sequence[DecoderRows] = ()

    @property
    def step_count(self) -> int:
        """The number of time steps over all batch slots, which is the encoder's row count."""
        return len(self.encoder.packing.row_flags)


class BatchBuilder:
    """Computes the input features of successive batches.

    Features depend on a piece's past, which is kept for each batch slot. A slot's segments must
    therefore be consecutive, from one batch to the next, until a new piece starts.

    Attributes:
        histories: Each slot's `TOKEN_HISTORY` record.
        feature_states: Each slot's `FEATURE_STATE` record.
    """

    def __init__(self, architecture: Architecture, slot_count: int) -> None:
        self._feature_layout = architecture.feature_layout
        self._clock_periods = np.array(architecture.clock)
        self.histories = np.zeros(slot_count, TOKEN_HISTORY)
        self.feature_states = np.zeros(slot_count, FEATURE_STATE)

    def build_batch(self, segments: Sequence[Segment]) -> Batch:
        """Return the batch for these segments, and advance their slots' records.

        `segments` must be sorted by slot. As packing requires, no slot may have more steps in
        total than the slot before it.

        A slot is one row of the encoder's state. Its records, in `histories` and `feature_states`,
        summarise the earlier steps of its current piece.
        """
        layout = self._feature_layout
        token_ids = np.concatenate([segment.token_ids for segment in segments])
        token_count = len(token_ids)

        slot_of_step = np.repeat(
            [segment.slot for segment in segments], [segment.step_count for segment in segments]
        )
        steps_per_slot = np.bincount(slot_of_step)
        packed_offsets = compute_packed_offsets(steps_per_slot)
        row_of_step = packed_offsets[concatenate_ranges(steps_per_slot)] + slot_of_step

        # A step's input is the previous step's tokens, which may precede its segment.
        input_token_count = token_count + sum(segment.preceding_token_count for segment in segments)
        encoder_inputs = EncoderInputs.allocate(
            layout, self._clock_periods, len(row_of_step), input_token_count, token_count
        )
        token_features = encoder_inputs.allocate_token_features(layout, token_count)
        sparse_inputs = self._write_features(encoder_inputs, token_features, segments, row_of_step)
        encoder_rows = EncoderRows(
            SequencePacking(packed_offsets, encoder_inputs.pulse), sparse_inputs
        )

        decoder_offsets, cursors = self._pack_decoder_rows(segments, token_ids, row_of_step)
        token_indices = cursors["feature_row"].copy()
        decoder_rows = self._build_decoder_rows(
            decoder_offsets, cursors, token_ids[token_indices], encoder_inputs, token_features
        )
        return Batch(encoder_rows, decoder_rows, token_indices)

    def _write_features(
        self,
        encoder_inputs: EncoderInputs,
        token_features: TokenFeatures,
        segments: Sequence[Segment],
        row_of_step: Array,
    ) -> SparseMatrix:
        """Fill `encoder_inputs` and `token_features`, and return the encoder's input matrix.

        `row_of_step` has the encoder row of each of the segments' steps, in order.

        `token_features` receives the decoder's features for each token. Each segment also advances
        its slot's records in `histories` and `feature_states`.
        """
        entry_count = 0
        first_step = 0
        first_token = 0
        for segment in segments:
            stop_step = first_step + segment.step_count
            # The kernel updates the first record of each array.
            slot_records = self.histories[segment.slot :], self.feature_states[segment.slot :]
            entry_count = write_segment_inputs(
                encoder_inputs,
                entry_count,
                row_of_step[first_step:stop_step],
                token_features,
                first_token,
                slot_records,
                self._feature_layout,
                segment.tokens,
                segment.start,
            )
            first_step = stop_step
            first_token += len(segment.token_ids)
        return SparseMatrix(
            encoder_inputs.spans,
            encoder_inputs.columns[:entry_count],
            encoder_inputs.values[:entry_count],
            self._feature_layout.encoder_input_count,
        )

    def _pack_decoder_rows(
        self, segments: Sequence[Segment], token_ids: Array, row_of_step: Array
    ) -> tuple[Array, Array]:
        """Return the decoder's packed offsets, and a `DECODER_CURSOR` record for each row.

        The decoder has a sequence per time step, longest first, and a row per token. Offset t is
        the first row of the tokens at index t of their steps. A cursor holds what is needed to
        build its row's input. `token_ids` is the segments' tokens concatenated, and `row_of_step`
        has the encoder row of each of their steps.
        """
        grammar = self._feature_layout.grammar
        tokens_per_step = np.concatenate([segment.tokens_per_step for segment in segments])
        part_counts = [len(segment.tokens.programs) for segment in segments]
        step_counts = [segment.step_count for segment in segments]
        initial_state_of_step = grammar.initial_states[part_counts].repeat(step_counts)
        packed_offsets = compute_packed_offsets(tokens_per_step)
        longest_steps_first = np.argsort(-tokens_per_step, kind="stable")
        cursors = np.empty(len(token_ids), DECODER_CURSOR)
        write_teacher_forced_cursors(
            cursors,
            packed_offsets,
            row_of_step,
            initial_state_of_step,
            tokens_per_step.cumsum(),
            longest_steps_first,
            token_ids,
            grammar,
        )
        return packed_offsets, cursors

    def _build_decoder_rows(
        self,
        packed_offsets: Array,
        cursors: Array,
        targets: Array,
        encoder_inputs: EncoderInputs,
        token_features: TokenFeatures,
    ) -> DecoderRows:
        """Return the decoder's rows, given a cursor and a target token for each.

        `packed_offsets` and `cursors` come from `_pack_decoder_rows`. `encoder_inputs` and
        `token_features` must already be filled by `_write_features`.
        """
        layout = self._feature_layout
        row_count = len(cursors)
        inputs = DecoderInputs.allocate(layout, row_count)
        entry_count = write_decoder_inputs(inputs, cursors, encoder_inputs, token_features, layout)
        # Buffers are trimmed to the used length, because they may be copied to another process or
        # to a GPU. The bias arrays keep one element even if no row has a bias.
        bias_count = max(token_features.bias_count, 1)
        softmax_inputs = SoftmaxInputs(
            legal_ranges=inputs.legal_ranges,
            targets=targets,
            factor_map_indices=inputs.factor_map_rows,
            bias_spans=inputs.bias_spans,
            factor_columns=layout.factor_columns,
            class_maps=encoder_inputs.class_maps[: token_features.class_map_count],
            bias_token_ids=token_features.bias_tokens[:bias_count],
            bias_columns=token_features.bias_columns[:bias_count],
            bias_values=token_features.bias_values[:bias_count],
        )
        row_flags = np.full(row_count, KEEP_STATE_FLAG, np.int32)  # no resets, and no clocks
        step_count = len(encoder_inputs.spans)
        return DecoderRows(
            packing=SequencePacking(packed_offsets, row_flags),
            step_selector=SparseMatrix.from_row_indices(cursors["step_row"], step_count),
            inputs=SparseMatrix(
                inputs.spans,
                inputs.columns[:entry_count],
                inputs.values[:entry_count],
                layout.decoder_input_count,
            ),
            softmax_inputs=softmax_inputs,
        )
