"""Lookback predictors, which propose the tokens that occurred a fixed time earlier.

Each predictor has a *lag*. Eight are metrical: ½, 1, 2, 3, 4, 6, 8 and 16 bars. Two are adaptive,
and take the lag at which the recent steps have matched best: one exactly, and one by intervals.

A predictor's *source* is the step one lag ago. From it the predictor proposes up to four tokens,
and it keeps moving averages of how often each type of proposal has been right. Those averages are
the values of the proposals' logit biases. The alignment comes from the data, so no gradient passes
through it.

This module holds the state and finds the sources; `lookback_proposals.py` makes the proposals.
"""

import numpy as np

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper
from ..music.score import MAX_PARTS
from ..music.time import TICKS_PER_SIXTEENTH
from .blocks import LOOKBACK_COUNT, PROPOSAL_COUNT, STEP_INPUTS
from .token_features import NONE, append_mask_columns

_METRICAL_LAG_HALF_BARS = np.array([1, 2, 4, 6, 8, 12, 16, 32])
_METRICAL_COUNT = len(_METRICAL_LAG_HALF_BARS)
_VOTE_DECAYS = np.array([0.92, 0.8])  # per step, for exact matches and for matches by interval
_ADAPTIVE_COUNT = len(_VOTE_DECAYS)
assert _METRICAL_COUNT + _ADAPTIVE_COUNT == LOOKBACK_COUNT

# The types of proposal. The first four are made together, and are also their indices among a
# predictor's proposals. A duration or a time shift is made alone, at index 0.
SAME_PITCH_PROPOSAL = 0
SAME_MOTION_PROPOSAL = 1  # the same interval from the lowest pitch of the part's previous chord
SAME_INTERVAL_PROPOSAL = 2  # the same interval above the previous note of this step
LEAVE_PART_PROPOSAL = 3  # a PART token or STOP
DURATION_PROPOSAL = 4
TIME_SHIFT_PROPOSAL = 5
_PROPOSAL_TYPE_COUNT = 6

_INITIAL_ACCURACY = 0.4

# Steps and notes are kept in ring buffers, whose sizes are powers of two.
_STEP_CAPACITY = 1024
_NOTE_CAPACITY = 4096
STEP_MASK = _STEP_CAPACITY - 1
NOTE_MASK = _NOTE_CAPACITY - 1
_MAX_SOURCE_AGE_NOTES = 3 * _NOTE_CAPACITY // 4  # so the current step cannot overwrite a source
_MAX_LAG_SIXTEENTHS = 2048
_MAX_VOTE_WEIGHT = 1e12
_LAG_SWITCH_RATIO = 1.1  # a new lag needs this many times the votes of the current one

STATE_FIELDS = [
    ("step_count", "i8"),  # so far, including the current step
    ("note_count", "i8"),
    # Ring buffers, indexed by step number or note number.
    ("step_ticks", "i4", _STEP_CAPACITY),
    ("step_first_notes", "i4", _STEP_CAPACITY),
    ("step_hashes", "i4", (_ADAPTIVE_COUNT, _STEP_CAPACITY)),
    ("note_parts", "i2", _NOTE_CAPACITY),
    ("note_pitches", "u1", _NOTE_CAPACITY),
    ("note_duration_tokens", "u1", _NOTE_CAPACITY),
    ("note_previous_pitches", "i1", _NOTE_CAPACITY),  # the lowest in the part's previous chord
    # For each adaptive predictor, the votes for each lag in sixteenths. Instead of every old vote
    # decaying, the weight of a new vote grows.
    ("lag_votes", "f4", (_ADAPTIVE_COUNT, _MAX_LAG_SIXTEENTHS)),
    ("vote_weights", "f8", _ADAPTIVE_COUNT),
    # For each predictor.
    ("lag_ticks", "i8", LOOKBACK_COUNT),  # 0 until an adaptive predictor has found a lag
    ("source_steps", "i8", LOOKBACK_COUNT),  # the last step at least one lag ago, or NONE
    ("source_notes", "i8", (LOOKBACK_COUNT, 2)),  # its notes not yet passed; empty unless aligned
    ("is_aligned", "i8", LOOKBACK_COUNT),  # whether the source is exactly one lag ago
    ("streaks", "i8", LOOKBACK_COUNT),  # consecutive tokens that it has proposed correctly
    ("proposals", "i8", (LOOKBACK_COUNT, PROPOSAL_COUNT)),  # token ids, or NONE
    ("first_proposal_type", "i8"),  # the type of every predictor's proposal at index 0
    ("fast_accuracies", "f4", (LOOKBACK_COUNT, _PROPOSAL_TYPE_COUNT)),
    ("slow_accuracies", "f4", (LOOKBACK_COUNT, _PROPOSAL_TYPE_COUNT)),
    ("part_accuracies", "f4", (MAX_PARTS, LOOKBACK_COUNT, _PROPOSAL_TYPE_COUNT)),
    ("lookback_pitch_classes", "i8"),  # a bit mask, of the most accurate predictor's source
]

