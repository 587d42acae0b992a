"""Logit biases and logit factors that relate the next token to the parts and the harmony.

These only read the feature state. Most of the fields belong to `parts.py`.
"""

import numpy as np

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper
from ..music.time import TICKS_PER_QUARTER
from ..tokenization.grammar import TIME_SHIFT_DECISION, Grammar, get_decision_type
from ..tokenization.tokenizer import DURATION_CLASS_TICKS, PITCH_COUNT, classify_durations
from .blocks import LOGIT_BIASES, MAX_TRACKED_CHORD_NOTES, TOKEN_INPUTS
from .parts import (
    JUST_RELEASED,
    find_sounding_pitches,
    get_chord_pitch,
    get_lowest_pitch,
    get_part_status,
)
from .token_features import (
    CLASS_MAPS_PER_ROW,
    NONE,
    TokenFeatures,
    add_logit_bias,
    add_token_input,
    classify_interval,
)

_STATUS_BIAS = LOGIT_BIASES.get_offset("parts.status")
_LATEST_ONSET_BIAS = LOGIT_BIASES.get_offset("parts.onset_recency")
_SIMULTANEOUS_BIAS = _LATEST_ONSET_BIAS + 1
_FIRST_RELEASED_BIAS = LOGIT_BIASES.get_offset("parts.first_released")
_PARALLEL_MOTION_BIAS = LOGIT_BIASES.get_offset("parts.parallel_motion")
_END_TIME_BIAS = LOGIT_BIASES.get_offset("parts.end_time")
_SOUNDING_INPUT = TOKEN_INPUTS.get_offset("parts.sounding_pitch_classes")

# The columns of `TokenFeatures.factor_map_rows` after the four interval factors.
_DEGREE_FACTOR = 4
_DISSONANCE_FACTOR = 5

# By semitones modulo 12: 0 for unisons and octaves, 1 for fifths, 2 for thirds and sixths, else 3.
_CONSONANCE_CLASSES = np.array([0, 3, 3, 2, 2, 3, 3, 1, 2, 2, 3, 3])
_DURATION_CLASS_BY_TICKS = classify_durations(np.arange(DURATION_CLASS_TICKS[-1] + 1))
_NO_RELEASE = 1 << 40  # later than any tick

# Bit masks of intervals above a pitch class, each with its inversion.
_UNISON_MASK = 1
_SEMITONE_MASK = (1 << 1) | (1 << 11)
_WHOLE_TONE_MASK = (1 << 2) | (1 << 10)
_TRITONE_MASK = 1 << 6
_SOUNDING_PITCH_FLAG = 32  # the sixth flag of "factor.dissonance", which depends on the octave
# The fractions of recent notes above which a pitch class is occasional, and frequent.
_OCCASIONAL_USAGE = 0.015
_FREQUENT_USAGE = 0.09


@jit_helper
def add_part_token_biases(
    features: TokenFeatures, row: int, state: Record, grammar: Grammar
) -> None:
    """Add logit biases to `row` for the PART token of each part above the current one.

    They give the part's status (holding, resting and so on), and whether it is the latest of those
    parts to have played, has the current part's latest onset, or is the lowest just released.
    """
    current_part = state["current_part"]
    onsets = state["part_onsets"]
    latest_onset = NONE
    for part in range(current_part + 1, state["part_count"]):
        latest_onset = max(latest_onset, onsets[part])

    has_released_part = False
    for part in range(current_part + 1, state["part_count"]):
        token_id = grammar.stop_token + part - current_part
        status = get_part_status(state, part)
        recency = 1 if onsets[part] == latest_onset else 0
        add_logit_bias(features, row, token_id, _STATUS_BIAS + status, 1)
        add_logit_bias(features, row, token_id, _LATEST_ONSET_BIAS, recency)
        if current_part != NONE and onsets[part] == onsets[current_part]:
            add_logit_bias(features, row, token_id, _SIMULTANEOUS_BIAS, 1)
        if status == JUST_RELEASED and not has_released_part:
            add_logit_bias(features, row, token_id, _FIRST_RELEASED_BIAS, 1)
            has_released_part = True


