"""Finding the melody of a piece.

The melody is the part that follows the lyrics; else a part named like a melody; else the most
melodic single line that does not run below another; else the top voice of all parts together.
"""

import re
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .key import Key, estimate_key
from .piece import Piece, TrackInfo, group_rows_by_part
from .quantise import align_to_grid, quantise_piece
from .score import MIDI_PITCH_COUNT, GridAlignment, Score
from .time import TICKS_PER_QUARTER

_MELODY_NAME_PATTERN = re.compile(
    r"melod|vocal|voice(?!\s*\d)|\bvox\b|\blead\b|\btune\b|sopran|\bsing|canto|\bchant|gesang"
    r"|メロディ|ボーカル|旋律|멜로디",
    re.IGNORECASE,
)
_ACCOMPANIMENT_NAME_PATTERN = re.compile(
    r"\bbass\b|back|harmon(y|ie)|chord|accomp|counter|\bsub|choir|chorus|guitar|\bpad\b",
    re.IGNORECASE,
)
_LEFT_HAND_NAME_PATTERN = re.compile(
    r"\bleft\b|\bl\.?h\b|\blink[es]\b|gauche|sinistra|左手", re.IGNORECASE
)

_CHORD_TOLERANCE_QUARTERS = 1 / 12  # onsets this close are simultaneous
_NOMINAL_BAR_QUARTERS = 4  # for measuring how much of the piece a part plays in
_MAX_STEP_SEMITONES = 2
_MAX_SMALL_INTERVAL_SEMITONES = 4

# Requirements for a part to be selected by its contour.
_MIN_MELODY_PITCH = 50  # a line with a lower median pitch is a bass line
_MIN_MONOPHONIC_FRACTION = 0.7
_MIN_ACTIVE_BAR_FRACTION = 0.2
_MAX_CANDIDATE_COUNT = 32

# Requirements for a part to follow the lyrics.
_MIN_SYLLABLE_COUNT = 8
_MIN_SUNG_MONOPHONIC_FRACTION = 0.5
_MIN_SUNG_PITCH = 46  # median
_MIN_LYRIC_AGREEMENT = 0.5
_SYLLABLE_TOLERANCE_QUARTERS = 0.15

# Requirements for one line to cover another, which is then a lower voice.
_MIN_DISTINCT_PITCH_COUNT = 5  # a repeated figure has fewer
_MIN_STEP_FRACTION = 0.12
_MAX_PAD_MONOPHONIC_FRACTION = 0.1
_MAX_REST_QUARTERS = 1  # a line is still active during a shorter rest
_MIN_COVERED_FRACTION = 0.85
_MIN_COVERED_FRACTION_FOR_LOWEST_PART = 0.5
_DESCANT_RATING_GAP = 0.5  # a higher line that is rated this much lower is only a descant

# Additions to a part's rating. The contour's own rating is at most about 5.
_LYRICS_BONUS = 10
_MELODY_NAME_BONUS = 5
_ACCOMPANIMENT_NAME_PENALTY = 0.5

_MIN_INNER_VOICE_INTERVAL = 5  # semitones below a held note of the top voice


@dataclass(frozen=True)
class Melody:
    """A piece's melody.

    Attributes:
        score: The melody's notes, one per onset.
        source: Which part was selected and why, for display.
        key: The estimated key of the whole piece.
        alignment: The grid alignment of the selected part, or of the piece if none was selected.
        onset_seconds: The time at which each note of `score` is played.
    """

    score: Score
    source: str
    key: Key
    alignment: GridAlignment
    onset_seconds: Array


class _SelectionReason(Enum):
    """Why a part qualifies as the melody. The values are shown in `Melody.source`."""

    LYRICS = "it follows the lyrics"
    NAME = "by its name"
    CONTOUR = "the most tuneful single line"


