"""The recall paper's experiment: train on the first half of each song, and test on the second."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np

from ..arrays import Array
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources
from ..errors import InputError, require_range
from ..memory.baselines import compute_baseline_hit_ratios
from ..memory.ensemble import MAX_CAPACITY, MicrocodeBatch, SparseEnsemble
from ..memory.learning import iter_gradient_epochs, iter_paper_epochs
from ..music.piece import Piece, TrackSelector
from ..options import normalise_arguments
from ..progress import NoticeLog, Progress
from ..tokenization.melody import (
    MELODY_VOCABULARY_SIZE,
    REST_PITCH,
    decode_melody,
    get_token_pitches,
    transpose_tokens,
)
from .melodies import MIN_MELODY_NOTES, SongReport, TokenizedMelody, read_melodies
from .options import RecallKeywords, RecallOptions

_MIN_CAPACITY_PERCENTAGE = 0.01
_MAX_CAPACITY_PERCENTAGE = 1000


@dataclass(frozen=True)
class Playback:
    """The first song, as the ensemble continues it from its opening notes.

    Attributes:
        cue_notes: The number of opening notes that the ensemble was given.
        notes_before_slip: The number of notes after the cue that precede its first error.
        notes_after_cue: The number of notes that the song has after the cue.
        original: The song's melody.
        recalled: The cue and the ensemble's continuation, in the song's key and tempo.
    """

    cue_notes: int
    notes_before_slip: int
    notes_after_cue: int
    original: Piece
    recalled: Piece


@dataclass(frozen=True)
class Recall:
    """The result of `recall`.

    A *hit ratio* is the fraction, from 0 to 1, of tokens that a model predicts exactly from the
    tokens before them. A token is a pitch or a rest, with its duration. "Train" refers to the
    songs' first halves, and "test" to their second halves.

    Attributes:
        songs: How each file was read.
        tokens: The total number of tokens in the songs.
        microcodes: The number of microcodes that the ensemble stores after training.
        capacity: The option `capacity`, as a number of microcodes.
        distinct_codes: The number of distinct microcodes in the first halves.
        train_hit_ratio: The ensemble's hit ratio on the first halves.
        test_hit_ratio: The ensemble's hit ratio on the second halves.
        ppm_train_hit_ratio: That of PPM-C, with all the microcodes, on the first halves.
        ppm_test_hit_ratio: That of PPM-C on the second halves.
        ngram_order: The n, up to `max_order`, of the n-gram model with the best test hit ratio.
        ngram_train_hit_ratio: That n-gram model's hit ratio on the first halves.
        ngram_test_hit_ratio: That n-gram model's hit ratio on the second halves.
        codes_by_order: The number of stored microcodes of each length, from 2 to `max_order`.
        playback: The first song continued from `cue` notes, or None if `cue` was not given.
        notices: Warnings, such as for skipped files.
    """

    songs: list[SongReport]
    tokens: int
    microcodes: int
    capacity: int
    distinct_codes: int
    train_hit_ratio: float
    test_hit_ratio: float
    ppm_train_hit_ratio: float
    ppm_test_hit_ratio: float
    ngram_order: int
    ngram_train_hit_ratio: float
    ngram_test_hit_ratio: float
    codes_by_order: dict[int, int]
    playback: Playback | None
    notices: list[str]


class EpochMetrics(NamedTuple):
    """The ensemble's state after an epoch. `Recall` describes the fields."""

    train_hit_ratio: float
    test_hit_ratio: float
    codes_by_order: dict[int, int]


def parse_capacity(capacity: int | str, distinct_code_count: int) -> int:
    """Return the number of codes for `capacity`: a count, or a percentage of the distinct codes."""
    text = str(capacity).strip()
    is_percentage = text.endswith("%")
    try:
        number = float(text[:-1]) if is_percentage else int(text)
    except ValueError:
        raise InputError(
            f"`capacity` must be a whole number or a percentage such as 25%, not {text!r}"
        ) from None
    if is_percentage:
        require_range(
            "`capacity` as a percentage", number, _MIN_CAPACITY_PERCENTAGE, _MAX_CAPACITY_PERCENTAGE
        )
        return max(round(number / 100 * distinct_code_count), 1)
    require_range("`capacity`", number, 1, MAX_CAPACITY)
    return int(number)


