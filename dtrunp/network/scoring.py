"""Scoring known pieces with a network, by teacher forcing in batches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.backend import Matrix
from ..tokenization.tokenizer import TokenSequence
from .batch import Batch, BatchBuilder, Segment
from .batch_slots import schedule_scoring_segments
from .network import Network

_STEPS_PER_BATCH = 2048


class EncodedBatch(NamedTuple):
    """One batch of segments, after the encoder has run.

    Attributes:
        piece_indices: Each segment's index among the pieces that are being scored.
        segments: The steps that the batch covers.
        batch: The network's inputs.
        context_vectors: The encoder's result, which the next batch overwrites.
    """

    piece_indices: list[int]
    segments: list[Segment]
    batch: Batch
    context_vectors: Matrix

    def compute_distributions(self, network: Network) -> list[Array]:
        """Return, for each segment, the distribution before each token: (tokens, vocabulary)."""
        outputs, _ = network.decode(self.context_vectors, self.batch.decoder)
        host_outputs = network.backend.download_matrix(outputs)
        rows_in_token_order = np.argsort(self.batch.token_indices)
        probabilities = host_outputs[rows_in_token_order, : network.output_layout.token_count]
        segment_stops = np.cumsum([len(segment.token_ids) for segment in self.segments])
        return np.split(probabilities, segment_stops[:-1])


def encode_in_batches(network: Network, pieces: Sequence[TokenSequence]) -> Iterator[EncodedBatch]:
    """Run the encoder over every piece, and yield each batch. A piece's segments come in order."""
    batch_builder = None
    state: list[Matrix] = []
    for piece_indices, segments in schedule_scoring_segments(pieces, _STEPS_PER_BATCH):
        if batch_builder is None:
            slot_count = segments[-1].slot + 1  # the first batch uses every slot
            batch_builder = BatchBuilder(network.architecture, slot_count)
            state = network.encoder.create_state(network.backend, slot_count)
        batch = batch_builder.build_batch(segments)
        context_vectors = network.encode(batch.encoder, state)
        yield EncodedBatch(piece_indices, segments, batch, context_vectors)


def compute_total_loss(network: Network, pieces: Sequence[TokenSequence]) -> float:
    """Return the negative log probability of all the pieces' tokens, in nats."""
    total_nats = 0.0
    for encoded in encode_in_batches(network, pieces):
        _, losses = network.decode(encoded.context_vectors, encoded.batch.decoder)
        total_nats += float(network.backend.download_matrix(losses).sum(dtype=np.float64))
    return total_nats
