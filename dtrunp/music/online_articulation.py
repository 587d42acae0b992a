"""Inferring written durations without looking ahead. All times are in ticks.

A note's duration depends only on itself and on the earlier chords of its part. In particular, it is
never snapped to a later onset, because it would then reveal that onset to a predictor.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Array
from .articulation import decode_with_gate, round_as_notation, round_coarsely
from .time import TICKS_PER_QUARTER

_WINDOW_CHORD_COUNT = 16  # the recent chords from which the articulation is estimated
_MIN_GATE = 0.68  # a lower one is a staccato, which is written as a short note and a rest
_MAX_GATE = 1.4
_MIN_GATE_DEVIATION = 0.02  # from 1, for a gate to override an exact duration
_MAX_ORNAMENT_TICKS = 24
_GATE_TOLERANCE = 0.15
_MIN_CONSISTENT_FRACTION = 0.7  # of the recent chords, which must be within that tolerance


def _get_recent_values(values: Array) -> Array:
    """Return (len(values) + 1, window): the values before each index, padded with NaN."""
    padded = np.r_[np.full(_WINDOW_CHORD_COUNT, np.nan), values]
    return sliding_window_view(padded, _WINDOW_CHORD_COUNT)


def _estimate_gates(chord_onsets: Array, shortest_durations: Array) -> Array:
    """Return each chord's gate, from the chords before it, or NaN if they have no common one.

    A gate is the fraction of the time until the next onset for which notes are held.

    Both arrays have a value per chord, in ticks: its onset, and the played duration of its shortest
    note. The first chord's gate is 1.
    """
    ratios = np.sort(_get_recent_values(shortest_durations[:-1] / np.diff(chord_onsets)), axis=1)
    counts = np.minimum(np.arange(len(ratios)), _WINDOW_CHORD_COUNT)
    medians = ratios[np.arange(len(ratios)), counts // 2]  # sorting puts the padding last
    consistent_counts = (abs(ratios - medians[:, None]) < _GATE_TOLERANCE).sum(axis=1)
    is_consistent = consistent_counts >= _MIN_CONSISTENT_FRACTION * counts
    gates = np.where(is_consistent & (medians > _MIN_GATE) & (medians < _MAX_GATE), medians, np.nan)
    gates[0] = 1
    return gates


def infer_durations_online(onset: Array, played_duration: Array) -> Array:
    """Return the written duration of each note of one part, in whole ticks.

    `onset` is quantised and does not decrease, and `played_duration` is in fractional ticks.
    """
    chord_onsets, chord_starts, note_chords = np.unique(
        onset, return_index=True, return_inverse=True
    )
    # A triplet's first note is on the beat, so it is recognised by the note before it.
    is_triplet_onset = chord_onsets % 3 != 0
    follows_triplet = is_triplet_onset[:-1] & (np.diff(chord_onsets) < TICKS_PER_QUARTER)
    is_ternary = (is_triplet_onset | np.r_[False, follows_triplet])[note_chords]

    durations, is_exact = round_as_notation(played_duration, is_ternary)
    recent_exactness = _get_recent_values(np.minimum.reduceat(is_exact, chord_starts))[note_chords]
    exact_counts = (recent_exactness == 1).sum(axis=1) + is_exact
    inexact_counts = (recent_exactness == 0).sum(axis=1) + ~is_exact
    is_played = inexact_counts >= exact_counts
    # A gate may give such a duration, as 72% of a half note does, which is exact only by chance.
    is_unusual = (durations > _MAX_ORNAMENT_TICKS) & (durations % 6 > 0) & (durations % 8 > 0)
    if not (is_played | is_unusual).any():
        return durations

    shortest_durations = np.minimum.reduceat(played_duration, chord_starts)
    gates = _estimate_gates(chord_onsets, shortest_durations)[note_chords]
    durations[is_played] = round_coarsely(played_duration, is_ternary)[is_played]
    has_gate = abs(gates - 1) > _MIN_GATE_DEVIATION
    rows = np.flatnonzero((is_played & ~np.isnan(gates)) | (is_unusual & has_gate))
    durations[rows] = decode_with_gate(
        onset[rows], played_duration[rows], is_ternary[rows], gates[rows]
    )
    return durations
