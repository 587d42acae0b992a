"""`FeatureLayout`: a feature schema's column numbers, in the form that kernels take.

A *class map* is a row of V bytes with each token's class in one logit factor. Factors are numbered
in the order of `blocks.py`: the history factors, the interval factors, then the part factors.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.jit.references import pass_by_reference
from ..tokenization.grammar import Grammar, is_part_token, is_pitch_token
from ..tokenization.tokenizer import PITCH_COUNT, Tokenizer
from . import blocks
from .blocks import MAX_INTERVAL
from .schema import BlockList

# The first factors classify every token. The later ones put all but the pitches in class 0.
ALL_TOKEN_FACTOR_COUNT = 4


@pass_by_reference
class FeatureLayout(NamedTuple):
    """Where each feature lies among a network's inputs and outputs. -1 means "absent".

    Attributes:
        grammar: The tokenizer's tables, over V tokens.
        encoder_input_count: The number of encoder inputs.
        decoder_input_count: The number of decoder inputs.
        output_count: The number of outputs, of which the first V are the tokens' logits.
        pitch_token_count: How many tokens are pitches that the logit factors relate to each other;
            0 if there are no factors.
        uses_feature_state: Whether parts, lookback predictors and conditioning are tracked.
        token_inputs: (V,) the encoder input that each token of the previous step activates.
        held_inputs: (128,) the encoder input for each MIDI pitch that is still sounding.
        released_inputs: (128,) the encoder input for each MIDI pitch that ends at this step.
        held_value: The value of those two kinds of input.
        first_position_input: The first encoder input for a step's position in time.
        first_flag_input: The first encoder input for the augmentation flags.
        first_step_input: The encoder input at which `STEP_INPUTS` start.
        first_token_input: The decoder input at which `TOKEN_INPUTS` start.
        first_bias_column: The output at which `LOGIT_BIASES` start.
        encoder_factor_inputs: The first encoder input of each factor that has inputs.
        decoder_factor_inputs: The first decoder input of each of the same factors.
        factor_columns: The first output of each factor.
        interval_maps: (`pitch_token_count` + 1, V) class maps. Row p classifies the tokens by
            their interval from pitch token p. The last row, for "no pitch", is all 0.
    """

    grammar: Grammar
    encoder_input_count: int
    decoder_input_count: int
    output_count: int
    pitch_token_count: int
    uses_feature_state: bool
    token_inputs: Array
    held_inputs: Array
    released_inputs: Array
    held_value: float
    first_position_input: int
    first_flag_input: int
    first_step_input: int
    first_token_input: int
    first_bias_column: int
    encoder_factor_inputs: Array
    decoder_factor_inputs: Array
    factor_columns: Array
    interval_maps: Array


class _NoteInputs(NamedTuple):
    """The fields of `FeatureLayout` that differ between grid and onset tokenizers."""

    token_inputs: Array
    held_inputs: Array
    released_inputs: Array
    held_value: float
    first_position_input: int


def _locate_grid_inputs(tokenizer: Tokenizer, encoder_inputs: BlockList) -> _NoteInputs:
    """Return the encoder columns that report notes and position, for a grid tokenizer.

    Each pitch has one column, whose value is 1 when a note starts and 0.5 while it is held.
    """
    first_input = encoder_inputs.get_offset("sounding_pitches")
    pitch_inputs = np.full(PITCH_COUNT, -1)
    encodable_pitches = slice(tokenizer.min_pitch, tokenizer.max_pitch + 1)
    pitch_inputs[encodable_pitches] = first_input + np.arange(tokenizer.pitch_count)
    is_pitch = is_pitch_token(tokenizer.grammar, np.arange(tokenizer.vocabulary_size))
    return _NoteInputs(
        token_inputs=np.where(is_pitch, pitch_inputs[tokenizer.token_pitches], -1),
        held_inputs=pitch_inputs,
        released_inputs=np.full(PITCH_COUNT, -1),
        held_value=0.5,
        first_position_input=encoder_inputs.get_offset("position.step_counter_bits"),
    )


def _locate_onset_inputs(tokenizer: Tokenizer, encoder_inputs: BlockList) -> _NoteInputs:
    """Return the encoder columns that report notes and position, for an onset tokenizer.

    Each token but the PART tokens has a column, and each pitch two more: held and released.
    """
    token_ids = np.arange(tokenizer.vocabulary_size)
    token_inputs = encoder_inputs.get_offset("previous_step_tokens") + token_ids
    return _NoteInputs(
        token_inputs=np.where(is_part_token(tokenizer.grammar, token_ids), -1, token_inputs),
        held_inputs=encoder_inputs.get_offset("held_pitches") + np.arange(PITCH_COUNT),
        released_inputs=encoder_inputs.get_offset("released_pitches") + np.arange(PITCH_COUNT),
        held_value=1.0,
        first_position_input=encoder_inputs.get_group_offset(blocks.BAR_POSITION_INPUTS),
    )


def _locate_factors(axis: BlockList) -> Array:
    """Return the first column of each logit factor that `axis` has, in the factors' order."""
    factors = (*blocks.HISTORY_FACTORS, *blocks.INTERVAL_FACTORS, *blocks.PART_FACTORS)
    return np.array([axis.get_offset(name) for name, _ in factors if name in axis], np.int32)


