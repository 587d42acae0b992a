"""Sampling one token from a distribution, after token weights, temperature and top-p."""

from typing import NamedTuple

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper
from .categorical import sample_categorical

_MAX_PITCH_RESCALING = 4.0
# Below temperature 1, weights under this fraction of the largest become 0, which avoids their `**`.
_MIN_RELATIVE_WEIGHT = 1e-6


class Truncation(NamedTuple):
    """The settings and the scratch buffer of `sample_token`.

    Attributes:
        is_pitch: (vocabulary size,) whether each token is a pitch.
        temperature: Weights are raised to the power 1 / temperature.
        top_p: The fraction of the total weight that is kept; 1 keeps every token.
        weights: (vocabulary size,) float64 scratch.
    """

    is_pitch: Array
    temperature: float
    top_p: float
    weights: Array


@jit_helper(inline=True)
def _apply_token_weights(
    truncation: Truncation, probabilities: Array, token_weights: Array, low: int, high: int
) -> float:
    """Set `truncation.weights[low:high]` to probability times token weight; return their maximum.

    The pitches are then scaled back up to their original total, by at most `_MAX_PITCH_RESCALING`.
    Penalising some pitches thus moves probability to the other pitches, and not to the stop token.
    """
    weights = truncation.weights
    original_pitch_mass = 0.0
    weighted_pitch_mass = 0.0
    for token_id in range(low, high):
        weights[token_id] = probabilities[token_id] * token_weights[token_id]
        if truncation.is_pitch[token_id]:
            original_pitch_mass += probabilities[token_id]
            weighted_pitch_mass += weights[token_id]

    pitch_scale = min(original_pitch_mass / max(weighted_pitch_mass, 1e-300), _MAX_PITCH_RESCALING)
    max_weight = 0.0
    for token_id in range(low, high):
        if truncation.is_pitch[token_id]:
            weights[token_id] *= pitch_scale
        max_weight = max(max_weight, weights[token_id])
    return max_weight


@jit_helper(inline=True)
def _apply_temperature(weights: Array, max_weight: float, temperature: float) -> None:
    """Replace each weight with (weight / `max_weight`) ** (1 / `temperature`)."""
    for index in range(len(weights)):
        relative_weight = weights[index] / max_weight
        if relative_weight > _MIN_RELATIVE_WEIGHT or temperature > 1:
            weights[index] = relative_weight ** (1 / temperature)
        else:
            weights[index] = 0.0


@jit_helper
def apply_top_p(weights: Array, top_p: float) -> None:
    """Zero all but the fewest largest `weights` whose sum is at least `top_p` of the total.

    Equal weights count once towards that sum, and are kept or zeroed together.
    """
    missing_mass = 0.0
    for weight in weights:
        missing_mass += top_p * weight

    # Each pass finds the next largest weight. A distribution is seldom so flat that sorting pays.
    min_kept_weight = 1e300
    while missing_mass > 0 and min_kept_weight > 0:
        next_largest = 0.0
        for weight in weights:
            next_largest = max(next_largest, weight if weight < min_kept_weight else 0.0)
        missing_mass -= next_largest
        min_kept_weight = next_largest

    for index in range(len(weights)):
        weights[index] = weights[index] if weights[index] >= min_kept_weight else 0.0


@jit_helper
def sample_token(
    probabilities: Array,
    token_weights: Array,
    low: int,
    high: int,
    truncation: Truncation,
    uniform: float,
) -> int:
    """Return a token id in `range(low, high)`, given a random number `uniform` in [0, 1).

    `probabilities` are multiplied by `token_weights`, and then temperature and top-p are applied.
    If the weights exclude every token, the result is sampled from `probabilities` unchanged.
    """
    max_weight = _apply_token_weights(truncation, probabilities, token_weights, low, high)
    if max_weight == 0:
        return sample_categorical(probabilities, low, high, uniform)
    if truncation.temperature != 1:
        _apply_temperature(truncation.weights[low:high], max_weight, truncation.temperature)
    if truncation.top_p < 1:
        apply_top_p(truncation.weights[low:high], truncation.top_p)
    return sample_categorical(truncation.weights, low, high, uniform)