class _TopLine(NamedTuple):
    """A part reduced to its highest pitch at each onset. Times are in quarters."""

    onsets: Array
    pitches: Array
    ends: Array  # when the last of each onset's notes is released
    monophonic_fraction: float  # of the onsets; doubling in octaves counts as monophonic

    @classmethod
    def from_notes(cls, notes: Array) -> "_TopLine":
        """Build the top line of one part's sorted `NOTE_DTYPE` notes."""
        gaps = np.diff(notes["onset"], prepend=-1)
        chord_starts = np.flatnonzero(gaps > _CHORD_TOLERANCE_QUARTERS)
        onsets = notes["onset"][chord_starts]
        pitches = np.maximum.reduceat(notes["pitch"], chord_starts)
        ends = np.maximum.reduceat(notes["onset"] + notes["length"], chord_starts)
        pitch_classes = notes["pitch"] % 12
        highest_classes = np.maximum.reduceat(pitch_classes, chord_starts)
        is_monophonic = highest_classes == np.minimum.reduceat(pitch_classes, chord_starts)
        # A legato note may overlap the next onset, but not the one after that.
        is_monophonic[2:] &= ends[:-2] < onsets[2:] + _CHORD_TOLERANCE_QUARTERS
        return cls(onsets, pitches, ends, float(is_monophonic.mean()))

    @property
    def interval_sizes(self) -> Array:
        """Semitones between successive pitches. A single note counts as one leap of an octave."""
        return np.asarray(abs(np.diff(self.pitches))) if len(self.pitches) > 1 else np.array([12])

    @property
    def step_fraction(self) -> float:
        """The fraction of intervals that are a semitone or a whole tone."""
        sizes = self.interval_sizes
        return float(((sizes > 0) & (sizes <= _MAX_STEP_SEMITONES)).mean())

    @property
    def distinct_pitch_count(self) -> int:
        return len(np.unique(self.pitches))

    def is_melody_above(self, other: "_TopLine", min_covered_fraction: float) -> bool:
        """Return whether this line is above `other` at over `min_covered_fraction` of its onsets.

        Repeated figures, arpeggios and pads (slow block chords) are never a melody above another.
        """
        if self.distinct_pitch_count < _MIN_DISTINCT_PITCH_COUNT:
            return False
        if self.step_fraction < min(other.step_fraction, _MIN_STEP_FRACTION):
            return False
        is_much_slower = 3 * len(self.onsets) < len(other.onsets)
        if is_much_slower and self.monophonic_fraction < _MAX_PAD_MONOPHONIC_FRACTION:
            return False
        latest = np.searchsorted(self.onsets, other.onsets + _CHORD_TOLERANCE_QUARTERS) - 1
        is_active = (latest >= 0) & (self.ends[latest] + _MAX_REST_QUARTERS > other.onsets)
        is_above = is_active & (self.pitches[latest] > other.pitches)
        return bool(is_above.mean() > min_covered_fraction)


class _Candidate(NamedTuple):
    part: TrackInfo
    line: _TopLine
    rating: float  # higher is more like a melody
    reason: _SelectionReason | None  # None if the part cannot be the melody