_BEST_PITCH_CLASSES_INPUT = STEP_INPUTS.get_offset("lookback.best_pitch_classes")
_ACCURACIES_INPUT = STEP_INPUTS.get_offset("lookback.accuracies")


@jit_helper(inline=True)
def _reset_accuracy(state: Record, predictor: int, accuracy: float) -> None:
    """Set all of a predictor's moving averages of accuracy to `accuracy`, and its streak to 0."""
    state["fast_accuracies"][predictor] = accuracy
    state["slow_accuracies"][predictor] = accuracy
    state["part_accuracies"][:, predictor] = accuracy
    state["streaks"][predictor] = 0


@jit_helper
def reset_state(state: Record) -> None:
    """Empty the history and reset every predictor, at the start of a piece."""
    state["step_count"] = 0
    state["note_count"] = 0
    state["lag_votes"][:] = 0
    state["vote_weights"][:] = 1
    state["lag_ticks"][:] = 0
    for predictor in range(LOOKBACK_COUNT):
        _reset_accuracy(state, predictor, _INITIAL_ACCURACY)


@jit_helper(inline=True)
def _hash_notes(state: Record, first_note: int) -> tuple[int, int]:
    """Return two 31-bit hashes of the notes from number `first_note` on.

    Both cover parts and durations. The first also covers pitches, and the second each note's
    interval from its part's previous chord, which makes it invariant to transposition.
    """
    exact_hash = state["note_count"] - first_note
    interval_hash = exact_hash
    for note in range(first_note, state["note_count"]):
        index = note & NOTE_MASK
        rhythm = 256 * state["note_parts"][index] + state["note_duration_tokens"][index]
        pitch = state["note_pitches"][index]
        interval = pitch - state["note_previous_pitches"][index]
        exact_hash = (exact_hash * 1_000_003 + 8191 * pitch + rhythm) & 0x7FFFFFFF
        interval_hash = (interval_hash * 1_000_003 + 8191 * interval + rhythm) & 0x7FFFFFFF
    return exact_hash, interval_hash


@jit_helper(inline=True)
def _decay_votes(state: Record, adaptive_index: int) -> float:
    """Age an adaptive predictor's votes by one step, and return the weight of a new vote.

    A vote is a count for a lag at which the music has repeated. Instead of old votes shrinking, the
    weight of a new one grows. `adaptive_index` is 0 for exact matches and 1 for matches by
    interval.
    """
    weight: float = state["vote_weights"][adaptive_index] / _VOTE_DECAYS[adaptive_index]
    if weight > _MAX_VOTE_WEIGHT:  # rescale before the votes overflow, and drop negligible ones
        votes = state["lag_votes"][adaptive_index]
        for sixteenths in range(_MAX_LAG_SIXTEENTHS):
            votes[sixteenths] = votes[sixteenths] / weight if votes[sixteenths] > 1 else 0
        weight = 1.0
    state["vote_weights"][adaptive_index] = weight
    return weight


