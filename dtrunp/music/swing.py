"""Swing: pairs of eighths or sixteenths that are written equal and played long-short.

An onset is modelled as one of a few *points* in the pair, plus Gaussian jitter. The pair's
duration, the swing ratio, the phase and the jitter are fitted together.

Times are in quarters. A *position* is a fraction of the pair, from 0 to 1. *Evidence* is a log
likelihood ratio, in nats, against onsets that are uniformly distributed.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .onset_grid import BINS_PER_QUARTER, build_beat_histogram, convert_to_bins
from .time import TICKS_PER_QUARTER

# The search space.
PAIR_DURATIONS = (1.0, 0.5)  # two eighths, two sixteenths
_RATIOS = np.arange(50, 77) / 100  # from straight to dotted; those two extremes are not swing
_JITTERS = np.array([0.3, 0.7, 1.4, 2.5]) / TICKS_PER_QUARTER  # standard deviations
_OUTLIER_DENSITY = 0.02

# Requirements for a fit to count as swing.
_MIN_RATIO = 0.515
_MAX_RATIO = 0.725
_MIN_EVIDENCE_MARGIN = 3.0  # over straight and dotted playing
_MIN_EVIDENCE_PER_ONSET = 0.25
_UNKNOWN_PHASE_PENALTY = 12.0  # evidence that a fit loses unless its pairs start on a known beat
_MIN_SWUNG_NOTE_COUNT = 2
_MIN_SWUNG_NOTE_FRACTION = 0.01
_MAX_EXPLAINED_JITTERS = 3  # an onset more standard deviations from its point is unexplained

_SIXTEENTH_TOLERANCE_TICKS = 0.3
_TRIPLET_TOLERANCE_TICKS = 0.4
_TRIPLET_RATIO_TOLERANCE_TICKS = 0.6
_OFF_BEAT_TOLERANCE = 0.05  # of the pair

# Written positions.
_THIRDS = np.array([1 / 3, 2 / 3])
_ODD_FOURTHS = np.array([1 / 4, 3 / 4])
_ODD_EIGHTHS = np.arange(1, 8, 2) / 8
_ODD_SIXTEENTHS = np.arange(1, 16, 2) / 16

# Indices of the points that `_build_points` returns.
_ON_BEAT = 0
_SWUNG_OFF_BEAT = 1
_STRAIGHT_OFF_BEAT = 2
_ONE_THIRD = 3
_TWO_THIRDS = 4
_SWUNG_ONE_FOURTH = 5
_SWUNG_THREE_FOURTHS = 6
_SWUNG_FOURTHS = slice(5, 7)
_STRAIGHT_FOURTHS = slice(7, 9)
_COMMON_POINT_COUNT = 9  # the search uses only the points above
_EXPLAINED_POINT_COUNT = 13  # those and the swung eighths of the pair; the rest are unexplained


class _Points(NamedTuple):
    """The positions in a pair at which notes occur."""

    written: Array
    played: Array
    prior: Array  # the expected fraction of onsets


def _warp_positions(positions: Array, ratio: float) -> Array:
    """Return written positions as they are played, when the pair's midpoint moves to `ratio`."""
    return np.asarray(np.interp(positions, (0, 0.5, 1), (0, ratio, 1)))


def _build_points(ratio: float) -> _Points:
    """Return the model's points for a swing ratio.

    Some sequencers swing the notes between the long and the short one, and some leave them
    straight, so those positions have a point for each.

    A point is a position at which notes occur, as a fraction of a long-short pair. `ratio` is the
    long note's fraction of the pair.
    """
    # Written positions, played positions, and the prior of each.
    groups = (
        ([0], [0], 0.45),
        ([0.5], [ratio], 0.33),
        ([0.5], [0.5], 0.02),
        (_THIRDS, _THIRDS, 0.015),
        (_ODD_FOURTHS, _warp_positions(_ODD_FOURTHS, ratio), 0.03),
        (_ODD_FOURTHS, _ODD_FOURTHS, 0.03),
        (_ODD_EIGHTHS, _warp_positions(_ODD_EIGHTHS, ratio), 0.003),
        (_ODD_EIGHTHS, _ODD_EIGHTHS, 0.003),
        (_ODD_SIXTEENTHS, _ODD_SIXTEENTHS, 0.0005),
    )
    written, played, priors = zip(*groups, strict=True)
    group_sizes = [len(positions) for positions in written]
    return _Points(np.concatenate(written), np.concatenate(played), np.repeat(priors, group_sizes))


