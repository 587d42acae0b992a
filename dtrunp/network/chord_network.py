"""A feed-forward network that predicts the next chord.

A chord is a bass pitch class and a *shape*, the set of pitch classes above that bass. The network
runs once for each of the 12 basses, on features rotated to start from that bass. It is therefore
equivariant: transposing the earlier chords transposes the prediction.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..featurization.chord_features import (
    CANDIDATE_FEATURE_COUNT,
    INVARIANT_FEATURE_COUNT,
    PROFILE_ROW_COUNT,
    ChordFeatures,
)
from ..nn.arena import ParameterArena, make_uniform_initializer
from ..tokenization.chords import CHORD_SHAPE_COUNT

PITCH_CLASS_COUNT = 12
_MAX_SIZE_CLASS = 7  # chords of this many pitch classes or more share a descriptor
_INTERVAL_CLASS_COUNT = 6

_PITCH_CLASSES = np.arange(PITCH_CLASS_COUNT)
# Row b lists the pitch classes upwards from bass b.
_ROTATIONS = (_PITCH_CLASSES[:, None] + _PITCH_CLASSES) % PITCH_CLASS_COUNT


def _build_shape_descriptors() -> Array:
    """Return a row for each shape: its 12 pitch classes, one-hot size and interval-class counts.

    A shape is the set of pitch classes above a chord's bass, and its index is their 11-bit mask.
    The counts are of intervals of 1 to 6 semitones, halved.
    """
    pitch_class_masks = 2 * np.arange(CHORD_SHAPE_COUNT)[:, None] + 1  # bit 0 is the bass
    contains = (pitch_class_masks >> _PITCH_CLASSES) & 1
    size_classes = np.minimum(contains.sum(axis=1), _MAX_SIZE_CLASS)
    one_hot_sizes = size_classes[:, None] == np.arange(1, _MAX_SIZE_CLASS + 1)
    halved_interval_counts = [
        (contains & np.roll(contains, semitones, axis=1)).sum(axis=1) / 2
        for semitones in range(1, _INTERVAL_CLASS_COUNT + 1)
    ]
    return np.column_stack([contains, one_hot_sizes, *halved_interval_counts]).astype(np.float32)


_SHAPE_DESCRIPTORS = _build_shape_descriptors()


class ChordActivations(NamedTuple):
    """What `ChordNetwork.forward` keeps for `backward`. Row 12 n + b is example n with bass b.

    Attributes:
        inputs: x (rows, input size).
        first_layer: a (rows, units), after dropout.
        hidden: h (rows, units).
        shapes: The shapes that were scored.
        shape_embeddings: E (shapes, units).
        repeat_rows: The logit row of each repeat candidate: a chord that occurred earlier.
        repeat_columns: Each repeat candidate's logit column.
        repeat_features: (repeat candidates, CANDIDATE_FEATURE_COUNT).
        dropout_scale: The factor on the units that dropout kept.
    """

    inputs: Array
    first_layer: Array
    hidden: Array
    shapes: Array
    shape_embeddings: Array
    repeat_rows: Array
    repeat_columns: Array
    repeat_features: Array
    dropout_scale: float


def _build_inputs(features: ChordFeatures) -> Array:
    """Return a row per example and bass: the rotated profiles, then the invariant features.

    Row 12 n + b is example n with bass pitch class b. A profile has a value for each pitch class,
    and is rotated to start from b. Invariant features do not change under transposition.
    """
    row_count = PITCH_CLASS_COUNT * len(features.invariant_features)
    rotated_profiles = features.profiles[:, :, _ROTATIONS]  # (example, profile, bass, interval)
    profile_inputs = rotated_profiles.transpose(0, 2, 1, 3).reshape(row_count, -1)
    invariant_inputs = features.invariant_features.repeat(PITCH_CLASS_COUNT, axis=0)
    return np.hstack([profile_inputs, invariant_inputs])


class ChordNetwork:
    """The chord network, in NumPy. Bind `arena`'s storage before calling `forward`."""

    def __init__(self, units: int) -> None:
        """Declare the weights of two hidden layers of `units` each, and of the output's scoring.

        `forward` gives the equations in which they appear.
        """
        self.arena = ParameterArena()
        declare = self.arena.declare_parameter
        input_size = PITCH_CLASS_COUNT * PROFILE_ROW_COUNT + INVARIANT_FEATURE_COUNT
        descriptor_size = _SHAPE_DESCRIPTORS.shape[1]
        input_initializer = make_uniform_initializer(input_size**-0.5 * 3)
        hidden_initializer = make_uniform_initializer(units**-0.5)
        zero_initializer = make_uniform_initializer(0)
        # The names are the keys in model files.
        self._first_weight = declare("first", input_size, units, input_initializer)
        self._second_weight = declare("second", units, units, hidden_initializer)
        self._descriptor_weight = declare("traits", descriptor_size, units, hidden_initializer)
        self._shape_table = declare("own", CHORD_SHAPE_COUNT, units, zero_initializer)
        self._gate_weight = declare("again", units, CANDIDATE_FEATURE_COUNT, zero_initializer)

    def forward(
        self, features: ChordFeatures, shapes: Array, dropout_mask: Array | None = None
    ) -> tuple[Array, ChordActivations]:
        """Return the logits (examples, 12 basses, len(shapes)), and the activations.

        With x the inputs for one example and bass:

            a = relu(x @ first_weight) * dropout_mask
            h = a + relu(a @ second_weight), with h[0] fixed at 1 to give each shape a bias
            E[shape] = descriptors[shape] @ descriptor_weight + shape_table[shape]
            logit[shape] = h . E[shape]

        A repeat candidate (a chord that occurred earlier) also gains
        (h @ gate_weight) . its features.

        Args:
            features: The context of each example.
            shapes: The shapes to score, sorted. They must include every repeat candidate's.
            dropout_mask: (12 * examples, units), each 0 or 1 / (1 - rate); None for no dropout.
        """
        inputs = _build_inputs(features)
        first_layer = np.maximum(inputs @ self._first_weight.value, 0)
        dropout_scale = 1.0
        if dropout_mask is not None:
            first_layer = first_layer * dropout_mask
            dropout_scale = float(dropout_mask.max())
        hidden = first_layer + np.maximum(first_layer @ self._second_weight.value, 0)
        hidden[:, 0] = 1
        shape_embeddings = (
            _SHAPE_DESCRIPTORS[shapes] @ self._descriptor_weight.value
            + self._shape_table.value[shapes]
        )
        logits = hidden @ shape_embeddings.T

        examples, candidates = np.nonzero(features.candidate_codes >= 0)  # negative is padding
        repeat_codes = features.candidate_codes[examples, candidates]
        repeat_basses, repeat_shapes = np.divmod(repeat_codes, CHORD_SHAPE_COUNT)
        repeat_rows = PITCH_CLASS_COUNT * examples + repeat_basses
        repeat_columns = shapes.searchsorted(repeat_shapes)
        repeat_features = features.candidate_features[examples, candidates]
        gates = hidden[repeat_rows] @ self._gate_weight.value
        logits[repeat_rows, repeat_columns] += (gates * repeat_features).sum(axis=1)

        activations = ChordActivations(
            inputs=inputs,
            first_layer=first_layer,
            hidden=hidden,
            shapes=shapes,
            shape_embeddings=shape_embeddings,
            repeat_rows=repeat_rows,
            repeat_columns=repeat_columns,
            repeat_features=repeat_features,
            dropout_scale=dropout_scale,
        )
        example_count = len(features.invariant_features)
        return logits.reshape(example_count, PITCH_CLASS_COUNT, -1), activations

    def backward(self, dlogits: Array, activations: ChordActivations) -> None:
        """Overwrite the parameters' gradients, given the gradient of `forward`'s logits.

        In `forward`'s notation, a row's dgates is the sum over its repeat candidates of
        dlogit * features. Then

            dE = dlogits.T @ h                  dgate_weight = h.T @ dgates
            dshape_table[shapes] = dE           ddescriptor_weight = descriptors.T @ dE
            dh = dlogits @ E + dgates @ gate_weight.T, with dh[0] = 0
            dsecond = dh where the second relu is positive
            dsecond_weight = a.T @ dsecond
            da = dh + dsecond @ second_weight.T
            dfirst_weight = x.T @ (da where a is positive) * dropout_scale
        """
        first_layer = activations.first_layer
        hidden = activations.hidden
        shapes = activations.shapes
        dlogits = dlogits.reshape(len(hidden), -1)

        drepeat_logits = dlogits[activations.repeat_rows, activations.repeat_columns]
        dgate_terms = drepeat_logits[:, None] * activations.repeat_features
        dgates = np.zeros((len(hidden), CANDIDATE_FEATURE_COUNT), hidden.dtype)
        # `add.at` is much faster with one-dimensional arguments.
        row_offsets = activations.repeat_rows[:, None] * CANDIDATE_FEATURE_COUNT
        flat_indices = row_offsets + np.arange(CANDIDATE_FEATURE_COUNT)
        np.add.at(dgates.ravel(), flat_indices.ravel(), dgate_terms.ravel())
        self._gate_weight.gradient[...] = hidden.T @ dgates

        dembeddings = dlogits.T @ hidden
        self._shape_table.gradient[...] = 0
        self._shape_table.gradient[shapes] = dembeddings
        self._descriptor_weight.gradient[...] = _SHAPE_DESCRIPTORS[shapes].T @ dembeddings

        dhidden = dlogits @ activations.shape_embeddings + dgates @ self._gate_weight.value.T
        dhidden[:, 0] = 0
        dsecond = dhidden * (hidden > first_layer)
        self._second_weight.gradient[...] = first_layer.T @ dsecond
        dfirst = (dhidden + dsecond @ self._second_weight.value.T) * (first_layer > 0)
        self._first_weight.gradient[...] = activations.inputs.T @ dfirst * activations.dropout_scale
