"""Bach's four-voice chorales, in the unit of papers that sample each voice at every sixteenth."""

import math
from collections.abc import Sequence
from functools import partial

from ..corpus.corpus import CorpusEntry
from ..corpus.datasets import load_corpus
from ..corpus.read_options import ReadOptions
from ..evaluation.evaluate import evaluate
from ..music.time import TICKS_PER_SIXTEENTH
from ..training.train import train
from .context import ExperimentContext
from .results import Reproduction, Table

# Nats for each voice and sixteenth, as Tables 1 and 2 of Peracha (2020) quote them.
_PUBLISHED_VALIDATION_LOSSES = {"Coconet, in time order": 0.436, "Music Transformer": 0.335}
_VOICE_COUNT = 4
_UPDATE_COUNT = 3000
_QUICK_UPDATE_COUNT = 30


def _count_sixteenths(entries: Sequence[CorpusEntry]) -> int:
    """Return the pieces' total length in sixteenths, each up to the end of its last note."""
    sixteenth_count = 0
    for entry in entries:
        score = entry.load_score()
        end_tick = int((score.onset + score.duration).max())
        sixteenth_count += end_tick // TICKS_PER_SIXTEENTH
    return sixteenth_count


def _train_and_evaluate(context: ExperimentContext) -> dict[str, list[float]]:
    """Train a model on `jsb`, and return its [validation, test] nats per voice and sixteenth.

    The keys are "network" (the network alone) and "joined" (with the short-term model).
    """
    corpus = load_corpus("jsb", ReadOptions(), context.log)
    model_path = context.directory / "jsb.safetensors"
    update_count = _QUICK_UPDATE_COUNT if context.is_quick else _UPDATE_COUNT
    train("jsb", model_path, max_updates=update_count, resume=True, **context.run_keywords)
    losses: dict[str, list[float]] = {"network": [], "joined": []}
    for split in "valid", "test":
        evaluation = evaluate(model_path, "jsb", split=split, **context.run_keywords)
        sample_count = _VOICE_COUNT * _count_sixteenths(corpus.get_split(split))
        for name, scores in ("network", evaluation.network), ("joined", evaluation.joined):
            total_nats = scores.bits_per_note * evaluation.notes * math.log(2)
            losses[name].append(total_nats / sample_count)
    return losses


def run_experiment(context: ExperimentContext) -> Reproduction:
    """Train the default model on `jsb`, and compare its loss with the published ones."""
    losses = context.load_or_compute("jsb", partial(_train_and_evaluate, context))
    published_rows = [(name, loss, None) for name, loss in _PUBLISHED_VALIDATION_LOSSES.items()]
    measured_rows = [(name, *split_losses) for name, split_losses in losses.items()]
    table = Table(
        "Nats a voice and sixteenth", ("", "validation", "test"), [*published_rows, *measured_rows]
    )
    remarks = [
        "Neither the published models nor ours distinguish held notes from repeated ones.",
        "The joined model's weights are fitted on the validation split.",
    ]
    return Reproduction(context.directory, [table], remarks)