def _wrap_around_zero(values: Array) -> Array:
    """Return each value's signed distance from the nearest integer."""
    return np.asarray((values + 0.5) % 1 - 0.5)


def _compute_normal_density(deviations: Array, sigma: float | Array) -> Array:
    return np.asarray(np.exp(-0.5 * (deviations / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi)))


def compute_swing_log_densities(pair_duration: float, ratio: float, jitters: Array) -> Array:
    """Return (`jitters`, bins): the evidence of an onset in each bin of a quarter.

    Evidence is the log density relative to uniformly distributed onsets, and a bin is 1/480 of a
    quarter. `pair_duration` (of a long and a short note together) and `jitters` (standard
    deviations of the timing) are in quarters. `ratio` is the long note's fraction of the pair.
    """
    bins_per_pair = BINS_PER_QUARTER * pair_duration
    positions = np.arange(bins_per_pair) / bins_per_pair
    points = _build_points(ratio)
    delays = _wrap_around_zero(positions[:, None] - points.played[:_COMMON_POINT_COUNT])
    point_densities = _compute_normal_density(delays, jitters[:, None, None] / pair_duration)
    density = point_densities @ points.prior[:_COMMON_POINT_COUNT] + _OUTLIER_DENSITY
    return np.tile(np.log(density), round(1 / pair_duration))


@cache
def _get_template_spectra() -> Array:
    """Return (pair durations, ratios, jitters, frequencies) templates for cross-correlation.

    Each is the conjugate FFT of the log density of an onset in each bin of a quarter.
    """
    spectra = [
        np.fft.rfft(compute_swing_log_densities(pair_duration, ratio, _JITTERS)).conj()
        for pair_duration in PAIR_DURATIONS
        for ratio in _RATIOS
    ]
    return np.reshape(spectra, (len(PAIR_DURATIONS), len(_RATIOS), len(_JITTERS), -1))


class Swing(NamedTuple):
    """A fitted swing.

    Attributes:
        pair_duration: The duration of a long and a short note together: 1 or 0.5 quarters.
        ratio: The long note's fraction of the pair.
        phase: The time at which some pair starts, in quarters.
        jitter: The standard deviation of the onsets, in quarters.
        evidence: The fit's evidence, in nats.
        moves_subdivisions: Whether notes between the long and the short one are swung with them.
    """

    pair_duration: float
    ratio: float
    phase: float
    jitter: float
    evidence: float
    moves_subdivisions: bool = True

    def __str__(self) -> str:
        return f"{self.ratio:.0%} on {'eighths' if self.is_on_eighths else 'sixteenths'}"

    @property
    def is_on_eighths(self) -> bool:
        return self.pair_duration == 1

    @property
    def resembles_triplets(self) -> bool:
        """Whether the ratio is indistinguishable from 2:1."""
        tolerance = max(self.jitter, _TRIPLET_RATIO_TOLERANCE_TICKS / TICKS_PER_QUARTER)
        return abs(self.ratio - 2 / 3) * self.pair_duration < tolerance

    def _get_positions(self, times: Array) -> Array:
        """Return the position of each time (quarters) within its long-short pair, from 0 to 1."""
        return np.asarray((times - self.phase) / self.pair_duration % 1)

    def apply_swing(self, written_times: Array) -> Array:
        """Return straight times, in quarters, as they are played. Triplets do not move."""
        positions = self._get_positions(written_times)
        if self.moves_subdivisions:
            tolerance = _TRIPLET_TOLERANCE_TICKS / TICKS_PER_QUARTER / self.pair_duration
            is_moved = ~(abs(positions[..., None] - _THIRDS) < tolerance).any(-1)
        else:
            is_moved = abs(positions - 0.5) < _OFF_BEAT_TOLERANCE
        shifts = (_warp_positions(positions, self.ratio) - positions) * self.pair_duration
        return np.asarray(written_times + np.where(is_moved, shifts, 0.0))

    def classify_onsets(self, onsets: Array) -> tuple[Array, Array]:
        """Return each onset's point index, and its delay after that point as a fraction of a pair.

        `onsets` are one part's distinct onsets, sorted, because neighbours resolve ambiguities.

        Onsets are in quarters. A point is an expected position in the long-short pair, indexed as
        in `_build_points`.
        """
        points = _build_points(self.ratio)
        positions, position_indices = np.unique(
            self._get_positions(onsets).round(4), return_inverse=True
        )
        delays = _wrap_around_zero(positions[:, None] - points.played)
        densities = _compute_normal_density(delays, self.jitter / self.pair_duration)
        # Where every density is negligible, the second term selects the nearest point.
        point_indices = (densities * points.prior - 1e-9 * abs(delays)).argmax(1)[position_indices]

        if abs(self.ratio / 2 - 1 / 3) * self.pair_duration < 2 * self.jitter:
            _resolve_thirds_and_fourths(point_indices)
        # Beside a triplet's second note, an onset near two thirds is its third note.
        is_beside_third = np.convolve(point_indices == _ONE_THIRD, (1, 0, 1))[1:-1] > 0
        distances = abs(delays[position_indices, _TWO_THIRDS]) * self.pair_duration
        point_indices[is_beside_third & (distances < 2.5 * self.jitter)] = _TWO_THIRDS
        return point_indices, delays[position_indices, point_indices]

    def remove_swing(self, onsets: Array) -> Array:
        """Return one part's onsets, in quarters, moved to their written times. Jitter remains."""
        distinct_onsets, distinct_indices = np.unique(onsets, return_inverse=True)
        point_indices, _ = self.classify_onsets(distinct_onsets)
        points = _build_points(self.ratio)
        shifts = (points.written - points.played)[point_indices[distinct_indices]]
        return np.asarray(onsets + shifts * self.pair_duration)


