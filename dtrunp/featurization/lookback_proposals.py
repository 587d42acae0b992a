"""The tokens that lookback predictors propose, their accuracy, and the resulting features.

A predictor copies from its *source*, the step one lag ago, which `lookback.py` has located. That
module also describes the state fields.
"""

from ..arrays import Record
from ..kernels.jit.decorators import jit_helper
from ..tokenization.grammar import (
    DURATION_DECISION,
    NOTE_DECISION,
    Grammar,
    get_decision_type,
    is_note_end_token,
    is_pitch_token,
)
from .blocks import (
    CONFIDENCE_LEVEL_COUNT,
    EVIDENCE_COUNT,
    LOGIT_BIASES,
    LOOKBACK_COUNT,
    PROPOSAL_COUNT,
    TOKEN_INPUTS,
)
from .lookback import (
    DURATION_PROPOSAL,
    LEAVE_PART_PROPOSAL,
    NOTE_MASK,
    SAME_INTERVAL_PROPOSAL,
    SAME_MOTION_PROPOSAL,
    SAME_PITCH_PROPOSAL,
    STEP_MASK,
    TIME_SHIFT_PROPOSAL,
)
from .part_logits import get_time_shift_token
from .parts import get_lowest_pitch
from .token_features import NONE, TokenFeatures, add_logit_bias, add_token_input

# The rates of the moving averages of accuracy.
_FAST_RATE = 0.3
_SLOW_RATE = 0.04
_PART_RATE = 0.25
_ACCURACY_EPSILON = 1e-6  # keeps the averages from decaying to denormal numbers

_BEST_PROPOSAL_INPUT = TOKEN_INPUTS.get_offset("lookback.best_proposal")
_CONFIDENCE_INPUT = TOKEN_INPUTS.get_offset("lookback.confidence_levels")
_PROPOSAL_BIAS = LOGIT_BIASES.get_offset("lookback.proposal")
_EVIDENCE_BIAS = LOGIT_BIASES.get_offset("lookback.evidence")
# The columns within one proposal index's part of "lookback.evidence".
_FAST, _SLOW, _IN_PART, _STREAK, _ACCURACY_IN_STREAK, _BEST = range(EVIDENCE_COUNT)


@jit_helper(inline=True)
def _find_source_chord(state: Record, predictor: int) -> tuple[int, int]:
    """Return the half-open range of note numbers that the current part has in the source.

    The *source* is the earlier step that `predictor` copies. The notes of lower parts are dropped
    from `state["source_notes"]`, since they are not needed again.
    """
    note_parts = state["note_parts"]
    first_note = state["source_notes"][predictor, 0]
    source_stop = state["source_notes"][predictor, 1]
    while first_note < source_stop and note_parts[first_note & NOTE_MASK] < state["current_part"]:
        first_note += 1
    state["source_notes"][predictor, 0] = first_note
    stop_note = first_note
    while stop_note < source_stop and note_parts[stop_note & NOTE_MASK] == state["current_part"]:
        stop_note += 1
    return first_note, stop_note


@jit_helper(inline=True)
def _propose_duration(state: Record, first_note: int, stop_note: int) -> int:
    """Return the duration token to copy from an earlier chord, or `NONE` if that is empty.

    The chord is the stored notes from number `first_note` up to `stop_note`. The copied note is the
    one with the pitch just encoded; failing that, the one at the same position in the chord;
    failing that, the lowest.
    """
    token_id = NONE
    for note in range(first_note, stop_note):
        has_same_pitch = state["note_pitches"][note & NOTE_MASK] == state["latest_pitch"]
        has_same_position = note - first_note == state["current_chord_size"] - 1
        if has_same_pitch or has_same_position or token_id == NONE:
            token_id = state["note_duration_tokens"][note & NOTE_MASK]
        if has_same_pitch:
            break
    return token_id


