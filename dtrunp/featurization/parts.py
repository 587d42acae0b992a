"""Tracking what each part is playing, and the inputs that report it.

A part's *chord* is the notes that it starts at one onset, even if there is only one. Parts are
numbered from the bass up. Times are in ticks.
"""

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper
from ..music.score import MAX_PARTS
from ..music.time import TICKS_PER_QUARTER
from ..tokenization.grammar import Grammar, is_note_end_token, is_part_token, is_pitch_token
from ..tokenization.tokenizer import PITCH_COUNT
from .blocks import (
    INTERVAL_CLASS_COUNT,
    MAX_RELEASED_PART_COUNT,
    MAX_TRACKED_CHORD_NOTES,
    ONSET_AGE_CLASS_COUNT,
    PART_STATUS_COUNT,
    STEP_INPUTS,
    TOKEN_INPUTS,
)
from .token_features import (
    NONE,
    TokenFeatures,
    add_token_input,
    append_column,
    classify_interval,
    compute_log2_bucket,
)

STATE_FIELDS = [
    ("part_count", "i8"),
    ("programs", "i8", MAX_PARTS),
    ("tick", "i8"),  # `step_tick` plus the time shifts that the current step has had so far
    ("step_tick", "i8"),  # the onset of the current step
    ("current_part", "i8"),  # the part being encoded; NONE before the step's first PART token
    ("current_chord_size", "i8"),  # its notes so far in this step
    ("latest_pitch", "i8"),  # in the current step, or NONE
    ("part_onsets", "i8", MAX_PARTS),  # of each part's latest complete chord, or NONE
    ("part_releases", "i8", MAX_PARTS),  # when the shortest note of its latest chord ends, or NONE
    ("part_chord_sizes", "i8", MAX_PARTS),
    # The pitches of each part's latest complete chord, from the bottom up. If there are too many,
    # the last entry is the top pitch.
    ("part_chords", "i2", (MAX_PARTS, MAX_TRACKED_CHORD_NOTES)),
    ("current_chord", "i2", MAX_TRACKED_CHORD_NOTES),
    ("part_duration_tokens", "i2", MAX_PARTS),  # of each part's latest note, or NONE
    # The classes of the last two intervals between each part's lowest pitches, latest first.
    ("part_intervals", "i2", (MAX_PARTS, 2)),
    ("part_registers", "f4", MAX_PARTS),  # a moving average of each part's pitches
    ("pitch_releases", "i4", PITCH_COUNT),  # when each pitch stops sounding in all parts
    ("pitch_class_usage", "f4", 12),  # note counts that decay with each step
]

# A part's status. A short rest is at most a quarter, and a medium rest at most four.
NOT_STARTED, HOLDING, JUST_RELEASED, SHORT_REST, MEDIUM_REST, LONG_REST = range(PART_STATUS_COUNT)

_REGISTER_RATE = 0.06
_USAGE_DECAY = 0.985
_USAGE_EPSILON = 1e-6  # keeps the total usage positive
_PROGRAMS_PER_FAMILY = 8
_ONSET_AGE_UNIT_TICKS = TICKS_PER_QUARTER // 8
_STEP_TICK_BEFORE_PIECE = -2  # unlike NONE, this equals no part's onset

_PART_COUNT_INPUT = STEP_INPUTS.get_offset("parts.count")
_LOWER_STATUSES_INPUT = STEP_INPUTS.get_offset("parts.lower_part_statuses")
_TOP_STATUS_INPUT = STEP_INPUTS.get_offset("parts.top_part_status")
_PREVIOUS_BASS_INPUT = STEP_INPUTS.get_offset("parts.previous_bass_pitch_class")
_OUTER_INTERVALS_INPUT = STEP_INPUTS.get_offset("parts.outer_part_intervals")

_INDEX_FROM_BASS_INPUT = TOKEN_INPUTS.get_offset("parts.index_from_bass")
_INDEX_FROM_TOP_INPUT = TOKEN_INPUTS.get_offset("parts.index_from_top")
_FAMILY_INPUT = TOKEN_INPUTS.get_offset("parts.instrument_family")
_STATUS_INPUT = TOKEN_INPUTS.get_offset("parts.status")
_CHORD_PROGRESS_INPUT = TOKEN_INPUTS.get_offset("parts.chord_progress")
_PREVIOUS_PITCH_INPUT = TOKEN_INPUTS.get_offset("parts.previous_pitch")
_PREVIOUS_DURATION_INPUT = TOKEN_INPUTS.get_offset("parts.previous_duration")
_PREVIOUS_INTERVALS_INPUT = TOKEN_INPUTS.get_offset("parts.previous_intervals")
_ONSET_AGE_INPUT = TOKEN_INPUTS.get_offset("parts.previous_onset_age")
_RELEASED_COUNT_INPUT = TOKEN_INPUTS.get_offset("parts.released_higher_part_count")


