"""The history factors, which classify each token by how the recent steps have used it.

A token's *usage mask* has a bit for each recent step that contained it; bit 0 is the last step.
"""

import numpy as np

from ..arrays import Array
from ..kernels.jit.decorators import jit_helper
from .blocks import HISTORY_FACTORS

HISTORY_FACTOR_COUNT = len(list(HISTORY_FACTORS))
(
    _STEPS_1_TO_4,
    _STEPS_5_TO_8,
    _STEPS_12_16_24_32,
    _USAGE_AND_SOUNDING,
    _NEIGHBOURING_PITCHES,
    _PITCH_CLASS_RECENCY,
) = range(HISTORY_FACTOR_COUNT)

_TRACKED_STEPS_MASK = (1 << 62) - 1
_STEPS_3_TO_4_MASK = 0b1100
_STEPS_5_TO_24_MASK = 0xFFFFF0
# A token used only in the last 8 steps is classified by its count: 0, 1, 2, 3-4 or 5-8. Any earlier
# use gives the last class. Classes 5 and 6 never occur, but saved weights have columns for them.
_USAGE_CLASS_COUNT = 8
_RECENT_USAGE_CLASSES = np.searchsorted([0, 1, 2, 4], np.bitwise_count(np.arange(1 << 8)))
_SILENT, _RELEASED, _HELD = range(3)


@jit_helper(inline=True)
def _classify_usage(mask: int) -> int:
    """Return the class, from 0 to 7, of how often a token has been used.

    Bit i of `mask` is set if it occurred i + 1 steps ago. Counts of 0, 1, 2, 3-4 and 5-8 in the
    last 8 steps give classes 0 to 4, and any earlier use gives class 7.
    """
    is_recent = mask < len(_RECENT_USAGE_CLASSES)
    return _RECENT_USAGE_CLASSES[mask] if is_recent else _USAGE_CLASS_COUNT - 1


@jit_helper(inline=True)
def update_history_factors(
    class_maps: Array, usage_masks: Array, pitch_releases: Array, tick: int
) -> None:
    """Write the history factors' class maps for the step at `tick`, then age the masks by a step.

    A class map has each of the V tokens' class in one logit factor. Bit i of a usage mask is set if
    the token occurred i + 1 steps ago; the masks are shifted left in place.

    Args:
        class_maps: (`HISTORY_FACTOR_COUNT`, at least V) the output.
        usage_masks: (V,) each token's usage mask.
        pitch_releases: The tick at which each pitch token, the lowest token ids, stops sounding.
        tick: The onset of the step.
    """
    pitch_token_count = len(pitch_releases)
    for factor in range(_PITCH_CLASS_RECENCY):  # the last map is written in full below
        for token_id in range(len(usage_masks)):
            class_maps[factor, token_id] = 0

    # Four flags for each pitch class: it was played 1, 2, 3 to 4, or 5 to 24 steps ago.
    pitch_class_flags = 0
    for token_id in range(len(usage_masks)):
        mask = usage_masks[token_id]
        is_pitch = token_id < pitch_token_count
        status = _SILENT
        if is_pitch and pitch_releases[token_id] >= tick:
            status = _HELD if pitch_releases[token_id] > tick else _RELEASED
        if mask == 0 and status == _SILENT:  # true of most tokens at most steps
            continue

        periodic_bits = (mask >> 11 & 1) | (mask >> 14 & 2) | (mask >> 21 & 4) | (mask >> 28 & 8)
        usage_class = _classify_usage(mask)
        class_maps[_STEPS_1_TO_4, token_id] = mask & 0b1111
        class_maps[_STEPS_5_TO_8, token_id] = (mask >> 4) & 0b1111
        class_maps[_STEPS_12_16_24_32, token_id] = periodic_bits
        class_maps[_USAGE_AND_SOUNDING, token_id] = usage_class + _USAGE_CLASS_COUNT * status
        usage_masks[token_id] = (mask << 1) & _TRACKED_STEPS_MASK
        if not is_pitch:
            continue

        recency_flags = mask & 0b11
        recency_flags |= 4 if mask & _STEPS_3_TO_4_MASK else 0
        recency_flags |= 8 if mask & _STEPS_5_TO_24_MASK else 0
        pitch_class_flags |= recency_flags << (4 * (token_id % 12))
        if mask & 1:  # flag the pitches within a whole tone of one that was just played
            neighbours = token_id - 2, token_id - 1, token_id + 1, token_id + 2
            for bit, neighbour in enumerate(neighbours):
                if 0 <= neighbour < pitch_token_count:
                    class_maps[_NEIGHBOURING_PITCHES, neighbour] |= 1 << bit

    for octave_start in range(0, pitch_token_count, 12):
        for pitch_class in range(12):
            if octave_start + pitch_class < pitch_token_count:
                pitch = np.uint64(octave_start + pitch_class)  # unsigned: no negative index check
                flags = (pitch_class_flags >> (4 * pitch_class)) & 0b1111
                class_maps[_PITCH_CLASS_RECENCY, pitch] = flags
