"""Fitting the grid of `onset_grid.py` to one onset at a time, without looking ahead.

A *hypothesis* is a template (a jitter, and a swing or none) together with a phase. The tracker
accumulates the evidence for every hypothesis, and snaps each onset with the best one so far.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .onset_grid import (
    BINS_PER_QUARTER,
    DIVISION_OF_POINT,
    DIVISION_PRIOR,
    DIVISION_PRIOR_STRENGTH,
    INITIAL_MIXTURE_WEIGHTS,
    JITTERS,
    MIN_GRID_EVIDENCE_PER_ONSET,
    OUTLIER_JITTER_INDEX,
    compute_point_weights,
    get_grid_spectra,
    get_jitter_densities,
)
from .swing import PAIR_DURATIONS, Swing, compute_swing_log_densities
from .time import TICKS_PER_QUARTER

_BINS_PER_TICK = BINS_PER_QUARTER // TICKS_PER_QUARTER
_PHASE_BINS = np.arange(-BINS_PER_QUARTER // 2, BINS_PER_QUARTER // 2, _BINS_PER_TICK // 2)
_ZERO_PHASE_INDEX = len(_PHASE_BINS) // 2
_MAX_LATENCY_BINS = 4 * _BINS_PER_TICK  # a phase this small is still the file's own beat
_SWING_RATIOS = np.arange(54, 71, 2) / 100
_SWING_JITTER_INDICES = (1, 3, 4)  # into `JITTERS`

# In nats.
_SHIFTED_GRID_COST = 4.0
_SWING_COST = 4.0
_MIN_PHASE_CHANGE_EVIDENCE = 2.0  # by which another phase must beat the current one
_MIN_BEAT_CHANGE_EVIDENCE = 12.0  # and if that is the file's own beat
_MIN_ONSET_EVIDENCE = -4.0  # limits the influence of an outlier, such as a grace note
EVIDENCE_DECAY = 0.99  # per onset, so that the fit can follow a change

_MIN_EXACT_FRACTION = 0.8  # of recent onsets, for the file's own grid to be kept
_UNSWUNG_WEIGHT = 0.05  # of playing a point straight in a swung piece
_SUBGRID_CHANGE_WEIGHT = 0.05  # of mixing binary and ternary points within a beat

_POINTS = np.arange(TICKS_PER_QUARTER)
_IS_BINARY_POINT = _POINTS % 3 == 0
_IS_TERNARY_POINT = (_POINTS % 4 == 0) & (~_IS_BINARY_POINT | (_POINTS == 0))


class _Template(NamedTuple):
    jitter_index: int
    swing: Swing | None


class GridEstimate(NamedTuple):
    """Where the grid tracker puts one onset.

    Attributes:
        tick: The grid point, counted from the grid's origin. It may be negative.
        phase_quarters: The time of that origin in the file.
        swing: The swing that was removed, if any.
    """

    tick: int
    phase_quarters: float
    swing: Swing | None


@cache
def _get_templates() -> tuple[list[_Template], Array]:
    """Return the templates, and (bins, templates): the evidence of an onset in each bin.

    A template is a timing jitter with a swing or none, and a bin is 1/480 of a quarter. Evidence is
    the log likelihood ratio, in nats, against uniformly distributed onsets.
    """
    templates = [_Template(index, None) for index in range(len(JITTERS))]
    evidence = [np.fft.irfft(get_grid_spectra().conj(), BINS_PER_QUARTER)]
    jitters = np.take(JITTERS, _SWING_JITTER_INDICES) / TICKS_PER_QUARTER
    for pair_duration in PAIR_DURATIONS:
        for ratio in _SWING_RATIOS.tolist():
            evidence.append(compute_swing_log_densities(pair_duration, ratio, jitters))
            templates += [
                _Template(index, Swing(pair_duration, ratio, phase=0, jitter=jitter, evidence=0))
                for index, jitter in zip(_SWING_JITTER_INDICES, jitters.tolist(), strict=True)
            ]
    limited_evidence = np.maximum(np.concatenate(evidence), _MIN_ONSET_EVIDENCE)
    return templates, np.ascontiguousarray(limited_evidence.T, np.float32)


@cache
def _get_point_densities(template: _Template) -> Array:
    """Return (bins, points): the density of playing each point in each bin, up to a constant.

    A point is one of a quarter's 48 written ticks, and a bin is one of its 480 played positions.
    """
    jitter_indices = [template.jitter_index, max(template.jitter_index, OUTLIER_JITTER_INDEX)]
    densities = np.tensordot(INITIAL_MIXTURE_WEIGHTS, get_jitter_densities()[jitter_indices], 1)
    if template.swing is None:
        return densities
    written = _POINTS / TICKS_PER_QUARTER
    delay_bins = np.round((template.swing.apply_swing(written) - written) * BINS_PER_QUARTER)
    undelayed_bins = np.arange(BINS_PER_QUARTER)[:, None] - delay_bins.astype(np.int64)
    return np.asarray(densities[undelayed_bins, _POINTS] + _UNSWUNG_WEIGHT * densities)


class GridTracker:
    """The grid that best fits the onsets so far. Times are in the file's quarters.

    Attributes:
        evidence: The evidence for that grid, in nats, after the cost of its phase and swing.
    """

    def __init__(self) -> None:
        self.evidence = 0.0
        self._templates, self._evidence_by_bin = _get_templates()
        is_swung = np.array([template.swing is not None for template in self._templates])
        costs = _SHIFTED_GRID_COST * (_PHASE_BINS[:, None] != 0) + _SWING_COST * is_swung
        self._scores = -costs.astype(np.float32)  # (phases, templates): evidence minus cost
        self._decay_compensation = (1 - EVIDENCE_DECAY) * self._scores  # costs do not decay
        self._phase_index = _ZERO_PHASE_INDEX
        self._template = self._templates[0]
        self._onset_count = 0.0  # decayed, like the evidence
        self._exact_count = 0.0
        self._division_counts = DIVISION_PRIOR_STRENGTH * DIVISION_PRIOR
        self._previous_tick = 0

    @property
    def excess_evidence(self) -> float:
        """The evidence beyond the minimum for any grid to fit; negative if none does."""
        return self.evidence - MIN_GRID_EVIDENCE_PER_ONSET * self._onset_count

    def update_fit(self, onset: float, is_exact: bool) -> None:
        """Refit the grid, given a new chord's onset and whether it is on the file's own grid.

        `onset` is in quarters. Each (phase, template) score decays and gains this onset's log
        likelihood ratio; a template is a timing jitter with a swing or none. The best pair is
        selected, except that a phase change needs a minimum gain, and mostly exact onsets select
        the file's own grid.
        """
        relative_bins = (round(onset * BINS_PER_QUARTER) - _PHASE_BINS) % BINS_PER_QUARTER
        self._scores *= EVIDENCE_DECAY
        self._scores += self._decay_compensation
        self._scores += self._evidence_by_bin[relative_bins]
        self._onset_count = EVIDENCE_DECAY * self._onset_count + 1
        self._exact_count = EVIDENCE_DECAY * self._exact_count + is_exact

        phase_index, template_index = divmod(int(self._scores.argmax()), len(self._templates))
        self.evidence = float(self._scores[phase_index, template_index])
        if self._exact_count > _MIN_EXACT_FRACTION * self._onset_count:
            self._phase_index = _ZERO_PHASE_INDEX
            self._template = self._templates[0]
            return
        if phase_index != self._phase_index:
            current_scores = self._scores[self._phase_index]
            gain = self.evidence - current_scores.max()
            if gain > self._get_min_phase_gain(phase_index, current_scores.max() > 0):
                self._phase_index = phase_index
            else:
                template_index = int(current_scores.argmax())
        self._template = self._templates[template_index]

    def _get_min_phase_gain(self, new_phase_index: int, current_grid_fits: bool) -> float:
        """Return the evidence by which a new phase must beat the current one.

        Syncopated music fits a grid on its off-beats best, so the file's own beat is kept for
        longer if it fits too.
        """
        current_bins, new_bins = abs(_PHASE_BINS[[self._phase_index, new_phase_index]])
        leaves_file_beat = current_bins <= _MAX_LATENCY_BINS < new_bins
        if leaves_file_beat and current_grid_fits:
            return _MIN_BEAT_CHANGE_EVIDENCE
        return _MIN_PHASE_CHANGE_EVIDENCE

    def snap_onset(self, onset: float) -> GridEstimate:
        """Return the most probable grid point for `onset`, and learn which divisions are in use.

        `onset` is in quarters. A point is one of a beat's 48 ticks, and a division is the set of
        points with one denominator, such as the triplet eighths. Updates `_division_counts` and
        `_previous_tick`.
        """
        phase_bins = int(_PHASE_BINS[self._phase_index])
        bins = round(onset * BINS_PER_QUARTER) - phase_bins
        likelihoods = _get_point_densities(self._template)[bins % BINS_PER_QUARTER]
        likelihoods = likelihoods * compute_point_weights(self._division_counts)
        is_in_same_beat = bins // BINS_PER_QUARTER == self._previous_tick // TICKS_PER_QUARTER
        if is_in_same_beat and self._previous_tick % TICKS_PER_QUARTER:
            likelihoods *= _get_subgrid_weights(self._previous_tick % TICKS_PER_QUARTER)
        posterior = likelihoods / likelihoods.sum()
        self._division_counts = self._division_counts + np.bincount(DIVISION_OF_POINT, posterior)

        point = int(posterior.argmax())
        beat = round((bins / _BINS_PER_TICK - point) / TICKS_PER_QUARTER)
        self._previous_tick = beat * TICKS_PER_QUARTER + point
        phase = phase_bins / BINS_PER_QUARTER
        return GridEstimate(self._previous_tick, phase, self._template.swing)


@cache
def _get_subgrid_weights(previous_point: int) -> Array:
    """Return a factor per point, which favours the subgrid of an earlier point in the beat.

    A point is one of a beat's 48 ticks. The subgrids are binary (multiples of 3 ticks) and ternary
    (multiples of 4). If `previous_point` is on neither, every factor is 1.
    """
    for is_on_subgrid in _IS_BINARY_POINT, _IS_TERNARY_POINT:
        if is_on_subgrid[previous_point]:
            return np.where(is_on_subgrid, 1, _SUBGRID_CHANGE_WEIGHT)
    return np.ones(TICKS_PER_QUARTER)
