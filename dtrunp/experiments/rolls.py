"""The piano-roll benchmarks, with the default training settings."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..corpus.corpus import Corpus, CorpusEntry
from ..corpus.datasets import load_corpus
from ..corpus.read_options import ReadOptions
from ..evaluation.evaluate import evaluate
from ..music.time import TICKS_PER_FRAME
from ..tokenization.tokenizer import PITCH_COUNT
from ..training.train import train
from .context import ExperimentContext
from .results import Reproduction, Table

# For each corpus, the test nats a frame in Table 1 of Johnson (2017), his best of five runs, and
# in Table 1 of Walder (2016).
_PUBLISHED_LOSSES = {
    "piano-midi-roll": (4.90, 5.43),
    "nottingham-roll": (1.55, 1.66),
    "jsb-roll": (5.05, 4.34),
}
_HEADER = (
    "",
    "independent keys",
    "Johnson",
    "Walder",
    "network",
    "joined",
    "accuracy, network",
    "accuracy, joined",
)
_PIANO_PITCHES = slice(21, 109)
_PSEUDOCOUNT = 0.5  # added to the counts of both outcomes of a key: sounding and silent
_QUICK_UPDATE_COUNT = 100


def _count_frames(entries: Sequence[CorpusEntry]) -> int:
    """Return the pieces' total length in piano-roll frames."""
    return sum(entry.end_tick for entry in entries) // TICKS_PER_FRAME


def _count_sounding_frames(entries: Sequence[CorpusEntry]) -> Array:
    """Return, for each of the 88 piano keys, the number of frames in which it sounds."""
    # In a piano roll, each frame of a pitch is a separate note.
    pitches = np.concatenate([entry.load_score().pitch for entry in entries])
    return np.bincount(pitches, minlength=PITCH_COUNT)[_PIANO_PITCHES]


def compute_independent_keys_loss(corpus: Corpus) -> float:
    """Return the test nats a frame if each key sounds independently, at its training frequency.

    This baseline involves no network, so it checks that the rolls are loaded correctly.
    """
    smoothed_counts = _count_sounding_frames(corpus.train) + _PSEUDOCOUNT
    probabilities = smoothed_counts / (_count_frames(corpus.train) + 2 * _PSEUDOCOUNT)
    frame_count = _count_frames(corpus.test)
    sounding_counts = _count_sounding_frames(corpus.test)
    silent_counts = frame_count - sounding_counts
    sounding_nats = -(sounding_counts @ np.log(probabilities))
    silent_nats = -(silent_counts @ np.log1p(-probabilities))
    return float((sounding_nats + silent_nats) / frame_count)


def _train_and_evaluate(context: ExperimentContext, corpus_name: str) -> dict[str, Any]:
    """Train a model on a corpus, and return the test split's `Evaluation` as a dict."""
    model_path = context.directory / f"{corpus_name}.safetensors"
    update_count = _QUICK_UPDATE_COUNT if context.is_quick else None
    train(corpus_name, model_path, max_updates=update_count, resume=True, **context.run_keywords)
    return asdict(evaluate(model_path, corpus_name, **context.run_keywords))


def run_experiment(context: ExperimentContext) -> Reproduction:
    """Train a model on each benchmark, and compare its test loss with the published ones."""
    rows = []
    for corpus_name, published_losses in _PUBLISHED_LOSSES.items():
        compute = partial(_train_and_evaluate, context, corpus_name)
        evaluation = context.load_or_compute(corpus_name, compute)
        baseline_loss = compute_independent_keys_loss(
            load_corpus(corpus_name, ReadOptions(), context.log)
        )
        model_scores = [evaluation["network"], evaluation["joined"]]
        losses = [scores["nats_per_frame"] for scores in model_scores]
        accuracies = [scores["accuracy"] for scores in model_scores]
        rows.append((corpus_name, baseline_loss, *published_losses, *losses, *accuracies))
    table = Table("Test split, nats a frame", _HEADER, rows)
    remarks = [
        "Our models are trained with transposition and other augmentation.",
        "One of Nottingham's test pieces is also in its training split.",
    ]
    return Reproduction(context.directory, [table], remarks)
