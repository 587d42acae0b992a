"""Which of some songs a fragment comes from, weighed against its coming from none of them.

Each song's *evidence* is a log likelihood ratio, in nats: the probability of the fragment as a
rendition of that song (`memory/alignment.py`), over its probability under a *background model* of
melodies in general. An ordinary fragment, such as a scale, is probable under both, and so is weak
evidence for any song.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array, compute_softmax, normalise_weights
from ..memory.alignment import LOG_IOI_DEVIATION, MelodyBatch, align_fragment
from ..music.key import Key

# All songs are searched for the fragment's opening, and only the best few for the whole fragment.
_OPENING_NOTE_COUNT = 24  # also the number of notes whose rhythm is scored
_SHORTLIST_SIZE = 20

# A song is identified if its confidence exceeds the first, and leads by the second as a factor.
_MIN_CONFIDENCE = 0.5
_MIN_LEAD_FACTOR = 1.5

# The background model of pitch intervals.
_PITCH_CLASS_COUNT = 12
_INTERVALS = np.arange(-12, 13)  # in semitones; larger ones are clipped
_INTERVAL_WEIGHTS = 1 / (1 + (abs(_INTERVALS) / 3) ** 3)  # small intervals are more common
_OUT_OF_SCALE_WEIGHT = 0.1
_PRIOR_COUNT = 40  # the occurrences at which a context weighs as much as the next shorter one
_SINGING_ERROR_RATE = 0.08
_TYPICAL_INTERVAL_LOG_PROBABILITY = -1.65

# The singer keeps the song's rhythm, makes all notes equally long, takes arbitrary times, or uses
# the rhythm of another song. These are the log priors of the four cases.
_LOG_P_KEPT_RHYTHM, _LOG_P_EVEN_RHYTHM, _LOG_P_FREE_RHYTHM, _LOG_P_OTHER_RHYTHM = np.log(
    [0.6, 0.3, 0.1, 0.01]
)
_FREE_IOI_SCORE = -1.6  # nats for each inter-onset interval in free rhythm
_MAX_BACKGROUND_RHYTHM_SONGS = 200  # sampled to estimate how common a rhythm is

# Nats in favour of an unknown song, since songs borrow pitches from each other, and rhythms too.
_UNKNOWN_SONG_EVIDENCE = 1.0
_RHYTHM_MATCH_PENALTY = 4.0


class SongRanking(NamedTuple):
    """Songs in descending order of probability.

    Attributes:
        song_indices: Indices into the batch that was searched.
        confidences: Posterior probabilities. What they leave of 1 is that of an unknown song.
        first_note_indices: The song's note that is aligned with the fragment's first note.
        last_note_indices: The song's note that is aligned with the fragment's last note.
    """

    song_indices: Array
    confidences: Array
    first_note_indices: Array
    last_note_indices: Array

    @property
    def contender_count(self) -> int:
        """How many of the first songs are plausible: 0 for no match, 1 for an identification."""
        if self.confidences.sum() <= _MIN_CONFIDENCE:
            return 0
        best_confidence = self.confidences[0]
        close_count = int(np.count_nonzero(_MIN_LEAD_FACTOR * self.confidences > best_confidence))
        if close_count > 1:
            return close_count
        return 1 if best_confidence > _MIN_CONFIDENCE else 0


def _get_interval_trigrams(pitches: Array) -> tuple[Array, Array, Array]:
    """Return, for each interval of a melody, the second previous one, the previous one and itself.

    All are indices into `_INTERVALS`. The first two intervals get their context from the end.
    """
    intervals = np.clip(np.diff(pitches), _INTERVALS[0], _INTERVALS[-1]) - _INTERVALS[0]
    return np.roll(intervals, 2), np.roll(intervals, 1), intervals


def _count_interval_trigrams(pitches: Array) -> Array:
    """Return counts by (second previous interval, previous interval, pitch class, interval).

    The pitch class is that of the note on which the interval starts.
    """
    size = len(_INTERVALS)
    counts = np.zeros((size, size, _PITCH_CLASS_COUNT, size))
    second_previous, previous, intervals = _get_interval_trigrams(pitches)
    np.add.at(counts, (second_previous, previous, pitches[:-1] % _PITCH_CLASS_COUNT, intervals), 1)
    return counts


def _compute_background_log_likelihood(pitches: Array, songs: MelodyBatch) -> float:
    """Return the log probability of the intervals of `pitches` in an unknown song like `songs`.

    Each interval is predicted from its scale degree and the two intervals before it, by counts from
    `songs` that are smoothed with those of shorter contexts. `songs` are in C major or A minor, so
    the probability is summed over the fragment's twelve transpositions. Real songs resemble each
    other more than this model expects, so the result is averaged with that of typical intervals.
    """
    counts = _count_interval_trigrams(songs.pitches)
    second_previous, previous, intervals = _get_interval_trigrams(pitches)
    pitch_classes = np.arange(_PITCH_CLASS_COUNT)[:, None]
    degrees = (pitches[:-1] + pitch_classes) % _PITCH_CLASS_COUNT  # (transpositions, intervals)

    ends_in_scale = Key(0, False).contains_pitches(pitch_classes + _INTERVALS)
    prior = normalise_weights(_INTERVAL_WEIGHTS * np.where(ends_in_scale, 1, _OUT_OF_SCALE_WEIGHT))
    probabilities = prior[degrees, intervals]
    counts_and_contexts = (
        (counts.sum(axis=(0, 1)), (degrees,)),
        (counts.sum(axis=0), (previous, degrees)),
        (counts, (second_previous, previous, degrees)),
    )
    for order, (order_counts, context) in enumerate(counts_and_contexts):
        smoothed_counts = order_counts[*context, intervals] + _PRIOR_COUNT * probabilities
        smoothed = smoothed_counts / (order_counts.sum(axis=-1)[context] + _PRIOR_COUNT)
        has_context = np.arange(len(intervals)) >= order
        probabilities = np.where(has_context, smoothed, probabilities)
    error_probabilities = _SINGING_ERROR_RATE * normalise_weights(_INTERVAL_WEIGHTS)[intervals]
    probabilities = (1 - _SINGING_ERROR_RATE) * probabilities + error_probabilities

    degree_probabilities = normalise_weights(counts.sum(axis=(0, 1, 3)) + _PRIOR_COUNT)
    first_note_scores = np.log(degree_probabilities[degrees[:, 0]])
    modelled_score = np.logaddexp.reduce(first_note_scores + np.log(probabilities).sum(axis=1))
    typical_score = _TYPICAL_INTERVAL_LOG_PROBABILITY * len(intervals)
    return float(modelled_score + typical_score) / 2


def _score_background_rhythm(opening: MelodyBatch, songs: MelodyBatch) -> float:
    """Return the log of the mean probability of the rhythm of `opening` in a sample of `songs`.

    `opening` is a batch of one melody, the fragment's first notes. Pitches are ignored.
    """
    stride = math.ceil(songs.melody_count / _MAX_BACKGROUND_RHYTHM_SONGS)
    sample = np.arange(songs.melody_count)[::stride]
    alignments = align_fragment(opening, songs, sample, _OPENING_NOTE_COUNT, use_pitch=False)
    return float(np.logaddexp.reduce(alignments["log_likelihood"]) - np.log(len(sample)))


def _score_unrelated_rhythm(opening: MelodyBatch) -> float:
    """Return the joint log probability of the rhythm of `opening` and its following no song.

    `opening` is a batch of one melody. Two cases are summed, each with its prior: the singer makes
    all inter-onset intervals (IOIs) equal, or takes arbitrary times.
    """
    log_iois = opening.log_iois[1:]
    even_score = -0.5 * len(log_iois) * log_iois.var() / LOG_IOI_DEVIATION**2
    free_score = _FREE_IOI_SCORE * (len(log_iois) - 1)  # the first interval only sets the tempo
    return float(np.logaddexp(_LOG_P_EVEN_RHYTHM + even_score, _LOG_P_FREE_RHYTHM + free_score))


def _build_fragment(pitches: Array, onsets: Array) -> MelodyBatch:
    """Return a batch of one melody, with MIDI `pitches` at `onsets` in any unit of time."""
    return MelodyBatch.from_notes(pitches, onsets, np.array([len(pitches)]))


def _compute_evidence(
    pitches: Array, onsets: Array, songs: MelodyBatch, song_indices: Array
) -> tuple[Array, Array]:
    """Return the evidence for each selected song over an unknown one, and its best alignment.

    The evidence is in nats, and includes a uniform prior over all `songs`. It sums two hypotheses:
    that the singer kept the song's rhythm, and that they did not. The alignment, a record of
    `ALIGNMENT_DTYPE`, is that of the more probable hypothesis.

    `pitches` and `onsets` are the sung fragment's notes, and `song_indices` selects from `songs`.
    """
    opening = _build_fragment(pitches[:_OPENING_NOTE_COUNT], onsets[:_OPENING_NOTE_COUNT])
    background_rhythm = _score_background_rhythm(opening, songs)
    unrelated_rhythm = _score_unrelated_rhythm(opening)
    rhythm_in_unknown_song = np.logaddexp(_LOG_P_KEPT_RHYTHM + background_rhythm, unrelated_rhythm)
    rhythm_not_kept = np.logaddexp(unrelated_rhythm, _LOG_P_OTHER_RHYTHM + background_rhythm)

    fragment = _build_fragment(pitches, onsets)
    with_rhythm = align_fragment(fragment, songs, song_indices, _OPENING_NOTE_COUNT)
    without_rhythm = align_fragment(fragment, songs, song_indices, 0)
    kept_offset = _LOG_P_KEPT_RHYTHM - rhythm_in_unknown_song - _RHYTHM_MATCH_PENALTY
    not_kept_offset = rhythm_not_kept - rhythm_in_unknown_song
    kept_scores = with_rhythm["log_likelihood"] + kept_offset
    not_kept_scores = without_rhythm["log_likelihood"] + not_kept_offset

    background_pitch = _compute_background_log_likelihood(pitches, songs)
    log_ratios = np.logaddexp(kept_scores, not_kept_scores) - background_pitch
    alignments = np.where(kept_scores >= not_kept_scores, with_rhythm, without_rhythm)
    return log_ratios - np.log(songs.melody_count), alignments


def rank_songs(pitches: Array, onsets: Array, songs: MelodyBatch) -> SongRanking:
    """Rank `songs` by the probability that a fragment comes from each.

    The fragment has MIDI `pitches`, and `onsets` in any unit of time. If it is longer than
    `_OPENING_NOTE_COUNT` notes, only the songs that best match its opening are ranked.
    """
    song_indices = np.arange(songs.melody_count)
    evidence, alignments = _compute_evidence(
        pitches[:_OPENING_NOTE_COUNT], onsets[:_OPENING_NOTE_COUNT], songs, song_indices
    )
    if len(pitches) > _OPENING_NOTE_COUNT:
        song_indices = np.argsort(-evidence, kind="stable")[:_SHORTLIST_SIZE]
        evidence, alignments = _compute_evidence(pitches, onsets, songs, song_indices)
    confidences = compute_softmax(np.r_[evidence, _UNKNOWN_SONG_EVIDENCE])
    best_first = np.argsort(-evidence, kind="stable")
    return SongRanking(
        song_indices=song_indices[best_first],
        confidences=confidences[best_first],
        first_note_indices=alignments["first_note"][best_first],
        last_note_indices=alignments["last_note"][best_first],
    )
