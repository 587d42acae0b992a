"""Inferring the written durations of notes from the durations for which they are held.

A part is modelled as played = gate * written + offset + noise, with one *articulation* (gate,
offset and noise level) for all its notes. A written duration is more probable a priori if it is a
simple note value, and if it ends where later notes of the part start. All times are in ticks.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .time import TICKS_PER_QUARTER, TICKS_PER_SIXTEENTH

TimeWarp = Callable[[Array], Array]  # maps written ticks to played ticks

_TICKS_PER_TRIPLET_EIGHTH = TICKS_PER_QUARTER // 3
_TICKS_PER_TRIPLET_SIXTEENTH = TICKS_PER_QUARTER // 6

# The prior weight of each note value, in ticks. A later line overrides an earlier one.
_WEIGHT_BY_NOTE_VALUE = (
    dict.fromkeys((2, 4, 20, 40, 64, 80, *range(12, 16 * TICKS_PER_QUARTER, 12)), 0.004)
    | dict.fromkeys((3, 9, 30, 42), 0.01)
    | dict.fromkeys((8, 16, 32), 0.02)
    | dict.fromkeys((18, *range(12, 8 * TICKS_PER_QUARTER, 12)), 0.03)
    | dict.fromkeys(range(24, 8 * TICKS_PER_QUARTER, 24), 0.1)
    | dict.fromkeys(range(48, 32 * TICKS_PER_QUARTER + 1, 48), 0.1)
    | dict.fromkeys((6, 36, 72, 144, 288, 384, 576, 768), 0.25)
    | dict.fromkeys((12, 24, 48, 96, 192), 1.0)
)
_NOTE_VALUES = np.array(sorted(_WEIGHT_BY_NOTE_VALUE))
_NOTE_VALUE_WEIGHTS = np.array([_WEIGHT_BY_NOTE_VALUE[value] for value in _NOTE_VALUES.tolist()])
# Factors on those weights.
_ENDS_AT_ONSET_FACTOR = 12
_ENDS_AT_NEXT_ONSET_FACTOR = 2
_ENDS_ON_BEAT_FACTOR = 2
_TRIPLET_IN_TERNARY_BEAT_FACTOR = 25

# The articulations that are tried.
_GATES = np.arange(68, 141) / 100
_OFFSETS = np.arange(-16, 25) / 2  # ticks
_NOISE_LEVELS = (0.012, 0.04, 0.11)  # standard deviations, as fractions of the duration
_MAX_PRECISE_NOISE = 1.5 * _NOISE_LEVELS[0]  # separates the lowest level from the others
_EXACT_TOLERANCE_TICKS = 0.15  # covers a file's own rounding
# Limits on the offset, as fractions of the median duration. An offset that removes half of most
# notes is a staccato, which is written as a short note and a rest.
_MIN_RELATIVE_OFFSET = -0.45
_MAX_RELATIVE_OFFSET = 0.35

_SAMPLE_NOTE_COUNT = 48  # the articulation is fitted to this many notes
_CANDIDATE_COUNT = 10  # and to this many note values for each,
_MAX_CANDIDATE_LOG_RATIO = 0.5  # which are about as long as the played duration
_FIT_OUTLIER_WEIGHT = 0.005
_EXACT_ARTICULATION_BONUS = 3.0  # nats by which any other articulation must fit better
_MIN_CONSISTENT_FRACTION = 0.8  # of the notes, for an articulation to hold throughout a part

_DECODING_BATCH_SIZE = 4096  # notes; bounds the (notes, note values) arrays
_OUTLIER_WEIGHT = 0.01
_OUTLIER_NOISE = 2 * _NOISE_LEVELS[-1]
_ONLINE_NOISE = 0.07  # for `decode_with_gate`
_MIN_LEGATO_GATE = 0.65
_MAX_EARLY_RELEASE_FRACTION = 0.05
_MIN_NESTING_LIKELIHOOD_RATIO = 4


class _Part(NamedTuple):
    """One part's notes. Every array but the last has a value per note."""

    onset: Array  # quantised
    played_duration: Array
    pitch: Array
    is_ternary: Array  # whether the note's beat is divided in three
    distinct_onsets: Array  # sorted; written durations that end at one of these are preferred


