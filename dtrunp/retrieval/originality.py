"""Reporting the passages of a piece that repeat a piece of a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..corpus.datasets import iter_corpus_pieces
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources, read_single_piece
from ..errors import InputError
from ..files import is_same_file
from ..music.piece import Piece, TrackSelector
from ..music.quantise import align_to_grid, quantise_piece
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from .passage_matching import (
    MIN_PASSAGE_NOTES,
    MIN_VARIETY,
    SEED_LENGTH,
    Match,
    SeedIndex,
    extract_lines,
    select_significant_matches,
)


class Passage(NamedTuple):
    """A passage of the checked piece that also occurs in a piece of the corpus, its source.

    Attributes:
        source: The source's path or name.
        first_bar: The number of the bar in which the passage starts, in the checked piece.
        last_bar: The number of the bar of its last onset.
        source_first_bar: The number of the bar in which it starts in the source.
        source_last_bar: The number of the bar of its last onset in the source.
        transposition: Semitones from the source to the checked piece.
        notes: The number of notes in the passage.
        texture: Which notes of `part` match: "all voices", "top voice" or "bottom voice".
        part: The part of the checked piece, as `inspect` labels it, or "all" for all together.
        source_part: The part of the source, likewise.
    """

    source: str
    first_bar: int
    last_bar: int
    source_first_bar: int
    source_last_bar: int
    transposition: int
    notes: int
    texture: str
    part: str
    source_part: str


@dataclass(frozen=True)
class Originality:
    """The result of `originality`.

    Attributes:
        notes: The number of notes in the checked piece, after quantisation.
        copied_share: The fraction of those notes, from 0 to 1, that are in any copied passage.
        passages: The copied passages, in order of their first bar. A passage is omitted if longer
            ones already cover half of its notes.
        notices: Warnings, such as for skipped files.
    """

    notes: int
    copied_share: float
    passages: list[Passage]
    notices: list[str]


class _Finding(NamedTuple):
    """A passage, and its notes in the checked piece as onset * 128 + pitch."""

    passage: Passage
    note_keys: Array


def _describe_match(match: Match, source_name: str) -> _Finding:
    """Return the bars, parts, transposition and notes of a match with the piece `source_name`."""
    line, onsets, source_line, source_onsets = match
    note_keys = line.get_note_keys(onsets)
    first_bar, last_bar = line.get_bar_range(onsets)
    source_first_bar, source_last_bar = source_line.get_bar_range(source_onsets)
    transposition = line.top_pitches[onsets.start] - source_line.top_pitches[source_onsets.start]
    passage = Passage(
        source=source_name,
        first_bar=first_bar,
        last_bar=last_bar,
        source_first_bar=source_first_bar,
        source_last_bar=source_last_bar,
        transposition=int(transposition),
        notes=len(note_keys),
        texture=line.texture,
        part=line.part,
        source_part=source_line.part,
    )
    return _Finding(passage, note_keys)


def _find_passages(index: SeedIndex, source: Piece, source_name: str) -> Iterator[_Finding]:
    """Yield every significant match between the lines in `index` and those of `source`."""
    for source_line in extract_lines(source, align_to_grid(source)):
        for match in index.find_matches(source_line):
            for significant_match in select_significant_matches(match):
                yield _describe_match(significant_match, source_name)


def _merge_findings(findings: list[_Finding]) -> tuple[list[Passage], int]:
    """Return the passages to report, by first bar, and the number of notes that all of them cover.

    A passage is reported only if over half of its notes are in no longer passage.
    """
    passages = []
    copied_keys: set[int] = set()
    for passage, note_keys in sorted(findings, key=lambda finding: -finding.passage.notes):
        new_keys = set(note_keys.tolist()) - copied_keys
        if 2 * len(new_keys) > len(note_keys):
            passages.append(passage)
        copied_keys |= new_keys
    passages.sort(key=lambda passage: passage.first_bar)
    return passages, len(copied_keys)


@normalise_arguments
def originality(
    path: Sources,
    corpus: Sources,
    *,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    progress: Progress | None = None,
) -> Originality:
    """Find the passages of a piece that repeat a piece of a corpus, in any key and at any tempo.

    Each part, and all parts together, is compared with each part of each corpus piece: whole, as
    its top voice and as its bottom voice. A passage has the same intervals for at least 12 notes
    and 8 onsets, and more variety than a scale or a repeated figure. It also has mostly the same
    rhythm, unless its intervals are very varied.

    Args:
        path: The piece to check. If the corpus includes it, it is not compared with itself.
        corpus: The music to compare it with: files, directories, pieces or named data sets.
        track: The tracks of `path` to check, by number, "TRACK:CHANNEL" or name; by default, all.
            All tracks of the corpus are read.
        metre: A time signature, such as "3/4", to use instead of that of `path`.
        drums: The parts of `path` that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar of `path`, in quarters; see `read`.
        progress: Receives notices and progress in reading the corpus.

    Returns:
        The copied passages, and the fraction of the notes that they cover.

    Raises:
        InputError: If the piece is too short to contain a passage, or the corpus has no other
            usable piece.
    """
    log = NoticeLog(progress)
    piece_path, piece = read_single_piece(
        path, ReadOptions.from_arguments(track, metre, drums, pickup), log
    )
    alignment = align_to_grid(piece)
    lines = extract_lines(piece, alignment)
    note_count = len(quantise_piece(piece, alignment))
    if note_count < MIN_PASSAGE_NOTES or not any(len(line.seed_hashes) for line in lines):
        raise InputError(
            f"{piece_path} is too short to check: a passage needs at least {MIN_PASSAGE_NOTES} "
            f"notes on {SEED_LENGTH + 1} onsets"
        )
    if all(line.measure_variety(slice(None), use_rhythm=True) < MIN_VARIETY for line in lines):
        log(
            f"{piece_path} has so little variety that even an exact match could be a coincidence, "
            "so none is reported"
        )

    index = SeedIndex(lines)
    findings: list[_Finding] = []
    compared_count = 0
    for source_name, source in iter_corpus_pieces(corpus, ReadOptions(), log):
        # A piece that was edited after it was read is compared with the file that it came from.
        if is_same_file(source_name, piece_path) and np.isin(piece.notes, source.notes).all():
            log(f"{piece_path} is in the corpus, and is not compared with itself")
            continue
        findings.extend(_find_passages(index, source, str(source_name)))
        compared_count += 1
    if compared_count == 0:
        raise InputError(f"`corpus` contains nothing but {piece_path} itself")

    passages, copied_count = _merge_findings(findings)
    return Originality(note_count, copied_count / note_count, passages, log.notices)
