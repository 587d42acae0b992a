"""Training chord networks on a user's corpus, as part of a surprise analysis."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from ..arrays import Array, compute_softmax
from ..featurization.chord_features import ChordFeatures, compute_chord_features
from ..kernels.cpu.backend import CpuBackend
from ..network.chord_network import PITCH_CLASS_COUNT, ChordNetwork
from ..nn.adam import Adam
from ..tokenization.chords import CHORD_SHAPE_COUNT, ChordSequence
from .config import TrainingConfig

_UNITS = 96
_BATCH_SIZE = 128
_LEARNING_RATE = 6e-3
_DROPOUT = 0.15
_WEIGHT_DECAY = 0.3
_UPDATES_PER_ROOT_CHORD = 15  # times the square root of the corpus's chord count
_MIN_UPDATES = 150
_MAX_UPDATES = 10_000

_COMMON_SHAPE_COUNT = 48  # scored in every batch
_SAMPLED_SHAPE_COUNT = 16  # drawn for each batch, to represent the shapes that are not scored

_ENSEMBLE_SIZE = 3
_LARGE_CORPUS_CHORDS = 200_000  # from this size on, one network is enough

# Experimental stimuli are short, so most examples get only their last few chords as context.
_TRUNCATION_PROBABILITY = 0.6
_MAX_TRUNCATED_CONTEXT = 15  # chords


def _sample_shapes(
    features: ChordFeatures, target_codes: Array, common_shapes: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the sorted shapes for a sampled softmax, and the log of each one's importance weight.

    The shapes of the repeat candidates and of the targets, and `common_shapes`, have weight 1. A
    uniform sample of the other shapes is weighted to represent all of those.

    A chord's code is bass * `CHORD_SHAPE_COUNT` + shape, where the shape is its pitch classes
    relative to the bass. Repeat candidates are earlier chords that the network may predict again.
    """
    weights = np.zeros(CHORD_SHAPE_COUNT, np.float32)
    candidate_codes = features.candidate_codes[features.candidate_codes >= 0]
    weights[candidate_codes % CHORD_SHAPE_COUNT] = 1
    weights[target_codes % CHORD_SHAPE_COUNT] = 1
    weights[common_shapes] = 1
    other_shapes = np.flatnonzero(weights == 0)
    sampled_shapes = rng.permutation(other_shapes)[:_SAMPLED_SHAPE_COUNT]
    weights[sampled_shapes] = len(other_shapes) / max(len(sampled_shapes), 1)
    shapes = np.flatnonzero(weights)
    return shapes, np.log(weights[shapes])


def _sample_examples(
    chord_codes: Array, piece_starts: Array, rng: np.random.Generator
) -> tuple[ChordFeatures, Array]:
    """Return the features and the target codes of a batch of randomly chosen chords.

    `chord_codes` is the concatenated corpus, and `piece_starts` has, for each of its chords, the
    index of the first chord of the same piece.
    """
    target_indices = rng.integers(len(chord_codes), size=_BATCH_SIZE)
    context_lengths = rng.integers(1, _MAX_TRUNCATED_CONTEXT + 1, _BATCH_SIZE)
    is_truncated = rng.random(_BATCH_SIZE) < _TRUNCATION_PROBABILITY
    truncated_starts = np.where(is_truncated, target_indices - context_lengths, 0)
    context_starts = np.maximum(piece_starts[target_indices], truncated_starts)
    features = compute_chord_features(chord_codes, context_starts, target_indices)
    return features, chord_codes[target_indices]


def _compute_gradient(
    network: ChordNetwork,
    features: ChordFeatures,
    target_codes: Array,
    common_shapes: Array,
    rng: np.random.Generator,
) -> None:
    """Set the network's gradient to that of the batch's mean cross-entropy, with dropout.

    The softmax runs over all basses and a sample of the shapes, with each logit raised by the log
    of its importance weight. As for any softmax, dlogit = probability - [is the target].
    """
    shapes, log_weights = _sample_shapes(features, target_codes, common_shapes, rng)
    is_kept = rng.random((_BATCH_SIZE, _UNITS), np.float32) >= _DROPOUT
    example_masks = is_kept / np.float32(1 - _DROPOUT)
    dropout_mask = example_masks.repeat(PITCH_CLASS_COUNT, axis=0)  # the same for every bass
    logits, activations = network.forward(features, shapes, dropout_mask)

    weighted_logits = (logits + log_weights).reshape(_BATCH_SIZE, -1)
    dlogits = compute_softmax(weighted_logits).reshape(logits.shape)
    target_basses, target_shapes = np.divmod(target_codes, CHORD_SHAPE_COUNT)
    dlogits[np.arange(_BATCH_SIZE), target_basses, shapes.searchsorted(target_shapes)] -= 1
    network.backward(dlogits / _BATCH_SIZE, activations)


def _train_chord_network(
    corpus: Sequence[ChordSequence], seed: int, report_progress: Callable[[float], None]
) -> dict[str, Array]:
    """Return one network's averaged weights. `report_progress` receives the fraction completed."""
    chord_codes = np.concatenate([piece.codes for piece in corpus])
    piece_lengths = np.array([len(piece) for piece in corpus])
    piece_starts = (piece_lengths.cumsum() - piece_lengths).repeat(piece_lengths)
    shape_counts = np.bincount(chord_codes % CHORD_SHAPE_COUNT, minlength=CHORD_SHAPE_COUNT)
    common_shapes = np.argsort(-shape_counts, kind="stable")[:_COMMON_SHAPE_COUNT]

    update_count = round(_UPDATES_PER_ROOT_CHORD * math.sqrt(len(chord_codes)))
    update_count = min(max(update_count, _MIN_UPDATES), _MAX_UPDATES)
    schedule = TrainingConfig(update_count, learning_rate=_LEARNING_RATE)

    network = ChordNetwork(_UNITS)
    backend = CpuBackend(threads=1)
    values = network.arena.flatten_weights(backend, network.arena.initialize_weights(seed))
    gradient = backend.allocate_zeros(*values.shape)
    network.arena.bind_storage(values, gradient)
    adam = Adam(
        backend,
        values,
        gradient,
        max_gradient_norm=1,
        weight_decay=_WEIGHT_DECAY,
        averaging_steps=update_count // 5,
    )
    rng = np.random.default_rng(seed)
    for update_number in range(1, update_count + 1):
        features, target_codes = _sample_examples(chord_codes, piece_starts, rng)
        _compute_gradient(network, features, target_codes, common_shapes, rng)
        adam.step(schedule.compute_learning_rate(update_number))
        report_progress(update_number / update_count)
    return network.arena.unpack_weights(backend, adam.averaged_values)


def train_chord_networks(
    corpus: Sequence[ChordSequence], seed: int, report_progress: Callable[[float], None]
) -> list[dict[str, Array]]:
    """Return the weights of an ensemble, whose mean depends on `seed` less than one network does.

    `report_progress` receives the fraction of the work that is complete.
    """
    chord_count = sum(len(piece) for piece in corpus)
    network_count = _ENSEMBLE_SIZE if chord_count < _LARGE_CORPUS_CHORDS else 1

    def report_network_progress(network_index: int, fraction: float) -> None:
        report_progress((network_index + fraction) / network_count)

    with threadpool_limits(1, "blas"):  # the products are too small to gain from threads
        return [
            _train_chord_network(corpus, seed + index, partial(report_network_progress, index))
            for index in range(network_count)
        ]
