"""Aligning a sung fragment with melodies, in any key and at any tempo.

This is dynamic programming over pairs (fragment note i, melody note j). A path pairs the notes that
were sung correctly, and has four kinds of transition:

    from              meaning
    (i - 1, j - 1)    the next note of both; a different interval is a slip into another key
    (i - 2, j - 1)    the fragment has an extra note
    (i - 1, j - 2)    the fragment misses a note
    (i - 2, j - 2)    the fragment has a wrong note, and then returns to the melody

A path's score is the log probability, in nats, of the fragment's pitch intervals and inter-onset
intervals (IOIs). Pitch intervals do not depend on the key. For the tempo, each path keeps a running
mean of log(fragment IOI / melody IOI), and scores each new ratio by its distance from that mean.
"""

from math import log
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Record
from ..kernels.jit.decorators import jit_helper, jit_kernel

# The probability of each error, at each note.
_P_WRONG = 0.04
_P_EXTRA = 0.02
_P_MISSED = 0.02
_P_KEY_SLIP = 0.004
_LOG_P_CORRECT = log(1 - _P_WRONG - _P_EXTRA - _P_MISSED - _P_KEY_SLIP)

LOG_IOI_DEVIATION = 0.17  # the standard deviation of the logarithm of a sung IOI
_MIN_IOI = 1e-3

# The lowest score of one IOI, so that a pause does not rule a path out. 0 means that it is ignored.
_MIN_IOI_SCORE = -4.5
_MIN_IOI_SCORE_AT_ERROR = -2.0  # across an extra or a missed note
_IOI_IGNORED = 0.0
_EXPECTED_IOI_SCORE = -0.5  # for the IOI that a transition over a wrong note does not score

_IMPOSSIBLE_SCORE = -1e30
_TIE_TOLERANCE = 1e-3  # nats
_MIN_RELATIVE_SCORE = -30  # nats below the best path, when summing over paths
_MAX_SEMITONES = 127

# The best path that ends on one pair of notes.
_CELL_DTYPE = np.dtype(
    [
        ("score", "f4"),
        ("mean_log_ratio", "f4"),  # of the fragment's IOIs to the melody's
        ("ratio_count", "i4"),  # the number of IOIs in that mean
        ("first_note", "i4"),  # the melody note on which the path starts
    ]
)
ALIGNMENT_DTYPE = np.dtype([("log_likelihood", "f8"), ("first_note", "i8"), ("last_note", "i8")])


def _compute_distance_log_probabilities(weights: Array) -> Array:
    """Return the log probability of a signed pitch distance, indexed by its size in semitones.

    `weights` has the same index. Each nonzero distance counts twice in the normalisation: up and
    down.
    """
    return np.asarray(np.log(weights / (2 * weights.sum() - weights[0])))


# By semitones: from a wrong note to the correct one, and from an extra note to its neighbour.
_LOG_P_WRONG_DISTANCE = _compute_distance_log_probabilities(
    np.r_[1e-9, 1 / (1 + (np.arange(1, _MAX_SEMITONES + 1) / 2.5) ** 3)]
)
_LOG_P_EXTRA_DISTANCE = _compute_distance_log_probabilities(
    1 / (1 + (np.arange(_MAX_SEMITONES + 1) / 3) ** 3)
)


class MelodyBatch(NamedTuple):
    """The notes of one or more melodies, concatenated.

    Attributes:
        pitches: MIDI pitches.
        log_iois: The logarithm of the time since the previous note's onset, in any unit. It is
            meaningless for a melody's first note.
        log_double_iois: The same since the note before that.
        offsets: (melodies + 1,) The index of each melody's first note, then the total note count.
    """

    pitches: Array
    log_iois: Array
    log_double_iois: Array
    offsets: Array

    @classmethod
    def from_notes(cls, pitches: Array, onsets: Array, note_counts: Array) -> "MelodyBatch":
        """Return a batch from concatenated `pitches` and `onsets`, and each melody's length."""

        def compute_log_intervals(distance: int) -> Array:
            """Return the log of each note's time since the onset `distance` notes earlier.

            The result is meaningless for the first `distance` notes of each melody.
            """
            intervals = np.maximum(onsets - np.roll(onsets, distance), _MIN_IOI)
            return np.asarray(np.log(intervals), np.float32)

        return cls(
            pitches=pitches.astype(np.int64),
            log_iois=compute_log_intervals(1),
            log_double_iois=compute_log_intervals(2),
            offsets=np.r_[0, np.cumsum(note_counts)],
        )

    @property
    def melody_count(self) -> int:
        return len(self.offsets) - 1


