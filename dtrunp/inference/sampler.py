"""The sampling loop, which generates tokens in several slots at once with no Python per token."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper, jit_kernel
from ..kernels.jit.references import pass_by_reference
from ..tokenization.grammar import is_pitch_token, is_step_end
from .constraints import (
    STEP_CURSOR,
    SamplingConstraints,
    advance_step_cursor,
    reset_step_cursor,
    write_token_weights,
)
from .session import MIN_SCORED_PROBABILITY, DecodingSession
from .session_kernels import (
    SessionState,
    get_distributions,
    get_grammar,
    get_legal_range,
    get_time,
    observe_token,
    predict_slots,
)
from .truncation import Truncation, sample_token

SAMPLED_TOKEN = np.dtype(
    [
        ("token_id", "i4"),
        ("part", "i4"),  # before this token; -1 until a step's first part token
        ("time", "i8"),  # in ticks, before this token
        ("nats", "f8"),  # its surprisal under the network alone, at temperature 1
    ]
)
NO_EXCLUSION = -1
_ROUNDS_PER_CALL = 512  # Python handles Ctrl-C only between kernel calls


@pass_by_reference
class _SamplerBuffers(NamedTuple):
    """The arrays that one call of `TokenSampler.sample_until` works in.

    Attributes:
        sampled_tokens: (slots, capacity) `SAMPLED_TOKEN` records.
        token_counts: (slots,) how many of those each slot has.
        step_cursors: (slots,) `STEP_CURSOR` records.
        exclusion_countdowns: (slots,) how many more first pitches a slot samples before the one
            whose argmax is masked. It is negative if there is no such pitch left.
        token_weights: (vocabulary size,) scratch.
    """

    sampled_tokens: Array
    token_counts: Array
    step_cursors: Array
    exclusion_countdowns: Array
    token_weights: Array


@jit_helper(inline=True)
def _mask_argmax(weights: Array, probabilities: Array) -> None:
    """Zero the weight at the first index of the largest of `probabilities`."""
    argmax = 0
    for index in range(len(probabilities)):
        if probabilities[index] > probabilities[argmax]:
            argmax = index
    weights[argmax] = 0


@jit_helper(inline=True)
def _sample_next_token(
    state: SessionState,
    slot: int,
    constraints: SamplingConstraints,
    truncation: Truncation,
    buffers: _SamplerBuffers,
    uniform: float,
) -> int:
    """Return a token for a slot that has just been predicted, given a random number in [0, 1).

    A draw of a part's first pitch in a step decrements the slot's `exclusion_countdowns` entry,
    unless that is negative. If it was 0, the most probable pitch is forbidden in this draw.
    """
    weights = buffers.token_weights
    probabilities = get_distributions(state, slot).joined
    low, high = get_legal_range(state, slot)
    write_token_weights(weights, constraints, buffers.step_cursors[slot], state, slot)

    is_first_pitch_of_part = low == 0  # only then is the lowest pitch legal
    if is_first_pitch_of_part and buffers.exclusion_countdowns[slot] >= 0:
        if buffers.exclusion_countdowns[slot] == 0:
            pitch_token_count = get_grammar(state).stop_token
            _mask_argmax(weights, probabilities[:pitch_token_count])
        buffers.exclusion_countdowns[slot] -= 1
    return sample_token(probabilities, weights, low, high, truncation, uniform)


@jit_helper(inline=True)
def _record_token(state: SessionState, slot: int, buffers: _SamplerBuffers, token_id: int) -> None:
    """Append a token to the slot's `SAMPLED_TOKEN` records, before the slot observes it."""
    probability = get_distributions(state, slot).network[token_id]
    record = buffers.sampled_tokens[slot, buffers.token_counts[slot]]
    record["token_id"] = token_id
    record["part"] = buffers.step_cursors[slot]["part"]
    record["time"] = get_time(state, slot)
    record["nats"] = -np.log(max(probability, MIN_SCORED_PROBABILITY))
    buffers.token_counts[slot] += 1


