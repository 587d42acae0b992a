"""The encoder's sparse inputs and each step's class maps, computed from the earlier tokens.

Steps are processed in order, so no input can depend on its own future. Training, scoring and
sampling all use these kernels.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper, jit_kernel
from ..kernels.jit.references import pass_by_reference
from ..music.time import TICKS_PER_QUARTER, TICKS_PER_SIXTEENTH
from ..tokenization.conditioning import Conditioning
from ..tokenization.grammar import is_note_end_token, is_pitch_token
from ..tokenization.tokenizer import PITCH_COUNT, TokenSequence
from . import feature_state
from .blocks import (
    AUGMENTATION_FLAG_COUNT,
    BAR_POSITION_COUNT,
    BAR_POSITION_INPUTS,
    MAX_ACTIVE_STEP_INPUTS,
    MAX_FACTORED_VOCABULARY_SIZE,
    STEP_COUNTER_BIT_COUNT,
)
from .history_factors import HISTORY_FACTOR_COUNT, update_history_factors
from .layout import FeatureLayout
from .token_features import (
    CLASS_MAPS_PER_ROW,
    NONE,
    TokenFeatures,
    append_column,
    append_mask_columns,
)

# What the inputs remember of one piece. Checkpoints store these records as bytes.
TOKEN_HISTORY = np.dtype(
    [
        ("step_count", "i8"),  # so far; at 0, the fields below the flags are reset
        ("augmentation_flags", "i8"),  # as in `TokenSequence`
        ("previous_tick", "i8"),  # the onset of the previous step
        # The outer pitch tokens of the last step that had notes, or `pitch_token_count`.
        ("top_pitch", "i8"),
        ("bass_pitch", "i8"),
        ("pitch_releases", "i8", PITCH_COUNT),  # the tick at which each MIDI pitch ends
        ("usage_masks", "i8", MAX_FACTORED_VOCABULARY_SIZE),  # see history_factors.py
        # The history factors' class maps for the latest step.
        ("class_maps", "u1", (HISTORY_FACTOR_COUNT, MAX_FACTORED_VOCABULARY_SIZE)),
    ]
)

_CONSTANT_INPUT = 0
_TICK_IN_QUARTER_INPUT = BAR_POSITION_INPUTS.get_offset("position.tick_in_quarter")
_SIXTEENTH_IN_BAR_INPUT = BAR_POSITION_INPUTS.get_offset("position.sixteenth_in_bar")
_UNKNOWN_METRE_INPUT = BAR_POSITION_INPUTS.get_offset("position.unknown_metre")
_TO_BAR_END_INPUT = BAR_POSITION_INPUTS.get_offset("position.sixteenths_to_bar_end")

# The numbers of the interval factors, which follow the history factors.
_PREVIOUS_TOP_FACTOR = HISTORY_FACTOR_COUNT
_PREVIOUS_BASS_FACTOR = HISTORY_FACTOR_COUNT + 1

# Apart from those for the previous step's tokens: the constant, the position, the flags, the
# sounding pitches and the feature state's inputs.
_MAX_OTHER_INPUTS = (
    1 + STEP_COUNTER_BIT_COUNT + AUGMENTATION_FLAG_COUNT + PITCH_COUNT + MAX_ACTIVE_STEP_INPUTS
)


@pass_by_reference
class EncoderInputs(NamedTuple):
    """A sparse input row for each step, and the class maps with which its tokens are predicted.

    Attributes:
        spans: (steps, 2) each row's half-open range of `columns` and `values`.
        columns: Active encoder inputs.
        values: The values of those inputs.
        pulse: (steps,) bit 0 is clear where a piece starts, which resets the recurrent state.
            Bit g + 1 is set where the step number is not a multiple of clock g's period.
        periods: The period of each clock, in steps.
        factor_map_rows: For each step, the row of `class_maps` of each history factor, and of the
            intervals from the previous top and bass pitches.
        class_maps: The layout's interval maps, then `HISTORY_FACTOR_COUNT` maps for each step,
            then `CLASS_MAPS_PER_ROW` for each row of the `TokenFeatures`.
    """

    spans: Array
    columns: Array
    values: Array
    pulse: Array
    periods: Array
    factor_map_rows: Array
    class_maps: Array

    @classmethod
    def allocate(
        cls,
        layout: FeatureLayout,
        periods: Array,
        step_count: int,
        previous_token_count: int,
        decoder_row_count: int,
    ) -> "EncoderInputs":
        """Return buffers for `step_count` steps and `decoder_row_count` rows of token features.

        `periods` has each clock's period in steps. A step's inputs report the tokens of the step
        before it, and `previous_token_count` is the total number of those tokens.
        """
        factor_count = len(layout.encoder_factor_inputs)
        entry_count = step_count * _MAX_OTHER_INPUTS + previous_token_count * (1 + factor_count)
        interval_maps = layout.interval_maps
        map_count = len(interval_maps) + step_count * HISTORY_FACTOR_COUNT
        if layout.uses_feature_state:
            map_count += decoder_row_count * CLASS_MAPS_PER_ROW
        class_maps = np.empty((map_count, interval_maps.shape[1]), np.uint8)
        class_maps[: len(interval_maps)] = interval_maps
        step_factor_count = max(factor_count - 1, 0)  # the note below changes within a step
        return cls(
            spans=np.empty((step_count, 2), np.int32),
            columns=np.empty(entry_count, np.int32),
            values=np.empty(entry_count, np.float32),
            pulse=np.empty(step_count, np.int32),
            periods=periods,
            factor_map_rows=np.empty((step_count, step_factor_count), np.int32),
            class_maps=class_maps,
        )

    def allocate_token_features(self, layout: FeatureLayout, row_count: int) -> TokenFeatures:
        """Return token features that write to `class_maps`; empty without a feature state."""
        first_class_map = len(layout.interval_maps) + len(self.pulse) * HISTORY_FACTOR_COUNT
        row_count = row_count if layout.uses_feature_state else 0
        return TokenFeatures.allocate(row_count, first_class_map, layout.first_bias_column)


@jit_helper(inline=True)
def reset_token_history(history: Record) -> None:
    """Mark a `TOKEN_HISTORY` record so that `write_step_inputs` starts a new piece with it."""
    history["step_count"] = 0


@jit_helper(inline=True)
def _locate_in_bar(tick: int, bars: Array) -> tuple[int, int]:
    """Return the ticks since the bar line and the bar's length. An unknown metre counts as 4/4.

    `bars` has a record for each metre, with its start tick and bar length; it is empty if the metre
    is unknown.
    """
    if len(bars) == 0:
        return tick % (4 * TICKS_PER_QUARTER), 4 * TICKS_PER_QUARTER
    low = 0
    high = len(bars)
    while high - low > 1:  # find the last metre that starts at or before `tick`, or else the first
        middle = (low + high) // 2
        if bars[middle]["start"] <= tick:
            low = middle
        else:
            high = middle
    return (tick - bars[low]["start"]) % bars[low]["length"], bars[low]["length"]


@jit_helper(inline=True)
def _append_position_inputs(
    columns: Array, entry: int, layout: FeatureLayout, tick: int, bars: Array
) -> int:
    """Append the encoder inputs for the position of `tick` to `columns`, from index `entry`.

    With a grid tokenizer they are the low bits of the step number. Otherwise they are the position
    in the quarter and, if `bars` gives a metre, in the bar. Returns the next free index.
    """
    first_column = layout.first_position_input
    step_ticks = layout.grammar.step_ticks
    if step_ticks:
        step = tick // step_ticks
        return append_mask_columns(columns, entry, first_column, step, STEP_COUNTER_BIT_COUNT)

    tick_in_bar, bar_ticks = _locate_in_bar(tick, bars)
    quarter_input = _TICK_IN_QUARTER_INPUT + tick_in_bar % TICKS_PER_QUARTER
    entry = append_column(columns, entry, first_column + quarter_input)
    if len(bars) == 0:
        return append_column(columns, entry, first_column + _UNKNOWN_METRE_INPUT)
    from_start = min(tick_in_bar // TICKS_PER_SIXTEENTH, BAR_POSITION_COUNT - 1)
    to_end = min((bar_ticks - tick_in_bar - 1) // TICKS_PER_SIXTEENTH, BAR_POSITION_COUNT - 1)
    entry = append_column(columns, entry, first_column + _SIXTEENTH_IN_BAR_INPUT + from_start)
    return append_column(columns, entry, first_column + _TO_BAR_END_INPUT + to_end)


@jit_helper(inline=True)
def _append_previous_step_inputs(
    inputs: EncoderInputs, entry: int, history: Record, layout: FeatureLayout, token_ids: Array
) -> int:
    """Append an input for each of the previous step's `token_ids`, and add them to `history`.

    Each pitch also gets an input for its class in each logit factor. A pitch that several parts
    play, or a run of extension tokens, is reported once. The `TOKEN_HISTORY` record gets new
    release ticks, usage bits, and top and bass pitches. Only `inputs.columns` is written, from
    index `entry`. Returns the next free index.
    """
    grammar = layout.grammar
    columns = inputs.columns
    factor_inputs = layout.encoder_factor_inputs
    usage_masks = history["usage_masks"]
    no_pitch = layout.pitch_token_count  # as a reference pitch, it selects the all-zero class map
    bass = no_pitch
    top = 0
    pitch_below = no_pitch
    midi_pitch = 0
    for index, token_id in enumerate(token_ids):
        has_factor_inputs = token_id < layout.pitch_token_count
        is_doubled = has_factor_inputs and usage_masks[token_id] & 1 != 0
        is_repeat = index > 0 and token_id == token_ids[index - 1]
        if layout.token_inputs[token_id] != NONE and not is_doubled and not is_repeat:
            entry = append_column(columns, entry, layout.token_inputs[token_id])

        if is_pitch_token(grammar, token_id):
            midi_pitch = grammar.token_pitches[token_id]
        if is_note_end_token(grammar, token_id):
            release_tick = history["previous_tick"] + grammar.token_durations[token_id]
            history["pitch_releases"][midi_pitch] = release_tick
        if layout.pitch_token_count:
            usage_masks[token_id] |= 1

        if has_factor_inputs and not is_doubled:
            for factor in range(HISTORY_FACTOR_COUNT):
                token_class = history["class_maps"][factor, token_id]
                columns[entry + factor] = factor_inputs[factor] + token_class
            reference_pitches = history["top_pitch"], history["bass_pitch"], pitch_below
            for factor, reference in enumerate(reference_pitches, HISTORY_FACTOR_COUNT):
                token_class = inputs.class_maps[reference, token_id]
                columns[entry + factor] = factor_inputs[factor] + token_class
            entry += len(factor_inputs)
            bass = min(bass, token_id)
            top = max(top, token_id)
            pitch_below = token_id
    if bass != no_pitch:
        history["top_pitch"] = top
        history["bass_pitch"] = bass
    return entry


@jit_helper(inline=True)
def _append_sounding_inputs(
    inputs: EncoderInputs,
    first_token_entry: int,
    entry: int,
    history: Record,
    layout: FeatureLayout,
    tick: int,
) -> int:
    """Append an input and its value for each pitch that is held at `tick` or ends there.

    A grid tokenizer has one input for a pitch, whether started or held. Such an input is skipped if
    it is among the token inputs, from `first_token_entry` to `entry`. Returns the next `entry`.
    """
    columns = inputs.columns
    releases = history["pitch_releases"]
    token_entry_stop = entry
    for pitch in range(PITCH_COUNT):
        if releases[pitch] >= tick:
            is_held = releases[pitch] > tick
            column = layout.held_inputs[pitch] if is_held else layout.released_inputs[pitch]
            for token_entry in range(first_token_entry, token_entry_stop):
                column = NONE if columns[token_entry] == column else column
            if column != NONE:
                columns[entry] = column
                inputs.values[entry] = layout.held_value
                entry += 1
    return entry


@jit_helper(inline=True)
def _write_step_class_maps(
    inputs: EncoderInputs, slot: int, history: Record, layout: FeatureLayout, tick: int
) -> None:
    """Store the class maps (each token's class in a logit factor) of the step at `tick`.

    The history factors' maps are recomputed in `history`, which also ages its usage masks by one
    step, and are copied to `inputs.class_maps`. Row `slot` of `inputs.factor_map_rows` is set to
    their rows, and to those of the interval maps from the previous top and bass pitches.
    """
    pitch_token_count = layout.pitch_token_count
    vocabulary_size = inputs.class_maps.shape[1]
    min_pitch = layout.grammar.token_pitches[0]
    history_maps = history["class_maps"]
    usage_masks = history["usage_masks"][:vocabulary_size]
    releases = history["pitch_releases"][min_pitch : min_pitch + pitch_token_count]
    update_history_factors(history_maps, usage_masks, releases, tick)

    first_map_row = len(layout.interval_maps) + slot * HISTORY_FACTOR_COUNT
    for factor in range(HISTORY_FACTOR_COUNT):
        inputs.factor_map_rows[slot, factor] = first_map_row + factor
        source_map = history_maps[factor]
        target_map = inputs.class_maps[first_map_row + factor]
        for token_id in range(vocabulary_size):
            target_map[token_id] = source_map[token_id]
    inputs.factor_map_rows[slot, _PREVIOUS_TOP_FACTOR] = history["top_pitch"]
    inputs.factor_map_rows[slot, _PREVIOUS_BASS_FACTOR] = history["bass_pitch"]


@jit_helper(shared=True)
def write_step_inputs(
    inputs: EncoderInputs,
    entry: int,
    row: int,
    slot: int,
    piece_states: tuple[Record, Record],
    layout: FeatureLayout,
    previous_tokens: Array,
    tick: int,
    piece_context: tuple[Array, Conditioning],
) -> int:
    """Write the encoder inputs, clock pulse and class maps of one step.

    Args:
        inputs: The buffers to write.
        entry: The first free index of `inputs.columns` and `inputs.values`.
        row: The step's row of `inputs.spans` and `inputs.pulse`.
        slot: The step's row of `inputs.factor_map_rows`.
        piece_states: The piece's `TOKEN_HISTORY` and `FEATURE_STATE` records, which are updated.
        layout: The network's feature layout.
        previous_tokens: All the tokens of the previous step.
        tick: The onset of this step.
        piece_context: What is known in advance: the piece's bars and its conditioning.

    Returns:
        The next free index.
    """
    history, state = piece_states
    bars, conditioning = piece_context
    grammar = layout.grammar
    columns = inputs.columns
    pitch_token_count = layout.pitch_token_count
    step = history["step_count"]
    if step == 0:
        history["pitch_releases"][:] = NONE
        history["usage_masks"][:] = 0
        history["top_pitch"] = pitch_token_count
        history["bass_pitch"] = pitch_token_count

    pulse = 1 if step > 0 else 0
    for clock, period in enumerate(inputs.periods):
        if step % period != 0:
            pulse |= 1 << (clock + 1)
    inputs.pulse[row] = pulse

    first_entry = entry
    entry = append_column(columns, entry, _CONSTANT_INPUT)
    entry = _append_position_inputs(columns, entry, layout, tick, bars)
    if layout.first_flag_input != NONE:
        flags = history["augmentation_flags"]
        entry = append_mask_columns(
            columns, entry, layout.first_flag_input, flags, AUGMENTATION_FLAG_COUNT
        )
    first_token_entry = entry
    entry = _append_previous_step_inputs(inputs, entry, history, layout, previous_tokens)
    inputs.values[first_entry:entry] = 1
    entry = _append_sounding_inputs(inputs, first_token_entry, entry, history, layout, tick)

    if layout.uses_feature_state:
        if step > 0:
            feature_state.consume_tokens(
                state, conditioning, grammar, pitch_token_count, previous_tokens
            )
        tick_in_bar, bar_ticks = _locate_in_bar(tick, bars)
        entry = feature_state.start_step(
            state,
            conditioning,
            grammar,
            pitch_token_count,
            is_first_step=step == 0,
            tick=tick,
            next_bar_tick=tick - tick_in_bar + bar_ticks,
            bar_ticks=bar_ticks,
            columns=columns,
            values=inputs.values,
            entry=entry,
            first_column=layout.first_step_input,
        )
    inputs.spans[row, 0] = first_entry
    inputs.spans[row, 1] = entry

    history["previous_tick"] = tick
    history["step_count"] = step + 1
    if pitch_token_count:
        _write_step_class_maps(inputs, slot, history, layout, tick)
    return entry


@jit_kernel(refcount=False, typed_containers=True)
def write_segment_inputs(
    inputs: EncoderInputs,
    entry: int,
    rows: Array,
    features: TokenFeatures,
    feature_row: int,
    piece_states: tuple[Array, Array],
    layout: FeatureLayout,
    tokens: TokenSequence,
    first_step: int,
) -> int:
    """Write the encoder inputs and the token features of consecutive steps of a known piece.

    Args:
        inputs: The encoder buffers to write.
        entry: The first free index of `inputs.columns` and `inputs.values`.
        rows: The row of `inputs` for each step.
        features: The buffers for the steps' tokens, if the layout has a feature state.
        feature_row: The first free row of `features`.
        piece_states: Arrays of `TOKEN_HISTORY` and `FEATURE_STATE`, whose first records are this
            piece's. Unless `first_step` is 0, they must be as the previous segment left them.
        layout: The network's feature layout.
        tokens: The piece.
        first_step: The step that `rows[0]` is for.

    Returns:
        The next free index.
    """
    histories, states = piece_states
    history = histories[0]
    state = states[0]
    grammar = layout.grammar
    pitch_token_count = layout.pitch_token_count
    conditioning = tokens.conditioning
    offsets = tokens.step_offsets
    history["step_count"] = first_step
    history["augmentation_flags"] = tokens.augmentation_flags
    feature_state.set_part_programs(state, tokens.programs)
    for step, row in enumerate(rows, first_step):
        previous_tokens = tokens.token_ids[offsets[max(step - 1, 0)] : offsets[step]]
        tick = tokens.step_times[step]
        context = tokens.bars, conditioning
        entry = write_step_inputs(
            inputs, entry, row, row, (history, state), layout, previous_tokens, tick, context
        )
        if not layout.uses_feature_state:
            continue
        for token_index in range(offsets[step], offsets[step + 1]):
            prefix = tokens.token_ids[offsets[step] : token_index]
            feature_state.consume_tokens(state, conditioning, grammar, pitch_token_count, prefix)
            feature_row = feature_state.write_token_features(
                state,
                conditioning,
                grammar,
                pitch_token_count,
                features,
                feature_row,
                inputs.class_maps,
            )
    return entry