@jit_helper
def reset_state(state: Record) -> None:
    """Clear the parts' chords, onsets, releases and pitch statistics, at the start of a piece."""
    state["step_tick"] = _STEP_TICK_BEFORE_PIECE
    state["part_onsets"][:] = NONE
    state["part_releases"][:] = NONE
    state["pitch_releases"][:] = NONE
    state["part_duration_tokens"][:] = NONE
    state["part_chord_sizes"][:] = 0
    state["part_intervals"][:] = 0
    state["pitch_class_usage"][:] = 0


@jit_helper(inline=True)
def get_part_status(state: Record, part: int) -> int:
    """Return a part's status at the current step, from `NOT_STARTED` to `LONG_REST`."""
    release_tick = state["part_releases"][part]
    if release_tick == NONE:
        return NOT_STARTED
    rest_ticks = state["step_tick"] - release_tick
    if rest_ticks < 0:
        return HOLDING
    if rest_ticks == 0:
        return JUST_RELEASED
    if rest_ticks <= TICKS_PER_QUARTER:
        return SHORT_REST
    return MEDIUM_REST if rest_ticks <= 4 * TICKS_PER_QUARTER else LONG_REST


@jit_helper(inline=True)
def get_chord_pitch(state: Record, part: int, index: int) -> int:
    """Return pitch number `index`, from the bottom, of a part's latest complete chord.

    An `index` that is too large gives the top pitch. A part that has not played gives `NONE`.
    """
    tracked_size = min(state["part_chord_sizes"][part], MAX_TRACKED_CHORD_NOTES)
    return state["part_chords"][part, min(index, tracked_size - 1)] if tracked_size else NONE


@jit_helper(inline=True)
def get_lowest_pitch(state: Record, part: int) -> int:
    """Return the lowest pitch of a part's latest complete chord, or `NONE`."""
    return state["part_chords"][part, 0] if state["part_chord_sizes"][part] else NONE


@jit_helper(inline=True)
def find_sounding_pitches(state: Record) -> tuple[int, int]:
    """Return a bit mask of the sounding pitch classes, and the lowest sounding pitch or `NONE`."""
    releases = state["pitch_releases"]
    step_tick = state["step_tick"]
    pitch_class_mask = 0
    bass = NONE
    for pitch in range(PITCH_COUNT - 1, -1, -1):
        if releases[pitch] > step_tick:
            pitch_class_mask |= 1 << (pitch % 12)
            bass = pitch
    return pitch_class_mask, bass


@jit_helper
def start_step(state: Record, tick: int, columns: Array, entry: int, first_column: int) -> int:
    """Move `state` to a new step at `tick`, and append the encoder inputs that describe the parts.

    They give the part count, each part's status, the previous step's bass pitch class, and the
    latest interval of the lowest and top parts if they played in that step. They go into `columns`
    from index `entry`, and `first_column` is the column at which `STEP_INPUTS` start. Returns the
    next free index.
    """
    part_count = state["part_count"]
    top_part = part_count - 1
    previous_step_tick = state["step_tick"]
    _, previous_bass = find_sounding_pitches(state)

    state["tick"] = tick
    state["step_tick"] = tick
    state["current_part"] = 0 if part_count == 1 else NONE  # a single part has no PART token
    state["current_chord_size"] = 0
    state["latest_pitch"] = NONE
    usage = state["pitch_class_usage"]
    for pitch_class in range(12):
        usage[pitch_class] = _USAGE_DECAY * usage[pitch_class] + _USAGE_EPSILON

    entry = append_column(columns, entry, first_column + _PART_COUNT_INPUT + part_count)
    top_status = get_part_status(state, top_part)
    entry = append_column(columns, entry, first_column + _TOP_STATUS_INPUT + top_status)
    if previous_bass != NONE:
        bass_input = _PREVIOUS_BASS_INPUT + previous_bass % 12
        entry = append_column(columns, entry, first_column + bass_input)
    for side, part in enumerate((0, top_part)):
        if state["part_onsets"][part] == previous_step_tick:
            offset = side * INTERVAL_CLASS_COUNT + state["part_intervals"][part, 0]
            entry = append_column(columns, entry, first_column + _OUTER_INTERVALS_INPUT + offset)
    for part in range(top_part):
        offset = part * PART_STATUS_COUNT + get_part_status(state, part)
        entry = append_column(columns, entry, first_column + _LOWER_STATUSES_INPUT + offset)
    return entry


