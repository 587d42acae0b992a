"""Small random inputs for network tests, and tools for checking gradients."""

from typing import NamedTuple

import numpy as np

from dtrunp.corpus.corpus import CorpusEntry
from dtrunp.kernels.backend import SoftmaxInputs
from dtrunp.kernels.cpu.backend import CpuBackend
from dtrunp.music.score import Score
from dtrunp.music.time import BAR_DTYPE
from dtrunp.network.architecture import Architecture
from dtrunp.network.batch_slots import TrainingBatchStream
from dtrunp.network.network import Network
from dtrunp.nn.dropout import Dropout
from dtrunp.tokenization.augmentation import Augmentation


def make_random_score(rng, note_count=12, onset_unit_ticks=12, part_count=1):
    """Return a score in 3/4 with chords, and onsets on multiples of `onset_unit_ticks`."""
    onsets = np.cumsum(rng.choice([0, 0, 1, 2, 5], note_count)) * onset_unit_ticks
    durations = rng.choice([6, 12, 24, 48, 96], note_count)
    pitches = rng.integers(55, 72, note_count)
    score = Score(onsets, durations, pitches, bars=np.array([(0, 144)], BAR_DTYPE))
    if part_count == 1:
        return score.sort_and_deduplicate()
    part_indices = rng.integers(0, part_count, note_count)
    programs = rng.integers(-1, 128, part_count)
    return score.assign_parts(part_indices, programs)[0]


def make_tiny_architecture(
    tokenizer_name="default",
    cell="dtru",
    units=5,
    *,
    uses_logit_factors=None,
    uses_feature_state=None,
    embedding_size=None,
    encoder_layers=2,
    decoder_layers=2,
    decoder_units=None,
    **other_fields,
):
    """Return an architecture whose sizes all differ, so that a transposed matrix is an error.

    A "+" after `tokenizer_name` enables the feature state, which "parts" always has. The "paper"
    tokenizer has neither an embedding nor logit factors. Keywords override `Architecture`'s fields.
    """
    is_paper = tokenizer_name == "paper"
    if uses_logit_factors is None:
        uses_logit_factors = not is_paper
    if uses_feature_state is None:
        uses_feature_state = tokenizer_name == "parts" or tokenizer_name.endswith("+")
    if embedding_size is None:
        embedding_size = 0 if is_paper else units + 1
    return Architecture(
        tokenizer_name.rstrip("+"),
        cell,
        encoder_layers=encoder_layers,
        encoder_units=units,
        decoder_layers=decoder_layers,
        decoder_units=decoder_units or units - 1,
        context_size=units - 2,
        embedding_size=embedding_size,
        uses_logit_factors=uses_logit_factors,
        uses_feature_state=uses_feature_state,
        **other_fields,
    )


def make_random_network(architecture, backend=None, seed=0):
    """Return a bound network with noise added to its initial weights, so that no bias is zero."""
    backend = backend or CpuBackend()
    network = Network(architecture)
    rng = np.random.default_rng(seed)
    weights = {}
    for name, initial in network.arena.initialize_weights(seed).items():
        noise = rng.normal(0, 0.2 / len(initial) ** 0.5, initial.shape)
        weights[name] = initial + noise.astype(np.float32)
    values = network.arena.flatten_weights(backend, weights)
    return network.bind_storage(backend, values, backend.allocate_zeros(*values.shape))


def make_random_batch(architecture, slot_count, window_steps, seed=0, note_count=6):
    """Return a stream's second batch, in which some slots continue a piece and others start one."""
    rng = np.random.default_rng(seed)
    part_count = min(architecture.tokenizer.max_part_count, 3)
    onset_unit_ticks = 72 if part_count > 1 else 12  # long enough for lookback to earlier bars
    scores = [
        make_random_score(rng, note_count + index, onset_unit_ticks, part_count)
        for index in range(5)
    ]
    entries = [CorpusEntry.from_score(str(index), score) for index, score in enumerate(scores)]
    augmentation = Augmentation(
        max_transposition=3, hidden_metre_probability=0.3, conditioning_probability=0.5
    )
    stream = TrainingBatchStream(
        architecture, entries, slot_count, window_steps, augmentation, seed
    )
    stream.build_next_batch()
    return stream.build_next_batch()


