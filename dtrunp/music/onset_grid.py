"""Fitting a grid of 48 ticks per quarter to played onsets, and snapping the onsets to it.

An onset is modelled as a grid point, plus a constant phase, plus Gaussian jitter. Points on simple
divisions of the beat are more probable. The phase and jitter are fitted to each piece, so an exact
score keeps its finest detail, while the same offsets in a loosely played file are rounded away.

A *point* is one of the 48 ticks of a beat (a quarter), and a *bin* is a tenth of a tick.
*Evidence* is a log likelihood ratio, in nats, against onsets that are uniformly distributed.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .time import TICKS_PER_QUARTER

BINS_PER_QUARTER = 10 * TICKS_PER_QUARTER
_BINS_PER_SIXTEENTH = BINS_PER_QUARTER // 4
JITTERS = (0.3, 0.6, 1.0, 1.5, 2.2, 3.0)  # the standard deviations that are tried, in ticks
_MIN_DENSITY = 1e-30

MIN_GRID_EVIDENCE_PER_ONSET = 0.08  # for any grid to fit
_SHIFTED_GRID_PENALTY = 9.0  # the further evidence that a grid with a free phase needs
_MIN_PHASE_EVIDENCE = 12.0  # by which a shifted grid must beat the file's own
_MIN_PHASE_EVIDENCE_PER_ONSET = 0.25  # and in addition, if the file's own grid is as tight
_MIN_EXACT_FRACTION = 0.9  # of the onsets, for a file to be exactly on its own grid

# Even an exact file has a few outliers, such as rolled chords. They get at least this jitter.
OUTLIER_JITTER_INDEX = 4
INITIAL_MIXTURE_WEIGHTS = (0.98, 0.02)  # regular onsets, outliers
_MIXTURE_PSEUDOCOUNT = 0.01
DIVISION_PRIOR_STRENGTH = 4  # in onsets
_EM_ITERATION_COUNT = 8
_EARLY_DOWNBEAT_BINS = BINS_PER_QUARTER // 24  # an onset this early still belongs to its beat

# The expected fraction of onsets on the points with each denominator: 1 is the beat itself, 2 the
# off-beat eighth, 4 the two remaining sixteenths, 3 the two triplet eighths, and so on.
_PRIOR_BY_DENOMINATOR = {
    1: 0.42,
    2: 0.25,
    4: 0.2,
    3: 0.06,
    6: 0.02,
    8: 0.03,
    12: 0.005,
    16: 0.01,
    24: 0.003,
    48: 0.002,
}
_POINTS = np.arange(TICKS_PER_QUARTER)
_POINT_DENOMINATORS = TICKS_PER_QUARTER // np.gcd(_POINTS, TICKS_PER_QUARTER)
# A *division* is the set of points with one denominator. They are indexed in the order above.
DIVISION_OF_POINT = np.array(
    [list(_PRIOR_BY_DENOMINATOR).index(denominator) for denominator in _POINT_DENOMINATORS]
)
_DIVISION_SIZES = np.bincount(DIVISION_OF_POINT)
DIVISION_PRIOR = np.array(list(_PRIOR_BY_DENOMINATOR.values()))

# All the onsets of one beat use one subgrid: binary, ternary, or every point. The costs are nats.
_SUBGRID_MASKS = np.array([_POINTS % 3 == 0, _POINTS % 4 == 0, _POINTS >= 0])
_SUBGRID_COSTS = np.array([0.0, 0.5, 3.0])
_TERNARY_SUBGRID = 1


class SnappedOnsets(NamedTuple):
    ticks: Array  # (onsets,) none is negative
    is_ternary: Array  # (onsets,) whether the onset's beat is divided in three
    phase_quarters: float  # the time in the file of tick 0


def convert_to_bins(quarters: Array) -> Array:
    """Return times in quarters as integer histogram bins, of which a quarter has 480."""
    return np.round(quarters * BINS_PER_QUARTER).astype(np.int64)


def build_beat_histogram(bins: Array) -> Array:
    """Return the number of onsets in each of a quarter's bins, for onset times in bins."""
    return np.bincount(bins % BINS_PER_QUARTER, minlength=BINS_PER_QUARTER)