@jit_helper
def _update_adaptive_lags(state: Record) -> None:
    """Update the lag (how many ticks back it copies from) of each adaptive predictor.

    The last complete step is hashed, and each earlier step with the same hash votes for the time
    between the two. A predictor switches to the best of the lags that got a vote if that has over
    `_LAG_SWITCH_RATIO` times the votes of its current lag, which resets its accuracies. A lag that
    a lower-numbered predictor already has is skipped.
    """
    last_step = state["step_count"] - 1
    first_note = state["step_first_notes"][last_step & STEP_MASK]
    step_ticks = state["step_ticks"]
    lag_ticks = state["lag_ticks"]
    for adaptive_index, step_hash in enumerate(_hash_notes(state, first_note)):
        predictor = _METRICAL_COUNT + adaptive_index
        hashes = state["step_hashes"][adaptive_index]
        votes = state["lag_votes"][adaptive_index]
        hashes[last_step & STEP_MASK] = step_hash
        weight = _decay_votes(state, adaptive_index)
        if first_note == state["note_count"]:  # a step without notes is no evidence
            continue

        best_sixteenths = 0
        for step in range(last_step - 1, max(last_step - _STEP_CAPACITY, -1), -1):
            if hashes[step & STEP_MASK] != step_hash:
                continue
            lag = step_ticks[last_step & STEP_MASK] - step_ticks[step & STEP_MASK]
            sixteenths = lag // TICKS_PER_SIXTEENTH
            if lag % TICKS_PER_SIXTEENTH == 0 and sixteenths < _MAX_LAG_SIXTEENTHS:
                votes[sixteenths] += weight
                if votes[sixteenths] > votes[best_sixteenths] and lag not in lag_ticks[:predictor]:
                    best_sixteenths = sixteenths

        current_votes = votes[lag_ticks[predictor] // TICKS_PER_SIXTEENTH]
        if best_sixteenths and votes[best_sixteenths] > _LAG_SWITCH_RATIO * current_votes:
            lag_ticks[predictor] = best_sixteenths * TICKS_PER_SIXTEENTH
            match_rate = votes[best_sixteenths] / weight * (1 - _VOTE_DECAYS[adaptive_index])
            _reset_accuracy(state, predictor, match_rate)


@jit_helper(inline=True)
def _locate_source(state: Record, predictor: int) -> None:
    """Find a predictor's *source*, the last stored step at least one lag ago, by binary search.

    Sets its entries of `source_steps` (`NONE` if there is no such step), `is_aligned` (whether it
    is exactly one lag ago) and `source_notes` (its range of note numbers; empty unless aligned).
    """
    step_ticks = state["step_ticks"]
    first_notes = state["step_first_notes"]
    lag = state["lag_ticks"][predictor]
    source_tick = state["tick"] - lag
    oldest_step = max(state["step_count"] - _STEP_CAPACITY, 0)
    source = oldest_step - 1
    later_step = state["step_count"] - 1
    while lag > 0 and later_step - source > 1:
        middle = (source + later_step) // 2
        if step_ticks[middle & STEP_MASK] <= source_tick:
            source = middle
        else:
            later_step = middle

    first_note = first_notes[source & STEP_MASK]
    stop_note = first_notes[(source + 1) & STEP_MASK]
    is_stored = source >= oldest_step and state["note_count"] - first_note < _MAX_SOURCE_AGE_NOTES
    is_aligned = is_stored and step_ticks[source & STEP_MASK] == source_tick
    state["source_steps"][predictor] = source if is_stored else NONE
    state["is_aligned"][predictor] = is_aligned
    state["source_notes"][predictor, 0] = first_note if is_aligned else stop_note
    state["source_notes"][predictor, 1] = stop_note


@jit_helper
def start_step(
    state: Record, bar_ticks: int, columns: Array, values: Array, entry: int, first_column: int
) -> int:
    """Record a new step in `state`, find the step that each predictor copies, and append inputs.

    `bar_ticks`, the length of the current bar, sets the metrical lags. The encoder inputs are the
    accuracy of each predictor that has a step exactly one lag ago, and the pitch classes of the
    most accurate one's step. They go into `columns` and `values` from index `entry`, and
    `first_column` is the column at which `STEP_INPUTS` start. Returns the next free index.
    """
    for predictor in range(_METRICAL_COUNT):
        state["lag_ticks"][predictor] = bar_ticks * _METRICAL_LAG_HALF_BARS[predictor] // 2
    step = state["step_count"]
    if step > 0:
        _update_adaptive_lags(state)
    state["step_ticks"][step & STEP_MASK] = state["tick"]
    state["step_first_notes"][step & STEP_MASK] = state["note_count"]
    state["step_count"] = step + 1

    best_predictor = NONE
    best_accuracy_sum = 0.0
    for predictor in range(LOOKBACK_COUNT):
        _locate_source(state, predictor)
        if state["is_aligned"][predictor]:
            fast_accuracy = state["fast_accuracies"][predictor, SAME_PITCH_PROPOSAL]
            columns[entry] = first_column + _ACCURACIES_INPUT + predictor
            values[entry] = fast_accuracy
            entry += 1
            accuracy_sum = fast_accuracy + state["slow_accuracies"][predictor, SAME_PITCH_PROPOSAL]
            if accuracy_sum > best_accuracy_sum:
                best_predictor = predictor
                best_accuracy_sum = accuracy_sum

    pitch_class_mask = 0
    if best_predictor != NONE:
        source_notes = state["source_notes"]
        for note in range(source_notes[best_predictor, 0], source_notes[best_predictor, 1]):
            pitch_class_mask |= 1 << (state["note_pitches"][note & NOTE_MASK] % 12)
    state["lookback_pitch_classes"] = pitch_class_mask
    pitch_class_column = first_column + _BEST_PITCH_CLASSES_INPUT
    next_entry = append_mask_columns(columns, entry, pitch_class_column, pitch_class_mask, 12)
    values[entry:next_entry] = best_accuracy_sum / 2
    return next_entry