def _build_interval_maps(pitch_token_count: int, vocabulary_size: int) -> Array:
    """Return a matrix whose entry (p, t) is the class of the interval from pitch p to token t.

    Class 0 is for tokens that are not pitches, and fills an extra last row for "no pitch". The
    matrix has no columns if `pitch_token_count` is 0.
    """
    maps = np.zeros((pitch_token_count + 1, vocabulary_size if pitch_token_count else 0), np.uint8)
    pitches = np.arange(pitch_token_count)
    intervals = np.clip(pitches - pitches[:, None], -MAX_INTERVAL, MAX_INTERVAL)
    maps[:pitch_token_count, :pitch_token_count] = intervals + MAX_INTERVAL + 1
    return maps


@cache
def build_feature_layout(
    tokenizer: Tokenizer, uses_logit_factors: bool, uses_feature_state: bool
) -> FeatureLayout:
    """Return the layout of the schema that `build_feature_schema` gives for these arguments."""
    schema = blocks.build_feature_schema(tokenizer, uses_logit_factors, uses_feature_state)
    encoder_inputs = schema.axes[blocks.ENCODER_INPUT_AXIS]
    decoder_inputs = schema.axes[blocks.DECODER_INPUT_AXIS]
    outputs = schema.axes[blocks.OUTPUT_AXIS]
    locate_note_inputs = _locate_grid_inputs if tokenizer.step_ticks else _locate_onset_inputs
    pitch_token_count = tokenizer.pitch_count if uses_logit_factors else 0
    first_flag_input = encoder_inputs.get_offset("augmentation_flags") if uses_logit_factors else -1
    return FeatureLayout(
        grammar=tokenizer.grammar,
        encoder_input_count=encoder_inputs.column_count,
        decoder_input_count=decoder_inputs.column_count,
        output_count=outputs.column_count,
        pitch_token_count=pitch_token_count,
        uses_feature_state=uses_feature_state,
        **locate_note_inputs(tokenizer, encoder_inputs)._asdict(),
        first_flag_input=first_flag_input,
        first_step_input=encoder_inputs.get_group_offset(blocks.STEP_INPUTS),
        first_token_input=decoder_inputs.get_group_offset(blocks.TOKEN_INPUTS),
        first_bias_column=outputs.get_group_offset(blocks.LOGIT_BIASES),
        encoder_factor_inputs=_locate_factors(encoder_inputs),
        decoder_factor_inputs=_locate_factors(decoder_inputs),
        factor_columns=_locate_factors(outputs),
        interval_maps=_build_interval_maps(pitch_token_count, tokenizer.vocabulary_size),
    )
