"""The arrays in which `f_measure.py` counts notes. That module defines the terms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper
from ..kernels.jit.references import pass_by_reference
from ..music.score import Score
from ..tokenization.tokenizer import (
    PITCH_COUNT,
    TICKS_PER_SIXTY_FOURTH,
    Tokenizer,
    quantise_to_steps,
)

MAX_DURATION_STEPS = 32  # longer notes are clipped to this
_MAX_REFERENCE_SLOTS = 32
_FORK_SLOT_COUNT = 64

# The result for one piece and one decoding variant.
NOTE_COUNTS = np.dtype(
    [
        ("correct_count", "i8"),  # predicted notes that are in the piece
        ("predicted_count", "i8"),
        ("reference_count", "i8"),  # notes in the piece
        ("nats", "f8"),  # the loss of all the piece's tokens
    ]
)
# Each pair of `_start` and `_stop` fields is the piece's range in one concatenated array.
_PIECE = np.dtype(
    [
        ("piece_id", "i8"),  # seeds the sampled variants, whatever batch the piece is in
        ("start_time", "i8"),
        ("token_start", "i8"),
        ("token_stop", "i8"),
        ("bar_start", "i8"),
        ("bar_stop", "i8"),
        ("note_start", "i8"),
        ("note_stop", "i8"),
        ("program_start", "i8"),
        ("program_stop", "i8"),
    ]
)
_SLOT = np.dtype(
    [
        ("piece_index", "i8"),
        # For a reference slot:
        ("token_index", "i8"),  # of its next token in `token_ids`
        ("matching_variant_mask", "i8"),  # a bit for each variant that chose its latest token
        ("fork_count", "i8"),  # its unfinished forks
        ("is_waiting", "i8"),  # whether its next token is predicted, and must wait for those
        # For a fork:
        ("variant", "i8"),
        ("reference_slot", "i8"),
    ]
)
_SCHEDULE = np.dtype(
    [("active_reference_count", "i8"), ("active_fork_count", "i8"), ("started_piece_count", "i8")]
)


@pass_by_reference
class MatchingState(NamedTuple):
    """A batch of pieces, the assignment of slots to them, and the counts so far.

    Attributes:
        pieces: A `_PIECE` record for each piece.
        token_ids: All pieces' tokens, concatenated.
        note_keys: Likewise their notes, from `compute_note_key`, sorted within each piece.
        programs: Likewise the MIDI programs of their parts.
        bars: Likewise their bar tables.
        variant_count: How many decoding variants are counted.
        seed: The seed of the sampled variants.
        note_counts: (pieces, variants) `NOTE_COUNTS` records.
        slots: A `_SLOT` record for each slot of the decoding session.
        reference_slots: The slots for observing pieces, with the active ones first.
        fork_slots: The other slots, with the active ones first.
        batch_slots: Scratch: the slots that are predicted in one round.
        schedule: One `_SCHEDULE` record.
    """

    pieces: Array
    token_ids: Array
    note_keys: Array
    programs: Array
    bars: Array
    variant_count: int
    seed: int
    note_counts: Array
    slots: Array
    reference_slots: Array
    fork_slots: Array
    batch_slots: Array
    schedule: Array


@jit_helper(inline=True)
def compute_note_key(onset_step: Any, pitch: Any, duration_steps: Any) -> Any:
    """Pack a note into an integer that sorts by onset and then pitch. In Python it takes arrays."""
    return (onset_step * PITCH_COUNT + pitch) * (MAX_DURATION_STEPS + 1) + duration_steps


def _compute_reference_keys(score: Score, step_ticks: int) -> Array:
    """Return the sorted keys of the notes to be matched, with notes in unison counted once.

    A key packs a note's onset, pitch and duration, with times in steps of `step_ticks` ticks.
    """
    quantised = quantise_to_steps(score.merge_parts(), step_ticks, MAX_DURATION_STEPS)
    return np.asarray(compute_note_key(quantised.onset, quantised.pitch, quantised.duration))


def _concatenate_with_ranges(pieces: Array, field_prefix: str, arrays: Sequence[Array]) -> Array:
    """Concatenate one array per piece, and store their ranges in a pair of fields of `pieces`.

    The fields are `<field_prefix>_start` and `<field_prefix>_stop`, which is exclusive.
    """
    offsets = np.cumsum([0, *map(len, arrays)])
    pieces[f"{field_prefix}_start"] = offsets[:-1]
    pieces[f"{field_prefix}_stop"] = offsets[1:]
    return np.concatenate(arrays)


def create_matching_state(
    tokenizer: Tokenizer, scores: Mapping[int, Score], variant_count: int, seed: int
) -> MatchingState:
    """Return the state before any of `scores`, which are keyed by piece id, has been started.

    The state holds the tokenized pieces, and zeroed counts of predicted notes for each of
    `variant_count` decoding modes. `seed` is for the modes that sample.
    """
    sequences = [tokenizer.encode(score) for score in scores.values()]
    step_ticks = tokenizer.step_ticks or TICKS_PER_SIXTY_FOURTH
    note_keys = [_compute_reference_keys(score, step_ticks) for score in scores.values()]

    pieces = np.zeros(len(scores), _PIECE)
    pieces["piece_id"] = list(scores)
    pieces["start_time"] = [sequence.step_times[0] for sequence in sequences]
    token_ids = [sequence.token_ids for sequence in sequences]
    programs = [sequence.programs for sequence in sequences]
    bars = [sequence.bars for sequence in sequences]

    note_counts = np.zeros((len(scores), variant_count), NOTE_COUNTS)
    note_counts["reference_count"] = [[len(keys)] for keys in note_keys]
    reference_slot_count = min(len(scores), _MAX_REFERENCE_SLOTS)
    slot_count = reference_slot_count + _FORK_SLOT_COUNT
    return MatchingState(
        pieces=pieces,
        token_ids=_concatenate_with_ranges(pieces, "token", token_ids),
        note_keys=_concatenate_with_ranges(pieces, "note", note_keys),
        programs=_concatenate_with_ranges(pieces, "program", programs),
        bars=_concatenate_with_ranges(pieces, "bar", bars),
        variant_count=variant_count,
        seed=seed,
        note_counts=note_counts,
        slots=np.zeros(slot_count, _SLOT),
        reference_slots=np.arange(reference_slot_count),
        fork_slots=np.arange(reference_slot_count, slot_count),
        batch_slots=np.zeros(slot_count, np.int64),
        schedule=np.zeros(1, _SCHEDULE),
    )


def is_matching_finished(matching: MatchingState) -> bool:
    """Return whether every piece has been started, and has ended."""
    schedule = matching.schedule[0]
    has_started_all = schedule["started_piece_count"] == len(matching.pieces)
    return bool(has_started_all and schedule["active_reference_count"] == 0)


def compute_completed_fraction(matching: MatchingState) -> float:
    """Return the fraction of all tokens that have been observed, once some piece has started."""
    schedule = matching.schedule[0]
    token_stops = matching.pieces["token_stop"]
    started_token_count = token_stops[schedule["started_piece_count"] - 1]
    active = matching.slots[matching.reference_slots[: schedule["active_reference_count"]]]
    remaining_token_count = (token_stops[active["piece_index"]] - active["token_index"]).sum()
    return float((started_token_count - remaining_token_count) / len(matching.token_ids))