def _count_active_bars(onsets: Array) -> int:
    return len(np.unique(onsets // _NOMINAL_BAR_QUARTERS))


def _compute_matched_fraction(times: Array, sorted_targets: Array) -> float:
    """Return the fraction of `times` within `_SYLLABLE_TOLERANCE_QUARTERS` of some target."""
    indices = np.searchsorted(sorted_targets, times - _SYLLABLE_TOLERANCE_QUARTERS)
    next_targets = np.r_[sorted_targets, np.inf][indices]
    return float((next_targets <= times + _SYLLABLE_TOLERANCE_QUARTERS).mean())


def _compute_lyric_agreement(syllable_onsets: Array, line: _TopLine, median_pitch: float) -> float:
    """Return how well a line's onsets coincide with the syllables, from 0 to 1.

    It is 0 for chords and bass lines: text on those is a chord chart, whatever it says.
    """
    if (
        len(syllable_onsets) < _MIN_SYLLABLE_COUNT
        or line.monophonic_fraction < _MIN_SUNG_MONOPHONIC_FRACTION
        or median_pitch < _MIN_SUNG_PITCH
    ):
        return 0.0
    syllable_fraction = _compute_matched_fraction(syllable_onsets, line.onsets)
    note_fraction = _compute_matched_fraction(line.onsets, syllable_onsets)
    return float(syllable_fraction * note_fraction**0.5)  # one syllable may span several notes


def _rate_contour(line: _TopLine, active_bar_fraction: float, median_pitch: float) -> float:
    """Return a heuristic rating of how melodic a line is. The numbers here are its weights."""
    small_interval_fraction = (line.interval_sizes <= _MAX_SMALL_INTERVAL_SEMITONES).mean()
    stepwise_bonus = 0.5 if line.step_fraction > 0.2 else 0.0
    activity_bonus = 2 * min(active_bar_fraction, 0.6)
    bass_penalty = 1.5 if median_pitch < _MIN_MELODY_PITCH else 0.0
    monotony_penalty = 1.0 if line.distinct_pitch_count < 4 else 0.0
    register_bonus = 0.004 * min(median_pitch, 72)  # small: it only breaks near ties

    rating = 2 * line.monophonic_fraction + small_interval_fraction + stepwise_bonus
    rating += activity_bonus - bass_penalty - monotony_penalty
    return float(rating + register_bonus)


def _rate_part(
    part: TrackInfo, line: _TopLine, syllable_onsets: Array, bar_count: int
) -> _Candidate:
    """Rate a part by its lyrics, name and contour. `bar_count` is the piece's active bars."""
    active_bar_fraction = _count_active_bars(line.onsets) / bar_count
    median_pitch = float(np.median(line.pitches))
    rating = _rate_contour(line, active_bar_fraction, median_pitch)

    agreement = _compute_lyric_agreement(syllable_onsets, line, median_pitch)
    if agreement > _MIN_LYRIC_AGREEMENT:
        rating = rating + _LYRICS_BONUS + _LYRICS_BONUS * agreement
        return _Candidate(part, line, rating, _SelectionReason.LYRICS)
    has_accompaniment_name = _ACCOMPANIMENT_NAME_PATTERN.search(part.name)
    if _MELODY_NAME_PATTERN.search(part.name) and not has_accompaniment_name:
        return _Candidate(part, line, rating + _MELODY_NAME_BONUS, _SelectionReason.NAME)
    if (
        line.monophonic_fraction < _MIN_MONOPHONIC_FRACTION
        or median_pitch < _MIN_MELODY_PITCH
        or active_bar_fraction < _MIN_ACTIVE_BAR_FRACTION
        or _LEFT_HAND_NAME_PATTERN.search(part.name)
    ):
        return _Candidate(part, line, rating, reason=None)
    if has_accompaniment_name:
        rating -= _ACCOMPANIMENT_NAME_PENALTY
    return _Candidate(part, line, rating, _SelectionReason.CONTOUR)


def _is_lower_voice(candidate: _Candidate, candidates: list[_Candidate], is_lowest: bool) -> bool:
    """Return whether another part plays a melody above `candidate`.

    A single line with a much lower rating is only a descant, and does not count, unless
    `candidate` is the piece's lowest part.
    """
    min_fraction = _MIN_COVERED_FRACTION_FOR_LOWEST_PART if is_lowest else _MIN_COVERED_FRACTION
    max_descant_rating = candidate.rating - _DESCANT_RATING_GAP
    for other in candidates:
        is_descant = not is_lowest and other.reason and other.rating <= max_descant_rating
        if not is_descant and other.line.is_melody_above(candidate.line, min_fraction):
            return True
    return False


def select_melody_part(piece: Piece) -> tuple[TrackInfo, str] | None:
    """Return the part that is the melody and the reason as text, or None if no part qualifies."""
    bar_count = _count_active_bars(piece.notes["onset"])
    part_rows = group_rows_by_part(piece.notes)
    candidates = [
        _rate_part(part, _TopLine.from_notes(piece.notes[rows]), piece.lyrics, bar_count)
        for part, rows in zip(piece.parts(), part_rows, strict=True)
    ]
    lower_quartiles = [np.percentile(piece.notes["pitch"][rows], 25) for rows in part_rows]
    lowest = candidates[int(np.argmin(lower_quartiles))]
    ranked = sorted(candidates, key=lambda candidate: -candidate.rating)
    for candidate in ranked[:_MAX_CANDIDATE_COUNT]:
        if candidate.reason is None:
            continue
        has_only_contour = candidate.reason is _SelectionReason.CONTOUR
        if has_only_contour and _is_lower_voice(candidate, candidates, candidate is lowest):
            continue
        return candidate.part, candidate.reason.value
    return None


def select_highest_notes(score: Score) -> Score:
    """Return the last note of each onset, which in a score of one part is the highest."""
    is_last_of_onset = np.diff(score.onset, append=score.onset[-1] + 1) > 0
    return score.select_notes(is_last_of_onset)


def extract_top_voice(score: Score) -> Score:
    """Return the highest note of each onset, except those of an inner voice.

    A note is in an inner voice if the top voice's previous note is at least a fourth higher, and
    is held for at least half of the note, or for an eighth.
    """
    score = select_highest_notes(score)
    ends = score.onset + score.duration
    # Only a note that starts while an earlier one is sounding can be in an inner voice.
    rows = np.flatnonzero(score.onset[1:] < np.maximum.accumulate(ends)[:-1]) + 1
    columns = (
        rows,
        score.onset[rows],
        score.duration[rows],
        score.pitch[rows],
        ends[rows - 1],
        score.pitch[rows - 1],
    )
    notes = zip(*(column.tolist() for column in columns), strict=True)

    is_kept = np.ones(len(score), bool)
    last_dropped_row = top_end = top_pitch = -1
    for row, onset, duration, pitch, previous_end, previous_pitch in notes:
        if last_dropped_row != row - 1:
            top_end = previous_end
            top_pitch = previous_pitch
        is_far_below = pitch <= top_pitch - _MIN_INNER_VOICE_INTERVAL
        if is_far_below and 2 * (top_end - onset) >= min(duration, TICKS_PER_QUARTER):
            is_kept[row] = False
            last_dropped_row = row
    return score.select_notes(is_kept)


def extract_melody(piece: Piece) -> Melody:
    """Return the quantised top voice of the melody part or, if there is none, of the piece."""
    key = estimate_key(piece.notes["pitch"], align_to_grid(piece).duration)
    selection = select_melody_part(piece)
    if selection:
        part, reason = selection
        piece = piece.select_parts([part])
        part_name = f"track {part.label} {part.name}".strip()
        source = f"{part_name} ({reason})"
        line = _TopLine.from_notes(piece.notes)
        is_monophonic = line.monophonic_fraction >= _MIN_MONOPHONIC_FRACTION
    else:
        source = "the top voice"
        is_monophonic = False
    alignment = align_to_grid(piece)
    score = quantise_piece(piece, alignment)
    melody = select_highest_notes(score) if is_monophonic else extract_top_voice(score)

    # Find each melody note's row in the piece, by its quantised onset and pitch.
    note_keys = alignment.onset * MIDI_PITCH_COUNT + piece.notes["pitch"]
    distinct_keys, first_rows = np.unique(note_keys, return_index=True)
    melody_rows = first_rows[distinct_keys.searchsorted(melody.onset_pitch_keys)]
    onset_seconds = piece.convert_to_seconds(piece.notes["onset"][melody_rows])
    return Melody(melody, source, key, alignment, onset_seconds)
