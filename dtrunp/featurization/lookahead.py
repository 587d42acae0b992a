"""Encoder inputs that describe the conditioning ahead of the current step. Times are in ticks.

Only notes for which `is_fixed_note` holds may be read: in training, the others are the targets.
The state fields are described in `fixed_notes.py`.
"""

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper
from ..music.time import TICKS_PER_QUARTER, TICKS_PER_SIXTEENTH
from ..tokenization.conditioning import ALL_PARTS_MASK, Conditioning
from ..tokenization.grammar import Grammar
from ..tokenization.tokenizer import PITCH_COUNT
from .blocks import DISTANCE_CLASS_COUNT, LOOKAHEAD_WINDOW_COUNT, STEP_INPUTS
from .fixed_notes import is_fixed_note, search_onset
from .token_features import (
    NONE,
    append_column,
    append_mask_columns,
    classify_interval,
    compute_log2_bucket,
)

_LOOKAHEAD_TICKS = 16 * TICKS_PER_QUARTER
_MAX_LOOKAHEAD_NOTES = 512
_MAX_SEARCHED_NOTES = 8 * _MAX_LOOKAHEAD_NOTES  # while no later fixed note has been found
_WINDOWS_PER_MASK = LOOKAHEAD_WINDOW_COUNT // 2  # all the windows' bits would overflow one int64
_BITS_PER_MASK = 12 * _WINDOWS_PER_MASK
_PITCH_CLASS_BITS = 0xFFF

_LOOKAHEAD_INPUT = STEP_INPUTS.get_offset("fixed_notes.lookahead_pitch_classes")
_MODE_INPUT = STEP_INPUTS.get_offset("fixed_notes.mode")
_PACE_INPUT = STEP_INPUTS.get_offset("fixed_notes.harmonic_pace")
_CURRENT_TOP_INPUT = STEP_INPUTS.get_offset("fixed_notes.current_top_pitch")
_CURRENT_BASS_INPUT = STEP_INPUTS.get_offset("fixed_notes.current_bass_pitch_class")
_CURRENT_DURATION_INPUT = STEP_INPUTS.get_offset("fixed_notes.current_top_duration")
_NEXT_TOP_INPUT = STEP_INPUTS.get_offset("fixed_notes.next_top_pitch")
_NEXT_BASS_INPUT = STEP_INPUTS.get_offset("fixed_notes.next_bass_pitch_class")
_NEXT_INTERVAL_INPUT = STEP_INPUTS.get_offset("fixed_notes.next_top_interval")
_NEXT_DISTANCE_INPUT = STEP_INPUTS.get_offset("fixed_notes.next_distance")
_STOP_DISTANCE_INPUT = STEP_INPUTS.get_offset("fixed_notes.span_stop_distance")
_STOP_CHORD_INPUT = STEP_INPUTS.get_offset("fixed_notes.span_stop_pitch_classes")
_STOP_BASS_INPUT = STEP_INPUTS.get_offset("fixed_notes.span_stop_bass_pitch_class")
_FINAL_DISTANCE_INPUT = STEP_INPUTS.get_offset("fixed_notes.final_distance")
_FINAL_CHORD_INPUT = STEP_INPUTS.get_offset("fixed_notes.final_pitch_classes")


