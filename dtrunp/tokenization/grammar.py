"""A tokenizer's grammar: what each token means, and which tokens may follow it.

The grammar is a finite state machine held in lookup tables, so that training, scoring and sampling
share one definition. The helpers below work in kernels and in Python. In Python, the `is_..._token`
predicates also accept an array of token ids.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper
from ..kernels.jit.references import pass_by_reference


class TokenType(IntEnum):
    """The values of `Grammar.token_types`. Token ids are ordered by type, in this order."""

    PITCH = 0  # starts a note; with a grid tokenizer it also gives the duration
    STOP = 1  # ends the notes of a step; with a grid tokenizer it also ends the step
    PART = 2  # moves on to a higher part
    DURATION = 3  # gives the duration of the preceding pitch
    TIME_SHIFT = 4  # advances time towards the next step


# What a grammar state decides. Saved mixer weights are indexed by these values.
NOTE_DECISION = 0  # a pitch, a part or stop
DURATION_DECISION = 1
TIME_SHIFT_DECISION = 2
DECISION_TYPE_COUNT = 3


@pass_by_reference
class Grammar(NamedTuple):
    """A tokenizer's lookup tables over its V tokens and S states.

    Attributes:
        token_types: (V,) each token's `TokenType`.
        token_pitches: (V,) the MIDI pitch of the note that a token starts, or -1.
        token_durations: (V,) the duration in ticks that a token gives the latest pitch, or 0.
        token_time_shifts: (V,) the ticks by which a token advances time, or 0.
        token_part_skips: (V,) how many parts higher a token moves, or 0.
        legal_ranges: (S, 2) the half-open range of token ids that may come next in each state.
        transitions: (S, V) the state after a token that does not end the step.
        initial_states: The state in which each step starts, indexed by the piece's part count.
        stop_token: The id of the STOP token, which is also the number of PITCH tokens.
        first_duration_token: The lowest DURATION token id, or -1 if there is none.
        first_time_shift_token: The lowest TIME_SHIFT token id, or -1 if there is none.
        shift_extension_token: The TIME_SHIFT token that adds a quarter without ending the step,
            and may be repeated; or -1.
        step_ticks: The fixed time between steps, or 0 if TIME_SHIFT tokens give it.
        tokens_per_note: 2 if a DURATION token follows each PITCH token, otherwise 1.
    """

    token_types: Array
    token_pitches: Array
    token_durations: Array
    token_time_shifts: Array
    token_part_skips: Array
    legal_ranges: Array
    transitions: Array
    initial_states: Array
    stop_token: int
    first_duration_token: int
    first_time_shift_token: int
    shift_extension_token: int
    step_ticks: int
    tokens_per_note: int


@jit_helper(inline=True)
def is_pitch_token(grammar: Grammar, token_id: Any) -> Any:
    """Return whether a token starts a note."""
    return grammar.token_types[token_id] == TokenType.PITCH


@jit_helper(inline=True)
def is_part_token(grammar: Grammar, token_id: Any) -> Any:
    """Return whether a token moves on to a higher part."""
    return grammar.token_types[token_id] == TokenType.PART


@jit_helper(inline=True)
def is_duration_token(grammar: Grammar, token_id: Any) -> Any:
    """Return whether a token is a separate duration, which grid tokenizers do not have."""
    return grammar.token_types[token_id] == TokenType.DURATION


@jit_helper(inline=True)
def is_time_shift_token(grammar: Grammar, token_id: Any) -> Any:
    """Return whether a token is a time shift or its extension. Grid tokenizers have neither."""
    return grammar.token_types[token_id] == TokenType.TIME_SHIFT


@jit_helper(inline=True)
def is_note_end_token(grammar: Grammar, token_id: Any) -> Any:
    """Return whether a token completes a note: a DURATION token, or a grid tokenizer's PITCH."""
    return grammar.token_durations[token_id] > 0


@jit_helper(inline=True)
def is_step_end(grammar: Grammar, token_id: int) -> bool:
    """Return whether a token is the last of its step."""
    return grammar.token_time_shifts[token_id] > 0 and token_id != grammar.shift_extension_token


@jit_helper(inline=True)
def get_decision_type(grammar: Grammar, state: int) -> int:
    """Return `NOTE_DECISION`, `DURATION_DECISION` or `TIME_SHIFT_DECISION` for a state."""
    first_legal_type = grammar.token_types[grammar.legal_ranges[state, 0]]
    if first_legal_type == TokenType.DURATION:
        return DURATION_DECISION
    if first_legal_type == TokenType.TIME_SHIFT:
        return TIME_SHIFT_DECISION
    return NOTE_DECISION


@jit_helper(inline=True)
def advance_grammar_state(grammar: Grammar, state: int, token_id: int, initial_state: int) -> int:
    """Return the state after a token. `initial_state` is the one in which steps start."""
    return initial_state if is_step_end(grammar, token_id) else grammar.transitions[state, token_id]