class _Articulation(NamedTuple):
    """One articulation, with fields of shape (1, 1), or many, with (articulations, 1, 1)."""

    gate: Array
    offset: Array
    noise: Array

    def compute_density(self, played_durations: Array, nominal_durations: Array) -> Array:
        """Return (..., notes, values): the density of each played duration, up to a constant.

        `played_durations` is (notes,), and `nominal_durations` (notes, values) has the durations
        that each note may have had before articulation.
        """
        expected = self.gate * nominal_durations + self.offset
        sigma = self.noise * (abs(expected) + TICKS_PER_SIXTEENTH) + _EXACT_TOLERANCE_TICKS
        deviations = (played_durations[:, None] - expected) / sigma
        return np.asarray(np.exp(-0.5 * deviations**2) / sigma)


def _build_articulations() -> _Articulation:
    """Return every articulation to try: each has either a gate or an offset. The first is exact.

    A gate multiplies a written duration, and an offset (in ticks) is added to it. Each field has
    the shape (articulations, 1, 1).
    """
    rows = [(1, 0, _NOISE_LEVELS[0])]
    for level_index, noise in enumerate(_NOISE_LEVELS):
        stride = 1 + 2 * level_index  # more noise needs less resolution
        rows += [(gate, 0, noise) for gate in _GATES[::stride]]
        rows += [(1, offset, noise) for offset in _OFFSETS[::stride]]
    return _Articulation(*np.array(rows, np.float32).T[..., None, None])


_ARTICULATIONS = _build_articulations()


class _ArticulationFit(NamedTuple):
    articulation: _Articulation
    warp: TimeWarp | None  # the swing, if it applies to releases as well as to onsets
    improved_fraction: float  # of the sampled notes that fit better than when played exactly


def round_as_notation(played: Array, is_ternary: Array) -> tuple[Array, Array]:
    """Return durations in whole ticks, and which of them were exact, as from a notation program.

    Those programs release notes up to a twentieth early. Such a gap is closed: it is not a rest.

    `played` has the played durations in fractional ticks, and `is_ternary` marks the notes whose
    beat is divided in three.
    """
    # The distances to the nearest 64th note (3 ticks) and triplet 32nd (4 ticks).
    binary_error = abs((played + 1.5) % 3 - 1.5)
    ternary_error = abs((played + 2) % 4 - 2)
    is_exact = np.minimum(binary_error, ternary_error) < _EXACT_TOLERANCE_TICKS
    # In a ternary beat, a short note just under a triplet value is a triplet that is released
    # early, even if its duration happens to be an exact binary value.
    triplet_remainder = played % _TICKS_PER_TRIPLET_SIXTEENTH
    is_short = played < 2 * _TICKS_PER_TRIPLET_EIGHTH
    is_triplet = is_ternary & is_short & (triplet_remainder > _TICKS_PER_TRIPLET_SIXTEENTH - 2)
    is_whole_triplet = triplet_remainder > _TICKS_PER_TRIPLET_SIXTEENTH - _EXACT_TOLERANCE_TICKS
    is_exact &= ~is_triplet | is_whole_triplet

    is_long = played > 4.5 * TICKS_PER_QUARTER  # its gap may be as long as a sixteenth
    binary_unit = np.where(is_long, TICKS_PER_QUARTER, TICKS_PER_SIXTEENTH)
    unit = np.where(is_triplet, _TICKS_PER_TRIPLET_SIXTEENTH, binary_unit)
    rounded_up = np.ceil(played / unit) * unit
    max_gap = _MAX_EARLY_RELEASE_FRACTION * rounded_up + _EXACT_TOLERANCE_TICKS
    is_released_early = ~is_exact & (rounded_up - played <= max_gap)
    durations = np.maximum(np.round(np.where(is_released_early, rounded_up, played)), 1)
    return durations.astype(np.int64), is_exact