@jit_helper(inline=True)
def _classify_distance(ticks: int) -> int:
    """Return the class of a distance of `ticks`, rounded up to a unit that grows with it.

    The unit is a sixteenth up to one quarter, a quarter up to 16 quarters, and then 8 quarters.
    """
    if ticks <= TICKS_PER_QUARTER:
        return (ticks + TICKS_PER_SIXTEENTH - 1) // TICKS_PER_SIXTEENTH  # classes 0 to 4
    quarters = (ticks + TICKS_PER_QUARTER - 1) // TICKS_PER_QUARTER
    if quarters <= 16:
        return 3 + quarters  # classes 5 to 19
    return min(17 + (quarters + 7) // 8, DISTANCE_CLASS_COUNT - 1)


@jit_helper(inline=True)
def _describe_chord(span: Record, notes: Array, first_index: int) -> tuple[int, int, int, int]:
    """Describe the fixed notes, from `first_index` on, that share that note's onset.

    Returns their pitch class mask, lowest pitch, top pitch, and the top note's duration token.
    """
    pitch_class_mask = 0
    bass = PITCH_COUNT
    top = NONE
    top_duration_token = NONE
    for note in notes[first_index:]:
        if note["onset"] != notes[first_index]["onset"]:
            break
        if is_fixed_note(span, note):
            pitch_class_mask |= 1 << (note["pitch"] % 12)
            bass = min(bass, note["pitch"])
            if note["pitch"] > top:
                top = note["pitch"]
                top_duration_token = note["duration_token"]
    return pitch_class_mask, bass, top, top_duration_token


@jit_helper(inline=True)
def _scan_lookahead(span: Record, notes: Array, first_index: int, now: int) -> tuple[int, int, int]:
    """Collect the pitch classes of the fixed notes in six windows that start at tick `now`.

    `notes` is scanned from `first_index`, the first note at or after `now`. The windows hold the
    onsets at `now`, and then those up to 1, 2, 4, 8 and 16 quarters later. Returns a mask with 12
    bits for each of the first three windows, the same for the last three, and the index of the
    first fixed note after `now`, or `NONE`. That note is in the last window if it is further off.
    """
    near_mask = 0
    far_mask = 0
    next_index = NONE
    for index in range(first_index, min(len(notes), first_index + _MAX_SEARCHED_NOTES)):
        distance = notes[index]["onset"] - now
        is_too_far = distance >= _LOOKAHEAD_TICKS or index > first_index + _MAX_LOOKAHEAD_NOTES
        if is_too_far and next_index != NONE:
            break
        if not is_fixed_note(span, notes[index]):
            continue
        window = 0
        if distance > 0:
            whole_quarters = (distance - 1) // TICKS_PER_QUARTER
            window = 1 + compute_log2_bucket(whole_quarters, LOOKAHEAD_WINDOW_COUNT - 2)
            if next_index == NONE:
                next_index = index
        bit = 1 << (12 * (window % _WINDOWS_PER_MASK) + notes[index]["pitch"] % 12)
        if window < _WINDOWS_PER_MASK:
            near_mask |= bit
        else:
            far_mask |= bit
    return near_mask, far_mask, next_index


@jit_helper(inline=True)
def _append_lookahead_inputs(
    state: Record,
    conditioning: Conditioning,
    grammar: Grammar,
    columns: Array,
    entry: int,
    first_column: int,
) -> int:
    """Append encoder inputs for the upcoming fixed pitch classes and the nearest fixed chords.

    Those chords are the notes given in advance at this onset and at the next fixed one. Inputs go
    into `columns` from index `entry`, and `first_column` is the column at which `STEP_INPUTS`
    start. This also sets the state's fixed pitch classes and next fixed onset. Returns the next
    free index.
    """
    span = conditioning.spans[state["span_index"]]
    notes = conditioning.fixed_notes
    now = state["tick"]
    current_index = state["next_note_index"]
    near_mask, far_mask, next_index = _scan_lookahead(span, notes, current_index, now)
    state["current_fixed_pitch_classes"] = near_mask & _PITCH_CLASS_BITS
    state["upcoming_fixed_pitch_classes"] = (near_mask >> 12) & _PITCH_CLASS_BITS
    near_column = first_column + _LOOKAHEAD_INPUT
    far_column = near_column + _BITS_PER_MASK
    entry = append_mask_columns(columns, entry, near_column, near_mask, _BITS_PER_MASK)
    entry = append_mask_columns(columns, entry, far_column, far_mask, _BITS_PER_MASK)

    current_top = NONE
    if state["current_fixed_pitch_classes"]:
        _, bass, current_top, duration_token = _describe_chord(span, notes, current_index)
        duration_input = _CURRENT_DURATION_INPUT + duration_token - grammar.first_duration_token
        entry = append_column(columns, entry, first_column + _CURRENT_TOP_INPUT + current_top)
        entry = append_column(columns, entry, first_column + _CURRENT_BASS_INPUT + bass % 12)
        entry = append_column(columns, entry, first_column + duration_input)

    if next_index != NONE:
        _, bass, next_top, _ = _describe_chord(span, notes, next_index)
        next_onset = notes[next_index]["onset"]
        if state["next_fixed_onset"] == NONE or next_onset < state["next_fixed_onset"]:
            state["next_fixed_onset"] = next_onset
        distance_input = _NEXT_DISTANCE_INPUT + _classify_distance(next_onset - now)
        entry = append_column(columns, entry, first_column + _NEXT_TOP_INPUT + next_top)
        entry = append_column(columns, entry, first_column + _NEXT_BASS_INPUT + bass % 12)
        entry = append_column(columns, entry, first_column + distance_input)
        if current_top != NONE:
            interval_input = _NEXT_INTERVAL_INPUT + classify_interval(next_top - current_top)
            entry = append_column(columns, entry, first_column + interval_input)
    return entry


@jit_helper
def start_step(
    state: Record,
    conditioning: Conditioning,
    grammar: Grammar,
    columns: Array,
    entry: int,
    first_column: int,
) -> int:
    """Move `state` to the conditioning span and fixed notes of its tick, and append their inputs.

    The encoder inputs give the span's harmonic pace, what it fixes, the upcoming fixed notes, and
    the distance to and chord at both the span's stop and the final onset. They go into `columns`
    from index `entry`, and `first_column` is the column at which `STEP_INPUTS` start. Returns the
    next free index.
    """
    now = state["tick"]
    notes = conditioning.fixed_notes
    while conditioning.spans[state["span_index"]]["stop_tick"] <= now:
        state["span_index"] += 1
    span = conditioning.spans[state["span_index"]]
    current_index = search_onset(notes, state["next_note_index"], now)
    final_onset = span["final_onset"]
    has_final_onset = final_onset >= max(now, 1)  # 0 means that it is not specified
    state["next_note_index"] = current_index
    state["next_fixed_onset"] = final_onset if has_final_onset and final_onset > now else NONE
    state["current_fixed_pitch_classes"] = 0
    state["upcoming_fixed_pitch_classes"] = 0

    if span["harmonic_pace"] > 0:
        entry = append_column(columns, entry, first_column + _PACE_INPUT + span["harmonic_pace"])
    if has_final_onset:
        distance_input = _FINAL_DISTANCE_INPUT + _classify_distance(final_onset - now)
        entry = append_column(columns, entry, first_column + distance_input)

    mode = 1 if span["generated_part_mask"] != ALL_PARTS_MASK else 0
    mode |= 2 if span["is_fixed_after_stop"] else 0
    if mode == 0:  # no notes are fixed
        return entry
    entry = append_column(columns, entry, first_column + _MODE_INPUT + mode - 1)
    entry = _append_lookahead_inputs(state, conditioning, grammar, columns, entry, first_column)

    stop_index = search_onset(notes, current_index, span["stop_tick"])
    if span["is_fixed_after_stop"] and stop_index < len(notes):
        chord_mask, bass, _, _ = _describe_chord(span, notes, stop_index)
        distance_input = _STOP_DISTANCE_INPUT + _classify_distance(span["stop_tick"] - now)
        entry = append_column(columns, entry, first_column + distance_input)
        entry = append_column(columns, entry, first_column + _STOP_BASS_INPUT + bass % 12)
        chord_column = first_column + _STOP_CHORD_INPUT
        entry = append_mask_columns(columns, entry, chord_column, chord_mask, 12)

    final_index = search_onset(notes, current_index, final_onset)
    if has_final_onset and final_index < len(notes):
        chord_mask, _, _, _ = _describe_chord(span, notes, final_index)
        chord_column = first_column + _FINAL_CHORD_INPUT
        entry = append_mask_columns(columns, entry, chord_column, chord_mask, 12)
    return entry
