"""Summary features of bars, by which the reranker compares candidates with reference bars."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..music.score import MIDI_PITCH_COUNT, Score
from ..music.time import TICKS_PER_SIXTEENTH
from ..tokenization.texture import compute_pitch_class_profiles

_MAX_SIXTEENTHS_PER_BAR = 64  # the rest of a longer bar is not sampled
_HASH_MULTIPLIER = 2654435761
_HASH_MODULUS = 1_000_003


class BarFeatures(NamedTuple):
    """Features of several bars, or of several candidates for one bar or beat. Axis 0 is the bar.

    The last two fields sample the sounding notes in frames a sixteenth apart. Frame 0 is just
    before the bar, frame 1 is its start, and the last frame is the start of the next bar.

    Attributes:
        note_counts: (bars, parts) number of notes.
        mean_pitches: (bars, parts) mean pitch, or 0 for a silent part.
        pitch_class_profiles: (bars, 12) weight of each pitch class, as a unit vector.
        dissonance: (bars,) fraction of the bar in which two pitch classes a semitone apart sound.
        has_downbeat_bass: (bars,) whether the lowest part has an onset on the bar line.
        lowest_pitch: (bars,) lowest pitch, or 127 for an empty bar.
        repeated_pitch_fraction: (bars,) fraction of the notes whose part has already played that
            pitch in the bar.
        note_hash: (bars,) hash of the onsets and pitches, equal for bars with the same notes.
        frame_pitches: (bars, frames, parts) lowest sounding pitch, or 0 for silence.
        frame_pitch_class_sets: (bars, frames, parts) sounding pitch classes, as 12-bit masks.
    """

    note_counts: Array
    mean_pitches: Array
    pitch_class_profiles: Array
    dissonance: Array
    has_downbeat_bass: Array
    lowest_pitch: Array
    repeated_pitch_fraction: Array
    note_hash: Array
    frame_pitches: Array
    frame_pitch_class_sets: Array

    def select_bars(self, index: Array | int) -> "BarFeatures":
        """Index every field along the bar axis. An integer `index` removes that axis."""
        return BarFeatures(*(feature[index] for feature in self))


def _sample_frames(
    notes: Score, bar_indices: Array, bar_count: int, bar_ticks: int, shared_notes: Score | None
) -> tuple[Array, Array]:
    """Return each part's lowest sounding pitch (0 for silence) and 12-bit pitch-class set.

    Both arrays are (bars, frames, parts). Frames are a sixteenth apart, from one before the bar to
    the start of the next. Note i of `notes` sounds in bar `bar_indices[i]`, and `shared_notes`
    sound in every bar; onsets are in ticks from the bar's start.
    """
    sixteenth_count = min(bar_ticks // TICKS_PER_SIXTEENTH, _MAX_SIXTEENTHS_PER_BAR)
    # Each frame is sampled one tick after its sixteenth.
    frame_ticks = np.arange(-1, sixteenth_count + 1) * TICKS_PER_SIXTEENTH + 1
    shape = (bar_count, len(frame_ticks), len(notes.programs))
    lowest_pitches = np.full(shape, MIDI_PITCH_COUNT)
    pitch_class_sets = np.zeros(shape, int)

    for score, score_bars in (notes, bar_indices), (shared_notes, None):
        if not score:
            continue
        elapsed_ticks = frame_ticks - score.onset[:, None]
        rows, frames = np.nonzero((elapsed_ticks >= 0) & (elapsed_ticks < score.duration[:, None]))
        bars = slice(None) if score_bars is None else score_bars[rows]
        cells: Any = (bars, frames, score.part[rows])
        np.minimum.at(lowest_pitches, cells, score.pitch[rows])
        np.bitwise_or.at(pitch_class_sets, cells, 1 << (score.pitch[rows] % 12))

    lowest_pitches[lowest_pitches == MIDI_PITCH_COUNT] = 0
    return lowest_pitches, pitch_class_sets


def _compute_dissonance(frame_pitch_class_sets: Array) -> Array:
    """Return the fraction of each bar's own frames that have two pitch classes a semitone apart.

    The input is (bars, frames, parts) 12-bit masks. Its first and last frames lie outside the bar.
    """
    sounding = np.bitwise_or.reduce(frame_pitch_class_sets[:, 1:-1], axis=2)
    semitone_lower = (sounding >> 1) | (sounding << 11)  # a 12-bit rotation
    is_dissonant = (sounding & semitone_lower) != 0
    return np.asarray(is_dissonant.sum(1) / max(sounding.shape[1], 1))


def compute_bar_features(
    notes: Score,
    bar_indices: Array,
    bar_count: int,
    bar_ticks: int,
    shared_notes: Score | None = None,
) -> BarFeatures:
    """Return the features of `bar_count` bars that last `bar_ticks` each.

    Note i of `notes` is in bar `bar_indices[i]`, and its onset is relative to that bar's start.
    `shared_notes` sound in every bar, such as notes held over from before. They count only in
    the frames and in `dissonance`.
    """
    part_count = len(notes.programs)
    shape = (bar_count, part_count)
    cells = bar_indices * part_count + notes.part  # flat indices into `shape`
    note_counts = np.bincount(cells, minlength=bar_count * part_count).reshape(shape)
    pitch_sums = np.bincount(cells, notes.pitch, bar_count * part_count).reshape(shape)

    is_downbeat_bass = (notes.onset == 0) & (notes.part == 0)
    lowest_pitch = np.full(bar_count, MIDI_PITCH_COUNT - 1)
    np.minimum.at(lowest_pitch, bar_indices, notes.pitch)

    distinct_keys = np.unique(cells * MIDI_PITCH_COUNT + notes.pitch)  # one per (bar, part, pitch)
    distinct_counts = np.bincount(
        distinct_keys // (MIDI_PITCH_COUNT * part_count), minlength=bar_count
    )
    note_hashes = (notes.onset_pitch_keys + 1) ** 2 * _HASH_MULTIPLIER % _HASH_MODULUS
    frame_pitches, frame_pitch_class_sets = _sample_frames(
        notes, bar_indices, bar_count, bar_ticks, shared_notes
    )
    return BarFeatures(
        note_counts=note_counts,
        mean_pitches=pitch_sums / np.maximum(note_counts, 1),
        pitch_class_profiles=compute_pitch_class_profiles(notes, bar_indices, bar_count),
        dissonance=_compute_dissonance(frame_pitch_class_sets),
        has_downbeat_bass=np.bincount(bar_indices, is_downbeat_bass, bar_count) > 0,
        lowest_pitch=lowest_pitch,
        repeated_pitch_fraction=1 - distinct_counts / np.maximum(note_counts.sum(1), 1),
        note_hash=np.bincount(bar_indices, note_hashes, bar_count),
        frame_pitches=frame_pitches,
        frame_pitch_class_sets=frame_pitch_class_sets,
    )
