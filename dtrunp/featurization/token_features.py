"""The buffers into which the feature state writes, and helpers that its modules share."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper
from ..kernels.jit.references import pass_by_reference
from .blocks import MAX_ACTIVE_LOGIT_BIASES, MAX_ACTIVE_TOKEN_INPUTS, MAX_INTERVAL, PART_FACTORS

NONE = -1  # for an absent pitch, part, token, index or time
# A row selects a class map for the interval from the note below, and one for each part factor.
FACTORS_PER_ROW = 1 + len(list(PART_FACTORS))
CLASS_MAPS_PER_ROW = 2  # those of the harmony factors, which are written anew for each row
_MASKED_LOGIT = -1000.0
_COUNTS_DTYPE = np.dtype([("inputs", "i8"), ("biases", "i8"), ("class_maps", "i8")], align=True)


@pass_by_reference
class TokenFeatures(NamedTuple):
    """The feature state's contribution to some decoder rows, one row for each token.

    Attributes:
        spans: (rows, 2) each row's half-open range of `columns` and `values`.
        columns: Active decoder inputs, as offsets into `TOKEN_INPUTS`.
        values: The values of those inputs.
        legal_ranges: (rows, 2) the half-open range of tokens that grammar and conditioning allow.
        factor_map_rows: (rows, `FACTORS_PER_ROW`) rows of `EncoderInputs.class_maps`.
        bias_spans: (rows, 2) each row's half-open range of the three bias arrays.
        bias_tokens: The token whose logit each bias changes.
        bias_columns: The network output that weights each bias, or `NONE` for a weight of 1.
        bias_values: The value of each bias.
        counts: One record with the numbers of inputs, biases and class maps in use.
        first_class_map: The first row of `EncoderInputs.class_maps` that these rows may write.
        first_bias_column: The network output at which `LOGIT_BIASES` start.
    """

    spans: Array
    columns: Array
    values: Array
    legal_ranges: Array
    factor_map_rows: Array
    bias_spans: Array
    bias_tokens: Array
    bias_columns: Array
    bias_values: Array
    counts: Array
    first_class_map: int
    first_bias_column: int

    @property
    def bias_count(self) -> int:
        """The number of logit biases written so far, over all rows."""
        return int(self.counts[0]["biases"])

    @property
    def class_map_count(self) -> int:
        """The rows of `EncoderInputs.class_maps` in use, including the encoder's own."""
        return int(self.counts[0]["class_maps"])

    @classmethod
    def allocate(
        cls, row_count: int, first_class_map: int, first_bias_column: int
    ) -> "TokenFeatures":
        """Return empty buffers for `row_count` rows.

        They may write `EncoderInputs.class_maps` from row `first_class_map` on. `first_bias_column`
        is the network output at which `LOGIT_BIASES` start.
        """
        spans, legal_ranges, bias_spans = np.zeros((3, row_count, 2), np.int32)
        input_capacity = row_count * MAX_ACTIVE_TOKEN_INPUTS
        bias_capacity = row_count * MAX_ACTIVE_LOGIT_BIASES + 1  # never empty
        return cls(
            spans=spans,
            columns=np.empty(input_capacity, np.int32),
            values=np.empty(input_capacity, np.float32),
            legal_ranges=legal_ranges,
            factor_map_rows=np.empty((row_count, FACTORS_PER_ROW), np.int32),
            bias_spans=bias_spans,
            bias_tokens=np.empty(bias_capacity, np.int32),
            bias_columns=np.empty(bias_capacity, np.int32),
            bias_values=np.empty(bias_capacity, np.float32),
            counts=np.array([(0, 0, first_class_map)], _COUNTS_DTYPE),
            first_class_map=first_class_map,
            first_bias_column=first_bias_column,
        )


@jit_helper(inline=True)
def clear_token_features(features: TokenFeatures) -> None:
    """Discard all rows, so that the buffers can be written again."""
    counts = features.counts[0]
    counts["inputs"] = 0
    counts["biases"] = 0
    counts["class_maps"] = features.first_class_map


@jit_helper(inline=True)
def add_token_input(features: TokenFeatures, column: int, value: float) -> None:
    """Activate a decoder input in the row being written. `column` counts within `TOKEN_INPUTS`."""
    counts = features.counts[0]
    index = counts["inputs"]
    features.columns[index] = column
    features.values[index] = value
    counts["inputs"] = index + 1


@jit_helper(inline=True)
def add_logit_bias(
    features: TokenFeatures, row: int, token_id: int, column: int, value: float
) -> None:
    """Add `value` times a network output to a token's logit, if that token is legal in `row`.

    `column` counts within `LOGIT_BIASES`. With `NONE`, the value is added as it is.
    """
    if features.legal_ranges[row, 0] <= token_id < features.legal_ranges[row, 1]:
        counts = features.counts[0]
        index = counts["biases"]
        output_column = NONE if column == NONE else features.first_bias_column + column
        features.bias_tokens[index] = token_id
        features.bias_columns[index] = output_column
        features.bias_values[index] = value
        counts["biases"] = index + 1


@jit_helper(inline=True)
def mask_token(features: TokenFeatures, row: int, token_id: int) -> None:
    """Give probability 0 to a token that lies inside the legal range of `row`."""
    add_logit_bias(features, row, token_id, NONE, _MASKED_LOGIT)


@jit_helper(inline=True)
def append_column(columns: Array, entry: int, column: int) -> int:
    """Write an active encoder input at index `entry`, and return the next index."""
    columns[entry] = column
    return entry + 1


@jit_helper(inline=True)
def append_mask_columns(
    columns: Array, entry: int, first_column: int, mask: int, bit_count: int
) -> int:
    """Append `first_column + bit` to `columns` for each set bit in the low `bit_count` of `mask`.

    Writing starts at index `entry`. Returns the next free index, whose element may be overwritten.
    """
    for bit in range(bit_count):
        # To avoid an unpredictable branch, a clear bit's column is written and then overwritten.
        columns[entry] = first_column + bit
        entry += (mask >> bit) & 1
    return entry


@jit_helper(inline=True)
def classify_interval(semitones: int) -> int:
    """Return an interval's class, from 1 for the widest descent. Class 0 means "no interval"."""
    return min(max(semitones, -MAX_INTERVAL), MAX_INTERVAL) + MAX_INTERVAL + 1


@jit_helper(inline=True)
def compute_log2_bucket(count: int, max_bucket: int) -> int:
    """Map the counts 0, 1, 2-3, 4-7 ... to the buckets 0, 1, 2, 3 ..., up to `max_bucket`."""
    bucket = 0
    while count > 0 and bucket < max_bucket:
        count >>= 1
        bucket += 1
    return bucket
