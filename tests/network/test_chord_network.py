"""The chord network's gradients against central differences, in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrunp.featurization.chord_features import compute_chord_features
from dtrunp.network.chord_network import PITCH_CLASS_COUNT, ChordNetwork
from dtrunp.tokenization.chords import CHORD_SHAPE_COUNT

from ..support.builders import estimate_directional_derivative

UNITS = 6
SHAPES = np.array([0, 68, 72, 584, 2047])


@given(seed=st.integers(0, 2**32 - 1), use_dropout=st.booleans())
def test_gradients_match_central_differences(seed, use_dropout):
    rng = np.random.default_rng(seed)
    network = ChordNetwork(UNITS)
    values, gradient = rng.normal(0, 0.3, (2, 1, network.arena.size))
    network.arena.bind_storage(values, gradient)
    # Three basses and three shapes, so that chords repeat.
    chord_codes = rng.integers(3, size=20) * CHORD_SHAPE_COUNT + rng.choice(SHAPES[:3], 20)
    context_starts = np.array([0, 0, 4, 0])
    target_indices = np.array([0, 5, 12, 19])
    features = compute_chord_features(chord_codes, context_starts, target_indices)
    dropout_mask = None
    if use_dropout:
        is_kept = rng.random((PITCH_CLASS_COUNT * len(target_indices), UNITS)) < 0.5
        dropout_mask = np.where(is_kept, 2.0, 0.0)
    logits, activations = network.forward(features, SHAPES, dropout_mask)
    upstream = rng.normal(size=logits.shape)
    network.backward(upstream, activations)

    def compute_loss():
        logits, _ = network.forward(features, SHAPES, dropout_mask)
        return np.vdot(upstream, logits)

    for parameter in network.arena:
        direction = rng.normal(size=parameter.shape)
        # A small step rarely crosses a relu's kink.
        expected = estimate_directional_derivative(compute_loss, parameter.value, direction, 1e-8)
        actual = np.vdot(parameter.gradient, direction)
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4), parameter.name
