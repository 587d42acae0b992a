"""`Corpus`: quantised pieces in training, validation and test splits, loaded on demand."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from ..arrays import Array
from ..errors import InputError, require_choice
from ..music.quantise import quantise_parts
from ..music.score import Score
from ..progress import NoticeLog
from .read_options import ReadOptions
from .score_store import ScoreStore
from .sources import Source, Sources, filter_usable_pieces, find_sources, require_usable_pieces

T = TypeVar("T")

SPLITS = ("train", "valid", "test")
_SPLIT_BY_DIRECTORY_NAME = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "test": "test",
    "testing": "test",
}
_HELD_OUT_FRACTION = 0.1  # for each of validation and test
_FINGERPRINT_BYTES = 8


class Communicator(Protocol):
    """A group of `size` processes that load one corpus together, such as MPI ranks."""

    rank: int
    size: int

    def all_gather(self, value: T) -> list[T]:
        """Return every process's `value`, by rank."""


@dataclass(frozen=True, slots=True)
class CorpusEntry:
    """One piece of a corpus: its statistics, and a function that loads its score.

    Attributes:
        name: The file's path, or the piece's title.
        fingerprint: A hash that is equal for copies of the piece; see `compute_fingerprint`.
        checksum: A CRC-32 that changes with any note.
        note_count: The number of notes, with those that several parts double counted once.
        onset_count: The number of distinct onsets.
        end_tick: The last onset or, if it is later, `Score.end`.
        load_score: Returns the score.
        reader_rank: The rank that has the score in its own store. Others read the file again.
        weight: The relative frequency with which training samples the piece.
    """

    name: str
    fingerprint: int
    checksum: int
    note_count: int
    onset_count: int
    end_tick: int
    load_score: Callable[[], Score]
    reader_rank: int = 0
    weight: float = 1.0

    @classmethod
    def from_score(
        cls, name: str, score: Score, load_score: Callable[[], Score] | None = None
    ) -> "CorpusEntry":
        """Build the entry for `score`. Without `load_score`, the entry keeps it in memory."""
        pitches = score.merge_parts().pitch
        return cls(
            name=name,
            fingerprint=compute_fingerprint(pitches),
            checksum=zlib.crc32(score.to_flat_array().astype("<i8").tobytes()),
            note_count=len(pitches),
            onset_count=int(np.count_nonzero(np.diff(score.onset))) + 1,
            end_tick=max(int(score.onset.max(initial=0)), score.end),
            load_score=load_score or (lambda: score),
        )


@dataclass(frozen=True)
class Corpus:
    """Three splits of pieces. `is_roll` marks benchmark piano rolls, which have no durations."""

    name: str
    train: list[CorpusEntry]
    valid: list[CorpusEntry]
    test: list[CorpusEntry]
    is_roll: bool = False

    def get_split(self, split: str) -> list[CorpusEntry]:
        """Return the entries of one of `SPLITS` or of "all". None at all raises `InputError`."""
        require_choice("`split`", split, (*SPLITS, "all"))
        split_names = SPLITS if split == "all" else (split,)
        entries = [entry for name in split_names for entry in getattr(self, name)]
        if not entries:
            raise InputError(f"{self.name} has no {split} pieces; try `split` all")
        return entries


def compute_fingerprint(pitches: Array) -> int:
    """Return a 64-bit hash of a piece's pitch intervals.

    It is equal for copies of the piece, whatever their key, tempo, resolution or track layout.
    """
    intervals = np.diff(pitches).astype(np.int8)
    return int.from_bytes(hashlib.sha256(intervals.tobytes()).digest()[:_FINGERPRINT_BYTES])


def _choose_split(fingerprint: int) -> str:
    """Map a piece's 64-bit hash to "valid" (lowest values), "test" (highest) or "train"."""
    uniform_value = fingerprint / 2 ** (8 * _FINGERPRINT_BYTES)
    if uniform_value < _HELD_OUT_FRACTION:
        return "valid"
    return "test" if uniform_value >= 1 - _HELD_OUT_FRACTION else "train"


def _fill_empty_splits(fingerprints: dict[str, list[int]]) -> None:
    """Move one fingerprint, in place, from the largest split into each empty one.

    Training has priority, then validation, then test: a split gives up its only fingerprint just
    to a split of higher priority.
    """
    for split in SPLITS:
        if fingerprints[split]:
            continue
        donor = max(reversed(SPLITS), key=lambda name: len(fingerprints[name]))
        donor_has_lower_priority = SPLITS.index(donor) > SPLITS.index(split)
        if len(fingerprints[donor]) > 1 or donor_has_lower_priority:
            # The test split holds the highest fingerprints, so it takes the donor's highest.
            fingerprints[split].append(fingerprints[donor].pop(-1 if split == "test" else 0))


