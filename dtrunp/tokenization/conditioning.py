"""Conditioning: what the network is given in advance about the music that it is to predict.

That can be fixed notes, each part's texture, and the time of the final onset. Music is always
scored with `NO_CONDITIONING`, which gives nothing.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.jit.references import pass_by_reference
from ..music.score import MAX_PARTS

ALL_PARTS_MASK = (1 << MAX_PARTS) - 1
_UNBOUNDED_TICK = 1 << 60

# The numbers of texture classes, which `texture.py` defines. Class 0 means "not specified".
DENSITY_CLASS_COUNT = 12
CHORD_SIZE_CLASS_COUNT = 6
HARMONIC_PACE_CLASS_COUNT = 9
SILENT_DENSITY_CLASS = 1
QUARTER_NOTE_DENSITY_CLASS = 7  # one onset per quarter

# The conditioning of one time span, which starts where the previous span stops.
SPAN_DTYPE = np.dtype(
    [
        ("stop_tick", "i8"),
        # A bit for each part that the network generates. The other parts' notes are fixed.
        ("generated_part_mask", "i8"),
        # Whether the network also sees the notes of every part from `stop_tick` on.
        ("is_fixed_after_stop", "i8"),
        ("final_onset", "i8"),  # of the piece, in ticks; 0 if not specified
        ("harmonic_pace", "i8"),  # the class of the harmonic change from bar to bar
        ("registers", "i8", MAX_PARTS),  # each part's mean pitch; 0 if not specified
        ("densities", "i8", MAX_PARTS),  # the class of each part's onsets per quarter
        ("chord_sizes", "i8", MAX_PARTS),  # the class of each part's notes per onset
    ]
)
FIXED_NOTE_DTYPE = np.dtype(
    [
        ("onset", "i4"),  # ticks
        ("part", "i4"),
        ("pitch", "i4"),  # the MIDI pitch, which is also its token id
        ("duration_token", "i4"),
    ]
)


@pass_by_reference
class Conditioning(NamedTuple):
    """The conditioning of one piece.

    Attributes:
        spans: `SPAN_DTYPE` records in time order. The last span never stops.
        fixed_notes: `FIXED_NOTE_DTYPE` records, sorted as in a `Score`. They may include notes of
            generated parts: only the notes that the current span fixes are ever read.
    """

    spans: Array
    fixed_notes: Array


def create_unconditioned_spans(stop_ticks: Array | list[int]) -> Array:
    """Return spans that specify nothing: one for each of `stop_ticks`, and an unbounded one."""
    spans = np.zeros(len(stop_ticks) + 1, SPAN_DTYPE)
    spans["stop_tick"] = [*stop_ticks, _UNBOUNDED_TICK]
    spans["generated_part_mask"] = ALL_PARTS_MASK
    return spans


NO_CONDITIONING = Conditioning(create_unconditioned_spans([]), np.empty(0, FIXED_NOTE_DTYPE))
