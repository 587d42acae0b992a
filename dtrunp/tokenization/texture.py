"""Texture classes: a coarse description of each part's writing, for use as conditioning."""

import numpy as np

from ..arrays import Array
from ..music.score import MAX_PARTS, Score
from ..music.time import TICKS_PER_QUARTER, get_bar_numbers
from .conditioning import (
    CHORD_SIZE_CLASS_COUNT,
    DENSITY_CLASS_COUNT,
    HARMONIC_PACE_CLASS_COUNT,
    QUARTER_NOTE_DENSITY_CLASS,
    SILENT_DENSITY_CLASS,
)

# The thresholds between classes 1, 2, 3 ...; class 0 means "not specified".
_CHORD_SIZE_THRESHOLDS = (1.08, 1.5, 2.3, 3.2)  # mean notes per onset
_HARMONIC_PACE_THRESHOLDS = (0.03, 0.09, 0.17, 0.26, 0.35, 0.45, 0.56)  # mean cosine distance
assert len(_CHORD_SIZE_THRESHOLDS) + 2 == CHORD_SIZE_CLASS_COUNT
assert len(_HARMONIC_PACE_THRESHOLDS) + 2 == HARMONIC_PACE_CLASS_COUNT
_DENSITY_CLASS_RATIO = 1.5

# One standard deviation of the noise that is added in training.
_REGISTER_NOISE_SEMITONES = 1.5
_DENSITY_NOISE_FACTOR = 1.15
_HARMONIC_PACE_NOISE_FACTOR = 1.1


def classify_onset_density(onsets_per_quarter: Array) -> Array:
    """Return density classes. Each class is 1.5 times as dense as the one below it."""
    log_density = np.log(np.maximum(onsets_per_quarter, 1e-9)) / np.log(_DENSITY_CLASS_RATIO)
    classes = np.round(log_density) + QUARTER_NOTE_DENSITY_CLASS
    classes = np.clip(classes, SILENT_DENSITY_CLASS + 1, DENSITY_CLASS_COUNT - 1)
    return np.where(onsets_per_quarter > 0, classes, SILENT_DENSITY_CLASS)


def classify_chord_size(notes_per_onset: Array) -> Array:
    """Return chord size classes, from 1 for a single line."""
    return 1 + np.searchsorted(_CHORD_SIZE_THRESHOLDS, notes_per_onset)


def compute_pitch_class_profiles(score: Score, note_bars: Array, bar_count: int) -> Array:
    """Return a (`bar_count`, 12) array with each bar's use of pitch classes, as a unit vector.

    `note_bars` has each note's bar index. A note's weight is the square root of its duration, up to
    a half note. An empty bar's vector is zero.
    """
    weights = np.minimum(score.duration, 2 * TICKS_PER_QUARTER) ** 0.5
    bins = 12 * note_bars + score.pitch % 12
    profiles = np.bincount(bins, weights, 12 * bar_count).reshape(-1, 12)
    norms = np.linalg.norm(profiles, axis=1, keepdims=True)
    return np.asarray(profiles / np.maximum(norms, 1e-9))


def _measure_harmonic_changes(score: Score) -> tuple[Array, Array]:
    """Return the first onset of each non-empty bar but the first, and its harmonic change.

    The change is the cosine distance from the pitch class profile of the previous non-empty bar.
    """
    _, first_notes, note_bars = np.unique(
        get_bar_numbers(score.onset, score.bars), return_index=True, return_inverse=True
    )
    profiles = compute_pitch_class_profiles(score, note_bars, len(first_notes))
    return score.onset[first_notes[1:]], 1 - (profiles[1:] * profiles[:-1]).sum(1)


def _classify_harmonic_pace(score: Score, boundaries: Array, noise: Array) -> Array:
    """Return each span's class of mean harmonic change, or 0 if it has under two changes.

    Span i is from tick `boundaries[i]` to `boundaries[i + 1]`, and a change is the cosine distance
    between the pitch class profiles of successive non-empty bars. `noise` has a value for each
    span, in standard deviations, that scales its mean before it is classified.
    """
    span_count = len(boundaries) - 1
    change_ticks, changes = _measure_harmonic_changes(score)
    change_spans = boundaries.searchsorted(change_ticks, "right") - 1
    change_counts = np.bincount(change_spans, minlength=span_count)
    mean_changes = np.bincount(change_spans, changes, span_count) / np.maximum(change_counts, 1)
    noisy_changes = mean_changes * _HARMONIC_PACE_NOISE_FACTOR**noise
    classes = 1 + np.searchsorted(_HARMONIC_PACE_THRESHOLDS, noisy_changes)
    return np.where(change_counts > 1, classes, 0)


def write_texture_classes(
    spans: Array, score: Score, boundaries: Array, rng: np.random.Generator | None = None
) -> None:
    """Set each span's registers, densities, chord sizes and harmonic pace to those of `score`.

    Args:
        spans: The conditioning spans to modify. They are left unchanged if there are no notes.
        score: The music to describe.
        boundaries: (spans + 1,) ticks. Span i describes the onsets from entry i to entry i + 1.
        rng: If given, the source of noise that makes the description approximate.
    """
    score = score.select_notes((score.onset >= boundaries[0]) & (score.onset < boundaries[-1]))
    if not len(score):
        return
    shape = len(spans), MAX_PARTS
    note_spans = boundaries.searchsorted(score.onset, "right") - 1
    note_bins = note_spans * MAX_PARTS + score.part

    def sum_by_span_and_part(note_values: Array | None) -> Array:
        """Return (spans, parts) sums of a value for each note, or note counts for `None`."""
        return np.bincount(note_bins, note_values, len(spans) * MAX_PARTS).reshape(shape)

    starts_chord = np.diff(score.onset * MAX_PARTS + score.part, prepend=-1) != 0
    note_counts = sum_by_span_and_part(None)
    onset_counts = sum_by_span_and_part(starts_chord)
    mean_pitches = sum_by_span_and_part(score.pitch) / np.maximum(note_counts, 1)
    onsets_per_quarter = onset_counts * TICKS_PER_QUARTER / np.diff(boundaries)[:, None]
    chord_sizes = classify_chord_size(note_counts / np.maximum(onset_counts, 1))

    noise = np.zeros((3, *shape)) if rng is None else rng.normal(size=(3, *shape))
    register_noise, density_noise, pace_noise = noise
    registers = np.round(mean_pitches + _REGISTER_NOISE_SEMITONES * register_noise)
    densities = onsets_per_quarter * _DENSITY_NOISE_FACTOR**density_noise

    spans["registers"] = np.where(note_counts > 0, np.clip(registers, 1, 127), 0)
    spans["densities"] = classify_onset_density(densities)
    spans["chord_sizes"] = np.where(note_counts > 0, chord_sizes, 0)
    spans["harmonic_pace"] = _classify_harmonic_pace(score, boundaries, pace_noise[:, 0])
