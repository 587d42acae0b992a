"""Choosing between a melody predictor and a polyphonic one, without looking ahead."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from ..arrays import Array, normalise_weights
from ..tokenization.note_sequence import NoteSequence
from .predictor import PredictionBlock, Predictor

# The probability, within a melody, that a note has the same onset as the previous note.
_CHORD_START_PROBABILITY = 1 / 256  # if the previous note is the first at its onset
_CHORD_CONTINUATION_PROBABILITY = 1 / 2  # otherwise


def _compute_chord_probabilities(is_chord_note: Array) -> Array:
    """Return each note's prior probability of sharing the previous note's onset.

    `is_chord_note` says which notes do share it. Each result depends on the previous entry only.
    """
    follows_chord_note = np.r_[False, is_chord_note[:-1]]
    probabilities = np.where(
        follows_chord_note, _CHORD_CONTINUATION_PROBABILITY, _CHORD_START_PROBABILITY
    )
    probabilities[0] = 0
    return probabilities


class TexturePredictor(Predictor):
    """Scores a piece as a melody until its chords show that it is polyphonic.

    Each of the two predictors is created when it is first needed, and then reused.
    """

    def __init__(
        self,
        create_melody_predictor: Callable[[], Predictor],
        create_polyphonic_predictor: Callable[[], Predictor],
    ) -> None:
        self._get_melody_predictor = cache(create_melody_predictor)
        self._get_polyphonic_predictor = cache(create_polyphonic_predictor)

    def score_sequence(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield the melody predictor's blocks for the monophonic prefix, then the polyphonic's."""
        yield from self._score_monophonic_prefix(notes)
        if notes.monophonic_prefix_length < len(notes):
            yield from self._score_polyphonic_suffix(notes)

    def _score_monophonic_prefix(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield predictions of the leading notes that count as a melody, despite stray chords.

        The melody predictor sees only the first note at each onset. Each further note of a chord
        reuses that note's pitch distribution, restricted to pitches above the previous note. Its
        onset distribution is the one for the next melody note, plus a probability of interval 0.
        """
        intervals = notes.inter_onset_intervals[: notes.monophonic_prefix_length]
        is_chord_note = np.r_[False, intervals[1:] == 0]
        chord_probabilities = _compute_chord_probabilities(is_chord_note)
        # For each note, the melody notes whose pitch and onset predictions it uses.
        pitch_sources = np.cumsum(~is_chord_note) - 1
        onset_sources = np.where(is_chord_note, pitch_sources + 1, pitch_sources)

        melody = notes.extract_melody()
        if is_chord_note[-1]:  # its onset source would lie past the melody's end
            melody = melody.append_probe_note(int(melody.score.onset[-1]) + 1)
        melody_blocks = self._get_melody_predictor().score_sequence(melody)

        previous_pitch_row = None
        for melody_rows, melody_block in zip(melody.get_block_slices(), melody_blocks, strict=True):
            rows = slice(*onset_sources.searchsorted([melody_rows.start, melody_rows.stop]))

            # A chord note's pitch source may be the last melody note of the previous block.
            if previous_pitch_row is None:
                previous_pitch_row = melody_block["pitch"][:1]  # a placeholder that is not read
            melody_pitches = np.vstack([previous_pitch_row, melody_block["pitch"]])
            previous_pitch_row = melody_pitches[-1:]
            pitch = melody_pitches[pitch_sources[rows] - melody_rows.start + 1]
            pitch = normalise_weights(pitch * notes.compute_legal_mask("pitch", rows))

            onset = melody_block["onset"][onset_sources[rows] - melody_rows.start]
            onset = onset * (1 - chord_probabilities[rows, None])
            onset[:, 0] += chord_probabilities[rows]
            yield {"pitch": pitch, "onset": onset}

    def _score_polyphonic_suffix(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield predictions of the notes after the monophonic prefix, with all notes as context."""
        prefix_length = notes.monophonic_prefix_length
        blocks = self._get_polyphonic_predictor().score_sequence(notes)
        for rows, block in zip(notes.get_block_slices(), blocks, strict=True):
            if rows.stop > prefix_length:
                skipped_count = max(prefix_length - rows.start, 0)
                yield {target: values[skipped_count:] for target, values in block.items()}