@jit_helper(inline=True)
def _try_transition(
    target: Record, source: Record, pitch_score: float, log_ratio: float, min_ioi_score: float
) -> None:
    """Extend the path of the cell `source` to the cell `target`, if that beats the path there.

    The transition scores `pitch_score`, plus a Gaussian term for `log_ratio`, the logarithm of the
    fragment's IOI over the melody's. Given the mean of n earlier ratios, its variance is
    `LOG_IOI_DEVIATION`² * (n + 1) / n. A term below `min_ioi_score` is an outlier: it is clipped,
    and left out of the mean. If `min_ioi_score` is 0, rhythm is ignored.

    Cells are records of the alignment table, and scores are log probabilities in nats. An IOI is an
    inter-onset interval.
    """
    score = source["score"] + pitch_score
    if score <= target["score"]:  # the rhythm term is never positive
        return
    mean_log_ratio = source["mean_log_ratio"]
    ratio_count = source["ratio_count"]
    if min_ioi_score < 0:
        error = log_ratio - mean_log_ratio
        ioi_score = -0.5 * error * error * ratio_count / ((ratio_count + 1) * LOG_IOI_DEVIATION**2)
        score += max(ioi_score, min_ioi_score)
        if ioi_score > min_ioi_score:
            mean_log_ratio = mean_log_ratio + error / (ratio_count + 1)
            ratio_count = ratio_count + 1
        elif ratio_count == 1:  # of two ratios that disagree, the first may be the outlier
            mean_log_ratio = log_ratio
    if score > target["score"]:
        target["score"] = score
        target["mean_log_ratio"] = mean_log_ratio
        target["ratio_count"] = ratio_count
        target["first_note"] = source["first_note"]


@jit_helper(inline=True)
def _reset_cell(cell: Record, score: float, first_note: int) -> None:
    """Make `cell` a path without transitions, which starts on melody note `first_note`."""
    cell["score"] = score
    cell["mean_log_ratio"] = 0
    cell["ratio_count"] = 0
    cell["first_note"] = first_note


@jit_helper(inline=True)
def _fill_row(
    cells: Array,
    fragment: MelodyBatch,
    i: int,
    pitches: Array,
    log_iois: Array,
    log_double_iois: Array,
    use_rhythm: bool,
    use_pitch: bool,
) -> None:
    """Find the best path that pairs fragment note `i` (at least 1) with each note j of a melody.

    `cells` has the last three rows of the dynamic-programming table; row i is written at index i %
    3. `pitches` has the melody's MIDI pitches, and `log_iois` and `log_double_iois` the log of each
    note's time since the onset one and two notes earlier. `use_rhythm` and `use_pitch` select which
    of the two are scored.
    """
    row = cells[i % 3]
    previous_row = cells[(i + 2) % 3]
    second_previous_row = cells[(i + 1) % 3]
    min_score = _MIN_IOI_SCORE if use_rhythm else _IOI_IGNORED
    min_score_at_error = _MIN_IOI_SCORE_AT_ERROR if use_rhythm else _IOI_IGNORED
    skipped_ioi_score = _EXPECTED_IOI_SCORE if use_rhythm else 0.0

    sung_interval = fragment.pitches[i] - fragment.pitches[i - 1]
    sung_double_interval = fragment.pitches[i] - fragment.pitches[i - 2]  # only valid if i > 1
    # At either end of the fragment, a wrong or an extra note looks like a slip.
    is_at_end = i == 1 or i == len(fragment.pitches) - 1
    slip_score = log(_P_WRONG + _P_EXTRA) if is_at_end else log(_P_KEY_SLIP)
    extra_score = log(_P_EXTRA)
    if use_pitch:
        extra_distance = min(abs(sung_interval), abs(sung_double_interval - sung_interval))
        extra_score += _LOG_P_EXTRA_DISTANCE[extra_distance]

    _reset_cell(row[0], _IMPOSSIBLE_SCORE, 0)
    for j in range(1, len(pitches)):
        cell = row[j]
        _reset_cell(cell, _IMPOSSIBLE_SCORE, j)
        interval = pitches[j] - pitches[j - 1]
        distance = min(abs(sung_interval - interval), _MAX_SEMITONES) if use_pitch else 0

        # The next note of both.
        score = slip_score + _LOG_P_WRONG_DISTANCE[distance] if distance else _LOG_P_CORRECT
        log_ratio = fragment.log_iois[i] - log_iois[j]
        _try_transition(cell, previous_row[j - 1], score, log_ratio, min_score)

        if i > 1 and (sung_double_interval == interval or not use_pitch):  # an extra note
            score = extra_score + _LOG_P_CORRECT
            log_ratio = fragment.log_double_iois[i] - log_iois[j]
            _try_transition(cell, second_previous_row[j - 1], score, log_ratio, min_score_at_error)

        if j == 1:
            continue
        double_interval = pitches[j] - pitches[j - 2]
        if sung_interval == double_interval or not use_pitch:  # a missed note
            score = log(_P_MISSED) + _LOG_P_CORRECT
            log_ratio = fragment.log_iois[i] - log_double_iois[j]
            _try_transition(cell, previous_row[j - 2], score, log_ratio, min_score_at_error)

        if i > 1 and sung_double_interval == double_interval and distance:  # a wrong note
            wrong_score = log(_P_WRONG) + _LOG_P_WRONG_DISTANCE[distance]
            score = wrong_score + _LOG_P_CORRECT + skipped_ioi_score
            log_ratio = fragment.log_double_iois[i] - log_double_iois[j]
            _try_transition(cell, second_previous_row[j - 2], score, log_ratio, min_score)


