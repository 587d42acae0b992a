"""Evaluating a model on a corpus, as the network alone and joined with the short-term model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..arrays import Array
from ..corpus.corpus import CorpusEntry
from ..corpus.datasets import load_corpus
from ..corpus.read_options import ReadOptions
from ..corpus.sources import Sources
from ..files import PathLike
from ..inference.network_predictor import NetworkPredictor, iter_vote_evidence
from ..models.model import Model, load_model
from ..models.vote_mixer import VoteMixer
from ..music.piece import TrackSelector
from ..music.score import Score
from ..network.devices import open_backend
from ..options import normalise_arguments
from ..pools import ProgressCallback, map_in_threads
from ..progress import NoticeLog, Progress
from ..training.default_hyperparameters import (
    check_tokenizer_matches_corpus,
    filter_encodable_entries,
)
from .f_measure import (
    GREEDY_JOINED,
    GREEDY_NETWORK,
    MAX_VARIANT_COUNT,
    MIN_TOKEN_PROBABILITY,
    SAMPLED_JOINED,
    SAMPLED_NETWORK,
    count_note_matches,
)
from .f_measure_state import NOTE_COUNTS

_NOTES_PER_GROUP = 250_000  # bounds the short-term models' memory, which is up to 5 kB a note
_SAMPLED_VARIANTS = {GREEDY_NETWORK: SAMPLED_NETWORK, GREEDY_JOINED: SAMPLED_JOINED}


@dataclass(frozen=True)
class Scores:
    """One model's metrics, pooled over all the pieces of a split.

    Attributes:
        bits_per_note: The loss of all tokens in bits, divided by the number of notes. Lower is
            better.
        f_measure: The F-measure, from 0 to 1, of greedily predicting the notes that start on each
            64th note (for a piano roll, each frame) from the true music before it. A note is
            correct if its onset, pitch and duration all match.
        nats_per_frame: The loss in nats divided by the number of frames. None unless the model is
            of piano rolls.
        accuracy: The expected accuracy TP / (TP + FP + FN), from 0 to 1, of frames that are sampled
            given the true past, with one sample for each frame. None unless the model is of piano
            rolls.
    """

    bits_per_note: float
    f_measure: float
    nats_per_frame: float | None = None
    accuracy: float | None = None


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        data: The name of the corpus.
        split: The split that was evaluated.
        pieces: The number of pieces evaluated.
        notes: The number of notes in them. In a piano roll, each frame of a pitch is one note.
        network: The metrics of the network alone.
        joined: The metrics of the network joined with the short-term model, which learns each piece
            as it goes.
        notices: Warnings, such as those about files or pieces that were skipped.
    """

    data: str
    split: str
    pieces: int
    notes: int
    network: Scores
    joined: Scores
    notices: list[str]


def _count_variants(predictor: NetworkPredictor) -> int:
    """Return how many of the F-measure's decoding variants apply to `predictor`."""
    if predictor.mixer is None:
        return GREEDY_NETWORK + 1
    if predictor.tokenizer.is_roll:
        return MAX_VARIANT_COUNT
    return GREEDY_JOINED + 1


def _group_entries(entries: Sequence[CorpusEntry]) -> list[Array]:
    """Return the indices of `entries`, longest first, in groups of about `_NOTES_PER_GROUP`."""
    note_counts = np.array([entry.note_count for entry in entries], np.int64)
    order = np.argsort(-note_counts, kind="stable")
    group_numbers = np.cumsum(note_counts[order]) // _NOTES_PER_GROUP
    return np.split(order, np.flatnonzero(np.diff(group_numbers)) + 1)


def _count_corpus_matches(
    predictor: NetworkPredictor, entries: Sequence[CorpusEntry], seed: int, progress: Progress
) -> Array:
    """Return (entries, variants) `NOTE_COUNTS` records, using the predictor's number of threads.

    The entries are loaded a group at a time, and dealt to the threads in turn as their shards.
    """
    variant_count = _count_variants(predictor)
    thread_count = predictor.thread_count
    total_note_count = sum(entry.note_count for entry in entries)

    def count_shard(shard: dict[int, Score], report_notes: ProgressCallback) -> Array:
        note_count = sum(len(score) for score in shard.values())
        return count_note_matches(
            predictor, shard, variant_count, seed, lambda done: report_notes(done * note_count)
        )

    def report_progress(earlier_note_count: int, group_note_count: float) -> None:
        progress.advance("scoring", earlier_note_count + group_note_count, total_note_count)

    note_counts = np.zeros((len(entries), variant_count), NOTE_COUNTS)
    completed_note_count = 0
    for group in _group_entries(entries):
        indices = group.tolist()
        shards = [
            {index: entries[index].load_score() for index in indices[thread_index::thread_count]}
            for thread_index in range(min(thread_count, len(indices)))
        ]
        on_progress = partial(report_progress, completed_note_count)
        shard_results = map_in_threads(count_shard, shards, on_progress)
        for shard, shard_counts in zip(shards, shard_results, strict=True):
            note_counts[list(shard)] = shard_counts
        completed_note_count += sum(entries[index].note_count for index in indices)
    return note_counts