class RecallExperiment:
    """A sparse ensemble that is being trained on the first halves of some songs.

    As in the paper, it starts with a random sample of the codes that occur in them.

    Attributes:
        songs: The tokens of each song.
        split_indices: The position at which each song's second half starts.
        distinct_code_count: The number of distinct codes in the first halves.
        capacity: The requested number of codes, which may exceed `distinct_code_count`.
        ensemble: The model.
    """

    def __init__(self, songs: Sequence[Array], options: RecallOptions, seed: int) -> None:
        self.songs = songs
        self.split_indices = [len(song) // 2 for song in songs]
        self._first_halves = [
            song[:split] for song, split in zip(songs, self.split_indices, strict=True)
        ]
        all_codes = MicrocodeBatch.from_songs(self._first_halves, options.max_order)
        self.distinct_code_count = all_codes.code_count
        self.capacity = parse_capacity(options.capacity, self.distinct_code_count)

        usable_capacity = min(self.capacity, self.distinct_code_count)
        self.ensemble = SparseEnsemble(
            usable_capacity, options.max_order, MELODY_VOCABULARY_SIZE, seed
        )
        self.ensemble.insert_random_codes(
            all_codes,
            self.capacity,
            song_index=0,
            insertion_visit=-len(songs),  # their counts already cover all the songs
        )
        if options.rule == "paper":
            self._epochs = iter_paper_epochs(self.ensemble, self._first_halves, all_codes)
        else:
            self._epochs = iter_gradient_epochs(self.ensemble, self._first_halves)

    def train_epochs(self, epoch_count: int = 1) -> "RecallExperiment":
        """Train for `epoch_count` more epochs, and return this experiment."""
        for _ in range(epoch_count):
            next(self._epochs)
        return self

    def compute_metrics(self) -> EpochMetrics:
        """Measure the ensemble. A song's first token has no history, and is not scored."""
        start_indices = [1] * len(self.songs)
        return EpochMetrics(
            train_hit_ratio=self.ensemble.compute_hit_ratio(self._first_halves, start_indices),
            test_hit_ratio=self.ensemble.compute_hit_ratio(self.songs, self.split_indices),
            codes_by_order=self.ensemble.count_codes_by_order(),
        )


def _build_playback(ensemble: SparseEnsemble, song: TokenizedMelody, cue: int) -> Playback:
    """Continue `song` from its first `cue` notes, and compare the result with the original."""
    is_note = get_token_pitches(song.tokens) != REST_PITCH
    cue_length = int(np.flatnonzero(is_note)[cue - 1]) + 1  # in tokens, which include rests
    (recalled_tokens,) = ensemble.decode_continuations([song.tokens[:cue_length]], len(song.tokens))
    error_positions = np.flatnonzero(recalled_tokens != song.tokens)
    first_error = error_positions[0] if len(error_positions) else len(song.tokens)

    def render_in_original_key(tokens: Array, name: str) -> Piece:
        transposed = transpose_tokens(tokens, -song.melody.key.normalising_shift)
        return song.render_piece(decode_melody(transposed, song.melody.score), name)

    return Playback(
        cue_notes=cue,
        notes_before_slip=int(is_note[cue_length:first_error].sum()),
        notes_after_cue=int(is_note[cue_length:].sum()),
        original=render_in_original_key(song.tokens, "Original"),
        recalled=render_in_original_key(recalled_tokens, "Recall"),
    )


@normalise_arguments
def recall(
    paths: Sources,
    *,
    cue: int | None = None,
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Unpack[RecallKeywords],
) -> Recall:
    """Run the recall experiment of Han, Kim and Zhang on the melodies of some pieces.

    Each melody is transposed to C major or A minor. A sparse ensemble learns the first halves in
    turn and predicts the second halves, and is compared with PPM-C and with n-gram models.

    Args:
        paths: The music: files, directories or pieces. A melody of fewer than 8 notes is skipped.
        cue: If given, also continue the first song from this many of its opening notes.
        track: The tracks to read, by number, "TRACK:CHANNEL" or name. By default the melody is
            chosen from all of them.
        metre: A time signature, such as "3/4", to use instead of the files' own.
        drums: The parts that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar, in quarters; see `read`.
        seed: The seed for the random choice of microcodes.
        progress: Receives notices as they occur.
        **options: `max_order`, `capacity`, `rule` and `epochs`; see `RecallOptions`.

    Returns:
        The hit ratios, the ensemble's size and, with `cue`, the continuation.

    Raises:
        InputError: If no file has a usable melody, or an argument is out of range.
    """
    log = NoticeLog(progress)
    recall_options = RecallOptions(**options)
    parse_capacity(recall_options.capacity, 1)  # to reject a bad value before any file is read
    songs = read_melodies(
        paths, ReadOptions.from_arguments(track, metre, drums, pickup), log, MIN_MELODY_NOTES
    )
    require_range("`cue`", cue, 1, len(songs[0].melody.score) - 1)

    with log.report_compilation():
        experiment = RecallExperiment([song.tokens for song in songs], recall_options, seed)
        metrics = experiment.train_epochs(recall_options.epochs).compute_metrics()
        train_baselines, test_baselines = compute_baseline_hit_ratios(
            experiment.songs, experiment.split_indices, recall_options.max_order
        )
        playback = None if cue is None else _build_playback(experiment.ensemble, songs[0], cue)

    best_ngram_index = int(np.argmax(test_baselines.ngrams))
    return Recall(
        songs=[song.build_report() for song in songs],
        tokens=sum(len(song.tokens) for song in songs),
        microcodes=len(experiment.ensemble),
        capacity=experiment.capacity,
        distinct_codes=experiment.distinct_code_count,
        train_hit_ratio=metrics.train_hit_ratio,
        test_hit_ratio=metrics.test_hit_ratio,
        ppm_train_hit_ratio=train_baselines.ppm,
        ppm_test_hit_ratio=test_baselines.ppm,
        ngram_order=best_ngram_index + 1,
        ngram_train_hit_ratio=float(train_baselines.ngrams[best_ngram_index]),
        ngram_test_hit_ratio=float(test_baselines.ngrams[best_ngram_index]),
        codes_by_order=metrics.codes_by_order,
        playback=playback,
        notices=log.notices,
    )
