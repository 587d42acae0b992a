"""A controlled comparison of the recurrent cells: equal size, equal tuning and three seeds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import mean, stdev
from typing import Any, NamedTuple

from ..corpus.corpus import Corpus
from ..corpus.datasets import load_corpus
from ..corpus.read_options import ReadOptions
from ..models.model import Model
from ..network.architecture import Architecture
from ..network.devices import choose_training_precision, open_backend
from ..network.network import Network
from ..network.scoring import compute_total_loss
from ..tokenization.tokenizer import TokenSequence
from ..training.config import TrainingConfig
from ..training.default_hyperparameters import choose_training_config, count_steps
from ..training.loop import DivergenceError, TrainingLoop
from ..training.options import TrainOptions
from ..training.trainer import Trainer
from .context import ExperimentContext
from .results import Reproduction, Table

# It has no logit factors, which would do much of the cell's work for it.
_REFERENCE_ARCHITECTURE = Architecture(
    "roll",
    encoder_units=128,
    decoder_units=128,
    context_size=96,
    embedding_size=96,
    uses_logit_factors=False,
)
# For each row's label, the fields in which its architecture differs from the reference.
_VARIANTS: dict[str, dict[str, Any]] = {
    "DTRU": {},
    "DTRU as printed (linear)": {"activation": "linear"},
    "DTRU, clocks 1,2,4,8": {"clock": (1, 2, 4, 8)},
    "LSTM": {"cell": "lstm"},
    "GRU": {"cell": "gru"},
}
_CANDIDATE_UNIT_COUNTS = range(96, 192)

_CORPUS_NAMES = ("jsb-roll", "piano-midi-roll")
_LEARNING_RATES = (0.003, 0.01, 0.03)
_SEED_COUNT = 3
_UPDATE_COUNT = 800
_QUICK_UPDATE_COUNT = 20
_VALIDATION_COUNT = 4
_DECAY_PER_UPDATE = 1e-3  # the learning rate times the weight decay
_DIVERGED_LOSS = 1e3  # nats a frame; it stands for any worse loss, including NaN


class _Losses(NamedTuple):
    """One model's losses, in nats a frame."""

    validation: float
    test: float


def _count_parameters(architecture: Architecture) -> int:
    shapes = [parameter.shape for parameter in Network(architecture).arena]
    return sum(row_count * column_count for row_count, column_count in shapes)


def _build_equal_size_architecture(overrides: dict[str, Any]) -> Architecture:
    """Return the reference with `overrides`, at the width that best keeps its parameter count."""
    target_count = _count_parameters(_REFERENCE_ARCHITECTURE)
    candidates = [
        replace(_REFERENCE_ARCHITECTURE, encoder_units=units, decoder_units=units, **overrides)
        for units in _CANDIDATE_UNIT_COUNTS
    ]
    return min(candidates, key=lambda candidate: abs(_count_parameters(candidate) - target_count))


def _build_training_config(
    learning_rate: float, seed: int, update_count: int, corpus_step_count: int
) -> TrainingConfig:
    """Return the default hyperparameters, with the same regularisation for every run.

    `corpus_step_count` is the length of the training split in encoder steps (frames).
    """
    options = TrainOptions(rate=learning_rate, seed=seed)
    return replace(
        choose_training_config(options, update_count, corpus_step_count),
        dropout=0.15,
        # With equal decay per update, the search over learning rates varies only the step size.
        weight_decay=_DECAY_PER_UPDATE / learning_rate,
        distortion_probability=0,
        averaging_fraction=0.05,
    )


def _compute_nats_per_frame(network: Network, rolls: Sequence[TokenSequence]) -> float:
    """Return the network's mean loss on tokenized piano rolls, where a step is a frame."""
    return compute_total_loss(network, rolls) / sum(roll.step_count for roll in rolls)