def compute_point_weights(division_weights: Array) -> Array:
    """Return a weight per point, by spreading each division's weight evenly over its points.

    A point is one of a beat's 48 ticks, and a division is the set of points whose fractions of the
    beat have one denominator, such as the two triplet eighths.
    """
    return np.asarray((division_weights / _DIVISION_SIZES)[DIVISION_OF_POINT])


@cache
def get_jitter_densities() -> Array:
    """Return (jitters, bins, points): the density of playing a point in a bin, up to a constant.

    A point is one of a quarter's 48 written ticks, and a bin is one of its 480 played positions. A
    jitter is the standard deviation of the Gaussian timing error, from `JITTERS`.
    """
    bin_ticks = np.arange(BINS_PER_QUARTER)[:, None] * TICKS_PER_QUARTER / BINS_PER_QUARTER
    half_beat = TICKS_PER_QUARTER / 2
    circular_distances = (_POINTS - bin_ticks + half_beat) % TICKS_PER_QUARTER - half_beat
    jitters = np.array(JITTERS)[:, None, None]
    return np.asarray(np.exp(-0.5 * (circular_distances / jitters) ** 2) / jitters + _MIN_DENSITY)


@cache
def get_grid_spectra() -> Array:
    """Return (jitters, frequencies): the conjugate FFT of one onset's evidence in each bin.

    A bin is 1/480 of a quarter. Evidence is the log likelihood ratio of a grid with that timing
    jitter against uniformly distributed onsets.
    """
    density = (get_jitter_densities() * compute_point_weights(DIVISION_PRIOR)).sum(axis=2)
    return np.fft.rfft(np.log(density / density.mean(axis=1, keepdims=True))).conj()


def _compute_evidence(histogram: Array) -> Array:
    """Return (jitters, phases): the evidence for each grid, by circular cross-correlation.

    `histogram` counts the onsets in each of a quarter's 480 bins, and a phase is a shift in bins.
    Evidence is the log likelihood ratio, in nats, against uniformly distributed onsets.
    """
    return np.fft.irfft(np.fft.rfft(histogram) * get_grid_spectra(), BINS_PER_QUARTER)


def is_on_grid(onsets: Array) -> bool:
    """Return whether the file's quarters are beats, given one onset per chord, in quarters."""
    evidence = _compute_evidence(build_beat_histogram(convert_to_bins(onsets)))
    threshold = MIN_GRID_EVIDENCE_PER_ONSET * len(onsets)
    unshifted_grid_fits = evidence[:, 0].max() > threshold
    return bool(unshifted_grid_fits or evidence.max() > threshold + _SHIFTED_GRID_PENALTY)


