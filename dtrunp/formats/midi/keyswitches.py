"""Detecting keyswitches: notes outside an instrument's range that select a sampler's articulation.

Within each part, the *candidates* are the notes beyond the widest pitch gap at the low or the
high end, and the *music* is the rest. Heuristics then accept or reject the candidates as a group.
All note arrays have `NOTE_DTYPE` and are sorted by onset; times are in quarters.
"""

import numpy as np

from ...arrays import Array
from ...music.piece import group_rows_by_part

_MIN_PIANO_PITCH = 21
_MAX_PIANO_PITCH = 108
# Sample libraries put keyswitches below C2, or far above the range of a low instrument.
_MAX_LOW_KEYSWITCH_PITCH = 35
_MIN_HIGH_KEYSWITCH_PITCH = 72

# Gaps between the candidates and the music, in semitones.
_MIN_GAP = 3
_OCTAVE = 12
_WIDE_GAP = 19

_MAX_INAUDIBLE_VELOCITY = 8
_VERY_SHORT_QUARTERS = 0.13  # just over a 32nd note
_SHORT_QUARTERS = 0.26  # just over a 16th note
_MAX_BASS_ONSET_INTERVAL = 4.25  # a low line with no longer interval keeps time, so it is a bass
_MAJORITY_FRACTION = 0.8  # of the candidates must have a property for the group to have it
_ONSET_TOLERANCE = 1e-6
_MIN_OVERLAP_QUARTERS = 0.01
_ONSET_KEY_SCALE = 256  # combines an onset and a pitch class into one number


def find_keyswitches(notes: Array) -> Array:
    """Return a mask of the keyswitches among a piece's pitched notes.

    A keyswitch is a note outside an instrument's range that selects a sampler's articulation.
    """
    pitches = notes["pitch"]
    is_keyswitch = np.zeros(len(notes), bool)
    for rows in group_rows_by_part(notes):
        distinct_pitches = np.flatnonzero(np.bincount(pitches[rows]))
        is_on_piano = _is_within_piano_range(distinct_pitches[0], distinct_pitches[-1])
        if is_on_piano and (distinct_pitches[1:] - distinct_pitches[:-1] < _OCTAVE).all():
            continue
        is_part_below_piano = distinct_pitches[-1] < _MIN_PIANO_PITCH
        if is_part_below_piano and np.median(pitches) >= _MIN_PIANO_PITCH:
            is_keyswitch[rows] = True  # the keyswitches have a track of their own
        else:
            is_keyswitch[rows] = _find_keyswitches_in_part(notes[rows])
    return is_keyswitch


def _find_keyswitches_in_part(notes: Array) -> Array:
    """Return a mask of the keyswitches in one part, testing its low end and then its high end.

    At each end, the notes beyond the widest pitch gap are accepted or rejected as one group.
    """
    pitches = notes["pitch"]
    distinct_pitches = np.unique(pitches)
    gaps = np.diff(distinct_pitches)  # gaps[i] lies just above distinct_pitches[i]
    is_low_gap = distinct_pitches[:-1] <= _MAX_LOW_KEYSWITCH_PITCH
    is_high_gap = distinct_pitches[1:] >= _MIN_HIGH_KEYSWITCH_PITCH

    is_keyswitch = np.zeros(len(notes), bool)
    for is_low_end, is_eligible_gap in (True, is_low_gap), (False, is_high_gap):
        if not is_eligible_gap.any():
            continue
        widest_index = np.where(is_eligible_gap, gaps, 0).argmax()
        gap = int(gaps[widest_index])
        is_below_gap = pitches <= distinct_pitches[widest_index]
        is_candidate = is_below_gap if is_low_end else ~is_below_gap
        candidates = notes[is_candidate]
        music = notes[~is_candidate & ~is_keyswitch]
        is_plausible = gap >= _MIN_GAP and len(candidates) <= 2 * len(music)
        if is_plausible and _is_keyswitch_group(candidates, music, gap):
            is_keyswitch |= is_candidate
    return is_keyswitch