@jit_helper(inline=True)
def _record_pitch(state: Record, pitch: int) -> None:
    """Add `pitch` to the current part's chord, and update the pitch statistics in `state`.

    Those are the part's last two melodic intervals (at a chord's first note only), its register (a
    moving average of its pitches), and the pitch class counts.
    """
    part = state["current_part"]
    chord_size = state["current_chord_size"]
    registers = state["part_registers"]
    if chord_size == 0:
        previous_pitch = get_lowest_pitch(state, part)
        intervals = state["part_intervals"][part]
        intervals[1] = intervals[0]
        if previous_pitch == NONE:
            intervals[0] = 0
            registers[part] = pitch
        else:
            intervals[0] = classify_interval(pitch - previous_pitch)
    state["current_chord"][min(chord_size, MAX_TRACKED_CHORD_NOTES - 1)] = pitch
    state["current_chord_size"] = chord_size + 1
    state["latest_pitch"] = pitch
    registers[part] += _REGISTER_RATE * (pitch - registers[part])
    state["pitch_class_usage"][pitch % 12] += 1


@jit_helper
def consume_token(state: Record, grammar: Grammar, token_id: int) -> None:
    """Advance `state` by one token.

    This records a pitch or its release tick, completes the part's chord at a PART or STOP token,
    and updates the current part and tick.
    """
    part = state["current_part"]
    if is_pitch_token(grammar, token_id):
        _record_pitch(state, token_id)
    chord_size = state["current_chord_size"]

    if is_note_end_token(grammar, token_id):
        release_tick = state["step_tick"] + grammar.token_durations[token_id]
        pitch = state["latest_pitch"]
        state["pitch_releases"][pitch] = max(state["pitch_releases"][pitch], release_tick)
        if chord_size == 1 or release_tick < state["part_releases"][part]:
            state["part_releases"][part] = release_tick
        state["part_duration_tokens"][part] = token_id

    ends_chord = token_id == grammar.stop_token or is_part_token(grammar, token_id)
    if ends_chord and chord_size > 0:
        state["part_onsets"][part] = state["step_tick"]
        state["part_chord_sizes"][part] = chord_size
        for index in range(MAX_TRACKED_CHORD_NOTES):
            state["part_chords"][part, index] = state["current_chord"][index]
        state["current_chord_size"] = 0

    state["current_part"] += grammar.token_part_skips[token_id]
    state["tick"] += grammar.token_time_shifts[token_id]


@jit_helper
def add_token_inputs(features: TokenFeatures, state: Record, grammar: Grammar) -> None:
    """Add the decoder inputs that describe the current part and its previous chord."""
    part = state["current_part"]
    released_count = 0
    for higher_part in range(part + 1, state["part_count"]):
        if get_part_status(state, higher_part) == JUST_RELEASED:
            released_count += 1
    released_count = min(released_count, MAX_RELEASED_PART_COUNT)
    add_token_input(features, _RELEASED_COUNT_INPUT + released_count, 1)
    if part == NONE:
        return

    chord_size = state["current_chord_size"]
    previous_size = state["part_chord_sizes"][part]
    max_size = MAX_TRACKED_CHORD_NOTES - 1
    progress = MAX_TRACKED_CHORD_NOTES * min(chord_size, max_size) + min(previous_size, max_size)
    family = 1 + state["programs"][part] // _PROGRAMS_PER_FAMILY  # 0 for the unknown program, -1
    intervals = state["part_intervals"][part]
    add_token_input(features, _INDEX_FROM_BASS_INPUT + part, 1)
    add_token_input(features, _INDEX_FROM_TOP_INPUT + state["part_count"] - 1 - part, 1)
    add_token_input(features, _FAMILY_INPUT + family, 1)
    add_token_input(features, _CHORD_PROGRESS_INPUT + progress, 1)
    add_token_input(features, _PREVIOUS_INTERVALS_INPUT + intervals[0], 1)
    add_token_input(features, _PREVIOUS_INTERVALS_INPUT + INTERVAL_CLASS_COUNT + intervals[1], 1)
    if chord_size == 0:
        add_token_input(features, _STATUS_INPUT + get_part_status(state, part), 1)
    if previous_size == 0:
        return

    corresponding_pitch = get_chord_pitch(state, part, chord_size)
    add_token_input(features, _PREVIOUS_PITCH_INPUT + corresponding_pitch, 1)
    onset_age = (state["step_tick"] - state["part_onsets"][part]) // _ONSET_AGE_UNIT_TICKS
    age_class = compute_log2_bucket(onset_age, ONSET_AGE_CLASS_COUNT - 1)
    add_token_input(features, _ONSET_AGE_INPUT + age_class, 1)
    has_duration_tokens = grammar.first_duration_token != NONE
    if has_duration_tokens:
        duration_class = state["part_duration_tokens"][part] - grammar.first_duration_token
        add_token_input(features, _PREVIOUS_DURATION_INPUT + duration_class, 1)