def _fit_phase_and_jitter(bins: Array) -> tuple[int, int]:
    """Return the grid's phase (in bins, within half a beat of 0) and its index in `JITTERS`.

    The phase is 0 unless a shifted grid fits clearly better than the file's own.

    `bins` has the onset times, in 480ths of a quarter.
    """
    histogram = build_beat_histogram(bins)
    evidence = _compute_evidence(histogram)
    unshifted_jitter_index = int(evidence[:, 0].argmax())
    jitter_index, phase = map(int, np.unravel_index(evidence.argmax(), evidence.shape))
    gain = evidence[jitter_index, phase] - evidence[unshifted_jitter_index, 0]
    min_gain = _MIN_PHASE_EVIDENCE
    if unshifted_jitter_index <= jitter_index:
        min_gain += _MIN_PHASE_EVIDENCE_PER_ONSET * len(bins)

    # Music that is all off-beats fits a shifted grid best, but it still lies exactly on the file's
    # sixteenths or triplets, which are multiples of a twelfth of a quarter.
    exact_count = histogram[:: BINS_PER_QUARTER // 12].sum()
    is_exact = unshifted_jitter_index == 0 and exact_count > _MIN_EXACT_FRACTION * len(bins)
    if gain < min_gain or (is_exact and phase % _BINS_PER_SIXTEENTH == 0):
        return 0, unshifted_jitter_index
    half_beat = BINS_PER_QUARTER // 2
    return (phase + half_beat) % BINS_PER_QUARTER - half_beat, jitter_index


def _fit_point_likelihoods(beat_bins: Array, onset_counts: Array, jitter_index: int) -> Array:
    """Return (`beat_bins`, points): the joint likelihood of each occupied bin and each point.

    Expectation-maximisation learns which divisions the piece uses, and what fraction of its onsets
    are outliers. `onset_counts` is the number of onsets in each of `beat_bins`.

    `beat_bins` are played positions within the quarter, in 480ths, and a point is one of its 48
    ticks. A division is the set of points with one denominator. `jitter_index` indexes `JITTERS`.
    """
    component_jitter_indices = [jitter_index, max(jitter_index, OUTLIER_JITTER_INDEX)]
    densities = get_jitter_densities()[component_jitter_indices][:, beat_bins]
    division_weights = DIVISION_PRIOR
    mixture_weights = np.array(INITIAL_MIXTURE_WEIGHTS)
    for _ in range(_EM_ITERATION_COUNT):
        point_weights = compute_point_weights(division_weights)
        component_likelihoods = densities * mixture_weights[:, None, None] * point_weights
        likelihoods = component_likelihoods.sum(axis=0)
        # (components, points): the expected number of onsets.
        expected_counts = (onset_counts / likelihoods.sum(axis=1)) @ component_likelihoods
        division_counts = np.bincount(DIVISION_OF_POINT, expected_counts.sum(axis=0))
        division_weights = division_counts + DIVISION_PRIOR_STRENGTH * DIVISION_PRIOR
        mixture_weights = expected_counts.sum(axis=1) + _MIXTURE_PSEUDOCOUNT
    return np.asarray(likelihoods)


def _snap_bins(bins: Array, jitter_index: int) -> tuple[Array, Array]:
    """Return the most probable tick for each time in `bins`, and whether its beat is ternary.

    Each beat takes the subgrid with the least total cost, and each onset that subgrid's best point.

    `bins` are times in 480ths of a quarter, and `jitter_index` indexes `JITTERS`. A point is one of
    a beat's 48 ticks. A subgrid is the multiples of 3 ticks (binary), of 4 (ternary), or all.
    """
    beat_bins, beat_bin_indices = np.unique(bins % BINS_PER_QUARTER, return_inverse=True)
    likelihoods = _fit_point_likelihoods(beat_bins, np.bincount(beat_bin_indices), jitter_index)
    # (subgrids, beat bins, points)
    costs = np.where(_SUBGRID_MASKS[:, None, :], -np.log(likelihoods), np.inf)

    beats = (bins + _EARLY_DOWNBEAT_BINS) // BINS_PER_QUARTER
    _, beat_indices = np.unique(beats, return_inverse=True)
    beat_costs = np.array(
        [np.bincount(beat_indices, bin_costs[beat_bin_indices]) for bin_costs in costs.min(axis=2)]
    )
    subgrids = (beat_costs + _SUBGRID_COSTS[:, None]).argmin(axis=0)[beat_indices]
    points = costs.argmin(axis=2)[subgrids, beat_bin_indices]

    played_ticks = bins * TICKS_PER_QUARTER / BINS_PER_QUARTER
    nearest_beats = np.round((played_ticks - points) / TICKS_PER_QUARTER).astype(np.int64)
    return nearest_beats * TICKS_PER_QUARTER + points, subgrids == _TERNARY_SUBGRID


def snap_onsets(onsets: Array) -> SnappedOnsets:
    """Fit a grid to onsets (in quarters, without swing), and return their positions on it."""
    distinct_bins, distinct_indices = np.unique(convert_to_bins(onsets), return_inverse=True)
    bins = distinct_bins[distinct_indices]
    if (distinct_bins % _BINS_PER_SIXTEENTH).any():
        phase, jitter_index = _fit_phase_and_jitter(bins)
        distinct_ticks, distinct_is_ternary = _snap_bins(distinct_bins - phase, jitter_index)
        ticks = distinct_ticks[distinct_indices]
        is_ternary = distinct_is_ternary[distinct_indices]
    else:  # exactly on sixteenths, as most scores are
        phase = 0
        ticks = bins * TICKS_PER_QUARTER // BINS_PER_QUARTER
        is_ternary = np.zeros(len(bins), bool)
    if ticks.min() < 0:  # start the grid one beat earlier
        ticks = ticks + TICKS_PER_QUARTER
        phase -= BINS_PER_QUARTER
    return SnappedOnsets(ticks, is_ternary, phase / BINS_PER_QUARTER)
