"""Sampling from a categorical distribution."""

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper


@jit_helper
def sample_categorical(weights: Array, low: int, high: int, uniform: float) -> int:
    """Return an index in `range(low, high)` with probability proportional to its weight.

    This inverts the cumulative distribution at `uniform`, a random number in [0, 1). Rounding never
    selects an index of weight 0, except that `low` is returned if all the weights are 0.
    """
    total = 0.0
    for index in range(low, high):
        total += weights[index]
    threshold = uniform * total

    cumulative = 0.0
    last_positive_index = low
    for index in range(low, high):
        cumulative += weights[index]
        if weights[index] > 0:
            last_positive_index = index
        if cumulative > threshold:
            break
    return last_positive_index
