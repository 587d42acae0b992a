"""The results of generation, and the clean-up that makes sampled notes playable."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..arrays import Array
from ..formats.midi.splice import BackingEvents
from ..music.piece import Piece, sort_notes
from ..music.score import Score

_RANDOM_SEED_LIMIT = 10**6  # short enough to retype


@dataclass(frozen=True, eq=False)
class Take:
    """One result of `generate`, `harmonize` or `fill`.

    `save_take` writes it to a file, and every function that accepts music accepts a take.

    Attributes:
        piece: The whole result: the new notes, and the input's notes unless `fill` replaced them
            or `keep_primer` was False.
        new_notes: The generated notes alone, with the columns of `Piece.notes` (`onset` and
            `length` in quarters, `pitch`, `velocity`, `track` and `channel`).
        start: Start of the generated interval in `piece`, in quarters.
        backing: Every event of the take's MIDI file other than the new notes.
        inputs: The files that the take was made from, which `save_take` refuses to overwrite.
    """

    piece: Piece
    new_notes: Array
    start: float
    backing: BackingEvents
    inputs: list[Path]

    def midi_bytes(self) -> bytes:
        """Return the take as a type 1 MIDI file, with the input's own events preserved."""
        return self.backing.encode_with_notes(self.new_notes, self.piece.end_marker)


@dataclass(frozen=True)
class GenerationResult:
    """The result of `generate`, `harmonize` or `fill`.

    Attributes:
        takes: The `count` takes, best first.
        seed: The seed that was used. Passing it with the same options reproduces the takes.
        notices: Messages for the user, such as an assumed metre.
    """

    takes: list[Take]
    seed: int
    notices: list[str]


def build_take(
    base_piece: Piece, new_notes: Array, start: float, backing: BackingEvents, inputs: list[Path]
) -> Take:
    """Return the take whose piece is `base_piece` plus `new_notes`. `start` is in quarters."""
    new_notes = sort_notes(new_notes)
    all_notes = sort_notes(np.concatenate([base_piece.notes, new_notes]))
    piece = replace(base_piece, notes=all_notes, is_notation=False)
    return Take(piece, new_notes, start, backing, inputs)


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or a random seed if it is None."""
    if seed is not None:
        return seed
    return int(np.random.default_rng().integers(_RANDOM_SEED_LIMIT))


@dataclass(slots=True)
class _Note:
    """A note whose end can be moved. Times are in ticks."""

    onset: int
    end: int
    pitch: int
    part: int


def trim_overlaps(
    score: Score, end: int, max_voices: int | None = None, tie_repeats: bool = False
) -> Score:
    """Return `score` with its notes shortened so that they can be played, by onset and pitch.

    A note is cut at tick `end`, and where its part starts the same pitch again. If a new note
    would exceed `max_voices`, the oldest sounding note is cut (the lowest, among equally old
    ones). Notes left with no duration are dropped.

    With `tie_repeats`, a repeated pitch extends the note that it touches instead, which joins
    the consecutive frames of a piano roll into one note.
    """
    order = np.lexsort((score.pitch, score.onset))
    rows = np.column_stack([score.onset, score.duration, score.pitch, score.part])[order]
    notes: list[_Note] = []
    active_notes: list[_Note] = []  # those that end at or after the current onset
    for onset, duration, pitch, part in rows.tolist():
        active_notes = [note for note in active_notes if note.end >= onset]
        for note in active_notes:
            if note.part == part and note.pitch == pitch:
                if tie_repeats:
                    note.end = min(onset + duration, end)
                    duration = 0
                else:
                    note.end = onset

        sounding_notes = [note for note in active_notes if note.end > onset]
        if max_voices and duration and len(sounding_notes) >= max_voices:
            oldest_note = min(sounding_notes, key=lambda note: (note.onset, note.pitch))
            oldest_note.end = onset

        new_note = _Note(onset, min(onset + duration, end), pitch, part)
        notes.append(new_note)
        active_notes.append(new_note)

    trimmed_rows = [(note.onset, note.end, note.pitch, note.part) for note in notes]
    onsets, ends, pitches, parts = np.array(trimmed_rows, np.int64).reshape(-1, 4).T
    trimmed = replace(score, onset=onsets, duration=ends - onsets, pitch=pitches, part=parts)
    return trimmed.select_notes(ends > onsets)
