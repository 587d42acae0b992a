"""A piece to be scored, and the onset of the note that would follow it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..models.corpus_model import TokenizedPiece
from ..music.online_quantise import OnlineAlignment
from ..music.piece import Piece
from ..music.time import TICKS_PER_QUARTER
from ..tokenization.note_sequence import NoteSequence


class Stimulus(NamedTuple):
    """A piece to be scored, both as it was read and as the method tokenizes it."""

    path: Path
    piece: Piece
    sequence: TokenizedPiece
    alignment: OnlineAlignment | None  # None if the method does not quantise
    dropped_notes: dict[str, Array]  # the pitched notes that `piece` lacks, by reason


class NextOnset(NamedTuple):
    """The onset of a note after the end of a stimulus, on both of its time scales."""

    tick: int  # in the tokenized sequence
    quarters: float  # in the file


def resolve_next_onset(stimulus: Stimulus, requested_quarters: float | None) -> NextOnset:
    """Return the onset at `requested_quarters` or, if that is None, where the rhythm continues.

    Raises `InputError` unless the onset, once quantised, is after the stimulus's last onset.
    """
    sequence = stimulus.sequence
    assert isinstance(sequence, NoteSequence)
    last_tick = int(sequence.score.onset[-1])
    last_quarters = stimulus.piece.notes["onset"][-1]
    # The method "idyom" has no grid alignment: its ticks are the file's times minus this origin.
    alignment = sequence.grid_alignment
    origin_quarters = last_quarters - last_tick / TICKS_PER_QUARTER

    if requested_quarters is None:
        tick = sequence.estimate_next_onset()
        if alignment is None:
            return NextOnset(tick, float(origin_quarters + tick / TICKS_PER_QUARTER))
        return NextOnset(tick, float(alignment.to_quarters(np.asarray(tick))))

    if alignment is None:
        tick = round((requested_quarters - origin_quarters) * TICKS_PER_QUARTER)
    else:
        tick = alignment.snap_to_tick(requested_quarters)
    if tick <= last_tick:
        raise InputError(
            f"`next_onset` {requested_quarters:g} is not after the last onset of {stimulus.path}, "
            f"{last_quarters:g}"
        )
    return NextOnset(tick, requested_quarters)
