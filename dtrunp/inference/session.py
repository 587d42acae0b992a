"""`DecodingSession`: a model's position in several token sequences at once.

A *slot* holds one position in one piece. Slots that are predicted together share each pass over the
weights, so several candidates cost little more than one. A *step* is the tokens of one onset, or of
one frame. A slot's *joined* distribution is the network's, mixed with the votes of the slot's
short-term model, which counts the piece so far; if that model is off, it is the network's alone.

Each method crosses from Python to a kernel. A loop over tokens belongs inside a kernel, written
with `session_kernels.py`, as sampling, surprise and the F-measure are.
"""

import numpy as np

from ..arrays import Array, int64
from ..kernels.jit.decorators import jit_kernel
from ..memory import short_term
from ..memory.short_term import MODE_READ_ONLY, ShortTermModel, create_short_term_model
from ..tokenization.conditioning import Conditioning
from ..tokenization.grammar import Grammar, advance_grammar_state
from . import incremental, session_kernels
from .incremental_state import copy_network_state
from .packed_weights import PackedWeights
from .session_kernels import SessionState

MIN_SCORED_PROBABILITY = 1e-9  # caps a token's reported surprisal at 20.7 nats
_TOKENS_PER_CALL = 512  # Python handles Ctrl-C only between kernel calls
_NO_SCORES = np.empty(0)


@jit_kernel(refcount=False, typed_containers=True)
def _force_tokens(state: SessionState, slot: int, token_ids: Array, nats: Array) -> None:
    """Have `slot` observe `token_ids`, and write the network's surprisal at each to `nats`.

    If `nats` is empty, the tokens are not predicted.
    """
    for index, token_id in enumerate(token_ids):
        if len(nats):
            session_kernels.predict_slot(state, slot)
            probability = session_kernels.get_distributions(state, slot).network[token_id]
            nats[index] = -np.log(max(probability, MIN_SCORED_PROBABILITY))
        session_kernels.observe_token(state, slot, int64(token_id))


@jit_kernel(refcount=False, typed_containers=True)
def _predict_slots(state: SessionState, slots: Array) -> None:
    """Let Python call the compiled form of `session_kernels.predict_slots`."""
    session_kernels.predict_slots(state, slots)


@jit_kernel
def _count_tokens(
    model: ShortTermModel,
    slot: int,
    token_ids: Array,
    grammar: Grammar,
    grammar_state: int,
    step_start_state: int,
) -> None:
    """Have the short-term model alone observe `token_ids`, the first of them in `grammar_state`."""
    for token_id in token_ids:
        low, high = grammar.legal_ranges[grammar_state]
        short_term.observe_token(model, slot, int64(token_id), low, high)
        grammar_state = advance_grammar_state(grammar, grammar_state, token_id, step_start_state)


def _to_token_array(token_ids: Array) -> Array:
    """Return `token_ids` in the one array type that the kernels are compiled for."""
    return np.ascontiguousarray(token_ids, np.int32)


