"""Reading each file's melody as the tokens that the sparse ensemble learns."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..arrays import Array
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources, read_usable_pieces
from ..errors import InputError
from ..music.melody import Melody, extract_melody
from ..music.piece import Piece, sort_notes
from ..music.quantise import render_notes
from ..music.score import Score
from ..music.time import TICKS_PER_SIXTEENTH
from ..progress import NoticeLog
from ..tokenization.melody import encode_melody, transpose_tokens

MIN_MELODY_NOTES = 8
_RENDERED_VELOCITY = 90


class SongReport(NamedTuple):
    """How one input file was read.

    Attributes:
        path: The file, or a generated name for music that was given as an object.
        melody: Which part or voice was taken as the melody, and why.
        key: The estimated key, such as "G major".
        tokens: The melody's length in tokens, which are notes and rests.
    """

    path: Path
    melody: str
    key: str
    tokens: int


@dataclass(frozen=True)
class TokenizedMelody:
    """A file's melody.

    Attributes:
        path: The file.
        piece: All of its music.
        melody: The melody, in its original key.
        tokens: The melody's notes and rests, transposed to C major or A minor.
    """

    path: Path
    piece: Piece
    melody: Melody
    tokens: Array

    @classmethod
    def from_piece(cls, path: Path, piece: Piece, min_rest_ticks: int) -> "TokenizedMelody":
        melody = extract_melody(piece)
        tokens = encode_melody(melody.score, min_rest_ticks)
        return cls(path, piece, melody, transpose_tokens(tokens, melody.key.normalising_shift))

    def render_piece(self, score: Score, name: str) -> Piece:
        """Return the notes of `score` as a piece called `name`, in this file's tempo and metre."""
        notes = render_notes(score, self.melody.alignment, _RENDERED_VELOCITY)
        return self.piece.with_notes(sort_notes(notes), name)

    def build_report(self) -> SongReport:
        return SongReport(self.path, self.melody.source, str(self.melody.key), len(self.tokens))


def read_melodies(
    paths: Sources,
    read_options: ReadOptions,
    log: NoticeLog,
    min_note_count: int,
    min_rest_ticks: int = TICKS_PER_SIXTEENTH,
) -> list[TokenizedMelody]:
    """Extract and tokenize the melody of each usable file in `paths`.

    A melody of fewer than `min_note_count` notes is skipped with a notice. A gap shorter than
    `min_rest_ticks` is not a rest, but part of the previous note.

    Raises:
        InputError: If no melody is long enough.
    """
    melodies = []
    skip_reasons = []
    for path, piece in read_usable_pieces(paths, read_options, log):
        tokenized = TokenizedMelody.from_piece(path, piece, min_rest_ticks)
        note_count = len(tokenized.melody.score)
        if note_count < min_note_count:
            skip_reasons.append(
                f"{path}: too short, with {note_count} melody notes of the {min_note_count} needed"
            )
        else:
            melodies.append(tokenized)
    if not melodies:
        message = skip_reasons[0]
        if len(skip_reasons) > 1:
            message += f" (and so are {len(skip_reasons) - 1} more)"
        raise InputError(message)
    for reason in skip_reasons:
        log(f"skipped {reason}")
    return melodies
