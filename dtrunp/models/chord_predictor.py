"""Predicting each chord of a sequence, as a distribution over all 24,576 chord codes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..arrays import Array, compute_softmax
from ..featurization.chord_features import compute_chord_features
from ..kernels.cpu.backend import CpuBackend
from ..network.chord_network import ChordNetwork
from ..tokenization.chords import CHORD_SHAPE_COUNT, ChordSequence

_CHORDS_PER_BLOCK = 32  # bounds the size of the (chords, chord codes) arrays


def _build_network(weights: Mapping[str, Array]) -> ChordNetwork:
    """Return a single-threaded CPU network with `weights`, which are keyed by parameter name."""
    hidden_size = len(weights["second"])
    network = ChordNetwork(hidden_size)
    flat_weights = network.arena.flatten_weights(CpuBackend(threads=1), weights)
    network.arena.bind_storage(flat_weights, None)
    return network


class ChordPredictor:
    """The arithmetic mean of the distributions of several chord networks."""

    def __init__(self, network_weights: Sequence[Mapping[str, Array]]) -> None:
        self._networks = [_build_network(weights) for weights in network_weights]

    def score_sequence(self, chords: ChordSequence) -> Iterator[Array]:
        """Yield each chord's distribution given the earlier ones, in (chords, codes) blocks."""
        all_shapes = np.arange(CHORD_SHAPE_COUNT)
        for block_start in range(0, len(chords), _CHORDS_PER_BLOCK):
            block_stop = min(block_start + _CHORDS_PER_BLOCK, len(chords))
            chord_indices = np.arange(block_start, block_stop)
            piece_starts = np.zeros_like(chord_indices)  # `chords` is a single piece
            features = compute_chord_features(chords.codes, piece_starts, chord_indices)
            distributions = []
            for network in self._networks:
                logits = network.forward(features, all_shapes)[0]
                distributions.append(compute_softmax(logits.reshape(len(chord_indices), -1)))
            yield np.mean(distributions, axis=0)
