"""Array type aliases, and NumPy idioms that several packages use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Record = Any  # one row of a structured array
# Cast a kernel's integer arguments with this, because each integer type compiles it again. It is
# typed `Any` so that mypy accepts the result as an `int`.
int64: Any = np.int64

_MIN_RELATIVE_LOGIT = -60  # exp(-60) is still a normal float32


def build_record_array(dtype: np.dtype[Any], *columns: Any) -> Array:
    """Return a 1-D structured array from one column per field. Scalars are broadcast."""
    records = np.empty(np.broadcast(*columns).size, dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column
    return records


def concatenate_ranges(counts: Array) -> Array:
    """Return `range(count)` for each of `counts`, concatenated: [2, 3] gives [0, 1, 0, 1, 2]."""
    range_starts = counts.cumsum() - counts
    return np.asarray(np.arange(counts.sum()) - range_starts.repeat(counts))


def count_to_reach(sizes: Sequence[int], total: int) -> int:
    """Return the length of the shortest non-empty prefix of `sizes` that sums to at least `total`.

    If there is none, the result is `len(sizes) + 1`, which still works as the end of a slice.
    """
    return int(np.searchsorted(np.cumsum(sizes), total)) + 1


def normalise_weights(weights: Array) -> Array:
    """Return `weights` scaled to sum to 1 along the last axis."""
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def compute_softmax(logits: Array) -> Array:
    """Return the softmax along the last axis, clipped so that no probability is exactly 0."""
    relative_logits = logits - logits.max(-1, keepdims=True)
    return normalise_weights(np.exp(np.maximum(relative_logits, _MIN_RELATIVE_LOGIT)))


def compute_entropy(probabilities: Array) -> Array:
    """Return the entropy in bits along the last axis."""
    log_probabilities = np.log2(np.maximum(probabilities, np.finfo(probabilities.dtype).tiny))
    entropy = -(probabilities * log_probabilities).sum(-1)
    return np.asarray(entropy + 0.0)  # turns -0.0 into 0.0
