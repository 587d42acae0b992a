"""Choosing the best of several sampled candidates for a bar or a beat.

A network that conditions on one atypical bar of its own keeps generating atypical bars, and a low
temperature only replaces that drift with repetition. So each candidate gets a heuristic cost: for
surprisal in rhythm, for pitch surprisal that is far from a target, and for a texture that differs
from the reference bars. The weights are set by hand.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.sampler import NO_EXCLUSION
from ..music.score import Score
from ..music.time import TICKS_PER_QUARTER
from .bar_features import BarFeatures, compute_bar_features
from .part_writing import PartWritingRules
from .request import GenerationRequest, get_bar_boundaries


class RerankWeights(NamedTuple):
    """The weight of each cost term. A comment says what the term penalises."""

    rhythm: float = 1.0  # surprisal of the non-pitch tokens, in nats per note
    pitch: float = 1.0  # distance of the pitch surprisal from its target, in nats per note
    density: float = 1.5  # note counts unlike the target rate, or unlike every reference bar
    silence: float = 1.0  # a part that stays silent although it usually plays
    register: float = 0.1  # a part's mean pitch outside its range in the reference bars
    dissonance: float = 0.7
    static_harmony: float = 3.0  # less harmonic change than in the reference
    copying: float = 1.0  # repeating any earlier bar more often than the reference does
    looping: float = 1.5  # repeating one of the last two bars
    missing_bass: float = 0.6  # no bass onset on the bar line, if the reference usually has one
    foreign_pitches: float = 3.0  # pitch classes that are rare in the reference
    high_bass: float = 0.06  # a lowest pitch above the reference's median
    repeated_pitches: float = 3.0
    part_writing: float = 0.0
    phrase_density: float = 0.3  # note counts unlike the reference bar at the same phrase position
    # Fractions of the baseline surprisal, which is that of music new to the model:
    rhythm_floor: float = 0.4  # a rhythm surprisal below this earns nothing more
    pitch_target: float = 0.6


class Surprisal(NamedTuple):
    """Mean surprisal in nats per note, split by the type of token."""

    rhythm: float  # every token that is not a pitch
    pitch: float


_CONTINUATION_WEIGHTS = RerankWeights()
_ACCOMPANIMENT_WEIGHTS = RerankWeights(
    rhythm=0.3,
    pitch=0.5,
    density=1.0,
    dissonance=0.7,
    part_writing=0.6,
    looping=1.0,
    rhythm_floor=0,
    pitch_target=0,
)
_FOREIGN_PITCH_CLASS_WEIGHT = 0.01  # a pitch class with a lower mean weight is foreign
_HASH_HISTORY_LENGTH = 64  # bars
_COPY_RATE_SMOOTHING = 0.3

_EXCLUSION_PERIOD = 3
_EXCLUSION_INDEX_CYCLE = (0, 0, 1, 1, 2, 2, 3, 3)


def get_argmax_exclusion_indices(candidate_count: int) -> Array:
    """Return, per candidate, the index of the first-pitch draw at which the argmax is masked.

    A first-pitch draw chooses the lowest pitch of a part at an onset. Masking diversifies the
    candidates when the distribution has low entropy. Every third candidate gets an index from 0
    to 3, and the others get `NO_EXCLUSION`.
    """
    indices = np.full(candidate_count, NO_EXCLUSION)
    masked_candidates = np.arange(_EXCLUSION_PERIOD - 1, candidate_count, _EXCLUSION_PERIOD)
    indices[masked_candidates] = np.resize(_EXCLUSION_INDEX_CYCLE, len(masked_candidates))
    return indices


class CandidateReranker:
    """Chooses the candidates of one take, bar after bar, and remembers what it has chosen.

    Attributes:
        total_cost: The sum of the chosen candidates' costs, by which takes are ranked.
    """

    def __init__(self, request: GenerationRequest, prompt_surprisal: Surprisal | None) -> None:
        """`prompt_surprisal` is the baseline; if it is None, the candidates' own mean is used."""
        is_accompaniment = request.beat_ticks > 0
        self._prompt_surprisal = prompt_surprisal
        self._weights = _ACCOMPANIMENT_WEIGHTS if is_accompaniment else _CONTINUATION_WEIGHTS
        self._part_writing = PartWritingRules(request) if is_accompaniment else None
        self._is_generated = request.is_generated(np.arange(len(request.parts)))
        self._notes_per_quarter = np.array([part.notes_per_quarter for part in request.parts])

        self.total_cost = 0.0
        self._chosen_count = 0
        self._silent_bar_counts = np.zeros(len(request.parts))  # consecutive, per part
        self._recent_hashes: list[float] = []
        self._copy_rate = 0.0  # moving average of whether a chosen bar repeated an earlier one
        self._harmonic_change_deficit = 0.0  # how far the take lags behind the reference's pace
        self._reference: BarFeatures | None = None
        if request.reference:
            self._measure_reference(request.reference, request.start)

    def _measure_reference(self, notes: Score, start: int) -> None:
        """Store the features of the non-empty bars of `notes`, which the take should resemble.

        Also store their harmonic pace (the mean cosine distance between consecutive pitch-class
        profiles), their loop rate (the fraction that repeat one of the previous two bars) and their
        copy rate (the fraction that repeat any earlier bar). The bars before tick `start` become
        the take's history.
        """
        boundaries = get_bar_boundaries(notes)
        bar_indices = boundaries.searchsorted(notes.onset, "right") - 1
        all_bars = compute_bar_features(
            notes.shift_onsets(-boundaries[bar_indices]),
            bar_indices,
            bar_count=len(boundaries) - 1,
            bar_ticks=int(np.diff(boundaries).max()),
        )
        has_notes = all_bars.note_counts.sum(1) > 0
        self._reference = all_bars.select_bars(has_notes)
        hashes = self._reference.note_hash
        profiles = self._reference.pitch_class_profiles

        is_before_start = boundaries[:-1][has_notes] < start
        self._recent_hashes = hashes[is_before_start].tolist()
        # A take that opens the piece has no previous bar, and so no harmony to move away from.
        previous_profiles = profiles[is_before_start]
        self._previous_profile = previous_profiles[-1] if len(previous_profiles) else np.zeros(12)

        cosine_distances = 1 - (profiles[1:] * profiles[:-1]).sum(1)
        self._harmonic_pace = float(cosine_distances.sum() / max(len(profiles) - 1, 1))
        self._reference_loop_rate = np.mean(
            [value in hashes[max(index - 2, 0) : index] for index, value in enumerate(hashes)]
        )
        self._reference_copy_rate = 1 - len(set(hashes.tolist())) / len(hashes)

    def choose_candidate(
        self,
        candidates: BarFeatures,
        rhythm_nats: Array,
        pitch_nats: Array,
        duration_ticks: int,
        bar_fraction: float,
        cost_noise: Array,
    ) -> int:
        """Return the index of the candidate with the lowest cost, and record it as chosen.

        `rhythm_nats` and `pitch_nats` are each candidate's total surprisal. The candidates last
        `duration_ticks`, which is `bar_fraction` of a whole bar (or beat). `cost_noise` is added
        to the costs for this choice, but not to `total_cost`.
        """
        weights = self._weights
        costs = self._compute_surprisal_costs(candidates, rhythm_nats, pitch_nats, duration_ticks)

        has_target_rate = self._is_generated & (self._notes_per_quarter > 0)
        if has_target_rate.any():
            target_count = self._count_expected_notes(has_target_rate, duration_ticks)
            note_counts = candidates.note_counts[:, has_target_rate].sum(1)
            costs += weights.density / 2 * abs(np.log((note_counts + 1) / (target_count + 1)))

        if self._reference:
            costs += self._compute_texture_costs(candidates, self._reference, bar_fraction)
        elif self._recent_hashes:
            costs += weights.looping * (candidates.note_hash == self._recent_hashes[-1])
        if self._part_writing:
            costs += (
                weights.part_writing * self._part_writing.compute_costs(candidates)
                + weights.dissonance * candidates.dissonance
            )

        best_index = int((costs + cost_noise).argmin())
        self._record_choice(candidates.select_bars(best_index))
        self.total_cost += costs[best_index]
        return best_index

    def _count_expected_notes(self, part_mask: Array, duration_ticks: int) -> float:
        """Return how many notes the masked parts play in `duration_ticks` at their target rates."""
        return float(self._notes_per_quarter[part_mask].sum() * duration_ticks / TICKS_PER_QUARTER)

    def _compute_surprisal_costs(
        self, candidates: BarFeatures, rhythm_nats: Array, pitch_nats: Array, duration_ticks: int
    ) -> Array:
        """Return each candidate's cost for its surprisal per note, in rhythm and in pitch.

        `rhythm_nats` and `pitch_nats` are each candidate's totals over its `duration_ticks`. Rhythm
        costs its surprisal, down to a floor; pitch costs its distance from a target. Both the floor
        and the target are fractions of the prompt's surprisal, or else of the candidates' mean.
        """
        weights = self._weights
        note_counts = np.maximum(candidates.note_counts[:, self._is_generated].sum(1), 1)
        baseline = self._prompt_surprisal or Surprisal(
            rhythm=rhythm_nats.sum() / note_counts.sum(), pitch=pitch_nats.sum() / note_counts.sum()
        )
        if self._part_writing:
            # Dividing by the actual count would reward padding a beat with predictable notes.
            expected_count = self._count_expected_notes(self._is_generated, duration_ticks)
            note_counts = np.full(len(note_counts), expected_count)

        rhythm_floor = baseline.rhythm * weights.rhythm_floor
        pitch_target = baseline.pitch * weights.pitch_target
        rhythm_costs = weights.rhythm * np.maximum(rhythm_nats / note_counts, rhythm_floor)
        pitch_costs = weights.pitch * abs(pitch_nats / note_counts - pitch_target)
        return np.asarray(rhythm_costs + pitch_costs)

    def _compute_texture_costs(
        self, candidates: BarFeatures, reference: BarFeatures, bar_fraction: float
    ) -> Array:
        """Return each candidate's cost for differing from the `reference` bars.

        The candidates fill `bar_fraction` of a bar. `RerankWeights` describes each term.
        """
        weights = self._weights
        counts = candidates.note_counts
        is_playing = reference.note_counts > 0  # (reference bars, parts)
        part_weights = self._is_generated * np.sqrt(reference.note_counts.sum(0))
        part_weights = part_weights / max(part_weights.sum(), 1)

        # Note density, against the nearest reference bar and the one at the same phrase position.
        count_ratios = (counts[:, None] + 1) / (bar_fraction * reference.note_counts + 1)
        density_distances = abs(np.log(count_ratios)) @ part_weights  # (candidates, reference bars)
        phrase_position = self._chosen_count % len(is_playing)
        costs = (
            weights.density * density_distances.min(1)
            + weights.phrase_density * density_distances[:, phrase_position]
        )

        # Semitones by which a part's mean pitch is outside the range of its reference means.
        register_low = np.where(is_playing, reference.mean_pitches, 128).min(0)
        register_high = reference.mean_pitches.max(0)
        register_excess = np.maximum(
            register_low - candidates.mean_pitches, candidates.mean_pitches - register_high
        )
        costs += weights.register * (register_excess.clip(0, 24) * (counts > 0)) @ part_weights

        # A silent part costs more the longer it has rested and the more often it usually plays.
        absence_costs = (self._silent_bar_counts + 1) * is_playing.mean(0) ** 2 * self._is_generated
        active_part_count = max(is_playing.any(0).sum(), 1)
        costs += weights.silence * (counts == 0) @ absence_costs / active_part_count**0.5

        extra_dissonance = candidates.dissonance - reference.dissonance.mean() / 2
        costs += weights.dissonance * extra_dissonance.clip(0)

        bass_excess = candidates.lowest_pitch - np.median(reference.lowest_pitch) - 2
        costs += weights.high_bass * bass_excess.clip(0, 12)

        usual_repetition = reference.repeated_pitch_fraction.mean()
        extra_repetition = candidates.repeated_pitch_fraction - usual_repetition
        costs += weights.repeated_pitches * extra_repetition.clip(0)

        profiles = candidates.pitch_class_profiles
        is_foreign = reference.pitch_class_profiles.mean(0) < _FOREIGN_PITCH_CLASS_WEIGHT
        costs += weights.foreign_pitches * profiles @ is_foreign / np.maximum(profiles.sum(1), 1)

        # Less change from the previous bar (cosine distance) than the reference's pace requires.
        harmonic_change = 1 - profiles @ self._previous_profile
        shortfall = self._harmonic_pace + self._harmonic_change_deficit - harmonic_change
        costs += weights.static_harmony * shortfall.clip(0) / (1 + 3 * self._harmonic_pace)

        if bar_fraction == 1:
            bass_regularity = (2 * reference.has_downbeat_bass.mean() - 1).clip(0)
            costs += weights.missing_bass * ~candidates.has_downbeat_bass * bass_regularity

        # A copy repeats any recent bar; a loop repeats one of the last two.
        is_copy = np.isin(candidates.note_hash, self._recent_hashes)
        costs += weights.copying * is_copy * max(self._copy_rate - self._reference_copy_rate, 0)

        is_loop = np.isin(candidates.note_hash, self._recent_hashes[-2:])
        costs += weights.looping * is_loop * (1 - self._reference_loop_rate)
        return np.asarray(costs)

    def _record_choice(self, bar: BarFeatures) -> None:
        """Update the take's history with the chosen `bar`, whose fields have no bar axis.

        This covers each part's count of consecutive silent bars, the recent note hashes, the moving
        average of repeated bars, and the deficit: how far the take's harmonic change (cosine
        distance between pitch-class profiles) lags behind the reference's pace.
        """
        self._chosen_count += 1
        self._silent_bar_counts = np.where(bar.note_counts == 0, self._silent_bar_counts + 1, 0.0)
        is_copy = bar.note_hash in self._recent_hashes
        self._copy_rate += _COPY_RATE_SMOOTHING * (float(is_copy) - self._copy_rate)
        self._recent_hashes = [*self._recent_hashes, float(bar.note_hash)][-_HASH_HISTORY_LENGTH:]

        if self._reference and bar.note_counts.any():
            pace = self._harmonic_pace
            similarity = float(bar.pitch_class_profiles @ self._previous_profile)
            deficit = self._harmonic_change_deficit + (pace - 1 + similarity) / 2
            self._harmonic_change_deficit = min(max(deficit, -0.5 * pace), pace)
            self._previous_profile = bar.pitch_class_profiles