@jit_helper(inline=True)
def add_parallel_motion_bias(
    features: TokenFeatures, row: int, state: Record, from_pitch: int, to_pitch: int
) -> None:
    """Bias the pitch that moves the current part in parallel with another part's motion.

    The other part moves from `from_pitch`, which may be `NONE`, to `to_pitch`. The bias depends on
    the consonance between the two parts, and applies only to the lowest note of a chord.
    """
    previous_pitch = get_lowest_pitch(state, state["current_part"])
    if previous_pitch == NONE or state["current_chord_size"] > 0:
        return
    is_moving = from_pitch != NONE and from_pitch != to_pitch
    parallel_pitch = previous_pitch + to_pitch - from_pitch
    if is_moving and 0 <= parallel_pitch < PITCH_COUNT:
        consonance = _CONSONANCE_CLASSES[abs(previous_pitch - from_pitch) % 12]
        add_logit_bias(features, row, parallel_pitch, _PARALLEL_MOTION_BIAS + consonance, 1)


@jit_helper(inline=True)
def add_lower_part_motion_biases(features: TokenFeatures, row: int, state: Record) -> None:
    """Add a parallel motion bias for each lower part that has moved in the current step."""
    for part in range(state["current_part"]):
        interval_class = state["part_intervals"][part, 0]
        if state["part_onsets"][part] == state["step_tick"] and interval_class != 0:
            to_pitch = get_lowest_pitch(state, part)
            semitones = interval_class - classify_interval(0)
            add_parallel_motion_bias(features, row, state, to_pitch - semitones, to_pitch)


@jit_helper(inline=True)
def select_interval_maps(
    features: TokenFeatures,
    row: int,
    state: Record,
    pitch_token_count: int,
    register: int,
    pitch_above: int,
) -> None:
    """Set the first four entries of `features.factor_map_rows[row]` to four reference pitches.

    Each selects the class map that classifies tokens by their interval from that pitch. They are
    the note below, the corresponding note of the part's previous chord, the part's register (mean
    pitch), and the part above. The conditioning supplies `register` and `pitch_above`; where either
    is `NONE`, it is taken from the music so far.
    """
    part = state["current_part"]
    chord_size = state["current_chord_size"]
    pitch_below = NONE
    if chord_size > 0:
        pitch_below = state["latest_pitch"]
    else:
        for lower_part in range(part):  # find the top of the nearest part that is sounding
            if state["part_releases"][lower_part] > state["step_tick"]:
                pitch_below = get_chord_pitch(state, lower_part, MAX_TRACKED_CHORD_NOTES)
    corresponding_pitch = get_chord_pitch(state, part, chord_size)
    has_played = chord_size > 0 or state["part_chord_sizes"][part] > 0
    if register == NONE and has_played:
        register = round(state["part_registers"][part])
    if pitch_above == NONE and part + 1 < state["part_count"]:
        pitch_above = get_lowest_pitch(state, part + 1)

    # Class map p has the intervals from pitch p, and the map after the last pitch is all 0.
    for factor, pitch in enumerate((pitch_below, corresponding_pitch, register, pitch_above)):
        map_row = pitch_token_count if pitch == NONE else min(pitch, pitch_token_count - 1)
        features.factor_map_rows[row, factor] = map_row


@jit_helper(inline=True)
def _classify_degree(pitch_class: int, bass: int, interval_mask: int, usage_fraction: float) -> int:
    """Return a pitch class's class in "factor.degree_above_bass".

    It combines the interval above the sounding `bass` (12 values, or `NONE`), whether the pitch
    class is already sounding (2 values, from bit 0 of `interval_mask`), and `usage_fraction`, its
    share of the recent notes (3 levels).
    """
    degree = 0 if bass == NONE else 1 + (pitch_class - bass) % 12
    is_sounding = interval_mask & _UNISON_MASK
    usage_level = int(usage_fraction > _OCCASIONAL_USAGE) + int(usage_fraction > _FREQUENT_USAGE)
    return 1 + 6 * degree + 3 * is_sounding + usage_level


@jit_helper(inline=True)
def _classify_dissonance(state: Record, pitch_class: int, interval_mask: int) -> int:
    """Return a pitch class's class in "factor.dissonance", for a pitch that is not sounding.

    The class is 1 plus five flags: the pitch class is a semitone, a whole tone or a tritone from a
    sounding one; the best lookback predictor has it; a fixed note has it within the next quarter.
    Bit n of `interval_mask` is set if the pitch class n semitones higher is sounding.
    """
    flags = 1 if interval_mask & _SEMITONE_MASK else 0
    flags |= 2 if interval_mask & _WHOLE_TONE_MASK else 0
    flags |= 4 if interval_mask & _TRITONE_MASK else 0
    flags |= 8 if (state["lookback_pitch_classes"] >> pitch_class) & 1 else 0
    flags |= 16 if (state["upcoming_fixed_pitch_classes"] >> pitch_class) & 1 else 0
    return 1 + flags