def make_random_softmax_inputs(rng, row_count, token_count):
    """Return `SoftmaxInputs` with two logit factors and four biases per row, and random outputs.

    After the tokens' columns, the outputs have two gates and then three classes for each factor.
    """
    biases_per_row = 4
    class_map_count = 5
    targets = rng.integers(0, token_count, row_count)
    legal_starts = rng.integers(0, targets + 1)
    legal_stops = rng.integers(targets + 1, token_count + 1)
    factor_map_indices = rng.integers(0, class_map_count, (row_count, 2))
    class_maps = rng.integers(0, 3, (class_map_count, token_count), np.uint8)
    row_of_bias = np.arange(row_count).repeat(biases_per_row)
    bias_spans = biases_per_row * np.arange(row_count)[:, None] + [0, biases_per_row]
    bias_token_ids = rng.integers(legal_starts[row_of_bias], legal_stops[row_of_bias])
    bias_columns = rng.choice([-1, token_count, token_count + 1], len(row_of_bias))  # -1: ungated
    inputs = SoftmaxInputs(
        legal_ranges=np.column_stack([legal_starts, legal_stops]).astype(np.int32),
        targets=targets.astype(np.int32),
        factor_map_indices=factor_map_indices.astype(np.int32),
        bias_spans=bias_spans.astype(np.int32),
        factor_columns=np.array([token_count + 2, token_count + 5], np.int32),
        class_maps=class_maps,
        bias_token_ids=bias_token_ids.astype(np.int32),
        bias_columns=bias_columns.astype(np.int32),
        bias_values=rng.normal(size=len(row_of_bias)).astype(np.float32),
    )
    return inputs, rng.normal(size=(row_count, token_count + 8))


class PassResult(NamedTuple):
    """The results of one forward and backward pass, as NumPy arrays."""

    losses: np.ndarray
    gradients: dict[str, np.ndarray]
    final_states: list[np.ndarray]


def run_forward_backward(network, batch, dropout=0.0):
    """Return the `PassResult` of `batch`, from a random encoder state that is always the same."""
    backend = network.backend
    rng = np.random.default_rng(1)
    slot_count = int(batch.encoder.packing.step_offsets[1])
    states = [
        backend.copy_to_device(rng.uniform(-1, 1, zero_state.shape).astype(np.float32))
        for zero_state in network.encoder.create_state(backend, slot_count)
    ]
    backend.invalidate_weight_cache()
    losses = network.compute_gradient(batch, states, 1.0, Dropout(dropout, seed=7))
    return PassResult(
        losses=backend.download_matrix(losses).copy(),
        gradients=network.arena.unpack_weights(backend, network.gradient),
        final_states=[backend.download_matrix(state) for state in states],
    )


def compute_relative_error(actual, expected):
    """Return |actual - expected| / |expected| in the L2 norm. `actual` must be finite."""
    assert np.isfinite(actual).all()
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-12)


def assert_passes_match(actual, expected, tolerance):
    """Assert that each array of two `PassResult`s has a relative error below `tolerance`."""
    assert compute_relative_error(actual.losses, expected.losses) < tolerance
    for name, gradient in expected.gradients.items():
        assert compute_relative_error(actual.gradients[name], gradient) < tolerance, name
    for state, expected_state in zip(actual.final_states, expected.final_states, strict=True):
        assert compute_relative_error(state, expected_state) < tolerance


def estimate_directional_derivative(compute_loss, value, direction, step=1e-6):
    """Return the central difference of `compute_loss()` as `value` moves along `direction`.

    `value` is modified in place, and then restored.
    """
    original = value.copy()
    value += step * direction
    loss_above = compute_loss()
    value[...] = original - step * direction
    loss_below = compute_loss()
    value[...] = original
    return (loss_above - loss_below) / (2 * step)


def assert_gradient_matches(compute_loss, value, gradient, rng, label=""):
    """Assert that `gradient` gives the loss's central difference along a random direction."""
    direction = rng.normal(size=value.shape)
    expected = estimate_directional_derivative(compute_loss, value, direction)
    tolerance = max(1e-5 * abs(expected), 1e-6)
    assert abs(np.vdot(gradient, direction) - expected) <= tolerance, label