def _is_keyswitch_group(candidates: Array, music: Array, gap: int) -> bool:
    """Return whether `candidates`, `gap` semitones beyond all of `music`, are keyswitches.

    `candidates` are a part's lowest or highest notes, and `music` its other notes.
    """
    if _is_inaudible(candidates, music):
        return True
    if not _is_concurrent_with_music(candidates, music):
        return False

    lowest_pitch = candidates["pitch"].min()
    if not _is_within_piano_range(lowest_pitch, candidates["pitch"].max()):
        return gap >= _OCTAVE or not _is_octave_doubling(candidates, music)

    median_duration = float(np.median(candidates["length"]))
    is_much_shorter = 2 * median_duration < float(np.median(music["length"]))
    is_very_short = median_duration < _VERY_SHORT_QUARTERS and is_much_shorter
    if lowest_pitch > _MAX_LOW_KEYSWITCH_PITCH:
        # Very short high notes could be grace notes, so they need a wider gap.
        return is_very_short and gap >= _WIDE_GAP
    if is_very_short and gap >= _OCTAVE:
        return True
    if gap < _WIDE_GAP or not _is_sparse(candidates, music):
        return False
    return median_duration < _SHORT_QUARTERS or _is_just_ahead_of_music(candidates, music)


def _is_within_piano_range(lowest_pitch: int, highest_pitch: int) -> bool:
    return lowest_pitch >= _MIN_PIANO_PITCH and highest_pitch <= _MAX_PIANO_PITCH


def _is_inaudible(candidates: Array, music: Array) -> bool:
    """Return whether the candidates are nearly silent while the music is clearly audible."""
    is_silent = np.median(candidates["velocity"]) <= _MAX_INAUDIBLE_VELOCITY
    is_music_audible = np.median(music["velocity"]) > 3 * _MAX_INAUDIBLE_VELOCITY
    return bool(is_silent and is_music_audible)


def _is_concurrent_with_music(candidates: Array, music: Array) -> bool:
    """Return whether most candidates precede the music, overlap it, or are very short.

    A longer note that starts in a rest is a step of the melody, not a keyswitch.
    """
    onsets = candidates["onset"]
    previous_indices = np.searchsorted(music["onset"], onsets + _ONSET_TOLERANCE) - 1
    latest_ends = np.maximum.accumulate(music["onset"] + music["length"])
    precedes_music = previous_indices < 0
    overlaps_music = latest_ends[previous_indices] > onsets + _MIN_OVERLAP_QUARTERS
    is_very_short = candidates["length"] < _VERY_SHORT_QUARTERS
    return bool((precedes_music | overlaps_music | is_very_short).mean() >= _MAJORITY_FRACTION)


def _is_octave_doubling(candidates: Array, music: Array) -> bool:
    """Return whether most candidates share an onset and a pitch class with a note of the music."""
    candidate_keys = candidates["onset"] * _ONSET_KEY_SCALE + candidates["pitch"] % _OCTAVE
    music_keys = music["onset"] * _ONSET_KEY_SCALE + music["pitch"] % _OCTAVE
    return bool(np.isin(candidate_keys, music_keys).mean() >= _MAJORITY_FRACTION)


def _is_sparse(candidates: Array, music: Array) -> bool:
    """Return whether the candidates are too few and too far apart to be a bass line.

    `candidates` are the suspected keyswitches of a part, and `music` its other notes.
    """
    if 3 * len(candidates) > len(music):
        return False
    if len(candidates) < 2:
        return True
    return bool(np.diff(candidates["onset"]).max() > _MAX_BASS_ONSET_INTERVAL)


def _is_just_ahead_of_music(candidates: Array, music: Array) -> bool:
    """Return whether every candidate starts shortly before a note, and few start with one.

    `candidates` are the suspected keyswitches of a part, and `music` its other notes, sorted by
    onset. "Shortly" is within `_SHORT_QUARTERS`.
    """
    onsets = candidates["onset"]
    is_between_onsets = ~np.isin(onsets, music["onset"])
    started_counts = np.searchsorted(music["onset"], onsets + _ONSET_TOLERANCE)
    soon_started_counts = np.searchsorted(music["onset"], onsets + _SHORT_QUARTERS)
    is_followed_soon = soon_started_counts > started_counts
    return bool(is_between_onsets.mean() >= _MAJORITY_FRACTION and is_followed_soon.all())