@jit_helper(inline=True)
def _propose_note_tokens(
    state: Record,
    predictor: int,
    first_note: int,
    stop_note: int,
    stop_token: int,
    pitch_token_count: int,
) -> None:
    """Set `state["proposals"][predictor]`, its guesses at the next pitch, PART token or STOP.

    It copies the current part's chord one lag ago: the stored notes from number `first_note` up to
    `stop_note`. It proposes that chord's next higher pitch. If the current chord is already as
    large, it also proposes the token that left the part. Otherwise it proposes the pitches that
    repeat the corresponding note's interval from the part's previous chord, and from the note
    before it in the step.
    """
    proposals = state["proposals"][predictor]
    pitches = state["note_pitches"]
    part = state["current_part"]
    latest_pitch = state["latest_pitch"]
    for note in range(first_note, stop_note):
        if state["current_chord_size"] == 0 or pitches[note & NOTE_MASK] > latest_pitch:
            proposals[SAME_PITCH_PROPOSAL] = pitches[note & NOTE_MASK]
            break

    corresponding_note = first_note + state["current_chord_size"]
    if corresponding_note >= stop_note:  # the chord is already as large as the source's
        proposals[LEAVE_PART_PROPOSAL] = stop_token
        if stop_note < state["source_notes"][predictor, 1]:  # the source has a higher part
            proposals[LEAVE_PART_PROPOSAL] += state["note_parts"][stop_note & NOTE_MASK] - part
        return

    source_pitch = pitches[corresponding_note & NOTE_MASK]
    source_previous_pitch = state["note_previous_pitches"][corresponding_note & NOTE_MASK]
    previous_pitch = get_lowest_pitch(state, part)
    if previous_pitch != NONE and source_previous_pitch != NONE:
        pitch = previous_pitch + source_pitch - source_previous_pitch
        proposals[SAME_MOTION_PROPOSAL] = pitch if 0 <= pitch < pitch_token_count else NONE
    source_step = state["source_steps"][predictor]
    has_note_before = corresponding_note > state["step_first_notes"][source_step & STEP_MASK]
    if latest_pitch != NONE and has_note_before:
        pitch = latest_pitch + source_pitch - pitches[(corresponding_note - 1) & NOTE_MASK]
        proposals[SAME_INTERVAL_PROPOSAL] = pitch if 0 <= pitch < pitch_token_count else NONE


@jit_helper(inline=True)
def _propose_time_shift(state: Record, predictor: int, grammar: Grammar) -> int:
    """Return the time shift token that copies the rhythm of one lag ago, or `NONE`.

    It is the first token of the shift from (current tick - the predictor's lag) to the next onset.
    """
    step = state["source_steps"][predictor]
    if step == NONE:
        return NONE
    step_ticks = state["step_ticks"]
    source_tick = state["tick"] - state["lag_ticks"][predictor]
    while step + 1 < state["step_count"] and step_ticks[step & STEP_MASK] <= source_tick:
        step += 1
    return get_time_shift_token(grammar, step_ticks[step & STEP_MASK] - source_tick)


@jit_helper
def update_proposals(state: Record, grammar: Grammar, pitch_token_count: int) -> None:
    """Set `state["proposals"]`, every lookback predictor's guesses at the next token.

    Each copies from the step one lag ago. `first_proposal_type` is set to whether they are for a
    note, a duration or a time shift. Illegal proposals become `NONE`.
    """
    legal_start, legal_stop = grammar.legal_ranges[state["grammar_state"]]
    decision_type = get_decision_type(grammar, state["grammar_state"])
    if decision_type == NOTE_DECISION:
        proposal_type = SAME_PITCH_PROPOSAL
    elif decision_type == DURATION_DECISION:
        proposal_type = DURATION_PROPOSAL
    else:
        proposal_type = TIME_SHIFT_PROPOSAL
    state["first_proposal_type"] = proposal_type

    for predictor in range(LOOKBACK_COUNT):
        proposals = state["proposals"][predictor]
        proposals[:] = NONE
        if proposal_type == TIME_SHIFT_PROPOSAL:
            proposals[0] = _propose_time_shift(state, predictor, grammar)
        elif state["is_aligned"][predictor]:
            first_note, stop_note = _find_source_chord(state, predictor)
            if proposal_type == DURATION_PROPOSAL:
                proposals[0] = _propose_duration(state, first_note, stop_note)
            else:
                _propose_note_tokens(
                    state, predictor, first_note, stop_note, grammar.stop_token, pitch_token_count
                )
        for index in range(PROPOSAL_COUNT):
            is_legal = legal_start <= proposals[index] < legal_stop
            proposals[index] = proposals[index] if is_legal else NONE