@jit_kernel(refcount=False, typed_containers=True)
def _run_sampling_rounds(
    state: SessionState,
    slots: Array,
    constraints: SamplingConstraints,
    truncation: Truncation,
    buffers: _SamplerBuffers,
    rng: np.random.Generator,
    end_time: int,
    max_round_count: int,
) -> int:
    """Sample up to `max_round_count` more tokens in each of `slots`.

    A slot is finished when it ends a step at or after tick `end_time`. The unfinished ones are
    moved to the front of `slots`, in order, and their number is returned.
    """
    grammar = get_grammar(state)
    unfinished_count = len(slots)
    for _ in range(max_round_count):
        round_slots = slots[:unfinished_count]
        predict_slots(state, round_slots)
        unfinished_count = 0
        for slot in round_slots:
            uniform = rng.random()
            token_id = _sample_next_token(state, slot, constraints, truncation, buffers, uniform)
            _record_token(state, slot, buffers, token_id)
            observe_token(state, slot, token_id)
            advance_step_cursor(buffers.step_cursors[slot], constraints, grammar, token_id)
            is_finished = is_step_end(grammar, token_id) and get_time(state, slot) >= end_time
            if not is_finished:
                slots[unfinished_count] = slot
                unfinished_count += 1
        if unfinished_count == 0:
            break
    return unfinished_count


class TokenSampler:
    """Samples tokens from the joined distributions of a `DecodingSession`.

    Args:
        session: The session whose slots observe the sampled tokens.
        constraints: What may be sampled.
        rng: It gives one number for each token: in each round, one for every unfinished slot.
        temperature: Probabilities are raised to the power 1 / temperature.
        top_p: Only the most probable tokens that add up to this fraction are sampled.
    """

    def __init__(
        self,
        session: DecodingSession,
        constraints: SamplingConstraints,
        rng: np.random.Generator,
        *,
        temperature: float = 1.0,
        top_p: float = 1.0,
    ) -> None:
        self._session = session
        self._constraints = constraints
        self._rng = rng
        vocabulary_size = len(session.grammar.token_types)
        self._truncation = Truncation(
            is_pitch=is_pitch_token(session.grammar, np.arange(vocabulary_size)),
            temperature=float(temperature),
            top_p=float(top_p),
            weights=np.empty(vocabulary_size),
        )
        self._buffers = _SamplerBuffers(
            sampled_tokens=np.empty((session.slot_count, 0), SAMPLED_TOKEN),
            token_counts=np.zeros(session.slot_count, np.int64),
            step_cursors=np.zeros(session.slot_count, STEP_CURSOR),
            exclusion_countdowns=np.zeros(session.slot_count, np.int64),
            token_weights=np.empty(vocabulary_size),
        )

    def sample_until(
        self, slots: Array, end_time: int, argmax_exclusion_indices: Array | int = NO_EXCLUSION
    ) -> list[Array]:
        """Advance each of `slots` until its next step is at or after tick `end_time`.

        Args:
            slots: Each must be at the start of a step, or have only its time shift left.
            end_time: In ticks. Every slot samples at least to the end of its open step.
            argmax_exclusion_indices: For each slot, the index of the first-pitch draw at which the
                most probable pitch is forbidden, or `NO_EXCLUSION`. A first-pitch draw is that of
                a part's lowest note in a step. This diversifies the slots when the distribution
                has low entropy, as it does in a loop.

        Returns:
            An array of `SAMPLED_TOKEN` records for each of `slots`.
        """
        self._buffers.token_counts[:] = 0
        self._buffers.exclusion_countdowns[slots] = argmax_exclusion_indices
        reset_step_cursor(self._buffers.step_cursors, self._constraints)  # all of them at once

        unfinished_slots = slots.copy()
        while len(unfinished_slots):
            self._reserve_capacity(_ROUNDS_PER_CALL)
            unfinished_count = _run_sampling_rounds(
                self._session.kernel_state,
                unfinished_slots,
                self._constraints,
                self._truncation,
                self._buffers,
                self._rng,
                end_time,
                _ROUNDS_PER_CALL,
            )
            unfinished_slots = unfinished_slots[:unfinished_count]

        buffers = self._buffers
        return [buffers.sampled_tokens[slot, : buffers.token_counts[slot]].copy() for slot in slots]

    def _reserve_capacity(self, extra_token_count: int) -> None:
        """Enlarge `sampled_tokens` until every slot can take `extra_token_count` more."""
        sampled_tokens = self._buffers.sampled_tokens
        slot_count, capacity = sampled_tokens.shape
        required_capacity = self._buffers.token_counts.max() + extra_token_count
        if required_capacity > capacity:
            enlarged = np.empty((slot_count, required_capacity), SAMPLED_TOKEN)
            enlarged[:, :capacity] = sampled_tokens
            self._buffers = self._buffers._replace(sampled_tokens=enlarged)
