"""The columns of the network's output layer, and which of them a row needs.

The batched network (`network.py`) and the incremental decoder (`inference/incremental.py`) both
compute the output layer from this description. A row of outputs has these columns, in order:

    from column                 holds                           needed if no pitch is legal
    0                           logits of the pitch tokens      no
    pitch_token_count           logits of the other tokens      yes
    token_count                 logit-bias gates                yes
    first_factor_column         all-token logit factors         yes
    first_pitch_factor_column   pitch-only logit factors        no

A *logit factor* maps tokens to classes and has a column per class, which is added to the logit of
every token in the class. A *logit bias* adds a feature's value, multiplied by a gate column, to the
logit of one token. The softmax kernels do both sums.

A pitch-only factor maps all other tokens to a single class. Where no pitch is legal it therefore
adds the same number to every legal logit, which changes no probability and has zero gradient. Over
half of all rows are like that, and they need under a third of the columns.
"""

from typing import Any, NamedTuple

from ..featurization.layout import ALL_TOKEN_FACTOR_COUNT, FeatureLayout
from ..kernels.jit.decorators import jit_helper


class OutputLayout(NamedTuple):
    """The column boundaries in the module's table. All fields are integers, so kernels accept it.

    A network without logit factors has only token logits: `pitch_token_count` and
    `all_token_factor_count` are 0, and the other fields are equal.

    Attributes:
        pitch_token_count: Number of pitch tokens, whose ids come first.
        token_count: Size of the tokenizer's vocabulary.
        first_factor_column: First column of the first logit factor.
        first_pitch_factor_column: First column of the first pitch-only logit factor.
        column_count: Width of the output layer.
        all_token_factor_count: Number of factors before `first_pitch_factor_column`.
    """

    pitch_token_count: int
    token_count: int
    first_factor_column: int
    first_pitch_factor_column: int
    column_count: int
    all_token_factor_count: int


def build_output_layout(feature_layout: FeatureLayout) -> OutputLayout:
    """Return the output layer's column boundaries for a network with these features."""
    factor_columns = feature_layout.factor_columns
    column_count = feature_layout.output_count
    if len(factor_columns):
        first_factor_column = int(factor_columns[0])
        first_pitch_factor_column = int(factor_columns[ALL_TOKEN_FACTOR_COUNT])
    else:
        first_factor_column = first_pitch_factor_column = column_count
    return OutputLayout(
        pitch_token_count=int(feature_layout.pitch_token_count),
        token_count=len(feature_layout.grammar.token_pitches),
        first_factor_column=first_factor_column,
        first_pitch_factor_column=first_pitch_factor_column,
        column_count=column_count,
        all_token_factor_count=min(len(factor_columns), ALL_TOKEN_FACTOR_COUNT),
    )


@jit_helper(inline=True)
def is_pitch_legal(layout: OutputLayout, first_legal_token: Any) -> Any:
    """Return whether a row whose legal token ids start at `first_legal_token` can emit a pitch.

    From Python, `first_legal_token` may be an array with one entry per row.
    """
    return first_legal_token < layout.pitch_token_count


@jit_helper(inline=True)
def get_unpitched_columns(layout: OutputLayout) -> tuple[int, int]:
    """Return the range (start, stop) of the columns that a row with no legal pitch needs."""
    return layout.pitch_token_count, layout.first_pitch_factor_column


@jit_helper(inline=True)
def get_common_modifier_columns(layout: OutputLayout) -> tuple[int, int]:
    """Return the range (start, stop) of the gates and factors that every row needs.

    These output columns are added to the tokens' logits: the gates that scale logit biases, and the
    logit factors (a column for each class of tokens) that apply to all tokens.
    """
    return layout.token_count, layout.first_pitch_factor_column


@jit_helper(inline=True)
def get_pitch_factor_columns(layout: OutputLayout) -> tuple[int, int]:
    """Return the range (start, stop) of the factors that only rows with a legal pitch need.

    A logit factor has an output column for each class of tokens, which is added to their logits.
    """
    return layout.first_pitch_factor_column, layout.column_count
