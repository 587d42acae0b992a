"""Training small networks on a user's corpus, as part of a surprise analysis.

A corpus model averages the predictions of one or more networks. With the method "joined", it
multiplies that mean with PPM experts, using mixer weights that have to be fitted on held-out music.
Training therefore runs in *rounds*: each holds out a different part of the corpus, trains a network
on the rest, and records that network's and the experts' predictions for the held-out pieces.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..arrays import Array, count_to_reach
from ..corpus.corpus import CorpusEntry
from ..corpus.duplicates import DuplicateIndex, compute_content_sort_key
from ..inference.network_predictor import to_legato_score
from ..kernels.cpu.backend import CpuBackend
from ..models.corpus_model import CorpusModel
from ..models.mixers import ExpertPredictions, ProductMixer
from ..models.model import Model
from ..models.product_predictor import TARGETS, PpmExpertSet
from ..network.architecture import Architecture
from ..tokenization.note_sequence import NoteSequence
from .config import TrainingConfig
from .loop import TrainingLoop
from .trainer import Trainer

MIN_FOLDS_TO_SHARE_NETWORKS = 9

_LARGE_CORPUS_NOTES = 40_000
_SMALL_CORPUS_ROUNDS = 4  # each holds out a quarter
_LARGE_CORPUS_PARTITIONS = 10  # its only round holds out one of them

_UPDATES_PER_ROOT_NOTE = 8  # times the square root of the note count
_MIN_UPDATES = 100
_MAX_UPDATES = 8000

_MIXER_FITTING_NOTES = 30_000  # over all networks
_MAX_FITTING_NOTES_PER_PIECE = _MIXER_FITTING_NOTES // _SMALL_CORPUS_ROUNDS

# For each held-out piece and each target, the experts' predictions, one block of notes at a time.
_HeldOutPredictions = dict[NoteSequence, dict[str, list[ExpertPredictions]]]


class _EnsembleMember(NamedTuple):
    """A network's weights, and predictions for pieces that it and its experts did not train on."""

    weights: dict[str, Array]
    held_out_predictions: _HeldOutPredictions


def _train_network(
    pieces: Sequence[NoteSequence], architecture: Architecture, thread_count: int | None, seed: int
) -> Model:
    """Return a model trained on `pieces`, for a number of updates that depends on their size."""
    note_count = sum(len(piece) for piece in pieces)
    update_count = round(_UPDATES_PER_ROOT_NOTE * math.sqrt(note_count))
    config = TrainingConfig(
        update_count=min(max(update_count, _MIN_UPDATES), _MAX_UPDATES),
        batch_size=8,
        window_steps=64,
        learning_rate=0.01,
        weight_decay=0.3,
        dropout=0.2,
        distortion_probability=0.1,
        averaging_fraction=0.1,
        seed=seed,
    )
    entries = [CorpusEntry.from_score("", to_legato_score(piece)) for piece in pieces]
    trainer = Trainer(CpuBackend(threads=thread_count), architecture, config, entries)
    TrainingLoop(trainer).train_until(config.update_count)
    return Model(architecture, trainer.averaged_network.copy_weights())


def _predict_held_out_pieces(
    model: Model,
    training_pieces: Sequence[NoteSequence],
    held_out_pieces: Sequence[NoteSequence],
    thread_count: int | None,
) -> _HeldOutPredictions:
    """Return what `model`, and PPM experts of `training_pieces`, predict for each piece's start."""
    experts = PpmExpertSet(training_pieces)
    network_predictor = model.build_predictor(joined=False, threads=thread_count)
    predictions = {}
    for piece in held_out_pieces:
        first_notes = piece.score.select_notes(slice(_MAX_FITTING_NOTES_PER_PIECE))
        prefix = replace(piece, score=first_notes)
        network_predictions = list(network_predictor.score_sequence(prefix))
        predictions[piece] = {
            target: list(experts.iter_predictions(prefix, network_predictions, target))
            for target in TARGETS
        }
    return predictions


def _fit_mixer(
    members: Sequence[_EnsembleMember], corpus: Sequence[NoteSequence], target: str
) -> Array:
    """Return a `ProductMixer`'s parameters for `target`, from held-out pieces in `corpus` only.

    A shared network also has predictions for other pieces, which this model may have to score.

    `target` is the predicted note attribute, and each of `members` has one network's predictions
    for the pieces that it did not train on.
    """
    corpus_pieces = set(corpus)
    blocks = [
        block
        for member in members
        for piece, predictions in member.held_out_predictions.items()
        if piece in corpus_pieces
        for block in predictions[target]
    ]
    mixer = ProductMixer()
    mixer.fit(lambda: iter(blocks))
    return mixer.parameters


def _choose_round_exclusions(
    pieces: Sequence[NoteSequence], is_small: bool, corpus_count: int, seed: int
) -> list[set[NoteSequence]]:
    """Return, for each round, which of `pieces` it holds out. Duplicates are held out together.

    A round is one ensemble member's training. A small corpus (`is_small`) has up to
    `_SMALL_CORPUS_ROUNDS` of them, and a large one has one. `pieces` are those common to all
    `corpus_count` corpora, which are cross-validation training sets if there are several.
    """
    partition_count = _SMALL_CORPUS_ROUNDS if is_small else _LARGE_CORPUS_PARTITIONS
    duplicate_index = DuplicateIndex([piece.score for piece in pieces])
    partitions = duplicate_index.assign_folds(partition_count, seed)
    exclusions = [{pieces[index] for index in partition} for partition in partitions]
    if is_small and corpus_count == 1:
        return exclusions
    # Folds may have too few pieces in common to fill the rounds. They hold out each other's.
    round_count = _SMALL_CORPUS_ROUNDS if is_small else 1
    return [exclusions[index] if index < len(exclusions) else set() for index in range(round_count)]