@jit_helper(inline=True)
def _summarise_paths(alignment: Record, last_row: Array) -> None:
    """Write to `alignment` the log of the mean probability of the paths in `last_row`.

    Also write the first and last melody note of the best path; the earliest wins a near tie.
    """
    best = 0
    for j in range(len(last_row)):
        if last_row[j]["score"] > last_row[best]["score"] + _TIE_TOLERANCE:
            best = j
    best_score = last_row[best]["score"]
    relative_probability = 0.0
    for j in range(len(last_row)):
        relative_probability += np.exp(max(last_row[j]["score"] - best_score, _MIN_RELATIVE_SCORE))
    alignment["log_likelihood"] = best_score + np.log(relative_probability / len(last_row))
    alignment["first_note"] = last_row[best]["first_note"]
    alignment["last_note"] = best


@jit_kernel(refcount=False)
def _align_with_melodies(
    alignments: Array,
    cells: Array,
    fragment: MelodyBatch,
    melodies: MelodyBatch,
    melody_indices: Array,
    rhythm_note_count: int,
    use_pitch: bool,
) -> None:
    """Write to `alignments[k]` the alignment of `fragment` with melody `melody_indices[k]`.

    `cells` is (3, longest melody) scratch space for the dynamic-programming table. Rhythm is scored
    for the fragment's first `rhythm_note_count` notes, and pitch only if `use_pitch`.
    """
    fragment_length = len(fragment.pitches)
    for result_index, melody_index in enumerate(melody_indices):
        start = melodies.offsets[melody_index]
        stop = melodies.offsets[melody_index + 1]
        pitches = melodies.pitches[start:stop]
        log_iois = melodies.log_iois[start:stop]
        log_double_iois = melodies.log_double_iois[start:stop]
        for j in range(len(pitches)):  # the fragment may start on any note
            _reset_cell(cells[0, j], 0.0, j)
        for i in range(1, fragment_length):
            use_rhythm = i < rhythm_note_count
            _fill_row(cells, fragment, i, pitches, log_iois, log_double_iois, use_rhythm, use_pitch)
        last_row = cells[(fragment_length - 1) % 3]
        _summarise_paths(alignments[result_index], last_row[: len(pitches)])


def align_fragment(
    fragment: MelodyBatch,
    melodies: MelodyBatch,
    melody_indices: Array,
    rhythm_note_count: int,
    use_pitch: bool = True,
) -> Array:
    """Align a fragment with each of the selected melodies.

    Args:
        fragment: A batch of one melody.
        melodies: The melodies to search.
        melody_indices: Which of them to align it with.
        rhythm_note_count: The rhythm of only this many notes is scored, from the fragment's start.
        use_pitch: If false, only the rhythm is scored.

    Returns:
        A record of `ALIGNMENT_DTYPE` for each index: the log of the fragment's probability,
        averaged over the melody notes on which it could end, and the melody notes on which the best
        path starts and ends.
    """
    alignments = np.empty(len(melody_indices), ALIGNMENT_DTYPE)
    cells = np.empty((3, np.diff(melodies.offsets).max()), _CELL_DTYPE)
    _align_with_melodies(
        alignments, cells, fragment, melodies, melody_indices, rhythm_note_count, use_pitch
    )
    return alignments
