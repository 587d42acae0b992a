"""Distributions of each note's pitch and timing, from the network's distributions of tokens.

Pitch and duration are single tokens. The time to the next onset is not: it is 0 if another pitch
follows, and otherwise the sum of the time shifts after the stop token. Its distribution is found in
a *branch*, a fork that observes the stop token and then one time-shift extension after another.

This is for one-part pieces, and tokenizers that have time-shift tokens.
"""

from typing import NamedTuple

from ..arrays import Array, int64
from ..kernels.cpu.step_kernels import copy_elements
from ..kernels.jit.decorators import jit_helper, jit_kernel
from ..memory import short_term
from ..memory.short_term import MODE_READ_ONLY, MODE_TENTATIVE
from ..music.time import TICKS_PER_QUARTER
from ..tokenization.grammar import is_duration_token, is_pitch_token
from .session_kernels import (
    SessionState,
    fork_slot,
    get_distributions,
    get_grammar,
    get_step_token,
    get_step_token_count,
    observe_token,
    predict_slot,
    predict_slots,
)

NEGLIGIBLE_PROBABILITY = 1e-9
_OVERFLOW_COLUMN = -1  # of an onset distribution: every interval that has no column of its own


class NoteDistributions(NamedTuple):
    """The outputs of `write_note_distributions`, with a row for each note.

    The timing arrays are optional: one with no rows is not computed. The first note of a piece has
    no previous note, so its rows in them are left as they were.

    Attributes:
        pitch: (notes, 128) probabilities of the pitch tokens, which may sum to less than 1.
        previous_duration: (notes, duration classes) the previous note's duration.
        onset: (notes, 2 + a multiple of 48) the interval since the previous note. Column i is i
            ticks, and the last column is for all longer intervals.
    """

    pitch: Array
    previous_duration: Array
    onset: Array


@jit_helper(inline=True)
def _has_just_ended_note(state: SessionState, slot: int) -> bool:
    """Return whether the slot's latest token is a duration."""
    token_count = get_step_token_count(state, slot)
    if token_count == 0:
        return False
    last_token = get_step_token(state, slot, token_count - 1)
    return bool(is_duration_token(get_grammar(state), last_token))


@jit_helper(inline=True)
def _start_branch(onset_row: Array, state: SessionState, slot: int, branch_slot: int) -> None:
    """Begin the onset distribution of the note after the one that `slot` has just ended.

    Column i of `onset_row` is the probability of an inter-onset interval of i ticks. Column 0 gets
    the probability of all pitches, and the last (overflow) column that of the stop token.
    `branch_slot` becomes a fork of `slot` that has observed the stop token.
    """
    stop_token = get_grammar(state).stop_token
    predict_slot(state, slot)
    probabilities = get_distributions(state, slot).joined
    onset_row[:] = 0
    onset_row[_OVERFLOW_COLUMN] = probabilities[stop_token]
    for pitch_token in range(stop_token):
        onset_row[0] += probabilities[pitch_token]
    fork_slot(state, slot, branch_slot, MODE_READ_ONLY)
    observe_token(state, branch_slot, stop_token)


@jit_helper(inline=True)
def _finish_branches(onset_rows: Array, state: SessionState, branch_slots: Array) -> None:
    """Distribute each row's last (overflow) column over inter-onset intervals of 1, 2, ... ticks.

    Row i of `onset_rows` uses the time shift probabilities of `branch_slots[i]`, a fork that has
    just observed the stop token. Each round fills a quarter's worth of columns, leaves the
    probability of a time-shift extension in the overflow column, and has the forks observe an
    extension. Rounds end early once that probability is negligible in every row.
    """
    grammar = get_grammar(state)
    for first_column in range(1, onset_rows.shape[1] - 1, TICKS_PER_QUARTER):
        predict_slots(state, branch_slots)
        is_mass_left = False
        for row, branch_slot in enumerate(branch_slots):
            probabilities = get_distributions(state, branch_slot).joined
            remaining_mass = onset_rows[row, _OVERFLOW_COLUMN]
            for offset in range(TICKS_PER_QUARTER):
                shift_probability = probabilities[grammar.first_time_shift_token + offset]
                onset_rows[row, first_column + offset] = remaining_mass * shift_probability
            remaining_mass *= probabilities[grammar.shift_extension_token]
            onset_rows[row, _OVERFLOW_COLUMN] = remaining_mass
            is_mass_left |= remaining_mass > NEGLIGIBLE_PROBABILITY
            observe_token(state, branch_slot, grammar.shift_extension_token)
        if not is_mass_left:
            break


@jit_helper(inline=True)
def _write_token_range(row: Array, state: SessionState, slot: int, first_token: int) -> None:
    """Predict the slot's next token, and fill `row` with the probabilities of a range of tokens.

    The range is the `len(row)` token ids from `first_token` on.
    """
    predict_slot(state, slot)
    probabilities = get_distributions(state, slot).joined
    copy_elements(row, probabilities[first_token : first_token + len(row)])


@jit_kernel(refcount=False, typed_containers=True)
def write_note_distributions(
    state: SessionState,
    slot: int,
    spare_slots: Array,
    token_ids: Array,
    out: NoteDistributions,
    is_tentative: bool,
) -> None:
    """Have `slot` observe `token_ids`, and write a row of `out` for each pitch token among them.

    `spare_slots` are overwritten. They hold *branches*: forks that observe a stop token after a
    note, to predict the time to the next onset. A chord's branches are predicted as a batch. If
    `is_tentative`, the first spare slot observes the tokens instead, and `slot` is left unchanged;
    `token_ids` may then include at most one stop token.
    """
    grammar = get_grammar(state)
    if is_tentative:
        fork_slot(state, slot, spare_slots[0], MODE_TENTATIVE)
        slot = spare_slots[0]
        spare_slots = spare_slots[1:]

    note_index = 0  # of the next pitch token
    branch_count = 0  # unfinished branches, which are those of the latest notes
    for token_index, token_id in enumerate(token_ids):
        if len(out.onset) and _has_just_ended_note(state, slot):
            _start_branch(out.onset[note_index], state, slot, spare_slots[branch_count])
            branch_count += 1
            invalidates_branches = token_id == grammar.stop_token
            is_last_note = token_index + grammar.tokens_per_note >= len(token_ids)
            if invalidates_branches or is_last_note or branch_count == len(spare_slots):
                onset_rows = out.onset[note_index + 1 - branch_count : note_index + 1]
                _finish_branches(onset_rows, state, spare_slots[:branch_count])
                branch_count = 0
        if len(out.previous_duration) and is_duration_token(grammar, token_id):
            duration_row = out.previous_duration[note_index]
            _write_token_range(duration_row, state, slot, grammar.first_duration_token)
        if is_pitch_token(grammar, token_id):
            _write_token_range(out.pitch[note_index], state, slot, 0)
            note_index += 1
        observe_token(state, slot, int64(token_id))

    if is_tentative:
        short_term.undo_tentative_counts(state.short_term_model, slot)