def round_coarsely(played: Array, is_ternary: Array) -> Array:
    """Return durations rounded to sixteenths, or triplet eighths in ternary beats.

    A very short note becomes half of that unit.

    `played` and the result are in ticks. `is_ternary` marks the notes whose beat is divided in
    three.
    """
    unit = np.where(is_ternary, _TICKS_PER_TRIPLET_EIGHTH, TICKS_PER_SIXTEENTH)
    rounded = np.round(played / unit) * unit
    is_very_short = played < 0.625 * unit
    return np.where(is_very_short, unit // 2, rounded).astype(np.int64)


def _compute_priors(part: _Part, rows: Array) -> Array:
    """Return (rows, note values): the prior probability of each written duration.

    `rows` are note indices in `part`. The columns are the durations of `_NOTE_VALUES`, in ticks.
    """
    onsets = part.onset[rows]
    ends = onsets[:, None] + _NOTE_VALUES
    padded_onsets = np.r_[part.distinct_onsets, -1]  # the sentinel equals no end
    next_onsets = padded_onsets[np.searchsorted(part.distinct_onsets, onsets, "right")]
    ends_at_onset = padded_onsets[np.searchsorted(part.distinct_onsets, ends)] == ends
    is_expected_triplet = part.is_ternary[rows, None] & (_NOTE_VALUES % 3 > 0)

    weights = _NOTE_VALUE_WEIGHTS * np.where(ends_at_onset, _ENDS_AT_ONSET_FACTOR, 1)
    weights *= np.where(ends == next_onsets[:, None], _ENDS_AT_NEXT_ONSET_FACTOR, 1)
    weights *= np.where(ends % TICKS_PER_QUARTER == 0, _ENDS_ON_BEAT_FACTOR, 1)
    weights *= np.where(is_expected_triplet, _TRIPLET_IN_TERNARY_BEAT_FACTOR, 1)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _compute_nominal_durations(onsets: Array, warp: TimeWarp | None) -> Array:
    """Return (notes, note values): each value's duration from each onset, after swing.

    Times are in ticks. `warp` maps written ticks to swung ticks, and is None without swing.
    """
    if warp is None:
        return np.tile(_NOTE_VALUES, (len(onsets), 1))
    return np.asarray(warp(onsets[:, None] + _NOTE_VALUES) - warp(onsets[:, None]))


def _compute_log_likelihoods(played: Array, nominal_durations: Array, priors: Array) -> Array:
    """Return (articulations, notes): the log likelihood of each played duration.

    `nominal_durations` and `priors` are (notes, note values). For speed, the sum over note values
    has only each note's most probable ones near its played duration, and is in float32.
    """
    ratios = (played[:, None] + TICKS_PER_SIXTEENTH) / (nominal_durations + TICKS_PER_SIXTEENTH)
    is_near = abs(np.log(ratios)) < _MAX_CANDIDATE_LOG_RATIO
    candidates = np.argsort(-priors * is_near, axis=1)[:, :_CANDIDATE_COUNT]
    candidate_durations = np.take_along_axis(nominal_durations, candidates, 1).astype(np.float32)
    candidate_priors = np.take_along_axis(priors, candidates, 1).astype(np.float32)
    densities = _ARTICULATIONS.compute_density(played.astype(np.float32), candidate_durations)
    outlier_density = _FIT_OUTLIER_WEIGHT / (played + TICKS_PER_SIXTEENTH)
    return np.asarray(np.log((densities * candidate_priors).sum(2) + outlier_density))


def _fit_articulation(
    part: _Part, apply_swing: TimeWarp | None, require_precise: bool
) -> _ArticulationFit:
    """Return the most likely articulation for an evenly spaced sample of the part's notes.

    Some sequencers swing a note's release, and others only move the note, so both are tried. With
    `require_precise`, only the lowest noise level is considered.

    An articulation models a played duration as gate * written + offset + noise. `apply_swing` maps
    written ticks to played ticks, and is None without swing.
    """
    rows = np.unique(np.linspace(0, len(part.onset) - 1, _SAMPLE_NOTE_COUNT).astype(int))
    played = part.played_duration[rows]
    priors = _compute_priors(part, rows)
    warps = [None, apply_swing] if apply_swing else [None]
    nominal_durations = [_compute_nominal_durations(part.onset[rows], warp) for warp in warps]
    # (warps, articulations, notes)
    log_likelihoods = np.array(
        [_compute_log_likelihoods(played, durations, priors) for durations in nominal_durations]
    )

    relative_offsets = _ARTICULATIONS.offset.ravel() / np.median(part.played_duration)
    allowed = (relative_offsets > _MIN_RELATIVE_OFFSET) & (relative_offsets < _MAX_RELATIVE_OFFSET)
    if require_precise:
        allowed &= _ARTICULATIONS.noise.ravel() < _MAX_PRECISE_NOISE
    totals = np.where(allowed, log_likelihoods.sum(2), -np.inf)
    exact = (0, 0)  # no warp, and the first articulation
    totals[exact] += _EXACT_ARTICULATION_BONUS
    warp_index, articulation_index = np.unravel_index(totals.argmax(), totals.shape)
    is_improved = log_likelihoods[warp_index, articulation_index] > log_likelihoods[exact]
    articulation = _Articulation(*(column[articulation_index] for column in _ARTICULATIONS))
    return _ArticulationFit(articulation, warps[warp_index], float(is_improved.mean()))


def _decode_durations(
    part: _Part, fit: _ArticulationFit, rows: Array, played: Array
) -> tuple[Array, Array]:
    """Return the most probable written durations of `rows` if held for `played`, and likelihoods.

    An outlier, such as a lone staccato, takes a note value near its played duration. A note that
    is longer than every note value is rounded to whole quarters.

    `rows` are note indices in `part`, and `played` has a duration for each. Durations are in ticks.
    """
    articulation = fit.articulation
    outlier_articulation = articulation._replace(noise=np.array(_OUTLIER_NOISE))
    durations = np.empty(len(rows), np.int64)
    best_likelihoods = np.empty(len(rows))
    for start in range(0, len(rows), _DECODING_BATCH_SIZE):
        batch = slice(start, start + _DECODING_BATCH_SIZE)
        nominal_durations = _compute_nominal_durations(part.onset[rows[batch]], fit.warp)
        densities = articulation.compute_density(played[batch], nominal_durations)
        outlier_densities = outlier_articulation.compute_density(played[batch], nominal_durations)
        priors = _compute_priors(part, rows[batch])
        likelihoods = priors * (densities + _OUTLIER_WEIGHT * outlier_densities)
        durations[batch] = _NOTE_VALUES[likelihoods.argmax(1)]
        best_likelihoods[batch] = likelihoods.max(1)

    unarticulated = (played - articulation.offset[0]) / articulation.gate[0]
    rounded = np.round(unarticulated / TICKS_PER_QUARTER).astype(np.int64) * TICKS_PER_QUARTER
    return np.where(rounded > _NOTE_VALUES[-1], rounded, durations), best_likelihoods


def decode_with_gate(onset: Array, played: Array, is_ternary: Array, gate: Array) -> Array:
    """Return the most probable written durations, given each note's gate but no other note.

    A gate is the ratio of played to written duration. Each array has a value per note: `onset` and
    `played` (the played duration) are in ticks, and `is_ternary` marks beats divided in three.
    """
    no_onsets = np.empty(0, np.int64)
    part = _Part(onset, played, no_onsets, is_ternary, distinct_onsets=no_onsets)
    articulation = _Articulation(*np.array([1, 0, _ONLINE_NOISE]).reshape(3, 1, 1))
    fit = _ArticulationFit(articulation, warp=None, improved_fraction=0)
    durations, _ = _decode_durations(part, fit, np.arange(len(onset)), played / gate)
    return durations


def _is_consistently_legato(part: _Part, durations: Array) -> bool:
    """Return whether nearly all written `durations` end at an onset and are mostly held."""
    is_last = part.onset == part.distinct_onsets[-1]
    ends_at_onset = np.isin(part.onset + durations, part.distinct_onsets) | is_last
    is_held = (part.played_duration > _MIN_LEGATO_GATE * durations) | is_last
    # The second condition is the stricter, by a tenth of the notes.
    return bool(min(ends_at_onset.mean(), is_held.mean() - 0.1) >= _MIN_CONSISTENT_FRACTION)


def _find_overlapping_unisons(part: _Part) -> tuple[Array, Array]:
    """Return the rows of disjoint pairs of equal pitch, whose second starts during the first."""
    order = np.lexsort((part.onset, part.pitch))
    first = order[:-1]
    second = order[1:]
    first_release = part.onset[first] + part.played_duration[first]
    overlaps = (part.pitch[first] == part.pitch[second]) & (first_release > part.onset[second] + 1)
    overlaps[1:] &= ~overlaps[:-1].copy()  # no note is in two pairs
    return first[overlaps], second[overlaps]


def _correct_nested_unisons(
    part: _Part, fit: _ArticulationFit, durations: Array, likelihoods: Array
) -> None:
    """Correct `durations` in place for unisons in which one note lies within the other.

    A file does not say which release ends which of two overlapping notes of one pitch, and the
    reader pairs them first in, first out. If swapping the releases fits much better, the written
    ends are decoded that way. They are then paired first in, first out again, so that the result
    equals that of an exactly played file.

    `durations` (ticks) and `likelihoods` are the results of `_decode_durations` for all of `part`.
    """
    first, second = _find_overlapping_unisons(part)
    gap = part.onset[second] - part.onset[first]
    outer, outer_likelihoods = _decode_durations(
        part, fit, first, part.played_duration[second] + gap
    )
    inner, inner_likelihoods = _decode_durations(
        part, fit, second, part.played_duration[first] - gap
    )
    threshold = _MIN_NESTING_LIKELIHOOD_RATIO * likelihoods[first] * likelihoods[second]
    is_nested = (outer_likelihoods * inner_likelihoods > threshold) & (outer >= inner + gap)
    durations[first[is_nested]] = (inner + gap)[is_nested]
    durations[second[is_nested]] = (outer - gap)[is_nested]


def infer_written_durations(
    onset: Array,
    played_duration: Array,
    pitch: Array,
    is_ternary: Array,
    apply_swing: TimeWarp | None = None,
) -> Array:
    """Return the written duration of each note of one part, in whole ticks.

    `onset` is quantised, and `played_duration` is in fractional ticks. `is_ternary` marks the notes
    whose beat is divided in three. If the part swings, `apply_swing` maps written ticks to played.
    """
    part = _Part(onset, played_duration, pitch, is_ternary, np.unique(onset))
    notated_durations, is_exact = round_as_notation(played_duration, is_ternary)
    is_notated = bool(is_exact.mean() > 0.5) and apply_swing is None
    if is_notated and np.isin(onset + notated_durations, part.distinct_onsets).mean() > 0.5:
        return notated_durations

    # Exact durations that seldom reach an onset are either written rests or a sequencer's gate.
    fit = _fit_articulation(part, apply_swing, require_precise=is_notated)
    if is_notated and fit.improved_fraction < _MIN_CONSISTENT_FRACTION:
        return notated_durations

    durations, likelihoods = _decode_durations(part, fit, np.arange(len(onset)), played_duration)
    is_noisy = fit.articulation.noise[0, 0] > _MAX_PRECISE_NOISE
    if is_noisy and not _is_consistently_legato(part, durations):
        # The articulation varies, so it is part of the music.
        return round_coarsely(played_duration, is_ternary)
    _correct_nested_unisons(part, fit, durations, likelihoods)
    return durations