def _compute_losses_on_device(device: str, model: Model, entries: Sequence[CorpusEntry]) -> Array:
    """Return the total nats of the network alone and joined, with the network on `device`."""
    network = model.build_network(open_backend(device, "fp32", None, model.architecture))
    mixer = VoteMixer(model.mixing)
    sequences = [model.architecture.tokenizer.encode(entry.load_score()) for entry in entries]
    nats = np.zeros(2)
    for _, evidence in iter_vote_evidence(network, sequences):
        targets = (np.arange(len(evidence.token_ids)), evidence.token_ids)
        probabilities = [evidence.probabilities[targets], mixer.mix(evidence)[targets]]
        nats -= np.log(np.maximum(probabilities, MIN_TOKEN_PROBABILITY), dtype=float).sum(axis=1)
    return nats


def _compute_f_measure(note_counts: Array) -> float:
    """Return 2 TP / (2 TP + FP + FN), pooled over one variant's `NOTE_COUNTS` records."""
    correct_count = note_counts["correct_count"].sum()
    total_count = note_counts["predicted_count"].sum() + note_counts["reference_count"].sum()
    return float(2 * correct_count / max(total_count, 1))


def _compute_accuracy(note_counts: Array) -> float:
    """Return TP / (TP + FP + FN), pooled over one variant's `NOTE_COUNTS` records."""
    correct_count = note_counts["correct_count"].sum()
    total_count = note_counts["predicted_count"].sum() + note_counts["reference_count"].sum()
    return float(correct_count / max(total_count - correct_count, 1))


def evaluate_entries(
    predictor: NetworkPredictor,
    entries: Sequence[CorpusEntry],
    seed: int,
    progress: Progress,
    device_nats: Array | None = None,
) -> tuple[list[Scores], int]:
    """Return the metrics of `predictor` on `entries`, and their number of notes.

    The list has the network's metrics and then, if the predictor has a mixer, the joined ones. Only
    a predictor with a mixer gets the metrics of piano rolls, whose accuracy depends on `seed`.
    `device_nats` are the two total losses from another device, to report in place of the CPU's.
    """
    note_counts = _count_corpus_matches(predictor, entries, seed, progress)
    variant_count = note_counts.shape[1]
    total_nats = note_counts["nats"].sum(axis=0) if device_nats is None else device_nats

    note_count = 0
    frame_count = 0
    for entry in entries:
        sequence = predictor.tokenizer.encode(entry.load_score())
        note_count += int(sequence.note_count)
        frame_count += sequence.step_count

    scores = []
    for variant in (GREEDY_NETWORK, GREEDY_JOINED)[:variant_count]:
        nats = float(total_nats[variant])
        bits_per_note = nats / math.log(2) / max(note_count, 1)
        f_measure = _compute_f_measure(note_counts[:, variant])
        if variant_count == MAX_VARIANT_COUNT:
            accuracy = _compute_accuracy(note_counts[:, _SAMPLED_VARIANTS[variant]])
            scores.append(Scores(bits_per_note, f_measure, nats / frame_count, accuracy))
        else:
            scores.append(Scores(bits_per_note, f_measure))
    return scores, note_count


@normalise_arguments
def evaluate(
    model: PathLike | Model,
    data: Sources,
    *,
    split: str = "test",
    track: TrackSelector = (),
    metre: str | None = None,
    drums: TrackSelector = (),
    pickup: float | None = None,
    device: str = "cpu",
    threads: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Measure a model's loss and F-measure on one split of a corpus, in fp32.

    Args:
        model: A `Model`, the path of a model file, or the name of a shipped model.
        data: The name of a data set, or music: files, directories, pieces or a list of them.
        split: "train", "valid", "test" or "all".
        track: The tracks to read, as for `read`. The default is all of them.
        metre: A time signature such as "3/4", which overrides the files'.
        drums: The parts that are drums, in place of the guess; see `read`.
        pickup: The length of an incomplete first bar, in quarters; see `read`.
        device: Where the losses are computed: "cpu" or "cuda". The F-measure and the accuracy are
            always computed on the CPU.
        threads: The number of CPU threads, which does not affect the result. The default is one
            for each core.
        seed: The seed of the sampled frames. It affects only `accuracy`, for piano rolls.
        progress: An object that receives progress reports and notices.

    Returns:
        The size of the split, and the metrics of the network alone and joined.

    Raises:
        InputError: If the model or the data cannot be read, the split is unknown or empty, or one
            is of piano rolls and the other is not.
    """
    log = NoticeLog(progress)
    model = load_model(model)
    tokenizer = model.architecture.tokenizer
    corpus = load_corpus(data, ReadOptions.from_arguments(track, metre, drums, pickup), log)
    check_tokenizer_matches_corpus(tokenizer, corpus)
    entries = filter_encodable_entries(tokenizer, corpus.get_split(split), log)
    if model.mixing is None:
        log("this model's training did not finish, so the joined scores use untuned weights")

    with log.report_compilation():
        device_nats = None if device == "cpu" else _compute_losses_on_device(device, model, entries)
        predictor = model.build_predictor(threads=threads)
        (network_scores, joined_scores), note_count = evaluate_entries(
            predictor, entries, seed, log.progress, device_nats
        )
    return Evaluation(
        data=corpus.name,
        split=split,
        pieces=len(entries),
        notes=note_count,
        network=network_scores,
        joined=joined_scores,
        notices=log.notices,
    )