class DecodingSession:
    """Incremental decoding in `slot_count` slots. `NetworkPredictor.create_session` returns one.

    A slot must be started, or be the target of a fork, before any other use. Tokens must be legal
    in the grammar, which is not checked. A session is not thread-safe, but each thread may have one
    with the same weights.

    Args:
        weights: The network's weights.
        mixer_weights: The weights of a `VoteMixer`.
        slot_count: The number of slots.
        bars: The piece's bar table. Kernels may concatenate several, and give each slot a range.
        vote_strength: A multiplier for the short-term model's votes.
        conditioning: What the network is told about the music ahead, in every slot.

    Attributes:
        grammar: The grammar of the model's tokenizer.
        slot_count: The number of slots.
        kernel_state: An opaque value for the functions in `session_kernels.py`.
    """

    def __init__(
        self,
        weights: PackedWeights,
        mixer_weights: Array,
        slot_count: int,
        bars: Array,
        vote_strength: float,
        conditioning: Conditioning,
    ) -> None:
        self._network = weights.allocate_network(slot_count, bars, conditioning)
        self.grammar = self._network.feature_layout.grammar
        self.slot_count = slot_count
        self._short_term_model = create_short_term_model(slot_count, self.grammar)
        probabilities = self._network.slots.probabilities
        self.kernel_state = SessionState(
            network=self._network,
            short_term_model=self._short_term_model,
            mixer_weights=mixer_weights,
            vote_strength=float(vote_strength),
            joined_probabilities=np.zeros_like(probabilities),
            log_probabilities=np.zeros_like(probabilities[0]),
            slot_indices=np.arange(slot_count),
        )

    def start_slot(
        self, slot: int, start_time: int, programs: Array, uses_short_term_model: bool = False
    ) -> None:
        """Begin a piece at tick `start_time`, with a part for each of the MIDI `programs`."""
        bar_range = (0, len(self._network.bars))
        session_kernels.start_slot(
            self.kernel_state, slot, start_time, bar_range, programs, uses_short_term_model
        )

    def prefill(self, slot: int, token_ids: Array) -> None:
        """Observe `token_ids`. The decoder does not run for whole steps, so this is fast."""
        token_ids = _to_token_array(token_ids)
        for start in range(0, len(token_ids), _TOKENS_PER_CALL):
            chunk = slice(start, start + _TOKENS_PER_CALL)
            _force_tokens(self.kernel_state, slot, token_ids[chunk], _NO_SCORES)

    def score_tokens(self, slot: int, token_ids: Array) -> Array:
        """Observe `token_ids`, and return each one's surprisal in nats, under the network alone."""
        token_ids = _to_token_array(token_ids)
        nats = np.empty(len(token_ids))
        for start in range(0, len(token_ids), _TOKENS_PER_CALL):
            chunk = slice(start, start + _TOKENS_PER_CALL)
            _force_tokens(self.kernel_state, slot, token_ids[chunk], nats[chunk])
        return nats

    def predict(self, slots: Array) -> Array:
        """Return the distribution of each slot's next token, as (slots, vocabulary size).

        It is the network's, mixed with the votes of the slot's short-term model if that is on.
        """
        slots = np.ascontiguousarray(slots, np.int64)
        _predict_slots(self.kernel_state, slots)
        distributions: Array = self.kernel_state.joined_probabilities[slots]
        return distributions

    def observe(self, slot: int, token_id: int) -> None:
        """Append one token to `slot`."""
        self.prefill(slot, np.array([token_id]))

    def fork(
        self, source_slot: int, target_slot: int, short_term_mode: int = MODE_READ_ONLY
    ) -> None:
        """Copy `source_slot` to `target_slot`, in a time independent of the piece's length.

        The copy shares the source's short-term counts and the encoding of its open step, so it is
        valid only until the source observes a stop token. `short_term_mode` says how the copy may
        use those counts; if the source's short-term model is off, so is the copy's.
        """
        session_kernels.fork_slot(self.kernel_state, source_slot, target_slot, short_term_mode)

    def commit_fork(self, fork_slot: int, source_slot: int, token_ids: Array) -> None:
        """Advance `source_slot` to its read-only fork, which has observed `token_ids` since.

        The tokens must end with a whole step. The effect is that of `prefill`, but the network's
        state is copied and not recomputed. The source's other forks become invalid.
        """
        if short_term.is_slot_enabled(self._short_term_model, source_slot):
            grammar_state = self._network.slots.positions[source_slot]["grammar_state"]
            self._update_short_term_model(source_slot, token_ids, grammar_state)
        uses_feature_state = self._network.feature_layout.uses_feature_state
        incremental.fork_slot(self._network.slots, fork_slot, source_slot, uses_feature_state)

    def start_short_term_model(self, slot: int, history_token_ids: Array) -> None:
        """Give `slot` a short-term model of its own, which has counted `history_token_ids`.

        Those are the latest tokens that the slot has observed, from the start of any step.
        """
        short_term.start_slot(self._short_term_model, slot)
        step_start_state = self._network.slots.positions[slot]["step_start_state"]
        self._update_short_term_model(slot, history_token_ids, step_start_state)

    def _update_short_term_model(self, slot: int, token_ids: Array, grammar_state: int) -> None:
        """Count `token_ids`, the first of them in `grammar_state`, without running the network."""
        _count_tokens(
            self._short_term_model,
            slot,
            _to_token_array(token_ids),
            self.grammar,
            int(grammar_state),
            int(self._network.slots.positions[slot]["step_start_state"]),
        )

    def get_time(self, slot: int) -> int:
        """Return the onset tick of the next token's step, plus that step's time shifts so far."""
        return int(session_kernels.get_time(self.kernel_state, slot))

    def set_time(self, slot: int, time: int) -> None:
        """Move the slot's next step to tick `time`. That step must not have been predicted yet."""
        self._network.slots.positions[slot]["time"] = time

    def set_context_vector(self, slot: int, context_vector: Array) -> None:
        """Use `context_vector` in place of the encoder's output, for the slot's next step only.

        Forks that are made before that step do the same. The session holds one such vector.
        """
        self._network.context_override[:] = context_vector
        self._network.slots.positions[slot]["has_context_override"] = True

    def copy_from(self, source: "DecodingSession") -> None:
        """Make every slot an independent copy of that in `source`, short-term counts included.

        Both sessions must have been created with the same arguments.
        """
        copy_network_state(self._network, source._network)
        self._short_term_model.slots[...] = source._short_term_model.slots
        short_term.copy_stores(self._short_term_model, source._short_term_model)
