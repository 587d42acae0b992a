"""Selecting and weighting the pieces of a corpus that a run trains and validates on."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..arrays import count_to_reach
from ..corpus.corpus import Corpus, CorpusEntry
from ..music.melody import extract_top_voice
from ..music.score import Score
from ..music.time import TICKS_PER_QUARTER
from ..progress import NoticeCallback
from ..tokenization.tokenizer import Tokenizer, TokenSequence
from .default_hyperparameters import filter_encodable_entries
from .options import TrainOptions
from .ranks import MpiCommunicator

_MAX_VALIDATION_NOTES = 100_000  # more would cost time and change no decision
_NOMINAL_BAR_TICKS = 4 * TICKS_PER_QUARTER


class TrainingData(NamedTuple):
    """This rank's training pieces, and the validation pieces, which are the same on every rank."""

    training_entries: list[CorpusEntry]
    validation_pieces: list[TokenSequence]


def compute_corpus_fingerprint(corpus: Corpus) -> str:
    """Return a hash that changes with any note of the training or validation split."""
    checksums = [[entry.checksum for entry in split] for split in (corpus.train, corpus.valid)]
    return hashlib.sha256(repr(checksums).encode()).hexdigest()


def _find_subdirectories(entries: Sequence[CorpusEntry]) -> list[tuple[str, ...]]:
    """Return each entry's first directory below the entries' common one, or () if it has none."""
    directories = [os.path.abspath(os.path.dirname(entry.name)) for entry in entries]
    prefix_length = len(os.path.commonpath(directories)) + len(os.sep)
    return [Path(directory[prefix_length:]).parts[:1] for directory in directories]


def _assign_sampling_weights(
    entries: Sequence[CorpusEntry], options: TrainOptions
) -> list[CorpusEntry]:
    """Return the entries with the weights that the options `excerpt` and `balance` imply.

    With `excerpt`, a piece is sampled in proportion to the number of excerpts in it. With
    `balance`, a subdirectory's fraction of the sampled notes grows as the square root of its size.
    """
    subdirectories = _find_subdirectories(entries)
    note_counts = Counter[tuple[str, ...]]()
    for subdirectory, entry in zip(subdirectories, entries, strict=True):
        note_counts[subdirectory] += entry.note_count
    weighted_entries = []
    for subdirectory, entry in zip(subdirectories, entries, strict=True):
        weight = 1.0
        if options.excerpt:
            weight = max(entry.end_tick / (_NOMINAL_BAR_TICKS * options.excerpt), 1.0)
        if options.balance:
            weight /= note_counts[subdirectory] ** 0.5
        weighted_entries.append(replace(entry, weight=weight))
    return weighted_entries


def _select_shard(entries: list[CorpusEntry], communicator: MpiCommunicator) -> list[CorpusEntry]:
    """Return the entries that this rank trains on, which are never none.

    If every rank read some of the corpus, each keeps the pieces that it read.
    """
    if len({entry.reader_rank for entry in entries}) == communicator.size:
        return [entry for entry in entries if entry.reader_rank == communicator.rank]
    return entries[communicator.rank :: communicator.size] or entries


def _load_top_voice(entry: CorpusEntry) -> Score:
    return extract_top_voice(entry.load_score().merge_parts())


def _add_top_voices(entries: list[CorpusEntry]) -> list[CorpusEntry]:
    """Return the entries, followed by a copy of each that loads only its top voice."""
    top_voices = [replace(entry, load_score=partial(_load_top_voice, entry)) for entry in entries]
    return entries + top_voices


def select_training_data(
    corpus: Corpus,
    tokenizer: Tokenizer,
    options: TrainOptions,
    communicator: MpiCommunicator,
    notify: NoticeCallback,
) -> TrainingData:
    """Return this rank's training entries, and a bounded, tokenized sample for validation."""
    training_entries = filter_encodable_entries(tokenizer, corpus.train, notify)
    validation_entries = filter_encodable_entries(tokenizer, corpus.valid, notify)
    if not validation_entries:
        notify(
            "there is only one piece, so it is also the validation piece, and validation scores "
            "are optimistic"
        )
        validation_entries = training_entries
    # Sorting by a hash of the notes gives a sample that does not depend on the files' order.
    validation_entries = sorted(validation_entries, key=lambda entry: entry.fingerprint)
    note_counts = [entry.note_count for entry in validation_entries]
    validation_entries = validation_entries[: count_to_reach(note_counts, _MAX_VALIDATION_NOTES)]

    if options.balance or options.excerpt:
        training_entries = _assign_sampling_weights(training_entries, options)
    training_entries = _select_shard(training_entries, communicator)
    if options.top_voices:
        training_entries = _add_top_voices(training_entries)
        validation_entries = _add_top_voices(validation_entries)
    validation_pieces = [tokenizer.encode(entry.load_score()) for entry in validation_entries]
    return TrainingData(training_entries, validation_pieces)