def _resolve_thirds_and_fourths(point_indices: Array) -> None:
    """Decide, in place, between one third and a swung one fourth, which coincide at a 2:1 ratio.

    An onset is a fourth if the onset after next is at three fourths. The other ambiguous onsets
    are fourths too if that holds for the majority, and otherwise thirds.

    `point_indices` classifies each onset of one part, in time order, by its position in a
    long-short pair. Thirds and fourths are fractions of that pair.
    """
    is_ambiguous = (point_indices == _ONE_THIRD) | (point_indices == _SWUNG_ONE_FOURTH)
    is_fourth = is_ambiguous & (np.roll(point_indices, -2) == _SWUNG_THREE_FOURTHS)
    majority_are_fourths = 2 * is_fourth.sum() > is_ambiguous.sum()
    point_indices[is_ambiguous] = _SWUNG_ONE_FOURTH if majority_are_fourths else _ONE_THIRD
    point_indices[is_fourth] = _SWUNG_ONE_FOURTH


class _Hypothesis(NamedTuple):
    """A swing, and how it accounts for the onsets of all the parts."""

    swing: Swing
    point_indices: Array  # per onset
    point_counts: Array  # the number of onsets on each point
    unexplained_count: int  # of onsets that are on a rare point, or far from any


def _has_onsets_off_sixteenths(onsets: Array) -> bool:
    """Return whether enough onsets are off the straight sixteenths for swing to be possible."""
    tolerance_sixteenths = 4 * _SIXTEENTH_TOLERANCE_TICKS / TICKS_PER_QUARTER
    count = np.count_nonzero(abs(_wrap_around_zero(onsets * 4)) > tolerance_sixteenths)
    return bool(count >= max(_MIN_SWUNG_NOTE_COUNT, _MIN_SWUNG_NOTE_FRACTION * len(onsets)))


def _select_best_fit(pair_duration: float, evidence: Array) -> Swing | None:
    """Return the swing with the most `evidence` (ratios, jitters, phases).

    The result is None unless it is clearly better than both straight and dotted playing.

    `evidence` has log likelihood ratios in nats. `pair_duration` is the duration of a long and a
    short note together, in quarters.
    """
    ratio_index, jitter_index, phase_bin = np.unravel_index(evidence.argmax(), evidence.shape)
    ratio = float(_RATIOS[ratio_index])
    best_evidence = float(evidence.max())
    if not _MIN_RATIO < ratio < _MAX_RATIO:
        return None
    straight_or_dotted_evidence = evidence[[0, -1]].max()
    if best_evidence <= straight_or_dotted_evidence + _MIN_EVIDENCE_MARGIN:
        return None
    phase = float(phase_bin) / BINS_PER_QUARTER
    return Swing(pair_duration, ratio, phase, float(_JITTERS[jitter_index]), best_evidence)