def split_by_fingerprint(
    entries: Sequence[CorpusEntry],
) -> tuple[list[CorpusEntry], list[CorpusEntry], list[CorpusEntry]]:
    """Return the training, validation and test entries, about 80/10/10, in their original order.

    The split depends only on a piece's fingerprint, so copies stay together, and adding files
    moves no others. The exception is a corpus so small that a split would be empty.
    """
    if not entries:
        return [], [], []
    fingerprints: dict[str, list[int]] = {split: [] for split in SPLITS}
    for fingerprint in sorted({entry.fingerprint for entry in entries}):
        fingerprints[_choose_split(fingerprint)].append(fingerprint)
    _fill_empty_splits(fingerprints)

    def select_entries(split: str) -> list[CorpusEntry]:
        members = set(fingerprints[split])
        return [entry for entry in entries if entry.fingerprint in members]

    return select_entries("train"), select_entries("valid"), select_entries("test")


def _read_score(path: Path, read_options: ReadOptions) -> Score:
    """Read the file at `path` with `read_options`, and return its quantised score."""
    score, _ = quantise_parts(read_options.apply_to(read_options.read_file(path)))
    return score


def _read_entries(
    sources: Sequence[Source], read_options: ReadOptions, log: NoticeLog, strict: bool
) -> list[CorpusEntry]:
    """Return an entry for each usable source, with the scores in a temporary `ScoreStore`.

    If `strict`, an unusable source raises `InputError` instead of being skipped with a notice.
    """
    store = ScoreStore()
    entries = []
    for name, piece in filter_usable_pieces(sources, read_options, log, strict):
        score, _ = quantise_parts(piece)
        entries.append(CorpusEntry.from_score(str(name), score, store.add_score(score)))
    return entries


def _read_entries_across_ranks(
    paths: Sequence[Source], read_options: ReadOptions, log: NoticeLog, communicator: Communicator
) -> list[CorpusEntry]:
    """Read this rank's shard of the files, and return the entries of all shards in file order.

    Every rank logs all the ranks' notices. An entry from another rank loads from its file.
    """
    local_notices: list[str] = []
    shard = paths[communicator.rank :: communicator.size]
    shard_log = NoticeLog(log.progress, local_notices.append)
    local_entries = {
        entry.name: replace(entry, reader_rank=communicator.rank)
        for entry in _read_entries(shard, read_options, shard_log, strict=len(paths) == 1)
    }
    # The local store cannot be pickled, so other ranks get a loader that reads the file.
    picklable_entries = {
        name: replace(entry, load_score=partial(_read_score, Path(name), read_options))
        for name, entry in local_entries.items()
    }
    entries_by_name = local_entries
    for rank_entries, rank_notices in communicator.all_gather((picklable_entries, local_notices)):
        entries_by_name = rank_entries | entries_by_name
        for message in rank_notices:
            log(message)
    return [entries_by_name[str(path)] for path in paths if str(path) in entries_by_name]


def _get_declared_split(entry: CorpusEntry, sources: Sources) -> str | None:
    """Return the split whose subdirectory holds the entry, if `sources` is one directory."""
    if not isinstance(sources, Path):
        return None
    directory_names = Path(entry.name).relative_to(sources).parts[:-1]
    return _SPLIT_BY_DIRECTORY_NAME.get(directory_names[0].lower()) if directory_names else None


def load_corpus_from_sources(
    name: str,
    sources: Sources,
    read_options: ReadOptions,
    log: NoticeLog,
    communicator: Communicator | None,
) -> Corpus:
    """Read and split a directory, files or objects. A `communicator`'s ranks divide the reading.

    A directory's train/, valid/ and test/ subdirectories are used as they are. Without train/, the
    files outside the other two are for training. Without valid/, validation pieces are split off
    the training pieces, and so are test pieces if there is no test/ either.
    """
    expanded = find_sources(sources, log)
    are_all_files = all(isinstance(source, Path) for source in expanded)
    if communicator and communicator.size > 1 and are_all_files:
        entries = _read_entries_across_ranks(expanded, read_options, log, communicator)
    else:
        entries = _read_entries(expanded, read_options, log, strict=len(expanded) == 1)
    require_usable_pieces(len(entries), len(expanded))

    entries_by_split: dict[str | None, list[CorpusEntry]] = {key: [] for key in (*SPLITS, None)}
    for entry in entries:
        entries_by_split[_get_declared_split(entry, sources)].append(entry)
    train, valid, test = (entries_by_split[split] for split in SPLITS)
    if train:
        for entry in entries_by_split[None]:
            log(f"skipped {entry.name}: outside the directory's train/, valid/ and test/")
    else:
        train = entries_by_split[None]
    if not valid:
        train, valid, held_out = split_by_fingerprint(train)
        if test:
            train += held_out
        else:
            test = held_out
    return Corpus(name, train, valid, test)