@jit_helper
def consume_token(state: Record, grammar: Grammar, token_id: int) -> None:
    """Score each predictor's proposed tokens against the actual `token_id`, and store its note.

    This updates the moving averages of accuracy and the streaks of correct proposals in `state`,
    and writes a pitch or a duration to the ring buffers of notes. It must run before
    `parts.consume_token`.
    """
    part = state["current_part"]
    fast = state["fast_accuracies"]
    slow = state["slow_accuracies"]
    in_part = state["part_accuracies"][max(part, 0)]
    for predictor in range(LOOKBACK_COUNT):
        has_correct_proposal = False
        for index, proposal in enumerate(state["proposals"][predictor]):
            if proposal != NONE:
                cell = predictor, state["first_proposal_type"] if index == 0 else index
                is_correct = proposal == token_id
                target = 1 + _ACCURACY_EPSILON if is_correct else _ACCURACY_EPSILON
                fast[cell] += _FAST_RATE * (target - fast[cell])
                slow[cell] += _SLOW_RATE * (target - slow[cell])
                in_part[cell] += _PART_RATE * (target - in_part[cell])
                has_correct_proposal |= is_correct
        state["streaks"][predictor] = state["streaks"][predictor] + 1 if has_correct_proposal else 0

    if is_pitch_token(grammar, token_id):
        note_index = state["note_count"] & NOTE_MASK
        state["note_parts"][note_index] = part
        state["note_pitches"][note_index] = token_id
        state["note_previous_pitches"][note_index] = get_lowest_pitch(state, part)
        state["note_duration_tokens"][note_index] = 0  # a piano roll has no DURATION tokens
        state["note_count"] += 1
    elif is_note_end_token(grammar, token_id):
        state["note_duration_tokens"][(state["note_count"] - 1) & NOTE_MASK] = token_id


@jit_helper(inline=True)
def _sharpen_accuracy(accuracy: float) -> float:
    """Map [0, 1] to [0, 2] convexly. Like log odds, this separates "always" from "usually"."""
    return 0.6 * accuracy * accuracy / (1.3 - accuracy)


@jit_helper(inline=True)
def _add_proposal_biases(
    features: TokenFeatures, row: int, state: Record, predictor: int, index: int
) -> float:
    """Add logit biases to `row` for a predictor's proposed token number `index`.

    Their values are a constant, the predictor's fast, slow and per-part moving averages of
    accuracy, and its streak of correct proposals. Returns its confidence, in [0, 1]: the mean of
    the three accuracies and the saturated streak.
    """
    token_id = state["proposals"][predictor, index]
    proposal_type = state["first_proposal_type"] if index == 0 else index
    fast = state["fast_accuracies"][predictor, proposal_type]
    slow = state["slow_accuracies"][predictor, proposal_type]
    in_part = state["part_accuracies"][max(state["current_part"], 0), predictor, proposal_type]
    streak = state["streaks"][predictor]
    evidence = _EVIDENCE_BIAS + index * EVIDENCE_COUNT
    constant_column = _PROPOSAL_BIAS + index * LOOKBACK_COUNT + predictor
    add_logit_bias(features, row, token_id, constant_column, 0.5)
    add_logit_bias(features, row, token_id, evidence + _FAST, _sharpen_accuracy(fast))
    add_logit_bias(features, row, token_id, evidence + _SLOW, _sharpen_accuracy(slow))
    add_logit_bias(features, row, token_id, evidence + _IN_PART, _sharpen_accuracy(in_part))
    if streak > 0:
        gated_accuracy = 0.5 * min(streak, 2) * (fast + in_part)
        add_logit_bias(features, row, token_id, evidence + _STREAK, 2 * streak / (streak + 12))
        add_logit_bias(features, row, token_id, evidence + _ACCURACY_IN_STREAK, gated_accuracy)
    confidence: float = (fast + slow + in_part + streak / (streak + 6)) / 4
    return confidence


@jit_helper
def add_token_features(features: TokenFeatures, row: int, state: Record) -> None:
    """Add logit biases for every proposal, and decoder inputs for the most confident ones.

    A proposal is a lookback predictor's guess at the token of `row`. At each proposal index, the
    most confident predictor's token gets a further bias, and its confidence level is an input. The
    most confident token overall is also an input.
    """
    overall_token = NONE
    overall_confidence = 0.0
    for index in range(PROPOSAL_COUNT):
        best_token = NONE
        best_confidence = -1.0
        for predictor in range(LOOKBACK_COUNT):
            token_id = state["proposals"][predictor, index]
            if token_id != NONE:
                confidence = _add_proposal_biases(features, row, state, predictor, index)
                if confidence > best_confidence:
                    best_token = token_id
                    best_confidence = confidence
        if best_token == NONE:
            continue

        column = _EVIDENCE_BIAS + index * EVIDENCE_COUNT + _BEST
        add_logit_bias(features, row, best_token, column, 2 * _sharpen_accuracy(best_confidence))
        level = min(int(best_confidence * CONFIDENCE_LEVEL_COUNT), CONFIDENCE_LEVEL_COUNT - 1)
        add_token_input(features, _CONFIDENCE_INPUT + index * CONFIDENCE_LEVEL_COUNT + level, 1)
        if best_confidence > overall_confidence:
            overall_token = best_token
            overall_confidence = best_confidence
    if overall_token != NONE:
        add_token_input(features, _BEST_PROPOSAL_INPUT + overall_token, overall_confidence)
