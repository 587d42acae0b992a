"""The operations of a `DecodingSession`, for use inside kernels.

Pass `session.kernel_state` to a kernel as its first argument, and declare the kernel with
`@jit_kernel(refcount=False, typed_containers=True)`. Outside this package that state is opaque: use
the functions here, never its fields. They trust their arguments, so every token must be legal.
`evaluation/f_measure.py` is an example, and `session.py` defines the terms.
"""

from typing import NamedTuple

from ..arrays import Array
from ..featurization.feature_state import get_part_release_tick
from ..kernels.cpu.step_kernels import copy_elements
from ..kernels.jit.decorators import cache_numba_type, jit_helper
from ..kernels.jit.references import pass_by_reference
from ..memory import short_term
from ..memory.short_term import ShortTermModel
from ..models.vote_mixer import mix_votes
from ..tokenization.grammar import Grammar
from . import incremental
from .incremental_state import IncrementalNetwork


# The fields' Numba types depend on the cell, and on nothing else.
@cache_numba_type(lambda state: state.network.encoder.weights.cell_tag.dtype)
@pass_by_reference
class SessionState(NamedTuple):
    """All the arrays of a `DecodingSession`.

    Attributes:
        network: The network's weights and slots.
        short_term_model: Its slots correspond to the network's.
        mixer_weights: The weights of a `VoteMixer`.
        vote_strength: A multiplier for the short-term model's votes.
        joined_probabilities: (slots, vocabulary size) each slot's last joined prediction.
        log_probabilities: (vocabulary size,) scratch for the mixer.
        slot_indices: 0, 1, 2, ..., so that a slice gives an array of one slot without allocating.
    """

    network: IncrementalNetwork
    short_term_model: ShortTermModel
    mixer_weights: Array
    vote_strength: float
    joined_probabilities: Array
    log_probabilities: Array
    slot_indices: Array


class Distributions(NamedTuple):
    """Views of a slot's distributions of the next token, which the next prediction overwrites.

    Attributes:
        network: (vocabulary size,) the network's own.
        joined: The same mixed with the short-term model's votes, if that model is on.
    """

    network: Array
    joined: Array


@jit_helper(inline=True)
def get_grammar(state: SessionState) -> Grammar:
    """Return the grammar of the model's tokenizer."""
    return state.network.feature_layout.grammar


@jit_helper(inline=True)
def get_time(state: SessionState, slot: int) -> int:
    """Return the onset tick of the next token's step, plus that step's time shifts so far."""
    time: int = state.network.slots.positions[slot]["time"]
    return time


@jit_helper(inline=True)
def get_legal_range(state: SessionState, slot: int) -> tuple[int, int]:
    """Return the half-open range of token ids that the grammar allows next."""
    grammar_state = state.network.slots.positions[slot]["grammar_state"]
    low, high = get_grammar(state).legal_ranges[grammar_state]
    return low, high


@jit_helper(inline=True)
def get_step_token_count(state: SessionState, slot: int) -> int:
    """Return how many tokens the slot has observed in the step that its next token belongs to."""
    position = state.network.slots.positions[slot]
    return position["token_count"] if position["is_encoded"] else 0


@jit_helper(inline=True)
def get_step_token(state: SessionState, slot: int, token_index: int) -> int:
    """Return a token of the step in progress. `token_index` is below `get_step_token_count`."""
    token_id: int = state.network.slots.step_token_ids[slot, token_index]
    return token_id


@jit_helper(inline=True)
def get_part_release_time(state: SessionState, slot: int, part: int) -> int:
    """Return the tick at which the shortest note of the latest chord of `part` ends.

    It is as of the slot's last prediction: -1 if the part has not played, and always 0 for a
    network with no feature state.
    """
    return get_part_release_tick(state.network.slots.feature_states[slot], part)


@jit_helper(inline=True)
def get_distributions(state: SessionState, slot: int) -> Distributions:
    """Return the slot's last prediction. Call `predict_slots` after an observation or a fork."""
    return Distributions(state.network.slots.probabilities[slot], state.joined_probabilities[slot])


@jit_helper(refcount=True)
def start_slot(
    state: SessionState,
    slot: int,
    start_time: int,
    bar_range: tuple[int, int],
    programs: Array,
    uses_short_term_model: bool,
) -> None:
    """Begin a piece whose first step is at tick `start_time`, with a part for each of `programs`.

    `bar_range` is the half-open range of the piece's rows in the session's bar table.
    """
    incremental.start_slot(state.network, slot, start_time, bar_range, programs)
    if uses_short_term_model:
        short_term.start_slot(state.short_term_model, slot)
    else:
        short_term.disable_slot(state.short_term_model, slot)


@jit_helper(inline=True)
def _mix_slot(state: SessionState, slot: int) -> None:
    """Set the slot's joined distribution: the network's, mixed with the short-term model's votes.

    If the slot's short-term model is off, it is a copy of the network's.
    """
    distributions = get_distributions(state, slot)
    copy_elements(distributions.joined, distributions.network)
    if not short_term.is_slot_enabled(state.short_term_model, slot):
        return
    mix_votes(
        distributions.joined,
        state.log_probabilities,
        get_grammar(state),
        state.network.slots.positions[slot]["grammar_state"],
        state.short_term_model,
        slot,
        state.mixer_weights,
        state.vote_strength,
    )
    if len(state.network.conditioning.fixed_notes):
        # A vote must not restore a token that the fixed notes rule out.
        for token_id in range(len(distributions.network)):
            is_allowed = distributions.network[token_id] > 0
            distributions.joined[token_id] = distributions.joined[token_id] if is_allowed else 0


@jit_helper(shared=True)
def predict_slots(state: SessionState, slots: Array) -> None:
    """Predict the next token of each of `slots`, in one batch, for `get_distributions`."""
    incremental.predict_slots(state.network, slots)
    for slot in slots:
        _mix_slot(state, slot)


@jit_helper
def predict_slot(state: SessionState, slot: int) -> None:
    """Predict the next token of one slot, for `get_distributions`."""
    predict_slots(state, state.slot_indices[slot : slot + 1])


@jit_helper
def observe_token(state: SessionState, slot: int, token_id: int) -> None:
    """Append a legal token to a slot, in both the network and the short-term model.

    Pass `token_id` as an int64, or Numba compiles a second specialisation into the calling kernel.
    """
    low, high = get_legal_range(state, slot)
    short_term.observe_token(state.short_term_model, slot, token_id, low, high)
    incremental.observe_token(state.network, slot, token_id)


@jit_helper
def fork_slot(
    state: SessionState, source_slot: int, target_slot: int, short_term_mode: int
) -> None:
    """Copy a slot. The copy is valid until `source_slot` observes a stop token.

    The copy shares the source's short-term counts, and `short_term_mode` is one of that module's
    `MODE_` constants, which says how it may use them. If the source's model is off, so is its own.
    """
    uses_feature_state = state.network.feature_layout.uses_feature_state
    incremental.fork_slot(state.network.slots, source_slot, target_slot, uses_feature_state)
    short_term.fork_slot(state.short_term_model.slots, source_slot, target_slot, short_term_mode)
