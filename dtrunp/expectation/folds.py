"""Choosing each model's training data, so that no model scores a piece that it was trained on.

Two pieces *match* if `DuplicateIndex` finds them to be the same tune, in any key.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from ..corpus.duplicates import DuplicateIndex, is_distinctive
from ..errors import InputError
from ..files import is_same_file
from ..music.piece import Piece, group_rows_by_part
from ..music.quantise import align_to_grid, quantise_piece
from ..music.score import Score
from ..progress import NoticeCallback
from .predictor_factory import NamedSequence
from .stimulus import Stimulus

MIN_FOLD_COUNT = 2
_MAX_MODEL_COUNT_WITHOUT_NOTICE = 10


class TrainingJob(NamedTuple):
    """One model to train, and the stimuli that it will score."""

    training_pieces: list[NamedSequence]
    stimulus_indices: Sequence[int]
    left_out: list[str]  # the names of the corpus pieces that match those stimuli


def extract_distinctive_parts(piece: Piece) -> list[Score]:
    """Return the quantised parts that are varied enough to identify `piece`.

    A piece with one part gives none, since it is already matched as a whole.
    """
    rows_by_part = group_rows_by_part(piece.notes)
    if len(rows_by_part) <= 1:
        return []
    alignment = align_to_grid(piece)
    parts = (quantise_piece(piece, alignment, rows) for rows in rows_by_part)
    return [part for part in parts if is_distinctive(part)]


class IndexedCorpus:
    """A corpus that can be searched for the pieces that match a stimulus, whole or in one part.

    Attributes:
        pieces: The corpus's pieces.
        parts: The distinctive parts of each piece. It may be empty instead.
    """

    def __init__(
        self,
        pieces: Sequence[NamedSequence],
        parts: Sequence[Sequence[Score]],
        names_are_paths: bool,
    ) -> None:
        """With `names_are_paths`, a piece also matches a stimulus that is the same file."""
        self.pieces = pieces
        self.parts = parts
        self._names_are_paths = names_are_paths
        self._scores = [piece.sequence.score for piece in pieces]  # the pieces, then their parts
        self._piece_index_by_score = list(range(len(pieces)))
        for piece_index, piece_parts in enumerate(parts):
            self._scores.extend(piece_parts)
            self._piece_index_by_score.extend([piece_index] * len(piece_parts))

    @cached_property
    def _duplicate_index(self) -> DuplicateIndex:
        return DuplicateIndex(self._scores)

    def find_matches(self, stimulus: Stimulus) -> tuple[int, ...]:
        """Return the sorted indices of the pieces that match `stimulus`."""
        score_indices = self._duplicate_index.find_duplicates(stimulus.sequence.score)
        matches = {self._piece_index_by_score[index] for index in score_indices}
        if self._names_are_paths:
            for index, piece in enumerate(self.pieces):
                has_same_name = piece.name.endswith(stimulus.path.name)  # saves a system call
                if has_same_name and is_same_file(piece.name, stimulus.path):
                    matches.add(index)
        return tuple(sorted(matches))

    def get_names(self, piece_indices: Iterable[int]) -> list[str]:
        return [self.pieces[index].name for index in piece_indices]


def make_folds(
    stimuli: Sequence[Stimulus],
    folds: int | str | Sequence[Sequence[int]],
    keep_matches_together: bool,
    seed: int,
    notify: NoticeCallback,
) -> list[list[int]]:
    """Return the sorted stimulus indices of each cross-validation fold.

    `folds` is a count, "all" for one fold per stimulus, or the folds themselves. Given a count,
    matching stimuli share a fold, so there may be fewer folds than requested. The exception is one
    fold per stimulus without `keep_matches_together`, which is IDyOM's leave-one-out.
    """
    stimulus_count = len(stimuli)
    if not isinstance(folds, int | str):
        if sorted(index for fold in folds for index in fold) != list(range(stimulus_count)):
            raise InputError(
                f"`folds` must contain each index from 0 to {stimulus_count - 1} exactly once"
            )
        return [sorted(fold) for fold in folds]

    requested_count = max(stimulus_count, MIN_FOLD_COUNT) if isinstance(folds, str) else folds
    if requested_count == stimulus_count and not keep_matches_together:
        return [[index] for index in range(stimulus_count)]

    duplicate_index = DuplicateIndex([stimulus.sequence.score for stimulus in stimuli])
    assigned_folds = duplicate_index.assign_folds(min(requested_count, stimulus_count), seed)
    fold_count = len(assigned_folds)
    if fold_count < MIN_FOLD_COUNT or requested_count > stimulus_count:
        raise InputError(
            f"`folds` {folds} needs at least {requested_count} different pieces, "
            f"but the stimuli have {fold_count}"
        )
    if fold_count < requested_count:
        notify(
            f"matching stimuli share a fold, so there are {fold_count} folds, not {requested_count}"
        )
    return [sorted(fold) for fold in assigned_folds]


def plan_training_jobs(
    stimuli: Sequence[Stimulus],
    corpus: IndexedCorpus,
    folds: Sequence[Sequence[int]] | None,
    leave_out_matches: bool,
    notify: NoticeCallback,
) -> list[TrainingJob]:
    """Return the models to train, such that each stimulus is scored by exactly one.

    With `folds`, each fold has a model of the corpus and of the other folds. Without them, each
    distinct set of matches has a model, so that no stimulus loses the corpus pieces that match only
    another. Matches get a notice, and stay in the training data unless `leave_out_matches`.
    """
    excluded_by_stimulus: list[tuple[int, ...]] = []  # indices of corpus pieces
    for stimulus in stimuli:
        matches = corpus.find_matches(stimulus)
        excluded_by_stimulus.append(matches if leave_out_matches else ())
        if not matches:
            continue
        if leave_out_matches and not folds and len(matches) == len(corpus.pieces):
            raise InputError(
                f"every piece of `corpus` matches {stimulus.path}, so nothing is left to train on"
            )
        treatment = "left out of" if leave_out_matches else "kept in"
        names = ", ".join(corpus.get_names(matches))
        notify(f"{stimulus.path} matches corpus pieces, {treatment} its training data: {names}")

    jobs = []
    for stimulus_indices in folds or _group_by_excluded_pieces(excluded_by_stimulus, notify):
        excluded = {piece for index in stimulus_indices for piece in excluded_by_stimulus[index]}
        pieces = [piece for index, piece in enumerate(corpus.pieces) if index not in excluded]
        if folds:
            held_out = set(stimulus_indices)
            pieces += [
                NamedSequence(str(stimulus.path), stimulus.sequence)
                for index, stimulus in enumerate(stimuli)
                if index not in held_out
            ]
        jobs.append(TrainingJob(pieces, stimulus_indices, corpus.get_names(sorted(excluded))))
    return jobs


def _group_by_excluded_pieces(
    excluded_by_stimulus: Sequence[tuple[int, ...]], notify: NoticeCallback
) -> list[list[int]]:
    """Return groups of the indices of stimuli that exclude the same corpus pieces.

    Each group needs its own model, so many groups get a notice.
    """
    groups: dict[tuple[int, ...], list[int]] = {}
    for stimulus_index, excluded in enumerate(excluded_by_stimulus):
        groups.setdefault(excluded, []).append(stimulus_index)
    if len(groups) > _MAX_MODEL_COUNT_WITHOUT_NOTICE:
        notify(
            f"{len(groups)} models must be trained; to score a corpus against itself, "
            "`folds` is much faster"
        )
    return list(groups.values())