def _choose_group_count(corpus_count: int, is_small: bool) -> int:
    """Return how many groups to divide `corpus_count` cross-validation training sets into.

    Each group shares one network for each ensemble member. `is_small` is whether a training set has
    fewer than `_LARGE_CORPUS_NOTES` notes.
    """
    group_count = min(corpus_count // 3, 4) if is_small else min(corpus_count // 2, 10)
    return max(group_count, 1)


def _split_pieces(
    all_pieces: Sequence[NoteSequence],
    group_corpora: Sequence[set[NoteSequence]],
    excluded: set[NoteSequence],
    held_out_note_count: int,
    rng: np.random.Generator,
) -> tuple[list[NoteSequence], list[NoteSequence]]:
    """Return the training pieces and the held-out pieces of a network that a group shares.

    It trains on the pieces that are in all of `group_corpora` and not `excluded` (or, if that
    leaves none, on the excluded ones too). The held-out pieces are a random sample of the others,
    with about `held_out_note_count` notes and at least one piece from each of the corpora.
    """
    shared = [piece for piece in all_pieces if all(piece in corpus for corpus in group_corpora)]
    training_pieces = [piece for piece in shared if piece not in excluded] or shared
    unavailable = set(shared) - excluded
    candidates = [piece for piece in all_pieces if piece not in unavailable]
    candidates = [candidates[index] for index in rng.permutation(len(candidates))]
    sample_size = count_to_reach([len(piece) for piece in candidates], held_out_note_count)
    held_out_pieces = candidates[:sample_size]
    for corpus in group_corpora:
        held_out_pieces.append(next(piece for piece in candidates if piece in corpus))
    return training_pieces, list(dict.fromkeys(held_out_pieces))


def add_trained_networks(
    models: Sequence[CorpusModel],
    corpora: Sequence[Sequence[NoteSequence]],
    thread_count: int | None,
    report_progress: Callable[[float], None],
) -> Iterator[CorpusModel]:
    """Yield each of `models` with one network per round and, if it is "joined", fitted mixers.

    Args:
        models: Corpus models without networks, all with the same method and seed.
        corpora: Each model's training pieces. Several corpora are the training sets of at least
            `MIN_FOLDS_TO_SHARE_NETWORKS` cross-validation folds. To save time, each round divides
            those into random groups, and a group shares a network that trains only on the pieces
            that all its corpora contain.
        thread_count: Number of CPU threads; None for one per available core.
        report_progress: Receives the fraction of the networks that have been trained.
    """
    seed = models[0].seed
    needs_mixers = models[0].method == "joined"
    is_small = sum(len(piece) for piece in corpora[0]) < _LARGE_CORPUS_NOTES
    units = 64 if is_small else 128
    architecture = Architecture(
        cell="gru",
        encoder_units=units,
        decoder_units=units,
        context_size=units,
        embedding_size=units,
    )
    # Sorting by content makes the result independent of the files' names and order.
    all_pieces = sorted(
        dict.fromkeys(chain(*corpora)), key=lambda piece: compute_content_sort_key(piece.score)
    )
    corpus_sets = [set(corpus) for corpus in corpora]
    common_pieces = [
        piece for piece in all_pieces if all(piece in corpus for corpus in corpus_sets)
    ]
    round_exclusions = _choose_round_exclusions(common_pieces, is_small, len(corpora), seed)
    group_count = _choose_group_count(len(corpora), is_small)
    network_count = len(round_exclusions) * group_count

    rng = np.random.default_rng(seed)
    members_by_corpus: list[list[_EnsembleMember]] = [[] for _ in corpora]
    network_index = 0
    for excluded in round_exclusions:
        for corpus_indices in np.array_split(rng.permutation(len(corpora)), group_count):
            report_progress(network_index / network_count)
            group_corpora = [corpus_sets[index] for index in corpus_indices]
            training_pieces, held_out_pieces = _split_pieces(
                all_pieces, group_corpora, excluded, _MIXER_FITTING_NOTES // network_count, rng
            )
            trained = _train_network(
                training_pieces, architecture, thread_count, seed + network_index
            )
            predictions = {}
            if needs_mixers:
                predictions = _predict_held_out_pieces(
                    trained, training_pieces, held_out_pieces, thread_count
                )
            for index in corpus_indices:
                members_by_corpus[index].append(_EnsembleMember(trained.weights, predictions))
            network_index += 1

    for model, corpus, members in zip(models, corpora, members_by_corpus, strict=True):
        mixers = {}
        if needs_mixers:
            mixers = {target: _fit_mixer(members, corpus, target) for target in TARGETS}
        yield replace(
            model,
            networks=[member.weights for member in members],
            architecture=architecture.to_header(),
            mixers=mixers,
        )