def _refine_swing(swing: Swing, part_onsets: Sequence[Array]) -> _Hypothesis:
    """Classify the onsets, and from that correct the swing's ratio and `moves_subdivisions`.

    `part_onsets` has each part's distinct, sorted onsets, in quarters. The result also has each
    onset's point (its expected position in the pair), and the number that no common point explains.
    """
    part_point_indices, part_delays = zip(*map(swing.classify_onsets, part_onsets), strict=True)
    point_indices = np.concatenate(part_point_indices)
    delays = np.concatenate(part_delays)
    counts = np.bincount(point_indices, minlength=_COMMON_POINT_COUNT)

    mean_delay = delays[point_indices == _SWUNG_OFF_BEAT].sum() / max(counts[_SWUNG_OFF_BEAT], 1)
    refined = swing._replace(
        ratio=float(swing.ratio + mean_delay),
        moves_subdivisions=bool(counts[_STRAIGHT_FOURTHS].sum() <= counts[_SWUNG_FOURTHS].sum()),
    )
    is_far = abs(delays) * swing.pair_duration > _MAX_EXPLAINED_JITTERS * swing.jitter
    is_unexplained = (point_indices >= _EXPLAINED_POINT_COUNT) | is_far
    return _Hypothesis(refined, point_indices, counts, int(is_unexplained.sum()))


def _is_plausible(hypothesis: _Hypothesis, onsets: Array, known_phases: Array) -> bool:
    """Return whether a fit is really swing, and not rolled chords, runs or written triplets.

    `known_phases` are the times of known beats, modulo a quarter. The factors are heuristic.
    """
    swing = hypothesis.swing
    counts = hypothesis.point_counts
    swung_count = counts[_SWUNG_OFF_BEAT]
    # Some note of a rolled chord or a run fits any ratio, but its neighbours are then unexplained.
    if swung_count < _MIN_SWUNG_NOTE_COUNT + 1.5 * hypothesis.unexplained_count:
        return False
    if swing.evidence < _MIN_EVIDENCE_PER_ONSET * len(onsets):
        return False
    # A beat that the file does not declare must itself have notes.
    if swing.phase not in known_phases and 2 * counts[_ON_BEAT] < swung_count:
        return False
    if not swing.resembles_triplets:
        return True

    # Short-long triplets fit too, with the beat misplaced: their "short note" is on a known beat,
    # or is nearly always in the first half of the quarter.
    short_note_offsets = swing.phase + swing.ratio * swing.pair_duration - known_phases
    if (abs(_wrap_around_zero(short_note_offsets / swing.pair_duration)) < 0.03).any():
        return False
    swung_onsets = onsets[hypothesis.point_indices == _SWUNG_OFF_BEAT]
    if ((swung_onsets - swing.phase) % 1 > 0.5).mean() < 0.2:
        return False
    # Written triplets come with their middle notes, or with straight off-beats elsewhere.
    triplet_count = counts[_ONE_THIRD] + counts[_TWO_THIRDS] / 2
    return bool(swung_count >= 1.5 * triplet_count + 3 * counts[_STRAIGHT_OFF_BEAT])


def find_swing(part_onsets: Sequence[Array], known_beats: Sequence[float] = ()) -> Swing | None:
    """Return the swing that some parts share, or None if they are straight.

    `part_onsets` has each part's distinct, sorted onsets. `known_beats` are times that are known
    to be on a beat, as time 0 always is. Both are in quarters.
    """
    onsets = np.concatenate(part_onsets)
    if not _has_onsets_off_sixteenths(onsets):
        return None
    spectrum = np.fft.rfft(build_beat_histogram(convert_to_bins(onsets)))
    # (pair durations, ratios, jitters, phases), by circular cross-correlation.
    evidence = np.fft.irfft(spectrum * _get_template_spectra(), BINS_PER_QUARTER)
    known_phase_bins = np.unique(convert_to_bins(np.r_[0, known_beats]) % BINS_PER_QUARTER)
    evidence -= _UNKNOWN_PHASE_PENALTY
    evidence[..., known_phase_bins] += _UNKNOWN_PHASE_PENALTY

    hypotheses = []
    for pair_duration, pair_evidence in zip(PAIR_DURATIONS, evidence, strict=True):
        swing = _select_best_fit(pair_duration, pair_evidence)
        if swing:
            hypothesis = _refine_swing(swing, part_onsets)
            if _is_plausible(hypothesis, onsets, known_phase_bins / BINS_PER_QUARTER):
                hypotheses.append(hypothesis)
    if not hypotheses:
        return None
    return min(hypotheses, key=lambda fit: (fit.unexplained_count, -fit.swing.evidence)).swing