def _train_and_score(
    context: ExperimentContext,
    corpus: Corpus,
    architecture: Architecture,
    learning_rate: float,
    seed: int,
) -> _Losses:
    """Train one model, and return its losses at the best of several evenly spaced validations.

    Both are `_DIVERGED_LOSS` if training diverged before the first validation.
    """
    update_count = _QUICK_UPDATE_COUNT if context.is_quick else _UPDATE_COUNT
    step_count = count_steps(architecture, corpus.train)
    config = _build_training_config(learning_rate, seed, update_count, step_count)
    training_precision = choose_training_precision(context.device)
    training_backend = open_backend(context.device, training_precision, context.threads)
    trainer = Trainer(training_backend, architecture, config, corpus.train)
    scoring_backend = open_backend(context.device, "fp32", context.threads)
    validation_rolls = [architecture.tokenizer.encode(entry.load_score()) for entry in corpus.valid]
    test_rolls = [architecture.tokenizer.encode(entry.load_score()) for entry in corpus.test]

    history = []
    with suppress(DivergenceError):
        for validation_number in range(1, _VALIDATION_COUNT + 1):
            TrainingLoop(trainer).train_until(validation_number * update_count // _VALIDATION_COUNT)
            model = Model(architecture, trainer.averaged_network.copy_weights())
            network = model.build_network(scoring_backend)
            losses = _Losses(
                validation=_compute_nats_per_frame(network, validation_rolls),
                test=_compute_nats_per_frame(network, test_rolls),
            )
            if losses.validation < _DIVERGED_LOSS:
                history.append(losses)
    return min(history, default=_Losses(_DIVERGED_LOSS, _DIVERGED_LOSS))


def _tune_and_test(
    context: ExperimentContext, label: str, architecture: Architecture, corpus: Corpus
) -> tuple[float, list[float]]:
    """Return the best learning rate on validation, and each seed's test loss at that rate.

    The rate is chosen with the first seed. `label` identifies `architecture` in the journal.
    """

    def measure_losses(learning_rate: float, seed_offset: int) -> _Losses:
        """Return the losses of one training run, from the journal if it is recorded there."""
        seed = context.seed + seed_offset
        journal_key = f"{label} {corpus.name} {learning_rate} {seed_offset}"
        compute = partial(_train_and_score, context, corpus, architecture, learning_rate, seed)
        return _Losses(*context.load_or_compute(journal_key, compute))  # JSON makes it a list

    best_rate = min(_LEARNING_RATES, key=lambda rate: measure_losses(rate, 0).validation)
    test_losses = [measure_losses(best_rate, offset).test for offset in range(_SEED_COUNT)]
    return best_rate, test_losses


def _format_test_losses(test_losses: list[float]) -> str:
    """Return "mean ± standard deviation" over the seeds, or how many diverged if any did."""
    diverged_count = test_losses.count(_DIVERGED_LOSS)
    if diverged_count:
        return f"{diverged_count} diverged"
    return f"{mean(test_losses):.3f} ± {stdev(test_losses):.3f}"


def run_experiment(context: ExperimentContext) -> Reproduction:
    """Tune and test each variant of the cell on each corpus."""
    corpora = [load_corpus(name, ReadOptions(), context.log) for name in _CORPUS_NAMES]
    rows = []
    for variant_index, (label, overrides) in enumerate(_VARIANTS.items()):
        architecture = _build_equal_size_architecture(overrides)
        row = [label, _count_parameters(architecture)]
        for corpus in corpora:
            context.log.progress.advance("comparing cells", variant_index, len(_VARIANTS))
            learning_rate, test_losses = _tune_and_test(context, label, architecture, corpus)
            row += [_format_test_losses(test_losses), f"{learning_rate:g}"]
        rows.append(row)
    table = Table(
        f"Test nats a frame: mean ± standard deviation of {_SEED_COUNT} seeds",
        ("", "parameters", "JSB", "rate", "Piano-midi.de", "rate"),
        rows,
    )
    remark = "Each learning rate is the best of three on the validation split."
    return Reproduction(context.directory, [table], [remark])
