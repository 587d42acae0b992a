"""The interface of all note models: `Predictor` scores whole pieces, and `State` goes note by note.

A *target* is a predicted attribute of a note: "pitch", "onset" (the time since the previous onset)
or "duration".
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..music.piece import check_notes
from ..music.score import Score
from ..music.time import TICKS_PER_QUARTER
from ..options import normalise_arguments
from ..tokenization.note_sequence import NoteSequence

# Predictions of consecutive notes. Each target maps to its (notes, tokens) distributions. Any other
# key maps to a (notes,) detail of the predictor's, such as an expert's weight.
PredictionBlock = dict[str, Array]

_MAX_PITCH = 127


class Prediction(NamedTuple):
    """The distribution of the next note, from `State.predict`.

    Attributes:
        pitch: (128,) the probability of each MIDI pitch, given that the note starts at `onset`.
        onset: The onset that `pitch` assumes, in quarters, rounded to 48ths.
        wait: (290,) the probability of each interval from the previous onset to the next. Index
            `i` is `i` 48ths of a quarter, and the last entry is for all intervals over 6 quarters.
            It does not depend on `onset`. Before the first note, all of its mass is at index 0.
    """

    pitch: Array
    onset: float
    wait: Array


class Note(NamedTuple):
    """A note with times in ticks. The order of the fields makes notes sort as in a `Score`."""

    onset: int
    pitch: int
    duration: int


class Predictor(ABC):
    """A model that predicts each note of a piece from the notes before it."""

    @abstractmethod
    def score_sequence(self, notes: NoteSequence) -> Iterator[PredictionBlock]:
        """Yield the predictions of all `notes` in order, in blocks that bound the memory used."""

    def get_alphabet(self, target: str) -> Array | None:
        """Return the value of `target` for each column of its distributions.

        None means that each column's value is its index.
        """
        return None

    def update_long_term_model(self, notes: NoteSequence) -> None:
        """Learn from a sequence after it has been scored. Only `IdyomPredictor` does so."""
        return None

    def create_state(self, primer: Score, has_chords: bool) -> "State":
        """Return a state that follows the notes of `primer`, if any, and uses its bars."""
        return State(self, primer, has_chords)


class State:
    """A model's position in one piece, which advances a note at a time. `Model.start` returns one.

    Times are in quarters, and are rounded to 48ths. All parts are treated as one. A state is not
    thread-safe, and cannot be pickled.

    Attributes:
        chords: Whether several notes may share an onset. If not, the piece is a melody.
    """

    # This base class scores the whole piece again for each prediction. A subclass avoids that by
    # overriding `_update_last_chord`, `_predict_probe` and `fork`.

    def __init__(self, predictor: Predictor, primer: Score, has_chords: bool) -> None:
        self.chords = has_chords
        self._predictor = predictor
        self._bars = primer.bars
        self._notes = list(
            map(Note, primer.onset.tolist(), primer.pitch.tolist(), primer.duration.tolist())
        )

    def __deepcopy__(self, memo: object) -> "State":
        return self.fork()

    @normalise_arguments
    def observe(self, onset: float, length: float, pitch: float) -> None:
        """Append a note to the piece.

        The notes of a chord may come in any order. Of two with the same pitch, the longer is kept.

        Args:
            onset: When the note starts, in quarters. It must not be before the previous onset.
            length: Its duration in quarters. In a melody, this only sets the default `onset` of
                `predict`.
            pitch: Its MIDI pitch, a whole number from 0 to 127.

        Raises:
            InputError: If a value is out of range, or `onset` is before the previous onset, or is
                equal to it when `chords` is False. The state is then unchanged.
        """
        note = self._create_next_note(onset, length, pitch)
        chord_start = len(self._notes)
        while chord_start > 0 and self._notes[chord_start - 1].onset == note.onset:
            chord_start -= 1

        old_chord = self._notes[chord_start:]
        # Sorting puts the longest note of each pitch last, so that it is the one in the dict.
        notes_by_pitch = {member.pitch: member for member in sorted([*old_chord, note])}
        new_chord = list(notes_by_pitch.values())
        self._notes[chord_start:] = new_chord

        is_new_top_note = new_chord[:-1] == old_chord
        unchanged_count = len(old_chord) if is_new_top_note else 0
        self._update_last_chord(chord_start, unchanged_count)

    @normalise_arguments
    def predict(self, onset: float | None = None) -> Prediction:
        """Return the distribution of the next note, and leave the state unchanged.

        Args:
            onset: The time in quarters for which the pitch is predicted. The default is the end of
                the last note, or 0 if there is none. At the previous onset, only pitches above the
                chord so far have any probability.

        Returns:
            The probabilities of each pitch and of each interval until the next onset.

        Raises:
            InputError: If no note could be observed at `onset`, or the chord there already
                includes pitch 127.
        """
        last_note = self._notes[-1] if self._notes else None
        if onset is None:
            end_tick = last_note.onset + last_note.duration if last_note else 0
            onset = end_tick / TICKS_PER_QUARTER
        # A note's prediction does not depend on its own pitch or duration. The highest pitch keeps
        # the probe last within a chord.
        probe = self._create_next_note(onset, 1, _MAX_PITCH)
        if last_note and last_note.onset == probe.onset and last_note.pitch == _MAX_PITCH:
            raise InputError(
                f"no pitch is left above the chord at `onset` {onset:g}, which includes pitch "
                f"{_MAX_PITCH}"
            )
        block = self._predict_probe(probe)
        return Prediction(
            pitch=block["pitch"][-1], onset=probe.onset / TICKS_PER_QUARTER, wait=block["onset"][-1]
        )

    def fork(self) -> "State":
        """Return an independent copy. Its cost grows with the number of notes observed."""
        forked = copy.copy(self)
        forked._notes = self._notes.copy()
        return forked

    def _create_next_note(self, onset: float, duration: float, pitch: float) -> Note:
        """Convert a note from quarters to ticks, or raise `InputError` if it cannot come next."""
        check_notes(np.asarray(onset), np.asarray(duration), np.asarray(pitch))
        note = Note(
            onset=round(onset * TICKS_PER_QUARTER),
            pitch=int(pitch),
            duration=max(round(duration * TICKS_PER_QUARTER), 1),
        )
        if not self._notes:
            return note
        last_onset = self._notes[-1].onset
        if note.onset < last_onset:
            raise InputError(
                f"`onset` {onset:g} is before the last onset, {last_onset / TICKS_PER_QUARTER:g}"
            )
        if note.onset == last_onset and not self.chords:
            raise InputError(f"a second note at `onset` {onset:g} needs a state with `chords`=True")
        return note

    def _build_sequence(self, notes: list[Note]) -> NoteSequence:
        """Return `notes`, which must be sorted, as a sequence in this piece's bars."""
        onsets, pitches, durations = np.array(notes, np.int64).T
        return NoteSequence(Score(onsets, durations, pitches, self._bars), self.chords)

    def _update_last_chord(self, chord_start: int, unchanged_count: int) -> None:
        """Handle a change to the last chord, which is `_notes[chord_start:]`.

        Its lowest `unchanged_count` notes are as they were. In a melody, each note is a chord.
        """

    def _predict_probe(self, probe: Note) -> PredictionBlock:
        """Return a block whose last row predicts `probe` as the next note, without observing it."""
        sequence = self._build_sequence([*self._notes, probe])
        *_, last_block = self._predictor.score_sequence(sequence)
        return last_block