@jit_helper
def add_harmony_features(
    features: TokenFeatures, row: int, state: Record, class_maps: Array, pitch_token_count: int
) -> None:
    """Add the sounding pitch classes as inputs, and write the two harmony factors' class maps.

    The maps classify each pitch token by its degree above the bass and by its dissonance. They take
    the next two free rows of `class_maps`, which `features.factor_map_rows[row]` then selects.
    Fixed notes that start in this step count as sounding, even if they are not yet encoded.
    """
    sounding_mask, bass = find_sounding_pitches(state)
    sounding_mask |= state["current_fixed_pitch_classes"]
    usage = state["pitch_class_usage"]
    total_usage = 0.0
    for pitch_class in range(12):
        total_usage += usage[pitch_class]
        if (sounding_mask >> pitch_class) & 1:
            add_token_input(features, _SOUNDING_INPUT + pitch_class, 1)

    counts = features.counts[0]
    first_map_row = counts["class_maps"]
    counts["class_maps"] = first_map_row + CLASS_MAPS_PER_ROW
    features.factor_map_rows[row, _DEGREE_FACTOR] = first_map_row
    features.factor_map_rows[row, _DISSONANCE_FACTOR] = first_map_row + 1
    degree_map = class_maps[first_map_row]
    dissonance_map = class_maps[first_map_row + 1]

    releases = state["pitch_releases"]
    step_tick = state["step_tick"]
    two_octave_mask = sounding_mask | (sounding_mask << 12)
    for pitch_class in range(12):
        interval_mask = two_octave_mask >> pitch_class  # bit n: a note sounds n semitones higher
        usage_fraction = usage[pitch_class] / total_usage
        degree_class = _classify_degree(pitch_class, bass, interval_mask, usage_fraction)
        dissonance_class = _classify_dissonance(state, pitch_class, interval_mask)
        for pitch in range(pitch_class, pitch_token_count, 12):
            sounding_flag = _SOUNDING_PITCH_FLAG if releases[pitch] > step_tick else 0
            degree_map[pitch] = degree_class
            dissonance_map[pitch] = dissonance_class + sounding_flag
    degree_map[pitch_token_count:] = 0
    dissonance_map[pitch_token_count:] = 0


@jit_helper(inline=True)
def get_time_shift_token(grammar: Grammar, ticks: int) -> int:
    """Return the first token of a time shift of `ticks`, or `NONE` if that is not positive."""
    if ticks <= 0:
        return NONE
    if ticks > TICKS_PER_QUARTER:
        return grammar.shift_extension_token
    return grammar.first_time_shift_token + ticks - 1


@jit_helper
def add_end_time_biases(features: TokenFeatures, row: int, state: Record, grammar: Grammar) -> None:
    """Bias the duration or time shift tokens that would end at each of seven events.

    The events are the first, second and last release of a sounding note, the next beat, the next
    bar line, the next fixed onset, and a repetition of the current part's latest duration.
    """
    now = state["tick"]
    first_release = _NO_RELEASE
    second_release = _NO_RELEASE
    last_release = NONE
    for release in state["pitch_releases"]:
        if release > now and release != first_release:
            second_release = min(second_release, max(first_release, release))
            first_release = min(first_release, release)
            last_release = max(last_release, release)
    next_bar = state["next_bar_tick"]
    next_beat = now + (next_bar - now - 1) % TICKS_PER_QUARTER + 1
    duration_token = state["part_duration_tokens"][max(state["current_part"], 0)]
    repetition = NONE if duration_token == NONE else now + grammar.token_durations[duration_token]
    event_ticks = (
        first_release,
        second_release,
        last_release,
        next_beat,
        next_bar,
        state["next_fixed_onset"],
        repetition,
    )

    is_time_shift = get_decision_type(grammar, state["grammar_state"]) == TIME_SHIFT_DECISION
    for event, event_tick in enumerate(event_ticks):
        if now < event_tick < _NO_RELEASE:
            ticks = event_tick - now
            if is_time_shift:
                token_id = get_time_shift_token(grammar, ticks)
            else:
                clipped_ticks = min(ticks, len(_DURATION_CLASS_BY_TICKS) - 1)
                token_id = grammar.first_duration_token + _DURATION_CLASS_BY_TICKS[clipped_ticks]
            add_logit_bias(features, row, token_id, _END_TIME_BIAS + event, 1)
